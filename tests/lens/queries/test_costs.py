import contextlib
import csv
import decimal
import io
import random
import shutil
import sqlite3
from collections import Counter, defaultdict
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.errors import QueryError
from cortex_telemetry.lens.queries import sorting, spend
from cortex_telemetry.lens.queries.costs import TIME_FORMATS
from cortex_telemetry.lens.queries.spend import NOTHING, Spend
from cortex_telemetry.records import Tokens
from tests.support.billing import acme_call
from tests.support.stores import (
    ACME,
    MARCH,
    NOON,
    TIERS,
    call,
    price_file,
    random_call,
    require_zone,
    span,
    store,
)


def priced(calls, *prices, spans=()):
    return ct.Lens(store(spans, calls), prices=price_file(*prices))


def amounts(report):
    return [(*row.key, str(row.spend.to_dict()["cost_usd"])) for row in report.rows]


def test_a_parent_that_carries_the_sum_is_not_counted_again():
    """$0.03 and 2 calls in the trace, the list and the bill."""
    sums = {"cost_usd": 0.03, "llm_calls": 2, "tokens_in": 15_000}
    spans = [span(1, attributes=sums), span(2, 1, attributes={"cost_usd": 0.01}), span(3, 1)]
    lens = priced([call(5000, on=2), call(10_000, on=3)], spans=spans)
    expected = Spend(2, 15_000, 0, Decimal("0.03"))
    trace = lens.trace()
    assert trace.spend == trace.spans[0].total == lens.traces()[0].spend == lens.cost().total == expected
    assert [each.spend.cost_usd for each in trace.spans] == [0, Decimal("0.01"), Decimal("0.02")]


def test_an_unknown_model_is_unpriced_and_a_free_one_is_not():
    """Its tokens count, and the total reads $0.02 with 1 unpriced call."""
    free = {"provider": "acme", "model": "acme-free", "input": 0, "output": 0}
    report = priced([call(10_000), call(model="mystery"), call(model="acme-free")], ACME, free).cost("model")
    assert report.total == Spend(3, 20_000, 0, Decimal("0.02"), unpriced_calls=1)
    assert {row.key[0]: row.spend.describe_cost() for row in report.rows} == {
        "acme-1": "$0.020000",
        "acme-free": "$0.000000",
        "mystery": "unknown (1 unpriced)",
    }


def test_each_call_is_priced_as_of_its_own_time():
    """$0.20 one second before the price falls, and $0.10 at that moment."""
    calls = [call(100_000, at=MARCH - timedelta(seconds=1)), call(100_000, at=MARCH)]
    lens = priced(calls, ACME, {**ACME, "input": 1, "from": "2026-03-01"})
    assert amounts(lens.cost("month")) == [("2026-02", "0.2"), ("2026-03", "0.1")]
    assert amounts(lens.cost("model")) == [("acme-1", "0.3")]
    assert amounts(lens.cost(since=MARCH)) == [("0.1",)]
    assert amounts(lens.cost(until=MARCH)) == [("0.2",)]


def test_incomplete_calls_count_what_they_reported():
    lens = priced([call(), call(incomplete="abandoned"), call(tokens=None, incomplete="no_usage")])
    assert lens.cost().total == Spend(3, 10_000, 0, Decimal("0.02"), 0, incomplete_calls=2)


def test_summing_in_sql_equals_pricing_every_call_alone():
    choices = random.Random(6)
    calls = [random_call(choices) for _ in range(1500)]
    lens = priced(calls, *TIERS)
    expected = defaultdict(lambda: NOTHING)
    for event in calls:
        key = (event.model, event.context["tenant_id"])
        expected[key] = expected[key].plus(
            spend.of_calls(1, event.incomplete, event.tokens, lens.prices.price(event))
        )
    with decimal.localcontext(decimal.Context(prec=3)):
        assert dict(lens.cost(["model", "tenant_id"]).rows) == expected
    assert spend.total(each.spend for each in lens.calls()) == spend.total(expected.values())


def test_calls_without_a_shape_as_format_1_stored_them_sum_to_the_same():
    choices = random.Random(7)
    calls = [random_call(choices)._replace(unknown_counts=()) for _ in range(600)]
    lens = priced(calls, *TIERS)
    expected = lens.cost("model")
    rare = " + ".join(("input_audio", "output_audio", "web_searches", "file_searches", "tool_images"))
    with contextlib.closing(sqlite3.connect("lens.db")) as connection, connection:
        connection.execute(
            f"UPDATE usage SET additive = coalesce(shape < {2**25} AND {rare} = 0, 0), shape = NULL"
        )
    assert lens.cost("model") == expected


def test_a_partly_priced_call_bills_its_known_part_and_a_stated_charge_is_used():
    searched = call(tokens=Tokens(5000, web_searches=1))
    stated = [call(model="router", charged_usd=Decimal("0.0000000007")) for _ in range(3)]
    report = priced([searched, call(), *stated]).cost("model")
    assert [row.spend.describe_cost() for row in report.rows] == ["$0.020000 (1 unpriced)", "<$0.000001"]
    assert (report.total.cost_usd, report.total.stated_calls) == (Decimal("0.0200000021"), 3)
    assert [(gap.model, gap.calls) for gap in report.gaps] == [("acme-1", 1)]
    assert "3 calls at the charge that the provider stated." in report.footnotes()


def test_the_saving_is_the_discount_on_cache_reads():
    total = priced([call(tokens=Tokens(10_000, 100, cache_read=9000, reasoning=40))]).cost().total
    assert (total.tokens_cache_read, total.tokens_reasoning, total.cache_saved_usd) == (
        9000,
        40,
        Decimal("0.0162"),
    )


def test_each_call_has_its_writers_prices_and_a_later_price_fills_an_old_gap():
    store(calls=[call(), call(model="acme-2")], prices=price_file())
    store(
        calls=[call()], prices=price_file({**ACME, "input": 4}, {**ACME, "model": "acme-2"}, path="new.json")
    )
    assert amounts(ct.Lens().cost("model")) == [("acme-1", "0.03"), ("acme-2", "0.01")]


def test_comparisons_and_resource_attributes():
    for version, seats in ("1.9", 9), ("2.0", 10), ("2.0", None):
        calls = [call(context={"attributes": {"seats": seats}})]
        store(calls=calls, resource_attributes={"service.version": version})
    lens = ct.Lens(prices=price_file())
    assert amounts(lens.cost("service.version")) == [("2.0", "0.02"), ("1.9", "0.01")]
    filters = {
        "seats>9": 1,
        "seats <= 10": 2,
        "seats!=9": 2,
        "resource.service.version!=2.0": 1,
        "model<b": 3,
    }
    assert {each: lens.cost(where=[each]).total.calls for each in filters} == filters


def test_a_tenant_that_was_stored_as_a_fingerprint_is_found_by_its_value():
    keys = [f"sk-proj-{letter * 8}A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6" for letter in "xy"]
    ct.configure()
    for key in keys:
        with ct.usage_context(tenant_id=key):
            acme_call()
    assert ct.flush()
    lens = ct.Lens()
    assert len(lens.cost("tenant_id").rows) == 2 and keys[0] not in lens.cost("tenant_id").to_csv()
    assert lens.cost(where={"tenant_id": keys[0]}).total.calls == 1
    assert lens.prune(where={"tenant_id": keys[0]}, usage=True) == (1, 1, 1)


def test_a_report_longer_than_a_run_is_sorted_on_disk_to_the_same_order(monkeypatch):
    lens = priced([call(number % 37, context={"request_id": str(number)}) for number in range(500)])
    expected = lens.cost("request_id").rows
    monkeypatch.setattr(sorting, "RUN_LENGTH", 130)
    rows = lens.cost("request_id").rows
    assert not isinstance(rows, list)
    assert (list(rows), len(rows), rows[-1], rows[2:5]) == (expected, 500, expected[-1], expected[2:5])
    assert lens.cost("request_id", limit=3).rows == expected[:3]


def test_grouping_and_filtering_by_fields_and_attributes():
    lens = priced(
        [
            call(5000, context={"tenant_id": 7, "attributes": {"plan": "pro", 'odd."key': 1, "day": "x"}}),
            call(10_000, context={"tenant_id": "7", "attributes": {"plan": "free"}}),
            call(20_000, session_id="s1"),
        ]
    )
    assert amounts(lens.cost("tenant_id")) == [(None, "0.04"), ("7", "0.03")]
    assert amounts(lens.cost("plan")) == [(None, "0.04"), ("free", "0.02"), ("pro", "0.01")]
    assert amounts(lens.cost(['odd."key', "attributes.day"], where={"plan": "pro"})) == [("1", "x", "0.01")]
    assert amounts(lens.cost("session_id, provider", where={"tenant_id": None})) == [("s1", "acme", "0.04")]
    assert amounts(lens.cost(where={"tenant_id": 7})) == [("0.03",)]
    assert lens.cost(where={"tenant_id": "7' OR 1=1 --"}).total == NOTHING


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"by": "tenant"}, "Did you mean 'tenant_id'"),
        ({"by": "1); DROP TABLE usage"}, "The fields are tenant_id"),
        ({"where": {"modle": "x"}}, "Did you mean 'model'"),
        ({"by": "calls"}, "attributes.calls"),
        ({"by": [f"attr.{number}" for number in range(40)]}, "at most 32"),
        ({"by": "\udcff"}, "not valid text"),
    ],
)
def test_a_wrong_field_is_refused_with_the_fix(arguments, words):
    with pytest.raises(QueryError, match=words):
        priced([call()]).cost(**arguments)


def test_days_are_utc_unless_a_zone_is_named():
    require_zone("Asia/Kathmandu")
    lens = priced([call(at=MARCH - timedelta(minutes=minutes)) for minutes in (0, 345, 346)])
    assert amounts(lens.cost("day")) == [("2026-02-28", "0.02"), ("2026-03-01", "0.01")]
    assert amounts(lens.cost("day", tz="Asia/Kathmandu")) == [("2026-02-28", "0.01"), ("2026-03-01", "0.02")]
    assert lens.cost(since="2026-03-01", tz="Asia/Kathmandu").total.calls == 2
    assert lens.cost("hour,minute").rows[0].key == ("2026-02-28T18:00", "2026-02-28T18:14")


def test_periods_follow_a_zone_through_its_changes_of_clock():
    require_zone("Australia/Lord_Howe")
    zone = ZoneInfo("Australia/Lord_Howe")  # Its clocks move by half an hour.
    changes = (
        datetime(2026, 4, 4, 15, tzinfo=timezone.utc),
        datetime(2026, 10, 3, 15, 30, tzinfo=timezone.utc),
    )
    moments = [change + timedelta(minutes=7 * step) for change in changes for step in range(-30, 30)]
    lens = priced([call(at=moment) for moment in moments])
    for field, layout in TIME_FORMATS.items():
        local = [moment.astimezone(zone) for moment in moments]
        starts = [each - timedelta(days=each.weekday()) for each in local] if field == "week" else local
        expected = Counter((start.strftime(layout),) for start in starts)
        assert {key: total.calls for key, total in lens.cost(field, tz=zone.key).rows} == expected


def test_the_dearest_comes_first_however_the_application_rounds():
    lens = priced([call(50_000 + n, context={"tenant_id": name}) for n, name in enumerate("abc")])
    with decimal.localcontext(decimal.Context(prec=3)):
        assert [row.key for row in lens.cost("tenant_id").rows] == [("c",), ("b",), ("a",)]


def test_no_csv_cell_can_become_a_formula():
    tenants = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =1", 'a,"b"\n=1', "\x1b[2J"]
    text = priced([call(context={"tenant_id": name}) for name in tenants]).cost("tenant_id").to_csv()
    header, *lines = csv.reader(io.StringIO(text))
    assert header == ["tenant_id", *Spend._fields, "dropped_calls"]
    assert ["'=1+1", "1", "5000", "0", "0.01", *"0" * 8] in lines
    assert len(lines) == len(tenants) == text.count("\n") - 1
    assert all(line[0].isprintable() and line[0].strip()[0] not in "=+-@" for line in lines)


def test_several_stores_give_one_bill_with_shared_events_once():
    store(calls=[call()], path="a.db", drops={("usage", "queue_full"): 3})
    copies = [shutil.copy("a.db", f"copy-{number}.db") for number in range(11)]
    store(calls=[call(10_000)], path=copies[0])
    lens = ct.Lens("a.db", "./a.db", copies, prices=price_file())
    assert (amounts(lens.cost()), lens.cost().dropped_calls) == ([("0.03",)], 3)
    store(calls=[call(model="acme-1-2026-01-01")], path="a.db")
    assert amounts(lens.cost()) == [("0.04",)]
    store(calls=[call(context={"attributes": {"plan": "pro"}})], path=copies[-1])
    assert amounts(lens.cost("plan")) == [(None, "0.04"), ("pro", "0.01")]


def test_dropped_calls_show_only_in_the_period_that_they_affect():
    lens = ct.Lens(store(calls=[call()], drops={("usage", "queue_full"): 2, ("span", "queue_full"): 9}))
    assert lens.cost().to_dict()["dropped_calls"] == 2
    assert "dropped_calls" not in lens.cost(until=NOON + timedelta(days=1)).to_dict()
