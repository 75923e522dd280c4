import asyncio
import contextlib
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cortex_telemetry as ct
from cortex_telemetry.context.attribution import resolve
from cortex_telemetry.context.stacks import SCOPE
from tests.support.billing import acme_call


@pytest.fixture
def events():
    received = []
    ct.set_usage_observer(received.append)
    return received


def tenants(events):
    return [event.context.get("tenant_id") for event in events]


def test_context_merges_from_defaults_through_the_client_and_scopes_to_the_call():
    def layer(name, *fields):
        return {**dict.fromkeys(fields, name), "attributes": {name: 1, "last": name}}

    order = ("tenant_id", "user_id", "request_id", "run_id", "feature")
    ct.configure(backend="none", usage_context=layer("defaults", *order))
    with ct.usage_context(**layer("outer", *order[2:])), ct.usage_context(**layer("inner", *order[3:])):
        merged = resolve(layer("client", *order[1:]), SCOPE.get(), layer("call", "feature"))

    layers = ["defaults", "client", "outer", "inner", "call"]
    assert [merged[field] for field in order] == layers
    assert merged["attributes"] == {**dict.fromkeys(layers, 1), "last": "call"}


def test_attributes_merge_one_level_deep_and_none_changes_nothing(events):
    with ct.usage_context(tenant_id="north", attributes={"plan": {"tier": 1}, "region": "eu"}):
        acme_call(context={"tenant_id": None, "attributes": {"plan": {"seats": 2}}})
    assert events[0].to_dict()["context"] == {
        "tenant_id": "north",
        "attributes": {"plan": {"seats": 2}, "region": "eu"},
    }


def test_a_scope_labels_every_span_inside_and_none_after(recorder):
    with ct.usage_context(tenant_id="north", attributes={"plan": "pro"}), ct.span("inside"):
        acme_call(context={"feature": "draft"})
    ct.start_span("after").end()
    assert ct.flush()
    assert recorder.one("inside").attributes == {"tenant_id": "north", "plan": "pro"}
    assert recorder.one("llm_call").attributes["feature"] == "draft"
    assert recorder.one("after").attributes == {}


def test_a_tenant_learnt_late_in_a_copied_context_reaches_the_whole_scope(recorder):
    with ct.usage_context(request_id="r1"), ct.span("request"):
        run = contextvars.copy_context().run
        worker = threading.Thread(target=lambda: run(ct.set_usage_context, tenant_id="north"))
        worker.start()
        worker.join()
        acme_call()
    acme_call()
    assert ct.flush()
    assert [event.context for event in recorder.usage] == [{"request_id": "r1", "tenant_id": "north"}, {}]
    assert recorder.one("request").attributes["tenant_id"] == "north"


def test_set_usage_context_needs_a_scope():
    with pytest.raises(RuntimeError, match="open scope"):
        ct.set_usage_context(tenant_id="north")


def test_a_task_that_outlives_its_scope_can_still_set_its_tenant(events):
    with ct.usage_context():
        left_over = contextvars.copy_context()
    left_over.run(ct.set_usage_context, tenant_id="north")
    left_over.run(acme_call)
    acme_call()
    assert tenants(events) == ["north", None]


def test_a_wrong_field_names_the_fix():
    with pytest.raises(TypeError, match=r"attributes=\{'tenant'"):
        ct.usage_context(tenant="north")
    with pytest.raises(TypeError, match="must be a mapping"):
        ct.usage_context(attributes=["pro"])


def test_concurrent_requests_keep_their_own_tenants(events):
    """Each of 50 interleaved requests is billed to its own tenant, from a task of its own."""

    async def call(number):
        await asyncio.sleep(0)
        acme_call(number)

    async def request(number):
        with ct.usage_context(tenant_id=number):
            await asyncio.sleep(0)
            await asyncio.create_task(call(number))

    async def main():
        await asyncio.gather(*map(request, range(50)))

    asyncio.run(main())
    assert sorted((event.context["tenant_id"], event.tokens.input) for event in events) == [
        (number, number) for number in range(50)
    ]


@pytest.mark.parametrize("own_turn", [False, True])
def test_tasks_under_one_scope_each_keep_the_tenant_that_they_set(events, own_turn):
    async def job(tenant):
        with ct.agent_turn() if own_turn else contextlib.nullcontext():
            ct.set_usage_context(tenant_id=tenant)
            ct.set_usage_context(user_id=f"{tenant} user")
            await asyncio.sleep(0)
            with ct.usage_context(feature="inner"):
                acme_call(len(tenant))

    async def batch():
        with ct.usage_context():
            ct.set_usage_context(run_id="batch")
            await asyncio.gather(job("north"), job("southwest"))

    asyncio.run(batch())
    assert {event.tokens.input: dict(event.context) for event in events} == {
        len(name): {"run_id": "batch", "tenant_id": name, "user_id": f"{name} user", "feature": "inner"}
        for name in ("north", "southwest")
    }


def test_tasks_and_jobs_keep_the_tenant_that_was_set_when_they_were_started(events):
    async def call():
        acme_call()

    async def main():
        with ct.usage_context(), ThreadPoolExecutor(1) as pool:
            tasks, jobs = [], []
            for tenant in "abc":
                ct.set_usage_context(tenant_id=tenant)
                tasks.append(asyncio.create_task(call()))
                jobs.append(ct.bind(acme_call))
            await asyncio.gather(*tasks)
            for job in jobs:
                pool.submit(job).result()

    asyncio.run(main())
    assert tenants(events) == list("abcabc")


def test_a_child_that_sets_another_tenant_moves_nobody_else(events):
    with ct.usage_context(tenant_id="north"):
        sibling = contextvars.copy_context()
        with ct.llm_call("acme", "acme-1") as call:
            contextvars.copy_context().run(ct.set_usage_context, tenant_id="south", user_id="u1")
            call.record_usage(input=1, output=1)
        acme_call()
        sibling.run(acme_call)
    assert [dict(event.context) for event in events] == [{"tenant_id": "north", "user_id": "u1"}] * 3


def test_late_values_that_disagree_fill_no_blank(events):
    with ct.usage_context():
        for tenant in ("north", "south"):
            attributes = {"plan": "pro", "team": tenant}
            contextvars.copy_context().run(ct.set_usage_context, tenant_id=tenant, attributes=attributes)
            acme_call()
    assert [event.to_dict()["context"] for event in events] == [
        {"tenant_id": "north", "attributes": {"plan": "pro", "team": "north"}},
        {"attributes": {"plan": "pro"}},
    ]


def test_a_field_set_on_a_turn_wins_over_an_earlier_late_value(events):
    with ct.usage_context(), ct.agent_turn() as turn:
        ct.set_usage_context(tenant_id="unknown", user_id="u1")
        turn.set("tenant_id", "east")
        acme_call()
    assert dict(events[0].context) == {"tenant_id": "east", "user_id": "u1"}


def test_a_block_that_is_used_again_leaves_its_earlier_tasks_alone(events):
    block, tasks = ct.usage_context(feature="chat"), []
    for tenant in ("north", "south"):
        with ct.usage_context(tenant_id=tenant), block:
            tasks.append(contextvars.copy_context())
            with pytest.raises(RuntimeError, match="already open"), block:
                pass
    for task in tasks:
        task.run(acme_call)
    assert tenants(events) == ["north", "south"]


def test_a_late_value_ends_with_its_block_at_any_depth(events):
    with contextlib.ExitStack() as blocks:
        for depth in range(70):
            blocks.enter_context(ct.usage_context(run_id=depth))
            with ct.usage_context():
                ct.set_usage_context(tenant_id="north")
                ct.set_usage_context(user_id="u1")
            acme_call()
    assert [dict(event.context) for event in events] == [{"run_id": depth} for depth in range(70)]


def test_a_call_that_a_generator_holds_across_contexts_keeps_its_tenant_with_no_warning():
    def answer():
        with ct.llm_call("acme", "acme-1", context={"tenant_id": "north"}) as call:
            yield
            call.record_usage(input=1, output=1)
        yield

    with ct.testing.capture() as seen:
        steps = answer()
        for _ in range(2):
            contextvars.copy_context().run(next, steps)
    assert [event.context["tenant_id"] for event in seen.usage] == ["north"]
    assert seen.metric("cortex_telemetry_dropped_total") == 0
