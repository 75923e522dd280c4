"""Keep OpenTelemetry's context and our stacks as one, so that spans nest both ways.

Our stack decides which span is current. The ``Context`` that says so is built only when someone asks.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...context.stacks import FRAME, SCOPE, SPAN, capture, settle, swap, unsettled
from ...tracing.propagation import ATTRIBUTION_KEY, baggage_values, extract
from ...tracing.remote import SpanContext
from ...tracing.span import OFF, Span, continued
from .api import api
from .spans import ACTIVE, BridgedSpan, to_context, view_of

# Under this key a context holds its span and our stacks, so that attaching it elsewhere works as bind does.
_CAPTURED = f"{__name__}.captured"
_EMPTY_STACKS = None, None, None
# Bound once: Python would build a bound method for each call on an imported name.
_span, _scope, _frame, _active = SPAN.get, SCOPE.get, FRAME.get, ACTIVE.get
_set_span, _set_active, _reset_active = SPAN.set, ACTIVE.set, ACTIVE.reset


class SharedContext:
    """OpenTelemetry's runtime context, in place of ``replaced``."""

    def __init__(self, replaced: Any) -> None:
        self.replaced = replaced
        self._context_type = api.context.Context
        self._span_key, self._baggage_key = api.span_key, api.baggage_key
        self._take_over_values()

    def get_current(self) -> Any:
        if unsettled:
            settle()
        current, its_top, values, built = active = _active()
        top = _span()
        tops = top, _scope(), _frame()
        if built is not None and built[_CAPTURED][1] == tops:
            return built
        if top is not its_top:
            current = None if top is None else view_of(top)
        values = {**values, self._span_key: current, _CAPTURED: (current, tops)}
        if top is not None and top.trace.baggage and self._baggage_key not in values:
            values[self._baggage_key] = baggage_values(top.trace.baggage)
        context = self._context_type(values)
        # Any other context would keep a span or a tenant alive for as long as the entry, maybe for good.
        if (top is its_top and top is not None) or tops == _EMPTY_STACKS:
            active[3] = context
        return context

    def attach(self, context: Any) -> tuple[Any, ...]:
        if self._baggage_key in context and ATTRIBUTION_KEY in context[self._baggage_key]:
            # A caller's claim goes no further.
            context = api.baggage.remove_baggage(ATTRIBUTION_KEY, context)
        current, captured = context.get(self._span_key), context.get(_CAPTURED)
        if captured is not None and captured[0] is current:
            outer = swap(captured[1])
            return _set_active([current, _span(), context, context]), outer, _scope() is not outer[1], ()

        if unsettled:
            settle()
        outer = _span(), None, _frame()  # The scope stays, so detach will not need it.
        top: Span | None
        # Instrumentation may wrap our span in a proxy, which passes isinstance and forwards attributes.
        if isinstance(current, BridgedSpan):
            top, step = None if current.span is OFF else current.span, current.step
            # A node that has been on a stack may lie below the current one, and a link would make a loop.
            is_new, current.was_current = not current.was_current, True
        else:
            parent: Any = parent_in(context)
            top, step, is_new = continued(parent) if parent or parent.baggage else None, None, True
        # With these links, an enclosing block can leave even if this context is never detached.
        link = _set_span(top)
        linked: tuple[Any, ...] = ()
        if is_new and top is not None:
            top._token, linked = link, (top,)
        if step is not None:
            link = FRAME.set(step.frame)
            if is_new:
                step.frame._token, linked = link, (*linked, step.frame)
        if unsettled:
            swap(capture())  # A running generator keeps its own copy of the stacks.
        return _set_active([current, top, context, None]), outer, False, linked

    def detach(self, token: Any) -> None:
        if type(token) is not tuple:  # It was attached before the bridge was installed.
            self.replaced.detach(token)
            self._take_over_values()
            return
        own_token, outer, changed_scope, linked = token
        _reset_active(own_token)  # In the wrong context this raises, and our stacks stay as they are.
        if changed_scope:
            swap(outer)
        elif unsettled or outer[2] is not _frame():
            swap((outer[0], capture()[1], outer[2]))
        else:
            _set_span(outer[0])
        for node in linked:
            node._token = None

    def _take_over_values(self) -> None:
        _set_active([None, None, self.replaced.get_current(), None])


def parent_in(context: Mapping[str, Any]) -> Span | SpanContext:
    """The parent that one of OpenTelemetry's contexts names. It is false if there is none."""
    current: Any = context.get(api.span_key)
    if isinstance(current, BridgedSpan):
        return current.span
    parent = to_context(current.get_span_context() if hasattr(current, "get_span_context") else None)
    if context.get(api.baggage_key):
        headers: dict[str, str] = {}
        api.baggage_propagator.inject(headers, context)
        parent.baggage = extract(headers).baggage
    return parent
