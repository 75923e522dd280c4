"""Our OTLP backend and the OpenTelemetry SDK's exporter, each sending to a receiver in another process."""

import contextlib
import subprocess
import sys
import time

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import cortex_telemetry as ct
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
        print(len({each for request in requests for each in identities(request)}), flush=True)
        receiver.requests.clear()
"""


class RemoteReceiver:
    def __init__(self, process):
        self._process = process
        self.url = process.stdout.readline().strip()

    def count(self, signal="traces"):
        """How many distinct records have arrived since the last call."""
        print(signal, file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline())

    def side(self, work, expected, signal="traces"):
        """A side for ``compare``: all the CPU of ``work``, after which ``expected`` records must be here."""

        def run():
            started = time.process_time()
            work()
            elapsed = time.process_time() - started
            assert self.count(signal) == expected
            return elapsed

        return run


@contextlib.contextmanager
def remote_receiver():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running([sys.executable, "-c", _RECEIVER], cwd=ROOT, **pipes) as process:
        yield RemoteReceiver(process)


@contextlib.contextmanager
def exporting(spans, work, bursts=1, **settings):
    """Two sides that each call ``work(start_span)``, then flush, ``bursts`` times over.

    ``spans`` is how many one call makes. Keep it under the SDK's default queue, so that it drops none.
    """
    with remote_receiver() as receiver:
        compression = Compression.Gzip if settings.get("otlp_compression") else None
        provider = TracerProvider()
        provider.add_span_processor(
            BatchSpanProcessor(OTLPSpanExporter(f"{receiver.url}/v1/traces", compression=compression))
        )
        tracer = provider.get_tracer("benchmark")
        ct.configure(backend="otlp", otlp_endpoint=receiver.url, **settings)

        def ours():
            for _ in range(bursts):
                work(ct.span)
                assert ct.flush(60)

        def peer():
            for _ in range(bursts):
                work(tracer.start_as_current_span)
                assert provider.force_flush()

        try:
            yield receiver.side(ours, spans * bursts), receiver.side(peer, spans * bursts)
        finally:
            ct.shutdown()
            provider.shutdown()


def spans_with(attribute_sets):
    def work(start_span):
        for attributes in attribute_sets:
            with start_span("work", attributes=attributes):
                pass

    return work
