"""Our tracer and the OpenTelemetry SDK's, each delivering to something that only counts."""

import time

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

import cortex_telemetry as ct

SDK = "OpenTelemetry SDK"
# Under the SDK's default queue, so that neither side drops.
SPANS = 2000


class _Counting(ct.Backend, SpanExporter):
    count = 0

    def write_spans(self, spans):
        self.count += len(spans)

    def export(self, spans):
        self.write_spans(spans)
        return SpanExportResult.SUCCESS


class Tracers:
    def __init__(self, sampler=None, **settings):
        self._ours, self._theirs = _Counting(), _Counting()
        ct.configure(backend=self._ours, **settings)
        self.provider = TracerProvider(sampler=sampler)
        self.provider.add_span_processor(BatchSpanProcessor(self._theirs))
        self.peer = self.provider.get_tracer("benchmark")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        ct.shutdown()
        self.provider.shutdown()

    def sides(self, ours, peer, expected, clock=time.thread_time):
        """Two sides for ``compare``. Each checks that ``expected`` spans arrived.

        By default they time the caller's thread. With ``time.process_time`` the workers count too.
        """

        def side(work, flush, counting):
            def run():
                counting.count = 0
                started = clock()
                work()
                flush()
                elapsed = clock() - started
                assert counting.count == expected
                return elapsed

            return run

        return side(ours, ct.flush, self._ours), side(peer, self.provider.force_flush, self._theirs)
