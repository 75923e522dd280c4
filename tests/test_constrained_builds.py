"""Without a module, a thread or a writable disk, only the feature that needs it is lost."""

import json

import pytest

import cortex_telemetry as ct
from tests.support.otlp import Receiver
from tests.support.processes import run_script

JOB = """
import sys, urllib.request
import cortex_telemetry as ct

ct.configure(backend=["lens", "stdout", "otlp"], otlp_endpoint=sys.argv[1], **settings)
for _ in range(2):
    with ct.llm_call(provider="openai", model="gpt-4o") as call:
        call.record_usage(input=1000, output=0)
    flushed = ct.flush()
assert ct.REGISTRY.get_sample_value("cost_usd_total", {"provider": "openai", "model": "gpt-4o"}) == 0.005
assert b"memory_mb " in ct.generate_latest()
"""


def without(*modules):
    return f"import sys\nsys.modules.update(dict.fromkeys({modules!r}))\n"


def run_job(folder, prelude, checks="assert flushed", **settings):
    """Run the job, check that stdout and the collector got it all, and return our warnings."""
    with Receiver() as receiver:
        done = run_script(f"{prelude}\nsettings = {settings!r}\n{JOB}\n{checks}", receiver.url, cwd=folder)
    assert [json.loads(line)["name"] for line in done.stdout.splitlines()] == ["llm_call"] * 2
    assert len(receiver.spans()) == len(receiver.logs()) == 2
    return done.stderr.splitlines()


def stored_calls():
    return ct.Lens("lens.db").cost(by=["model"]).total.calls


def test_without_sqlite(tmp_path):
    [warning] = run_job(tmp_path, without("sqlite3", "_sqlite3"))
    assert "lens backend is off" in warning and "sqlite3" in warning


@pytest.mark.parametrize(
    "prelude",
    [
        without("ssl", "_ssl"),
        without("zlib"),
        without("fcntl"),
        "import os\ndel os.fork, os.register_at_fork",
    ],
    ids=["ssl", "zlib", "fcntl", "fork"],
)
def test_the_main_job_needs_none_of_these(tmp_path, prelude):
    scrape = """
server, _ = ct.start_http_server(0, "127.0.0.1")
url = f"http://127.0.0.1:{server.server_port}"
request = urllib.request.Request(url, headers={"Accept-Encoding": "gzip"})
assert flushed and urllib.request.urlopen(request).read()
"""
    assert len(run_job(tmp_path, prelude, scrape)) <= ("zlib" in prelude)
    assert stored_calls() == 2


@pytest.mark.parametrize(
    ("module", "settings"), [("zlib", {"otlp_compression": "gzip"}), ("fcntl", {"multiprocess_dir": "group"})]
)
def test_a_feature_that_needs_a_missing_module_says_so_once(tmp_path, module, settings):
    [warning] = run_job(tmp_path, without(module), **settings)
    assert module in warning


def test_https_without_ssl_says_so_and_leaves_the_store(tmp_path):
    with Receiver() as receiver:
        source = f"""{without("ssl", "_ssl")}
import cortex_telemetry as ct
ct.configure(otlp_endpoint="https://127.0.0.1:{receiver.port}")
with ct.span("job"):
    pass
"""
        [warning] = run_script(source, cwd=tmp_path).stderr.splitlines()
    assert "ssl" in warning
    assert ct.Lens("lens.db").trace("last").name == "job"


def test_without_threads_a_flush_delivers_on_the_callers(tmp_path):
    prelude = """
import threading
def refuse(self):
    raise RuntimeError("can't start new thread")
threading.Thread.start = refuse
"""
    [warning] = run_job(tmp_path, prelude)
    assert "Call flush()" in warning
    assert stored_calls() == 2


def test_where_nothing_can_be_written_only_the_store_is_lost(tmp_path):
    # Not even root can make a file under /dev/null.
    warnings = run_job(
        tmp_path,
        "import sys; sys.dont_write_bytecode = True",
        "assert not flushed",
        lens_path="/dev/null/lens.db",
    )
    assert warnings and all("lens" in warning for warning in warnings)
