"""A span's status, events, links and large values, each within its limit. Made on first use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from time import time_ns
from typing import Any

from .. import health
from ..config.settings import Settings
from ..context.stacks import SPAN, nodes
from ..redaction import exceptions
from ..redaction.copying import Copier
from .remote import SpanContext, unwrap
from .sizes import ATTRIBUTE_BYTES, SCALARS, SHORT, SPAN_BYTES

# Each has the members of its record, with ids as numbers.
Event = tuple[str, int, dict[str, Any], int]
Link = tuple[int, int, dict[str, Any], str, int, int]


class Details:
    __slots__ = (
        "_limits",
        "_sizes_by_key",
        "dropped_attributes",
        "dropped_events",
        "dropped_links",
        "enclosing",
        "events",
        "links",
        "message",
        "size",
        "status",
    )

    def __init__(self, limits: Settings) -> None:
        self._limits = limits
        self.status, self.message = "unset", ""
        self.events: list[Event] = []
        self.links: list[Link] = []
        self.dropped_attributes = self.dropped_events = self.dropped_links = 0
        # An estimate of the bytes that this adds to its span.
        self.size = 0
        self._sizes_by_key: dict[str, int] = {}
        # The attributes of the spans around this one. They end later, and may name a credential that
        # its message or its events quote.
        self.enclosing: Sequence[dict[str, Any]] = ()

    def _note_enclosing(self) -> None:
        self.enclosing = enclosing = []
        for span in nodes(SPAN):
            if span.end_ns >= 0:
                enclosing.append(span.attributes)

    def set_status(self, status: str, message: str) -> None:
        self.status, self.message = status, self.copy(message or "")
        if message:
            self._note_enclosing()

    def add_exception(self, error: BaseException) -> dict[str, Any]:
        """Returns the attributes that it gives the span."""
        if not exceptions.is_failure(error):
            return {"cancelled": True}
        described = exceptions.described(error)
        kind, message = described["exception.type"], described["exception.message"]
        self.set_status("error", f"{kind}: {message}" if message else kind)
        self.add_event("exception", time_ns(), described)
        return {"error.type": kind}

    def add_event(self, name: str, at_ns: int, attributes: Mapping[str, Any] | None) -> None:
        limits = self._limits
        if len(self.events) >= limits.max_events:
            self.dropped_events += 1
            health.drop("event", "limit", 1, "Raise maxEvents to keep more.")
            # The error that ends a busy span matters more than its latest event.
            if name != "exception" or not self.events:
                return
            self.events.pop()
        self.size += SPAN_BYTES
        if not attributes:
            self.events.append((name, at_ns, {}, 0))
            return
        if not self.enclosing:
            self._note_enclosing()
        copied = self._copy_all(attributes, limits.max_event_attributes)
        self.events.append((name, at_ns, copied, len(attributes) - len(copied)))

    def add_links(self, links: Iterable[Any]) -> None:
        """Each is a span, a result of ``extract``, or a pair of one and its attributes."""
        kept, limits = self.links, self._limits
        before, room = len(kept), limits.max_links
        for target in links:
            attributes = None
            if type(target) is tuple:
                target, attributes = target
            trace = target  # A SpanContext holds its own trace's state and flags.
            if type(target) is not SpanContext:
                target = unwrap(target, "A link")
                trace = getattr(target, "trace", target)
            if not target.trace_number:
                continue
            if len(kept) >= room:
                self.dropped_links += 1
                health.drop("link", "limit", 1, "Raise maxLinks to keep more.")
                continue
            copied = self._copy_all(attributes, limits.max_link_attributes) if attributes else {}
            dropped = len(attributes) - len(copied) if attributes else 0
            kept.append((target.trace_number, target.span_number, copied, trace.state, trace.flags, dropped))
        self.size += SPAN_BYTES * (len(kept) - before)

    def drop_attribute(self) -> None:
        self.dropped_attributes += 1
        health.drop("attribute", "limit", 1, "Raise maxAttributes to keep more.")

    def copy(self, value: Any) -> Any:
        limits = self._limits
        if type(value) is str and len(value) <= limits.max_value_length:
            self.size += len(value)
            return value
        copier = Copier(limits.max_value_length, limits.max_depth)
        value = copier.copy(value)
        self.size += copier.size
        return value

    def copy_attribute(self, key: str, value: Any) -> Any:
        """As ``copy``, but the last value under ``key`` no longer counts toward the size."""
        before = self.size = self.size - self._sizes_by_key.get(key, 0)
        value = self.copy(value)
        self._sizes_by_key[key] = self.size - before
        return value

    def copy_large_values(self, attributes: dict[str, Any]) -> None:
        limit = self._limits.max_value_length
        short = SHORT if limit > SHORT else limit
        for key, value in attributes.items():
            if len(value) > short if type(value) is str else type(value) not in SCALARS:
                attributes[key] = self.copy(value)

    def _copy_all(self, attributes: Mapping[str, Any], limit: int) -> dict[str, Any]:
        copied = {**attributes}
        if len(copied) > limit:
            health.drop(
                "attribute", "limit", len(copied) - limit, "Raise maxEventAttributes or maxLinkAttributes."
            )
            copied = dict(list(copied.items())[:limit])
        self.copy_large_values(copied)
        self.size += ATTRIBUTE_BYTES * len(copied)
        return copied
