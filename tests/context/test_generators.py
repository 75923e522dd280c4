"""A scope opened in a generator covers that generator's code and what it starts, and never its consumer."""

import asyncio
import contextlib
import contextvars
import gc
import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cortex_telemetry as ct
from cortex_telemetry.context import stacks
from tests.support import subjects
from tests.support.billing import acme_call


@pytest.fixture
def seen():
    with ct.testing.capture() as captured:
        yield captured


def tenants(seen):
    return [event.context.get("tenant_id") for event in seen.usage]


def doubts(seen):
    return seen.metric("cortex_telemetry_dropped_total", kind="attribution")


def answer(tenant, work=acme_call):
    with ct.usage_context(tenant_id=tenant), ct.span("answer"):
        while True:
            work()
            yield


async def async_answer(tenant, work):
    async with ct.usage_context(tenant_id=tenant):
        while True:
            await work()
            yield


async def async_call():
    acme_call()


def test_interleaved_generators_and_their_consumer_keep_their_own_tenants_and_spans(seen):
    with ct.usage_context(tenant_id="reader"), ct.span("reader") as reader:
        north, south = answer("north"), answer("south")
        for _ in range(2):
            next(north), next(south)
            acme_call()
            assert ct.current_span() is reader
        north.close(), south.close()
    assert tenants(seen) == ["north", "south", "reader"] * 2
    assert [span.parent_id for span in seen.spans if span.name == "answer"] == [reader.span_id] * 2
    assert doubts(seen) == 0


def test_nothing_is_left_to_pay_for_once_the_generator_has_ended(seen):
    before = set(stacks.unsettled)
    steps = answer("north")
    next(steps)
    assert stacks.unsettled - before
    steps.close()
    gc.collect()
    assert not stacks.unsettled - before


def test_a_break_from_an_async_generator_leaves_no_tenant_behind(seen):
    async def main():
        async for _ in async_answer("north", async_call):
            break
        for _ in range(3):  # The loop closes the generator meanwhile, in another task.
            await asyncio.sleep(0)
        acme_call()

    asyncio.run(main())
    assert tenants(seen) == ["north", None]


def test_a_generator_suspended_on_a_pools_thread_takes_none_of_its_later_jobs(seen):
    steps = answer("north")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, steps).result()
        pool.submit(acme_call).result()
    next(steps)
    steps.close()
    assert tenants(seen) == ["north", None, "north"]


def test_a_generator_keeps_its_tenant_when_each_step_has_a_new_context(seen):
    """Starlette runs the sync body of a StreamingResponse in this way."""
    steps = answer("north")
    for _ in range(3):
        contextvars.copy_context().run(next, steps)
    steps.close()
    assert tenants(seen) == ["north"] * 3


async def by_anyio():
    await subjects.package("anyio.to_thread").run_sync(acme_call)


async def by_a_thread():
    thread = threading.Thread(target=contextvars.copy_context().run, args=[acme_call])
    thread.start()
    thread.join()


async def by_earlier_copies():
    """LangChain and LangGraph each wrap a job in a context, and copy them all before the first submit."""
    copies = [contextvars.copy_context() for _ in range(2)]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int)
        pool.submit(lambda: copies[0].run(copies[1].run, acme_call)).result()


async def by_a_timer():
    asyncio.get_running_loop().call_later(0, acme_call)
    await asyncio.sleep(0.001)


async def by_a_copy():
    contextvars.copy_context().run(acme_call)


@pytest.mark.parametrize(
    "start",
    [
        lambda: asyncio.create_task(async_call()),
        lambda: asyncio.to_thread(acme_call),
        lambda: asyncio.get_running_loop().run_in_executor(None, acme_call),
        lambda: asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(async_call(), asyncio.get_running_loop())
        ),
        by_anyio,
        by_a_thread,
        by_a_timer,
        by_a_copy,
        by_earlier_copies,
    ],
)
def test_work_belongs_to_whichever_of_the_two_started_it(seen, start):
    if start is by_anyio:
        subjects.package("anyio.to_thread")

    async def main():
        with ct.usage_context(tenant_id="reader"):
            steps = async_answer("north", start)
            for _ in range(2):
                await steps.__anext__()
                await start()
                ct.current_span()
            await steps.aclose()

    asyncio.run(main())
    assert tenants(seen) == ["north", "reader"] * 2
    assert doubts(seen) == 0


def test_a_generator_that_runs_an_event_loop_leaves_the_other_tasks_alone(seen):
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        with ct.usage_context(tenant_id="other"):
            loop.create_task(async_call())
        steps = answer("north", lambda: loop.run_until_complete(async_call()))
        next(steps)
        steps.close()
    assert tenants(seen) == ["other", "north"]


def test_a_consumer_keeps_its_tenant_after_it_is_cancelled_inside_the_generator(seen):
    async def source():
        with ct.span("read"):
            asyncio.current_task().cancel()
            await asyncio.sleep(1)
        yield

    async def read():
        async for _ in source():
            pass

    async def main():
        with ct.usage_context(tenant_id="reader"):
            with pytest.raises(asyncio.CancelledError):
                await async_answer("north", read).__anext__()
            acme_call()

    asyncio.run(main())
    assert tenants(seen) == ["reader"]


def test_work_that_either_could_have_started_gets_no_tenant_and_is_counted(seen):
    async def call_soon():
        asyncio.get_running_loop().call_soon(acme_call)
        await asyncio.sleep(0)

    async def main():
        with ct.usage_context(tenant_id="reader", feature="chat"):
            steps = async_answer("north", call_soon)
            for _ in range(2):
                await steps.__anext__()
                await call_soon()
                ct.current_span()
            await steps.aclose()

    asyncio.run(main())
    assert [dict(event.context) for event in seen.usage] == [{"feature": "chat"}] * 4
    assert doubts(seen) == 4


def scope_of(tenant):
    with ct.usage_context(tenant_id=tenant):
        yield


@contextlib.contextmanager
def delegating(tenant):
    yield from scope_of(tenant)


@pytest.mark.parametrize("manager", [contextlib.contextmanager(scope_of), delegating])
def test_a_context_manager_covers_its_caller_even_in_a_generator(seen, manager):
    def steps():
        with contextlib.ExitStack() as blocks:
            blocks.enter_context(manager("north"))
            yield
            acme_call()

    with manager("reader"):
        for _ in steps():
            acme_call()
    assert tenants(seen) == ["reader", "north"]


@pytest.fixture
def fixture_tenant():
    yield from scope_of("north")


def test_a_pytest_fixture_covers_its_test(seen, fixture_tenant):
    acme_call()
    assert tenants(seen) == ["north"]


@ct.traced("reply")
async def reply(work):
    """Reply."""
    work()
    yield


def test_a_traced_generator_belongs_where_it_was_called(seen):
    async def main():
        with ct.usage_context(tenant_id="north"), ct.span("handler"):
            body = reply(acme_call)
        with ct.usage_context(tenant_id="reader"):
            async for _ in body:
                acme_call()

    asyncio.run(main())
    assert tenants(seen) == ["north", "reader"]
    assert seen.span("reply").parent_id == seen.span("handler").span_id


def test_a_traced_generator_function_is_still_one():
    class Shop:
        @ct.traced
        def items(self, count: int = 1):
            yield self, count

    shop = Shop()
    assert list(shop.items(count=2)) == [(shop, 2)]
    assert inspect.isgeneratorfunction(shop.items) and inspect.isasyncgenfunction(reply)
    assert str(inspect.signature(shop.items)) == "(count: int = 1)"
    assert (reply.__name__, reply.__doc__) == ("reply", "Reply.")
    assert pickle.loads(pickle.dumps(reply)) is reply
    assert list(ct.bind(ct.traced(Shop.items))(shop)) == [(shop, 1)]


@pytest.mark.parametrize(
    "thread_for",
    [
        lambda context: threading.Thread(target=lambda: context.run(acme_call)),
        lambda context: threading.Thread(target=lambda given: given.run(acme_call), args=(context,)),
        lambda context: threading.Thread(target=lambda run=context.run: run(acme_call)),
        lambda context: threading.Timer(0, context.run, (acme_call,)),
    ],
)
@pytest.mark.parametrize("resume", [next, lambda steps: contextvars.copy_context().run(next, steps)])
def test_a_thread_that_is_given_a_copied_context_belongs_to_its_starter(seen, thread_for, resume):
    def call_in_thread():
        thread = thread_for(contextvars.copy_context())
        thread.start()
        thread.join()

    with ct.usage_context(tenant_id="consumer"), contextlib.closing(answer("own", call_in_thread)) as steps:
        for _ in range(2):
            resume(steps)
            call_in_thread()
    assert tenants(seen) == ["own", "consumer"] * 2
    assert not doubts(seen)


def test_a_span_beside_a_suspended_generator_searches_the_call_stack_once(seen, monkeypatch):
    searches, search = [], stacks._running_generator
    with contextlib.closing(answer("own")) as steps:
        contextvars.Context().run(next, steps)
        monkeypatch.setattr(stacks, "_running_generator", lambda: searches.append(1) or search())

        def unrelated():
            with ct.span("outer"), ct.span("inner"):
                pass

        contextvars.Context().run(unrelated)
        assert len(searches) <= 3  # The outermost span of a new context leaves by the slow path.
