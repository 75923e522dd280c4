"""Real servers with several workers, and no setting."""

import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import subjects
from tests.support.metrics import scrape_port
from tests.support.processes import free_port, http_get, running, wait_for, write_script

APP = """
    import asyncio, os
    import cortex_telemetry as ct

    requests, imports = ct.Counter("requests", ""), ct.Counter("imports", "")
    imports.inc()
    ct.Gauge("worker", "").set_function(lambda: 1)
    wsgi_metrics, asgi_metrics = ct.make_wsgi_app(), ct.make_asgi_app()
    ct.start_http_server(int(os.environ["OWN_PORT"]), "127.0.0.1")

    def wsgi(environ, start_response):
        if environ["PATH_INFO"] == "/metrics":
            return wsgi_metrics(environ, start_response)
        requests.inc()
        start_response("200 OK", [])
        return [b"%d" % os.getpid()]

    async def asgi(scope, receive, send):
        if scope["type"] != "http" or scope["path"] == "/metrics":
            return await asgi_metrics(scope, receive, send)
        requests.inc()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"%d" % os.getpid()})

    if __name__ == "__main__":
        import uvicorn
        uvicorn.run("app:asgi", port=int(os.environ["PORT"]), workers=2, access_log=False)
"""
OWN_ROUTE = """
    from cortex_telemetry import Counter, generate_latest

    requests = Counter("requests", "")

    def wsgi(environ, start_response):
        start_response("200 OK", [])
        return [generate_latest() if environ["PATH_INFO"] == "/metrics" else requests.inc() or b"0"]
"""
GUNICORN = "-m gunicorn app:wsgi --bind 127.0.0.1:{port} --no-control-socket"


@contextlib.contextmanager
def serving(tmp_path, arguments, app=APP):
    """Gives the server's process, its port, and the port of ``start_http_server``."""
    subjects.package("gunicorn" if "gunicorn" in arguments else "uvicorn")
    write_script(tmp_path, app, "app.py")
    (tmp_path / "tmp").mkdir()
    port, own_port = free_port(), free_port()
    command = [sys.executable, *arguments.format(port=port).split()]
    env = {"TMPDIR": tmp_path / "tmp", "PORT": port, "OWN_PORT": own_port}
    with (
        (tmp_path / "log").open("w") as log,
        running(command, cwd=tmp_path, port=port, env=env, stderr=log, stdout=subprocess.DEVNULL) as server,
    ):
        yield server, port, own_port
    assert not any(sign in (tmp_path / "log").read_text() for sign in ("Traceback", "telemetry", "metrics"))


def load(port, count):
    """Send ``count`` requests and scrape meanwhile. Gives the pids that answered."""
    totals = []
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(http_get, f"http://127.0.0.1:{port}/") for _ in range(count)]
        for reply in replies[::50]:
            reply.result()
            totals.append(scrape_port(port).value("requests_total"))
    assert totals == sorted(totals) and totals[-1] <= count
    return {int(reply.result()) for reply in replies}


@pytest.mark.parametrize("preload", ["", "--preload"])
def test_four_gunicorn_workers_show_exactly_their_2000_requests(tmp_path, preload):
    with serving(tmp_path, f"{GUNICORN} --workers 4 --max-requests 300 {preload}") as (
        server,
        port,
        own_port,
    ):
        pids = load(port, 2000)
        wait_for(lambda: scrape_port(port).value("requests_total") == 2000, 10)
        seen = wait_for(lambda: scrape_port(own_port))
        assert len(pids) > 4 and seen.value("requests_total") == 2000
        assert (seen.value("imports_total") == 1) == bool(preload)
        wait_for(lambda: len(scrape_port(port).samples("worker")) == 4 + bool(preload), 10)
        os.kill(int(http_get(f"http://127.0.0.1:{port}/")), signal.SIGKILL)
        assert wait_for(lambda: scrape_port(port)).value("requests_total") in (2000, 2001)
        server.terminate()
        server.wait(30)
        assert not preload or os.listdir(tmp_path / "tmp") == []


@pytest.mark.parametrize(
    "arguments",
    [
        "-m uvicorn app:asgi --port {port} --workers 2 --no-access-log",
        "app.py",
        f"{GUNICORN} --workers 2 --worker-class gevent",
        f"{GUNICORN} --workers 2 --worker-class gevent --preload",
    ],
)
def test_workers_share_one_total_also_after_one_is_stopped(tmp_path, arguments):
    with serving(tmp_path, arguments) as (_, port, own_port):
        wait_for(lambda: len(scrape_port(port).samples("worker")) >= 2)
        load(port, 300)
        os.kill(int(http_get(f"http://127.0.0.1:{port}/")), signal.SIGTERM)
        for either in (own_port, port):
            wait_for(lambda either=either: scrape_port(either).value("requests_total") == 301, 15)


@pytest.mark.parametrize("preload", ["", "--preload"])
def test_a_route_of_the_applications_own_shows_workers_that_were_never_scraped(tmp_path, preload):
    with serving(tmp_path, f"{GUNICORN} --workers 2 --max-requests 10 {preload}", OWN_ROUTE) as (_, port, _):
        for _ in range(30):
            http_get(f"http://127.0.0.1:{port}/")
        wait_for(lambda: scrape_port(port).value("requests_total") == 30, 10)


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root can change user")
def test_workers_that_give_up_root_still_meet(console, tmp_path):
    # The user "nobody" cannot reach tmp_path by name, so the folder is named relative to the working one.
    (tmp_path / "tmp").chmod(0o1777)
    program = console("import tempfile; os.chdir('tmp'); tempfile.tempdir = '.'; app = ct.make_wsgi_app()")
    program.run("jobs = ct.Counter('jobs', ''); jobs.inc(); ct.generate_latest()")
    program.run("if not os.fork(): os.seteuid(65534); jobs.inc(2); ct.flush(); os._exit(0)\nos.wait()")
    program.run("if os.fork(): os.wait()\nos.seteuid(65534); jobs.inc(4)")
    assert program.scrape().value("jobs_total") == 7
