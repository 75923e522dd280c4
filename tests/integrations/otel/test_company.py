"""We run beside real instrumentations. The same program on the OpenTelemetry SDK is the oracle."""

import json
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from cortex_telemetry.testing import parse_metrics
from tests.support import subjects
from tests.support.processes import free_port, run_python, running

OPENAI = ("chat", "chat_stream", "async_stream", "responses")
SERVERS = tuple(f"serve_{name}" for name in ("fastapi", "starlette", "flask", "django", "wsgi"))
SCENARIOS = {
    "contrib": (*SERVERS, "call_http", "call_sqlite", "call_redis", "call_bedrock"),
    "openinference": (*OPENAI, "langgraph", "langgraph_stream", "cached", "agents_sdk"),
    "openllmetry": (*OPENAI, "langgraph", "langgraph_stream"),
}
BRIDGED = ("bridge", "bridge first", "bridge last")
CASES = [
    (group, set_up, scenario)
    for group, scenarios in SCENARIOS.items()
    for set_up in (BRIDGED if group == "contrib" else (*BRIDGED, "sdk first", "sdk last"))
    for scenario in scenarios
]
QUIET = {"LANGSMITH_TRACING": "false", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    subjects.package("openinference.semconv")
    folder, port = tmp_path_factory.mktemp("company"), free_port()
    redis = [subjects.program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with running(redis, cwd=folder, port=port, stdout=subprocess.DEVNULL):
        done = run_python(Path(__file__).with_name("company.py"), port, cwd=folder, env=QUIET, timeout=280)
    return json.loads(done.stdout)


@pytest.mark.parametrize(("group", "set_up", "scenario"), CASES)
def test_the_program_and_its_spans_are_as_on_the_sdk(runs, group, set_up, scenario):
    oracle, ours = runs[group]["sdk"][scenario], runs[group][set_up][scenario]
    assert oracle["tree"] and isinstance(oracle["outcome"], (list, str)) and "Error" not in oracle["outcome"]
    assert (ours["outcome"], ours["tree"]) == (oracle["outcome"], oracle["tree"])
    assert set(ours["logged"]) <= set(oracle["logged"])
    assert ours["leaks"] == []


@pytest.mark.parametrize(("group", "set_up", "scenario"), [case for case in CASES if case[0] != "contrib"])
def test_each_paid_request_is_one_row(runs, group, set_up, scenario):
    ours = runs[group][set_up][scenario]
    if (set_up, scenario) == ("bridge", "chat_stream"):  # Only our wrapper asks a stream for its usage.
        assert ours["bill"] == [["acme", None, "no_usage"]]
    else:
        paid = ours["requests"] - (scenario == "chat")  # Its second request is refused.
        assert ours["bill"] == [["acme", [10_000, 100, 9000], None]] * paid


@pytest.mark.parametrize("group", ["openinference", "openllmetry"])
def test_a_bridged_call_has_its_price(runs, group):
    assert list(map(Decimal, runs[group]["bridge"]["chat"]["costs"])) == [Decimal("0.0073")]


@pytest.mark.parametrize("set_up", BRIDGED)
def test_botocores_input_includes_the_cache(runs, set_up):
    assert runs["contrib"][set_up]["call_bedrock"]["bill"] == [["acme", [1100, 100, 400], None]]


@pytest.mark.parametrize(
    ("group", "scenario", "session"),
    [
        ("openinference alone", "langgraph", "talk"),
        ("openinference alone", "langgraph_stream", "talk"),
        ("openllmetry", "langgraph", "talk"),
        ("openllmetry", "langgraph_stream", "talk"),
        ("openinference", "agents_sdk", "talk"),
    ],
)
def test_a_run_becomes_one_turn_with_its_calls_and_its_tool(runs, group, scenario, session):
    ours = runs[group]["bridge"][scenario]
    steps = {
        kind: [step for step in ours["steps"] if step["step"] == kind]
        for kind in ("agent_turn", "llm_call", "tool_execution")
    }
    [turn], [tool] = steps["agent_turn"], steps["tool_execution"]
    assert (turn.get("session_id"), turn["llm_calls"], turn["tokens_in"], turn["cost_usd"]) == (
        session,
        2,
        20_000,
        0.0146,
    )
    assert (tool["tool_name"], tool["status"]) == ("look_up", "success")
    assert [call["tokens_in"] for call in steps["llm_call"]] == [10_000] * 2
    assert ours["sessions"] == [session] * 2


@pytest.mark.parametrize("scenario", ["langgraph", "langgraph_stream"])
def test_a_call_whose_span_is_outside_its_run_s_trace_has_the_session(runs, scenario):
    assert runs["openinference"]["bridge"][scenario]["sessions"] == ["talk"] * 2


def total(runs, group, set_up, name):
    families = parse_metrics(runs[group][set_up]["metrics"])
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


@pytest.mark.parametrize("set_up", BRIDGED)
@pytest.mark.parametrize(("group", "turns"), [("openinference", 3), ("openllmetry", 2)])
def test_the_agent_metrics_count_each_turn_and_tool_once(runs, group, turns, set_up):
    assert [total(runs, group, set_up, name) for name in ("agent_turns_total", "tool_calls_total")] == [
        turns
    ] * 2


@pytest.mark.parametrize("set_up", BRIDGED)
def test_the_instrumentations_metrics_are_scraped_beside_ours(runs, set_up):
    requests = 4 * len(SERVERS)
    assert total(runs, "contrib", set_up, "http_server_duration_milliseconds_count") == requests
    assert total(runs, "contrib", set_up, "http_server_requests_total") == (set_up != "bridge") * requests
