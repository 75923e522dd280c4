"""The records that leave the application: finished spans, usage events and scores.

A backend can trust a record. Credentials are masked, limits are applied, and every value is strict
JSON: None, a bool, an int64, a finite float, text that encodes as UTF-8, or a list or dict of those.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timezone
from decimal import Context, Decimal
from types import MappingProxyType
from typing import Any, NamedTuple

# No call comes near this, and millions of them still add up within 64 bits.
MAX_COUNT = 10**12
_MAX_TOTAL = 2**63 - 1  # a total is a sum of counts
# A stated charge is a whole number of 10**-CHARGE_DIGITS dollars, so that a store can add charges exactly.
CHARGE_DIGITS = 10
_MAX_CHARGE = 10**6
# In Tokens.other_models, the name for tokens that the provider counts and does not bill.
NOT_BILLED = "(not billed)"


class SpanEvent(NamedTuple):
    name: str
    time_ns: int
    attributes: dict[str, Any]
    dropped_attributes: int = 0


class SpanLink(NamedTuple):
    trace_id: str
    span_id: str
    attributes: dict[str, Any]
    trace_state: str = ""
    flags: int = 0
    dropped_attributes: int = 0


class SpanRecord(NamedTuple):
    """A finished span. Ids are lower-case hex, and times are nanoseconds since 1970."""

    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int
    attributes: dict[str, Any]  # the span's own and its attribution, such as tenant_id
    kind: str = "internal"  # or server, client, producer, consumer
    status: str = "unset"  # or ok, error
    status_message: str = ""
    events: tuple[SpanEvent, ...] = ()
    links: tuple[SpanLink, ...] = ()
    trace_state: str = ""
    flags: int = 0x103  # as in OTLP: the W3C flags, 0x100 always, and 0x200 for a remote parent
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0


class Tokens(NamedTuple):
    """What a call used. ``input`` and ``output`` are totals; the counts after them are parts of those."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    reasoning: int = 0
    input_audio: int = 0
    cache_read_audio: int = 0
    output_audio: int = 0
    input_image: int = 0
    cache_read_image: int = 0
    output_image: int = 0
    input_video: int = 0  # unlike audio and images, without the cached part
    output_video: int = 0
    # Requests, not tokens: each has a fee.
    web_searches: int = 0
    file_searches: int = 0
    tool_images: int = 0  # made by a hosted tool, whose tokens are in no total
    # The parts of the totals that the reply assigns to another model.
    other_models: tuple[tuple[str, Tokens], ...] = ()


class UsageEvent(NamedTuple):
    """One model call, as the provider reported it. Its cost is worked out from a price table."""

    event_id: str
    # chat, embeddings, image, audio, video, cache or decision; batch or agent for a sum of several requests
    operation: str
    provider: str
    model: str
    requested_model: str
    tokens: Tokens | None  # None only where the call is incomplete and the provider reported nothing
    service_tier: str | None
    context: Mapping[str, Any]
    streamed: bool
    time: datetime
    trace_id: str | None = None
    span_id: str | None = None
    session_id: str | None = None
    response_id: str | None = None
    provider_request_id: str | None = None
    # Why the counts may fall short. Such an event reaches the observer only on request.
    incomplete: str | None = None
    # The names and amounts of usage that has no place in Tokens. Each needs a price of its own.
    unknown_counts: tuple[tuple[str, int], ...] = ()
    charged_usd: Decimal | None = None  # the charge that the reply itself states
    endpoint: str | None = None  # the method and path of a request that may cost money and was not read

    def to_dict(self) -> dict[str, Any]:
        """The event as plain JSON values."""
        fields = self._asdict()
        fields["tokens"] = self.tokens and _tokens_to_dict(self.tokens)
        fields["context"] = thawed(self.context)
        fields["time"] = self.time.isoformat()
        fields["unknown_counts"] = dict(self.unknown_counts)
        fields["charged_usd"] = None if self.charged_usd is None else f"{self.charged_usd:f}"
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> UsageEvent:
        """The event that ``to_dict`` described. Anything else raises ValueError.

        A queue may have dropped the nulls, added keys, or respelled the numbers and the time.
        """
        known = {
            name: value for name, value in _mapping("A usage event", fields).items() if value is not None
        }
        for name in ("event_id", "provider", "model"):
            if not isinstance(known.get(name), str):
                raise _not_an_event(f"Its {name!r}", "text", known.get(name))
        tokens = known.get("tokens")
        known = {
            "operation": "chat",
            "requested_model": known["model"],
            **known,
            "tokens": None if tokens is None else _tokens_from_dict(tokens),
            "context": frozen(thawed(_mapping("Its 'context'", known.get("context") or {}))),
            "streamed": known.get("streamed") in (True, "true"),
            "time": _time_from_json(known.get("time")),
            "unknown_counts": _unknown_counts_from_dict(known.get("unknown_counts")),
            "charged_usd": _charge_from_json(known.get("charged_usd")),
        }
        for name in ("operation", "requested_model", "service_tier"):
            if not isinstance(known.get(name, ""), str):
                raise _not_an_event(f"Its {name!r}", "text", known[name])
        return cls._make(map(known.get, cls._fields))

    def __hash__(self) -> int:
        return hash(self.event_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return UsageEvent.from_dict, (self.to_dict(),)


class Score(NamedTuple):
    """A judgement of a trace or of one span in it, such as a user's rating or an evaluator's verdict."""

    score_id: str
    name: str
    value: float | bool | str
    time_ns: int
    trace_id: str
    span_id: str | None = None
    comment: str | None = None
    context: Mapping[str, Any] | None = None  # the attribution, as plain data, so that prune finds a tenant's


def as_charge(value: Any) -> Decimal | None:
    """An amount of dollars, rounded to CHARGE_DIGITS, or None for anything else."""
    if type(value) not in (float, int, str, Decimal):
        return None
    exact = Context(prec=40, traps=[])
    amount = exact.create_decimal(str(value))
    if not amount.is_finite() or not 0 <= amount <= _MAX_CHARGE:
        return None
    return exact.quantize(amount, exact.scaleb(1, -CHARGE_DIGITS))


def as_count(value: Any) -> int | None:
    """A whole number from 0 to MAX_COUNT, however it is held, or None for anything else."""
    if type(value) is str:
        value = int(value) if value.isdecimal() and len(value) < 20 else -1
    elif type(value) is bool:
        return None
    try:
        return int(value) if 0 <= value <= MAX_COUNT and value == int(value) else None
    except Exception:
        return None


def in_utc(moment: datetime) -> datetime:
    """A time without a zone is taken as UTC, so that it means the same on every host."""
    return moment.replace(tzinfo=timezone.utc) if moment.tzinfo is None else moment.astimezone(timezone.utc)


def frozen(value: Any) -> Any:
    """A read-only copy of plain data."""
    if type(value) is dict:
        return MappingProxyType(
            {key: item if type(item) is str else frozen(item) for key, item in value.items()}
        )
    return tuple(map(frozen, value)) if type(value) is list else value


def thawed(value: Any) -> Any:
    """The plain data that ``frozen`` was given."""
    if type(value) is MappingProxyType or type(value) is dict:
        plain = value.copy()
        for key, item in plain.items():
            if type(item) is not str:
                plain[key] = thawed(item)
        return plain
    return list(map(thawed, value)) if type(value) is tuple else value


def _tokens_to_dict(tokens: Tokens) -> dict[str, Any]:
    others = {model: _tokens_to_dict(part) for model, part in tokens.other_models}
    return {**tokens._asdict(), "other_models": others}


def _tokens_from_dict(value: Any, nested: bool = False) -> Tokens:
    given = _mapping("Its 'tokens'", value)
    counts: list[Any] = []
    for name in Tokens._fields[:-1]:
        count = given.get(name) or 0
        if type(count) is not int or not 0 <= count <= _MAX_TOTAL:
            count = as_count(count)
            if count is None:
                raise _not_an_event(f"Its 'tokens.{name}'", "a whole number, not negative", given[name])
        counts.append(count)
    others = {} if nested else _mapping("Its 'tokens.other_models'", given.get("other_models") or {})
    counts.append(tuple((model, _tokens_from_dict(part, nested=True)) for model, part in others.items()))
    return Tokens._make(counts)


def _unknown_counts_from_dict(value: Any) -> tuple[tuple[str, int], ...]:
    counts = []
    for name, given in _mapping("Its 'unknown_counts'", value or {}).items():
        count = as_count(given)
        if count is None:
            raise _not_an_event(f"Its 'unknown_counts.{name}'", "a whole number, not negative", given)
        counts.append((str(name), count))
    return tuple(counts)


def _charge_from_json(value: Any) -> Decimal | None:
    charge = as_charge(value)
    if charge is None and value is not None:
        raise _not_an_event("Its 'charged_usd'", "an amount of dollars", value)
    return charge


def _time_from_json(value: Any) -> datetime:
    try:
        if isinstance(value, str):
            value = parse_time(value)
        if isinstance(value, datetime):
            return in_utc(value)
    except (ValueError, OverflowError):
        pass
    raise _not_an_event("Its 'time'", "an ISO 8601 time, such as 2026-03-01T12:00:00Z", value)


def parse_time(text: str) -> datetime:
    """An ISO 8601 date or time. Before Python 3.11, ``fromisoformat`` reads only its own output."""
    whole, point, rest = text.replace("Z", "+00:00").partition(".")
    if point:
        zone = rest.lstrip("0123456789")
        whole += "." + rest[: len(rest) - len(zone)][:6].ljust(6, "0") + zone
    return datetime.fromisoformat(whole)


def _mapping(what: str, value: Any) -> dict[str, Any]:
    if type(value) is dict:
        return value
    if not isinstance(value, Mapping):
        raise _not_an_event(what, "a mapping (decode JSON text with json.loads first)", value)
    return dict(value)


def _not_an_event(what: str, wanted: str, value: Any) -> ValueError:
    found = "it is missing" if value is None else f"got {type(value).__name__} {str(value)[:40]!r}"
    return ValueError(f"Not the result of UsageEvent.to_dict(). {what} must be {wanted}, but {found}.")
