"""Each difference of over 1% from LiteLLM's table has a known cause."""

from importlib import metadata

import pytest

from tests.support.litellm_prices import cause_of, compare


def test_every_difference_from_litellm_has_a_known_cause():
    try:
        version = metadata.version("litellm")
    except metadata.PackageNotFoundError:
        version = None
    if version != "1.116.0":
        pytest.skip("the causes are those of LiteLLM 1.116.0")
    compared = compare()
    assert len(compared) > 800
    assert [
        (model, probes) for model, probes in compared.items() if probes and not cause_of(*model, probes)
    ] == []
