"""The tree of a trace, and its waterfall."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortex_telemetry as ct
from cortex_telemetry.lens.queries.spend import Spend
from cortex_telemetry.lens.store import ShownTrace
from cortex_telemetry.lens.views.waterfall import render
from cortex_telemetry.lens.wording import duration, width_of
from tests.support.stores import HOSTILE_NAMES, call, price_file, span, span_id, store


def trace_of(*spans, calls=()):
    return ShownTrace(spans, calls, "test-1", [])


def test_a_trace_whose_top_span_never_arrives_is_listed_once_and_shown_whole():
    spans = [span(3, 2), span(2, 1), span(1, 99)]
    lens = ct.Lens(store(spans, [call(on=2), call(10_000, on=3)]), prices=price_file())
    [summary] = lens.traces()
    assert (summary.span_count, summary.missing_parent, summary.spend.cost_usd) == (3, True, Decimal("0.03"))
    trace = lens.trace()
    assert [(each.depth, each.gap) for each in trace.spans] == [(0, "missing"), (1, None), (2, None)]
    assert trace.spans[0].total.cost_usd == Decimal("0.03")
    assert f"gap: parent {span_id(99)} is missing" in str(trace)


def test_a_call_whose_span_is_missing_still_counts_in_the_trace():
    trace = ct.Lens(store([span(1)], [call(), call(on=5)]), prices=price_file()).trace()
    assert (trace.spend.calls, trace.to_dict()["unplaced"]["cost_usd"]) == (2, "0.01")
    assert "includes 1 call costing $0.010000" in str(trace)


def test_self_time_counts_overlapping_children_once_and_ignores_overhang():
    times = [(10, 40), (20, 30), (35, 50), (90, 150), (-20, 5)]
    trace = trace_of(span(1, ms=(0, 100)), *(span(number, 1, ms=ms) for number, ms in enumerate(times, 2)))
    assert trace.spans[0].self_ns == 45_000_000


@settings(max_examples=100)
@given(st.lists(st.none() | st.integers(1, 10), min_size=1, max_size=8))
def test_whatever_the_parents_each_span_shows_once_and_the_tops_add_up(parents):
    spans = [span(number, parent) for number, parent in enumerate(parents, 1)]
    trace = trace_of(*spans, calls=[(each.span_id, Spend(1)) for each in spans])
    assert sorted(each.record for each in trace.spans) == sorted(spans)
    assert sum(each.total.calls for each in trace.spans if each.depth == 0) == len(spans)
    assert all(bool(each.gap) == (each.depth == 0 and bool(each.record.parent_id)) for each in trace.spans)


def test_a_cycle_and_a_remote_parent_are_told_apart_from_a_lost_parent():
    text = str(trace_of(span(1, 2), span(2, 1), span(3, 9, flags=0x303)))
    assert ("cycle is cut here" in text, "another service" in text, "from the store" in text) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize("parent_of", [lambda number: number - 1, lambda number: 1], ids=["deep", "wide"])
def test_ten_thousand_spans_still_show(parent_of):
    spans = [span(1), *(span(number, parent_of(number)) for number in range(2, 10_001))]
    lines = str(trace_of(*spans)).splitlines()
    assert sum("span-" in line for line in lines) == 10_000
    assert max(map(len, lines)) < 120


def test_the_waterfall_shows_self_time_spend_retries_and_errors():
    trace = trace_of(
        span(1, name="agent_turn", ms=(0, 1200), attributes={"tenant_id": "north"}),
        span(2, 1, name="llm_call", ms=(0, 600), attributes={"model": "m", "retries": 2}),
        span(3, 2, name="http", ms=(100, 200)),
        span(4, 1, name="tool_execution", ms=(900, 1200), status="error", status_message="Timeout"),
        calls=[(span_id(2), Spend(2, 1500, 20, Decimal("0.0106"), 1))],
    )
    assert render(trace, 70).splitlines()[1:] == [
        "2026-02-10 12:00:00 UTC  1.20 s  4 spans  1 error",
        "tenant_id=north",
        "2 model calls  1,500 tokens in  20 out  $0.010600 (1 unpriced)  (prices test-1)",
        "",
        "span              timeline      duration    self  tokens in/out       cost",
        "agent_turn        ████████████    1.20 s  300 ms       1,500/20  $0.010600  1 unpriced",
        "├─llm_call m      ██████          600 ms  500 ms       1,500/20  $0.010600  1 unpriced, 2 retries",
        "│ └─http           █              100 ms  100 ms",
        "└─tool_execution           ███    300 ms  300 ms                            ERROR Timeout",
    ]
    assert render(trace, ascii_only=True).isascii()
    assert "\x1b[31m" in render(trace, colour=True)


def test_wide_characters_keep_the_columns_in_line():
    lines = str(
        trace_of(span(1, name="検索"), span(2, 1, name="e\u0301" * 200), span(3, 1, name="長" * 99))
    ).splitlines()
    assert len({width_of(line) for line in lines[-3:]}) == 1


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_hostile_text_stays_text_in_the_terminal_and_the_notebook(name):
    attributes = {"tenant_id": name, "model": name}
    trace = trace_of(span(1, name=name, status="error", status_message=name, attributes=attributes))
    assert all(line.isprintable() for line in str(trace).split("\n"))
    assert len(str(trace).split("\n")) == 6
    assert "<img" not in trace._repr_html_()


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0.00 ms"), (0.0123, "12.3 ms"), (0.9996, "1.00 s"), (59.999, "1m 00s"), (7322, "2h 02m")],
)
def test_durations_round_into_the_next_unit(seconds, text):
    assert duration(round(seconds * 1e9)) == text
