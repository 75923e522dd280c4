"""A route that the application wrote itself shows all workers, however the server was started."""

import sys

import pytest

from cortex_telemetry.testing import parse_metrics
from tests.support import subjects
from tests.support.processes import free_port, http_get, run_script, running, wait_for, write_script

METRICS = """
import os, cortex_telemetry as ct
own, other = ct.CollectorRegistry(), ct.CollectorRegistry()
counters = [ct.Counter("hits", "", registry=each) for each in (ct.REGISTRY, own, None)]
other.register(counters[2])

def answer(path):
    if path == "/hit":
        for amount, counter in enumerate(counters, 1):
            counter.inc(amount)
        return b"%d" % os.getpid()
    if path == "/pushed":
        ct.write_to_textfile("own.prom", own)
        return b"%d" % os.getpid()
    probe = ct.CollectorRegistry()
    ct.Counter("hits", "", registry=probe).inc()
    return ct.generate_latest({"/default": ct.REGISTRY, "/own": own, "/other": other, "/probe": probe}[path])
"""
WSGI = """
def app(environ, start_response):
    import metrics  # As Django imports its views: at the first request.
    start_response("200 OK", [])
    return [metrics.answer(environ["PATH_INFO"])]
"""
EMBEDDED_GUNICORN = f"""
import sys, gunicorn.app.base, metrics
{WSGI}
class Server(gunicorn.app.base.BaseApplication):
    def load_config(self):
        self.cfg.set("bind", "127.0.0.1:" + sys.argv[1])
        self.cfg.set("workers", 2)
    def load(self):
        return app
Server().run()
"""
EMBEDDED_UVICORN = """
import sys, metrics
async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": metrics.answer(scope["path"])})
if __name__ == "__main__":
    import uvicorn
    uvicorn.run("app:app", port=int(sys.argv[1]), workers=2, lifespan="off")
"""
SERVERS = {
    "gunicorn": (WSGI, "-m gunicorn app:app -w 2 -b 127.0.0.1:{}"),
    "gunicorn in a script": (EMBEDDED_GUNICORN, "app.py {}"),
    "uvicorn in a script": (EMBEDDED_UVICORN, "app.py {}"),
}


@pytest.mark.parametrize("server", SERVERS)
def test_loaded_registries_add_up_but_those_of_a_request_or_a_push_do_not(tmp_path, server):
    subjects.package(server.split()[0])
    source, arguments = SERVERS[server]
    write_script(tmp_path, METRICS, "metrics.py")
    write_script(tmp_path, source, "app.py")
    port, pids = free_port(), []

    def get(path):
        return http_get(f"http://127.0.0.1:{port}/{path}")

    def hits(*paths):
        return [parse_metrics(get(path)).value("hits_total") for path in paths]

    command = [sys.executable, *arguments.format(port).split()]
    with running(command, cwd=tmp_path, port=port, env={"TMPDIR": tmp_path}):
        wait_for(lambda: pids.append(get("hit")) or len(set(pids)) == 2)
        total = len(pids)
        wait_for(lambda: hits("default", "own", "other") == [total, 2 * total, 3 * total], 20)
        assert hits(*["probe"] * 10) == [1] * 10
        pusher = get("pushed")
        assert parse_metrics((tmp_path / "own.prom").read_text()).value("hits_total") == 2 * pids.count(
            pusher
        )


def test_a_registry_inside_another_is_exported_by_each_process_alone(tmp_path):
    source = """
    import os, cortex_telemetry as ct
    from cortex_telemetry.metrics.registry import read_local
    own = ct.CollectorRegistry()
    hits, app = ct.Counter("hits", "", registry=own), ct.make_wsgi_app(own)
    outer = ct.CollectorRegistry()
    outer.register(own)
    hits.inc()
    if os.fork() == 0:
        hits.inc(10)
        ct.flush()
        os._exit(0)
    os.wait()
    print(own.get_sample_value("hits_total"), read_local(outer)[0].samples[0].value)
    """
    assert run_script(source, cwd=tmp_path).stdout == "11.0 1.0\n"
