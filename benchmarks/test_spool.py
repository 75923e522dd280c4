import itertools
import time

import cortex_telemetry as ct

CALLS = 5_000
MOST_NANOSECONDS = 10_000
_numbers = itertools.count()


class Counting(ct.Backend):
    kinds = ("usage",)
    count = 0

    def write_usage(self, events):
        self.count += sum(event.incomplete is None for event in events)


def seconds_for_calls(spool_dir):
    """All CPU from the first call to the end of the shutdown. Masking has seen none of the ids."""
    ids = [f"{number:029d}" for number in itertools.islice(_numbers, CALLS)]
    usage = {"prompt_tokens": 1200, "completion_tokens": 80}
    work = [(f"req-{name}", {"id": f"chatcmpl-{name}", "usage": usage}) for name in ids]
    ct.configure(backend=(backend := Counting()), spool_dir=spool_dir)
    started = time.process_time()
    for request_id, reply in work:
        with (
            ct.usage_context(tenant_id="acme", request_id=request_id),
            ct.llm_call(provider="openai", model="gpt-4o") as call,
        ):
            call.record(reply)
    assert ct.shutdown(60) and backend.count == CALLS
    return time.process_time() - started


def test_what_the_spool_adds_to_a_call(measure, report, tmp_path):
    on, off, _ = measure(lambda: seconds_for_calls(tmp_path), lambda: seconds_for_calls(False), 15)
    report("a model call, through the spool to a backend", on / CALLS * 1e9)
    added = (on - off) / CALLS * 1e9
    report("what the spool adds to that", added, MOST_NANOSECONDS, floor=1, against="a budget")
