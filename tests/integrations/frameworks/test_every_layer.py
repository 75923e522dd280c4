"""A framework over LiteLLM over a provider's SDK, with the bridge and OpenInference on each layer."""

import contextlib

import pytest

import cortex_telemetry as ct
from tests.integrations.frameworks import test_langchain, test_openai_agents
from tests.support import subjects
from tests.support.agent_models import paths, prompt
from tests.support.bridge import installed_bridge
from tests.support.frameworks import MODEL, TENANTS, failed, for_both_tenants, named

ChatLiteLLM = subjects.package("langchain_litellm").ChatLiteLLM
LitellmModel = subjects.package("agents.extensions.models.litellm_model").LitellmModel
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydantic", "ignore::DeprecationWarning")
INSTRUMENTORS = {
    "openai": "OpenAIInstrumentor",
    "langchain": "LangChainInstrumentor",
    "openai_agents": "OpenAIAgentsInstrumentor",
}


@pytest.fixture(scope="module", autouse=True)
def openinference_on_the_bridge():
    test_openai_agents.agents.set_trace_processors([])
    with installed_bridge() as provider, contextlib.ExitStack() as undo:
        for library, name in INSTRUMENTORS.items():
            instrumentor = getattr(subjects.package(f"openinference.instrumentation.{library}"), name)()
            instrumentor.instrument(tracer_provider=provider)
            undo.callback(instrumentor.uninstrument)
        yield


def chat(model, **options):
    return ChatLiteLLM(model=f"openai/{MODEL}", api_base=f"{model.url}/v1", api_key="test", **options)


def broken(city: str) -> str:
    with ct.span("look up"):
        pass
    raise test_langchain.tools.ToolException(city)


def assert_one_of_each(model, recorder):
    model.assert_billed(recorder)
    by_id = {span.span_id: span for span in recorder.spans}

    def above(span_id):
        return [] if span_id is None else [by_id[span_id], *above(by_id[span_id].parent_id)]

    for row in recorder.usage:
        [turn] = [span for span in above(row.span_id) if span.name == "agent_turn"]
        assert turn.attributes["tenant_id"] == row.context["tenant_id"]
        assert row.session_id == f"chat-{row.context['tenant_id']}"
    assert [turn.attributes["llm_calls"] for turn in named(recorder, "agent_turn")] == [2, 2]
    assert len(named(recorder, "tool_execution")) == 2
    for tenant in TENANTS:
        assert any("tool_execution" in path and path.endswith("look up") for path in paths(recorder, tenant))


@pytest.mark.parametrize("function", [test_langchain.weather, broken])
@pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "astream"])
def test_langchain_over_litellm(model, recorder, way, function):
    make_tool = test_langchain.tools.StructuredTool.from_function
    tool = make_tool(function, name="weather", description="The weather.", handle_tool_error=True)
    for_both_tenants(test_langchain.ways_to_run(test_langchain.agents.create_agent(chat(model), [tool]))[way])
    assert_one_of_each(model, recorder)
    assert ("tool_execution" in failed(recorder)) is (function is broken)


@pytest.mark.parametrize("way", ["run", "run_sync", "run_streamed"])
def test_the_agents_sdk_over_litellm(model, recorder, way):
    def agent():
        lite = LitellmModel(f"openai/{MODEL}", f"{model.url}/v1", "test")
        return test_openai_agents.agents.Agent("helper", model=lite, tools=[test_openai_agents.tool_of()])

    for_both_tenants(test_openai_agents.ways_to_run(agent)[way])
    assert_one_of_each(model, recorder)


@pytest.mark.parametrize("owner", ["langchain", "litellm"])
def test_a_cache_hit_is_free_in_every_layer(model, recorder, monkeypatch, owner):
    litellm, caches = subjects.package("litellm"), subjects.package("langchain_core.caches")
    monkeypatch.setattr(litellm, "cache", litellm.Cache() if owner == "litellm" else None)
    cached = chat(model, cache=caches.InMemoryCache() if owner == "langchain" else None)
    with ct.usage_context(tenant_id="acme"):
        for _ in range(3):
            cached.invoke(prompt("acme"))
    assert len(model.served) == 1
    model.assert_billed(recorder)


def test_a_budget_comes_through_every_layer_as_itself(model, recorder):
    model.never_stops = True
    agent = test_langchain.agents.create_agent(
        chat(model), [test_langchain.tools.tool(test_langchain.weather)]
    )
    with ct.usage_context(tenant_id="acme"), ct.budget(usd=0.008), pytest.raises(ct.BudgetExceeded):
        agent.invoke(*test_langchain.question())
    assert len(model.served) == 3
    model.assert_billed(recorder)


def test_spans_for_a_wrapper_and_for_each_prompt_of_a_batch_add_no_row(model, recorder):
    with ct.usage_context(tenant_id="acme"):
        test_langchain.wrapper_of(test_langchain.chat(model)).invoke(prompt("acme"))
        test_langchain.completion_model(model).batch([prompt("acme")] * 3)
    model.assert_billed(recorder)
    assert len(recorder.usage) == 3
