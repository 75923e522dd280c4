"""Every call of the vocabulary gives its span or event and feeds its metric, as the manual says."""

import dataclasses
import re
from typing import NamedTuple

import attrs
import pytest

import cortex_telemetry as ct
from tests.support.billing import acme_call
from tests.support.processes import ROOT
from tests.support.recording import dropped


def enter(block):
    with block:
        pass


def optimize():
    with ct.optimizer_run("gepa") as run, run.round() as this_round:
        this_round.candidate("c1", scores={"accuracy": 0.8})


def route():
    return ct.routing(namespace="chat", slice="eu", logical_model="fast")


# name: (how to make it, a metric that it raises to 1, that metric's labels)
SPANS = {
    "agent_turn": (lambda: enter(ct.agent_turn("s", "t", "p", "m")), "agent_turns_total", {"model": "m"}),
    "memory_retrieval": (lambda: enter(ct.memory_retrieval("episodic")), None, {}),
    "llm_call": (acme_call, "llm_calls_total", {"status": "success"}),
    "tool_execution": (lambda: enter(ct.tool_execution("t")), "tool_calls_total", {"tool": "t"}),
    "reflection": (lambda: enter(ct.reflection(2)), None, {}),
    "quartermaster_predict": (lambda: enter(ct.quartermaster_predict(0.7, {})), "qm_predictions_total", {}),
    "generation": (lambda: enter(ct.generation("plan")), "generations_total", {"name": "plan"}),
    "generation_attempt": (lambda: enter(ct.generation_attempt()), "generation_attempts_total", {}),
    "actor_turn": (lambda: enter(ct.actor_turn("planner")), "actor_turns_total", {"status": "success"}),
    "delegation": (lambda: enter(ct.delegation("helper")), "delegations_total", {"agent": "helper"}),
    "mcp_call": (lambda: enter(ct.mcp_call("fs", "tools/call", "ls")), "mcp_calls_total", {"server": "fs"}),
    "optimizer_run": (optimize, "optimizer_runs_total", {"optimizer": "gepa"}),
    "optimizer_round": (optimize, "optimizer_pareto_front_size", {"optimizer": "gepa"}),
    "optimizer_candidate": (optimize, "optimizer_candidates_total", {"optimizer": "gepa"}),
}
EVENTS = {
    "intent": (lambda: ct.record_intent(False), "validator_intents_total", {"status": "rejected"}),
    "job": (lambda: ct.record_job("done"), "scheduler_jobs_total", {"status": "done"}),
    "consolidation": (lambda: ct.record_consolidation("a"), "memory_consolidations_total", {"tier": "a"}),
    "validation_failure": (
        lambda: ct.record_validation_failure(("items", 3, "id")),
        "validation_failures_total",
        {},
    ),
    "assertion_retry": (ct.record_assertion_retry, "assertion_retries_total", {}),
    "max_steps": (lambda: ct.record_max_steps(10), "max_step_exits_total", {}),
    "output": (lambda: ct.record_output({"a": 1}), "generation_outputs_total", {"type": "dict"}),
    "context_pressure": (lambda: ct.record_context_pressure(1, 2), "context_pressure_total", {"level": "ok"}),
    "discovery": (lambda: ct.record_discovery(["a", "b"]), "discoveries_total", {}),
    "recall": (lambda: ct.record_recall(iter([1, 2])), "recalls_total", {}),
    "skill": (lambda: ct.record_skill("sql"), "skills_loaded_total", {"skill": "sql"}),
    "routing.ranked": (lambda: route().ranked(["a"]), "routing_events_total", {"event": "ranked"}),
    "routing.selected": (lambda: route().selected("a"), "routing_events_total", {"event": "selected"}),
    "routing.fallback": (lambda: route().fallback("a", "b"), "routing_events_total", {"event": "fallback"}),
    "routing.observation": (
        lambda: route().observation("a", latency_ms=1),
        "routing_latency_seconds_count",
        {},
    ),
    "routing.store-error": (
        lambda: route().store_error("observe", OSError()),
        "routing_events_total",
        {"namespace": "chat", "event": "store-error"},
    ),
}


def manual(heading):
    """The table under a heading of the manual: by the first name in a row, the names in each later cell."""
    section = (ROOT / "docs/agents.md").read_text(encoding="utf-8").partition(f"\n## {heading}\n")[2]
    rows = [line.split("|")[1:-1] for line in section.partition("\n## ")[0].splitlines() if line[:3] == "| `"]
    cells = [[re.findall(r"`([^`]+)`", cell) for cell in row] for row in rows]
    return {row[0][0]: row[1:] for row in cells}


def is_metric(name):
    return any(name in (family.name, f"{family.name}_total") for family in ct.REGISTRY.collect())


@pytest.mark.parametrize("name", SPANS)
def test_each_span_and_its_metric(seen, name):
    make, metric, labels = SPANS[name]
    make()
    _, attributes, metrics = manual("Spans")[name]
    assert set(seen.span(name).attributes) <= set(attributes)
    assert all(map(is_metric, metrics))
    if metric is not None:
        assert seen.metric(metric, labels) == 1 and metric in metrics


@pytest.mark.parametrize("name", EVENTS)
def test_each_event_and_its_metric(seen, name):
    make, metric, labels = EVENTS[name]
    with ct.span("current"):
        make()
    make()  # with no span to put it on
    [event] = seen.span("current").events
    _, attributes, metrics = manual("Events")[event.name]
    assert event.name == name
    assert set(event.attributes) - {"namespace", "slice", "logical_model"} <= set(attributes)
    assert seen.metric(metric, labels) == 2 and metric.removesuffix("_count") in metrics


def test_the_manual_lists_the_whole_vocabulary():
    assert set(manual("Spans")) == set(SPANS)
    assert set(manual("Events")) == set(EVENTS)
    text = (ROOT / "docs/agents.md").read_text(encoding="utf-8")
    public = [name for name, module in ct._MODULES.items() if module.startswith("agent.")]
    assert public
    assert [name for name in public if name not in text] == []


def test_the_two_gauges(seen):
    ct.set_qm_accuracy("history", 0.8)
    ct.set_mqm_weight("history", 0.25)
    assert (seen.metric("qm_accuracy", signal="history"), seen.metric("mqm_weights", signal="history")) == (
        0.8,
        0.25,
    )


def test_attempts_number_themselves_and_the_generation_carries_their_cost(seen):
    with ct.generation("refund"):
        for fail in (lambda: ct.record_validation_failure("amount"), ct.record_assertion_retry, lambda: None):
            with ct.generation_attempt():
                acme_call()
                fail()

    attempts = [span.attributes for span in seen.spans if span.name == "generation_attempt"]
    assert [(each["attempt"], each["status"]) for each in attempts] == [
        (1, "invalid"),
        (2, "invalid"),
        (3, "success"),
    ]
    assert seen.span("generation").attributes["attempts"] == 3
    assert seen.span("generation").attributes["cost_usd"] == 0.009


@dataclasses.dataclass
class AsDataclass:
    city: str


@attrs.define
class AsAttrs:
    city: str


class AsTuple(NamedTuple):
    city: str


@pytest.mark.parametrize("kind", [AsDataclass, AsAttrs, AsTuple, dict])
def test_an_output_shows_its_type_and_fields_but_no_values(seen, kind):
    with ct.generation("trip"):
        ct.record_output(kind(city="Oslo"))
    assert seen.span("generation").events[0].attributes == {"type": kind.__name__, "fields": ["city"]}


@pytest.mark.parametrize(
    ("used", "level"),
    [(0, "ok"), (699, "ok"), (700, "watch"), (899, "watch"), (900, "critical"), (2000, "critical")],
)
def test_context_pressure_levels(seen, used, level):
    assert ct.record_context_pressure(used, 1000) == level
    assert seen.metric("context_pressure_total", level=level) == 1


def test_context_pressure_without_a_ratio_is_counted_as_dropped():
    assert [ct.record_context_pressure(*pair) for pair in [(1, 0), (None, 10), (-1, 10)]] == [None] * 3
    assert dropped("context_pressure") == 3


def test_a_delegation_starts_a_run_under_the_callers(seen):
    with ct.usage_context(run_id="top", tenant_id="north"):
        with ct.delegation("child"):
            acme_call()
            with ct.delegation("grandchild", run_id="mine"):
                acme_call()
        acme_call()
    with ct.agent_turn(turn_id="t1"), ct.delegation("child"):
        acme_call()

    child, grandchild, top, in_turn = (event.context for event in seen.usage)
    assert child["parent_run_id"] == "top" and child["run_id"] != "top"
    assert grandchild == {"tenant_id": "north", "run_id": "mine", "parent_run_id": child["run_id"]}
    assert top == {"tenant_id": "north", "run_id": "top"}
    assert in_turn["parent_run_id"] == "t1"


def test_an_mcp_call_carries_the_trace_in_meta(seen):
    with ct.mcp_call("files", "tools/call") as call:
        params = call.inject({"name": "read", "_meta": {"progressToken": 7}})
        assert params["_meta"] == {"progressToken": 7, **call.meta}
    ct.start_span("server", parent=ct.extract(params["_meta"])).end()
    assert seen.span("server").parent_id == call.span_id


@pytest.mark.parametrize(
    ("result", "error"),
    [
        ({"content": [], "isError": False}, None),
        (None, None),
        ({"isError": True}, "tool_error"),
        ({"result": {"isError": True}}, "tool_error"),
        ({"error": {"code": -32601, "message": "violet-otter"}}, "-32601"),
    ],
)
def test_an_mcp_result_can_report_an_error(seen, result, error):
    with ct.mcp_call("files", "tools/call") as call:
        call.record(result)
    assert seen.span("mcp_call").attributes.get("error.type") == error
    assert seen.metric("mcp_calls_total", status="error" if error else "success") == 1
    assert "violet-otter" not in repr(seen.spans)
