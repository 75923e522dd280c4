"""The attributes of the SDK's ``ReadableSpan``. Instrumentation reads them, though the API has none."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any

from ...config import settings
from ...config.resource import resource_of
from ...tracing.span import KINDS, STATUSES, Span
from .api import api


class ReadableSpan:
    """A span that is not recorded has no times, attributes or events, and shows empty ones."""

    span: Span

    def get_span_context(self) -> Any:
        span = self.span
        return _context(span.trace_number, span.span_number, span.trace.flags, span.trace.state)

    context = property(get_span_context)

    @property
    def parent(self) -> Any:
        span = self.span
        if not span.parent_number:
            return None
        return _context(span.trace_number, span.parent_number, span.trace.flags, span.trace.state)

    @property
    def name(self) -> str:
        return self.span.name

    @property
    def kind(self) -> Any:
        return api.trace.SpanKind(KINDS.index(self.span.kind))

    @property
    def start_time(self) -> int | None:
        return self.span.start_ns if self.span.end_ns >= 0 else None

    @property
    def end_time(self) -> int | None:
        return self.span.end_ns if self.span.end_ns > 0 else None

    @property
    def status(self) -> Any:
        message = self._detail("message", "") if self.span.status == "error" else ""
        return api.trace.Status(api.trace.StatusCode(STATUSES.index(self.span.status)), message or None)

    @property
    def attributes(self) -> Mapping[str, Any]:
        return MappingProxyType({**self.span.attributes} if self.span.end_ns >= 0 else {})

    @property
    def events(self) -> tuple[Any, ...]:
        return tuple(
            SimpleNamespace(name=name, timestamp=at_ns, attributes={**attributes}, dropped_attributes=dropped)
            for name, at_ns, attributes, dropped in self._detail("events", ())
        )

    @property
    def links(self) -> tuple[Any, ...]:
        return tuple(
            api.trace.Link(_context(trace_number, span_number, flags, state), attributes)
            for trace_number, span_number, attributes, state, flags, _ in self._detail("links", ())
        )

    @property
    def resource(self) -> Any:
        return SimpleNamespace(attributes=resource_of(settings.active), schema_url="")

    @property
    def instrumentation_scope(self) -> Any:
        name = self.attributes.get("otel.scope.name", "")
        return SimpleNamespace(name=name, version=None, schema_url="", attributes={})

    instrumentation_info = instrumentation_scope
    dropped_attributes = property(lambda self: self._detail("dropped_attributes", 0))
    dropped_events = property(lambda self: self._detail("dropped_events", 0))
    dropped_links = property(lambda self: self._detail("dropped_links", 0))

    def _detail(self, name: str, default: Any) -> Any:
        return getattr(self.span.details, name, default)


def _context(trace_number: int, span_number: int, flags: int, state: str) -> Any:
    parsed = api.trace.TraceState.from_header([state]) if state else None
    return api.trace.SpanContext(trace_number, span_number, False, api.flags[flags & 3], parsed)
