"""Keep the fuzz targets working between runs of ``make fuzz``, on their seeds and small damage to them."""

import importlib
import random

import pytest

from tests.fuzz import targets


@pytest.mark.parametrize("name", targets())
def test_a_damaged_seed_gives_a_value_or_the_documented_error(name):
    target = importlib.import_module(f"tests.fuzz.{name}")
    assert target.SEEDS
    choices = random.Random(name)
    for seed in target.SEEDS:
        target.check(seed)
        for _ in range(20):
            cut = choices.randrange(len(seed) + 1)
            target.check(
                seed[:cut] + choices.randbytes(choices.randrange(2)) + seed[cut + choices.randrange(4) :]
            )
