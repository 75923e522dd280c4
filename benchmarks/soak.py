"""Two long runs with default settings: ``python -m benchmarks.soak [SECONDS]``.

The first sends 1,000 spans a second through a 60 s outage, and checks that each arrives once.
The second changes labels, tenants and threads for ten minutes, and checks that memory stays flat.
"""

import itertools
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import cortex_telemetry as ct
from benchmarks.receiver import remote_receiver
from tests.support.otlp import Receiver
from tests.support.processes import http_get

OUTAGE_SECONDS = 60
# Memory first rises as the caches and the series limits fill, so the first third is not judged.
ALLOWED_GROWTH = 1.05


def memory_mb():
    return ct.REGISTRY.get_sample_value("memory_mb")


def paced(seconds, per_second):
    started = time.monotonic()
    for number in range(int(seconds * per_second)):
        time.sleep(max(started + number / per_second - time.monotonic(), 0))
        yield number


def outage():
    with Receiver() as receiver:

        def refuse(request):
            request.body = b""  # The receiver shares our memory.
            return 503

        receiver.answer = refuse
        ct.configure(backend="otlp", otlp_endpoint=receiver.url)
        before = memory_mb()
        for number in paced(OUTAGE_SECONDS, 1000):
            with ct.span("work", {"number": number, "user": f"user-{number}"}):
                pass
        grown = memory_mb() - before
        receiver.answer = None
        assert ct.shutdown(30)
        numbers = sorted(int(span["attributes"]["number"]) for span in receiver.spans())
    assert numbers == list(range(OUTAGE_SECONDS * 1000))
    print(f"outage: all {len(numbers):,} spans arrived once; memory grew {grown:.0f} MB while they waited")


def churn(seconds, folder):
    requests = ct.Counter("soak_requests", "Requests.", ["path"])
    sizes = ct.Histogram("soak_size", "Sizes.", ["customer"])
    sessions = ct.Gauge("soak_sessions", "Open sessions.", ["session"])
    numbers = itertools.count()

    def turn(n):
        sessions.labels(f"session-{n}").inc()
        caller = ct.extract({f"x-header-{n}": "", "baggage": f"key{n}=value"})
        with (
            ct.usage_context(tenant_id=f"tenant-{n}", user_id=f"user-{n}", attributes={f"flag-{n}": n}),
            ct.span(f"request {n}", {f"key-{n}": n, "api_key": f"secret-{n}"}, parent=caller),
            ct.agent_turn(session_id=f"session-{n}", turn_id="1", provider="openai", model="gpt-4o"),
        ):
            with ct.llm_call(provider="openai", model=f"model-{n}" if n % 2 else "gpt-4o") as call:
                call.record_usage(input=n % 5000, output=20)
            with ct.tool_execution(f"tool-{n}", approved=True):
                requests.labels(f"/items/{n}").inc()
                sizes.labels(f"customer-{n}").observe(n % 10)
        sessions.remove(f"session-{n}")

    def burst():
        for _ in range(10):
            turn(next(numbers))

    with remote_receiver() as receiver:
        ct.configure(otlp_endpoint=receiver.url, lens_path=folder / "lens.db")
        server, _ = ct.start_http_server(0, "127.0.0.1")
        readings = []
        for number in paced(seconds, 40):
            thread = threading.Thread(target=burst)
            thread.start()
            thread.join()
            if number % 200 == 0:
                http_get(f"http://127.0.0.1:{server.server_port}/metrics")
                receiver.count("nothing")  # It then forgets what it has received.
                readings.append((memory_mb(), sys.getallocatedblocks()))
        assert ct.shutdown(30)
    turns = next(numbers)
    assert ct.Lens(folder / "lens.db").cost(by=["provider"]).total.calls == turns
    third = len(readings) // 3
    print(f"churn: {turns:,} turns, all billed")
    for unit, series in zip(("MB resident", "live blocks"), zip(*readings)):
        middle, last = statistics.median(series[third:-third]), statistics.median(series[-third:])
        print(f"  {unit}: {middle:,.0f} in the middle third, {last:,.0f} in the last")
        assert last <= middle * ALLOWED_GROWTH


if __name__ == "__main__":
    outage()
    with tempfile.TemporaryDirectory() as folder:
        churn(float(sys.argv[1]) if sys.argv[1:] else 600, Path(folder))
