"""One side's tracer, set up to deliver somewhere that can count what arrived."""

import contextlib
import random

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import OURS
from benchmarks.receiver import remote_receiver

SDK = "OpenTelemetry SDK"
# Where spans go. The peer has no store, so beside STORE it exports to the collector.
STORE, COLLECTOR, MEMORY = "lens.db", "a collector", "memory"
# The SDK's default queue of 2,048 would drop spans from a burst.
_PEER_QUEUE = 131_072
_WORDS = (
    "the a of to and in is that for it with as on be by this are from or an customer order refund model "
    "answer question search result document summary account shipping delay policy invoice, however, please "
    "today. Thanks. I We The Note: don't it's \"quoted\" (see below) 2026 $40 follow-up\n"
).split(" ")


def prose(seed, characters):
    return " ".join(random.Random(seed).choices(_WORDS, k=characters // 4))[:characters]


def four_attributes(number):
    return {"user": f"user-{number}", "route": f"/items/{number}", "attempt": number, "score": number / 7}


class _Counting:
    """Our backend and the SDK's exporter for MEMORY."""

    count = calls = 0

    def write_spans(self, spans):
        self.count += len(spans)

    def write_usage(self, events):
        self.calls += sum(event.incomplete is None for event in events)

    def take(self):
        count, self.count = self.count, 0
        return count


class Tracer:
    """``with Tracer(side, to) as tracer``. ``span(name, attributes=...)`` opens a span on either side.

    ``settings`` are ours. The peer follows ``sample_ratio`` and ``otlp_compression``.
    """

    def __init__(self, side, to=MEMORY, **settings):
        self.ours, self._to = side == OURS, to
        self._exits = contextlib.ExitStack()
        if to == COLLECTOR or (to == STORE and not self.ours):
            self.receiver = self._exits.enter_context(remote_receiver())
            self.arrived = self.receiver.count
        (self._set_up_ours if self.ours else self._set_up_peer)(to, settings)

    def _set_up_ours(self, to, settings):
        if to == COLLECTOR:
            settings = {"backend": "otlp", "otlp_endpoint": self.receiver.url, **settings}
        elif to == MEMORY:
            self.backend = backend = type("Counting", (_Counting, ct.Backend), {})()
            settings, self.arrived = {"backend": backend, **settings}, backend.take
        else:
            self._stored, self.arrived = 0, self._newly_stored
        ct.configure(**settings)
        self._exits.callback(ct.shutdown)
        self.span, self.flusher = ct.span, lambda: ct.flush(600)

    def _newly_stored(self):
        before, self._stored = self._stored, ct.Lens("lens.db").count("spans")
        return self._stored - before

    def _set_up_peer(self, to, settings):
        from opentelemetry.sdk.trace import TracerProvider, export, sampling

        if to == MEMORY:

            class Exporter(_Counting, export.SpanExporter):
                def export(self, spans):
                    self.write_spans(spans)
                    return export.SpanExportResult.SUCCESS

            exporter = Exporter()
            self.arrived = exporter.take
        else:
            from opentelemetry.exporter.otlp.proto.http import Compression
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

            compression = Compression(settings.get("otlp_compression", "none"))
            exporter = OTLPSpanExporter(f"{self.receiver.url}/v1/traces", compression=compression)
        ratio = settings.get("sample_ratio")
        self.provider = TracerProvider(sampler=ratio and sampling.ParentBasedTraceIdRatio(ratio))
        self.processor = export.BatchSpanProcessor(exporter, max_queue_size=_PEER_QUEUE)
        self.provider.add_span_processor(self.processor)
        self._exits.callback(self.provider.shutdown)
        self.peer = self.provider.get_tracer("benchmark")
        self.span, self.flusher = self.peer.start_as_current_span, self.provider.force_flush

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._exits.close()

    def flush(self):
        assert self.flusher()

    def reopen(self):
        """The store closes while the other side has its turn. A busy application keeps it open."""
        for _ in range(2 * (self._to == STORE)):  # The first flush after a pause closes it again.
            with self.span("reopen"):
                pass
            self.flush()
            self.arrived()

    def cost(self, work, spans, caller_only=False):
        """The CPU of ``work()`` and a flush, after which ``spans`` new spans must have arrived."""
        self.reopen()
        if caller_only:
            started = clocks.thread()
            work()
            spent = clocks.thread() - started
            self.flush()
        else:
            spent = clocks.cpu(lambda: (work(), self.flush()))
        assert (arrived := self.arrived()) == spans, f"{arrived} of {spans} spans arrived"
        return spent


def traced(load, to=MEMORY, spans=None, caller_only=False, **settings):
    """A row that times ``load(tracer, count)()``, which makes ``spans`` spans, or else ``count``."""

    def rounds(side, count):
        with Tracer(side, to, **settings) as tracer:
            work = load(tracer, count)
            while True:
                yield tracer.cost(work, count if spans is None else spans, caller_only)

    return rounds


def spans_with(attributes_of, to=MEMORY, caller_only=False, **settings):
    """A row of root spans. No number is given to ``attributes_of`` twice, so no cache has seen a value."""

    def rounds(side, count):
        with Tracer(side, to, **settings) as tracer:
            first, start, kept = 0, tracer.span, 0 if "sample_ratio" in settings else count
            while True:
                inputs = list(map(attributes_of, range(first, first := first + count)))

                def work(inputs=inputs):
                    for attributes in inputs:
                        with start("work", attributes=attributes):
                            pass

                yield tracer.cost(work, kept, caller_only)

    return rounds
