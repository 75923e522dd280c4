"""The paths that users run most, with default settings. Their floors hold on every interpreter."""

import itertools
import math
import time
from functools import partial

import cortex_telemetry as ct
from benchmarks import harness
from benchmarks.metric_sides import LABELS, PROMETHEUS, declare, rendering, writes
from benchmarks.openai_calls import INSTRUMENTATIONS, MODEL, added_by_instrumenting, chat_body, price
from benchmarks.peer_stack import STACK, PeerStack
from benchmarks.references import numbers, text
from benchmarks.sides import COLLECTOR, SDK, STORE, Tracer, four_attributes, prose, spans_with

TOOLS = ("web_search", "calculator")


def our_turns(turns):
    for tenant, session, turn, replies in turns:
        with ct.usage_context(tenant_id=tenant), ct.agent_turn(session, turn, *MODEL):
            with ct.memory_retrieval(tier="episodic") as retrieval:
                retrieval.set("result_count", 3)
            for body, tool in zip(replies, TOOLS):
                with ct.llm_call(provider="openai", model="gpt-4o") as call:
                    call.record(body)
                with ct.tool_execution(tool, approved=True):
                    pass


def peer_turns(stack, turns):
    for tenant, session, turn, replies in turns:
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


def whole_turns(to, caller_only=False, **settings):
    """A retrieval, two priced calls and two tools. Reading the cost counter folds its deferred writes."""

    def rounds(side, count):
        with Tracer(side, to, **settings) as tracer:
            if tracer.ours:
                run, read_cost = our_turns, partial(ct.REGISTRY.get_sample_value, "cost_usd_total", LABELS)
            else:
                stack = PeerStack(tracer.span)
                run = partial(peer_turns, stack)
                read_cost = partial(stack.registry.get_sample_value, "cost_total", LABELS)
            owed, counted = 0, []
            for first in itertools.count(step=count):
                turns = [
                    (f"tenant-{n % 20}", f"s{n // 5}", f"t{n}", [chat_body(2 * n), chat_body(2 * n + 1)])
                    for n in range(first, first + count)
                ]
                owed += sum(price(body) for *_, replies in turns for body in replies)

                def work(turns=turns):
                    run(turns)
                    counted.append(read_cost())

                cost = tracer.cost(work, 6 * count, caller_only)
                assert math.isclose(counted.pop(), owed)
                assert not (tracer.ours and to == STORE) or ct.Lens("lens.db").cost().total.cost_usd == owed
                yield cost

    return rounds


def question_and_answer(number):
    return {"question": prose(2 * number, 3000), "answer": prose(2 * number + 1, 1000)}


add = partial(harness.add, suite=harness.HEADLINE)

add(
    "what instrument adds to an OpenAI call",
    added_by_instrumenting(),
    *INSTRUMENTATIONS,
    count=150,
    floor=6,
    goal=10,
    guard=60,
    seconds=8,
)
add(
    "what instrument adds to a stream of 50 chunks",
    added_by_instrumenting(chunks=50),
    *INSTRUMENTATIONS,
    count=50,
    floor=8,
    goal=15,
    guard=10,
    seconds=15,
)
add("a whole turn, into lens.db", whole_turns(STORE), STACK, count=500, floor=6, goal=10, guard=100)
add("a whole turn, to a collector", whole_turns(COLLECTOR), STACK, count=500, floor=6, goal=10, guard=100)
add("a span, into lens.db", spans_with(four_attributes, STORE), SDK, count=5000, floor=6, goal=8, guard=500)
add(
    "a span, to a collector",
    spans_with(four_attributes, COLLECTOR),
    SDK,
    count=5000,
    floor=9,
    goal=12,
    guard=500,
)
add(
    "a span with 4 kB of prose, to a collector",
    spans_with(question_and_answer, COLLECTOR),
    SDK,
    count=1000,
    floor=2,
    goal=4,
    guard=100,
)
add(
    "a span, on the caller's thread",
    spans_with(four_attributes, STORE, caller_only=True),
    SDK,
    count=5000,
    floor=10,
    goal=18,
    guard=400,
)
for name, load in {
    "counter.inc()": writes(declare("Counter"), "metric.inc()", "m_total", counts=True),
    "histogram.observe(v)": writes(declare("Histogram"), "metric.observe(VALUE)", "m_count", counts=True),
}.items():
    add(
        name,
        load,
        PROMETHEUS,
        count=50_000,
        floor=3.5,
        goal=6,
        empty=True,
        guard=10_000,
        like=numbers,
        seconds=1,
    )
add(
    "rendering 10,000 samples",
    rendering(lambda library, registry: library.generate_latest(registry)),
    PROMETHEUS,
    floor=15,
    goal=25,
    guard=1,
    like=text,
    seconds=2,
)
