"""Each query and command of the store, small and large, and writing what it was not tuned to.

The queries have no peer, so their figures are only shown.
"""

import contextlib
import io
import shutil
import time

import pytest

import cortex_telemetry as ct
from benchmarks import stores
from benchmarks.exporters import exporting, spans_with
from benchmarks.tracers import SDK
from cortex_telemetry.cli.main import main
from cortex_telemetry.records import Tokens
from tests.support.processes import run_script
from tests.support.stores import backend, call, span, store


@pytest.fixture(scope="module", params=[1000, 100_000])
def sized(request, tmp_path_factory):
    paths = [stores.shared(tmp_path_factory, request.param, seed) for seed in (1, 2)]
    return f"{request.param:,} spans", *paths


def test_queries(report, sized, tmp_path):
    size, path, other = sized
    twin = shutil.copy(path, str(tmp_path))
    lens = ct.Lens(path)
    prefix = lens.trace().trace_id[:8]
    queries = {
        "traces()": lens.traces,
        "traces(status=)": lambda: lens.traces(status="error"),
        "traces(order='slowest')": lambda: lens.traces(order="slowest"),
        "traces(tenant_id=)": lambda: lens.traces(tenant_id="tenant-7"),
        "traces(search=) with no match": lambda: lens.traces(search="nowhere"),
        "trace(prefix)": lambda: lens.trace(prefix),
        "cost()": lens.cost,
        "cost(by an attribute)": lambda: lens.cost("plan"),
        "cost(by day and model, in a zone)": lambda: lens.cost("day,model", tz="Asia/Kolkata"),
        "cost(by trace_id), as CSV": lambda: lens.cost("trace_id").to_csv(),
        "cost() over two stores": lambda: ct.Lens(path, other).cost(),
        "traces() over two stores": lambda: ct.Lens(path, other).traces(),
        "traces(order='slowest') over two stores": lambda: ct.Lens(path, other).traces(order="slowest"),
        "traces(order='slowest') over two stores that share every trace": lambda: ct.Lens(path, twin).traces(
            order="slowest"
        ),
        "read_spans()": lens.read_spans,
        "read_usage()": lens.read_usage,
    }
    for name, query in queries.items():
        report(f"Lens.{name}, {size}", stores.cpu_ns(query))


def test_commands(report, sized, tmp_path):
    size, path, _ = sized
    copy = shutil.copy(path, str(tmp_path))
    for line in (
        "traces",
        "trace last",
        "cost --by tenant_id,model",
        "doctor",
        "prune --before now --usage --vacuum",
    ):

        def run(line=line):
            with contextlib.redirect_stdout(io.StringIO()):
                assert main([*line.split(), "--db", copy]) == 0

        report(f"{line}, {size}", stores.cpu_ns(run, rounds=1))


@pytest.mark.parametrize("shape", ["wide", "deep"])
def test_a_large_trace(report, tmp_path, shape):
    spans = [
        span(number, number - 1 if shape == "deep" else 1, ms=(number, 20_000)) for number in range(2, 10_001)
    ]
    lens = ct.Lens(store([span(1), *spans], path=tmp_path / "lens.db"))
    report(f"load and draw a trace 10,000 spans {shape}", stores.cpu_ns(lambda: str(lens.trace())))


def test_calls_that_are_priced_one_by_one(report, tmp_path):
    audio = {"provider": "openai", "model": "gpt-4o-audio-preview"}
    calls = [call(tokens=Tokens(1000 + number, 50, input_audio=900), **audio) for number in range(20_000)]
    writer = backend(tmp_path / "lens.db")
    report("store a model call", stores.cpu_ns(lambda: writer.write_usage(calls), rounds=1) / len(calls))
    writer.close()
    lens = ct.Lens(tmp_path / "lens.db")
    report("Lens.cost(), for each call with audio", stores.cpu_ns(lens.cost) / len(calls))


SHAPES = {
    "no attributes": lambda n: {},
    "100 attributes": lambda n: {f"app.key_{k}": [f"value {n}", n + k, n / 3][k % 3] for k in range(100)},
    "non-ASCII strings": lambda n: {f"key {k}": f"東京の天気 №{n} — ясно 🌤" for k in range(8)},
    "lists": lambda n: {"ids": list(range(n, n + 20)), "tags": [f"tag {n}", "b", "c"]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_stored_spans(compare, tmp_path, shape):
    work = spans_with([SHAPES[shape](number) for number in range(1000)])
    with exporting(1000, work) as (_, peer):
        ours = stores.storing(tmp_path / "lens.db", work, 1000)
        compare(f"store a span with {shape}", ours, peer, floor=2, against=SDK, operations=1000, rounds=5)


def test_a_burst_before_exit_arrives_whole(report, tmp_path):
    source = """
    import time
    import cortex_telemetry as ct
    ct.configure()
    for number in range(100_000):
        with ct.span("work", {"number": number}):
            pass
    print(time.time())
    """
    loop_ended = float(run_script(source, cwd=tmp_path).stdout)
    report("exit after 100,000 spans in a tight loop", (time.time() - loop_ended) * 1e9)
    assert ct.Lens(tmp_path / "lens.db").count("spans") == 100_000
