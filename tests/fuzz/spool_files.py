from cortex_telemetry.delivery.spool import lines
from cortex_telemetry.delivery.spool.payloads import to_json, usage_to_json
from cortex_telemetry.records import Score, SpanEvent, SpanRecord
from tests.support.pricing import event

_EVENT = usage_to_json(event())
_SPAN = SpanRecord("work", "a" * 32, "b" * 16, None, 1, 2, {"n": 1}, events=(SpanEvent("hit", 1, {}),))
_BODIES = [
    f"header 1 - {to_json(lines.Header({'lens': ['usage']}, {'host.name': 'h'}, None, ['m']))}",
    f"open 1 e1 {_EVENT}",
    f"open 2 e2 {_EVENT}",
    f"usage 1 e1 {_EVENT}",
    "closed 3 e3 ",
    f"score 1 - {to_json(Score('s', 'helpful', 0.5, 1, 'a' * 32))}",
    f"span 1 - {to_json(_SPAN)}",
    "passed 1 lens usage",
]
SEEDS = [b"".join(map(lines.line, _BODIES)), "\n".join([*_BODIES, "sealed 0 - "]).encode()]


def _parsed(*pieces):
    contents = lines.Contents()
    for piece in pieces:
        contents.feed(piece)
    streams = contents.streams(is_abandoned=True)
    return contents.passed, streams, [lines.decoded(name, found)[1] for name, found in streams.items()]


def check(data):
    """Any bytes give records and a count of losses, the same however the reads divide them."""
    # With right checksums too, or no damage would get past them.
    for file in (data, b"".join(map(lines.line, data.decode(errors="replace").split("\n")))):
        half = len(file) // 2
        assert _parsed(file) == _parsed(file[:half], file[half:])
