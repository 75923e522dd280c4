"""One program beside real instrumentations, run on the OpenTelemetry SDK and in each of our set-ups.

It imports the libraries once and forks for each run, since instrumentation cannot be taken off again.
It prints {group: {set-up: {scenario: its outcome, span tree and bill}}} as JSON.
"""

import asyncio
import contextlib
import gc
import io
import json
import logging
import os
import pkgutil
import sqlite3
import sys
import traceback
from importlib import import_module
from wsgiref.util import setup_testing_defaults

import agents
import boto3
import django
import fastapi
import flask
import httpx
import langchain.agents
import openai
import redis
import requests
from botocore.config import Config
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from langchain_core.caches import InMemoryCache
from langchain_openai import ChatOpenAI
from opentelemetry import trace
from opentelemetry.instrumentation.wsgi import OpenTelemetryMiddleware
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette import applications
from starlette.responses import PlainTextResponse, StreamingResponse

import cortex_telemetry as ct
from tests.support.loopback import Handler, Server
from tests.support.providers import MockProvider, Reply
from tests.support.recording import Recorder

SECRET = "violet-otter"
MESSAGES = [{"role": "user", "content": SECRET}]
PATHS = ("/work", "/stream", "/fail", "/missing")
REPLY = {"input": 10_000, "cache_read": 9000, "output": 100, "text": f"It is {SECRET}."}
tracer = trace.get_tracer("application")


def instrumentors(prefix, **names):
    return [
        getattr(import_module(f"{prefix}.instrumentation.{module}"), name) for module, name in names.items()
    ]


def work():
    tracer.start_span("work").end()
    return "done"


def chunks():
    yield work().encode()
    yield b"!"


def fail():
    raise KeyError("gone")


# Servers.

urlpatterns = [
    path("work", lambda _: HttpResponse(work())),
    path("stream", lambda _: StreamingHttpResponse(chunks())),
    path("fail", lambda _: fail()),
]


def ask_wsgi(app):
    for each in PATHS:
        environ = {"PATH_INFO": each, "wsgi.errors": io.StringIO()}
        setup_testing_defaults(environ)
        statuses = []
        try:
            body = app(environ, lambda status, *_, statuses=statuses: statuses.append(status))
            yield [chunk.decode() for chunk in body], statuses
            getattr(body, "close", int)()
        except KeyError as error:
            yield repr(error)


def ask_asgi(app):
    async def ask(each):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
            try:
                response = await client.get(each)
                return response.status_code, response.text
            except KeyError as error:
                return repr(error)

    return [asyncio.run(ask(each)) for each in PATHS]


def with_middleware(run, app):
    """Ours goes inside the instrumentation's when it is set up first, and outside when last."""
    for route, view in (
        ("/work", lambda _: PlainTextResponse(work())),
        ("/stream", lambda _: StreamingResponse(chunks())),
        ("/fail", lambda _: fail()),
    ):
        app.add_route(route, view)
    if run.order == "first":
        app.add_middleware(ct.ASGIMiddleware)
    return ct.ASGIMiddleware(app) if run.order == "last" else app


def serve_fastapi(run):
    return ask_asgi(with_middleware(run, fastapi.FastAPI()))


def serve_starlette(run):
    return ask_asgi(with_middleware(run, applications.Starlette()))


def serve_flask(run):
    app = flask.Flask("company")
    for view in (work, fail):
        app.get(f"/{view.__name__}")(view)
    app.add_url_rule("/stream", "stream", lambda: chunks())
    if run.order == "first":
        app.wsgi_app = ct.WSGIMiddleware(app.wsgi_app)
    return list(ask_wsgi(ct.WSGIMiddleware(app) if run.order == "last" else app))


def serve_django(run):
    app = get_wsgi_application()
    return list(ask_wsgi(ct.WSGIMiddleware(app) if run.order else app))


def serve_wsgi(run):
    def app(environ, start_response):
        body = {"/fail": fail, "/stream": chunks}.get(environ["PATH_INFO"], lambda: [work().encode()])()
        start_response("200 OK", [])
        return body

    app = OpenTelemetryMiddleware(ct.WSGIMiddleware(app) if run.order == "first" else app)
    return list(ask_wsgi(ct.WSGIMiddleware(app) if run.order == "last" else app))


# Clients.


def attempt(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception as error:
        return type(error).__name__


def call_http(run):
    with tracer.start_as_current_span("job"), httpx.Client(verify=False) as client:
        return [each.get(f"{run.mock.url}/v1/models").json() for each in (requests, client)]


def call_sqlite(run):
    with tracer.start_as_current_span("job"), contextlib.closing(sqlite3.connect(":memory:")) as connection:
        cursor = connection.cursor()
        cursor.execute(f"SELECT '{SECRET}'")
        return cursor.fetchall(), attempt(cursor.execute, "SELECT * FROM missing")


def call_redis(run):
    with tracer.start_as_current_span("job"), redis.Redis("127.0.0.1", int(sys.argv[1])) as client:
        return (
            client.set("key", SECRET),
            client.pipeline().strlen("key").execute(),
            attempt(client.incr, "key"),
        )


class Bedrock(Handler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        usage = {"inputTokens": 700, "cacheReadInputTokens": 400, "outputTokens": 100, "totalTokens": 1200}
        message = {"role": "assistant", "content": [{"text": SECRET}]}
        body = json.dumps({"output": {"message": message}, "stopReason": "end_turn", "usage": usage}).encode()
        self.start_reply(400 if "refused" in self.path else 200, {"Content-Length": len(body)})
        self.wfile.write(body)


def call_bedrock(run):
    server = Server(Bedrock)
    server.start()
    client = boto3.client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=f"http://127.0.0.1:{server.server_port}",
        aws_access_key_id="none",
        aws_secret_access_key="none",
        config=Config(retries={"total_max_attempts": 1}),
    )
    messages = [{"role": "user", "content": [{"text": SECRET}]}]
    reply = client.converse(modelId="amazon.nova-pro-v1:0", messages=messages)
    return reply["output"], attempt(client.converse, modelId="refused", messages=messages)


# Models and agents.


def client_of(run, kind=openai.OpenAI, http=openai.DefaultHttpxClient):
    return kind(base_url=f"{run.mock.url}/v1", api_key="none", max_retries=0, http_client=http(verify=False))


def async_client_of(run):
    return client_of(run, openai.AsyncOpenAI, openai.DefaultAsyncHttpxClient)


def watched(run, client):
    return ct.instrument(client, provider="openai", stream_usage=True) if run.order else client


def chat(run):
    create = watched(run, client_of(run)).chat.completions.create
    reply = create(model="gpt-4.1", messages=MESSAGES).to_dict()
    run.mock.script(Reply(status=429))
    return reply, attempt(create, model="gpt-4.1", messages=MESSAGES)


def chat_stream(run):
    create = watched(run, client_of(run)).chat.completions.create
    return [chunk.choices[0].to_dict() for chunk in create(model="gpt-4.1", messages=MESSAGES, stream=True)]


def async_stream(run):
    async def read():
        async with watched(run, async_client_of(run)) as client:
            options = {"stream": True, "stream_options": {"include_usage": True}}
            stream = await client.chat.completions.create(model="gpt-4.1", messages=MESSAGES, **options)
            return [chunk.to_dict() async for chunk in stream]

    return asyncio.run(read())


def responses(run):
    create = watched(run, client_of(run)).responses.create
    whole = create(model="gpt-4.1", input=SECRET).output_text
    return whole, [event.type for event in create(model="gpt-4.1", input=SECRET, stream=True)]


def look_up(animal: str) -> str:
    """Find an animal."""
    return f"{animal} {work()}"


def ask_for_the_tool(run):
    run.mock.script(Reply(**REPLY, tool_call=("look_up", {"animal": SECRET})))


def graph_of(run):
    ask_for_the_tool(run)
    model = ChatOpenAI(model="gpt-4.1", base_url=f"{run.mock.url}/v1", api_key="none", stream_usage=True)
    return langchain.agents.create_agent(model, [look_up])


def langgraph(run):
    state = graph_of(run).invoke({"messages": MESSAGES}, {"configurable": {"thread_id": "talk"}})
    return [message.content for message in state["messages"]]


def langgraph_stream(run):
    async def read():
        options = {"config": {"configurable": {"thread_id": "talk"}}, "stream_mode": "messages"}
        return [
            message.content async for message, _ in graph_of(run).astream({"messages": MESSAGES}, **options)
        ]

    return asyncio.run(read())


def cached(run):
    options = {"base_url": f"{run.mock.url}/v1", "api_key": "none", "cache": InMemoryCache()}
    model = ChatOpenAI(model="gpt-4.1", **options)
    return [model.invoke(SECRET).content for _ in range(2)]


def agents_sdk(run):
    async def ask():
        async with async_client_of(run) as client:
            model = agents.OpenAIChatCompletionsModel("gpt-4.1", client)
            agent = agents.Agent("finder", tools=[agents.function_tool(look_up)], model=model)
            return (
                await agents.Runner.run(agent, SECRET, run_config=agents.RunConfig(group_id="talk"))
            ).final_output

    ask_for_the_tool(run)
    return asyncio.run(ask())


OPENAI = (chat, chat_stream, async_stream, responses)
GROUPS = {
    "contrib": (
        instrumentors(
            "opentelemetry",
            fastapi="FastAPIInstrumentor",
            starlette="StarletteInstrumentor",
            flask="FlaskInstrumentor",
            django="DjangoInstrumentor",
            requests="RequestsInstrumentor",
            httpx="HTTPXClientInstrumentor",
            sqlite3="SQLite3Instrumentor",
            redis="RedisInstrumentor",
            botocore="BotocoreInstrumentor",
        ),
        (
            *(serve_fastapi, serve_starlette, serve_flask, serve_django, serve_wsgi),
            *(call_http, call_sqlite, call_redis, call_bedrock),
        ),
    ),
    "openinference": (
        instrumentors(
            "openinference",
            openai="OpenAIInstrumentor",
            langchain="LangChainInstrumentor",
            openai_agents="OpenAIAgentsInstrumentor",
        ),
        (*OPENAI, langgraph, langgraph_stream, cached, agents_sdk),
    ),
    "openinference alone": (
        instrumentors("openinference", langchain="LangChainInstrumentor"),
        (langgraph, langgraph_stream),
    ),
    "openllmetry": (
        instrumentors("opentelemetry", openai="OpenAIInstrumentor", langchain="LangchainInstrumentor"),
        (*OPENAI, langgraph, langgraph_stream),
    ),
}
# Whose tracer provider it is, and when our wrappers and middleware are set up, if at all.
SET_UPS = ("sdk", "bridge", "bridge first", "bridge last", "sdk first", "sdk last")
NOT_NEEDED = tuple(f"cortex_telemetry.{name}" for name in ("__main__", "cli", "integrations.prom", "lens"))
SET_UPS_USED = {"contrib": 4, "openinference alone": 2}


class Run(logging.Handler):
    def __init__(self, set_up):
        super().__init__(logging.WARNING)
        self.provider, _, self.order = set_up.partition(" ")
        self.recorder, self.exporter, self.logged = Recorder(), InMemorySpanExporter(), []

    def emit(self, record):
        is_about_the_bill = record.getMessage().startswith(("A call to", "The usage of"))
        if record.name.startswith(("cortex_telemetry", "open", "langchain")) and not is_about_the_bill:
            self.logged.append(record.getMessage())

    def set_up(self, theirs):
        logging.getLogger().addHandler(self)
        if self.provider == "sdk":
            provider = TracerProvider()
            provider.add_span_processor(SimpleSpanProcessor(self.exporter))
            trace.set_tracer_provider(provider)
        if self.order != "last":
            self.set_up_ours()
        for instrumentor in theirs:
            instrumentor().instrument(skip_dep_check=True)
        if self.order == "last":
            self.set_up_ours()

    def set_up_ours(self):
        ct.configure(backend=self.recorder)
        if self.provider == "bridge":
            ct.install_otel_bridge()
        if self.order:
            ct.instrument()

    def play(self, scenario):
        earlier = len(self.mock.requests)
        with ct.usage_context(tenant_id="acme"):
            outcome = attempt(scenario, self)
        ct.flush()
        spans, usage = self.recorder.spans, self.recorder.usage
        result = {
            "outcome": outcome,
            "tree": self.tree(),
            "logged": self.logged[:],
            "requests": len(self.mock.requests) - earlier,
            "bill": [
                (event.context.get("tenant_id"), event.tokens and event.tokens[:3], event.incomplete)
                for event in usage
            ],
            "costs": [str(ct.cost_of(event)) for event in usage],
            "sessions": [event.session_id for event in usage],
            "steps": [{"name": span.name, **span.attributes} for span in spans if "step" in span.attributes],
            "leaks": [span.name for span in spans if SECRET in repr(span)],
        }
        for seen in (spans, usage, self.exporter, self.logged):
            seen.clear()
        return result

    def tree(self):
        """The path from the root to each span of the instrumentation, with its status. Ours are left out."""
        if self.provider == "sdk":
            nodes = {
                span.context.span_id: (
                    span.name,
                    span.parent and span.parent.span_id,
                    span.status.status_code.name,
                )
                for span in self.exporter.get_finished_spans()
            }
        else:
            nodes = {
                span.span_id: (
                    "otel.scope.name" in span.attributes and span.name,
                    span.parent_id,
                    span.status,
                )
                for span in self.recorder.spans
            }

        def names(span_id):
            name, parent, _ = nodes[span_id]
            return [*(names(parent) if parent in nodes else ()), *([name] if name else ())]

        return sorted(f"{' > '.join(names(key))} {node[2].lower()}" for key, node in nodes.items() if node[0])


def in_a_child(group, set_up):
    reading, writing = os.pipe()
    if pid := os.fork():
        os.close(writing)
        with open(reading) as pipe:
            result = pipe.read()
        os.waitpid(pid, 0)
        return json.loads(result)
    try:
        theirs, scenarios = GROUPS[group]
        run = Run(set_up)
        run.set_up(theirs)
        with MockProvider() as run.mock:
            run.mock.reply = Reply(**REPLY)
            results = {scenario.__name__: run.play(scenario) for scenario in scenarios}
        with open(writing, "w") as pipe:
            json.dump({**results, "metrics": ct.generate_latest().decode()}, pipe)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def main(groups):
    django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None)
    agents.set_trace_processors([])  # The default one reports to OpenAI.
    # The first use of a library imports and builds much, which the children then share.
    warm = Run("none")
    with MockProvider() as warm.mock:
        for scenario in (*OPENAI, langgraph, agents_sdk):
            scenario(warm)
    for package in ("cortex_telemetry", "openai.resources", "agents.realtime"):
        for each in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            if not each.name.startswith(NOT_NEEDED):
                import_module(each.name)
    gc.freeze()  # A child's collections would copy every page.
    results = {
        group: {each: in_a_child(group, each) for each in SET_UPS[: SET_UPS_USED.get(group)]}
        for group in groups
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[2:] or GROUPS)
