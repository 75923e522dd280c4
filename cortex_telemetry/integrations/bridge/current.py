"""Keep OpenTelemetry's context and our stacks as one, so that spans nest both ways."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...context import FRAME, SCOPE, SPAN, swap
from ...tracing.propagation import ATTRIBUTION_KEY, baggage_values, extract
from ...tracing.remote import SpanContext
from ...tracing.span import OFF, Span, continued
from .api import api
from .spans import CURRENT, BridgedSpan, to_context

# Under this key a context holds its span and our stacks, so that attaching it elsewhere works as bind does.
_CAPTURED = f"{__name__}.captured"
# Bound once: Python would build a bound method for each call on an imported name.
_span, _scope, _frame, _current = SPAN.get, SCOPE.get, FRAME.get, CURRENT.get
_set_span, _set_current = SPAN.set, CURRENT.set


class SharedContext:
    """OpenTelemetry's runtime context. Ours decides the span, and ``inner`` keeps every other value."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self._context_type = api.context.Context
        self._span_key, self._baggage_key = api.span_key, api.baggage_key

    def get_current(self) -> Any:
        top = _span()
        current, pinned = _current()
        if pinned is not top:
            current = None if top is None else BridgedSpan(top)
        values = self._inner.get_current().copy()
        values[self._span_key] = current
        values[_CAPTURED] = current, (top, _scope(), _frame())
        if top is not None and top.trace.baggage and self._baggage_key not in values:
            values[self._baggage_key] = baggage_values(top.trace.baggage)
        return self._context_type(values)

    def attach(self, context: Any) -> tuple[Any, ...]:
        if ATTRIBUTION_KEY in context.get(self._baggage_key, ()):  # A caller's claim is never passed on.
            context = api.baggage.remove_baggage(ATTRIBUTION_KEY, context)
        current, captured = context.get(self._span_key), context.get(_CAPTURED)
        outer = _span(), _scope(), _frame(), _current()
        linked = None
        if captured is not None and captured[0] is current:
            swap(captured[1])
        else:
            linked = _make_current(current, context)
        _set_current((current, _span()))
        return self._inner.attach(context), outer, _scope() is not outer[1], linked

    def detach(self, token: Any) -> None:
        if type(token) is not tuple:  # It was attached before the bridge was installed.
            self._inner.detach(token)
            return
        inner, (span, scope, frame, current), changed_scope, linked = token
        self._inner.detach(inner)  # In the wrong context this raises, and ours stay as they are.
        _set_current(current)
        _set_span(span)
        if changed_scope:
            SCOPE.set(scope)
        if frame is not _frame():
            FRAME.set(frame)
        if linked is not None:
            linked._token = None


def _make_current(current: Any, context: Mapping[str, Any]) -> Span | None:
    """Put the span of ``context`` on our stack. Returns it if that linked it to the span below."""
    top: Span | None
    if type(current) is BridgedSpan:
        top = None if current.span is OFF else current.span
        if current.call is not None:
            FRAME.set(current.call)
        # A span that has been on a stack may lie below the current one, and a link would make a loop.
        may_link, current.was_current = not current.was_current, True
    else:
        parent = _remote_parent(current, context)
        top, may_link = continued(parent) if parent or parent.baggage else None, True
    token = _set_span(top)
    if top is None or not may_link:
        return None
    # With the link, an enclosing span can leave even if this one is never detached.
    top._token = token
    return top


def parent_in(context: Mapping[str, Any]) -> Span | SpanContext:
    """The parent that one of OpenTelemetry's contexts names. It is false if there is none."""
    current = context.get(api.span_key)
    return current.span if type(current) is BridgedSpan else _remote_parent(current, context)


def _remote_parent(current: Any, context: Mapping[str, Any]) -> SpanContext:
    baggage = ""
    if context.get(api.baggage_key):
        headers: dict[str, str] = {}
        api.baggage_propagator.inject(headers, context)
        baggage = extract(headers).baggage
    return to_context(current.get_span_context() if hasattr(current, "get_span_context") else None, baggage)
