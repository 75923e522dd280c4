import asyncio

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.agent_models import SECRET, TOOL, paths, prompt
from tests.support.frameworks import MODEL, TENANTS, failed, for_both_tenants
from tests.support.processes import wait_for
from tests.support.providers import Reply

litellm = subjects.package("litellm")
litellm.suppress_debug_info = True
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydantic", "ignore::DeprecationWarning")

TOOLS = [{"type": "function", "function": {"name": TOOL, "parameters": {"type": "object", "properties": {}}}}]
AWS = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "aws_region_name": "us-east-1"}


def request(model, provider="openai", tenant="acme", **options):
    name, base = {
        "openai": (MODEL, f"{model.url}/v1"),
        "anthropic": ("claude-sonnet-4-5", model.url),
        "gemini": ("gemini-2.5-flash", f"{model.url}/v1beta"),
        "bedrock": ("converse/amazon.nova-pro-v1:0", model.url),
    }[provider]
    keys = AWS if provider == "bedrock" else {"api_key": "test"}
    messages = [{"role": "user", "content": prompt(tenant)}]
    return {"model": f"{provider}/{name}", "api_base": base, "messages": messages, **keys, **options}


def ways_to_call(arguments):
    def whole(tenant):
        litellm.completion(**arguments(tenant))

    def streamed(tenant):
        list(litellm.completion(**arguments(tenant), stream=True))

    async def async_whole(tenant):
        await litellm.acompletion(**arguments(tenant))

    async def async_streamed(tenant):
        async for _ in await litellm.acompletion(**arguments(tenant), stream=True):
            assert not ct.current_span().trace_number

    return {way.__name__: way for way in (whole, streamed, async_whole, async_streamed)}


@pytest.mark.parametrize("only", [None, ["litellm"]])
@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "bedrock"])
@pytest.mark.parametrize("way", ways_to_call(None))
def test_each_request_is_one_row(model, recorder, way, provider, only):
    ct.uninstrument()
    ct.instrument(only=only)
    asks = only and provider == "openai" and "streamed" in way
    options = {"stream_options": {"include_usage": True}} if asks else {}
    for_both_tenants(ways_to_call(lambda tenant: request(model, provider, tenant, **options))[way])
    model.assert_billed(recorder)
    assert paths(recorder) == ["llm_call"] * 2


def test_an_agent_s_calls_are_under_its_turn_around_a_failing_tool(model, recorder):
    def agent(tenant):
        arguments = request(model, tenant=tenant, tools=TOOLS)
        with ct.agent_turn():
            message = litellm.completion(**arguments).choices[0].message
            with pytest.raises(LookupError), ct.tool_execution(TOOL):
                raise LookupError
            arguments["messages"] += [
                message,
                {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "No"},
            ]
            litellm.completion(**arguments)

    for_both_tenants(agent)
    model.assert_billed(recorder)
    assert paths(recorder, "acme") == [
        f"agent_turn > {name}" for name in ("llm_call", "tool_execution", "llm_call")
    ]
    assert failed(recorder) == ["tool_execution"] * 2


def test_an_estimate_is_never_a_count(model, recorder):
    ct.uninstrument()
    ct.instrument(only=["litellm"])
    list(litellm.completion(**request(model), stream=True))
    assert ct.flush()
    assert [(row.tokens, row.incomplete) for row in recorder.usage] == [(None, "no_usage")]


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_from_native_code_is_billed(model, recorder, stream):
    async def ask(tenant):
        reply = await litellm.anthropic_messages(
            **request(model, "anthropic", tenant, max_tokens=9), stream=stream
        )
        if stream:
            async for _ in reply:
                pass

    for_both_tenants(ask)
    model.assert_billed(recorder)
    assert {(row.provider, row.model) for row in recorder.usage} == {("anthropic", "claude-sonnet-4-5")}


@pytest.mark.parametrize("way", ways_to_call(None))
def test_a_cache_hit_is_free(model, recorder, monkeypatch, way):
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    with ct.usage_context(tenant_id="acme"):
        ways_to_call(lambda _: request(model))[way.removeprefix("async_")]("acme")
    wait_for(lambda: litellm.cache.cache.cache_dict)  # A stream is stored by another thread.
    for_both_tenants(ways_to_call(lambda _: request(model))[way])
    assert len(model.served) == 1
    model.assert_billed(recorder)


def test_a_mock_response_is_free(model, recorder):
    litellm.completion(**request(model), mock_response="Hello")
    list(litellm.completion(**request(model), mock_response="Hello", stream=True))
    assert (paths(recorder), recorder.usage) == ([], [])


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("form", ["object", "dict", "stream", "rebuilt"])
def test_the_application_s_own_llm_call_stays_one_row(model, recorder, provider, form):
    with ct.usage_context(tenant_id="acme"), ct.llm_call(provider, MODEL) as call:
        reply = litellm.completion(**request(model, provider), stream=form in ("stream", "rebuilt"))
        if form == "stream":
            list(call.stream(reply))
        elif form == "rebuilt":
            call.record(litellm.stream_chunk_builder(list(reply)))
        else:
            call.record(reply if form == "object" else reply.model_dump())
    model.assert_billed(recorder)
    assert paths(recorder) == ["llm_call"]


def test_a_stream_that_opens_late_belongs_to_whoever_asked_for_it(model, recorder):
    with ct.usage_context(tenant_id="acme"):
        stream = litellm.completion(**request(model, "gemini"), stream=True)
    with ct.usage_context(tenant_id="globex"):
        list(stream)
    model.assert_billed(recorder)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_refusal_and_its_fallback_are_one_row(model, recorder, provider):
    model.script(Reply(status=400))
    spare = {key: value for key, value in request(model).items() if key != "messages"}
    with ct.usage_context(tenant_id="acme"):
        litellm.completion(**request(model, provider), fallbacks=[spare])
    model.assert_billed(recorder)


@pytest.mark.parametrize("way", ways_to_call(None))
def test_a_budget_is_raised_as_itself(model, way):
    call = ways_to_call(lambda tenant: request(model, tenant=tenant, num_retries=3))[way]
    with ct.budget(usd=0.005), pytest.raises(ct.BudgetExceeded):
        for _ in TENANTS:
            for_both_tenants(call)
    assert len(model.served) == 2


def test_a_router_neither_retries_a_spent_budget_nor_cools_down_for_it(model, recorder, monkeypatch):
    raised = []
    monkeypatch.setattr(ct.BudgetExceeded, "__init__", lambda *_: raised.append(1))
    monkeypatch.setattr(ct.BudgetExceeded, "__str__", lambda _: "Spent.")
    deployment = request(model)
    messages = deployment.pop("messages")
    router = litellm.Router([{"model_name": "main", "litellm_params": deployment}], num_retries=3)

    async def runaway():
        while True:
            await router.acompletion("main", messages)

    with ct.usage_context(tenant_id="acme"):
        with ct.budget(usd=0.005):
            with pytest.raises(ct.BudgetExceeded):
                asyncio.run(runaway())
            with pytest.raises(ct.BudgetExceeded):
                router.completion("main", messages)
        router.completion("main", messages)
    model.assert_billed(recorder)
    assert (len(model.served), len(raised)) == (3, 2)


@pytest.mark.parametrize("way", ["whole", "async_whole"])
def test_a_spent_budget_stops_only_what_the_cache_cannot_answer(model, monkeypatch, way):
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    litellm.completion(**request(model))
    wait_for(lambda: litellm.cache.cache.cache_dict)

    def ask(tenant):
        done = ways_to_call(lambda _: request(model, tenant=tenant))[way](tenant)
        return done and asyncio.run(done)

    with ct.budget(usd=0):
        ask("acme")
        with pytest.raises(ct.BudgetExceeded):
            ask("globex")
    assert len(model.served) == 1


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("image_generation", {"model": "gpt-image-1", "prompt": "An otter"}),
        ("speech", {"model": "openai/tts-1", "input": "Hello", "voice": "alloy"}),
        ("transcription", {"model": "whisper-1", "file": ("a.wav", b"RIFF")}),
        ("rerank", {"model": "cohere/rerank-v3.5", "query": "otters", "documents": ["An otter"]}),
        ("embedding", {"model": "text-embedding-3-small", "input": ["An otter"]}),
    ],
)
def test_every_function_raises_a_budget_as_itself(model, function, arguments, is_async):
    with ct.budget(usd=0), pytest.raises(ct.BudgetExceeded):
        done = getattr(litellm, "a" * is_async + function)(**arguments, api_base=model.url, api_key="test")
        asyncio.run(done)
    assert model.requests == []


def test_a_spent_budget_stops_a_request_from_native_code(model):
    with ct.budget(usd=0), pytest.raises(ct.BudgetExceeded):
        asyncio.run(litellm.anthropic_messages(**request(model, "anthropic", max_tokens=9)))
    assert model.requests == []


@pytest.mark.parametrize("way", ways_to_call(None))
@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "bedrock"])
def test_a_provider_s_error_quotes_nothing_on_the_application_s_span(model, recorder, provider, way):
    model.reply = Reply(status=400, text=f"Cannot answer {SECRET} here")
    call = ways_to_call(lambda tenant: request(model, provider))[way]
    with pytest.raises(litellm.BadRequestError), ct.span("answer"):
        asyncio.run(call("acme")) if way.startswith("async") else call("acme")
    assert "answer" in failed(recorder) and SECRET not in repr(recorder.spans)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_an_error_inside_a_stream_quotes_nothing(model, recorder, provider):
    model.reply = Reply(error_after=2, text=f"Cannot answer {SECRET} here")
    with pytest.raises(litellm.exceptions.MidStreamFallbackError), ct.span("answer"):
        list(litellm.completion(**request(model, provider), stream=True))
    assert "answer" in failed(recorder) and SECRET not in repr(recorder.spans)
