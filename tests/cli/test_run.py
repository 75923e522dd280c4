"""The ``run`` command, on programs that never mention this package."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.processes import (
    ROOT,
    free_port,
    http_get,
    run_cli,
    run_python,
    running,
    wait_for,
    write_script,
)
from tests.support.providers import MockProvider

RUN = [sys.executable, "-m", "cortex_telemetry", "run"]
# A program's own code would use a provider's SDK. That takes seconds to import, so most tests call this.
CALL = """
    import sys

    def call():
        ct = sys.modules[next(name for name in sys.modules if name.endswith("cortex_telemetry"))]
        with ct.llm_call("openai", "gpt-4.1") as call:
            call.record_usage(input=10, output=1)
"""


@pytest.fixture(autouse=True)
def model(tmp_path):
    write_script(tmp_path, CALL, "model.py")


def run(folder, *options, script, arguments=(), **more):
    path = write_script(folder, script)
    return run_cli("run", *options, "--", sys.executable, path, *arguments, cwd=folder, **more)


def bill(path):
    return {row.key[0]: row.spend.calls for row in ct.Lens(path).cost(by=["tenant_id"]).rows}


def server_spans(folder):
    rows = ct.Lens(folder / "lens.db").sql("SELECT name FROM spans WHERE name != 'llm_call'")
    return [name for (name,) in rows]


def test_it_becomes_the_program(tmp_path):
    script = "echo $$ $1; cat; yes | head -1; exit 7"
    command = [*RUN, "sh", "-c", script, "sh", "--config"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with running(command, cwd=tmp_path, **pipes) as process:
        assert process.communicate(b"in\n") == (b"%d --config\nin\ny\n" % process.pid, b"")
    assert process.returncode == 7


def test_sigterm_ends_the_program_as_usual_and_loses_no_call(tmp_path):
    script = "import os, time, model; model.call(); os.kill(os.getpid(), 15); time.sleep(60)"
    assert run(tmp_path, script=script, check=False).returncode == -signal.SIGTERM
    assert bill(tmp_path / "lens.db") == {None: 1}


def test_children_in_other_folders_share_the_settings_and_the_store(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "settings.json").write_text(json.dumps({"tracing": {"lensPath": "bill.db"}}))
    script = """
        import multiprocessing, subprocess, sys, model

        if __name__ == "__main__":
            model.call()
            child = "import sys; sys.path.append('..'); import model; model.call()"
            subprocess.run([sys.executable, "-c", child], cwd="elsewhere", check=True)
            spawned = multiprocessing.get_context("spawn").Process(target=model.call)
            spawned.start()
            spawned.join()
    """
    done = run(tmp_path, "--config", "settings.json", "--context", "tenant_id=acme", script=script)
    assert (bill(tmp_path / "bill.db"), done.stderr) == ({"acme": 3}, "")


def test_the_programs_own_configure_wins_in_its_children_too(tmp_path):
    script = """
        import multiprocessing, model
        import cortex_telemetry as ct

        if __name__ == "__main__":
            ct.configure(lens_path="own.db")
            model.call()
            spawned = multiprocessing.get_context("spawn").Process(target=model.call)
            spawned.start()
            spawned.join()
    """
    run(tmp_path, "--context", "tenant_id=acme", script=script)
    assert bill(tmp_path / "own.db") == {"acme": 2}
    assert not (tmp_path / "lens.db").exists()


def test_an_existing_sitecustomize_still_runs(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MINE = True")
    script = "import sitecustomize, model; assert sitecustomize.MINE; model.call()"
    run(tmp_path, script=script, env={"PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path / 'site'}"})
    assert bill(tmp_path / "lens.db") == {None: 1}


def test_it_works_from_a_vendored_copy(tmp_path):
    run_cli("vendor", "tools/shop/_vendor", cwd=tmp_path)
    script = "import sys, model; model.call(); assert 'cortex_telemetry' not in sys.modules"
    command = ["-m", "shop._vendor.cortex_telemetry", "run", sys.executable, write_script(tmp_path, script)]
    run_python(*command, cwd=tmp_path / "tools", env={"PYTHONPATH": ""})
    assert bill(tmp_path / "tools/lens.db") == {None: 1}


def test_it_can_replace_prometheus_client(tmp_path):
    script = "import prometheus_client; print(prometheus_client.Counter.__module__)"
    assert run(tmp_path, "--replace-prometheus-client", script=script).stdout.startswith("cortex_telemetry")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "Name the program"),
        (["--", "agent.py"], 127, "run -- python agent.py"),
        (["--", "./model.py"], 126, "Permission denied"),
        (["--context", "tenant=acme", "true"], 2, "tenant_id"),
        (["--context", "tenant_id", "true"], 2, "KEY=VALUE"),
        (["--config", "none.json", "true"], 2, "none.json"),
        (["--metrics-port", "99999", "true"], 2, "from 1 to 65535"),
        (["--metrics-port", "127.0.0.1:{taken}", "true"], 1, "in use"),
    ],
)
def test_a_mistake_is_named_before_the_program_starts(tmp_path, arguments, code, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = [each.format(taken=taken.getsockname()[1]) for each in arguments]
        done = run_cli("run", *arguments, cwd=tmp_path, check=False)
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr


def test_an_unedited_test_suite_on_a_real_sdk_is_billed(tmp_path):
    subjects.package("openai")
    source = """
        import os, openai

        def test_reply():
            client = openai.OpenAI(base_url=os.environ["PROVIDER"], api_key="test")
            assert client.chat.completions.create(model="gpt-4.1", messages=[]).choices
    """
    write_script(tmp_path, source, "test_agent.py")
    with MockProvider() as provider:
        variables = {"PROVIDER": f"{provider.url}/v1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
        run_cli("run", "--", sys.executable, "-m", "pytest", cwd=tmp_path, env=variables)
    assert bill(tmp_path / "lens.db") == {None: len(provider.requests)} == {None: 1}


FASTAPI = """
    import fastapi, model
    app = fastapi.FastAPI()
    app.get("/ask/{topic}")(lambda topic: model.call())
"""
FLASK = """
    import flask, model
    app = flask.Flask(__name__)
    app.get("/ask/<topic>")(lambda topic: str(model.call()))
"""
DJANGO = """
    import model
    from django.conf import settings
    from django.core import asgi, wsgi
    from django.http import HttpResponse
    from django.urls import path

    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
    urlpatterns = [path("ask/<topic>", lambda request, topic: HttpResponse(model.call()))]
    app, asgi_app = wsgi.get_wsgi_application(), asgi.get_asgi_application()
"""
OWN = """
    import cortex_telemetry as ct
    own = {"context": {"tenant_id": "own"}, "route": lambda _: "/own"}
    """
GUNICORN = "gunicorn app:app --workers 2 --bind 127.0.0.1:{}"
UVICORN = "uvicorn app:app --port {}"


@pytest.mark.parametrize(
    ("subject", "source", "server", "route"),
    [
        ("fastapi", FASTAPI, f"{UVICORN} --workers 2", "/ask/{topic}"),
        ("fastapi", f"{FASTAPI}{OWN}app.add_middleware(ct.ASGIMiddleware, **own)", UVICORN, "/own"),
        ("flask", FLASK, GUNICORN, "/ask/<topic>"),
        ("flask", f"{FLASK}{OWN}app.wsgi_app = ct.WSGIMiddleware(app.wsgi_app, **own)", GUNICORN, "/own"),
        ("django", DJANGO, f"{GUNICORN} --preload", "/ask/<topic>"),
        ("django", DJANGO, "uvicorn app:asgi_app --port {}", "/ask/<topic>"),
    ],
    ids=["fastapi", "fastapi-own", "flask", "flask-own", "django", "django-asgi"],
)
def test_a_web_application_gets_the_middleware_once(tmp_path, subject, source, server, route):
    subjects.package(subject), subjects.package(server.split()[0])
    write_script(tmp_path, source, "app.py")
    port, metrics = free_port(), f"127.0.0.1:{free_port()}"
    command = [*RUN, "--metrics-port", metrics, "--", sys.executable, "-m", *server.format(port).split()]
    with running(command, cwd=tmp_path, port=port) as process:
        for number in range(10):
            http_get(f"http://127.0.0.1:{port}/ask/{number}")
        counted = f'http_server_requests_total{{method="GET",route="{route}",status="200"}} 10'
        wait_for(lambda: counted in http_get(f"http://{metrics}/metrics"))
        process.terminate()
        process.wait(60)
    assert server_spans(tmp_path) == [f"GET {route}"] * 10
    assert bill(tmp_path / "lens.db") == {"own" if route == "/own" else None: 10}


def test_celery_tasks_are_traced_and_billed_to_their_sender(tmp_path):
    subjects.package("celery")
    source = """
        import pathlib, celery, model
        folders = {"data_folder_in": "queue", "data_folder_out": "queue"}
        app = celery.Celery("tasks", broker="filesystem://", broker_transport_options=folders)

        @app.task
        def work():
            model.call()
            pathlib.Path("done").touch()
    """
    write_script(tmp_path, source, "tasks.py")
    (tmp_path / "queue").mkdir()
    sender = (
        "import cortex_telemetry as ct, tasks\nwith ct.usage_context(tenant_id='acme'): tasks.work.delay()"
    )
    run(tmp_path, script=sender)
    worker = "celery -A tasks worker -c 1 --without-mingle --without-gossip".split()
    with running([*RUN, sys.executable, "-m", *worker], cwd=tmp_path) as process:
        wait_for((tmp_path / "done").exists)
        process.terminate()
        process.wait(60)
    assert (server_spans(tmp_path), bill(tmp_path / "lens.db")) == (["run tasks.work"], {"acme": 1})


@pytest.mark.parametrize(
    "server",
    ["-m flask run --reload --port {}", f"wrapper.py -m {GUNICORN}"],
    ids=["reloader", "wrapped-master"],
)
def test_the_metrics_port_shows_a_server_in_a_subprocess(tmp_path, server):
    subjects.package("flask"), subjects.package("gunicorn")
    write_script(tmp_path, FLASK, "app.py")
    write_script(
        tmp_path, "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]])", "wrapper.py"
    )
    port, metrics = free_port(), f"127.0.0.1:{free_port()}"
    command = [*RUN, "--metrics-port", metrics, "--", sys.executable, *server.format(port).split()]
    with running(command, cwd=tmp_path, port=port):
        for number in range(10):
            http_get(f"http://127.0.0.1:{port}/ask/{number}")
        counted = 'http_server_requests_total{method="GET",route="/ask/<topic>",status="200"} 10'
        wait_for(lambda: counted in http_get(f"http://{metrics}/metrics"))


def test_an_mcp_server_that_the_program_starts_is_billed(tmp_path):
    subjects.package("mcp")
    server = """
        import os, model
        from mcp.server import MCPServer

        assert "PRIVATE" not in os.environ
        server = MCPServer("forecasts")
        server.tool(name="weather")(lambda: model.call())
        server.run()
    """
    write_script(tmp_path, server, "server.py")
    script = """
        import asyncio, sys, mcp

        async def ask():
            server = mcp.StdioServerParameters(command=sys.executable, args=["server.py"])
            async with mcp.Client(server) as client:
                assert not (await client.call_tool("weather")).is_error

        asyncio.run(ask())
    """
    run(tmp_path, "--context", "tenant_id=acme", script=script, env={"PRIVATE": 1})
    assert bill(tmp_path / "lens.db") == {"acme": 1}
