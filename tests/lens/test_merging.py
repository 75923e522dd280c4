import os
import random
import shutil
import tempfile
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens import store as store_module
from cortex_telemetry.lens.errors import QueryError
from tests.support.stores import call, price_file, span, store, trace_id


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


@pytest.mark.parametrize(
    "chosen", [{}, {"order": "slowest"}, {"status": "error"}, {"until": "2026-02-10 12:00:00.010"}]
)
def test_every_page_of_several_stores_is_that_of_one_store_with_all_their_records(chosen, monkeypatch):
    monkeypatch.setattr(store_module, "_RECENT_TRACES", (6, 24))
    choices = random.Random(2)
    spans = [
        span(
            number, trace=trace, ms=(choices.randrange(30), 40), status=choices.choice(["ok", "ok", "error"])
        )
        for trace in range(1, 31)
        for number in (1, 2)
    ]
    choices.shuffle(spans)
    paths = store(spans[:35], path="a.db"), store(spans[25:], path="b.db")
    seen = []
    while page := ct.Lens(paths).traces(4, seen[-1].cursor if seen else None, **chosen):
        seen += page
    assert seen == ct.Lens(store(spans)).traces(None, **chosen) != []


def test_the_first_page_and_the_bill_need_no_copy_of_everything(monkeypatch):
    monkeypatch.setattr(store_module, "_RECENT_TRACES", (6,))
    paths = [store([span(1, trace=n, ms=(n, 50)) for n in range(1, 20)], [call()], path) for path in "ab"]
    steps = []
    lens = ct.Lens(paths, progress=lambda *step: steps.append(step))
    assert (len(lens.traces(3)), lens.cost().total.calls, steps) == (3, 2, [])
    assert (lens.count("spans"), steps) == (19, [(19, 19)] * 2)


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
