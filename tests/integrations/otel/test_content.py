"""Where a tool's arguments get to, in the spans of real instrumentation."""

import asyncio
import contextlib

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.clients import plain_client
from tests.support.providers import MockProvider, Reply
from tests.support.recording import Recorder

httpx2 = subjects.package("httpx2")
trace = subjects.package("opentelemetry.trace")
pydantic_ai = subjects.package("pydantic_ai")
capabilities = subjects.package("pydantic_ai.capabilities")
OpenAIChatModel = subjects.package("pydantic_ai.models.openai").OpenAIChatModel
OpenAIProvider = subjects.package("pydantic_ai.providers.openai").OpenAIProvider
HTTPX2ClientInstrumentor = subjects.package("opentelemetry.instrumentation.httpx").HTTPX2ClientInstrumentor

SECRET = "violet-otter"


@pytest.fixture
def mock():
    with MockProvider() as provider:
        provider.reply = Reply(text=SECRET)
        yield provider


@pytest.fixture(params=[False, True], ids=["default", "captured"])
def spans(request):
    """Finds a span by name, after a check that the secret was recorded only if that was asked for."""
    recorder = Recorder()
    ct.configure(backend=recorder, capture_content=request.param)

    def named(name):
        ct.flush()
        assert (SECRET in repr(recorder.spans)) is request.param
        return next(span for span in recorder.spans if span.name.startswith(name))

    return named


def run_agent(mock, tool, *added, **options):
    async def run():
        async with plain_client("openai", mock, asynchronous=True) as client:
            agent = pydantic_ai.Agent(
                OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client)),
                tools=[tool],
                capabilities=[capabilities.Instrumentation(), *added],
            )
            await agent.run(SECRET, **options)

    mock.script(Reply(tool_call=(tool.__name__, {"animal": SECRET})))
    asyncio.run(run())


def echo(animal: str):
    return animal


def test_a_runs_metadata_is_content(spans, mock):
    run_agent(mock, echo, metadata={"question": SECRET})
    assert spans("invoke_agent").attributes["model_name"] == "gpt-4o"


def test_a_workspaces_commands_and_paths_are_content(spans, mock, tmp_path):
    async def work(run: pydantic_ai.RunContext, animal: str):
        await run.workspace.run(["echo", animal])
        await run.workspace.run(f"echo {animal}", shell=True)
        await run.workspace.write_bytes(animal, b"abc")

    run_agent(mock, work, capabilities.LocalWorkspace(tmp_path))
    assert spans("workspace run").attributes["process.exit.code"] == 0
    assert spans("workspace write").attributes["file.size"] == 3


def test_text_in_a_capabilitys_own_namespace_is_content(spans, mock, tracer):
    class Guard(capabilities.AbstractCapability):
        telemetry_namespace = "guard"

        async def before_tool_execute(self, run, *, args, **_):
            run.instrumentation.annotate_tool_call({"guard.status": "ok"}, content={"guard.text": str(args)})
            run.instrumentation.record_decision("allow", content={"guard.text": str(args)})
            return args

    tracer.start_span("elsewhere", attributes={"guard.text": "kept"}).end()
    run_agent(mock, echo, Guard())
    assert spans("execute_tool").attributes["guard.status"] == "ok"
    assert spans("elsewhere").attributes["guard.text"] == "kept"


def test_the_applications_keys_stay_on_pydantic_ais_spans(spans, mock):
    def label(animal: str):
        trace.get_current_span().set_attributes({"customer": "ada", "app.plan": "pro"})
        ct.current_span().set("shop.region", "eu")

    run_agent(mock, label)
    own = {"customer": "ada", "app.plan": "pro", "shop.region": "eu"}
    assert own.items() <= spans("execute_tool").attributes.items()
    assert spans("chat").attributes["server.address"] == "127.0.0.1"


@pytest.mark.parametrize("whose", ["pydantic-ai's", "ours"])
def test_the_path_that_a_tool_asks_for_is_content(spans, mock, whose):
    def fetch(animal: str):
        httpx2.get(f"{mock.url}/wiki/{animal}", verify=False)

    HTTPX2ClientInstrumentor().instrument()
    try:
        httpx2.post(f"{mock.url}/v1/embeddings", json={}, verify=False)
        if whose == "ours":
            with ct.tool_execution("fetch"):
                fetch(SECRET)
        else:
            run_agent(mock, fetch)
    finally:
        HTTPX2ClientInstrumentor().uninstrument()
    assert spans("GET").attributes["http.url"].startswith(mock.url)
    assert spans("POST").attributes["http.url"] == f"{mock.url}/v1/embeddings"


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("used", [False, True], ids=["block", "use_span"])
def test_a_tools_error_is_content_on_the_spans_inside_and_around_it(spans, mock, tracer, used, wrapped):
    def block(name):
        return trace.use_span(tracer.start_span(name), True) if used else tracer.start_as_current_span(name)

    def refuse(animal: str):
        with block("inside"):
            raise LookupError(f"No {animal} here")

    with contextlib.suppress(LookupError), ct.span("ours"), block("around"):
        try:
            run_agent(mock, refuse)
        except LookupError as error:
            if wrapped:
                raise KeyError(f"The run failed: {error}") from None
            raise
    for span in spans("inside"), spans("around"), spans("ours"):
        assert span.status == "error" and span.events[0].attributes["exception.type"].endswith("Error")


def test_an_error_whose_causes_form_a_loop_is_recorded_whole(recorder, tracer):
    first, second = ValueError("first"), ValueError("second")
    first.__cause__, second.__cause__ = second, first
    with contextlib.suppress(ValueError), tracer.start_as_current_span("work"):
        raise first
    ct.flush()
    assert recorder.one("work").events[0].attributes["exception.message"] == "first"
