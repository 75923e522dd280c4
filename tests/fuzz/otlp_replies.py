"""A collector's reply: its body in either encoding, and its Retry-After header."""

from cortex_telemetry.backends.otlp.client import retry_after
from cortex_telemetry.otlp import json_encoding, protobuf_encoding, schema

SEEDS = [
    b'{"partialSuccess":{"rejectedSpans":"2","errorMessage":"too old"}}',
    b'{"code":3,"message":"no"}',
    b"\x0a\x06\x08\x02\x12\x02no",
    b"\x08\x10\x12\x02no",
    b"Mon, 04 Jan 2027 11:08:23 GMT",
    b"120",
]


def check(data: bytes):
    for encoding in (json_encoding, protobuf_encoding):
        count = encoding.read(data, schema.PARTIAL_SUCCESS, schema.REJECTED["traces"])
        assert count is None or type(count) is int
        for text in (
            encoding.read(data, schema.PARTIAL_SUCCESS, schema.WARNING),
            encoding.read(data, schema.ERROR),
        ):
            assert text is None or type(text) is str
    seconds = retry_after(data.decode("latin-1"))
    assert seconds is None or seconds >= 0
