"""What most spans never need: a status, events, links and large values, each within its limit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .. import health
from ..context import SPAN, nodes
from ..settings import Settings
from ..values import Copier
from .span import ATTRIBUTE_BYTES, SCALARS, SHORT, SPAN_BYTES

LinkTarget = tuple[int, int, str, int]  # trace, span, tracestate, flags


class Details:
    status = "unset"
    message = ""
    dropped_attributes = dropped_events = dropped_links = 0
    # An estimate of the bytes that this adds to its span.
    size = 0
    # The attributes of the spans around this one. They end later, and may name a credential that
    # its message or its events quote.
    enclosing: Sequence[dict[str, Any]] = ()

    def __init__(self, limits: Settings) -> None:
        self._limits = limits
        # Each ends with its attributes and how many of those were dropped.
        self.events: list[tuple[str, int, dict[str, Any], int]] = []
        self.links: list[tuple[LinkTarget, dict[str, Any], int]] = []
        self._sizes_by_key: dict[str, int] = {}

    def note_enclosing(self) -> None:
        self.enclosing = [span.attributes for span in nodes(SPAN) if span.end_ns >= 0]

    def add_event(self, name: str, at_ns: int, attributes: Mapping[str, Any] | None) -> None:
        if len(self.events) >= self._limits.max_events:
            self.dropped_events += 1
            health.drop("event", "limit", 1, "Raise maxEvents to keep more.")
            # The error that ends a busy span matters more than its latest event.
            if name != "exception" or not self.events:
                return
            self.events.pop()
        if attributes and not self.enclosing:
            self.note_enclosing()
        copied, dropped = self._copy_all(attributes, self._limits.max_event_attributes)
        self.events.append((name, at_ns, copied, dropped))

    def add_link(self, target: LinkTarget, attributes: Mapping[str, Any] | None) -> None:
        if len(self.links) >= self._limits.max_links:
            self.dropped_links += 1
            health.drop("link", "limit", 1, "Raise maxLinks to keep more.")
        elif attributes:
            self.links.append((target, *self._copy_all(attributes, self._limits.max_link_attributes)))
        else:
            self.size += SPAN_BYTES
            self.links.append((target, {}, 0))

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
        """As ``copy``, but what was last set under ``key`` no longer counts toward the size."""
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

    def _copy_all(self, attributes: Mapping[str, Any] | None, limit: int) -> tuple[dict[str, Any], int]:
        self.size += SPAN_BYTES
        if not attributes:
            return {}, 0
        copied, excess = {**attributes}, 0
        if len(copied) > limit:
            excess = len(copied) - limit
            copied = dict(list(copied.items())[:limit])
            health.drop("attribute", "limit", excess, "Raise maxEventAttributes or maxLinkAttributes.")
        self.copy_large_values(copied)
        self.size += ATTRIBUTE_BYTES * len(copied)
        return copied, excess
