"""Spans and propagation beside the OpenTelemetry SDK. Both sides deliver to memory, and ours masks first."""

import asyncio
import contextlib
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import MAIN, OURS, add, row
from benchmarks.metric_sides import PROMETHEUS
from benchmarks.references import text
from benchmarks.sides import SDK, Tracer, four_attributes, spans_with, traced
from tests.support.processes import run_python

COUNT = 400


def api(name):
    return import_module(f"opentelemetry.{name}")


# A ratio above zero, so that both sides apply their rule to each id.
unsampled = spans_with(four_attributes, sample_ratio=1e-12)
add("an unsampled span", unsampled, SDK, count=2000, suite=MAIN, floor=7, guard=1000)


@row("a span with tracing off", "OpenTelemetry API", count=2000, suite=MAIN, floor=13, guard=2000)
def unconfigured(side, count):
    start = ct.span if side == OURS else api("trace").NoOpTracer().start_as_current_span
    inputs = list(map(four_attributes, range(count)))
    with start("work") as span:
        assert not (span.recording if side == OURS else span.is_recording())

    def work():
        for attributes in inputs:
            with start("work", attributes=attributes):
                pass

    yield from clocks.repeat(work)


def decorated_calls(tracer, count):
    double = (ct.traced if tracer.ours else tracer.span)("work")(lambda number: 2 * number)

    def work():
        for number in range(count):
            result = double(number)
        assert result == 2 * number

    return work


def failures(tracer, count):
    def fail(number):
        raise ValueError(f"no item {number}")

    def work():
        for number in range(count):
            with contextlib.suppress(ValueError), tracer.span("work"):
                fail(number)

    return work


load = traced(decorated_calls, caller_only=True)
add("@traced, on the caller's thread", load, SDK, count=2000, suite=MAIN, floor=10, guard=400)
load = traced(failures, caller_only=True)
add("a span that raises, on the caller's thread", load, SDK, count=500, suite=MAIN, floor=12)
add("a span that raises", traced(failures), SDK, count=500)


def injections(tracer, count):
    inject = ct.inject if tracer.ours else api("propagate").inject

    def work():
        with tracer.span("client"):
            for _ in range(count):
                headers = {"accept": "*/*"}
                inject(headers)
        assert len(headers["traceparent"]) == 55

    return work


add("inject", traced(injections, spans=1), SDK, count=5000, suite=MAIN, floor=4, guard=2000)


@row("extract", SDK, count=2000, suite=MAIN, floor=3, guard=1000, like=text)
def extractions(side, count):
    others = {"host": "api.example.com", "accept": "*/*", "user-agent": "client/1.0"}
    requests = [{**others, "traceparent": f"00-{n:032x}-{n:016x}-01"} for n in range(1, count + 1)]
    extract = ct.extract if side == OURS else api("propagate").extract

    def work():
        for headers in requests:
            found = extract(headers)
        if side == OURS:
            assert int(found.trace_id, 16) == count
        else:
            assert api("trace").get_current_span(found).get_span_context().trace_id == count

    yield from clocks.repeat(work)


@row("import, one counter and one span; the peer only imports", PROMETHEUS, suite=MAIN, floor=10, seconds=2)
def first_use(side, _):
    ours = 'import cortex_telemetry as ct\nct.Counter("jobs", "Jobs.").inc()\nwith ct.span("job"): pass'
    source = ours if side == OURS else "import prometheus_client"
    timed = f"import time\nstarted = time.process_time()\n{source}\nprint(time.process_time() - started)"
    while True:
        yield float(run_python("-c", timed, cwd=".").stdout)


def value(number):
    return [f"value {number}", number, number / 3, number % 2 == 0][number % 4]


SHAPES = {
    **{
        f"{size} attributes": lambda n, size=size: {f"app.key_{k}": value(n + k) for k in range(size)}
        for size in (0, 1, 10, 40, 100)
    },
    "non-ASCII strings": lambda n: {f"key {k}": f"東京の天気 №{n} — ясно 🌤" for k in range(8)},
    "URLs and ids": lambda n: {
        "url.full": f"https://api.example.com/v1/items/{n}?page={n}&sort=name",
        "request.id": f"{random.Random(n).getrandbits(128):032x}",
        "db.statement": f"SELECT name FROM items WHERE id = {n}",
    },
    "lists": lambda n: {"ids": list(range(n, n + 20)), "tags": [f"tag {n}", "b", "c"]},
    "deep nesting": lambda n: {"request": {"a": {"b": {"c": {"d": [n, {"e": f"leaf {n}"}]}}}, "size": n}},
    "a credential in each": lambda n: {"api_key": f"secret-{n}", "model": "m", "attempt": n},
}
for shape, attributes_of in SHAPES.items():
    add(f"span, {shape}", spans_with(attributes_of), SDK, count=COUNT)


def in_each_span(use):
    """A row that calls ``use(span, is_ours)`` once in each span."""

    def load(tracer, count):
        def work():
            for _ in range(count):
                with tracer.span("work") as span:
                    use(span, tracer.ours)

        return work

    return traced(load)


def set_each(items, span, ours):
    put = span.set if ours else span.set_attribute
    for key, item in items:
        put(key, item)


def add_events(count, span, ours):
    add_event = span.event if ours else span.add_event
    for number in range(count):
        add_event("chunk", {"index": number, "kind": "text"})


def update(attributes, span, ours):
    (span.update if ours else span.set_attributes)(attributes)


def record_exception(span, _):
    try:
        raise KeyError("missing")
    except KeyError as error:
        span.record_exception(error)


for name, use in {
    **{f"set {n} times": partial(set_each, [(f"key {k}", value(k)) for k in range(n)]) for n in (1, 50)},
    **{f"{n} events": partial(add_events, n) for n in (1, 50)},
    "update with 40 attributes": partial(update, SHAPES["40 attributes"](1)),
    "record_exception": record_exception,
}.items():
    add(f"span, {name}", in_each_span(use), SDK, count=COUNT)


def links_and_status(tracer, count):
    trace = None if tracer.ours else api("trace")

    def work():
        with tracer.span("other") as other:
            others = [other] * 10
        for _ in range(count - 1):
            links = [trace.Link(each.get_span_context()) for each in others] if trace else others
            with tracer.span("work", links=links) as span:
                span.set_status(trace.StatusCode.ERROR if trace else "error", "why")

    return work


def started_and_ended(tracer, count):
    start = ct.start_span if tracer.ours else tracer.peer.start_span

    def work():
        for _ in range(count):
            start("work").end()

    return work


def deep_stacks(raising, tracer, count):
    def descend(depth):
        with tracer.span("level"):
            if depth > 1:
                descend(depth - 1)
            elif raising:
                raise KeyError("missing")

    def work():
        for _ in range(count // 50):
            with contextlib.suppress(KeyError):
                descend(50)

    return work


def in_threads(threads, tracer, count):
    def loop():
        for number in range(count // threads):
            with tracer.span("work", attributes={"n": number}):
                pass

    def work():
        workers = [threading.Thread(target=loop) for _ in range(threads)]
        [worker.start() for worker in workers], [worker.join() for worker in workers]

    return work


def in_tasks(tracer, count):
    async def task(number):
        with tracer.span("task", attributes={"n": number}):
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*map(task, range(count)))

    return lambda: asyncio.run(main())


def decorated_coroutines(tracer, count):
    @(ct.traced if tracer.ours else tracer.span)("work")
    async def step():
        pass

    async def main():
        for _ in range(count):
            await step()

    return lambda: asyncio.run(main())


def attributed(tracer, count):
    """Baggage labels no span by itself, so the peer copies it, as its BaggageSpanProcessor does."""

    def ours():
        for number in range(count):
            with ct.usage_context(tenant_id="acme", user_id=f"user {number}"), ct.span("work"):
                pass

    def peer():
        baggage, context = api("baggage"), api("context")
        for number in range(count):
            tenant = baggage.set_baggage("tenant_id", "acme")
            token = context.attach(baggage.set_baggage("user_id", f"user {number}", tenant))
            with tracer.span("work", attributes=dict(baggage.get_all())):
                pass
            context.detach(token)

    return ours if tracer.ours else peer


def hops(headers, tracer, count):
    def ours(sent):
        with ct.span("server", parent=ct.extract(headers)):
            ct.inject(sent)

    def peer(sent):
        received = propagate.extract(headers)
        with tracer.span("server", context=received) as span:
            propagate.inject(sent, trace.set_span_in_context(span, received))

    propagate, trace, hop = api("propagate"), api("trace"), ours if tracer.ours else peer

    def work():
        for _ in range(count):
            hop(sent := {})
        assert ("baggage" in sent) == ("baggage" in headers) and "traceparent" in sent

    return work


PARENT = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
HEADERS = {
    "tracestate and baggage": {
        **PARENT,
        "tracestate": ",".join(f"vendor{n}=state{n}" for n in range(8)),
        "baggage": ",".join(f"key{n}=value%20{n}" for n in range(8)),
    },
    "30 headers": {**PARENT, **{f"X-Header-{n}": "value" for n in range(29)}},
    "bad header": {"traceparent": "00-nonsense"},
}
for name, (load, count) in {
    "span, 10 links and a status": (links_and_status, COUNT),
    "start_span and end": (started_and_ended, COUNT),
    "span, 50 deep": (partial(deep_stacks, False), 200),
    "span, 50 deep, raising": (partial(deep_stacks, True), 200),
    **{f"span, {threads} threads": (partial(in_threads, threads), 1920) for threads in (1, 8, 64)},
    "span, 10,000 asyncio tasks": (in_tasks, 10_000),
    "@traced coroutine": (decorated_coroutines, 2000),
    "usage_context, labelling one span": (attributed, COUNT),
    **{f"extract, span and inject, {form}": (partial(hops, HEADERS[form]), COUNT) for form in HEADERS},
}.items():
    add(name, traced(load), SDK, count=count)


def lookups(tracer, count):
    current = ct.current_span if tracer.ours else api("trace").get_current_span

    def work():
        with tracer.span("work") as span:
            for _ in range(count):
                found = current()
        assert found is span

    return work


def bound_jobs(tracer, count):
    """The SDK has no such function, so the peer is the closure that its users write."""
    context = api("context")

    def peer_bind(function):
        captured = context.get_current()

        def bound():
            token = context.attach(captured)
            try:
                return function()
            finally:
                context.detach(token)

        return bound

    bind, current = (ct.bind, ct.current_span) if tracer.ours else (peer_bind, api("trace").get_current_span)

    def work():
        with tracer.span("request") as span:
            jobs = [bind(current) for _ in range(count)]
        assert all(job() is span for job in jobs)

    return work


add("current_span", traced(lookups, spans=1), SDK, count=20_000)
add("bind and call", traced(bound_jobs, spans=1), "attach and detach", count=2000, floor=None)


@row("what carrying the context adds to a pool job", count=2000, limit=3e-6)
def pool_jobs(side, count):
    def cost(submit, expected):
        with ThreadPoolExecutor(1) as pool, ct.agent_turn(tenant_id="acme"):
            started = clocks.process()
            futures = [submit(pool, ct.current_span) for _ in range(count)]
            pool.shutdown()
            spent = clocks.process() - started
        assert {future.result().name for future in futures} == {expected}
        return spent

    with Tracer(side):
        while True:
            yield cost(ThreadPoolExecutor.submit, "agent_turn") - cost(
                ThreadPoolExecutor.submit.__wrapped__, ""
            )


def in_a_generator(_, count):
    def steps():
        with ct.usage_context(tenant_id="acme"):
            for _ in range(count):
                with ct.span("step"):
                    pass
                yield

    return lambda: list(steps())


def generator_items(_, count):
    @ct.traced
    def numbers():
        yield from range(count)

    return lambda: sum(numbers())


add("a span in a generator that holds a scope", traced(in_a_generator), count=2000)
add("@traced generator, per item", traced(generator_items, spans=1), count=20_000)


def scope():
    with ct.usage_context(tenant_id="acme", user_id="u1"):
        pass


def set_late():
    with ct.usage_context():
        ct.set_usage_context(tenant_id="acme")


def captured():
    with ct.testing.capture(), ct.span("work"):
        pass


def reconfigured():
    ct.configure("settings.json")
    assert ct.shutdown()


def calls(call, side, count):
    Path("settings.json").write_text(json.dumps({"tracing": {"serviceName": "search"}}))
    with Tracer(side):
        yield from clocks.repeat(lambda: [call() for _ in range(count)])


for name, (call, count) in {
    "usage_context, 2 fields": (scope, 2000),
    "set_usage_context in a new scope": (set_late, 2000),
    "current_baggage": (lambda: ct.current_baggage(), 2000),
    "flush, nothing queued": (lambda: ct.flush(), 50),
    "testing.capture": (captured, 20),
    "configure from a file, then shutdown": (reconfigured, 10),
}.items():
    add(name, partial(calls, call), count=count)
