"""The invented provider ``acme``, and the bill as the ``cost`` command prints it."""

import contextlib
import io
import json
import os
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry import health
from cortex_telemetry.cli.main import main
from tests.support.providers import MockProvider

ACME_1 = {
    "provider": "acme",
    "model": "acme-1",
    "input": 2,
    "output": 10,
    "cache_read": 0.2,
    "cache_write": 2.5,
    "cache_write_1h": 4,
}


def use_acme_prices(*more_rows, **settings):
    """Configure with acme-1 and ``more_rows`` in ./prices.json. Each row changes acme-1's."""
    rows = [ACME_1, *({**ACME_1, **row} for row in more_rows)]
    with open("prices.json", "w", encoding="utf-8") as file:
        json.dump({"version": "test", "prices": rows}, file)
    ct.configure(prices="prices.json", **settings)


@pytest.fixture
def mock():
    with MockProvider() as provider:
        yield provider


@pytest.fixture
def seen():
    """What the test records, with acme-1 priced. The library must not have failed meanwhile."""
    use_acme_prices(backend="none")
    with ct.testing.capture() as captured:
        yield captured
    assert [
        key for key in health.counts["failures_total"].totals() if key[0] in ("agent", "instrument")
    ] == []


def billed(seen):
    """The input and output of each row, none of which may be incomplete."""
    assert seen.incomplete == []
    return [event.tokens[:2] for event in seen.usage]


def command_json(*arguments):
    assert ct.flush()
    prices = ["--prices", "prices.json"] if os.path.exists("prices.json") else []
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*arguments, *prices, "--json"]) == 0
    return json.loads(output.getvalue())


def bill(by="provider"):
    """The rows of ``cost --by``, by the field's value, with ``cost_usd`` as a Decimal."""
    rows = command_json("cost", "--by", by)["rows"]
    names = spend(0, 0, 0, 0)
    return {
        row[by]: {**{name: row[name] for name in names}, "cost_usd": Decimal(row["cost_usd"])} for row in rows
    }


def spend(calls, tokens_in, tokens_out, cost, unpriced=0, incomplete=0):
    """A row of ``bill``."""
    return {
        "calls": calls,
        "tokens_in": tokens_in,
        "tokens_out": tokens_out,
        "cost_usd": Decimal(cost),
        "unpriced_calls": unpriced,
        "incomplete_calls": incomplete,
    }


def acme_call(tokens_in=1000, tokens_out=100, **options):
    """One call to acme-1, which costs $0.003 by default."""
    with ct.llm_call("acme", "acme-1", **options) as call:
        call.record_usage(input=tokens_in, output=tokens_out)
    return call
