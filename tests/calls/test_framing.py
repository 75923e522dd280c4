"""Streams as the bytes or lines of an HTTP body."""

import base64
import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortex_telemetry as ct
from cortex_telemetry.calls.framing import AwsEvents
from tests.support.billing import billed
from tests.support.providers import Reply, chat_events, messages_events, sse

LONG = Reply(text="data: prompt_tokens " * 150)
BODIES = {
    "chat": b"".join(map(sse, chat_events(LONG, "acme-1"))),
    "anthropic": b"".join(map(sse, messages_events(LONG, "acme-1"))),
    "ollama": b'{"model":"m","done":false}\n{"done":true,"prompt_eval_count":1000,"eval_count":100}\n',
}


def record(pieces):
    with ct.llm_call("acme", "acme-1") as call:
        assert list(call.stream(iter(pieces))) == pieces


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@settings(max_examples=8)
@given(size=st.integers(7, 4000) | st.integers(4000, 200_000))
def test_a_body_is_read_wherever_it_is_split(seen, name, newline, size):
    body = BODIES[name].replace(b"\n", newline)
    record([body[start : start + size] for start in range(0, len(body), size)])
    assert billed(seen)[-1] == (1000, 100)


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("kind", [bytes, bytes.decode])
def test_lines_without_their_endings_are_read(seen, name, kind):
    lines = [kind(line) for line in BODIES[name].splitlines()]
    record(lines)
    record(list(filter(None, lines)))
    assert billed(seen) == [(1000, 100)] * 2


@pytest.mark.parametrize("together", [1, 7, 2000])
def test_a_long_stream_of_whole_events_is_counted(seen, together):
    events = chat_events(Reply(text="word " * 1000), "acme-1")
    record(
        [b"".join(map(sse, events[start : start + together])) for start in range(0, len(events), together)]
    )
    assert billed(seen) == [(1000, 100)]
    span = seen.span("llm_call")
    assert (span.events[-1].attributes["chunks"], span.attributes["finish_reasons"]) == (
        len(events) - 1,
        ["stop"],
    )


def test_a_body_that_is_cut_off_is_a_gap(seen):
    record([BODIES["anthropic"][:2000]])
    assert [(event.tokens.input, event.incomplete) for event in seen.incomplete] == [(1000, "truncated")]


def aws_message(name, payload):
    headers, body = b"\x0b:event-type\x07" + struct.pack(">H", len(name)) + name, json.dumps(payload).encode()
    return struct.pack(">III", 16 + len(headers) + len(body), len(headers), 0) + headers + body + bytes(4)


def test_aws_messages_are_cut_by_their_length():
    inner = base64.b64encode(b'{"type": "message_stop"}').decode()
    body, decoder = (
        aws_message(b"metadata", {"usage": 1}) + aws_message(b"chunk", {"bytes": inner}),
        AwsEvents(),
    )
    events = [decoder.decode(event) for byte in body for event in decoder.cut(bytes([byte]))]
    assert events == [{"metadata": {"usage": 1}}, {"type": "message_stop"}]


def test_usage_is_found_before_any_number_of_other_events(seen):
    *events, done = chat_events(Reply(text="word " * 20), "acme-1")
    record([*map(sse, events), *[b": still here\n\n"] * 9, sse(done)])
    assert billed(seen) == [(1000, 100)]
