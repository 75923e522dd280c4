import asyncio
import enum
import gc
import logging
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import cortex_telemetry as ct
from tests.support.billing import acme_call, use_acme_prices
from tests.support.recording import Recorder


def named(seen, name):
    return [span for span in seen.spans if span.name == name]


def test_the_six_spans_nest_and_carry_their_attributes(seen):
    with ct.agent_turn(session_id="s1", turn_id="t1", provider="acme", model="acme-1") as turn:
        with ct.memory_retrieval(tier="episodic") as retrieval:
            retrieval.set("result_count", 3)
        acme_call()
        with ct.tool_execution("search", approved=True):
            pass
        with ct.reflection(patterns_found=2):
            pass
        with ct.quartermaster_predict(confidence=0.95, signal_scores={"history": 0.5}):
            pass

    *children, root = seen.spans
    assert (root.name, root.parent_id, root.trace_id) == ("agent_turn", None, turn.trace_id)
    assert {child.parent_id for child in children} == {turn.span_id}
    expected = {
        "agent_turn": {"session_id": "s1", "turn_id": "t1", "provider": "acme", "model": "acme-1"},
        "memory_retrieval": {"tier": "episodic", "result_count": 3},
        "llm_call": {"provider": "acme", "model": "acme-1", "tokens_in": 1000, "tokens_out": 100},
        "tool_execution": {"tool_name": "search", "approved": True, "status": "success"},
        "reflection": {"patterns_found": 2},
        "quartermaster_predict": {"confidence": 0.95, "signal_scores": {"history": 0.5}},
    }
    for name, attributes in expected.items():
        assert {key: seen.span(name).attributes[key] for key in attributes} == attributes
    assert seen.span("memory_retrieval").attributes["duration_ms"] >= 0
    assert seen.span("tool_execution").attributes["duration_ms"] >= 0


@pytest.mark.parametrize("settings", [{"backend": "none"}, {"backend": Recorder(), "sample_ratio": 0}])
def test_metrics_and_usage_do_not_depend_on_the_trace(settings):
    model, events = f"model-{len(settings)}", []
    use_acme_prices({"model": model}, **settings)
    ct.set_usage_observer(events.append)
    with ct.agent_turn(session_id="s1") as turn:
        turn.update({"provider": "acme", "model": model})
        with ct.llm_call(provider="acme") as call:
            call.update({"model": model, "tokens_in": 1000, "tokens_out": 100})
        with ct.tool_execution(model) as tool:
            tool.set("approved", False)

    labels = {"provider": "acme", "model": model}
    value = ct.REGISTRY.get_sample_value
    assert value("agent_turns_total", labels) == value("agent_turn_duration_seconds_count", labels) == 1
    assert value("agent_turn_tokens_sum", labels) == 1100
    assert value("agent_turn_cost_usd_sum", labels) == value("cost_usd_total", labels) == 0.003
    assert value("tool_calls_total", {"tool": model, "status": "rejected"}) == 1
    [event] = events
    assert event.session_id == "s1"
    assert (event.trace_id is None) == (event.span_id is None) == (settings["backend"] == "none")


def test_a_tools_status(seen):
    with ct.tool_execution("a"):
        pass
    with ct.tool_execution("b", approved=False):
        pass
    with pytest.raises(KeyError), ct.tool_execution("c"):
        raise KeyError("x")
    with ct.tool_execution("d") as tool:
        tool.set_status("error", "exit code 2")

    for tool, status in zip("abcd", ("success", "rejected", "error", "error")):
        assert seen.metric("tool_calls_total", tool=tool, status=status) == 1
    assert seen.metric("tool_calls_total") == 4


def test_a_duration_that_the_user_gives_is_kept(seen):
    with ct.memory_retrieval("episodic", duration_ms=42):
        pass
    assert seen.span("memory_retrieval").attributes["duration_ms"] == 42


@pytest.mark.parametrize(
    ("confidence", "level"),
    [
        (0.9, "automate"),
        (0.899, "suggest"),
        (0.6, "suggest"),
        (0.59, "defer"),
        ("?", "defer"),
        (None, "defer"),
    ],
)
def test_predictions_are_counted_by_confidence(seen, confidence, level):
    with ct.quartermaster_predict() as prediction:
        prediction.set("confidence", confidence)
    assert seen.metric("qm_predictions_total", confidence_level=level) == 1


def test_an_error_counts_once_however_many_spans_it_passes(seen):
    def tool():
        with ct.tool_execution("search"):
            raise LookupError("gone")

    with pytest.raises(LookupError), ct.agent_turn(), ct.actor_turn(), ThreadPoolExecutor(1) as pool:
        pool.submit(tool).result()

    assert seen.metric("errors_total", type="LookupError") == seen.metric("errors_total") == 1
    assert [span.status for span in seen.spans] == ["error"] * 3


def test_an_exception_object_that_is_raised_anew_counts_anew(seen):
    error = LookupError()
    for _ in range(3):
        with pytest.raises(LookupError), ct.agent_turn(), ct.tool_execution("search"):
            raise error
    assert seen.metric("errors_total") == 3


def test_each_handled_error_that_is_recorded_counts(seen):
    with ct.tool_execution("flaky") as tool:
        for _ in range(3):
            tool.record_exception(LookupError())
    assert seen.metric("errors_total") == len(seen.span("tool_execution").events) == 3


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs TaskGroup")
def test_a_task_groups_errors_count_under_their_own_classes(seen):
    async def tool():
        async with ct.tool_execution("search"):
            raise LookupError

    async def main():
        async with ct.agent_turn(), asyncio.TaskGroup() as group:
            group.create_task(tool())

    with pytest.raises(Exception, match="TaskGroup"):
        asyncio.run(main())
    assert seen.metric("errors_total", type="LookupError") == seen.metric("errors_total") == 1


def test_cancellation_is_not_an_error(seen):
    async def turn():
        async with ct.agent_turn(), ct.tool_execution("slow"):
            await asyncio.sleep(60)

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(turn(), 0.02))

    assert seen.metric("errors_total") == 0
    assert seen.metric("tool_calls_total") == 0
    assert seen.span("tool_execution").attributes["cancelled"] is True
    assert [span.status for span in seen.spans] == ["unset", "unset"]


def test_a_turn_nests_under_a_request_or_a_delegation_and_is_otherwise_a_root(seen):
    with ct.span("request", kind="server") as request, ct.agent_turn(turn_id="outer") as outer:
        with ct.delegation("helper") as delegation, ct.agent_turn(turn_id="delegated"):
            pass
        with ct.tool_execution("spawn"), ct.agent_turn(turn_id="apart"):
            pass

    turns = {span.attributes["turn_id"]: span for span in named(seen, "agent_turn")}
    assert turns["outer"].parent_id == request.span_id
    assert turns["delegated"].parent_id == delegation.span_id
    assert turns["apart"].parent_id is None and turns["apart"].trace_id != outer.trace_id
    assert [link.span_id for link in turns["apart"].links] == [outer.span_id]


def test_enclosing_spans_show_the_full_cost_and_histograms_count_it_once(seen):
    with ct.agent_turn(turn_id="outer"):
        acme_call(5000, 0)
        with ct.delegation("helper"), ct.agent_turn(turn_id="inner"):
            acme_call(10_000, 0)

    inner, outer = named(seen, "agent_turn")
    assert inner.attributes["cost_usd"] == seen.span("delegation").attributes["cost_usd"] == 0.02
    assert (outer.attributes["cost_usd"], outer.attributes["llm_calls"]) == (0.03, 2)
    assert seen.metric("agent_turn_cost_usd_sum") == pytest.approx(0.03)
    assert seen.metric("agent_turn_tokens_sum") == 15_000


def test_a_turn_with_only_unpriced_calls_has_no_cost(seen):
    with ct.agent_turn(), ct.llm_call("acme", "acme-10") as call:
        call.record_usage(input=5, output=5)
    attributes = seen.span("agent_turn").attributes
    assert "cost_usd" not in attributes and attributes["unpriced_calls"] == 1
    assert seen.metric("agent_turn_cost_usd_count") == 0


def test_sums_are_exact_when_calls_end_in_many_threads():
    backend = Recorder()
    use_acme_prices(backend=backend)

    def work(_):
        for _ in range(250):
            acme_call(3, 1)

    with ct.agent_turn(), ThreadPoolExecutor(8) as pool:
        list(pool.map(ct.bind(work), range(8)))
    assert ct.flush()
    totals = backend.one("agent_turn").attributes
    assert (totals["llm_calls"], totals["tokens_in"], totals["cost_usd"]) == (2000, 6000, 0.032)


def test_attribution_given_to_a_turn_bills_all_that_it_encloses(seen):
    with ct.usage_context(feature="chat"):
        with ct.agent_turn(tenant_id="north"), ct.span("inner"):
            acme_call()
        with ct.agent_turn() as turn, ct.usage_context(user_id="u1"):
            turn.set("tenant_id", "south")
            acme_call()
        acme_call()

    assert [dict(event.context) for event in seen.usage] == [
        {"feature": "chat", "tenant_id": "north"},
        {"feature": "chat", "tenant_id": "south", "user_id": "u1"},
        {"feature": "chat"},
    ]
    assert seen.span("inner").attributes["tenant_id"] == "north"


def test_a_turn_is_no_scope_for_set_usage_context(seen):
    with ct.agent_turn(), pytest.raises(RuntimeError, match="open scope"):
        ct.set_usage_context(tenant_id="north")
    with ct.usage_context():
        with ct.agent_turn():
            ct.set_usage_context(tenant_id="north")
            acme_call()
        acme_call()
    assert [event.context["tenant_id"] for event in seen.usage] == ["north", "north"]


def test_no_attribute_value_raises(seen):
    class Hostile:
        def __str__(self):
            raise RuntimeError

        __repr__ = __bool__ = __float__ = __str__

    class Provider(enum.Enum):
        ACME = "acme"

    bad = Hostile()
    with ct.agent_turn(bad, bad, Provider.ACME, bad, extra=bad), ct.tool_execution(bad, bad):
        with ct.quartermaster_predict(bad, bad):
            pass
        with ct.llm_call(bad, bad, service_tier=bad) as call:
            call.record(bad)
            call.record_usage(bad, bad, model=bad)

    assert len(seen.spans) == 4
    assert seen.metric("agent_turns_total", provider="acme") == 1
    assert seen.metric("cortex_telemetry_failures_total", component="agent") == 0


def test_an_agent_span_is_a_parent_and_a_link_and_is_used_once(seen):
    with ct.agent_turn() as turn:
        pass
    ct.start_span("later", parent=turn, links=[turn]).end()
    assert seen.span("later").parent_id == seen.span("later").links[0].span_id == turn.span_id
    with pytest.raises(RuntimeError, match="already used"), turn:
        pass


@pytest.mark.skipif(sys.implementation.name != "cpython", reason="PyPy frees finished tasks at its own pace")
def test_a_task_that_respawns_itself_keeps_no_ancestors(seen):
    turns, tasks = weakref.WeakSet(), set()

    async def turn(left, done):
        with ct.agent_turn() as current:
            turns.add(current)
            if left:
                task = asyncio.ensure_future(turn(left - 1, done))
                tasks.add(task)
                task.add_done_callback(tasks.discard)
                await asyncio.sleep(0)
            else:
                await asyncio.sleep(0.01)
                gc.collect()
                done.set_result(len(turns))

    async def main():
        done = asyncio.get_running_loop().create_future()
        await turn(50, done)
        return await done

    assert asyncio.run(main()) <= 5


def test_debug_logs_tell_each_step_without_content_or_secrets(seen, caplog):
    ct.configure(backend="none", capture_content=True)
    with caplog.at_level(logging.DEBUG, "cortex_telemetry"), ct.agent_turn(session_id="line\nbreak"):
        with ct.llm_call("openai", "gpt-4o", prompt="violet-otter") as call:
            call.record_usage(input=10, output=2)
        ct.record_output({"animal": "violet-otter"})
        ct.record_assertion_retry(api_key="fake-key-4471")

    lines = [record.getMessage() for record in caplog.records]
    assert [line.split()[0] for line in lines] == [
        "usage",
        "llm_call",
        "output",
        "assertion_retry",
        "agent_turn",
    ]
    assert "tokens_in=10" in lines[0]
    assert not any(leak in "".join(lines) for leak in ("violet-otter", "fake-key-4471", "\n"))
