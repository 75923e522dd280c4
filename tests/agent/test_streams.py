import asyncio
import contextlib
import gc
import json
import os
import time
from collections.abc import AsyncIterable, Iterable

import pytest

import cortex_telemetry as ct
from tests.support.billing import use_acme_prices
from tests.support.processes import run_cli, run_script
from tests.support.providers import Reply, chat_events, messages_events

CLAUDE = messages_events(Reply(input=400, output=60, output_totals=(20, 45)), "acme-1")
CHAT = chat_events(Reply(), "acme-1")[:-1]


async def produce(chunks):
    for chunk in chunks:
        await asyncio.sleep(0)
        yield chunk


def test_a_stream_is_billed_once_it_is_consumed(seen):
    with ct.llm_call("acme", "acme-1") as call:
        received = list(call.stream(iter(CLAUDE)))

    assert all(ours is theirs for ours, theirs in zip(received, CLAUDE)) and len(received) == len(CLAUDE)
    assert [(event.tokens[:2], event.streamed) for event in seen.usage] == [((400, 60), True)]
    first, last = seen.span("llm_call").events
    assert (first.name, last.name) == ("first_token", "stream_end")
    assert last.attributes == {"chunks": len(CLAUDE), "outcome": "complete"}


@pytest.mark.parametrize(
    "chunks",
    [
        CLAUDE,
        CHAT,
        [{"type": "response.completed", "response": {"usage": {"input_tokens": 1, "total_tokens": 1}}}],
        [{"messageStop": {}}, {"metadata": {"usage": {"inputTokens": 1, "outputTokens": 1}}}],
        [{"done": False}, {"done": True, "eval_count": 1}],
    ],
    ids=["anthropic", "chat", "responses", "bedrock", "ollama"],
)
def test_a_stream_left_at_its_closing_event_is_whole_and_one_left_sooner_is_not(seen, chunks):
    for count in (len(chunks), len(chunks) - 1):
        with ct.llm_call("acme", "acme-1") as call, call.stream(chunks) as stream:
            for _ in range(count):
                next(stream)
        assert (len(seen.usage), len(seen.incomplete)) == (1, len(chunks) - count)


def test_an_async_stream_is_billed_and_has_only_the_async_protocol(seen):
    async def main():
        async with ct.llm_call("acme", "acme-1") as call:
            stream = call.stream(produce(CHAT))
            assert isinstance(stream, AsyncIterable) and not isinstance(stream, Iterable)
            return [chunk async for chunk in stream]

    assert asyncio.run(main()) == CHAT
    assert [event.tokens[:2] for event in seen.usage] == [(1000, 100)]


def test_nothing_is_read_ahead(seen):
    source = iter(CHAT)
    with ct.llm_call("acme", "acme-1") as call, call.stream(source) as stream:
        assert not isinstance(stream, AsyncIterable)
        assert next(source) is CHAT[0]
        assert next(stream) is CHAT[1]
        assert next(source) is CHAT[2]


def test_time_to_first_token_waits_for_a_token(seen):
    def slow():
        yield CHAT[0]  # only the role
        time.sleep(0.05)
        yield from CHAT[1:]

    with ct.llm_call("acme", "acme-1") as call:
        list(call.stream(slow()))
    assert seen.span("llm_call").attributes["time_to_first_token_ms"] >= 50
    assert seen.metric("llm_time_to_first_token_seconds_sum") >= 0.05


def test_a_stream_that_outlives_its_block_keeps_the_call_and_its_turn_open(seen):
    with ct.usage_context(tenant_id="north"), ct.agent_turn(), ct.llm_call("acme", "acme-1") as call:
        stream = call.stream(CHAT)
    assert seen.spans == seen.usage == []
    assert not ct.current_span().recording

    time.sleep(0.02)
    with ct.usage_context(tenant_id="south"):
        list(stream)
    assert [event.context["tenant_id"] for event in seen.usage] == ["north"]
    call, turn = seen.spans
    assert seen.metric("agent_turn_cost_usd_sum") == pytest.approx(turn.attributes["cost_usd"]) == 0.003
    assert call.end_ns - turn.end_ns > 0.015e9


def leave_its_block(stream):
    with stream:
        next(stream), next(stream)


def close(stream):
    next(stream), next(stream)
    stream.close()
    stream.close()


def drop(stream):
    next(stream), next(stream)


@pytest.mark.parametrize("abandon", [leave_its_block, close, drop])
@pytest.mark.parametrize(("chunks", "tokens"), [(CLAUDE, ct.Tokens(400, 1)), (CHAT, None)])
def test_an_abandoned_stream_ends_one_incomplete_span(seen, abandon, chunks, tokens):
    """Usage seen so far is kept, and usage never seen is unknown."""
    with ct.llm_call("acme", "acme-1") as call:
        abandon(call.stream(chunk for chunk in chunks))
    gc.collect()

    span = seen.span("llm_call")
    assert (span.attributes["incomplete"], span.status) == ("abandoned", "unset")
    assert span.attributes.get("tokens_in") == (tokens and 400)
    assert (seen.usage, [event.tokens for event in seen.incomplete]) == ([], [tokens])


@pytest.mark.parametrize("while_reading", [True, False])
def test_a_cancelled_stream_ends_one_incomplete_span(seen, while_reading):
    """Whether the task waits in the stream or elsewhere."""

    async def stalling():
        yield CLAUDE[0]
        await asyncio.sleep(60)

    async def consume():
        with ct.llm_call("acme", "acme-1") as call:
            stream = call.stream(stalling())
            async for _ in stream:
                await asyncio.sleep(0 if while_reading else 60)

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(consume(), 0.05))
    assert seen.span("llm_call").attributes["incomplete"] == "cancelled"
    assert [event.tokens.input for event in seen.incomplete] == [400]
    assert seen.metric("errors_total") == 0


def test_a_stream_that_raises_fails_its_span_once(seen):
    def breaking():
        yield CLAUDE[0]
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError), ct.llm_call("acme", "acme-1") as call:
        list(call.stream(breaking()))
    span = seen.span("llm_call")
    assert (span.status, span.attributes["incomplete"]) == ("error", "stream_error")
    assert [event.name for event in span.events].count("exception") == seen.metric("errors_total") == 1


@pytest.mark.parametrize(
    ("chunks", "reason"),
    [
        (CHAT[:-1], "no_usage"),
        ([], "no_usage"),
        (CLAUDE[:3], "truncated"),
        ([*CLAUDE[:3], {"type": "error", "error": {"type": "overloaded_error"}}], "stream_error"),
    ],
)
def test_a_stream_that_ends_without_its_counts_is_a_gap(seen, chunks, reason):
    with ct.llm_call("acme", "acme-1") as call:
        list(call.stream(chunks))
    assert (seen.usage, [event.incomplete for event in seen.incomplete]) == ([], [reason])


def test_counts_that_the_user_records_complete_a_stream(seen):
    with ct.llm_call("acme", "acme-1") as call, call.stream(["only ", "text"]) as stream:
        next(stream)
        call.record_usage(input=5, output=2)
    assert ([event.tokens[:2] for event in seen.usage], seen.incomplete) == ([(5, 2)], [])


def test_a_second_stream_is_a_call_of_its_own(seen):
    with ct.llm_call("acme", "acme-1", context={"feature": "draft"}) as call:
        list(call.stream(CHAT))
        list(call.stream(CLAUDE))
    list(call.stream(CHAT))
    assert sorted(event.tokens.input for event in seen.usage) == [400, 1000, 1000]
    assert {event.context["feature"] for event in seen.usage} == {"draft"}


def test_a_manager_is_entered_and_left_through_the_wrapper(seen):
    steps = []

    @contextlib.contextmanager
    def helper():
        yield iter(CHAT)
        steps.append("left")

    with ct.llm_call("acme", "acme-1") as call, call.stream(helper()) as stream:
        steps.extend(stream)
    assert steps == [*CHAT, "left"] and len(seen.usage) == 1


def test_a_streamed_reply_is_captured_within_the_limit(seen):
    use_acme_prices(backend="none", capture_content=True, max_content_length=100)
    for text in ("a violet otter", "word " * 5000):
        with ct.llm_call("acme", "acme-1") as call:
            list(call.stream(messages_events(Reply(text=text), "acme-1")))
    short, long = (span.attributes["completion"] for span in seen.spans)
    assert short == "a violet otter" and len(long) == 100 and "[cut]" in long


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_stream_still_open_at_exit_reaches_the_ledger_once(tmp_path):
    run_script(
        f"""
        import os, sys
        import cortex_telemetry as ct

        ct.configure()
        with ct.llm_call("acme", "acme-1") as call:
            stream = call.stream({CLAUDE!r})
        next(stream)
        if os.fork() == 0:
            sys.exit()
        os.wait()
        """,
        cwd=tmp_path,
    )
    [row] = json.loads(run_cli("cost", "--json", cwd=tmp_path).stdout)["rows"]
    assert (row["calls"], row["incomplete_calls"], row["tokens_in"]) == (1, 1, 400)
