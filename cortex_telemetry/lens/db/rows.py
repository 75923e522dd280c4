"""Turn records into rows, and rows back into records."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from hashlib import sha256
from itertools import compress, count
from typing import Any

from ...context.scopes import ATTRIBUTION_FIELDS, flattened
from ...otlp.columns import transposed
from ...records import (
    CHARGE_DIGITS,
    Score,
    SpanEvent,
    SpanLink,
    SpanRecord,
    Tokens,
    UsageEvent,
    frozen,
    thawed,
)
from ...usage.prices.rates import ALONE, EXACT, shape_of
from .. import times

Row = Sequence[Any]

COUNTS = Tokens._fields[:-1]
# The fields that a price depends on, besides the time and the counts.
TARIFF_FIELDS = ("provider", "model", "requested_model", "service_tier", "operation")
TARIFF_COLUMNS = ("id", *TARIFF_FIELDS, "price_table")
_OPTIONAL_TEXT = ("trace_id", "span_id", "session_id", "response_id", "provider_request_id", "incomplete")
SPAN_COLUMNS = (
    *("resource", "name", "trace_id", "span_id", "parent_id", "start_ns", "end_ns"),
    *("attributes", "kind", "status", "flags", "details"),
)
USAGE_COLUMNS = (
    *("resource", "tariff", "additive", "shape", "time_ns", "streamed", "event_id"),
    *("other_models", "unknown_counts", "charged", "endpoint", "attributes", "typed_fields"),
    *COUNTS,
    *ATTRIBUTION_FIELDS,
    *TARIFF_FIELDS,
    *_OPTIONAL_TEXT,
)
SCORE_COLUMNS = (
    *("resource", "score_id", "time_ns", "trace_id", "span_id", "name"),
    *("value", "label", "comment", "attributes"),
)
DROP_COLUMNS = ("since_ns", "until_ns", "pid", "kind", "reason", "count")
REMOTE_PARENT = 0x200
# Attributes of a resource that are for reports, and that export leaves out.
PRICE_FILE = "cortex_telemetry.prices"  # the path of the writer's prices, where the store lacks their rows
SAMPLE_RATIO = "cortex_telemetry.sample_ratio"  # only if it is under 1
DEMO = "cortex_telemetry.demo"

# A call's ``shape`` has a bit for each kind of count in it. Calls of one shape can be priced as one sum.
# Most calls have only the first six counts, and so a shape under 64. These two bits mark the other cases.
_FLAGGED = 1 << 24  # incomplete, or with a stated charge or an unknown endpoint
PRICED_ALONE = 1 << 25

_DETAILS = (
    *("status_message", "events", "links", "trace_state"),
    *("dropped_attributes", "dropped_events", "dropped_links"),
)
_TEXT_OR_NONE = frozenset((str, type(None)))
_NO_COUNTS = (None,) * len(COUNTS)
to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_VALUES_PER_RUN = 128
_DIVIDER = os.urandom(12).hex()  # Random, so that no value holds it.
# A query asks for several keys of one row in turn, and neighbouring rows often repeat.
_decoded = lru_cache(maxsize=16)(json.loads)
NUMBER_PATTERN = "-?[0-9]{1,99}([.][0-9]{1,99})?([eE][-+]?[0-9]{1,2})?"
_NUMBER = re.compile(NUMBER_PATTERN).fullmatch


def as_text(value: Any) -> str | None:
    """A value as filters and groups see it, so that the tenant 42 and the tenant "42" are one."""
    return value if value is None or type(value) is str else to_json(value)


def attribute(attributes: str | None, key: str) -> str | None:
    """The SQL function ``attribute(attributes, key)``. Not every SQLite has the JSON functions."""
    return attributes and as_text(_decoded(attributes).get(key))


def number(text: str | None) -> float | None:
    """The SQL function ``number(text)``: None for text that is no number."""
    return float(text) if text and _NUMBER(text) else None


def caseless(text: str | None) -> str | None:
    """The SQL function ``caseless(text)``, for searches. SQLite's own lower() knows only ASCII."""
    return text and unicodedata.normalize("NFC", text).casefold()


def content_id(text: str) -> int:
    """An id on which all processes and all stores agree without asking each other."""
    return int.from_bytes(sha256(text.encode()).digest()[:8], "big", signed=True)


@lru_cache(maxsize=1024)
def _tariff_id(*fields: str | int | None) -> int:
    return content_id(to_json(fields))


def from_spans(spans: Sequence[SpanRecord], resource: int) -> list[Row]:
    """The spans as SPAN_COLUMNS, one sequence for each column, so that the loops run in C.

    Empty text stands for NULL in ``parent_id`` and ``details``, since sqlite3 is slow to bind None.
    """
    (
        names, trace_ids, span_ids, parents, starts, ends, attributes, kinds, statuses,
        messages, events, links, states, flags, *losses,
    ) = transposed(spans, len(SpanRecord._fields))  # fmt: skip
    details = [""] * len(spans)
    for column in filter(any, (messages, events, links, states, *losses)):
        for position in compress(count(), column):
            details[position] = details[position] or _details_to_json(spans[position])
    return [
        [resource] * len(spans), names, trace_ids, span_ids, [parent or "" for parent in parents],
        starts, ends, _each_to_json(attributes), kinds, statuses, flags, details,
    ]  # fmt: skip


def _each_to_json(values: Sequence[Any]) -> list[str]:
    """Starting the encoder costs as much as encoding a span's attributes, so one run encodes many."""
    texts: list[str] = []
    for start in range(0, len(values), _VALUES_PER_RUN):
        run = values[start : start + _VALUES_PER_RUN]
        parted: list[Any] = [_DIVIDER] * (2 * len(run) - 1)
        parted[::2] = run
        texts += to_json(parted)[1:-1].split(f',"{_DIVIDER}",')
    return texts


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


def from_usage(
    events: Sequence[UsageEvent], resource: int, price_table: int | None
) -> tuple[list[Row], list[Row]]:
    """The rows of ``usage``, and those of ``tariffs`` that they refer to."""
    calls: list[Row] = []
    tariffs: dict[int, Row] = {}
    for event in events:
        tokens, context, charged = event.tokens, event.context, event.charged_usd
        fields = [*map(context.get, ATTRIBUTION_FIELDS)]
        typed = None
        if not _TEXT_OR_NONE.issuperset(map(type, fields)):
            values = zip(ATTRIBUTION_FIELDS, map(thawed, fields))
            typed = to_json({name: value for name, value in values if type(value) not in _TEXT_OR_NONE})
            fields = [as_text(thawed(value)) for value in fields]
        priced_by = event.provider, event.model, event.requested_model, event.service_tier, event.operation
        tariff = _tariff_id(*priced_by, price_table)
        if tariff not in tariffs:
            tariffs[tariff] = (tariff, *priced_by, price_table)
        shape = _FLAGGED if tokens is None else shape_of(tokens)
        if shape == ALONE or event.unknown_counts:
            shape = PRICED_ALONE
        elif event.incomplete or event.endpoint or charged is not None:
            shape |= _FLAGGED
        calls.append((
            resource, tariff, 1 if shape < 64 else 0, shape, times.to_ns(event.time),
            1 if event.streamed else 0, event.event_id,
            to_json(event.to_dict()["tokens"]["other_models"]) if tokens and tokens.other_models else None,
            to_json(dict(event.unknown_counts)) if event.unknown_counts else None,
            None if charged is None else int(EXACT.scaleb(charged, CHARGE_DIGITS)),
            event.endpoint,
            to_json(thawed(context["attributes"])) if "attributes" in context else None,
            typed,
            *(_NO_COUNTS if tokens is None else tokens[:-1]), *fields, *priced_by,
            *event[10:16],  # _OPTIONAL_TEXT
        ))  # fmt: skip
    return calls, list(tariffs.values())


def to_usage(row: Row) -> UsageEvent:
    stored = dict(zip(USAGE_COLUMNS, row))
    context = {name: stored[name] for name in ATTRIBUTION_FIELDS if stored[name] is not None}
    if stored["typed_fields"]:
        context.update(json.loads(stored["typed_fields"]))
    if stored["attributes"]:
        context["attributes"] = json.loads(stored["attributes"])
    return UsageEvent(
        tokens=to_tokens([stored[name] for name in COUNTS], stored["other_models"]),
        context=frozen(context),
        streamed=bool(stored["streamed"]),
        time=times.from_ns(stored["time_ns"]),
        unknown_counts=to_unknown_counts(stored["unknown_counts"]),
        charged_usd=to_charge(stored["charged"]),
        **{name: stored[name] for name in ("event_id", "endpoint", *TARIFF_FIELDS, *_OPTIONAL_TEXT)},
    )


def to_unknown_counts(stored: str | None) -> tuple[tuple[str, int], ...]:
    return tuple(json.loads(stored).items()) if stored else ()


def to_charge(stored: int | None) -> Decimal | None:
    return None if stored is None else EXACT.scaleb(stored, -CHARGE_DIGITS)


def to_tokens(counts: Row, other_models: str | None) -> Tokens | None:
    if counts[0] is None:
        return None
    parts = json.loads(other_models).items() if other_models else ()
    others = tuple((model, Tokens(**{**part, "other_models": ()})) for model, part in parts)
    return Tokens._make([*counts, others])


def from_scores(scores: Sequence[Score], resource: int) -> list[Row]:
    """A bool has both a value, 1 or 0, and a label, ``true`` or ``false``."""
    return [
        (
            *(resource, score.score_id, score.time_ns, score.trace_id, score.span_id, score.name),
            None if isinstance(score.value, str) else float(score.value),
            as_text(score.value) if isinstance(score.value, (str, bool)) else None,
            score.comment,
            to_json(flattened(thawed(score.context))) if score.context else None,
        )
        for score in scores
    ]
