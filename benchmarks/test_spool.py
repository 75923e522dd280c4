import time

import cortex_telemetry as ct
from cortex_telemetry.records import frozen
from cortex_telemetry.usage import events
from tests.support.pricing import event

CALLS = 20_000
MOST_SECONDS = 10e-6


class Counting(ct.Backend):
    kinds = ("usage",)
    count = 0

    def write_usage(self, events):
        self.count += len(events)


def test_what_the_spool_adds_to_a_call(measure, report, tmp_path):
    """All of the ledger's CPU for a call, against none: masking, both appends, syncing and delivery."""

    def spooled():
        calls = []
        for number in range(CALLS):
            name = f"{time.time_ns():020x}{number:012x}"
            context = frozen({"tenant_id": "acme", "request_id": name})
            opened = event()._replace(event_id=name, context=context, trace_id="a" * 32, span_id="b" * 16)
            calls.append(
                (
                    opened._replace(tokens=None, incomplete="interrupted"),
                    opened._replace(response_id=f"chatcmpl-{name}"),
                )
            )
        ct.configure(backend=(backend := Counting()), spool_dir=tmp_path)
        started = time.process_time()
        for opened, ended in calls:
            events.announce(opened)
            events.publish(ended)
        assert ct.shutdown(60) and backend.count == CALLS
        return time.process_time() - started

    ours, budget, ratio = measure(spooled, lambda: CALLS * MOST_SECONDS, 7)
    path = "the spool, for one call with its announcement"
    report(path, ours / CALLS * 1e9, budget / CALLS * 1e9, floor=1, against="a budget", ratio=ratio)
