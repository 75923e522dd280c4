"""Requests that share a connection to a real uvicorn do not share a tenant."""

import http.client
import socket
import threading

import pytest

import cortex_telemetry as ct
from tests.support import subjects

uvicorn = subjects.package("uvicorn")


async def app(scope, receive, send):
    if scope["query_string"]:
        ct.set_usage_context(tenant_id=scope["query_string"].decode())
    while (await receive())["more_body"]:
        pass
    with ct.llm_call("openai", "gpt-4o") as call:
        call.record_usage(input=10, output=2)
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def upload(address, paths):
    connection = http.client.HTTPConnection(*address, timeout=30)
    for path in paths:
        connection.request("POST", path, b"x" * 500_000)
        connection.getresponse().read()
    connection.close()


def pipeline(address, paths):
    requests = "".join(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n" for path in paths)
    with socket.create_connection(address, timeout=30) as connection, connection.makefile("rb") as replies:
        connection.sendall(requests.encode())
        for _ in paths:
            while replies.readline().strip():
                pass


@pytest.mark.parametrize("ask", [upload, pipeline])
def test_a_request_has_the_server_s_scope_and_not_the_last_request_s(recorder, ask):
    def serve():
        with ct.usage_context(feature="api"):
            server.run([listener])

    ct.instrument(only=["uvicorn"])
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, ws="none"))
    listener, thread = socket.create_server(("127.0.0.1", 0)), threading.Thread(target=serve)
    thread.start()
    try:
        ask(listener.getsockname(), ["/?acme", "/", "/?globex", "/"])
    finally:
        server.should_exit = True
        thread.join()
        ct.uninstrument()
    assert ct.flush()
    billed = [(row.context.get("tenant_id"), row.context["feature"]) for row in recorder.usage]
    assert billed == [("acme", "api"), (None, "api"), ("globex", "api"), (None, "api")]
