"""Each query, command and page of the store, small and large. No peer does this work."""

import contextlib
import io
import json
import shutil
import time
import urllib.request
from functools import partial
from pathlib import Path

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import add, row
from tests.support.processes import run_script

QUERIES = {
    "traces()": lambda lens: lens.traces(),
    "traces(status=)": lambda lens: lens.traces(status="error"),
    "traces(order='slowest')": lambda lens: lens.traces(order="slowest"),
    "traces(tenant_id=)": lambda lens: lens.traces(tenant_id="tenant-8"),
    "traces(search=) with no match": lambda lens: not lens.traces(search="nowhere"),
    "trace()": lambda lens: len(lens.trace().spans) == 5,
    "cost()": lambda lens: lens.cost().total.calls,
    "cost(by an attribute)": lambda lens: len(lens.cost("plan").rows) == 3,
    "cost(by day and model, in a zone)": lambda lens: lens.cost("day,model", tz="Asia/Kolkata").rows,
    "cost(by trace_id), as CSV": lambda lens: lens.cost("trace_id").to_csv(),
    "read_spans()": lambda lens: lens.read_spans(),
    "read_usage()": lambda lens: lens.read_usage(),
}
COMMANDS = (
    "traces",
    "trace last",
    "cost --by tenant_id,model",
    "doctor",
    "prune --before now --usage --vacuum",
)
# By query, a check of its answer from the number of turns in the stores.
API = {
    "spend": lambda answer, turns: answer["total"]["calls"] == turns,
    "activity": lambda answer, turns: answer["total"]["traces"] == turns,
    "tools": lambda answer, turns: answer["rows"][0]["count"] == turns,
    "top?by=tenant_id": lambda answer, turns: answer["total"]["calls"] == turns,
    "cost?by=tenant_id,model": lambda answer, turns: answer["total"]["calls"] == turns,
    "traces": lambda answer, turns: len(answer["rows"]) == 50,
    "traces?where.feature=chat": lambda answer, turns: len(answer["rows"]) == 50,
    "traces?search=absent": lambda answer, turns: not answer["rows"],
}


def copies(spans, seeds):
    """The paths of stores of ``spans`` spans. Those with the same seed hold the same traces."""
    from benchmarks import stores

    return [shutil.copy(stores.shared(spans, seed), f"{place}.db") for place, seed in enumerate(seeds)]


def query(ask, spans, seeds, *_):
    lens = ct.Lens(copies(spans, seeds))
    assert ask(lens)
    yield from clocks.repeat(lambda: ask(lens))


def command(line, spans, *_):
    from cortex_telemetry.cli.main import main

    def work():
        with contextlib.redirect_stdout(io.StringIO()):
            assert main([*line.split(), "--db", path]) == 0

    while True:
        [path] = copies(spans, [1])
        yield clocks.cpu(work)


def api_query(address, spans, seeds, *_):
    from tests.support.browsing import serving

    def work():
        assert API[address](json.load(opener.open(f"{url}api/{address}")), len(seeds) * spans // 5)

    opener = urllib.request.build_opener()
    with serving(ct.Lens(copies(spans, seeds))) as url:
        yield from clocks.repeat(work)


for spans, size, seeds in (
    (1000, "1,000 spans", [1]),
    (100_000, "100,000 spans", [1]),
    (100_000, "two stores of 100,000 spans", [1, 2]),
):
    for name in QUERIES if len(seeds) == 1 else ["cost()", "traces()", "traces(order='slowest')"]:
        add(f"Lens.{name}, {size}", partial(query, QUERIES[name], spans, seeds))
    for line in COMMANDS if len(seeds) == 1 else ():
        add(f"{line}, {size}", partial(command, line, spans))
    for address in API:
        add(f"ui: api/{address}, {size}", partial(api_query, address, spans, seeds))
load = partial(query, QUERIES["traces(order='slowest')"], 100_000, [1, 1])
add("Lens.traces(order='slowest'), two stores that share 100,000 spans", load)


def large_trace(parent_of, *_):
    from tests.support.stores import span, store

    children = [span(number, parent_of(number), ms=(number, 20_000)) for number in range(2, 10_001)]
    lens = ct.Lens(store([span(1), *children]))
    assert len(lens.trace().spans) == 10_000
    yield from clocks.repeat(lambda: str(lens.trace()))


add("load and draw a trace 10,000 spans wide", partial(large_trace, lambda number: 1))
add("load and draw a trace 10,000 spans deep", partial(large_trace, lambda number: number - 1))


def page(name, spans, *_):
    from cortex_telemetry.lens.views import page
    from tests.support.browsing import long_story

    trace, pages = long_story(spans).store(Path()).trace(), []
    for cost in clocks.repeat(lambda: pages.append(getattr(page, name)(trace))):
        assert f"task {spans - 1}" in pages.pop()
        yield cost


for name in "trace_page", "notebook_html":
    for spans in 20, 10_000, 100_000:
        add(f"{name}, {spans:,} spans", partial(page, name, spans), seconds=0.2 * (spans < 100_000))


@row("Lens.cost(), for each call with audio", count=20_000)
def calls_priced_one_by_one(_, count):
    from tests.support.stores import call, store

    audio = {"provider": "openai", "model": "gpt-4o-audio-preview"}
    lens = ct.Lens(
        store(calls=[call(tokens=ct.Tokens(1000 + n, 50, input_audio=900), **audio) for n in range(count)])
    )
    assert lens.cost().total.calls == count
    yield from clocks.repeat(lens.cost)


@row("exit after 100,000 spans in a tight loop, on the wall clock", seconds=0)
def exit_after_a_burst(*_):
    source = """
    import time
    import cortex_telemetry as ct
    ct.configure()
    for number in range(100_000):
        with ct.span("work", {"number": number}):
            pass
    print(time.time())
    """
    loop_ended = float(run_script(source, cwd=".").stdout)
    waited = time.time() - loop_ended
    assert ct.Lens("lens.db").count("spans") == 100_000
    yield waited
