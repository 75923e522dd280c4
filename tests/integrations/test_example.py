"""The FastAPI agent of docs/examples, under two workers."""

import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry.testing.exposition import parse_metrics
from tests.support import subjects
from tests.support.processes import ROOT, free_port, http_get, running, wait_for
from tests.support.providers import MockProvider, Reply

httpx2 = subjects.package("httpx2")
subjects.package("uvicorn")

EXAMPLE = ROOT / "docs" / "examples" / "fastapi_agent.py"


def test_it_has_at_most_six_lines_of_telemetry():
    assert 0 < len([line for line in EXAMPLE.read_text().splitlines() if re.search(r"\bct\b", line)]) <= 6


def test_two_workers_give_the_right_metrics_traces_and_bill(tmp_path):
    port, log = free_port(), tmp_path / "uvicorn.log"
    url = f"http://127.0.0.1:{port}"
    options = ["--app-dir", EXAMPLE.parent, "--host", "127.0.0.1", "--port", port, "--workers", 2]
    command = [sys.executable, "-B", "-m", "uvicorn", *options, "--no-access-log", "fastapi_agent:app"]
    tenants = ["north"] * 30 + ["south"] * 10

    def ask(tenant):
        reply = client.post(f"{url}/chat", json={"question": "violet-otter?"}, headers={"X-Tenant": tenant})
        assert reply.json() == "The answer is forty-two."

    def totals():
        scrape = parse_metrics(http_get(f"{url}/metrics"))
        names = "http_server_requests_total", "token_input_total", "cost_usd_total"
        return [sum(sample.value for sample in scrape.samples(name)) for name in names]

    with (
        MockProvider() as mock,
        log.open("w") as errors,
        httpx2.Client(headers={"Connection": "close"}) as client,
    ):
        client.timeout = 60
        mock.script(Reply(tool_call=("order_status", {"order": 7}), finish_reason="tool_calls"))
        env = {"OPENAI_BASE_URL": f"{mock.url}/v1", "OPENAI_API_KEY": "none"}
        with running(command, cwd=tmp_path, env=env, stderr=errors) as server:
            wait_for(lambda: log.read_text().count("startup complete") == 2)
            ask(tenants[0])
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(ask, tenants[1:]))
            wait_for(lambda: totals() == pytest.approx([40, 41_000, 41 * 0.0035]))
            server.send_signal(signal.SIGTERM)
            server.wait(30)

    lens = ct.Lens(tmp_path / "lens.db")
    bill = {row.key: (row.spend.calls, row.spend.cost_usd) for row in lens.cost(by=["tenant_id"]).rows}
    assert bill == {("north",): (31, Decimal("0.1085")), ("south",): (10, Decimal("0.035"))}
    traces = lens.traces(limit=100)
    assert sorted((trace.name, trace.attributes["tenant_id"]) for trace in traces) == [
        ("POST /chat", tenant) for tenant in tenants
    ]
    assert sum(trace.span_count for trace in traces) == 40 + 41
