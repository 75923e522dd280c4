import asyncio
import collections
import inspect
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cortex_telemetry as ct
from tests.support.processes import run_script


def children(recorder, name):
    parent = recorder.one(name)
    return [span.name for span in recorder.spans if span.parent_id == parent.span_id]


def test_traced_keeps_the_function_as_it_was(recorder):
    class Shop:
        @ct.traced
        def price(self, item: str, *, count=1) -> int:
            """The price."""
            return len(item) * count

        @ct.traced("named", {"a": 1})
        @classmethod
        def open(cls):
            return cls

    assert Shop().price("violet-otter", count=2) == 24
    assert Shop.open() is Shop
    assert str(inspect.signature(Shop.price)) == "(self, item: str, *, count=1) -> int"
    assert Shop.price.__doc__ == "The price."
    ct.flush()
    assert [(span.name, span.attributes) for span in recorder.spans] == [
        ("Shop.price", {}),
        ("named", {"a": 1}),
    ]


def test_a_coroutine_is_traced_until_it_returns(recorder):
    @ct.traced
    async def fetch():
        await asyncio.sleep(0)
        with ct.span("after the await"):
            return 7

    assert inspect.iscoroutinefunction(fetch)
    assert asyncio.run(fetch()) == 7
    ct.flush()
    assert children(recorder, "fetch") == ["after the await"]


def test_a_generator_owns_its_children_and_not_its_consumers(recorder):
    """The generator's span lasts to the end and has only its own 3 children."""

    @ct.traced
    def produce():
        for number in range(3):
            with ct.span("made"):
                pass
            yield number

    with ct.span("consumer"):
        for _ in produce():
            with ct.span("used"):
                pass
    ct.flush()
    assert children(recorder, "produce") == ["made"] * 3
    assert children(recorder, "consumer") == ["used"] * 3 + ["produce"]


def test_an_async_generator_closes_from_another_task(recorder, caplog):
    """The same for an async generator, with a span and a tenant held across its yields."""

    @ct.traced
    async def produce():
        with ct.usage_context(tenant_id="inside"):
            while True:
                with ct.span("made"):
                    yield await asyncio.sleep(0)

    async def consume():
        with ct.span("consumer"):
            items = produce()
            for _ in range(3):
                await asyncio.ensure_future(items.__anext__())
                with ct.span("used"):
                    pass
            await asyncio.ensure_future(items.aclose())

    assert inspect.isasyncgenfunction(produce)
    asyncio.run(consume())
    ct.flush()
    assert children(recorder, "produce") == ["made"] * 3
    assert children(recorder, "consumer") == ["used"] * 3 + ["produce"]
    tenants = {(span.name, span.attributes.get("tenant_id")) for span in recorder.spans}
    assert {("made", "inside"), ("used", None)} <= tenants and len(tenants) == 4
    assert {span.status for span in recorder.spans} == {"unset"}
    assert not caplog.records


def test_an_async_generator_left_open_is_closed_once_with_the_loop(recorder, caplog):
    kept, cleaned = [], []

    @ct.traced
    async def produce():
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            cleaned.append(ct.current_span().name)

    async def main():
        kept.append(produce())
        await kept[0].__anext__()

    asyncio.run(main())
    assert cleaned == ["produce"]
    assert not caplog.records


def test_send_throw_and_the_return_value_pass_through(recorder):
    @ct.traced
    def echo():
        received = yield "first"
        try:
            yield received
        except KeyError:
            yield "caught"
        return "done"

    @ct.traced
    async def async_echo():
        received = yield "first"
        try:
            yield received
        except KeyError:
            yield "caught"

    async def drive(generator):
        replies = [await generator.asend(None), await generator.asend(2), await generator.athrow(KeyError())]
        with pytest.raises(OSError):
            await generator.athrow(OSError())
        return replies

    generator = echo()
    assert [next(generator), generator.send(2), generator.throw(KeyError())] == ["first", 2, "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(generator)
    assert asyncio.run(drive(async_echo())) == ["first", 2, "caught"]
    ct.flush()
    assert [span.status for span in recorder.spans] == ["unset", "error"]


def test_bind_carries_each_request_into_a_shared_pool(recorder):
    """2 traces of 5 spans, though the parents end first, and a reused thread keeps nothing."""
    parents_ended = threading.Event()

    def job(name="job"):
        with ct.span(name):
            pass

    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            pool.submit(parents_ended.wait)
        for tenant in "ab":
            with ct.usage_context(tenant_id=tenant), ct.span("request"):
                bound = ct.bind(job)
                for _ in range(4):
                    pool.submit(bound)
        parents_ended.set()
        pool.submit(job, "unbound")
    ct.flush()
    traces = collections.Counter((span.trace_id, span.attributes.get("tenant_id")) for span in recorder.spans)
    assert sorted((str(tenant), count) for (_, tenant), count in traces.items()) == [
        ("None", 1),
        ("a", 5),
        ("b", 5),
    ]


def test_bind_covers_a_coroutine_that_runs_later(recorder):
    async def job():
        await asyncio.sleep(0)
        return ct.current_span()

    with ct.span("request") as request:
        bound = ct.bind(job)
    assert asyncio.run(bound()) is request


def test_bind_crosses_into_a_spawned_process(tmp_path):
    script = """
        import multiprocessing
        import cortex_telemetry as ct

        def job(name):
            with ct.span(name):
                pass

        if __name__ == "__main__":
            ct.configure(backend="stdout")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                with ct.usage_context(tenant_id="north"), ct.span("request"):
                    pool.apply(ct.bind(job), ["job"])
    """
    spans = {
        span["name"]: span for span in map(json.loads, run_script(script, cwd=tmp_path).stdout.splitlines())
    }
    assert spans["job"]["parent_id"] == spans["request"]["span_id"]
    assert spans["job"]["attributes"] == {"tenant_id": "north"}
