import os
import shutil
import tempfile
import tracemalloc

import pytest

import cortex_telemetry as ct
from benchmarks import harness, stores
from benchmarks.sides import SDK, STORE, Tracer, four_attributes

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


def test_span_stored_in_the_large_store(report, lenses):
    """In traces of five spans, like those that are there."""

    def load(tracer, count):
        def work():
            for first in range(0, count, 5):
                with tracer.span("turn", attributes=four_attributes(first)):
                    for number in range(first + 1, first + 5):
                        with tracer.span("work", attributes=four_attributes(number)):
                            pass

        return work

    def rounds(side, count):
        shutil.copy(lenses[0].paths[0], "lens.db")
        with Tracer(side, STORE) as tracer:
            tracer.arrived()
            while True:
                yield tracer.cost(load(tracer, count), count)

    path = "a span, into a store of 1,000,000 spans"
    result = harness.measure(harness.add(path, rounds, SDK, count=5000, seconds=3))
    report(path, result.costs[harness.OURS] * 1e9, result.costs[SDK] * 1e9, floor=3, against=SDK)
