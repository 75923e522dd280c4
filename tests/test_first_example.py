"""The first example and its two commands, with the real OpenAI SDK, Prometheus and collector."""

import json
import subprocess
import sys
from decimal import Decimal

import pytest

from tests.support import subjects
from tests.support.otlp import real_collector
from tests.support.processes import free_port, run_cli, running, wait_for, write_script
from tests.support.prometheus import scraping
from tests.support.providers import MockProvider

APPLICATION = """
    import sys

    import openai

    import cortex_telemetry as ct

    client = openai.OpenAI(base_url=sys.argv[1], api_key="test")
    ct.configure()
    ct.start_http_server(int(sys.argv[2]), addr="127.0.0.1")

    def turn(turn_id, search):
        with ct.usage_context(tenant_id="acme", feature="search"):
            with ct.agent_turn(session_id="s1", turn_id=turn_id, provider="openai", model="gpt-4o"):
                with ct.memory_retrieval(tier="episodic") as span:
                    span.set("result_count", 3)
                with ct.llm_call(provider="openai", model="gpt-4o") as call:
                    messages = [{"role": "user", "content": "Hello"}]
                    call.record(client.chat.completions.create(model="gpt-4o", messages=messages))
                with ct.tool_execution("web_search", approved=True):
                    search()

    try:
        turn("t0", lambda: 1 / 0)
    except ZeroDivisionError:
        turn("t1", list)
    sys.stdin.read()
"""
STEPS = ["agent_turn", "memory_retrieval", "llm_call", "tool_execution"]
# Two calls of 1,000 tokens in and 100 out, at $2.50 and $10 a million.
TOTALS = {
    "sum(agent_turns_total)": 2,
    'token_input_total{provider="openai",model="gpt-4o"}': 2000,
    "sum(token_output_total)": 200,
    "sum(cost_usd_total)": 0.007,
    "sum(agent_turn_cost_usd_sum)": 0.007,
    'tool_calls_total{tool="web_search",status="success"}': 1,
    'errors_total{type="ZeroDivisionError"}': 1,
}


def test_the_first_example_end_to_end(tmp_path):
    subjects.package("openai")
    port = free_port()
    with MockProvider() as mock, real_collector(tmp_path) as collector:
        command = [sys.executable, write_script(tmp_path, APPLICATION), f"{mock.url}/v1", port]
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with running(command, cwd=tmp_path, env=env, stdin=subprocess.PIPE) as application:
            with scraping(port, tmp_path) as prometheus:
                wait_for(lambda: prometheus.query("sum(agent_turns_total) == 2"))
                wait_for(lambda: prometheus.query("count_over_time(agent_turns_total[1m]) > 1"))
                assert {query: prometheus.query(query)[0][1] for query in TOTALS} == pytest.approx(TOTALS)
            application.stdin.close()
            assert application.wait(30) == 0
        forwarded = collector.sink.wait_for("traces", 8)

    assert len(forwarded) == 8
    for root in [span for span in forwarded if not span.get("parentSpanId")]:
        spans = {span["name"]: span for span in forwarded if span["traceId"] == root["traceId"]}
        failed = ["agent_turn", "tool_execution"] if root["attributes"]["turn_id"] == "t0" else []
        assert [spans[name].get("parentSpanId") for name in STEPS[1:]] == [root["spanId"]] * 3
        assert [name for name in STEPS if spans[name].get("status", {}).get("code") == 2] == failed
        assert {span["attributes"]["tenant_id"] for span in spans.values()} == {"acme"}
        assert spans["memory_retrieval"]["attributes"]["result_count"] == 3
        assert spans["llm_call"]["attributes"]["tokens_in"] == 1000
        assert spans["tool_execution"]["attributes"]["approved"] is True

    waterfall = run_cli("trace", "last", cwd=tmp_path).stdout
    assert all(name in waterfall for name in STEPS) and "$0.0035" in waterfall
    last = json.loads(run_cli("trace", "last", "--json", cwd=tmp_path).stdout)
    assert [span["name"] for span in last["spans"]] == STEPS
    [row] = json.loads(run_cli("cost", "--by", "tenant_id", "--json", cwd=tmp_path).stdout)["rows"]
    assert (row["tenant_id"], row["calls"], Decimal(row["cost_usd"])) == ("acme", 2, Decimal("0.007"))
