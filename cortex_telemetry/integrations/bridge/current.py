"""Keep OpenTelemetry's context and our stacks as one, so that spans nest both ways."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import Token
from typing import Any, NamedTuple

from ... import context as stacks
from ...context import FRAME, SCOPE, SPAN
from ...tracing.propagation import ATTRIBUTION_KEY, baggage_values, extract
from ...tracing.remote import SpanContext
from ...tracing.span import OFF, Span, continued
from .api import api
from .spans import CURRENT, BridgedSpan, to_context

# Under this key a context holds its span and our stacks, so that attaching it elsewhere works as bind does.
_CAPTURED = f"{__name__}.captured"


class _Attachment(NamedTuple):
    inner: object
    current: Token[Any]
    outer: stacks.Tops
    changed_scope: bool
    first_use: Span | None


class SharedContext:
    """OpenTelemetry's runtime context. Ours decides the span, and ``inner`` keeps every other value."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def get_current(self) -> Any:
        tops = stacks.capture()
        top = tops[0]
        current, pinned = CURRENT.get()
        if pinned is not top:
            current = None if top is None else BridgedSpan(top)
        values = {**self._inner.get_current(), api.span_key: current, _CAPTURED: (current, tops)}
        if top is not None and top.trace.baggage:
            values.setdefault(api.baggage_key, baggage_values(top.trace.baggage))
        return api.context.Context(values)

    def attach(self, context: Any) -> _Attachment:
        if ATTRIBUTION_KEY in (context.get(api.baggage_key) or ()):  # A caller's claim is never passed on.
            context = api.baggage.remove_baggage(ATTRIBUTION_KEY, context)
        current = context.get(api.span_key)
        outer = stacks.capture()
        captured = context.get(_CAPTURED)
        first_use = None
        if captured is not None and captured[0] is current:
            stacks.swap(captured[1])
        else:
            first_use = _make_current(current, parent_in(context))
        return _Attachment(
            self._inner.attach(context),
            CURRENT.set((current, SPAN.get())),
            outer,
            SCOPE.get() is not outer[1],
            first_use,
        )

    def detach(self, token: object) -> None:
        if not isinstance(token, _Attachment):  # It was attached before the bridge was installed.
            self._inner.detach(token)
            return
        self._inner.detach(token.inner)
        CURRENT.reset(token.current)
        span, scope, frame = token.outer
        stacks.swap((span, scope if token.changed_scope else SCOPE.get(), frame))
        if token.first_use is not None:
            token.first_use._token = None


def _make_current(current: Any, parent: Span | SpanContext) -> Span | None:
    """Put ``parent`` on our stack. Returns it if that linked it to the span below."""
    top = parent if isinstance(parent, Span) else continued(parent) if parent or parent.baggage else None
    token = SPAN.set(None if top is OFF else top)
    if type(current) is BridgedSpan:
        if current.call is not None:
            FRAME.set(current.call)
        # A span that has been on a stack may lie below the current one, and a link would make a loop.
        was_current, current.was_current = current.was_current, True
        if was_current:
            return None
    if top is None or top is OFF:
        return None
    # With the link, an enclosing span can leave even if this one is never detached.
    top._token = token
    return top


def parent_in(context: Mapping[str, Any]) -> Span | SpanContext:
    """The parent that one of OpenTelemetry's contexts names. It is false if there is none."""
    current = context.get(api.span_key)
    if type(current) is BridgedSpan:
        return current.span
    baggage = ""
    if context.get(api.baggage_key):
        headers: dict[str, str] = {}
        api.baggage_propagator.inject(headers, context)
        baggage = extract(headers).baggage
    return to_context(current.get_span_context() if isinstance(current, api.trace.Span) else None, baggage)
