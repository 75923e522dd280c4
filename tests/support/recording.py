"""See what the library delivered and dropped."""

from cortex_telemetry import health
from cortex_telemetry.delivery.backend import Backend


class Recorder(Backend):
    """A backend that keeps everything. Call ``ct.flush()`` before reading it."""

    name = "recorder"

    def __init__(self):
        self.spans = []
        self.usage = []

    def write_spans(self, spans):
        self.spans.extend(spans)

    def write_usage(self, events):
        self.usage.extend(events)

    def one(self, name):
        [span] = [span for span in self.spans if span.name == name]
        return span


def dropped(kind, reason=None):
    totals = health.counts["dropped_total"].totals()
    return sum(count for key, count in totals.items() if key[0] == kind and reason in (None, key[1]))
