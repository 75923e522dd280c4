"""The switch: libraries that import prometheus_client run on us. tests/peer runs the peer's own tests."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from cortex_telemetry.testing import parse_metrics
from tests.support import subjects
from tests.support.processes import free_port, http_get, run_script, running, wait_for, write_script

SWITCH = "import os, cortex_telemetry as ct\nct.replace_prometheus_client()\n"
STARLETTE = """
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
app = Starlette()
app.add_route("/work", lambda request: PlainTextResponse(str(os.getpid())))
"""
# By library: its application, gunicorn's worker class, and the sample that counts requests to /work.
LIBRARIES = {
    "prometheus_fastapi_instrumentator": (
        f"{STARLETTE}from prometheus_fastapi_instrumentator import Instrumentator\n"
        "Instrumentator().instrument(app).expose(app)",
        "uvicorn.workers.UvicornWorker",
        "http_requests_total",
    ),
    "starlette_exporter": (
        f"{STARLETTE}from starlette_exporter import PrometheusMiddleware, handle_metrics\n"
        "app.add_middleware(PrometheusMiddleware)\napp.add_route('/metrics', handle_metrics)",
        "uvicorn.workers.UvicornWorker",
        "starlette_requests_total",
    ),
    "prometheus_flask_exporter": (
        "import flask, prometheus_flask_exporter\napp = flask.Flask('app')\n"
        "prometheus_flask_exporter.PrometheusMetrics(app)\napp.get('/work')(lambda: str(os.getpid()))",
        "sync",
        "flask_http_request_duration_seconds_count",
    ),
    "django_prometheus": (
        """
from django import conf, http, urls
from django.core.wsgi import get_wsgi_application
middleware = [f"django_prometheus.middleware.Prometheus{when}Middleware" for when in ("Before", "After")]
conf.settings.configure(
    ROOT_URLCONF="app", MIDDLEWARE=middleware, INSTALLED_APPS=["django_prometheus"], ALLOWED_HOSTS=["*"]
)
app = get_wsgi_application()
urlpatterns = [urls.path("work", lambda _: http.HttpResponse(os.getpid()), name="/work")]
urlpatterns.append(urls.path("", urls.include("django_prometheus.urls")))
""",
        "sync",
        "django_http_requests_total_by_view_transport_method_total",
    ),
}
SIDE_BY_SIDE = """
import os, cortex_telemetry as ct, prometheus_client as peer
{link}
peer.Counter("imports", "").inc()
requests, wait = peer.Counter("errors", "Named as a built-in.", ["path"]), peer.Histogram("wait", "")
peer.Counter("broken", "").inc(float("nan"))
peer.Gauge("busy", "", multiprocess_mode="livesum")
peer.Info("build", "").info({{"version": "1"}})

def app(environ, start_response):
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/metrics":
        return [{server}.generate_latest()]
    requests.labels(environ["PATH_INFO"]).inc()
    wait.observe(0.5)
    return [b"%d" % os.getpid()]
"""


@contextlib.contextmanager
def after_100_requests(folder, source, sample, *options, **env):
    """Serve ``source``, whose /work answers its pid, from two workers. Gives a scrape that counts 100."""
    subjects.package("gunicorn")
    write_script(folder, source, "app.py")
    port = free_port()
    command = [sys.executable, "-m", "gunicorn", "app:app", f"--bind=127.0.0.1:{port}", "--no-control-socket"]
    with running(
        [*command, "--workers=2", *options],
        cwd=folder,
        port=port,
        env={"TMPDIR": folder, **env},
        stderr=subprocess.DEVNULL,
    ):
        first = [int(http_get(f"http://127.0.0.1:{port}/work")) for _ in range(43)][-1]
        os.kill(first, signal.SIGSTOP)  # Or else one worker might take every request.
        try:
            assert first not in [int(http_get(f"http://127.0.0.1:{port}/work")) for _ in range(57)]
        finally:
            os.kill(first, signal.SIGCONT)

        def counted():
            scrape = parse_metrics(http_get(f"http://127.0.0.1:{port}/metrics"))
            return sum(
                each.value for each in scrape.samples(sample) if "/work" in each.labels.values()
            ), scrape

        wait_for(lambda: counted()[0] >= 100, 15)
        totals, scrapes = zip(*[counted() for _ in range(4)])
        assert set(totals) == {100}
        yield scrapes[-1]


@pytest.mark.parametrize(
    ("library", "shared_folder"),
    [
        *[(name, False) for name in LIBRARIES],
        ("prometheus_flask_exporter", True),
        ("starlette_exporter", True),
    ],
)
def test_an_unedited_library_counts_every_request_of_two_workers(tmp_path, library, shared_folder):
    subjects.package("uvicorn")
    source, worker, sample = LIBRARIES[library]
    env = {"PROMETHEUS_MULTIPROC_DIR": tmp_path} if shared_folder else {}
    with after_100_requests(tmp_path, SWITCH + source, sample, f"--worker-class={worker}", **env) as scrape:
        assert scrape.value("uptime_seconds")


@pytest.mark.parametrize(
    ("link", "server", "preload"),
    [
        ("ct.REGISTRY.register(peer.REGISTRY)", "ct", False),
        ("ct.REGISTRY.register(peer.REGISTRY)", "ct", True),
        ("peer.REGISTRY.register(ct.REGISTRY)", "peer", True),
    ],
)
def test_side_by_side_the_peers_instruments_are_merged_too(tmp_path, link, server, preload):
    subjects.package("prometheus_client")
    source = SIDE_BY_SIDE.format(link=link, server=server)
    with after_100_requests(tmp_path, source, "errors_total", *["--preload"] * preload) as scrape:
        assert (scrape.value("wait_bucket", le="0.25"), scrape.value("wait_bucket", le="0.5")) == (0, 100)
        assert (scrape.value("wait_sum"), scrape.value("busy"), scrape.value("build_info", version="1")) == (
            50,
            0,
            1,
        )
        assert (scrape.value("imports_total") == 1) == preload
        assert len(scrape.samples("process_cpu_seconds_total")) == 1


def test_the_switch_has_the_peers_defaults_and_every_name_loads(tmp_path):
    source = """
import importlib, pytest, prometheus_client as peer
from cortex_telemetry.integrations.prometheus_client import _MODULES
from cortex_telemetry.metrics import builtin
ct.replace_prometheus_client()
for name in _MODULES.keys() - {"", "django", "twisted"}:
    exec(f"from prometheus_client.{name} import *", {})
with pytest.raises(ModuleNotFoundError):
    import prometheus_client.mmap_dict

builtin.errors_total.labels("KeyError").inc()
theirs, ours = peer.Counter("errors", "", ["path"]), ct.Counter("ours", "")
for number in range(10_001):
    theirs.labels(number).inc()
scrape = ct.testing.parse_metrics(peer.generate_latest())
assert scrape.value("errors_total", path="10000") == 1 and scrape.value("errors_created", path="0")
assert scrape.value("ours_total") == 0 and scrape.value("ours_created") is None
with pytest.raises(ValueError, match="Duplicated timeseries in CollectorRegistry"):
    peer.Counter("errors", "", ["path"])
assert isinstance(theirs, peer.metrics.MetricWrapperBase) and peer.REGISTRY is ct.REGISTRY
"""
    run_script(SWITCH + source, cwd=tmp_path)


def test_a_shared_folder_shows_the_instruments_of_every_registry(tmp_path):
    source = """
from prometheus_client import CollectorRegistry, Counter, generate_latest, multiprocess
registry = CollectorRegistry()
multiprocess.MultiProcessCollector(registry)
Counter("own", "", registry=registry).inc()
Counter("loose", "", registry=None).inc(2)
scrape = ct.testing.parse_metrics(generate_latest(registry))
print(scrape.value("own_total"), scrape.value("loose_total"))
"""
    runs = [
        run_script(SWITCH + source, cwd=tmp_path, env={"prometheus_multiproc_dir": tmp_path})
        for _ in range(2)
    ]
    assert [run.stdout for run in runs] == ["1.0 2.0\n", "2.0 4.0\n"]


def test_a_spawned_child_has_the_switch_too(tmp_path):
    source = """
import multiprocessing, cortex_telemetry as ct
def is_switched():
    import prometheus_client
    return prometheus_client.REGISTRY is ct.REGISTRY
if __name__ == "__main__":
    ct.replace_prometheus_client()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(is_switched)
"""
    run_script(source, cwd=tmp_path)


def test_switching_after_the_peer_was_imported_says_the_fix(tmp_path):
    subjects.package("prometheus_client")
    source = """
import prometheus_client, pytest, cortex_telemetry as ct
with pytest.raises(RuntimeError, match="before the imports that load it"):
    ct.replace_prometheus_client()
"""
    run_script(source, cwd=tmp_path)


def test_the_parser_reads_a_family_that_comes_in_parts(tmp_path):
    source = f"""{SWITCH}
from prometheus_client.parser import text_string_to_metric_families as parse
text = "".join('# HELP a A.\\n# TYPE a gauge\\na{{x="%d"}} 1\\n' % x for x in range(2))
print([(each.type, each.documentation, each.samples[0].labels["x"]) for each in parse(text)])
"""
    assert run_script(source, cwd=tmp_path).stdout == "[('gauge', 'A.', '0'), ('gauge', 'A.', '1')]\n"


def test_a_set_up_that_names_its_workers_still_runs(tmp_path):
    source = f"""{SWITCH}
import prometheus_client as peer
peer.values.ValueClass = peer.values.MultiProcessValue(process_identifier=os.getpid)
peer.Counter("jobs", "").inc()
print(peer.REGISTRY.get_sample_value("jobs_total"))
"""
    assert run_script(source, cwd=tmp_path, env={"PROMETHEUS_MULTIPROC_DIR": tmp_path}).stdout == "1.0\n"


def test_a_collector_reads_other_programs_folders_and_joins_none(tmp_path):
    for name in ("web", "jobs"):
        source = f"{SWITCH}import prometheus_client; prometheus_client.Counter('{name}', '').inc(5)"
        run_script(source, cwd=tmp_path, env={"PROMETHEUS_MULTIPROC_DIR": tmp_path / name})
    source = """
from prometheus_client import CollectorRegistry, Counter, multiprocess
Counter("web", "").inc()
registry = CollectorRegistry(auto_describe=True)
for name in ("web", "jobs"):
    multiprocess.MultiProcessCollector(registry, name)
scrape = ct.testing.parse_metrics(ct.generate_latest(registry))
assert scrape.value("web_total") == scrape.value("jobs_total") == 5
"""
    for _ in range(2):
        run_script(SWITCH + source, cwd=tmp_path)
