"""What an asyncio application feels while telemetry works beside it.

Each side runs in its own process. Its loop makes 5,000 spans a second and asks to wake every millisecond,
while this process scrapes its 100,000 series. The figure is how late the loop wakes, on the wall clock.
"""

import json
import subprocess
import sys
import time

from benchmarks.receiver import remote_receiver
from tests.support.processes import free_port, http_get, running, write_script

SECONDS = 8
SERIES = 100_000

OURS = f"""
import cortex_telemetry as ct
ct.configure(backend="otlp", otlp_endpoint=url, otlp_signals="traces")
requests = ct.Counter("app_requests", "Requests.", ["path", "code"], max_series={SERIES})
start_span, flush = ct.span, ct.flush
ct.start_http_server(port, "127.0.0.1")
"""
PEERS = """
import prometheus_client
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
prometheus_client.disable_created_metrics()  # Ours are off by default.
requests = prometheus_client.Counter("app_requests", "Requests.", ["path", "code"])
start_span, flush = provider.get_tracer("app").start_as_current_span, provider.force_flush
prometheus_client.start_http_server(port, "127.0.0.1")
"""
APPLICATION = f"""
for number in range({SERIES}):
    requests.labels(f"/items/{{number // 4}}", number % 4).inc(number)

async def main():
    delays, made, started = [], 0, time.perf_counter()
    while (now := time.perf_counter()) < started + {SECONDS}:
        await asyncio.sleep(0.001)
        delays.append(time.perf_counter() - now - 0.001)
        while made < (time.perf_counter() - started) * 5000:
            with start_span("work", attributes={{"user": f"u{{made}}", "n": made, "ok": True, "score": 0.5}}):
                made += 1
    return sorted(delays), made

print("ready", flush=True)
delays, made = asyncio.run(main())
flush()
print(json.dumps([delays[len(delays) * 99 // 100], delays[-1], made]), flush=True)
sys.stdin.read()
"""


def feel(set_up, folder):
    """The p99 and the worst delay in nanoseconds, and the share of spans that were lost."""
    with remote_receiver() as receiver:
        port = free_port()
        source = (
            f"import asyncio, json, sys, time\nurl, port = {receiver.url!r}, {port}\n{set_up}{APPLICATION}"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with running([sys.executable, write_script(folder, source)], cwd=folder, **pipes) as process:
            process.stdout.readline()
            for _ in range(3):
                time.sleep(1)
                assert http_get(f"http://127.0.0.1:{port}/metrics").count("\napp_requests_total{") == SERIES
            p99, worst, made = json.loads(process.stdout.readline())
        return p99 * 1e9, worst * 1e9, 100 * (made - receiver.count()) / made


def test_loop_delay(report, tmp_path):
    ours, peers = feel(OURS, tmp_path), feel(PEERS, tmp_path)
    against = "both peers"
    report("event loop delay, p99", ours[0], peers[0], against=against)
    report("event loop delay, worst", ours[1], peers[1], against=against)
    report("spans that the peers lost meanwhile", peers[2], unit="%")
    assert ours[2] == 0
