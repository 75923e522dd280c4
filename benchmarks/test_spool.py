import time

import cortex_telemetry as ct
from cortex_telemetry.records import frozen
from cortex_telemetry.redaction.identifiers import masked_event
from cortex_telemetry.usage import events
from tests.support.pricing import event

CALLS = 20_000
MOST_NANOSECONDS = 10_000


class Counting(ct.Backend):
    kinds = ("usage",)
    count = 0

    def write_usage(self, events):
        self.count += len(events)


def fresh_calls():
    """Each call's announcement and final event, with ids that masking has not seen."""
    calls = []
    for number in range(CALLS):
        name = f"{time.time_ns():020x}{number:012x}"
        context = frozen({"tenant_id": "acme", "request_id": name})
        opened = event()._replace(event_id=name, context=context, trace_id="a" * 32, span_id="b" * 16)
        ended = opened._replace(response_id=f"chatcmpl-{name}")
        calls.append((opened._replace(tokens=None, incomplete="interrupted"), ended))
    return calls


def test_what_the_spool_adds_to_a_call(measure, report, tmp_path):
    """All CPU from the announcement to the backend, less the one masking that a row needs with no spool."""

    def spooled():
        calls = fresh_calls()
        ct.configure(backend=(backend := Counting()), spool_dir=tmp_path)
        started = time.process_time()
        for opened, ended in calls:
            events.announce(opened)
            events.publish(ended)
        assert ct.shutdown(60) and backend.count == CALLS
        return time.process_time() - started

    def masked_only():
        calls = fresh_calls()
        started = time.process_time()
        for _, ended in calls:
            masked_event(ended)
        return time.process_time() - started

    whole, masking, _ = (seconds / CALLS * 1e9 for seconds in measure(spooled, masked_only, 7))
    report("a usage event, from its announcement to a backend", whole)
    report("what the spool adds to that", whole - masking, MOST_NANOSECONDS, floor=1, against="a budget")
