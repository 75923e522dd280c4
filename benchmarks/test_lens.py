import os
import tempfile
import time
import tracemalloc

import pytest

import cortex_telemetry as ct
from benchmarks import stores
from benchmarks.exporters import exporting, spans_with
from benchmarks.tracers import SDK, SPANS

SMALL = "the same on 10,000 spans"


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
    work = spans_with(
        [
            {"user": f"user-{number}", "route": f"/items/{number}", "attempt": number, "score": number / 7}
            for number in range(SPANS)
        ]
    )
    with exporting(SPANS, work) as (_, peer):
        ct.configure(lens_path=tmp_path / "lens.db")
        lens, totals = ct.Lens(), [0]

        def ours():
            started = time.process_time()
            work(ct.span)
            assert ct.flush(60)
            elapsed = time.process_time() - started
            totals.append(lens.count("spans"))
            assert totals[-1] - totals[-2] == SPANS
            return elapsed

        path = "all CPU for a span, from creation to lens.db"
        compare(path, ours, peer, floor=3, against=f"{SDK}, exporting", operations=SPANS, rounds=15)
