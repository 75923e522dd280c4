import os
import random
import time
from datetime import timedelta
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.errors import QueryError, StoreError
from cortex_telemetry.lens.queries import running_totals
from tests.support.processes import run_script
from tests.support.stores import call, days_ago, price_file, store

CENT = Decimal("0.01")


def spend_a_cent(**context):
    with ct.usage_context(**context), ct.llm_call("acme", "acme-1") as recorded:
        recorded.record_usage(input=5000, output=0)


@pytest.mark.parametrize("spool_dir", [True, False])
def test_each_call_counts_once_from_the_moment_that_it_returns(spool_dir, monkeypatch):
    monkeypatch.setattr(running_totals, "MAX_RECENT_CALLS", 40)
    ct.configure(prices=price_file(), spool_dir=spool_dir, batch_delay=0.002)
    choices, expected = random.Random(1), dict.fromkeys("abc", 0)
    for _ in range(150):
        tenant, asked = choices.choices("abc", k=2)
        spend_a_cent(tenant_id=tenant, attributes={"plan": tenant})
        expected[tenant] += CENT
        if choices.random() < 0.05:
            assert ct.flush()
        assert (
            ct.spent("this year", tenant_id=asked) == ct.spent("1h", where={"plan": asked}) == expected[asked]
        )
    assert str(ct.spent()) == "1.5"


def test_the_calls_of_another_process_count_even_if_it_died_before_it_stored_them(tmp_path):
    ct.configure(prices=price_file())
    assert ct.spent() == 0
    source = """
        import os, cortex_telemetry as ct
        ct.configure(prices="prices.json", batch_delay=60)
        with ct.llm_call("acme", "acme-1") as call:
            call.record_usage(input=5000, output=0)
        os._exit(0)
    """
    for total in CENT, 2 * CENT:
        run_script(source, cwd=tmp_path)
        assert ct.spent() == total


def test_a_total_follows_a_moving_period_a_prune_and_a_new_file():
    prices = price_file()
    store(calls=[call(at=days_ago(days)) for days in (3, 0.5)], prices=prices)
    ct.configure(prices=prices)
    assert (ct.spent(), ct.spent("1d"), ct.spent(until="1d")) == (2 * CENT, CENT, CENT)
    store(calls=[call(at=days_ago(1) + timedelta(seconds=0.2))], prices=prices)
    assert ct.spent("1d") + ct.spent(until="1d") >= 3 * CENT
    time.sleep(0.2)
    assert (ct.spent(), ct.spent("1d"), ct.spent(until="1d")) == (3 * CENT, CENT, 2 * CENT)
    ct.Lens().prune("2d", usage=True)
    assert ct.spent() == 2 * CENT
    os.replace("lens.db", "old.db")
    spend_a_cent()
    assert ct.spent() == CENT


def test_a_completed_call_replaces_its_partial_cost():
    prices = price_file()
    ct.configure(prices=prices)
    partial = call(incomplete="pending")
    for event, total in (partial, CENT), (call(15_000, event_id=partial.event_id), 3 * CENT):
        store(calls=[event], prices=prices)
        assert ct.spent() == total


def test_a_question_that_cannot_be_answered_raises():
    ct.configure(backend="stdout")
    with pytest.raises(StoreError, match="needs a ledger"):
        ct.spent()
    with pytest.raises(QueryError, match="Did you mean 'tenant_id'"):
        ct.spent(tenant="acme")


def test_a_price_file_that_arrives_later_prices_the_calls_that_were_already_summed():
    ct.configure()
    store(calls=[call()])
    assert ct.spent() == 0
    store(calls=[call()], prices=price_file())
    assert ct.spent() == ct.Lens().cost().total.cost_usd == 2 * CENT
