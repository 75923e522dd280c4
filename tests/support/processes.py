"""Run scripts and servers as real processes, on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def environment(**extra):
    """Our environment without telemetry or proxy settings, and with the checkout importable."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OTEL_", "PROMETHEUS_")) and not name.lower().endswith("_proxy")
    }
    return {**kept, "PYTHONPATH": str(ROOT), **{name: str(value) for name, value in extra.items()}}


def write_script(folder, source, name="script.py"):
    path = Path(folder) / name
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return path


def run_python(*arguments, cwd, env=None, check=True, timeout=120):
    """Run this interpreter to its end, and return the CompletedProcess with text output."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**(env or {})),
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )
    assert not check or done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def run_script(source, *arguments, cwd, **options):
    return run_python(write_script(cwd, source), *arguments, cwd=cwd, **options)


def run_cli(*arguments, cwd, **options):
    return run_python("-m", "cortex_telemetry", *arguments, cwd=cwd, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    """Poll until ``condition()`` is true, and return its value. An OSError counts as "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(OSError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)


def wait_for_port(port):
    wait_for(lambda: socket.create_connection(("127.0.0.1", port), 1).close() or True)


def http_get(url, headers=None):
    """The body at a loopback URL, as text."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers or {}), timeout=30) as reply:
        return reply.read().decode()


@contextlib.contextmanager
def running(command, *, cwd, port=None, env=None, **options):
    """Start a server, wait until it listens on ``port``, and kill its whole group afterwards."""
    with subprocess.Popen(
        list(map(str, command)), cwd=cwd, env=environment(**(env or {})), start_new_session=True, **options
    ) as process:
        try:
            if port:
                wait_for_port(port)
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
