"""Write a masked record as one line of JSON, and read it back."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

from ...records import Score, SpanEvent, SpanLink, SpanRecord, Tokens, UsageEvent, thawed

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_NO_PARTS, _NO_RARE_PARTS = Tokens()[2:], Tokens()[6:]
_LISTED = (
    *("event_id", "operation", "provider", "model", "requested_model", "service_tier", "streamed"),
    *("incomplete", "tokens", "context", "trace_id", "span_id", "session_id"),
    *("response_id", "provider_request_id", "time"),
)


def origin_to_json(event: UsageEvent) -> str:
    """The context, trace, span and session, which seldom change while a call is open."""
    members = ""
    for name, value in event[7].items():
        members = (
            f"{members},{_quoted(name)}:{_quoted(value) if type(value) is str else to_json(thawed(value))}"
        )
    trace_id, span_id, session_id = event[10:13]
    return (
        f"{{{members[1:]}}},{'null' if trace_id is None else _quoted(trace_id)},"
        f"{'null' if span_id is None else _quoted(span_id)},"
        f"{'null' if session_id is None else _quoted(session_id)}"
    )


def usage_to_json(event: UsageEvent, origin: str = "") -> str:
    """The usual event as a list of _LISTED, and any other as ``to_dict`` gives it.

    This runs twice in each model call, and joining strings is four times as fast as the encoder.
    """
    (
        event_id, operation, provider, model, requested_model, tokens, tier, _, streamed, time,
        _, _, _, response_id, request_id, incomplete, unknown_counts, charge, endpoint,
    ) = event  # fmt: skip
    if unknown_counts or charge is not None or endpoint is not None:
        return to_json(event.to_dict())
    if tokens is None:
        counts = "null"
    elif (parts := tokens[2:]) == _NO_PARTS:
        counts = f"[{tokens[0]},{tokens[1]}]"
    elif parts[4:] == _NO_RARE_PARTS:
        counts = "[%d,%d,%d,%d,%d,%d]" % tokens[:6]  # noqa: UP031
    else:
        return to_json(event.to_dict())
    return (
        f'["{event_id}",{_names(operation, provider, model, requested_model, tier, streamed, incomplete)},'
        f"{counts},{origin or origin_to_json(event)},"
        f"{'null' if response_id is None else _quoted(response_id)},"
        f"{'null' if request_id is None else _quoted(request_id)},{round(time.timestamp() * 1e6)}]"
    )


@lru_cache(maxsize=1024)
def _names(*names: str | bool | None) -> str:
    return to_json(names)[1:-1]


def _usage(fields: Any) -> UsageEvent:
    if type(fields) is list:
        fields = dict(zip(_LISTED, fields))
        fields["time"] = _EPOCH + timedelta(microseconds=fields["time"])
        fields["tokens"] = fields["tokens"] and dict(zip(Tokens._fields, fields["tokens"]))
    return UsageEvent.from_dict(fields)


def _span(fields: Any) -> SpanRecord:
    span = SpanRecord(*fields)
    return span._replace(
        events=tuple(map(SpanEvent._make, span.events)), links=tuple(map(SpanLink._make, span.links))
    )


_READERS: dict[str, Callable[[Any], Any]] = {"usage": _usage, "score": Score._make, "span": _span}


def from_json(kind: str, payload: bytes) -> Any:
    """The record, or None if ``payload`` does not hold one."""
    try:
        return _READERS[kind](json.loads(payload))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
