"""The browser's queries and pages. No peer does this work, so the figures are only shown."""

import json

import pytest

import cortex_telemetry as ct
from benchmarks import stores
from cortex_telemetry.lens.views.page import notebook_html, trace_page
from tests.support.browsing import long_story, serving
from tests.support.processes import http_get

# By query, a check of its answer from the number of turns in the store.
QUERIES = {
    "spend": lambda answer, turns: answer["total"]["calls"] == turns,
    "activity": lambda answer, turns: answer["total"]["traces"] == turns,
    "tools": lambda answer, turns: answer["rows"][0]["count"] == turns,
    "top?by=tenant_id": lambda answer, turns: answer["total"]["calls"] == turns,
    "cost?by=tenant_id,model": lambda answer, turns: answer["total"]["calls"] == turns,
    "traces": lambda answer, turns: len(answer["rows"]) == 50,
    "traces?where.feature=chat": lambda answer, turns: len(answer["rows"]) == 50,
    "traces?search=absent": lambda answer, turns: not answer["rows"],
}


@pytest.mark.parametrize(("spans", "files"), [(1000, 1), (100_000, 1), (100_000, 2)])
def test_queries(report, tmp_path_factory, spans, files):
    paths = [stores.shared(tmp_path_factory, spans, seed) for seed in range(1, files + 1)]
    turns = files * spans // stores.SPANS_PER_TURN
    size = f"{'two stores of ' if files > 1 else ''}{spans:,} spans"
    with serving(ct.Lens(paths)) as url:
        for query, is_right in QUERIES.items():

            def ask(query=query, is_right=is_right):
                assert is_right(json.loads(http_get(f"{url}api/{query}")), turns)

            report(f"ui: api/{query}, {size}", stores.cpu_ns(ask, rounds=2))


@pytest.mark.parametrize("spans", [20, 10_000, 100_000])
def test_pages(report, tmp_path, spans):
    trace = long_story(spans).store(tmp_path).trace()
    for draw in (trace_page, notebook_html):

        def write(draw=draw):
            assert f"task {spans - 1}" in draw(trace)

        report(f"{draw.__name__}, {spans:,} spans", stores.cpu_ns(write, rounds=1))
