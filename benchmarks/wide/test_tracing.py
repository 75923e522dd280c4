"""Tracing on inputs that it was not tuned to. Both sides' workers count, so masking is paid for."""

import asyncio
import contextlib
import json
import random
import threading
import time

import pytest
from opentelemetry import baggage, context, propagate, trace

import cortex_telemetry as ct
from benchmarks.tracers import SDK, Tracers

COUNT = 400


@pytest.fixture
def tracers():
    with Tracers() as tracers:
        yield tracers


@pytest.fixture
def versus(compare, tracers):
    """Compare ``work(start, is_ours)`` on both sides, where ``start(name, attributes)`` opens a span."""

    def run(path, work, spans, floor=2, operations=None):
        def peer_start(name, attributes=None, **options):
            return tracers.peer.start_as_current_span(name, attributes=attributes, **options)

        sides = tracers.sides(
            lambda: work(ct.span, True), lambda: work(peer_start, False), spans, time.process_time
        )
        compare(path, *sides, floor=floor, against=SDK, operations=operations or spans, rounds=5)

    return run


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


@pytest.mark.parametrize("shape", SHAPES)
def test_attributes(versus, shape):
    inputs = [SHAPES[shape](number) for number in range(COUNT)]

    def work(start, _):
        for attributes in inputs:
            with start("work", attributes):
                pass

    versus(f"span, {shape}", work, COUNT)


@pytest.mark.parametrize("count", [1, 50])
def test_set(versus, count):
    items = [(f"key {number}", value(number)) for number in range(count)]

    def work(start, ours):
        for _ in range(COUNT):
            with start("work") as span:
                put = span.set if ours else span.set_attribute
                for key, item in items:
                    put(key, item)

    versus(f"span, set {count} times", work, COUNT)


@pytest.mark.parametrize("count", [1, 50])
def test_events(versus, count):
    def work(start, ours):
        for _ in range(COUNT):
            with start("work") as span:
                add = span.event if ours else span.add_event
                for number in range(count):
                    add("chunk", {"index": number, "kind": "text"})

    versus(f"span, {count} events", work, COUNT)


def test_update(versus):
    attributes = SHAPES["40 attributes"](1)

    def work(start, ours):
        for _ in range(COUNT):
            with start("work") as span:
                (span.update if ours else span.set_attributes)(attributes)

    versus("span, update with 40 attributes", work, COUNT)


def test_a_caught_exception(versus):
    def work(start, _):
        for number in range(COUNT):
            with start("work") as span:
                try:
                    raise KeyError(number)
                except KeyError as error:
                    span.record_exception(error)

    versus("span, record_exception", work, COUNT)


def test_links_and_status(versus):
    def work(start, ours):
        with start("other") as other:
            others = [other] * 10
        for _ in range(COUNT):
            links = others if ours else [trace.Link(each.get_span_context()) for each in others]
            with start("work", links=links) as span:
                span.set_status("error" if ours else trace.StatusCode.ERROR, "why")

    versus("span, 10 links and a status", work, COUNT + 1)


def test_start_span(versus, tracers):
    def work(_, ours):
        start = ct.start_span if ours else tracers.peer.start_span
        for _ in range(COUNT):
            start("work").end()

    versus("start_span and end", work, COUNT)


@pytest.mark.parametrize("raising", [False, True])
def test_deep_stacks(versus, raising):
    def work(start, _):
        def descend(depth):
            with start("level"):
                if depth > 1:
                    descend(depth - 1)
                elif raising:
                    raise KeyError("missing")

        for _ in range(4):
            with contextlib.suppress(KeyError):
                descend(50)

    versus(f"span, 50 deep{', raising' if raising else ''}", work, 200)


@pytest.mark.parametrize("count", [1, 8, 64])
def test_threads(versus, count):
    def work(start, _):
        def loop():
            for number in range(1920 // count):
                with start("work", {"n": number}):
                    pass

        threads = [threading.Thread(target=loop) for _ in range(count)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

    versus(f"span, {count} threads", work, 1920)


def test_tasks(versus, tracers):
    def work(start, ours):
        async def task(number):
            with start("task", {"n": number}):
                await asyncio.sleep(0.001 * (number // 1000))
            if number % 1000 == 0:  # Or the SDK's queue would overflow.
                ct.flush() if ours else tracers.provider.force_flush()

        async def main():
            await asyncio.gather(*map(task, range(10_000)))

        asyncio.run(main())

    versus("span, 10,000 asyncio tasks", work, 10_000)


def test_traced_coroutine(versus, tracers):
    def work(_, ours):
        @(ct.traced("work") if ours else tracers.peer.start_as_current_span("work"))
        async def step():
            pass

        async def main():
            for _ in range(2000):
                await step()

        asyncio.run(main())

    versus("@traced coroutine", work, 2000)


def test_current_span(compare, tracers):
    def lookups(start, current):
        def run():
            with start("work") as span:
                for _ in range(20_000):
                    found = current()
            assert found is span

        return run

    ours = lookups(ct.span, ct.current_span)
    peer = lookups(tracers.peer.start_as_current_span, trace.get_current_span)
    compare("current_span", ours, peer, floor=2, against=SDK, operations=20_000)


def test_bind(compare, tracers):
    def peer_bind(function):
        captured = context.get_current()

        def bound():
            token = context.attach(captured)
            try:
                return function()
            finally:
                context.detach(token)

        return bound

    def jobs(start, bind, current):
        def run():
            with start("request") as span:
                bound = [bind(current) for _ in range(2000)]
            assert all(job() is span for job in bound)

        return run

    ours = jobs(ct.span, ct.bind, ct.current_span)
    peer = jobs(tracers.peer.start_as_current_span, peer_bind, trace.get_current_span)
    # The SDK has no such function, so the peer is the closure that its users write.
    compare("bind and call", ours, peer, floor=None, against="attach and detach", operations=2000)


@pytest.mark.parametrize("form", ["tracestate and baggage", "30 headers", "bad header"])
def test_a_hop(versus, form):
    parent = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    headers = {
        "tracestate and baggage": {
            **parent,
            "tracestate": ",".join(f"vendor{n}=state{n}" for n in range(8)),
            "baggage": ",".join(f"key{n}=value%20{n}" for n in range(8)),
        },
        "30 headers": {**parent, **{f"X-Header-{n}": "value" for n in range(29)}},
        "bad header": {"traceparent": "00-nonsense"},
    }[form]

    def work(start, ours):
        for _ in range(COUNT):
            sent = {}
            if ours:
                with start("server", parent=ct.extract(headers)):
                    ct.inject(sent)
            else:
                received = propagate.extract(headers)
                with start("server", context=received) as span:
                    propagate.inject(sent, trace.set_span_in_context(span, received))
        assert ("baggage" in sent) == ("baggage" in headers) and "traceparent" in sent

    versus(f"extract, span and inject, {form}", work, COUNT)


def test_usage_context(versus):
    """Baggage labels no span by itself, so the peer copies it, as its BaggageSpanProcessor does."""

    def work(start, ours):
        for number in range(COUNT):
            if ours:
                with ct.usage_context(tenant_id="acme", user_id=f"user {number}"), start("work"):
                    pass
            else:
                tenant = baggage.set_baggage("tenant_id", "acme")
                token = context.attach(baggage.set_baggage("user_id", f"user {number}", tenant))
                with start("work", dict(baggage.get_all())):
                    pass
                context.detach(token)

    versus("usage_context, labelling one span", work, COUNT)


def test_calls_without_a_peer(report, tracers, tmp_path):
    @ct.traced
    def numbers():
        yield from range(1000)

    def set_late():
        with ct.usage_context():
            ct.set_usage_context(tenant_id="acme")

    def scope():
        with ct.usage_context(tenant_id="acme", user_id="u1"):
            pass

    def captured():
        with ct.testing.capture(), ct.span("work"):
            pass

    config = tmp_path / "settings.json"
    config.write_text(json.dumps({"tracing": {"backend": "lens", "lensPath": str(tmp_path / "lens.db")}}))
    for path, call, operations in [
        ("@traced generator, per item", lambda: sum(numbers()), 1000),
        ("usage_context, 2 fields", scope, 1),
        ("set_usage_context in a new scope", set_late, 1),
        ("current_baggage", ct.current_baggage, 1),
        ("flush, nothing queued", ct.flush, 1),
        ("testing.capture", captured, 1),
        ("configure from a file, then shutdown", lambda: (ct.configure(config), ct.shutdown()), 1),
    ]:
        call()
        started = time.process_time()
        for _ in range(20):
            call()
        report(path, (time.process_time() - started) / 20 / operations * 1e9)
