"""Each call of the agent's vocabulary, beside the same spans, events and metrics written on the peers."""

import asyncio
import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import prometheus_client
import pytest
from opentelemetry.trace import get_current_span

import cortex_telemetry as ct
from benchmarks.agents import MESSAGES, MODEL, OPENAI, STACK, PeerStack, bodies, stream_costs
from benchmarks.tracers import Tracers
from tests.support.processes import run_cli
from tests.support.providers import Reply, chat_events, messages_events

COUNT = 500
PEERS = "prometheus_client, OpenTelemetry SDK"
BODIES = bodies(COUNT)


@pytest.fixture
def tracers():
    with Tracers() as tracers:
        yield tracers


@pytest.fixture
def stack(tracers):
    return PeerStack(tracers.peer.start_as_current_span)


def repeated(step, count=COUNT):
    def run():
        for number in range(count):
            step(number)

    return run


def seconds_for(work):
    """The best of three, with the worker's share."""

    def once():
        started = time.process_time()
        work()
        assert ct.flush()
        return time.process_time() - started

    return min(once() for _ in range(3))


# name: (the call, its first attributes, how many counters and histograms it feeds)
SPANS = {
    "agent_turn": (ct.agent_turn, {"session_id": "s", "turn_id": "t", "provider": "p", "model": "m"}, 1, 3),
    "memory_retrieval": (ct.memory_retrieval, {"tier": "episodic", "result_count": 3}, 0, 0),
    "tool_execution": (ct.tool_execution, {"tool_name": "recherche-é", "approved": True}, 1, 1),
    "reflection": (ct.reflection, {"patterns_found": 2}, 0, 0),
    "quartermaster_predict": (ct.quartermaster_predict, {"confidence": 0.7}, 1, 0),
    "generation": (ct.generation, {"name": "plan"}, 1, 1),
    "generation_attempt": (ct.generation_attempt, {"attempt": 1}, 1, 0),
    "actor_turn": (ct.actor_turn, {"actor": "planner"}, 1, 0),
    "delegation": (ct.delegation, {"agent": "helper"}, 1, 0),
    "mcp_call": (ct.mcp_call, {"server": "files", "method": "tools/call"}, 1, 1),
}


@pytest.mark.parametrize(("name", "extra"), [*((name, 0) for name in SPANS), ("tool_execution", 100)])
def test_spans(compare, tracers, stack, name, extra):
    make, attributes, counters, histograms = SPANS[name]
    attributes = {**attributes, **{f"key_{number}": f"value {number}" for number in range(extra)}}
    counter, histogram = stack.counter("steps", "name", "status"), stack.histogram("seconds", "name")

    def ours(_):
        with make(**attributes):
            pass

    def peer(number):
        with stack.span(name, attributes=attributes):
            pass
        for _ in range(counters):
            counter.labels(name, "success").inc()
        for _ in range(histograms):
            histogram.labels(name).observe(number / 100)

    sides = tracers.sides(repeated(ours), repeated(peer), COUNT, time.process_time)
    path = f"{name} with {extra} more attributes" if extra else name
    compare(path, *sides, floor=2, against=PEERS, operations=COUNT, rounds=5)


ROUTE = ct.routing("chat", "eu", "fast")
ROUTED = {"namespace": "chat", "slice": "eu", "logical_model": "fast"}
RANKING = [{"route_key": f"route-{number}", "score": 1 / (number + 1)} for number in range(20)]
IDS = [f"memory-{number}" for number in range(100)]
# name: (the call, its arguments, the attributes of the peers' event)
EVENTS = {
    "record_intent": (ct.record_intent, [True], {"status": "approved"}),
    "record_job": (ct.record_job, ["done"], {"status": "done"}),
    "record_consolidation": (ct.record_consolidation, ["episodic"], {"tier": "episodic"}),
    "record_validation_failure": (ct.record_validation_failure, ["amount"], {"field": "amount"}),
    "record_assertion_retry": (ct.record_assertion_retry, [], {}),
    "record_max_steps": (ct.record_max_steps, [10], {"steps": 10}),
    "record_skill": (ct.record_skill, ["sql"], {"name": "sql"}),
    "record_output": (ct.record_output, [{"a": 1, "b": 2}], {"type": "dict", "fields": ["a", "b"]}),
    "record_context_pressure": (
        ct.record_context_pressure,
        [750, 1000],
        {"used": 750, "limit": 1000, "ratio": 0.75, "level": "watch"},
    ),
    "record_discovery, 3 names": (ct.record_discovery, [IDS[:3]], {"names": IDS[:3], "count": 3}),
    "record_recall, 100 ids": (ct.record_recall, [IDS], {"ids": IDS, "count": 100}),
    "route.ranked, 20 routes": (ROUTE.ranked, [RANKING], {**ROUTED, "candidates": RANKING}),
    "route.selected": (ROUTE.selected, ["a", 1], {**ROUTED, "route_key": "a", "attempt": 1}),
    "route.fallback": (
        ROUTE.fallback,
        ["a", "b", "timeout"],
        {**ROUTED, "from_route": "a", "to_route": "b", "reason": "timeout"},
    ),
    "route.observation": (
        ROUTE.observation,
        ["a", "success", 420],
        {**ROUTED, "route_key": "a", "outcome": "success", "latency_ms": 420, "streamed": False},
    ),
    "route.store_error": (
        ROUTE.store_error,
        ["read", OSError()],
        {**ROUTED, "operation": "read", "error_type": "OSError"},
    ),
}


@pytest.mark.parametrize("name", EVENTS)
def test_events(compare, tracers, stack, name):
    record, arguments, attributes = EVENTS[name]
    counter, latency = stack.counter("events", "name"), stack.histogram("latency", "name", "outcome")

    def ours(_):
        with ct.span("work"):
            for _ in range(10):
                record(*arguments)

    def peer(_):
        with stack.span("work"):
            for _ in range(10):
                get_current_span().add_event(name, attributes)
                counter.labels(name).inc()
                if "latency_ms" in attributes:
                    latency.labels(name, "success").observe(0.42)

    sides = tracers.sides(repeated(ours, 100), repeated(peer, 100), 100)
    compare(f"{name}, ten to a span", *sides, floor=2, against=PEERS, operations=1000, rounds=5)


@pytest.mark.parametrize("record", [ct.set_qm_accuracy, ct.set_mqm_weight])
def test_gauges(compare, stack, record):
    gauge = prometheus_client.Gauge("signals", "Help.", ["signal"], registry=stack.registry)
    ours = repeated(lambda number: record("history", number / 7), 10_000)
    peer = repeated(lambda number: gauge.labels("history").set(number / 7), 10_000)
    compare(record.__name__, ours, peer, floor=2, against="prometheus_client", operations=10_000)


def test_an_observed_route(report, tracers):
    events = []
    ct.set_routing_observer(events.append)
    seconds = seconds_for(repeated(lambda _: ROUTE.ranked(RANKING)))
    ct.set_routing_observer(None)
    assert len(events) == 3 * COUNT
    report("route.ranked, 20 routes, to the routing observer", seconds * 1e9 / COUNT)


def our_call(number):
    with ct.llm_call(*MODEL) as call:
        call.record(BODIES[number])


@pytest.mark.parametrize("threads", [1, 64])
def test_calls(compare, tracers, stack, threads):
    with ThreadPoolExecutor(threads) as pool:

        def spread(step):
            shares = [range(first, COUNT, threads) for first in range(threads)]
            return lambda: list(pool.map(lambda share: list(map(step, share)), shares))

        peer = spread(lambda number: stack.call(BODIES[number], {}))
        sides = tracers.sides(spread(our_call), peer, COUNT, time.process_time)
        compare(f"llm_call and record, {threads} threads", *sides, floor=2, against=STACK, operations=COUNT)


def test_a_tool_that_raises(compare, tracers, stack):
    def failing(start):
        def step(number):
            with contextlib.suppress(KeyError), start("search"):
                raise KeyError(number)

        return repeated(step)

    sides = tracers.sides(failing(ct.tool_execution), failing(stack.span), COUNT, time.process_time)
    compare("tool_execution that raises", *sides, floor=2, against=PEERS, operations=COUNT, rounds=5)


@pytest.mark.parametrize("tasks", [1000, 10_000])
def test_calls_from_many_tasks_in_one_turn(report, tracers, tasks):
    async def call():
        async with ct.llm_call(*MODEL) as current:
            await asyncio.sleep(0)
            current.record_usage(input=10, output=2)

    async def turn():
        with ct.agent_turn() as current:
            await asyncio.gather(*[call() for _ in range(tasks)])
        assert current.span.attributes["tokens_in"] == 10 * tasks

    report(f"record_usage, {tasks:,} tasks in a turn", seconds_for(lambda: asyncio.run(turn())) * 1e9 / tasks)


@pytest.mark.parametrize("events", [chat_events, messages_events])
def test_a_chunk_of_decoded_json(report, tracers, events):
    chunks = [chunk for chunk in events(Reply(text="token " * 20_000), MODEL[1]) if chunk != "[DONE]"]

    def read():
        with ct.llm_call(*MODEL) as call:
            assert len(list(call.stream(chunks))) == len(chunks)

    report(f"call.stream, a chunk of {events.__name__}", seconds_for(read) * 1e9 / len(chunks))


@pytest.mark.parametrize("words", [10, 100, 10_000])
def test_instrumented_streams(measure, report, words):
    ours, peer, ratio = stream_costs(measure, "instrument", words, streams=3 if words > 100 else 30, rounds=3)
    report(f"an instrumented stream of {words:,} chunks", ours, peer, ratio=ratio, against=OPENAI)


def test_instrumented_request(compare, tracers):
    def side(wrap):
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=BODIES[0]))
        http = httpx2.Client(transport=transport)
        client = wrap(openai.OpenAI(api_key="test", base_url="http://127.0.0.1/v1", http_client=http))
        return repeated(lambda _: client.chat.completions.create(model=MODEL[1], messages=MESSAGES), 100)

    sides = side(lambda client: ct.instrument(client, provider="openai")), side(lambda client: client)
    compare("an instrumented request", *sides, floor=None, against=OPENAI, operations=100)


@pytest.mark.parametrize("length", [1000, 1_000_000])
def test_captured_prompt(report, length):
    prompt = [{"role": "user", "content": "Où vit la loutre ? " * (length // 190)}] * 10

    def call(number):
        with ct.llm_call(*MODEL, prompt=prompt) as current:
            current.record(BODIES[number])

    with Tracers(capture_content=True):
        report(f"a call with {length:,} characters captured", seconds_for(repeated(call, 50)) * 1e9 / 50)


@pytest.mark.parametrize(("count", "objectives"), [(100, 2), (10_000, 2), (2000, 5)])
def test_candidates(report, tracers, count, objectives):
    generator = random.Random(1)
    scores = [{f"objective_{axis}": generator.random() for axis in range(objectives)} for _ in range(count)]

    def optimize():
        with ct.optimizer_run("random") as run:
            for first in range(0, count, 50):
                with run.round() as this_round:
                    for number in range(first, first + 50):
                        this_round.candidate(number, scores[number])
            run.select(run.pareto_front[0])

    report(f"a candidate, of {count:,} with {objectives} objectives", seconds_for(optimize) * 1e9 / count)


@pytest.mark.parametrize("command", [["demo"], ["vendor", "."]])
def test_commands(report, tmp_path, command):
    started = time.perf_counter()
    run_cli(*command, cwd=tmp_path)
    report(f"the {command[0]} command", (time.perf_counter() - started) * 1e9)
