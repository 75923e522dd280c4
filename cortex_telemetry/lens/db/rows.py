"""Turn records into rows, and rows back into records."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from operator import attrgetter
from typing import Any

from ...context.scopes import ATTRIBUTION_FIELDS
from ...records import SpanEvent, SpanLink, SpanRecord, Tokens, UsageEvent, frozen, thawed
from ...usage.prices.rates import is_additive
from .. import times

Row = Sequence[Any]

COUNTS = Tokens._fields[:-1]
# What a price depends on, besides the time and the counts.
TARIFF_FIELDS = ("provider", "model", "requested_model", "service_tier", "operation")
_AS_THEY_ARE = (
    *TARIFF_FIELDS,
    *("event_id", "trace_id", "span_id", "session_id", "response_id", "provider_request_id", "incomplete"),
)
SPAN_COLUMNS = (
    *("resource", "name", "trace_id", "span_id", "parent_id", "start_ns", "end_ns"),
    *("attributes", "kind", "status", "flags", "details"),
)
USAGE_COLUMNS = (
    *("resource", "tariff", "additive", "time_ns", "streamed", "other_models", "attributes", "typed_fields"),
    *COUNTS,
    *ATTRIBUTION_FIELDS,
    *_AS_THEY_ARE,
)
DROP_COLUMNS = ("since_ns", "until_ns", "pid", "kind", "reason", "count")
REMOTE_PARENT = 0x200
# Among the attributes of a resource, though it is no part of what export sends.
PRICE_FILE = "cortex_telemetry.prices"

_DETAILS = (
    *("status_message", "events", "links", "trace_state"),
    *("dropped_attributes", "dropped_events", "dropped_links"),
)
_NO_COUNTS = (None,) * len(COUNTS)
_tariff_of = attrgetter(*TARIFF_FIELDS)
_plain_fields_of = attrgetter(*_AS_THEY_ARE)
to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def as_text(value: Any) -> str | None:
    """A value as filters and groups see it, so that the tenant 42 and the tenant "42" are one."""
    return value if value is None or type(value) is str else to_json(value)


def attribute(attributes: str | None, key: str) -> str | None:
    """The SQL function ``attribute(attributes, key)``. Not every SQLite has the JSON functions."""
    return attributes and as_text(json.loads(attributes).get(key))


def content_id(text: str) -> int:
    """An id on which all processes and all stores agree without asking each other."""
    return int.from_bytes(sha256(text.encode()).digest()[:8], "big", signed=True)


@lru_cache(maxsize=1024)
def _tariff_id(tariff: tuple[str | None, ...]) -> int:
    return content_id(to_json(tariff))


def from_spans(spans: Sequence[SpanRecord], resource: int) -> list[Row]:
    """Empty text stands for NULL in ``parent_id`` and ``details``, since sqlite3 is slow to bind None."""
    rows: list[Row] = []
    for span in spans:
        # Unpacking is twice as fast as reading the fields by name.
        (
            name, trace_id, span_id, parent_id, start, end, attributes, kind, status,
            message, events, links, state, flags, lost_attributes, lost_events, lost_links,
        ) = span  # fmt: skip
        has_details = message or events or links or state or lost_attributes or lost_events or lost_links
        details = _details_to_json(span) if has_details else ""
        rows.append(
            (
                resource,
                name,
                trace_id,
                span_id,
                parent_id or "",
                start,
                end,
                to_json(attributes),
                kind,
                status,
                flags,
                details,
            )
        )
    return rows


def _details_to_json(span: SpanRecord) -> str:
    details = {name: getattr(span, name) for name in _DETAILS}
    details["events"] = [event._asdict() for event in span.events]
    details["links"] = [link._asdict() for link in span.links]
    return to_json({name: value for name, value in details.items() if value})


def to_span(row: Row) -> SpanRecord:
    _, name, trace_id, span_id, parent_id, start, end, attributes, kind, status, flags, details = row
    rest = {}
    if details:
        rest = json.loads(details)
        rest["events"] = tuple(SpanEvent(**event) for event in rest.get("events", ()))
        rest["links"] = tuple(SpanLink(**link) for link in rest.get("links", ()))
    return SpanRecord(
        name,
        trace_id,
        span_id,
        parent_id,
        start,
        end,
        json.loads(attributes),
        kind,
        status,
        flags=flags,
        **rest,
    )


def from_usage(events: Sequence[UsageEvent], resource: int) -> list[Row]:
    rows: list[Row] = []
    for event in events:
        tokens, context = event.tokens, event.context
        fields = list(map(context.get, ATTRIBUTION_FIELDS))
        typed = {
            name: thawed(value)
            for name, value in zip(ATTRIBUTION_FIELDS, fields)
            if value is not None and type(value) is not str
        }
        if typed:
            fields = [as_text(thawed(value)) for value in fields]
        rows.append(
            (
                resource,
                _tariff_id(_tariff_of(event)),
                int(tokens is not None and is_additive(tokens)),
                times.to_ns(event.time),
                int(event.streamed),
                to_json(event.to_dict()["tokens"]["other_models"])
                if tokens and tokens.other_models
                else None,
                to_json(thawed(context["attributes"])) if "attributes" in context else None,
                to_json(typed) if typed else None,
                *(_NO_COUNTS if tokens is None else tokens[:-1]),
                *fields,
                *_plain_fields_of(event),
            )
        )
    return rows


def to_usage(row: Row) -> UsageEvent:
    _, _, _, time_ns, streamed, other_models, attributes, typed, *rest = row
    counts, rest = rest[: len(COUNTS)], rest[len(COUNTS) :]
    context = {name: value for name, value in zip(ATTRIBUTION_FIELDS, rest) if value is not None}
    if typed:
        context.update(json.loads(typed))
    if attributes:
        context["attributes"] = json.loads(attributes)
    return UsageEvent(
        tokens=_to_tokens(counts, other_models),
        context=frozen(context),
        streamed=bool(streamed),
        time=times.from_ns(time_ns),
        **dict(zip(_AS_THEY_ARE, rest[len(ATTRIBUTION_FIELDS) :])),
    )


def _to_tokens(counts: Row, other_models: str | None) -> Tokens | None:
    if counts[0] is None:
        return None
    parts = json.loads(other_models).items() if other_models else ()
    others = tuple((model, Tokens(**{**part, "other_models": ()})) for model, part in parts)
    return Tokens._make([*counts, others])
