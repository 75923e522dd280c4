"""Read metrics as a scraper would, and run members of a group as real processes."""

import contextlib
import subprocess
import sys

import cortex_telemetry as ct
from cortex_telemetry import health
from cortex_telemetry.testing.exposition import parse_metrics

from .processes import http_get, running, write_script

OPENMETRICS = "application/openmetrics-text; version=1.0.0"


def scrape(registry, **options):
    return parse_metrics(ct.generate_latest(registry, **options))


def scrape_port(port, accept="*/*"):
    return parse_metrics(http_get(f"http://127.0.0.1:{port}/metrics", {"Accept": accept}))


def failures(component, reason=None):
    totals = health.counts["failures_total"].totals()
    return sum(count for key, count in totals.items() if key[0] == component and reason in (None, key[1]))


class Collector:
    """A custom collector whose ``collect`` is the given function."""

    def __init__(self, collect):
        self.collect = collect


_CONSOLE = """
    import os, sys
    import cortex_telemetry as ct

    for line in sys.stdin:
        answer = None
        exec(eval(line))
        print(repr(answer), flush=True)
"""


class Console:
    """A Python process that runs what it is told. ``ct`` and ``os`` are imported there."""

    def __init__(self, process):
        self.process = process

    def run(self, source):
        print(repr(source), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        assert reply, "the process ended"
        return eval(reply)

    def value(self, expression):
        return self.run(f"answer = {expression}")

    def scrape(self, registry="ct.REGISTRY"):
        return parse_metrics(self.value(f"ct.generate_latest({registry}, openmetrics=True)"))

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait(30) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def consoles(folder):
    """Gives a function that starts a Console, whose temporary directory is ``folder / "tmp"``."""
    script = write_script(folder, _CONSOLE, "console.py")
    (folder / "tmp").mkdir()
    with contextlib.ExitStack() as stack:

        def start(source="", **env):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [sys.executable, script]
            process = running(command, cwd=folder, env={"TMPDIR": folder / "tmp", **env}, **pipes)
            console = Console(stack.enter_context(process))
            console.run(source)
            return console

        yield start
