"""An OTLP receiver in another process, so that its work counts for neither side."""

import contextlib
import subprocess
import sys

from tests.support.processes import ROOT, running

# For each signal named on its input, it prints how many distinct records have arrived since the last time.
_RECEIVER = """
import json, sys
from tests.support.otlp import JSON, Receiver, official_class

def identities(request):
    if request.signal == "traces" and request.headers["Content-Type"] != JSON:
        groups = official_class("traces").FromString(request.body).resource_spans
        return [span.span_id for group in groups for scope in group.scope_spans for span in scope.spans]
    if request.signal == "traces":
        groups = json.loads(request.body)["resourceSpans"]
        return [span["spanId"] for each in groups for scope in each["scopeSpans"] for span in scope["spans"]]
    if request.signal == "logs":
        return [record["attributes"]["event_id"] for record in request.records()]
    return [
        str((metric["name"], point.get("attributes")))
        for metric in request.records() if metric["name"].startswith("exported_")
        for point in (metric.get("sum") or metric["histogram"])["dataPoints"]
    ]

with Receiver() as receiver:
    print(receiver.url, flush=True)
    for line in sys.stdin:
        requests = receiver.requests_for(line.strip())
        receiver.requests.clear()
        print(len({each for request in requests for each in identities(request)}), flush=True)
"""


class RemoteReceiver:
    def __init__(self, process):
        self._process = process
        self.url = process.stdout.readline().strip()

    def count(self, signal="traces"):
        """How many distinct records have arrived since the last call."""
        print(signal, file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline())


@contextlib.contextmanager
def remote_receiver():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running([sys.executable, "-c", _RECEIVER], cwd=ROOT, **pipes) as process:
        yield RemoteReceiver(process)
