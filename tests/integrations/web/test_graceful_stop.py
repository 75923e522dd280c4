"""A server that is asked to stop delivers every turn, those of requests in flight too."""

import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.processes import free_port, http_get, running, wait_for, write_script

subjects.package("gunicorn")
subjects.package("uvicorn")

QUICK, IN_FLIGHT = 20, 2
TURN = """
    import pathlib, time
    import cortex_telemetry as ct

    class Distant(ct.Backend):
        '''As slow as a collector on another continent, so that a stop cannot win by luck.'''

        def write_spans(self, spans):
            time.sleep(0.3)
            with open("distant", "a") as file:
                file.write("".join(f"{span.name}\\n" for span in spans))

    ct.configure(backend=["lens", Distant()])

    def turn(name):
        with ct.agent_turn(session_id="s", turn_id=name, provider="openai", model="gpt-4o"):
            if name.startswith("slow"):
                pathlib.Path(name).touch()
                while not pathlib.Path("go on").exists():
                    time.sleep(0.01)
            with ct.llm_call(provider="openai", model="gpt-4o") as call:
                call.record_usage(input=10, output=2)
        return "ok"
"""
APPS = {
    "flask": """
        from flask import Flask

        app = Flask(__name__)
        app.get("/turns/<name>")(turn)
        app.wsgi_app = ct.WSGIMiddleware(app.wsgi_app)
    """,
    "django": """
        from django.conf import settings
        from django.core.wsgi import get_wsgi_application
        from django.http import HttpResponse
        from django.urls import path

        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
        urlpatterns = [path("turns/<name>", lambda request, name: HttpResponse(turn(name)))]
        app = ct.WSGIMiddleware(get_wsgi_application())
    """,
    "bare asgi": """
        import asyncio

        async def app(scope, receive, send):
            if scope["type"] == "http":
                body = await asyncio.to_thread(turn, scope["path"].rpartition("/")[2])
                await send({"type": "http.response.start", "status": 200})
                await send({"type": "http.response.body", "body": body.encode()})
    """,
    "fastapi": """
        from fastapi import FastAPI

        app = FastAPI()
        app.get("/turns/{name}")(turn)
        app.add_middleware(ct.ASGIMiddleware)
    """,
}
GUNICORN = "gunicorn --bind 127.0.0.1:{port} --workers 2 --no-control-socket"
UVICORN = "uvicorn --host 127.0.0.1 --port {port} --log-level warning"


@pytest.mark.parametrize(
    ("server", "app", "route"),
    [
        (GUNICORN, "flask", "/turns/<name>"),
        (f"{GUNICORN} --preload", "django", "/turns/<name>"),
        (f"{GUNICORN} --preload -k uvicorn.workers.UvicornWorker", "bare asgi", None),
        (UVICORN, "bare asgi", None),
        (f"{UVICORN} --workers 2", "bare asgi", None),
        (UVICORN, "fastapi", "/turns/{name}"),
        (f"{UVICORN} --workers 2", "fastapi", "/turns/{name}"),
    ],
)
def test_a_graceful_stop_delivers_every_turn(tmp_path, server, app, route):
    write_script(tmp_path, TURN, "turns.py")
    write_script(tmp_path, f"\n        from turns import ct, turn\n{APPS[app]}", "web.py")
    port = free_port()
    url = f"http://127.0.0.1:{port}/turns"
    command = [sys.executable, "-m", *server.format(port=port).split(), "web:app"]
    with ThreadPoolExecutor(IN_FLIGHT) as pool, running(command, cwd=tmp_path, port=port) as process:
        for number in range(QUICK):
            http_get(f"{url}/quick{number}")
        replies = []
        for number in range(IN_FLIGHT):
            replies.append(pool.submit(http_get, f"{url}/slow{number}"))
            wait_for((tmp_path / f"slow{number}").exists)
        process.send_signal(signal.SIGTERM)
        time.sleep(0.7)  # Long enough for a master to pass the signal on.
        (tmp_path / "go on").touch()
        assert all("ok" in reply.result() for reply in replies)
        assert process.wait(30) in (0, -signal.SIGTERM)

    lens, total = ct.Lens(tmp_path / "lens.db"), QUICK + IN_FLIGHT
    expected = {"agent_turn": total, "llm_call": total, **({f"GET {route}": total} if route else {})}
    assert dict(lens.sql("SELECT name, count(*) FROM spans GROUP BY name")) == expected
    assert Counter((tmp_path / "distant").read_text().splitlines()) == expected
    assert lens.cost().total.calls == total
