"""The bytes of a streamed body, in each framing, and split in two at a place that the bytes choose."""

import cortex_telemetry as ct
from cortex_telemetry.calls.framing import AwsEvents, JsonLines, ServerSentEvents
from tests.support.providers import Reply, chat_events, messages_events, sse

SEEDS = [
    b"".join(map(sse, chat_events(Reply(), "acme-1"))),
    b"".join(map(sse, messages_events(Reply(), "acme-1"))).replace(b"\n", b"\r\n"),
    b'{"model":"m","done":true,"prompt_eval_count":1,"eval_count":2}\n',
    b'\0\0\0\x36\0\0\0\x14\0\0\0\0\x0b:event-type\x07\0\x05chunk{"bytes": "e30="} \0\0\0\0',
]


def check(data: bytes):
    cut = sum(data) % (len(data) + 1)
    pieces = [data[:cut], data[cut:]]
    for decoder in (ServerSentEvents(), JsonLines(), AwsEvents()):
        events = [event for piece in pieces for event in decoder.cut(piece)]
        assert b"".join(events) + decoder.rest() == data
        for event in events:
            decoder.decode(event)
    with ct.testing.capture() as seen, ct.llm_call("acme", "acme-1") as call:
        assert list(call.stream(pieces)) == pieces
    assert seen.usage or seen.incomplete
