import contextlib
import os
import sqlite3
from datetime import timedelta
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.db.pruning import Pruned
from cortex_telemetry.lens.errors import QueryError, StoreError, TraceNotFound
from cortex_telemetry.records import SpanEvent
from tests.support.processes import run_script
from tests.support.stores import NOON, backend, call, days_ago, price_file, span, store, trace_id

DAY = timedelta(days=1)


@pytest.fixture
def lens():
    spans = [
        span(1, name="checkout", ms=(0, 3000), attributes={"tenant_id": "north", "provider": "unbilled"}),
        span(2, 1, name="Pay_Card", status="error", attributes={"tries": 2, "deep": {"plan": "pro"}}),
        span(
            1, trace=2, name="search", at=NOON + DAY, attributes={"plan": "pro", "ok": True, "q": 'a "b" é'}
        ),
        span(
            1, trace=3, name="100%", at=NOON + 2 * DAY, ms=(0, 500), events=(SpanEvent("cache miss", 0, {}),)
        ),
    ]
    calls = [
        call(context={"tenant_id": "north"}),
        call(
            trace=2,
            at=NOON + DAY,
            model="acme-1-v2",
            requested_model="acme-1",
            context={"tenant_id": "south"},
        ),
    ]
    return ct.Lens(store(spans, calls), prices=price_file())


def numbers(summaries):
    return [int(summary.trace_id[:4], 16) for summary in summaries]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, [3, 2, 1]),
        ({"order": "slowest"}, [1, 3, 2]),
        ({"since": "2026-02-11"}, [3, 2]),
        ({"until": "2026-02-11"}, [2, 1]),
        ({"status": "error"}, [1]),
        ({"status": "ok", "min_duration": "500ms"}, [3]),
        ({"max_duration": 0.5}, [3, 2]),
        ({"name": "pay_"}, [1]),
        ({"name": "%"}, [3]),
        ({"model": "acme-1"}, [2, 1]),
        ({"model": "acme-1-v2"}, [2]),
        ({"provider": "acme"}, [2, 1]),
        ({"provider": "unbilled"}, [1]),
        ({"provider": "absent"}, []),
        ({"where": {"tenant_id": "south"}}, [2]),
        ({"tenant_id": "north"}, [1]),
        ({"where": {"tenant_id": None}}, [3]),
        ({"where": {"tenant_id": "north", "tries": "2"}}, [1]),
        ({"where": {"plan": "pro"}}, [2]),
        ({"where": {"attributes.ok": True, "q": 'a "b" é'}}, [2]),
        ({"where": {"plan": "pr"}}, []),
        ({"search": '"B" é'}, [2]),
        ({"search": "cache miss"}, [3]),
        ({"search": "0002"}, [2]),
    ],
)
def test_filters(lens, filters, expected):
    assert numbers(lens.traces(**filters)) == expected


@pytest.mark.parametrize(
    "filters", [{"status": "bad"}, {"order": "x"}, {"tenant": "a"}, {"limit": -1}, {"after": "1 OR 1"}]
)
def test_a_wrong_filter_is_refused(lens, filters):
    with pytest.raises(QueryError):
        lens.traces(**filters)


@pytest.mark.parametrize("order", ["newest", "slowest"])
def test_paging_gives_each_trace_once_even_when_times_are_equal(order):
    lens = ct.Lens(store([span(1, trace=number, ms=(number // 4, 9)) for number in range(1, 12)]))
    seen = []
    while page := lens.traces(3, seen[-1].cursor if seen else None, order):
        seen += page
    assert seen == lens.traces(None, order=order)
    assert sorted(numbers(seen)) == list(range(1, 12))


def test_a_summary_follows_spans_that_arrive_later():
    store([span(2, 1, ms=(5, 6), status="error")])
    assert ct.Lens().traces()[0].missing_parent
    [summary] = ct.Lens(store([span(1, name="root", ms=(0, 9)), span(3, 1, ms=(7, 20))])).traces()
    assert (summary.name, summary.span_count, summary.error_count) == ("root", 3, 1)
    assert (summary.to_dict()["duration_ms"], summary.missing_parent) == (20, False)


def test_a_trace_is_found_by_id_prefix_or_last(lens):
    found = [lens.trace(wanted).name for wanted in (trace_id(1), "0002", " 000200000 ", "last")]
    assert found == ["checkout", "search", "search", "100%"]
    for wanted, words in [
        ("000", "Several traces"),
        ("ffff", "No trace"),
        ("%", "No trace"),
        ("", "No trace"),
    ]:
        with pytest.raises(TraceNotFound, match=words):
            lens.trace(wanted)


def test_reading_neither_creates_nor_changes_a_store(lens):
    with pytest.raises(StoreError, match="no store at"):
        ct.Lens("absent.db").traces()
    assert not list(Path().glob("absent*"))
    with pytest.raises(StoreError, match="is a folder"):
        ct.Lens(".").cost()
    with pytest.raises(QueryError, match="at least one path"):
        ct.Lens(Path().glob("absent*"))
    with pytest.raises(QueryError, match="reading only"):
        lens.sql("DELETE FROM usage")
    assert lens.count("usage") == 2


def test_a_damaged_store_says_so(lens):
    os.truncate("lens.db", 20_000)
    with pytest.raises(StoreError, match="malformed"):
        lens.traces()


def test_follow_gives_each_matching_trace_as_its_root_ends(lens):
    following = lens.follow(backlog=1, interval=0, status="ok")
    assert numbers([next(following)]) == [3]
    store([span(2, 1, trace=4), span(1, trace=5, status="error"), span(1, trace=6)])
    assert numbers([next(following)]) == [6]
    store([span(1, trace=4)])
    assert next(following).span_count == 2


def test_prune_deletes_whole_old_traces_and_keeps_the_ledger(lens):
    assert lens.prune("2026-02-12", dry_run=True, usage=True) == Pruned(2, 3, 2)
    assert lens.prune(NOON + timedelta(seconds=1)) == Pruned()  # The first trace was still running.
    assert lens.prune("2026-02-11") == Pruned(1, 2, 0)
    assert (numbers(lens.traces()), lens.count("spans"), lens.cost().total.calls) == ([3, 2], 2, 2)
    assert lens.prune("2026-02-11", usage=True) == Pruned(0, 0, 1)
    assert lens.cost().total.calls == 1


def test_prune_by_field_leaves_nothing_of_that_tenant_in_the_file(lens):
    with pytest.raises(QueryError, match="Say what"):
        lens.prune()
    assert lens.prune(where={"tenant_id": "north"}, usage=True) == Pruned(1, 2, 1)
    assert numbers(lens.traces()) == [3, 2]
    assert not any(b"north" in file.read_bytes() for file in Path().iterdir())


def test_prune_and_vacuum_reach_the_disk_while_a_writer_has_the_store_open():
    writer = backend()
    writer.write_spans(
        [span(1, trace=n, attributes={"tenant_id": "north", "text": "x" * 999}) for n in range(500)]
    )
    writer.tick(flushing=False)
    assert ct.Lens().prune(where={"tenant_id": "north"}).traces == 500
    # From another process: closing a file here would release the writer's locks on it.
    search = (
        "import pathlib; print(any(b'north' in each.read_bytes() for each in pathlib.Path().glob('lens*')))"
    )
    assert run_script(search, cwd=Path.cwd()).stdout == "False\n"
    ct.Lens().vacuum()
    assert sum(file.stat().st_size for file in Path().glob("lens*")) < 350_000
    writer.close()


def test_prune_goes_through_many_transactions_and_vacuum_shrinks_the_file():
    spans = [span(1, trace=number, attributes={"text": "x" * 200}) for number in range(1200)]
    lens, steps = ct.Lens(store(spans, [call() for _ in range(600)])), []
    size = os.path.getsize("lens.db")
    assert lens.prune("now", usage=True, progress=lambda *step: steps.append(step)) == (1200, 1200, 600)
    lens.vacuum()
    assert steps[-1] == (1800, 1800)
    assert os.path.getsize("lens.db") < size / 2


def test_cursors_only_rise_even_after_everything_was_pruned(lens):
    first, *rest = lens.read_spans(limit=3)
    assert lens.read_spans(first.cursor, 2) == rest
    span_cursor, usage_cursor, store_id = (
        lens.read_spans()[-1].cursor,
        lens.read_usage()[-1].cursor,
        lens.store_id,
    )
    lens.prune("now", usage=True)
    lens.vacuum()
    store([span(9)], [call(at=days_ago(-1))])
    assert [stored.record for stored in lens.read_spans(span_cursor)] == [span(9)]
    assert lens.count("usage", usage_cursor) == 1
    assert lens.store_id == store_id != ct.Lens(store([span(1)], path="other.db")).store_id


def test_a_store_of_schema_version_1_opens_whole_and_takes_new_records():
    dump = Path(__file__).with_name("fixtures") / "store-v1.sql"
    with contextlib.closing(sqlite3.connect("lens.db")) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
    lens = ct.Lens(store([span(1, trace=7)], [call(trace=7)]), prices=price_file())

    assert [(each.name, each.span_count, each.status) for each in lens.traces(until="2026-02-10 11:00")] == [
        ("orphan", 1, "ok"),
        ("agent_turn", 3, "error"),
    ]
    root, model_call, tool = (each.record for each in lens.trace("0001").spans)
    assert root.attributes == {"tenant_id": "north", "plan": "pro", "note": "café"}
    assert (model_call.kind, model_call.events[0].name, model_call.links[0].trace_id) == (
        "client",
        "retry",
        trace_id(2),
    )
    assert (tool.status_message, tool.dropped_attributes) == ("TimeoutError: slow", 2)
    assert lens.cost("tenant_id,plan").to_dict()["rows"][0] == {
        "tenant_id": "north",
        "plan": "pro",
        "calls": 2,
        "tokens_in": 10_000,
        "tokens_out": 500,
        "cost_usd": "0.0106",
        "unpriced_calls": 0,
        "incomplete_calls": 1,
        "tokens_cache_read": 8000,
        "tokens_cache_write": 0,
        "tokens_reasoning": 0,
        "cache_saved_usd": lens.cost().total.to_dict()["cache_saved_usd"],
        "stated_calls": 0,
    }
    assert [stored.resource.get("service.name") for stored in lens.read_usage()] == ["shop"] * 3 + [None]
    assert (lens.count("spans"), lens.cost().total.unpriced_calls) == (5, 1)
    assert lens.dropped() == {("span", "queue_full"): 4}
