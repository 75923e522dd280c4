"""Agent spans in callbacks, which have no ``with`` block."""

import threading

import pytest

import cortex_telemetry as ct
from tests.support.billing import acme_call


def test_steps_nest_by_parent_and_end_on_any_thread(seen):
    north, south = (ct.agent_turn(session_id=name, tenant_id=name).start() for name in ("north", "south"))
    acme_call()
    call = ct.llm_call("acme", "acme-1").start(north)
    tool = ct.tool_execution("search").start(south)
    with tool.current():
        acme_call()
    call.record_usage(input=1000, output=100)
    for step in (call, tool, north, south, south):
        thread = threading.Thread(target=step.end, args=[KeyError()] * (step is tool))
        thread.start()
        thread.join()

    rows = [(event.context.get("tenant_id"), event.session_id) for event in seen.usage]
    assert rows == [(None, None), ("south", "south"), ("north", "north")]
    parents = [span.parent_id for span in seen.spans]
    assert parents == [None, tool.span_id, north.span_id, south.span_id, None, None]
    assert [span.attributes["cost_usd"] for span in seen.spans[-2:]] == [0.003] * 2
    assert (seen.metric("agent_turns_total"), seen.metric("tool_calls_total", status="error")) == (2, 1)


def test_a_step_starts_inside_the_block_around_it(seen):
    with ct.agent_turn(tenant_id="north") as turn:
        ct.reflection().start().end()
        assert ct.current_span().span_id == turn.span_id
    with ct.agent_turn(tenant_id="south"):
        pass
    assert (seen.spans[0].parent_id, seen.spans[0].attributes["tenant_id"]) == (turn.span_id, "north")


def test_a_parent_in_a_block_of_its_own_gives_its_tenant_on_another_thread(seen):
    with ct.agent_turn(tenant_id="north") as turn:
        thread = threading.Thread(target=lambda: ct.llm_call("acme", "acme-1").start(turn).end())
        thread.start()
        thread.join()
    assert [event.context for event in seen.incomplete] == [{"tenant_id": "north"}]
    assert seen.span("agent_turn").attributes["llm_calls"] == 1


def test_mistakes_name_the_fix(seen):
    with pytest.raises(RuntimeError, match=r"start\(\) before"):
        ct.reflection().end()
    with pytest.raises(TypeError, match="has started"):
        ct.reflection().start(ct.agent_turn())


def test_a_call_shows_only_its_documented_members(seen):
    assert {name for name in dir(acme_call()) if not name.startswith("_")} == {
        *"record record_usage stream set update event link set_status record_exception".split(),
        *"trace_id span_id recording start end current".split(),
    }
