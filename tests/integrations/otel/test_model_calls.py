"""Real GenAI instrumentation, through the bridge: the bill, and what stays private."""

import asyncio
import contextlib
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.providers import MockProvider, Reply
from tests.support.recording import Recorder

anthropic = subjects.package("anthropic")
openai = subjects.package("openai")
pydantic_ai = subjects.package("pydantic_ai")
Instrumentation = subjects.package("pydantic_ai.capabilities").Instrumentation
OpenAIChatModel = subjects.package("pydantic_ai.models.openai").OpenAIChatModel
OpenAIProvider = subjects.package("pydantic_ai.providers.openai").OpenAIProvider
AnthropicModel = subjects.package("pydantic_ai.models.anthropic").AnthropicModel
AnthropicProvider = subjects.package("pydantic_ai.providers.anthropic").AnthropicProvider
FallbackModel = subjects.package("pydantic_ai.models.fallback").FallbackModel
HTTPX2ClientInstrumentor = subjects.package("opentelemetry.instrumentation.httpx").HTTPX2ClientInstrumentor

SECRET = "violet-otter"
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4o"}
USAGE = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
MESSAGE = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": SECRET}]}


@pytest.fixture
def mock():
    with MockProvider() as provider:
        provider.reply = Reply(text=f"It is {SECRET}.")
        yield provider


def run_agent(mock, wrap=lambda client: client, streamed=False, output_type=str, **settings):
    """A run of pydantic-ai, which calls the tool if the mock is scripted to ask for it."""

    def look_up(animal: str) -> str:
        ct.span("database").end()
        return f"{animal} found"

    async def run():
        async with wrap(
            openai.AsyncOpenAI(base_url=f"{mock.url}/v1", api_key="none", max_retries=0)
        ) as client:
            agent = pydantic_ai.Agent(
                OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client)),
                instructions=f"Speak of {SECRET}.",
                tools=[look_up],
                output_type=output_type,
                capabilities=[Instrumentation(settings=pydantic_ai.InstrumentationSettings(**settings))],
            )
            if not streamed:
                return (await agent.run(f"What is {SECRET}?")).output
            async with agent.run_stream(f"What is {SECRET}?") as stream:
                return await stream.get_output()

    with ct.usage_context(tenant_id="acme"), ct.agent_turn(provider="openai", model="gpt-4o"):
        assert SECRET in asyncio.run(run())


def ask_for_the_tool(mock, arguments=None):
    mock.script(Reply(tool_call=("look_up", arguments or {"animal": SECRET}), finish_reason="tool_calls"))


def billed(recorder):
    ct.flush()
    return [(event.tokens.input, event.tokens.output) for event in recorder.usage]


def test_pydantic_ai_and_its_http_client_nest_with_our_spans(recorder, mock):
    ask_for_the_tool(mock)
    HTTPX2ClientInstrumentor().instrument()
    try:
        run_agent(mock)
    finally:
        HTTPX2ClientInstrumentor().uninstrument()
    assert billed(recorder) == [(1000, 100)] * 2
    kinds = {span.span_id: span.name.split()[0] for span in recorder.spans}
    assert {(kinds[span.span_id], kinds.get(span.parent_id)) for span in recorder.spans} == {
        ("agent_turn", None),
        ("invoke_agent", "agent_turn"),
        ("chat", "invoke_agent"),
        ("POST", "chat"),
        ("execute_tool", "invoke_agent"),
        ("database", "execute_tool"),
    }
    event, post = recorder.usage[0], next(span for span in recorder.spans if span.name == "POST")
    assert (kinds[event.span_id], event.context["tenant_id"], ct.cost_of(event)) == (
        "chat",
        "acme",
        Decimal("0.0035"),
    )
    assert mock.requests[0].headers["traceparent"].startswith(f"00-{post.trace_id}-{post.span_id}")
    assert recorder.one("agent_turn").attributes["llm_calls"] == 2


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("wrap", [lambda client: client, ct.instrument], ids=["plain", "instrumented"])
@pytest.mark.parametrize("settings", [{}, {"sample_ratio": 0}, {"backend": "none"}], ids=str)
def test_a_request_is_billed_once_whether_or_not_it_is_traced(mock, settings, wrap, streamed):
    """The agent's span carries the sum under the same attributes, and is no call."""
    events = []
    ct.configure(**{"backend": Recorder(), **settings})
    ct.set_usage_observer(events.append)
    mock.script(Reply(text=SECRET, cache_read=600, reasoning=30))
    run_agent(mock, wrap, streamed, use_aggregated_usage_attribute_names=False)
    assert [(event.tokens, event.streamed, event.context["tenant_id"]) for event in events] == [
        (ct.Tokens(input=1000, output=100, cache_read=600, reasoning=30), streamed, "acme")
    ]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "layers", ["", "client", "llm_call", "span", "client llm_call", "client span llm_call"]
)
def test_the_anthropic_sdks_own_span_is_billed_once_under_any_other_layer(
    recorder, mock, tracer, layers, streamed
):
    mock.reply = Reply(cache_write=300, cache_write_1h=200)
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(anthropic.Anthropic(base_url=mock.url, api_key="none"))
        client = ct.instrument(client) if "client" in layers else client
        call = "llm_call" in layers and stack.enter_context(
            ct.llm_call(provider="anthropic", model=MESSAGE["model"])
        )
        if "span" in layers:
            stack.enter_context(tracer.start_as_current_span("chat", attributes={**CHAT, **USAGE}))
        reply = client.messages.create(**MESSAGE, stream=streamed)
        if streamed:
            list(call.stream(reply) if call else reply)
        elif call:
            call.record(reply)
    assert billed(recorder) == [(1000, 100)]
    assert (recorder.usage[0].tokens.cache_write, recorder.usage[0].tokens.cache_write_1h) == (300, 200)
    assert "anthropic.messages.create" in [span.name for span in recorder.spans]


@pytest.fixture
def claude(mock):
    with anthropic.Anthropic(base_url=mock.url, api_key="none", max_retries=0) as client:
        yield client


def test_a_reply_that_is_recorded_after_its_span_billed_it_counts_once(recorder, claude):
    reply = claude.messages.create(**MESSAGE)
    for body in (reply, {**reply.model_dump(), "id": "another"}):
        with ct.llm_call(provider="anthropic", model=MESSAGE["model"]) as call:
            call.record(body)
    assert billed(recorder) == [(1000, 100)] * 2
    assert [event.response_id for event in recorder.usage] == [reply.id, "another"]


@pytest.mark.parametrize("in_llm_call", [False, True])
@pytest.mark.parametrize("reason", ["abandoned", "stream_error"])
def test_a_stream_that_was_cut_short_is_incomplete(recorder, mock, claude, reason, in_llm_call):
    """The SDK's span has the input, and never saw the output."""
    mock.reply = Reply(error_after=3)
    block = ct.llm_call(provider="anthropic") if in_llm_call else contextlib.nullcontext()
    with (
        contextlib.suppress(anthropic.APIError),
        block,
        claude.messages.create(**MESSAGE, stream=True) as stream,
    ):
        (next if reason == "abandoned" else list)(stream)
    ct.flush()
    assert [(event.tokens.input, event.incomplete) for event in recorder.usage] == [(1000, reason)]


@pytest.mark.parametrize(("status", "incomplete"), [(429, []), (504, ["failed"])])
def test_a_refused_request_is_not_in_the_bill(recorder, mock, claude, status, incomplete):
    mock.reply = Reply(status=status)
    with pytest.raises(anthropic.APIStatusError):
        claude.messages.create(**MESSAGE)
    ct.flush()
    assert [event.incomplete for event in recorder.usage] == incomplete


def test_counting_tokens_is_no_model_call(recorder, claude):
    with pytest.raises(anthropic.APIError):  # The mock has no such path.
        claude.messages.count_tokens(model=MESSAGE["model"], messages=MESSAGE["messages"])
    assert (billed(recorder), len(recorder.spans)) == ([], 1)


def test_a_stream_that_began_before_its_llm_call_is_billed_once(recorder, claude):
    stream = claude.messages.create(**MESSAGE, stream=True)
    with ct.llm_call(provider="anthropic", model=MESSAGE["model"]) as call:
        list(call.stream(stream))
    assert billed(recorder) == [(1000, 100)]


def test_a_span_made_current_by_use_span_learns_of_the_request_inside(recorder, tracer, claude):
    span = tracer.start_span("chat", attributes={**CHAT, **USAGE})
    with subjects.package("opentelemetry.trace").use_span(span, end_on_exit=True):
        claude.messages.create(**MESSAGE)
    assert billed(recorder) == [(1000, 100)]


def test_compaction_is_added_to_the_totals(recorder, tracer):
    compaction = {
        "anthropic.usage.compaction.input_tokens": 50,
        "anthropic.usage.compaction.output_tokens": 5,
    }
    tracer.start_span("chat", attributes={**CHAT, **USAGE, **compaction}).end()
    assert billed(recorder) == [(1050, 105)]


def test_a_cancelled_call_is_no_error(recorder, tracer):
    labels = {"provider": "openai", "model": "cancelled-model", "status": "cancelled"}
    attributes = {**CHAT, "gen_ai.request.model": labels["model"]}
    with pytest.raises(asyncio.CancelledError), tracer.start_as_current_span("chat", attributes=attributes):
        raise asyncio.CancelledError
    ct.flush()
    assert [event.incomplete for event in recorder.usage] == ["cancelled"]
    assert ct.REGISTRY.get_sample_value("llm_calls_total", labels) == 1


@pytest.mark.parametrize("wrap", [lambda client: client, ct.instrument], ids=["plain", "instrumented"])
@pytest.mark.parametrize(
    ("replies", "inputs"),
    [
        ([Reply(status=529), Reply(status=500), Reply()], [1000]),
        ([Reply(input=7), Reply(input=8), Reply()], [7, 8, 1000]),
        ([Reply(input=7), Reply(status=500), Reply(input=9)], [7, 9]),
    ],
    ids=["refused", "rejected", "no answer"],
)
def test_each_try_of_a_fallback_model_is_billed_once(recorder, mock, wrap, replies, inputs):
    def is_poor(response: pydantic_ai.ModelResponse) -> bool:
        return response.usage.input_tokens < 10

    async def run():
        options = {"api_key": "none", "max_retries": 0}
        async with (
            wrap(anthropic.AsyncAnthropic(base_url=mock.url, **options)) as first,
            wrap(openai.AsyncOpenAI(base_url=f"{mock.url}/v1", **options)) as second,
        ):
            model = FallbackModel(
                AnthropicModel(MESSAGE["model"], provider=AnthropicProvider(anthropic_client=first)),
                OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=second)),
                OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=second)),
                fallback_on=[pydantic_ai.ModelAPIError, is_poor],
            )
            await pydantic_ai.Agent(model, capabilities=[Instrumentation()]).run("Hello")

    mock.script(*replies)
    with contextlib.suppress(pydantic_ai.FallbackExceptionGroup):
        asyncio.run(run())
    assert billed(recorder) == [(count, 100) for count in inputs]


def test_attributes_set_late_or_by_older_names_are_billed_once(recorder, tracer):
    with tracer.start_as_current_span("openai.chat") as span:
        span.set_attribute("gen_ai.system", "openai")
        span.set_attribute("gen_ai.request.model", "gpt-4o")
        span.set_attributes({"gen_ai.usage.prompt_tokens": 7, "gen_ai.usage.completion_tokens": 2})
    with tracer.start_as_current_span("seen twice") as span:
        span.set_attributes({**CHAT, **USAGE})
        with ct.llm_call(provider="openai", model="gpt-4o") as call:
            call.record_usage(input=1000, output=100)
    assert billed(recorder) == [(7, 2), (1000, 100)]


@pytest.mark.parametrize("count", [None, "many", -1, float("nan")])
def test_a_call_without_readable_usage_is_incomplete_and_not_free(recorder, tracer, count):
    tracer.start_span("chat", attributes={**CHAT, "gen_ai.usage.input_tokens": count}).end()
    ct.flush()
    assert [(event.tokens, event.incomplete) for event in recorder.usage] == [(None, "no_usage")]


@pytest.mark.parametrize("version", [2, 5, 6])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.filterwarnings("ignore:Instrumentation format")
def test_pydantic_ai_content_reaches_no_record_or_stored_byte(mock, tmp_path, version, streamed):
    """pydantic-ai records prompts, replies and tool arguments by default."""
    recorder = Recorder()
    ct.configure(backend=[recorder, "lens"])
    if not streamed:
        ask_for_the_tool(mock, {"wrong": SECRET})  # Its validation error quotes the arguments.
        ask_for_the_tool(mock)
    run_agent(mock, streamed=streamed, version=version)
    assert len(billed(recorder)) == len(mock.requests)
    ct.shutdown()
    assert SECRET not in repr(recorder.spans + recorder.usage)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("lens.db*"))
    assert b"gen_ai.request.model" in stored and SECRET.encode() not in stored


@pytest.mark.parametrize(
    "replies",
    [[Reply(status=400, text=SECRET)], [Reply(tool_call=("look_up", {"wrong": SECRET}))] * 2],
    ids=["refused", "bad arguments"],
)
def test_a_failed_run_quotes_no_content(recorder, mock, replies):
    """Errors quote prompts and tool arguments."""
    mock.script(*replies)
    with pytest.raises(pydantic_ai.exceptions.AgentRunError):
        run_agent(mock)
    ct.flush()
    [run] = [span for span in recorder.spans if span.name.startswith("invoke_agent")]
    assert run.status == "error" and run.events[0].attributes["exception.type"]
    assert SECRET not in repr(recorder.spans)


@pytest.mark.parametrize(
    "reply",
    [Reply(text=SECRET), Reply(tool_call=("final_result", {"response": SECRET, SECRET: 1}))],
    ids=["text", "tool call"],
)
def test_output_that_fails_validation_is_billed_and_not_quoted(recorder, mock, reply):
    """The error's causes quote the reply, and it passes through our own spans too."""
    mock.reply = reply
    with pytest.raises(pydantic_ai.UnexpectedModelBehavior):
        run_agent(mock, output_type=int)
    assert billed(recorder) == [(1000, 100)] * 2
    assert recorder.one("agent_turn").status == "error" and SECRET not in repr(recorder.spans)


CONTENT = dict.fromkeys(
    [
        "gen_ai.prompt.0.content",
        "gen_ai.completion.0.tool_calls.0.arguments",
        "gen_ai.tool.call.arguments.name",
        "gen_ai.key.of.tomorrow",
        "traceloop.entity.input",
        "llm.input_messages.0.message.content",
        "input.value",
        "retrieval.documents.0.document.content",
        "langfuse.observation.output",
        "gcp.vertex.agent.llm_request",
        "mlflow.spanInputs",
        "inputs",
        "url.query",
    ],
    SECRET,
)


def trace_content(tracer):
    with tracer.start_as_current_span("work", attributes=CONTENT) as span:
        span.set_attributes({**CONTENT, "url.full": f"https://search/?q={SECRET}"})
        span.set_attributes({"customer": "ada", "events": 3, "gen_ai.tool.name": "search", "llm.top_k": 4})
        span.add_event("gen_ai.user.message", {"content": SECRET, "role": "user"})
        span.add_event("details", CONTENT)
    ct.flush()


def test_other_libraries_content_is_withheld_and_the_rest_is_kept(recorder, tracer):
    """With the keys of other common instrumentation."""
    trace_content(tracer)
    span = recorder.one("work")
    assert span.attributes == {
        "otel.scope.name": "library",
        "url.full": "https://search/",
        "customer": "ada",
        "events": 3,
        "gen_ai.tool.name": "search",
        "llm.top_k": 4,
    }
    assert [event.attributes for event in span.events] == [{"role": "user"}, {}]


def test_content_is_kept_on_request_within_its_limit(tracer):
    recorder = Recorder()
    ct.configure(backend=recorder, capture_content=True, max_content_length=20)
    trace_content(tracer)
    span = recorder.one("work")
    assert CONTENT.items() <= span.attributes.items() and span.events[0].attributes["content"] == SECRET
    assert span.attributes["url.full"] == "https://[cut]t-otter"
