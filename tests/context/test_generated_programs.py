"""Random programs bill each call to the tenant that a small model of the rules names.

Each program is Python source, so that its blocks and yields are real ones. Beside every use of the library
it updates ``flow``, the model's view of that task, job or generator, which it passes around by hand.
"""

import asyncio
import contextlib
import itertools
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Optional

import pytest

import cortex_telemetry as ct

PROGRAMS = int(os.environ.get("ATTRIBUTION_PROGRAMS", "150"))


class Block(NamedTuple):
    tenant: Optional[str]  # this flow's, from the block, an outer one or its own late value
    late: set  # the late values of all flows
    is_turn: bool
    is_claimed: bool = False


class Flow:
    """One task's, job's or generator's open blocks, outermost first."""

    def __init__(self, blocks=()):
        self.blocks = list(blocks)

    def fork(self):
        return Flow(self.blocks)

    def tenant(self):
        if self.blocks and self.blocks[-1].tenant:
            return self.blocks[-1].tenant
        undisputed = {min(block.late) for block in self.blocks if len(block.late) == 1}
        return min(undisputed) if len(undisputed) == 1 else None

    @contextlib.contextmanager
    def scope(self, tenant, is_turn):
        self.blocks.append(Block(tenant or (self.blocks[-1].tenant if self.blocks else None), set(), is_turn))
        try:
            yield
        finally:
            block = self.blocks.pop()
            if block.is_turn and block.is_claimed:
                self.blocks[-1] = self.blocks[-1]._replace(tenant=block.tenant, is_claimed=True)

    def set(self, tenant):
        if all(block.is_turn for block in self.blocks):
            with pytest.raises(RuntimeError):
                ct.set_usage_context(tenant_id=tenant)
            return
        ct.set_usage_context(tenant_id=tenant)
        self.blocks[-1] = self.blocks[-1]._replace(tenant=tenant, is_claimed=True)
        for block in reversed(self.blocks):
            block.late.add(tenant)
            if not block.is_turn:
                break


@contextlib.contextmanager
def managed(**fields):
    with ct.usage_context(**fields):
        yield


class Run:
    """The helpers that one program calls, and the tenant that each of its calls should get."""

    def __init__(self):
        self.expected, self.numbers = {}, itertools.count(1)
        self.tasks, self.generators, self.streams = [], [], []

    def call(self, flow):
        number = next(self.numbers)
        self.expected[number] = flow.tenant()
        with ct.llm_call("acme", "acme-1") as call:
            call.record_usage(input=number, output=1)

    def open_stream(self, flow):
        number = next(self.numbers)
        with ct.llm_call("acme", "acme-1") as call:
            chunks = call.stream(iter([{"usage": {"prompt_tokens": number, "completion_tokens": 1}}]))
        self.streams.append((number, chunks, flow.tenant(), flow.fork()))

    def read_stream(self):
        if self.streams:
            number, chunks, at_open, opener = self.streams.pop(0)
            self.expected[number] = at_open or opener.tenant()
            list(chunks)

    def make(self, function, flow, is_traced):
        # An untraced generator begins under its first consumer, and a traced one where it is called.
        start = [flow.fork()] if is_traced else []
        self.generators.append(((ct.traced(function) if is_traced else function)(start), start))

    @contextlib.contextmanager
    def borrowed(self, flow, can_await):
        """The generator that has waited longest, which nobody else may advance meanwhile."""
        found = next((each for each in self.generators if can_await or hasattr(each[0], "send")), None)
        if found is None:
            yield iter(())
            return
        self.generators.remove(found)
        found[1].append(flow.fork())
        try:
            yield found[0]
        finally:
            self.generators.append(found)

    def step(self, flow):
        with self.borrowed(flow, False) as generator:
            next(generator, None)

    async def async_step(self, flow):
        with self.borrowed(flow, True) as generator, contextlib.suppress(StopIteration, StopAsyncIteration):
            await generator.__anext__() if hasattr(generator, "asend") else next(generator)

    async def close_generator(self):
        generator, _ = self.generators.pop(0)
        await generator.aclose() if hasattr(generator, "asend") else generator.close()

    def in_thread(self, function):
        thread = threading.Thread(target=function, args=[Flow()])
        thread.start()
        thread.join()

    async def finish(self):
        while self.tasks or self.generators:
            await (self.tasks.pop() if self.tasks else self.close_generator())
        while self.streams:
            self.read_stream()


def statements(choose, depth, is_async, is_generator):
    def body(is_async=is_async, is_generator=is_generator):
        return [f" {line}" for line in statements(choose, depth - 1, is_async, is_generator)]

    def scope(is_async=is_async, is_generator=is_generator):
        tenant = choose([None, None, "a", "b", "c", "d"])
        block = choose(["ct.usage_context", "managed", "ct.agent_turn"])
        is_turn = block == "ct.agent_turn" and not tenant  # One that names a tenant is a plain scope.
        return [
            f"with {block}(tenant_id={tenant!r}), flow.scope({tenant!r}, {is_turn}):",
            *body(is_async, is_generator),
        ]

    def generator():
        awaits = choose([False, True])
        return [
            f"{'async ' * awaits}def generator(start):",
            " flow = start[0]",
            *[f" {line}" for line in scope(awaits, True)],
            "  yield",
            "  run.call(flow)",
            f"run.make(generator, flow, {choose([False, False, True])})",
            *["await run.async_step(flow)" if is_async else "run.step(flow)"] * choose([0, 1, 1]),
        ]

    simple = ["run.call(flow)"] * 4 + ["run.open_stream(flow)", "run.read_stream()", "run.step(flow)"]
    simple += [f"flow.set({tenant!r})" for tenant in "abc"]
    simple += ["shared_pool.submit(run.call, flow.fork()).result()"]
    simple += ["yield"] * 3 * is_generator
    simple += ["await asyncio.sleep(0)", "await run.async_step(flow)"] * 2 * is_async
    ways_to_a_job = ["with ThreadPoolExecutor(1) as pool: pool.submit(job, flow.fork()).result()"]
    ways_to_a_job += ["run.in_thread(job)"]
    ways_to_a_job += [
        "await asyncio.to_thread(job, flow.fork())",
        "await asyncio.get_running_loop().run_in_executor(None, job, flow.fork())",
    ] * is_async
    nested = [scope, scope, generator, generator]
    nested += [lambda: ["def job(flow):", *body(False, False), choose(ways_to_a_job)]]
    nested += [
        lambda: ["with contextlib.suppress(KeyError):", *[f" {x}" for x in scope()], "  raise KeyError"]
    ]
    nested += [
        lambda: [
            "async def task(flow):",
            *body(True, False),
            "run.tasks.append(asyncio.create_task(task(flow.fork())))",
        ]
    ] * (2 * is_async)
    lines = []
    for _ in range(choose([2, 3, 4])):
        lines += choose(nested)() if depth and choose([False, True]) else [choose(simple)]
    return lines


class WaitingPool(ThreadPoolExecutor):
    """The loop waits for each job, so that the model and the library see events in one order."""

    def submit(self, *args):
        future = super().submit(*args)
        future.result()
        return future


def test_each_call_gets_the_tenant_that_the_model_names():
    async def main(program, run, seed):
        asyncio.get_running_loop().set_default_executor(WaitingPool(1))
        flow = Flow()
        if seed % 4:  # Most programs begin as a request does, in a scope with no tenant.
            with ct.usage_context(), flow.scope(None, False):
                await program(flow)
        else:
            await program(flow)
        await run.finish()

    calls = 0
    with ThreadPoolExecutor(1) as shared_pool:
        for seed in range(PROGRAMS):
            lines = statements(random.Random(seed).choice, 4, True, False)
            source = "\n ".join(["async def program(flow):", *lines])
            names = {**globals(), "run": (run := Run()), "shared_pool": shared_pool}
            exec(source, names)
            with ct.testing.capture() as seen:
                asyncio.run(main(names["program"], run, seed))
            got = {event.tokens.input: event.context.get("tenant_id") for event in seen.usage}
            assert got == run.expected, f"seed {seed}:\n{source}"
            assert seen.metric("cortex_telemetry_dropped_total", kind="attribution") == 0, f"seed {seed}"
            calls += len(got)
    assert calls > 3 * PROGRAMS
