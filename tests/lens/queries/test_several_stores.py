import os
import random
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.errors import QueryError
from cortex_telemetry.lens.queries import copying, excerpts, merging, ranking
from cortex_telemetry.lens.web.api import ENDPOINTS
from cortex_telemetry.records import Tokens, frozen
from tests.support.stores import TIERS, call, price_file, random_call, span, store, trace_id


def test_a_trace_that_crosses_hosts_is_one_trace():
    store([span(1, name="web", attributes={"tenant_id": "a"})], path="web.db")
    store([span(2, 1, ms=(2, 30), status="error", flags=0x303)], [call(on=2)], path="worker.db")
    lens = ct.Lens("worker.db", "web.db", shutil.copy("worker.db", "backup.db"), prices=price_file())
    [summary] = lens.traces(status="error", where={"tenant_id": "a"})
    assert (summary.name, summary.span_count, summary.spend.cost_usd) == ("web", 2, Decimal("0.01"))
    assert [(each.depth, each.gap, each.total.calls) for each in lens.trace().spans] == [
        (0, None, 1),
        (1, None, 1),
    ]


@pytest.fixture(params=["in place", "copied"])
def scattered(monkeypatch, request):
    """Three stores, and one with all their records. Traces lie in one, across several, or twice over."""
    monkeypatch.setattr(excerpts, "_WINDOWS", (8, 16))
    monkeypatch.setattr(merging, "_KEYS_PER_SLICE", 7)
    if request.param == "copied":
        monkeypatch.setattr(excerpts, "_MOST_SPLIT", 3)
    else:
        monkeypatch.delattr(copying.Copy, "reading")
    choices = random.Random(2)
    spans, calls, holders = [], [], {}
    for trace in range(1, 61):
        # Pairs of traces share an index key.
        whole_id = f"{trace // 2:06x}{trace:022x}0000"
        homes = choices.sample("abc", choices.choice([1, 2, 3]))
        for number in (1, 2, 3):
            start = choices.randrange(40)
            record = span(
                number,
                None if number == 1 else choices.choice([1, 1, 9]),
                name=choices.choice(["tool_execution", "optimizer_run", "step"]),
                ms=(start, start + choices.randrange(9)),
                status=choices.choice(["ok"] * 5 + ["error"]),
                attributes={choices.choice(["plan", "tool_name", "tenant_id"]): choices.choice("xy")},
            )
            record.attributes.update(session_id=f"s-{trace % 55}")
            spans.append(record._replace(trace_id=whole_id))
        calls.append(call(trace * 37 % 50, trace_id=whole_id, session_id=f"s-{trace % 55}"))
        for record in *spans[-3:], calls[-1]:
            holders[id(record)] = choices.choices(homes, k=choices.choice([1, 1, 2]))
    paths = [
        store(*([each for each in kind if path in holders[id(each)]] for kind in (spans, calls)), path)
        for path in "abc"
    ]
    return ct.Lens(paths, prices=price_file()), ct.Lens(store(spans, calls), prices=price_file())


@pytest.mark.parametrize("order", ranking.ORDERS)
def test_every_page_of_several_stores_is_that_of_one_store_with_all_their_records(scattered, order):
    several, one = scattered
    for chosen in (
        {},
        {"status": "error"},
        {"status": "ok", "min_duration": "25ms"},
        {"until": "2026-02-10 12:00:00.010"},
        {"since": "2026-02-10 12:00:00.012", "until": "2026-02-10 12:00:00.016"},
        {"tenant_id": "x", "where": {"plan": "y"}, "model": "acme-1"},
        {"tenant_id": None, "name": "tool", "max_duration": "30ms"},
        {"search": "plan"},
    ):
        seen = []
        while page := several.traces(6, seen[-1].cursor if seen else None, order, **chosen):
            seen += page
        assert seen == several.traces(None, order=order, **chosen)
        assert seen == one.traces(None, order=order, **chosen) != []


def test_the_browser_shows_of_several_stores_what_it_would_show_of_one(scattered):
    several, one = scattered
    period = {"since": "2026-02-10 12:00:00.005", "until": "2026-02-10 12:01"}
    for name in "spend", "activity", "tools", "top", "traces", "cost", "optimizers", "stats", "sessions":
        assert ENDPOINTS[name](several, period) == ENDPOINTS[name](one, period)
    assert not ENDPOINTS["store"](several, {})["is_empty"]


def test_the_bill_of_several_stores_counts_each_call_once_and_needs_no_copy(monkeypatch):
    monkeypatch.setattr(merging, "_KEYS_PER_SLICE", 16)
    monkeypatch.delattr(copying.Copy, "reading")
    choices = random.Random(3)
    calls = [random_call(choices) for _ in range(300)]
    held = {path: choices.sample(calls, 150) for path in "abc"}
    for path in "abc":  # Background requests, and their results, which a process with no tenant fetched.
        for each in choices.sample(calls, 60):
            held[path].append(each._replace(incomplete=None, tokens=Tokens(70, 7), context=frozen({})))
    several = ct.Lens([store(calls=own, path=path) for path, own in held.items()], prices=price_file(*TIERS))
    for path in "abc":
        store(calls=[each.record for each in ct.Lens(path).read_usage()])
    one = ct.Lens("lens.db", prices=price_file(*TIERS))
    for by in (), "tenant_id,day", "plan,model", "host.name":
        assert several.cost(by) == one.cost(by)
    assert list(several.calls()) == list(one.calls())


def test_the_last_trace_is_the_one_that_started_last_and_not_one_that_went_on_elsewhere():
    store([span(1, ms=(0, 90)), span(1, trace=2, ms=(10, 20))], path="web.db")
    store([span(2, 1, ms=(50, 60))], path="worker.db")
    assert ct.Lens("web.db", "worker.db").trace("last").trace_id == trace_id(2)


def test_a_store_that_is_still_an_empty_file_adds_nothing():
    Path("new.db").touch()
    lens = ct.Lens("new.db", store([span(1)], [call()]))
    assert (lens.cost().total.calls, len(lens.traces(order="slowest")), lens.count("spans")) == (1, 1, 1)


def test_the_copy_follows_writes_and_prunes_and_is_no_file_that_could_be_left_behind(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    lens = ct.Lens(store([span(1)], [call()], path="a.db"), store([span(1, trace=2)], path="b.db"))
    counts = "SELECT (SELECT sum(span_count) FROM traces), (SELECT count(*) FROM usage)"
    assert lens.sql(counts) == [(2, 1)]
    store([span(2, 1)], path="b.db")
    assert lens.sql(counts) == [(3, 1)]
    ct.Lens("a.db").prune("now", usage=True)
    assert (lens.sql(counts), lens.cost().rows) == ([(2, 0)], [])
    with pytest.raises(QueryError, match="reading only"):
        lens.sql("DELETE FROM spans")
    assert {name[:4] for name in os.listdir(tmp_path)} == {"a.db", "b.db"}


def test_follow_sees_a_trace_whole_when_its_root_ends_on_any_host():
    following = ct.Lens(store([span(1)], path="a.db"), store(path="b.db")).follow(backlog=1, interval=0)
    assert next(following).trace_id == trace_id(1)
    store([span(2, 1, trace=2)], path="a.db")
    store([span(1, trace=2)], path="b.db")
    assert next(following).span_count == 2


def test_a_trace_a_session_and_the_newest_page_need_no_copy_of_everything(monkeypatch):
    monkeypatch.setattr(excerpts, "_WINDOWS", (8,))
    monkeypatch.delattr(copying.Copy, "reading")
    turns = [span(1, trace=n, ms=(n, n + 1), attributes={"session_id": n % 2}) for n in range(1, 21)]
    inside = [span(2, 1, trace=n, ms=(n, n + 1)) for n in range(1, 21)]
    calls = [call(trace=n, on=2, session_id=str(n % 2)) for n in range(1, 23)]
    lens = ct.Lens(store(turns, path="a.db"), store(inside + turns[-1:], calls, "b.db"), prices=price_file())
    assert [(each.trace_id, each.span_count) for each in lens.traces(3)] == [
        (trace_id(n), 2) for n in (20, 19, 18)
    ]
    assert [(len(each.spans), each.spend.calls) for each in (lens.trace(), lens.trace("0001"))] == [
        (2, 1)
    ] * 2
    summary = lens.session(1).summary
    assert (summary.turns, summary.spend.cost_usd) == (10, Decimal("0.11"))
