import gc
import os
import threading

import pytest
from hypothesis import HealthCheck, settings

import cortex_telemetry as ct
from cortex_telemetry import health
from tests.support.recording import Recorder

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
ct.shutdown()  # Calls are kept for a first configure(), so the first test would differ from the rest.


def pytest_collection_finish():
    """Each garbage collection would otherwise walk through all the libraries, for most of a second."""
    if hasattr(gc, "freeze"):
        gc.freeze()


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test starts unconfigured, in an empty folder, with clean health counts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    for name in list(os.environ):
        if name.startswith(("OTEL_", "PROMETHEUS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    health.reset()
    earlier_threads = set(threading.enumerate())
    yield
    ct.shutdown(timeout=1)
    ct.set_usage_observer(None)
    ct.uninstrument()
    # A write that outlasts shutdown()'s deadline would otherwise log and count in the next test.
    for thread in set(threading.enumerate()) - earlier_threads:
        if thread.name.startswith("cortex-telemetry-") and thread.is_alive():
            thread.join(1)


@pytest.fixture
def recorder():
    """Tracing on, into a list."""
    backend = Recorder()
    ct.configure(backend=backend)
    return backend
