import json
import logging
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from tests.support.billing import acme_call, use_acme_prices
from tests.support.providers import Reply, chat_body, messages_body
from tests.support.recording import dropped


class StatusError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


def test_a_reply_becomes_an_event_a_span_and_metrics(seen):
    body = chat_body(Reply(input=10_000, cache_read=8000, output=500, reasoning=20), "acme-1-2026-02-10")
    with ct.agent_turn(session_id="s1"), ct.llm_call(provider="acme", model="acme-1") as call:
        call.record(body)

    [event] = seen.usage
    assert event.tokens == ct.Tokens(input=10_000, output=500, cache_read=8000, reasoning=20)
    assert event[1:5] == ("chat", "acme", "acme-1-2026-02-10", "acme-1")
    assert (event.trace_id, event.span_id) == (call.trace_id, call.span_id)
    assert (event.session_id, event.response_id, event.streamed) == ("s1", "chatcmpl-1", False)
    assert ct.cost_of(event) == Decimal("0.0106")
    assert seen.span("llm_call").kind == "client"
    assert seen.span("llm_call").attributes == {
        "provider": "acme",
        "model": "acme-1",
        "response_model": "acme-1-2026-02-10",
        "response_id": "chatcmpl-1",
        "operation": "chat",
        "streamed": False,
        "finish_reasons": ["stop"],
        "tokens_in": 10_000,
        "tokens_out": 500,
        "tokens_cache_read": 8000,
        "tokens_reasoning": 20,
        "cost_usd": 0.0106,
    }
    assert seen.metric("token_input_total", model="acme-1") == 10_000
    assert seen.metric("token_output_total", model="acme-1") == 500
    assert seen.metric("cost_usd_total", model="acme-1") == pytest.approx(0.0106)
    assert (
        seen.metric("llm_calls_total", status="success")
        == seen.metric("llm_call_duration_seconds_count")
        == 1
    )


def test_the_last_record_wins_unless_it_has_no_counts(seen):
    with ct.llm_call("acme", "acme-1") as call:
        call.record(messages_body(Reply(), "acme-1"))
        call.record_usage(input=7, output=2, cache_read=3)
        call.record({"choices": []})
    assert [event.tokens for event in seen.usage] == [ct.Tokens(7, 2, cache_read=3)]


@pytest.mark.parametrize(
    "reply", [None, {}, "text", 7, {"usage": None}, {"usage": {"prompt_tokens": "many"}}]
)
def test_no_token_data_gives_no_event_and_is_counted(seen, reply):
    with ct.llm_call("acme", "acme-1") as call:
        call.record(reply)

    assert seen.usage == []
    assert [(event.tokens, event.incomplete) for event in seen.incomplete] == [(None, "no_usage")]
    assert not {"tokens_in", "cost_usd"} & set(seen.span("llm_call").attributes)
    assert seen.metric("llm_incomplete_calls_total", reason="no_usage") == 1


@pytest.mark.parametrize("count", [-1, float("nan"), float("inf"), "many", 10**400])
def test_a_count_that_is_none_is_never_guessed(seen, count):
    acme_call(count, 5)
    assert (seen.usage, len(seen.incomplete)) == ([], 1)


def test_mistakes_in_code_name_the_fix(seen):
    with pytest.raises(TypeError, match="tenant_id"):
        ct.llm_call("acme", "acme-1", context={"tenant": "north"})
    with pytest.raises(TypeError, match="must be a mapping"):
        ct.llm_call("acme", "acme-1", context="north")
    with pytest.raises(RuntimeError, match="inside `with"):
        ct.llm_call("acme", "acme-1").stream([])
    with ct.llm_call("acme", "acme-1") as call:
        with pytest.raises(TypeError, match="cache_read"):
            call.record_usage(1, 1, cached=1)
        with pytest.raises(TypeError, match=r"call\.record"):
            call.stream(None)


def test_a_record_after_the_block_is_counted_as_dropped(seen):
    acme_call().record_usage(input=1, output=1)
    assert len(seen.usage) == dropped("usage", "recorded_late") == 1


@pytest.mark.parametrize(
    ("error", "gaps"),
    [
        (StatusError(429), []),
        (StatusError(500), []),
        (StatusError(504), ["failed"]),
        (TimeoutError(), ["failed"]),
    ],
)
def test_a_failed_call_is_a_gap_only_where_tokens_may_have_been_spent(seen, error, gaps):
    with pytest.raises(type(error)), ct.llm_call("acme", "acme-1"):
        raise error
    assert (seen.usage, [event.incomplete for event in seen.incomplete]) == ([], gaps)
    assert seen.metric("llm_calls_total", status="error") == seen.metric("errors_total") == 1


def test_an_error_after_the_reply_leaves_the_bill_whole(seen):
    with pytest.raises(ValueError, match="bad JSON"), ct.llm_call("acme", "acme-1") as call:
        call.record_usage(input=1000, output=100)
        raise ValueError("bad JSON")
    assert len(seen.usage) == 1 and seen.span("llm_call").status == "error"


def test_an_unpriced_model_counts_its_tokens_and_warns_once(seen, caplog):
    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            with ct.llm_call("acme", "acme-10") as call:
                call.record_usage(input=5000, output=0)
    assert (seen.metric("token_input_total"), seen.metric("cost_usd_total")) == (15_000, 0)
    assert seen.metric("llm_unpriced_calls_total", model="acme-10") == 3
    assert ["acme-10" in record.getMessage() for record in caplog.records] == [True]


def test_one_reply_recorded_by_two_nested_calls_is_billed_once(seen):
    first, second = (chat_body(Reply(), "acme-1", number) for number in (1, 2))
    with ct.llm_call("acme", "acme-1") as outer:
        with ct.llm_call("acme", "acme-1") as inner:
            inner.record(first)
        outer.record(first)
    assert (len(seen.usage), seen.incomplete, seen.metric("llm_calls_total")) == (1, [], 1)

    with ct.llm_call("acme", "acme-1") as outer:
        with ct.llm_call("acme", "acme-1") as inner:
            inner.record(first)
        outer.record(second)
    assert len(seen.usage) == 3


def test_a_full_span_keeps_who_spent_what(seen):
    """Model, tokens, cost and attribution survive 300 other attributes, and the drops are told."""
    with (
        ct.usage_context(tenant_id="north"),
        ct.llm_call("acme", "acme-1", context={"user_id": "u1"}) as call,
    ):
        for number in range(300):
            call.set(f"extra.{number}", number)
        call.record(chat_body(Reply(), "acme-1"))

    span = seen.span("llm_call")
    kept = ("model", "tokens_in", "tokens_out", "cost_usd", "tenant_id", "user_id")
    assert [span.attributes[key] for key in kept] == ["acme-1", 1000, 100, 0.003, "north", "u1"]
    assert span.dropped_attributes == 300 - sum(key.startswith("extra.") for key in span.attributes) == 174


def use_content():
    with ct.llm_call("acme", "acme-1", prompt=[{"role": "user", "content": "violet-otter?"}]) as call:
        call.record(chat_body(Reply(text="violet-otter!"), "acme-1"))
        call.event("note", {"messages": "violet-otter"})
    with ct.tool_execution("search", arguments={"q": "violet-otter", "api_key": "fake-key-4471"}) as tool:
        tool.update({"result": "violet-otter"})
        ct.record_output({"animal": "violet-otter"})


def test_content_is_left_out_however_it_is_given(seen):
    use_content()
    assert "violet-otter" not in repr(seen.spans) + repr(seen.usage)


def test_content_is_captured_on_request_and_masked(seen):
    use_acme_prices(backend="none", capture_content=True)
    use_content()
    call, tool = seen.spans
    assert call.attributes["prompt"] == [{"role": "user", "content": "violet-otter?"}]
    assert call.attributes["completion"] == "violet-otter!"
    assert tool.attributes["arguments"] == {"q": "violet-otter", "api_key": "[masked]"}
    assert tool.events[0].attributes["output"] == {"animal": "violet-otter"}


@pytest.mark.parametrize("limit", range(40, 100, 7))
def test_cutting_content_leaves_no_part_of_a_credential(seen, limit):
    use_acme_prices(backend="none", capture_content=True, max_content_length=limit)
    text = "x " * 20 + "sk-" + "Q" * 40 + " y" * 100
    with ct.tool_execution("a", arguments={"password": "QQQQQ", "text": text}, result=text):
        pass
    attributes = seen.span("tool_execution").attributes
    assert len(json.dumps(attributes["arguments"])) <= len(attributes["result"]) + 16 == limit + 16
    assert "Q" not in repr(attributes)
    assert dropped("content", "too_long") == 2
