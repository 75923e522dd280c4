"""An unedited pydantic-ai agent after ``ct.instrument()``. The mock's log of requests is the right answer."""

import asyncio
import contextlib
import json

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.bridge import installed_bridge
from tests.support.providers import MockProvider, Reply
from tests.support.recording import Recorder

openai = subjects.package("openai")
pydantic_ai = subjects.package("pydantic_ai")
trace = subjects.package("opentelemetry.trace")
OpenAIChatModel = subjects.package("pydantic_ai.models.openai").OpenAIChatModel
OpenAIProvider = subjects.package("pydantic_ai.providers.openai").OpenAIProvider
Instrumentation = subjects.package("pydantic_ai.capabilities").Instrumentation

SECRET = "violet-otter"
INPUTS = {"acme": 1000, "globex": 2000}
TREE = [
    "agent_turn",
    "agent_turn > llm_call",
    "agent_turn > llm_call",
    "agent_turn > tool_execution",
    "agent_turn > tool_execution > database",
]


class Model(MockProvider):
    """It asks for the tool until it has a result. Each tenant's requests have their own size."""

    def answer(self, request):
        _, number = super().answer(request)
        messages = request.body["messages"]
        tenant = next(name for name in INPUTS if name in json.dumps(messages))
        call = None if messages[-1]["role"] == "tool" else ("look_up", {"animal": SECRET})
        return Reply(f"It is {SECRET}.", INPUTS[tenant], tool_call=call), number


@pytest.fixture
def mock():
    with Model() as provider:
        yield provider
    ct.uninstrument()


def look_up(animal: str) -> str:
    ct.span("database").end()
    return f"{animal} found"


def agent_on(mock, tool=look_up, **options):
    http = openai.DefaultAsyncHttpxClient(verify=False, headers={"Connection": "close"})
    client = openai.AsyncOpenAI(base_url=f"{mock.url}/v1", api_key="none", max_retries=0, http_client=http)
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
    return pydantic_ai.Agent(model, name="finder", tools=[pydantic_ai.Tool(tool, name="look_up")], **options)


async def ask(agent, tenant, streamed=False):
    with ct.usage_context(tenant_id=tenant):
        prompt, options = f"{tenant} asks for {SECRET}", {"conversation_id": f"talk-{tenant}"}
        if not streamed:
            return (await agent.run(prompt, **options)).output
        async with agent.run_stream(prompt, **options) as stream:
            return await stream.get_output()


def ask_sync(agent, tenant, streamed=False):
    with ct.usage_context(tenant_id=tenant), contextlib.closing(asyncio.new_event_loop()) as loop:
        asyncio.set_event_loop(loop)
        prompt, options = f"{tenant} asks for {SECRET}", {"conversation_id": f"talk-{tenant}"}
        try:
            if streamed:
                with agent.run_stream_sync(prompt, **options) as stream:
                    return stream.get_output()
            return agent.run_sync(prompt, **options).output
        finally:
            asyncio.set_event_loop(None)


def tree(recorder, tenant):
    spans = {span.span_id: span for span in recorder.spans}

    def path(span):
        return f"{path(spans[span.parent_id])} > {span.name}" if span.parent_id else span.name

    return sorted(path(span) for span in recorder.spans if span.attributes.get("tenant_id") == tenant)


def check_bill(recorder, mock, tenants):
    assert ct.flush() and len(recorder.usage) == len(mock.requests) == 2 * len(tenants)
    names = {span.span_id: span.name for span in recorder.spans}
    assert sorted(
        (row.context["tenant_id"], row.session_id, row.tokens.input, row.incomplete, names[row.span_id])
        for row in recorder.usage
    ) == [(each, f"talk-{each}", INPUTS[each], None, "llm_call") for each in tenants for _ in range(2)]
    assert SECRET not in repr(recorder.spans + recorder.usage)


def counted(name, **labels):
    return ct.REGISTRY.get_sample_value(name, labels) or 0


@pytest.mark.parametrize("only", [None, ["pydantic-ai"]], ids=["with the SDK", "alone"])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_run_is_a_turn_with_its_tool_and_calls(recorder, mock, asynchronous, streamed, only):
    async def both():
        return await asyncio.gather(*(ask(agent, tenant, streamed) for tenant in INPUTS))

    agent = agent_on(mock)
    ct.instrument(only=only)
    tools = counted("tool_calls_total", tool="look_up", status="success")
    turns = counted("agent_turns_total", provider="openai", model="gpt-4o")
    answers = asyncio.run(both()) if asynchronous else [ask_sync(agent, each, streamed) for each in INPUTS]
    assert answers == [f"It is {SECRET}."] * 2
    check_bill(recorder, mock, INPUTS)
    assert [tree(recorder, tenant) for tenant in INPUTS] == [TREE] * 2
    assert sorted(
        (span.attributes["session_id"], span.attributes["llm_calls"], span.attributes["tokens_in"])
        for span in recorder.spans
        if span.name == "agent_turn"
    ) == [("talk-acme", 2, 2000), ("talk-globex", 2, 4000)]
    assert counted("tool_calls_total", tool="look_up", status="success") == tools + 2
    assert counted("agent_turns_total", provider="openai", model="gpt-4o") == turns + 2
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def test_a_failing_tool_fails_its_turn_and_quotes_nothing(recorder, mock):
    def broken(animal: str) -> str:
        return str(float(animal))

    ct.instrument()
    before = counted("tool_calls_total", tool="look_up", status="error")
    with pytest.raises(ValueError, match=SECRET):
        asyncio.run(ask(agent_on(mock, broken), "acme"))
    assert ct.flush() and len(recorder.usage) == len(mock.requests) == 1
    tool = recorder.one("tool_execution")
    assert (tool.status, tool.attributes["status"], recorder.one("agent_turn").status) == ("error",) * 3
    assert counted("tool_calls_total", tool="look_up", status="error") == before + 1
    assert tool.events[0].attributes["exception.message"].startswith("could not convert string to float")
    assert SECRET not in repr(recorder.spans)


def test_a_refused_request_is_a_failed_call_with_no_row(recorder):
    ct.instrument()
    try:
        with MockProvider() as mock, pytest.raises(pydantic_ai.ModelHTTPError):
            mock.reply = Reply(status=429)
            asyncio.run(ask(agent_on(mock), "acme"))
    finally:
        ct.uninstrument()
    assert ct.flush() and (tree(recorder, "acme"), recorder.usage) == (TREE[:2], [])
    assert (recorder.one("llm_call").status, recorder.one("llm_call").attributes["model"]) == (
        "error",
        "gpt-4o",
    )


def test_a_stream_that_is_left_early_is_billed_and_leaves_no_span_current(recorder, mock):
    async def read_one_event():
        with ct.usage_context(tenant_id="acme"):
            async with agent_on(mock).run_stream_events("acme") as events:
                async for _ in events:
                    break
        ct.span("next").end()

    ct.instrument()
    asyncio.run(read_one_event())
    assert ct.flush() and len(recorder.usage) == len(mock.requests)
    assert {row.context["tenant_id"] for row in recorder.usage} == {"acme"}
    assert recorder.one("next").parent_id is None and recorder.one("agent_turn").status == "unset"


def test_a_pause_for_a_human_is_no_error(recorder, mock):
    def guarded(animal: str) -> str:
        raise pydantic_ai.ApprovalRequired

    ct.instrument()
    agent = agent_on(mock, guarded, output_type=[str, pydantic_ai.DeferredToolRequests])
    assert asyncio.run(ask(agent, "acme")).approvals
    assert ct.flush() and {span.status for span in recorder.spans} == {"unset"}


def test_an_agent_inside_a_tool_is_a_delegation(recorder, mock):
    async def delegate(animal: str) -> str:
        return (await agent_on(mock).run("globex")).output

    ct.instrument()
    asyncio.run(ask(agent_on(mock, delegate), "acme"))
    assert ct.flush() and "agent_turn > tool_execution > delegation > llm_call" in tree(recorder, "acme")
    assert recorder.one("agent_turn").attributes["llm_calls"] == len(mock.requests) == 4
    assert {row.session_id for row in recorder.usage} == {"talk-acme"}


def test_inside_the_applications_turn_a_run_is_no_second_one(recorder, mock):
    ct.instrument()
    with ct.agent_turn("ours"):
        asyncio.run(ask(agent_on(mock), "acme"))
    assert ct.flush() and recorder.one("agent_turn").attributes["llm_calls"] == 2
    assert [row.session_id for row in recorder.usage] == ["ours"] * 2


@pytest.mark.parametrize("streamed", [False, True])
def test_the_applications_own_tracer_gets_the_same_spans_as_without_us(recorder, mock, streamed):
    sdk = subjects.package("opentelemetry.sdk.trace")
    export = subjects.package("opentelemetry.sdk.trace.export")
    exporter = subjects.package(
        "opentelemetry.sdk.trace.export.in_memory_span_exporter"
    ).InMemorySpanExporter()
    provider = sdk.TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    settings = pydantic_ai.InstrumentationSettings(tracer_provider=provider)
    agent = agent_on(mock, capabilities=[Instrumentation(settings=settings)])

    def their_spans():
        for seen in (exporter, mock.requests, recorder.spans):
            ct.flush()
            seen.clear()
        asyncio.run(ask(agent, "acme", streamed))
        spans = exporter.get_finished_spans()
        names = {span.context.span_id: span.name for span in spans}
        cache = "pydantic_ai.cache"  # It remembers the conversation's earlier runs.
        return [
            (
                span.name,
                span.parent and names[span.parent.span_id],
                {key for key in span.attributes if cache not in key},
            )
            for span in spans
        ]

    without_us = their_spans()
    ct.instrument()
    assert their_spans() == without_us != []
    check_bill(recorder, mock, ["acme"])
    assert tree(recorder, "acme") == TREE


@pytest.mark.parametrize("streamed", [False, True])
def test_beside_the_bridge_nothing_is_doubled(recorder, mock, streamed):
    with installed_bridge():
        ct.instrument()
        asyncio.run(ask(agent_on(mock), "acme", streamed))
        check_bill(recorder, mock, ["acme"])
        assert tree(recorder, "acme") == TREE
        asyncio.run(ask(agent_on(mock, capabilities=[Instrumentation()]), "globex", streamed))
    assert ct.flush() and len(recorder.usage) == 4 and len(tree(recorder, "globex")) == len(TREE)


def test_content_is_recorded_on_request(mock):
    recorder = Recorder()
    ct.configure(backend=recorder, capture_content=True)
    ct.instrument()
    asyncio.run(ask(agent_on(mock), "acme"))
    assert ct.flush() and SECRET in repr(recorder.one("tool_execution").attributes)


def test_uninstrument_leaves_the_agent_alone(recorder, mock):
    ct.instrument()
    ct.uninstrument()
    asyncio.run(ask(agent_on(mock), "acme"))
    assert ct.flush() and ([span.name for span in recorder.spans], recorder.usage) == (["database"], [])


@pytest.mark.parametrize("streamed", [False, True])
def test_a_model_for_tests_is_free(recorder, streamed):
    ct.instrument()
    model = subjects.package("pydantic_ai.models.test").TestModel()
    asyncio.run(ask(pydantic_ai.Agent(model), "acme", streamed))
    assert ct.flush() and recorder.usage == []


def test_a_function_model_is_billed_only_for_its_requests(recorder, mock):
    def answer(messages, info):
        with openai.OpenAI(base_url=f"{mock.url}/v1", api_key="none") as client:
            for _ in range(requests):
                client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "acme"}])
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart("Done.")])

    ct.instrument()
    model = subjects.package("pydantic_ai.models.function").FunctionModel(answer)
    for requests in range(3):  # noqa: B007
        asyncio.run(ask(pydantic_ai.Agent(model), "acme"))
    assert ct.flush() and [row.tokens.input for row in recorder.usage] == [1000] * 3
