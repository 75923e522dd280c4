"""What instrumentation adds to an agent's turn: a model call, a tool, and a model call.

The agents use each framework's own OpenAI model, on a transport that answers from memory. A side's cost is
the CPU of its turns and of their delivery, less that of the same turns with no instrumentation.
"""

import asyncio
import itertools
import json
from functools import partial
from importlib import import_module

import cortex_telemetry as ct
from benchmarks.harness import add, row
from benchmarks.openai_calls import OPENINFERENCE
from benchmarks.sides import STORE, Tracer
from tests.support.processes import run_python

MODEL, QUESTION, ANSWER = "gpt-4o-mini", "What is the weather in Oslo?", "It is sunny."


def weather(city: str) -> str:
    """The weather in a city."""
    return "Sunny"


def transport():
    import httpx2

    from tests.support.agent_models import ARGUMENTS, TOOL, responses_events
    from tests.support.providers import Reply, chat_body

    numbers = itertools.count()

    def answer(request):
        reply = Reply(ANSWER, tool_call=None if b"Sunny" in request.content else (TOOL, ARGUMENTS))
        if request.url.path.endswith("/responses"):
            events = responses_events(reply, next(numbers), json.loads(request.content))
            return httpx2.Response(200, json=events[-1]["response"])
        return httpx2.Response(200, json=chat_body(reply, MODEL, next(numbers)))

    return httpx2.MockTransport(answer)


def langgraph_turns(count):
    """What makes the turns, and what finishes the peer's ``uninstrument``."""
    import httpx2
    from langchain.agents import create_agent
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL, api_key="test", http_client=httpx2.Client(transport=transport()))
    agent = create_agent(model, [tool(weather)])

    def work():
        for _ in range(count):
            assert agent.invoke({"messages": [("user", QUESTION)]})["messages"][-1].content == ANSWER

    return work, lambda: None


def agents_sdk_turns(count):
    import agents
    import httpx2
    import openai

    agents.set_trace_processors([])
    client = openai.AsyncOpenAI(api_key="test", http_client=httpx2.AsyncClient(transport=transport()))
    model = agents.OpenAIResponsesModel(MODEL, client)
    agent = agents.Agent("helper", model=model, tools=[agents.function_tool(weather)])

    async def work():
        for _ in range(count):
            assert (await agents.Runner.run(agent, QUESTION)).final_output == ANSWER

    return lambda: asyncio.run(work()), lambda: agents.set_trace_processors([])


def added_to_turns(make_turns, instrumentor, spans, side, count):
    work, reset = make_turns(count)
    with Tracer(side, STORE) as tracer:
        if tracer.ours:
            turn_on, turn_off = ct.instrument, ct.uninstrument
        else:
            module, name = instrumentor.split(".")
            peer = getattr(import_module(f"openinference.instrumentation.{module}"), name)()
            turn_on, turn_off = partial(peer.instrument, tracer_provider=tracer.provider), peer.uninstrument
        for done in itertools.count(1):
            turn_on()
            cost = tracer.cost(work, count * spans[not tracer.ours])
            turn_off()
            reset()
            assert not tracer.ours or ct.Lens("lens.db").cost().total.calls == 2 * count * done
            yield cost - tracer.cost(work, 0)


# By row: its turns, the peer's instrumentor, and the spans in a turn from us and from the peer.
for name, (make_turns, instrumentor, spans) in {
    "a LangGraph turn": (langgraph_turns, "langchain.LangChainInstrumentor", (7, 7)),
    "an Agents SDK turn": (agents_sdk_turns, "openai_agents.OpenAIAgentsInstrumentor", (5, 8)),
}.items():
    load = partial(added_to_turns, make_turns, instrumentor, spans)
    add(f"what instrument adds to {name}", load, OPENINFERENCE, count=25, floor=5, seconds=8)


@row("instrument() with nothing to hook", limit=0.005)
def first_call(*_):
    script = (
        "import time, cortex_telemetry as ct; ct.configure(backend=ct.Backend())\n"
        "started = time.thread_time(); ct.instrument(); print(time.thread_time() - started)"
    )
    while True:
        yield float(run_python("-c", script, cwd=".").stdout)
