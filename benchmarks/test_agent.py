import time

import pytest

import cortex_telemetry as ct
from benchmarks.agents import MODEL, OPENAI, STACK, PeerStack, bodies, stream_costs
from benchmarks.exporters import exporting
from benchmarks.tracers import Tracers

TURNS = 300
BODIES = bodies(2 * TURNS)
WORK = [(f"tenant-{n % 20}", f"s{n // 5}", f"t{n}", BODIES[2 * n : 2 * n + 2]) for n in range(TURNS)]
TOOLS = ("web_search", "calculator")
LABELS = {"provider": MODEL[0], "model": MODEL[1]}
WORDS = 1000


def our_turns():
    for tenant, session, turn, replies in WORK:
        with ct.usage_context(tenant_id=tenant), ct.agent_turn(session, turn, *MODEL):
            with ct.memory_retrieval(tier="episodic") as retrieval:
                retrieval.set("result_count", 3)
            for body, tool in zip(replies, TOOLS):
                with ct.llm_call(provider="openai", model="gpt-4o") as call:
                    call.record(body)
                with ct.tool_execution(tool, approved=True):
                    pass
    return ct.REGISTRY.get_sample_value("cost_usd_total", LABELS)


def peer_turns(stack):
    for tenant, session, turn, replies in WORK:
        started, labels = time.perf_counter(), {"tenant_id": tenant}
        attributes = {"session_id": session, "turn_id": turn, **LABELS, **labels}
        with stack.span("agent_turn", attributes=attributes) as span:
            stack.retrieval(labels)
            spends = []
            for body, tool in zip(replies, TOOLS):
                spends.append(stack.call(body, labels))
                stack.tool(tool, labels)
            tokens_in, tokens_out, cost = map(sum, zip(*spends))
            span.set_attributes(
                {"llm_calls": 2, "tokens_in": tokens_in, "tokens_out": tokens_out, "cost_usd": cost}
            )
        stack.end_turn(started, tokens_in + tokens_out, cost)
    return stack.registry.get_sample_value("cost_total", LABELS)


def test_whole_turn(compare):
    """A retrieval, two recorded and priced calls and two tools. A scrape is counted."""
    before = ct.REGISTRY.get_sample_value("cost_usd_total", LABELS) or 0
    ours, theirs = [], []
    with Tracers() as tracers:
        stack = PeerStack(tracers.peer.start_as_current_span)
        sides = tracers.sides(
            lambda: ours.append(our_turns()), lambda: theirs.append(peer_turns(stack)), 6 * TURNS
        )
        compare("a whole turn, on the caller's thread", *sides, floor=5, against=STACK, operations=TURNS)
    assert ours[-1] - before == pytest.approx(theirs[-1])


@pytest.mark.parametrize(
    ("path", "settings", "floor"),
    [
        ("all CPU for a turn, with its spans exported", {"otlp_signals": ["traces"]}, 5),
        # The peers send no such records, so this is more work than theirs and has no floor.
        ("the same, with our usage records too", {}, None),
    ],
)
def test_whole_turn_exported(compare, path, settings, floor):
    stacks = {}

    def turns(start_span):
        if start_span is ct.span:
            our_turns()
        else:
            peer_turns(stacks.get(start_span) or stacks.setdefault(start_span, PeerStack(start_span)))

    with exporting(6 * TURNS, turns, **settings) as sides:
        compare(path, *sides, floor=floor, against=STACK, operations=TURNS, rounds=5)


@pytest.mark.parametrize("way", ["instrument", "call.stream"])
def test_wrapped_stream(measure, report, way):
    """Whole requests, traced and billed, beside the bare SDK. The floor allows 3% more."""
    ours, peer, ratio = stream_costs(measure, way, WORDS)
    path = f"a stream of {WORDS:,} chunks, through {way}"
    report(path, ours, peer, ratio=ratio, floor=1 / 1.03, against=OPENAI)
