"""What leaves the application: finished spans and usage events.

A backend can trust a record. Credentials are masked, limits are applied, and every value is strict
JSON: None, a bool, an int64, a finite float, text that encodes as UTF-8, or a list or dict of those.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timezone
from types import MappingProxyType
from typing import Any, NamedTuple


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
    input_video: int = 0
    output_video: int = 0
    # Requests, not tokens: each has a fee.
    web_searches: int = 0
    file_searches: int = 0
    # The parts of the totals that the reply assigns to another model.
    other_models: tuple[tuple[str, Tokens], ...] = ()


class UsageEvent(NamedTuple):
    """One model call: facts, and no money."""

    event_id: str
    operation: str  # chat or embeddings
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
    # Why the counts may fall short. Such an event reaches the ledger but never the observer.
    incomplete: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The event as plain JSON values."""
        fields = self._asdict()
        fields["tokens"] = self.tokens and _tokens_to_dict(self.tokens)
        fields["context"] = thawed(self.context)
        fields["time"] = self.time.isoformat()
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> UsageEvent:
        """The event that ``to_dict`` described."""
        known = {name: fields[name] for name in cls._fields if name in fields}
        known["tokens"] = fields["tokens"] and _tokens_from_dict(fields["tokens"])
        known["context"] = frozen(fields["context"])
        known["time"] = datetime.fromisoformat(fields["time"]).astimezone(timezone.utc)
        return cls(**known)

    def __reduce__(self) -> tuple[Any, ...]:
        return UsageEvent.from_dict, (self.to_dict(),)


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
        return {key: item if type(item) is str else thawed(item) for key, item in value.items()}
    return list(map(thawed, value)) if type(value) is tuple else value


def _tokens_to_dict(tokens: Tokens) -> dict[str, Any]:
    others = {model: _tokens_to_dict(part) for model, part in tokens.other_models}
    return {**tokens._asdict(), "other_models": others}


def _tokens_from_dict(counts: Mapping[str, Any]) -> Tokens:
    others = tuple((model, _tokens_from_dict(part)) for model, part in counts.get("other_models", {}).items())
    known = {name: counts[name] for name in Tokens._fields if name in counts}
    return Tokens(**{**known, "other_models": others})
