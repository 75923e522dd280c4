import asyncio
import threading
from itertools import zip_longest

import pytest

import cortex_telemetry as ct
from cortex_telemetry.integrations.frameworks import langchain as adapter
from tests.support import subjects
from tests.support.agent_models import SECRET, paths, prompt
from tests.support.frameworks import MODEL, TENANTS, failed, for_both_tenants, named
from tests.support.providers import Reply

agents = subjects.package("langchain.agents")
middleware = subjects.package("langchain.agents.middleware")
langchain_openai = subjects.package("langchain_openai")
tools = subjects.package("langchain_core.tools")
runnables = subjects.package("langchain_core.runnables")
graphs = subjects.package("langgraph.graph")
graph_types = subjects.package("langgraph.types")
checkpoints = subjects.package("langgraph.checkpoint.memory")

AGENT = [
    "agent_turn > node model > llm_call",
    "agent_turn > node tools > tool_execution > look up",
    "agent_turn > node model > llm_call",
]


@pytest.fixture(autouse=True)
def no_callback_fails_and_no_run_is_left(caplog):
    yield
    assert [each.message for each in caplog.get_records("call") if each.name.startswith("langchain")] == []
    assert adapter._runs == {}


def chat(model, **options):
    return langchain_openai.ChatOpenAI(model=MODEL, base_url=f"{model.url}/v1", api_key="test", **options)


def weather(city: str) -> str:
    """The weather in a city."""
    with ct.span("look up"):
        return f"Sunny in {city}"


def agent_on(model, function=weather, **options):
    tool = tools.tool("weather", description="The weather.")(function)
    return agents.create_agent(chat(model), [tool], **options)


def question(tenant="acme"):
    return {"messages": [("user", prompt(tenant))]}, {"configurable": {"thread_id": f"chat-{tenant}"}}


def ways_to_run(agent):
    def invoke(tenant):
        agent.invoke(*question(tenant))

    def stream(tenant):
        for _ in agent.stream(*question(tenant), stream_mode="messages"):
            assert not ct.current_span().trace_number

    async def ainvoke(tenant):
        await agent.ainvoke(*question(tenant))

    async def astream(tenant):
        async for _ in agent.astream(*question(tenant), stream_mode="messages"):
            assert not ct.current_span().trace_number

    async def astream_events(tenant):
        async for _ in agent.astream_events(*question(tenant), version="v2"):
            assert not ct.current_span().trace_number

    return {run.__name__: run for run in (invoke, stream, ainvoke, astream, astream_events)}


@pytest.mark.parametrize("way", ways_to_run(None))
def test_an_agent_is_a_turn_for_each_of_two_tenants(model, recorder, way):
    for_both_tenants(ways_to_run(agent_on(model))[way])
    model.assert_billed(recorder)
    assert [paths(recorder, tenant) for tenant in TENANTS] == [AGENT, AGENT]
    assert all(row.session_id == f"chat-{row.context['tenant_id']}" for row in recorder.usage)
    for turn in named(recorder, "agent_turn"):
        assert (turn.attributes["llm_calls"], turn.attributes["model"]) == (2, MODEL)


@pytest.mark.parametrize("way", ["invoke", "astream"])
def test_a_failing_tool_fails_its_span_and_quotes_nothing(model, recorder, way):
    def broken(city: str) -> str:
        raise LookupError(f"No weather for {city}")

    with pytest.raises(LookupError):
        for_both_tenants(ways_to_run(agent_on(model, broken))[way])
    model.assert_billed(recorder)
    assert set(failed(recorder)) == {"agent_turn", "node tools", "tool_execution"}


def test_a_tool_that_handles_its_error_still_fails(model, recorder):
    def broken(city: str) -> str:
        raise tools.ToolException(city)

    tool = tools.StructuredTool.from_function(broken, name="weather", description="x", handle_tool_error=True)
    agents.create_agent(chat(model), [tool]).invoke(*question())
    assert failed(recorder) == ["tool_execution"]


def test_a_pause_for_a_human_is_no_error(model, recorder):
    def asking(city: str) -> str:
        with ct.span("ask"):
            return graph_types.interrupt("May I?")

    agent = agent_on(model, asking, checkpointer=checkpoints.InMemorySaver())
    with ct.usage_context(tenant_id="acme"):
        assert "__interrupt__" in agent.invoke(*question())
        agent.invoke(graph_types.Command(resume="Yes"), question()[1])
    model.assert_billed(recorder)
    assert failed(recorder) == []
    tool_spans = [span.attributes for span in named(recorder, "tool_execution")]
    assert [(each.get("paused"), each.get("status")) for each in tool_spans] == [
        (True, None),
        (None, "success"),
    ]


@pytest.mark.parametrize("only", [None, ["langchain"]])
def test_a_cache_hit_is_free(model, recorder, only):
    ct.uninstrument()
    ct.instrument(only=only)
    cached = chat(model, cache=subjects.package("langchain_core.caches").InMemoryCache())
    with ct.usage_context(tenant_id="acme"):
        for _ in range(3):
            cached.invoke(prompt("acme"))
    model.assert_billed(recorder)
    assert paths(recorder) == ["llm_call"]


@pytest.mark.parametrize("way", ["invoke", "astream"])
def test_a_model_that_no_other_layer_sees_is_billed_from_its_message(model, recorder, way):
    ct.uninstrument()
    ct.instrument(only=["langchain"])
    model.reply = Reply(cache_read=300, reasoning=20)
    tool = tools.tool(weather)
    for_both_tenants(ways_to_run(agents.create_agent(chat(model, stream_usage=True), [tool]))[way])
    model.assert_billed(recorder)
    assert paths(recorder, "acme") == AGENT
    assert {(row.provider, row.tokens.cache_read, row.tokens.reasoning) for row in recorder.usage} == {
        ("openai", 300, 20)
    }


def test_a_bare_model_makes_no_turn_and_leaves_nothing_current(model, recorder):
    with ct.usage_context(tenant_id="acme"):
        for _ in chat(model).stream(prompt("acme")):
            with ct.span("consumer"):
                pass
        chat(model).batch([prompt("acme")] * 2)
        chat(model).generate([[subjects.package("langchain_core.messages").HumanMessage(prompt("acme"))]] * 2)
        list(chat(model).stream_events(prompt("acme"), version="v3"))
    model.assert_billed(recorder)
    assert set(paths(recorder)) == {"llm_call", "consumer"}
    assert len(named(recorder, "llm_call")) == 6


@pytest.mark.parametrize("way", ["invoke", "stream", "batch", "ainvoke"])
def test_a_chain_holds_its_retrieval_and_its_call(model, recorder, way):
    class Library(subjects.package("langchain_core.retrievers").BaseRetriever):
        def _get_relevant_documents(self, query):
            with ct.span("search"):
                return [subjects.package("langchain_core.documents").Document(query)]

    chain = Library() | (lambda documents: documents[0].page_content) | chat(model)
    with ct.usage_context(tenant_id="acme"):
        result = getattr(chain, way)([prompt("acme")] if way == "batch" else prompt("acme"))
        asyncio.run(result) if way == "ainvoke" else list(result)
    model.assert_billed(recorder)
    assert paths(recorder) == ["agent_turn > memory_retrieval > search", "agent_turn > llm_call"]
    assert recorder.one("memory_retrieval").attributes["result_count"] == 1


def graph_of(node, **options):
    return graphs.StateGraph(dict).add_node("work", node, **options).add_edge(graphs.START, "work").compile()


def test_a_block_inside_a_node_covers_the_chain_that_it_calls(model, recorder):
    def work(state):
        with ct.usage_context(tenant_id="globex"), ct.span("mine"):
            (runnables.RunnableLambda(prompt) | chat(model)).invoke("globex")
        return state

    with ct.usage_context(tenant_id="acme"):
        graph_of(work).invoke({})
    model.assert_billed(recorder)
    assert paths(recorder) == ["agent_turn > node work > mine > llm_call"]


def test_a_config_takes_the_run_to_a_plain_thread(model, recorder):
    def work(state, config):
        thread = threading.Thread(target=chat(model).invoke, args=(prompt("acme"), config))
        thread.start()
        thread.join()
        return state

    with ct.usage_context(tenant_id="acme"):
        graph_of(work).invoke({})
    model.assert_billed(recorder)
    assert paths(recorder) == ["agent_turn > node work > llm_call"]


@pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "astream"])
def test_a_streaming_endpoint_keeps_its_tenant_and_the_waterfall(model, recorder, way):
    agent = agent_on(model)

    def endpoint(tenant):
        with ct.usage_context(tenant_id=tenant):
            yield from getattr(agent, way)(*question(tenant))

    async def async_endpoint(tenant):
        with ct.usage_context(tenant_id=tenant):
            if way == "ainvoke":
                yield await agent.ainvoke(*question(tenant))
            else:
                async for update in agent.astream(*question(tenant)):
                    yield update

    async def serve():
        for tenant in TENANTS:
            async for _ in async_endpoint(tenant):
                assert not ct.current_span().trace_number

    if way.startswith("a"):
        asyncio.run(serve())
    else:
        for _ in zip_longest(*map(endpoint, TENANTS)):
            assert not ct.current_span().trace_number
    model.assert_billed(recorder)
    assert [paths(recorder, tenant) for tenant in TENANTS] == [AGENT, AGENT]


def test_a_run_is_part_of_the_application_s_own_turn(model, recorder):
    with ct.agent_turn(session_id="mine", tenant_id="acme"):
        agent_on(model).invoke(*question())
    model.assert_billed(recorder)
    assert paths(recorder) == [path.replace("agent_turn", "agent_turn > chain LangGraph") for path in AGENT]
    assert {row.session_id for row in recorder.usage} == {"mine"}


def test_a_stream_that_is_dropped_ends_its_turn(model, recorder):
    updates = agent_on(model).stream(*question())
    next(updates)
    updates.close()
    assert (paths(recorder), failed(recorder)) == (AGENT[:1], [])


@pytest.mark.parametrize("way", ["invoke", "astream"])
def test_a_budget_stops_a_runaway_agent_through_its_retry_middleware(model, recorder, way):
    model.never_stops = True
    agent = agent_on(model, middleware=[middleware.ModelRetryMiddleware(initial_delay=600, max_delay=600)])
    with ct.budget(usd=0.008), pytest.raises(ct.BudgetExceeded):
        for_both_tenants(ways_to_run(agent)[way])
    model.assert_billed(recorder)
    assert 3 <= len(model.served) <= 4


def test_no_retry_loop_goes_around_a_spent_budget(model):
    tries = []

    def work(state):
        tries.append(1)
        return chat(model).invoke("Hello")

    for runnable in (
        graph_of(work, retry_policy=graph_types.RetryPolicy(retry_on=Exception)),
        runnables.RunnableLambda(work).with_retry(),
    ):
        with ct.budget(usd=0), pytest.raises(ct.BudgetExceeded):
            runnable.invoke({})
    assert (len(tries), model.requests) == (2, [])


def test_content_is_recorded_on_request(model, recorder):
    ct.configure(backend=recorder, capture_content=True)
    agent_on(model).invoke(*question())
    [tool] = named(recorder, "tool_execution")
    assert SECRET in str(tool.attributes["arguments"])
    assert tool.attributes["result"] == f"Sunny in {SECRET}"


def test_uninstrument_undoes_it(model, recorder):
    agent = agent_on(model)
    ct.uninstrument()
    agent.invoke(*question())
    assert (paths(recorder), recorder.usage) == (["look up"], [])


def test_a_completion_model_s_batch_is_one_request(recorder):
    class Legacy(subjects.package("langchain_core.language_models").BaseLLM):
        _llm_type = "legacy"

        def _generate(self, prompts, stop=None, run_manager=None, **_):
            outputs = subjects.package("langchain_core.outputs")
            usage = {"token_usage": {"prompt_tokens": 30, "completion_tokens": 3}}
            return outputs.LLMResult(generations=[[outputs.Generation(text="Yes")]] * 3, llm_output=usage)

    ct.instrument()
    Legacy().batch(["a", "b", "c"])
    assert paths(recorder) == ["llm_call"]
    assert [row.tokens[:2] for row in recorder.usage] == [(30, 3)]


def test_tasks_and_subgraphs_are_nodes_once_each(model, recorder):
    functional = subjects.package("langgraph.func")
    subgraph = graph_of(
        runnables.RunnableLambda(lambda state: chat(model).invoke("Hi") and state, name="work")
    )

    @functional.task
    def research(state):
        return subgraph.invoke(state)

    @functional.entrypoint()
    def flow(state):
        return research(state).result()

    flow.invoke({})
    assert paths(recorder) == ["agent_turn > node flow > node research > node work > llm_call"]


@pytest.mark.parametrize("kind", ["chat", "completion"])
@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_spent_budget_stops_only_what_the_cache_cannot_answer(model, kind, way):
    fakes = subjects.package("langchain_core.language_models")
    fake = fakes.FakeListChatModel if kind == "chat" else fakes.FakeListLLM
    cached = fake(responses=["Yes"], cache=subjects.package("langchain_core.caches").InMemoryCache())

    def ask(subject, text):
        return subject.invoke(text) if way == "invoke" else asyncio.run(subject.ainvoke(text))

    ask(cached, "old")
    with ct.budget(usd=0):
        assert "Yes" in str(ask(cached, "old"))
        for subject in (cached, fake(responses=["Yes"])):
            with pytest.raises(ct.BudgetExceeded):
                ask(subject, "new")


@pytest.mark.parametrize("way", ["invoke", "astream"])
def test_a_model_that_no_other_layer_sees_shows_its_refusal(model, recorder, way):
    ct.uninstrument()
    ct.instrument(only=["langchain"])
    model.reply = Reply(status=400)
    with pytest.raises(subjects.package("openai").BadRequestError):
        for_both_tenants(ways_to_run(agent_on(model))[way])
    assert (failed(recorder).count("llm_call"), recorder.usage) == (2, [])


@pytest.mark.parametrize("fault", ["parser", "function", "update", "retriever"])
def test_an_error_in_any_part_of_a_run_quotes_nothing(model, recorder, fault):
    class Library(subjects.package("langchain_core.retrievers").BaseRetriever):
        def _get_relevant_documents(self, query):
            raise LookupError(f"Nothing matches {query}")

    model.reply, graph = Reply(text=SECRET), graphs.StateGraph(graphs.MessagesState)
    runnable, given = {
        "parser": (chat(model) | subjects.package("langchain_core.output_parsers").JsonOutputParser(), "Hi"),
        "function": (runnables.RunnableLambda(lambda text: int(text)), SECRET),
        "update": (graph.add_node("work", lambda _: SECRET).set_entry_point("work").compile(), question()[0]),
        "retriever": (Library(), SECRET),
    }[fault]
    with pytest.raises(Exception, match=SECRET):
        runnable.invoke(given)
    assert failed(recorder) and SECRET not in repr(recorder.spans)


@pytest.mark.parametrize("way", ["batch", "abatch"])
def test_each_run_of_a_batch_has_its_own_session(model, recorder, way):
    configs = [question(tenant)[1] for tenant in TENANTS]
    for runnable in (chat(model) | str, chat(model).with_retry(), chat(model).with_fallbacks([chat(model)])):
        done = getattr(runnable, way)(list(map(prompt, TENANTS)), configs)
        if way == "abatch":
            asyncio.run(done)
    assert ct.flush()
    rows = sorted((row.session_id, row.tokens.input) for row in recorder.usage)
    assert rows == sorted((f"chat-{tenant}", tokens) for tenant, tokens, _ in model.served)


def completion_model(model):
    """Sends one request for a batch, and reports no counts."""
    outputs = subjects.package("langchain_core.outputs")
    client = subjects.package("openai").OpenAI(base_url=f"{model.url}/v1", api_key="test")

    class Legacy(subjects.package("langchain_core.language_models").BaseLLM):
        _llm_type = "legacy"

        def _generate(self, prompts, stop=None, run_manager=None, **_):
            client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": prompts[0]}])
            return outputs.LLMResult(generations=[[outputs.Generation(text="Yes")] for _ in prompts])

    return Legacy()


def test_a_completion_model_s_async_batch_is_one_row(model, recorder):
    async def run(tenant):
        await completion_model(model).abatch([prompt(tenant)] * 3)

    for_both_tenants(run)
    model.assert_billed(recorder)
    assert len(recorder.usage) == 2


def wrapper_of(inner):
    """A model that asks ``inner`` twice, and whose stream begins before that."""
    outputs, messages = (subjects.package(f"langchain_core.{name}") for name in ("outputs", "messages"))

    class Wrapper(subjects.package("langchain_core.language_models").BaseChatModel):
        _llm_type = "wrapper"

        def _generate(self, asked, *_, **__):
            inner.invoke(asked)
            return outputs.ChatResult(generations=[outputs.ChatGeneration(message=inner.invoke(asked))])

        def _stream(self, asked, *_, **__):
            yield outputs.ChatGenerationChunk(message=messages.AIMessageChunk("One moment."))
            yield outputs.ChatGenerationChunk(
                message=messages.AIMessageChunk(self._generate(asked).generations[0].text)
            )

    return Wrapper()


def test_a_model_that_yields_before_its_requests_has_no_row_of_its_own(model, recorder):
    wrapper = wrapper_of(chat(model))

    async def read(tenant):
        assert [chunk async for chunk in wrapper.astream(prompt(tenant))]

    for_both_tenants(lambda tenant: list(wrapper.stream(prompt(tenant))))
    for_both_tenants(read)
    model.assert_billed(recorder)
    assert len(recorder.usage) == 8


def test_a_message_with_no_id_that_is_recorded_afterwards_is_one_row(model, recorder):
    with ct.usage_context(tenant_id="acme"):
        message = chat(model).invoke(prompt("acme"))
        del message.response_metadata["id"]  # as from Gemini and Bedrock
        with ct.llm_call("openai", MODEL) as call:
            call.record(message)
    model.assert_billed(recorder)
