"""Write a masked record as one line of JSON, and read it back."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

from ...records import Score, SpanEvent, SpanLink, SpanRecord, Tokens, UsageEvent, thawed

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_NO_RARE_COUNTS = Tokens()[6:]
_NO_RARE_FIELDS = tuple(map(UsageEvent._field_defaults.get, UsageEvent._fields[16:]))


def usage_to_json(event: UsageEvent) -> str:
    """The members of ``event.to_dict()``. This runs twice in each model call, so the usual event is joined
    from strings, with its time in microseconds: that takes a quarter as long as the encoder."""
    (
        event_id, operation, provider, model, requested_model, tokens, tier, context,
        streamed, time, trace_id, span_id, session_id, response_id, request_id, incomplete,
    ) = event[:16]  # fmt: skip
    if event[16:] != _NO_RARE_FIELDS or (tokens and tokens[6:] != _NO_RARE_COUNTS):
        return to_json(event.to_dict())
    members = ""
    for name, value in context.items():
        members += f",{_quoted(name)}:{_quoted(value) if type(value) is str else to_json(thawed(value))}"
    text = (
        f'{{"event_id":"{event_id}","operation":{_quoted(operation)},"provider":{_quoted(provider)},'
        f'"model":{_quoted(model)},"requested_model":{_quoted(requested_model)},'
        f'"time":{round(time.timestamp() * 1e6)},"context":{{{members[1:]}}}'
    )
    if tokens:
        text += f',"tokens":{{"input":{tokens[0]},"output":{tokens[1]}'
        if any(tokens[2:6]):
            text += (
                f',"cache_read":{tokens[2]},"cache_write":{tokens[3]},'
                f'"cache_write_1h":{tokens[4]},"reasoning":{tokens[5]}'
            )
        text += "}"
    if streamed:
        text += ',"streamed":true'
    if trace_id is not None:
        text += f',"trace_id":"{trace_id}"'
    if span_id is not None:
        text += f',"span_id":"{span_id}"'
    if tier is not None:
        text += f',"service_tier":{_quoted(tier)}'
    if session_id is not None:
        text += f',"session_id":{_quoted(session_id)}'
    if response_id is not None:
        text += f',"response_id":{_quoted(response_id)}'
    if request_id is not None:
        text += f',"provider_request_id":{_quoted(request_id)}'
    if incomplete is not None:
        text += f',"incomplete":{_quoted(incomplete)}'
    return text + "}"


def _usage(fields: Any) -> UsageEvent:
    if type(fields["time"]) is int:
        fields["time"] = _EPOCH + timedelta(microseconds=fields["time"])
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
