"""Each call of the agent's vocabulary, beside the same spans, events and metrics written on the peers."""

import asyncio
import contextlib
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import MAIN, OURS, add, row
from benchmarks.metric_sides import LABELS, PROMETHEUS, library
from benchmarks.openai_calls import INSTRUMENTATIONS, MODEL, added_by_instrumenting, chat_body
from benchmarks.peer_stack import STACK, PeerStack
from benchmarks.rows.headline import whole_turns
from benchmarks.sides import COLLECTOR, STORE, Tracer, traced
from tests.support.processes import run_cli

COUNT = 500
PEERS = "prometheus_client, OpenTelemetry SDK"

load = whole_turns(STORE, caller_only=True)
add("a whole turn, on the caller's thread", load, STACK, count=300, suite=MAIN, floor=5)
load = whole_turns(COLLECTOR, otlp_signals=["traces"])
add("a whole turn, with only its spans exported", load, STACK, count=300, suite=MAIN, floor=5)
for way in "instrument", "call.stream":
    load = added_by_instrumenting(1000, by_hand=way != "instrument", as_percent=True)
    name = f"the share that {way} adds to a stream of 1,000 chunks"
    add(name, load, count=10, suite=MAIN, limit=3, unit="%")
for chunks, count in (10, 50), (500, 4):
    name = f"what instrument adds to a stream of {chunks} chunks"
    add(name, added_by_instrumenting(chunks), *INSTRUMENTATIONS, count=count)


def steps(step, count):
    def work():
        for number in range(count):
            step(number)

    return work


def peer_metrics(side):
    """A counter and a histogram, with the labels ``name`` and ``status``."""
    return [
        getattr(library(side), kind)(kind, "Help.", ["name", "status"]) for kind in ("Counter", "Histogram")
    ]


def spans(name, attributes, counters, histograms, tracer, count):
    def ours(_):
        with make(**attributes):
            pass

    def peer(number):
        with tracer.span(name, attributes=attributes):
            pass
        for _ in range(counters):
            counter.labels(name, "success").inc()
        for _ in range(histograms):
            histogram.labels(name, "success").observe(number / 100)

    if tracer.ours:
        make = getattr(ct, name)
    else:
        counter, histogram = peer_metrics(PEERS)
    return steps(ours if tracer.ours else peer, count)


TOOL = {"tool_name": "recherche-é", "approved": True}
# By call: its first attributes, and how many counters and histograms it feeds.
for name, facts in {
    "agent_turn": ({"session_id": "s", "turn_id": "t", "provider": "p", "model": "m"}, 1, 3),
    "memory_retrieval": ({"tier": "episodic", "result_count": 3}, 0, 0),
    "tool_execution": (TOOL, 1, 1),
    "tool_execution with 100 more attributes": (
        {**TOOL, **{f"key_{n}": f"value {n}" for n in range(100)}},
        1,
        1,
    ),
    "reflection": ({"patterns_found": 2}, 0, 0),
    "quartermaster_predict": ({"confidence": 0.7}, 1, 0),
    "generation": ({"name": "plan"}, 1, 1),
    "generation_attempt": ({"attempt": 1}, 1, 0),
    "actor_turn": ({"actor": "planner"}, 1, 0),
    "delegation": ({"agent": "helper"}, 1, 0),
    "mcp_call": ({"server": "files", "method": "tools/call"}, 1, 1),
}.items():
    add(name, traced(partial(spans, name.split()[0], *facts)), PEERS, count=COUNT)


def failing_tools(tracer, count):
    def ours(number):
        with contextlib.suppress(KeyError), ct.tool_execution("search"):
            raise KeyError(number)

    def peer(number):
        with contextlib.suppress(KeyError), tracer.span("tool_execution", attributes={"tool_name": "search"}):
            raise KeyError(number)
        counter.labels("search", "error").inc()
        histogram.labels("search", "error").observe(number / 100)

    if not tracer.ours:
        counter, histogram = peer_metrics(PEERS)
    return steps(ours if tracer.ours else peer, count)


add("tool_execution that raises", traced(failing_tools), PEERS, count=COUNT)


def events(name, arguments, attributes, tracer, count):
    def ours(_):
        with ct.span("work"):
            for _ in range(10):
                record(*arguments)

    def peer(_):
        with tracer.span("work"):
            for _ in range(10):
                get_current_span().add_event(name, attributes)
                counter.labels(name, "success").inc()
                if "latency_ms" in attributes:
                    histogram.labels(name, "success").observe(0.42)

    if tracer.ours:
        owner, _, method = name.rpartition(".")
        record = getattr(ct.routing(*ROUTED.values()) if owner else ct, method)
    else:
        from opentelemetry.trace import get_current_span

        counter, histogram = peer_metrics(PEERS)
    return steps(ours if tracer.ours else peer, count // 10)


ROUTED = {"namespace": "chat", "slice": "eu", "logical_model": "fast"}
RANKING = [{"route_key": f"route-{number}", "score": 1 / (number + 1)} for number in range(20)]
IDS = [f"memory-{number}" for number in range(100)]
# By call: its arguments, and the attributes of the peers' event.
for name, facts in {
    "record_intent": ([True], {"status": "approved"}),
    "record_job": (["done"], {"status": "done"}),
    "record_consolidation": (["episodic"], {"tier": "episodic"}),
    "record_validation_failure": (["amount"], {"field": "amount"}),
    "record_assertion_retry": ([], {}),
    "record_max_steps": ([10], {"steps": 10}),
    "record_skill": (["sql"], {"name": "sql"}),
    "record_output": ([{"a": 1, "b": 2}], {"type": "dict", "fields": ["a", "b"]}),
    "record_context_pressure": ([750, 1000], {"used": 750, "limit": 1000, "ratio": 0.75, "level": "watch"}),
    "record_discovery, 3 names": ([IDS[:3]], {"names": IDS[:3], "count": 3}),
    "record_recall, 100 ids": ([IDS], {"ids": IDS, "count": 100}),
    "route.ranked, 20 routes": ([RANKING], {**ROUTED, "candidates": RANKING}),
    "route.selected": (["a", 1], {**ROUTED, "route_key": "a", "attempt": 1}),
    "route.fallback": (
        ["a", "b", "timeout"],
        {**ROUTED, "from_route": "a", "to_route": "b", "reason": "timeout"},
    ),
    "route.observation": (
        ["a", "success", 420],
        {**ROUTED, "route_key": "a", "outcome": "success", "latency_ms": 420, "streamed": False},
    ),
    "route.store_error": (["read", OSError()], {**ROUTED, "operation": "read", "error_type": "OSError"}),
}.items():
    load = traced(partial(events, name.split(",")[0], *facts), spans=100)
    add(f"{name}, ten to a span", load, PEERS, count=1000)


def gauge_writes(name, side, count):
    if side == OURS:
        record = getattr(ct, name)
        work = steps(lambda number: record("history", number), count)
    else:
        gauge = library(side).Gauge("signals", "Help.", ["signal"])
        work = steps(lambda number: gauge.labels("history").set(number), count)
    for cost in clocks.repeat(work):
        assert f'"history"}} {count - 1}'.encode() in library(side).generate_latest()
        yield cost


for name in "set_qm_accuracy", "set_mqm_weight":
    add(name, partial(gauge_writes, name), PROMETHEUS, count=10_000)


def observed_routes(_, count):
    route, seen = ct.routing(*ROUTED.values()), []
    ct.set_routing_observer(seen.append)

    def work():
        seen.clear()
        steps(lambda _: route.ranked(RANKING), count)()
        assert ct.flush() and len(seen) == count

    return work


add("route.ranked, 20 routes, to the routing observer", traced(observed_routes, spans=0), count=COUNT)


def recorded_calls(threads, side, count, **settings):
    def ours(body):
        with ct.llm_call(*MODEL, **request) as call:
            call.record(body)

    def work():
        list(pool.map(lambda first: list(map(record, bodies[first::threads])), range(threads)))

    request, made = settings.pop("request", {}), 0
    with Tracer(side, STORE, **settings) as tracer, ThreadPoolExecutor(threads) as pool:
        record = ours if tracer.ours else partial(PeerStack(tracer.span).call, labels={})
        while True:
            bodies = list(map(chat_body, range(made, made := made + count)))
            cost = tracer.cost(work, count)
            assert not tracer.ours or ct.Lens("lens.db").cost().total.calls == made
            yield cost


for threads in 1, 64:
    add(f"llm_call and record, {threads} threads", partial(recorded_calls, threads), STACK, count=COUNT)
for length in 1000, 1_000_000:
    request = {"prompt": [{"role": "user", "content": "Où vit la loutre ? " * (length // 190)}] * 10}
    load = partial(recorded_calls, 1, capture_content=True, request=request)
    add(f"a call with {length:,} characters captured", load, count=50)


def calls_in_tasks(_, count):
    turns = itertools.count(1)

    async def call():
        async with ct.llm_call(*MODEL) as current:
            await asyncio.sleep(0)
            current.record_usage(input=10, output=2)

    async def turn():
        with ct.agent_turn():
            await asyncio.gather(*[call() for _ in range(count)])
        assert ct.REGISTRY.get_sample_value("token_input_total", LABELS) == 10 * count * next(turns)

    return lambda: asyncio.run(turn())


for tasks in 1000, 10_000:
    add(f"record_usage, {tasks:,} tasks in a turn", traced(calls_in_tasks, spans=tasks + 1), count=tasks)


def decoded_chunks(name, _, count):
    from tests.support import providers

    made = getattr(providers, name)(providers.Reply(text="token " * count), MODEL[1])
    chunks = [chunk for chunk in made if chunk != "[DONE]"]

    def work():
        with ct.llm_call(*MODEL) as call:
            assert len(list(call.stream(chunks))) == len(chunks)

    return work


for name in "chat_events", "messages_events":
    add(f"call.stream, a chunk of {name}", traced(partial(decoded_chunks, name), spans=1), count=20_000)


def candidates(objectives, side, count):
    choices = random.Random(1)
    scores = [{f"objective_{axis}": choices.random() for axis in range(objectives)} for _ in range(count)]

    def work():
        with ct.optimizer_run("random") as run:
            for first in range(0, count, 50):
                with run.round() as this_round:
                    for number in range(first, first + 50):
                        this_round.candidate(number, scores[number])
            run.select(run.pareto_front[0])
        tracer.flush()

    with Tracer(side) as tracer:
        yield from clocks.repeat(work)


for count, objectives in (100, 2), (10_000, 2), (2000, 5):
    add(
        f"a candidate, of {count:,} with {objectives} objectives",
        partial(candidates, objectives),
        count=count,
    )


@row("record_score, into lens.db", count=COUNT)
def scores(side, count):
    def work():
        for number in range(count):
            ct.record_score("helpful", number / count, trace_id=f"{random.getrandbits(128):032x}")

    with Tracer(side, STORE) as tracer:
        while True:
            cost = tracer.cost(work, 0)
            assert ct.Lens("lens.db").sql("SELECT count(*) FROM scores")[0][0] >= count
            yield cost


def command(words, *_):
    started = time.perf_counter()
    run_cli(*words, cwd=".")
    yield time.perf_counter() - started


for words in ["demo"], ["vendor", "."]:
    add(f"the {words[0]} command, on the wall clock", partial(command, words), seconds=0)
