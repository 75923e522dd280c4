import asyncio

import pytest

import cortex_telemetry as ct
from cortex_telemetry.integrations.frameworks import openai_agents as adapter
from tests.support import subjects
from tests.support.agent_models import SECRET, paths, prompt
from tests.support.frameworks import MODEL, TENANTS, failed, for_both_tenants, named
from tests.support.providers import Reply

agents = subjects.package("agents")
openai = subjects.package("openai")

AGENT = [
    "agent_turn > agent helper > llm_call",
    "agent_turn > agent helper > tool_execution > look up",
    "agent_turn > agent helper > llm_call",
]


@pytest.fixture(autouse=True)
def nothing_goes_to_openai_and_no_step_is_left():
    agents.set_trace_processors([])
    yield
    agents.set_tracing_disabled(False)
    assert adapter._steps == {}


def weather(city: str) -> str:
    with ct.span("look up"):
        return f"Sunny in {city}"


def tool_of(function=weather, **options):
    return agents.function_tool(function, name_override="weather", **options)


def agent_on(model, tools=None, api="OpenAIResponsesModel", name="helper", **options):
    client = openai.AsyncOpenAI(base_url=f"{model.url}/v1", api_key="test")
    tools = [tool_of()] if tools is None else tools
    return agents.Agent(name, model=getattr(agents, api)(MODEL, client), tools=tools, **options)


def ways_to_run(make_agent, **config):
    def options(tenant):
        return {"run_config": agents.RunConfig(group_id=f"chat-{tenant}", **config), "max_turns": 50}

    async def run(tenant):
        return await agents.Runner.run(make_agent(), prompt(tenant), **options(tenant))

    def run_sync(tenant):
        try:
            agents.Runner.run_sync(make_agent(), prompt(tenant), **options(tenant))
        finally:
            asyncio.get_event_loop_policy().get_event_loop().close()

    async def run_streamed(tenant):
        async for _ in agents.Runner.run_streamed(
            make_agent(), prompt(tenant), **options(tenant)
        ).stream_events():
            assert not ct.current_span().trace_number

    return {way.__name__: way for way in (run, run_sync, run_streamed)}


def run_as_acme(agent):
    with ct.usage_context(tenant_id="acme"):
        return asyncio.run(ways_to_run(lambda: agent)["run"]("acme"))


@pytest.mark.parametrize("only", [None, ["openai-agents"]])
@pytest.mark.parametrize("api", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
@pytest.mark.parametrize("way", ways_to_run(None))
def test_a_run_is_a_turn_for_each_of_two_tenants(model, recorder, way, api, only):
    ct.uninstrument()
    ct.instrument(only=only)
    settings = agents.ModelSettings(include_usage=True if only else None)
    for_both_tenants(ways_to_run(lambda: agent_on(model, api=api, model_settings=settings))[way])
    model.assert_billed(recorder)
    assert [paths(recorder, tenant) for tenant in TENANTS] == [AGENT, AGENT]
    assert all(row.session_id == f"chat-{row.context['tenant_id']}" for row in recorder.usage)
    assert {span.attributes["model"] for span in named(recorder, "agent_turn")} == {MODEL}
    assert {row.model for row in recorder.usage} == {MODEL}


@pytest.mark.parametrize("config", [{}, {"tracing_disabled": True}, {"trace_include_sensitive_data": False}])
def test_the_sdk_s_own_tracing_can_be_off(model, recorder, config):
    agents.set_tracing_disabled(not config)
    for_both_tenants(ways_to_run(lambda: agent_on(model), **config)["run_streamed"])
    model.assert_billed(recorder)
    assert paths(recorder, "acme") == AGENT


@pytest.mark.parametrize("way", ["run", "run_streamed"])
def test_a_failing_tool_fails_only_its_span_and_quotes_nothing(model, recorder, way):
    def broken(city: str) -> str:
        raise LookupError(f"No weather for {city}")

    for_both_tenants(ways_to_run(lambda: agent_on(model, [tool_of(broken)]))[way])
    model.assert_billed(recorder)
    assert failed(recorder) == ["tool_execution"] * 2
    assert named(recorder, "tool_execution")[0].attributes["error.type"] == "LookupError"


def test_a_tool_s_error_that_ends_the_run_quotes_nothing(model, recorder):
    def broken(city: str) -> str:
        raise LookupError(f"No weather for {city}")

    with pytest.raises(agents.UserError):
        run_as_acme(agent_on(model, [tool_of(broken, failure_error_function=None)]))
    model.assert_billed(recorder)
    assert {"agent_turn", "tool_execution"} <= set(failed(recorder))


@pytest.mark.parametrize(("decision", "status"), [("approve", "success"), ("reject", "rejected")])
def test_a_pause_for_a_human_is_no_error(model, recorder, decision, status):
    agent = agent_on(model, [tool_of(needs_approval=True)])

    async def converse():
        paused = await agents.Runner.run(agent, prompt("acme"))
        state = paused.to_state()
        getattr(state, decision)(paused.interruptions[0])
        await agents.Runner.run(agent, state)

    with ct.usage_context(tenant_id="acme"):
        asyncio.run(converse())
    model.assert_billed(recorder)
    assert failed(recorder) == []
    assert [span.attributes.get("paused") for span in named(recorder, "agent_turn")] == [True, None]
    statuses = [span.attributes.get("status") for span in named(recorder, "tool_execution")]
    assert list(filter(None, statuses)) in ([status], [] if decision == "reject" else [status])


def test_a_handoff_delegates_the_rest_of_the_turn(model, recorder):
    expert = agents.handoff(agent_on(model, [], name="expert"), tool_name_override="weather")
    run_as_acme(agent_on(model, [], handoffs=[expert]))
    model.assert_billed(recorder)
    assert paths(recorder) == [
        AGENT[0],
        "agent_turn > agent helper > handoff",
        "agent_turn > delegation > llm_call",
    ]
    assert (
        recorder.one("handoff").attributes["to_agent"]
        == recorder.one("delegation").attributes["agent"]
        == "expert"
    )


def test_an_agent_inside_a_tool_is_a_delegation(model, recorder):
    async def asking(city: str) -> str:
        return (await agents.Runner.run(agent_on(model, [], name="expert"), prompt("acme"))).final_output

    run_as_acme(agent_on(model, [tool_of(asking)]))
    model.assert_billed(recorder)
    assert paths(recorder)[1] == "agent_turn > agent helper > tool_execution > delegation > llm_call"
    assert recorder.one("agent_turn").attributes["llm_calls"] == 3


@pytest.mark.parametrize("way", ways_to_run(None))
def test_a_budget_stops_a_runaway_agent_with_no_retry(model, recorder, way):
    model.never_stops, asked = True, []
    retry = agents.ModelRetrySettings(max_retries=3, policy=lambda context: asked.append(context) or True)
    settings = agents.ModelSettings(retry=retry)
    with ct.budget(usd=0.008), pytest.raises(ct.BudgetExceeded):
        for_both_tenants(ways_to_run(lambda: agent_on(model, model_settings=settings))[way])
    assert 3 <= len(model.served) <= 4
    assert asked == []


def test_a_budget_that_a_tool_hits_is_not_wrapped(model):
    def spending(city: str) -> str:
        with ct.llm_call("acme", "acme-1"):
            return "never"

    with ct.budget(usd=0.001), pytest.raises(ct.BudgetExceeded):
        run_as_acme(agent_on(model, [tool_of(spending, failure_error_function=None)]))


def test_a_stream_that_is_cancelled_ends_its_turn_with_no_error(model, recorder):
    model.reply = Reply(pause=0.5)

    async def cancel():
        result = agents.Runner.run_streamed(agent_on(model, []), prompt("acme"))
        async for event in result.stream_events():
            if event.type == "raw_response_event":
                result.cancel()

    asyncio.run(cancel())
    assert (paths(recorder), failed(recorder)) == (AGENT[:1], [])
    assert [bool(row.incomplete) for row in recorder.usage] == [True]


@pytest.mark.parametrize("way", ["run", "run_streamed"])
def test_a_streaming_endpoint_keeps_its_tenant_and_the_waterfall(model, recorder, way):
    async def endpoint(tenant):
        with ct.usage_context(tenant_id=tenant):
            if way == "run":
                yield await agents.Runner.run(agent_on(model), prompt(tenant))
            else:
                async for event in agents.Runner.run_streamed(
                    agent_on(model), prompt(tenant)
                ).stream_events():
                    yield event

    async def serve():
        for tenant in TENANTS:
            async for _ in endpoint(tenant):
                assert not ct.current_span().trace_number

    asyncio.run(serve())
    model.assert_billed(recorder)
    assert [paths(recorder, tenant) for tenant in TENANTS] == [AGENT, AGENT]


@pytest.mark.parametrize("way", ["run", "run_streamed"])
def test_an_error_in_a_guardrail_quotes_nothing(model, recorder, way):
    @agents.input_guardrail
    def check(context, agent, text):
        raise ValueError(f"Cannot judge {text}")

    with pytest.raises(ValueError, match=SECRET):
        for_both_tenants(ways_to_run(lambda: agent_on(model).clone(input_guardrails=[check]))[way])
    assert failed(recorder) and SECRET not in repr(recorder.spans)
