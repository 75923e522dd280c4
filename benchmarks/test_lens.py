import os
import tempfile
import tracemalloc

import pytest

import cortex_telemetry as ct
from benchmarks import stores
from benchmarks.exporters import exporting, spans_with
from benchmarks.tracers import SDK, SPANS

SMALL = "the same on 10,000 spans"
EXPORT = f"{SDK}, exporting"


def attributes(number):
    return {"user": f"user-{number}", "route": f"/items/{number}", "attempt": number, "score": number / 7}


@pytest.fixture(scope="module")
def lenses():
    """A store of 1,000,000 spans and 200,000 calls, and one a hundredth of that."""
    with tempfile.TemporaryDirectory() as folder:
        yield [
            ct.Lens(stores.build(os.path.join(folder, f"{size}.db"), size)) for size in (1_000_000, 10_000)
        ]


def test_one_trace(compare, lenses):
    def side(lens):
        ids = [row[0] for row in lens.sql("SELECT trace_id FROM traces ORDER BY random() LIMIT 50")]

        def run():
            assert all(len(lens.trace(wanted).spans) == 5 for wanted in [*ids[1:], "last"])

        return run

    compare("one trace, of 1,000,000 spans", *map(side, lenses), floor=1 / 1.5, against=SMALL, operations=50)


def test_first_page(compare, lenses):
    def side(lens):
        def run():
            assert all(len(lens.traces()) == 50 for _ in range(10))

        return run

    path = "first page of traces, of 1,000,000 spans"
    compare(path, *map(side, lenses), floor=1 / 1.5, against=SMALL, operations=10)


def test_cost(compare, lenses):
    lens, answers = lenses[0], {}
    query = "SELECT tenant_id, model, sum(input), sum(output) FROM usage GROUP BY tenant_id, model"

    def ours():
        answers["ours"] = lens.cost("tenant_id,model")

    def plain():
        answers["plain"] = stores.plain_sql(lens.paths[0], query)

    path = "cost --by tenant_id,model, over 200,000 calls"
    compare(path, ours, plain, floor=1 / 3, against="one plain SUM ... GROUP BY", rounds=5)
    assert answers["ours"].total.calls == 200_000
    assert {(*row.key, *row.spend[1:3]) for row in answers["ours"].rows} == set(answers["plain"])


def test_memory_of_cost(report, lenses):
    def peak(lens):
        lens.cost("feature,model")  # Loads the prices.
        tracemalloc.start()
        try:
            lens.cost("feature,model")
            return tracemalloc.get_traced_memory()[1] / 1000
        finally:
            tracemalloc.stop()

    path = "Python's memory for cost, over 200,000 calls"
    report(path, *map(peak, lenses), floor=1 / 1.5, against="the same over 2,000", unit="kB")


def test_size(report, lenses):
    path = "lens.db for each span, with a fifth of a call"
    report(path, os.path.getsize(lenses[0].paths[0]) / 1_000_000, unit="bytes")


def test_stored_span(compare, tmp_path):
    """Each span is a trace of its own, which is the most work for the indexes."""
    work = spans_with([attributes(number) for number in range(SPANS)])
    with exporting(SPANS, work) as (_, peer):
        ours = stores.storing(tmp_path / "lens.db", work, SPANS)
        path = "all CPU for a span, from creation to lens.db"
        compare(path, ours, peer, floor=3, against=EXPORT, operations=SPANS, rounds=15)


def test_span_stored_in_the_large_store(compare, lenses):
    """In traces of five spans, like those that are there. This runs last, because it adds to the store."""
    traces = [[attributes(first + offset) for offset in range(5)] for first in range(0, SPANS, 5)]

    def work(start_span):
        for root, *children in traces:
            with start_span("turn", attributes=root):
                spans_with(children)(start_span)

    with exporting(SPANS, work) as (_, peer):
        ours = stores.storing(lenses[0].paths[0], work, SPANS)
        path = "the same, into the store of 1,000,000 spans"
        compare(path, ours, peer, floor=3, against=EXPORT, operations=SPANS, rounds=11)
