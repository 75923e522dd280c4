"""What instrumentation adds to an agent's turn: a model call, a tool, and a model call.

The agents use each framework's own OpenAI model, on a transport that answers from memory. A side's cost is
the CPU time of its turns and of their delivery, less that of the same turns with no instrumentation.
"""

import asyncio
import gc
import itertools
import json
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext

import agents
import httpx2
import openai
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

import cortex_telemetry as ct
from tests.support.agent_models import ARGUMENTS, TOOL, responses_events
from tests.support.processes import ROOT
from tests.support.providers import Reply, chat_body

TURNS, ROUNDS = 50, 15
MODEL, QUESTION, ANSWER = "gpt-4o-mini", "What is the weather in Oslo?", Reply().text
numbers = itertools.count()


class Counting(ct.Backend, SpanExporter):
    spans = rows = 0

    def write_spans(self, spans):
        self.spans += len(spans)

    def write_usage(self, rows):
        self.rows += sum(row.tokens.input == 1000 for row in rows)

    def export(self, spans):
        self.write_spans(spans)
        return SpanExportResult.SUCCESS


def weather(city: str) -> str:
    """The weather in a city."""
    return "Sunny"


def answer(request):
    asked = json.loads(request.content)
    reply = Reply(tool_call=None if b"Sunny" in request.content else (TOOL, ARGUMENTS))
    if request.url.path.endswith("/responses"):
        return httpx2.Response(200, json=responses_events(reply, next(numbers), asked)[-1]["response"])
    return httpx2.Response(200, json=chat_body(reply, MODEL, next(numbers)))


def langgraph_turns():
    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    agent = create_agent(ChatOpenAI(model=MODEL, api_key="test", http_client=client), [tool(weather)])

    def run():
        for _ in range(TURNS):
            assert agent.invoke({"messages": [("user", QUESTION)]})["messages"][-1].content == ANSWER

    return run


def agents_sdk_turns():
    agents.set_trace_processors([])
    client = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    model = agents.OpenAIResponsesModel(MODEL, openai.AsyncOpenAI(api_key="test", http_client=client))
    agent = agents.Agent("helper", model=model, tools=[agents.function_tool(weather)])

    async def run():
        for _ in range(TURNS):
            assert (await agents.Runner.run(agent, QUESTION)).final_output == ANSWER

    return lambda: asyncio.run(run())


# The goal for both is 5. Billing a turn's two requests alone takes most of that allowance, or more, so these
# floors only guard against getting slower.
@pytest.mark.parametrize(
    ("name", "make_turns", "instrumentor", "our_spans", "floor"),
    [
        ("a LangGraph turn", langgraph_turns, LangChainInstrumentor(), 7, 2.5),
        ("an Agents SDK turn", agents_sdk_turns, OpenAIAgentsInstrumentor(), 5, 1.3),
    ],
    ids=["langgraph", "openai-agents"],
)
def test_what_a_turn_costs(report, name, make_turns, instrumentor, our_spans, floor):
    turns, ours, theirs, provider = make_turns(), Counting(), Counting(), TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(theirs))
    ct.configure(backend=ours)

    @contextmanager
    def with_ours():
        ct.instrument()
        yield
        ct.uninstrument()

    @contextmanager
    def with_openinference():
        instrumentor.instrument(tracer_provider=provider)
        yield
        instrumentor.uninstrument()
        agents.set_trace_processors([])

    def cost(installed):
        with installed():
            gc.collect()  # Each side pays for its own garbage.
            started = time.process_time()
            turns()
            ct.flush()
            provider.force_flush()
            return (time.process_time() - started) / TURNS * 1e9

    rounds = [
        [cost(side) for side in (with_ours, nullcontext, with_openinference)] for _ in range(ROUNDS + 1)
    ][1:]
    ct.shutdown()
    provider.shutdown()
    total = TURNS * (ROUNDS + 1)
    assert (ours.spans, ours.rows) == (our_spans * total, 2 * total)
    assert theirs.spans >= ours.spans
    added, added_by_peer = (statistics.median(each[side] - each[1] for each in rounds) for side in (0, 2))
    bare = statistics.median(each[1] for each in rounds) / 1e6
    against = f"OpenInference with the OpenTelemetry SDK; the bare turn takes {bare:.1f} ms"
    report(f"what we add to {name}", added, added_by_peer, floor=floor, against=against)


def test_instrument_with_nothing_to_hook(report):
    script = (
        "import time, cortex_telemetry as ct; ct.configure(backend=ct.Backend())\n"
        "started = time.thread_time(); ct.instrument(); print(time.thread_time() - started)"
    )
    runs = [float(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)) for _ in range(5)]
    report("instrument() with nothing to hook", min(runs) * 1e9, 5e6, floor=1, against="the limit")
