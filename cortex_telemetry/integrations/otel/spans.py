"""One of our spans, as OpenTelemetry's ``Span``."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from ...config import settings
from ...context.stacks import FRAME
from ...redaction import exceptions
from ...tracing.remote import SpanContext
from ...tracing.span import STATUSES, Span
from . import content
from .api import api
from .billing import BridgedCall, UnnamedError, is_model_call
from .content import plain_events, plain_keys

# What OpenTelemetry's API last made current. It is one variable, since each set copies a mapping. It holds:
#   the span that the API was given;
#   the top of our stack at the time: once that has changed, our span is the current one;
#   the context that was last attached, for its other values;
#   the last context that was built from these, or None. Only this item is ever replaced.
ACTIVE: ContextVar[list[Any]] = ContextVar("cortex_telemetry.bridge", default=[None, None, {}, None])  # noqa: B039


class BridgedSpan:
    __slots__ = ("_bills", "_error", "_failed", "_genai", "call", "span", "strict", "was_current")

    def __init__(self, span: Span, started_here: bool = False) -> None:
        self.span = span
        # True until it ends. A span of our own API does its own billing.
        self._bills = started_here
        self.was_current = not started_here
        # The GenAI attributes, kept even where the span is not recorded: the bill is never sampled.
        self._genai: dict[str, Any] | None = None
        self.strict = False  # See content.STRICT_LIBRARY.
        self.call: BridgedCall | None = None
        # A model call's exception. One that is only recorded may have been handled.
        self._error: BaseException | None = None
        self._failed = False

    # Instrumentation reads these two from the SDK's spans, though they are no part of the API.

    @property
    def name(self) -> str:
        return self.span.name

    @property
    def attributes(self) -> Mapping[str, Any]:
        return MappingProxyType(
            {**(self._genai or {}), **(self.span.attributes if self.span.recording else {})}
        )

    def get_span_context(self) -> Any:
        span = self.span
        trace = span.trace
        state = api.trace.TraceState.from_header([trace.state]) if trace.state else None
        return api.trace.SpanContext(
            span.trace_number, span.span_number, False, api.flags[trace.flags], state
        )

    def is_recording(self) -> bool:
        # Instrumentation reports no usage to a span that says no.
        return not self.span.end_ns or (self._bills and self._genai is not None)

    def set_attribute(self, key: str, value: Any) -> None:
        if key in plain_keys and self._genai is None:
            self.span.set(key, value)
        else:
            self.set_attributes({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if self._genai is None and plain_keys.issuperset(attributes):
            self.span.update(attributes)
            return
        harmless, any_genai = content.sift(attributes, self.strict)
        self.span.update(content.admitted(attributes, harmless))
        if any_genai or self._genai is not None:
            self.note_genai(harmless)

    def note_genai(self, harmless: dict[str, Any]) -> None:
        """Take attributes of a GenAI span, which may show it to be a model call."""
        if self._genai is None:
            self._genai = {}
        self._genai.update(harmless)
        if self._bills and self.call is None and is_model_call(self._genai):
            self.call = BridgedCall(self.span)
            if ACTIVE.get()[0] is self:
                self.call._token = FRAME.set(self.call)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if not attributes or (name in plain_events and not self.strict and plain_keys.issuperset(attributes)):
            self.span.event(name, attributes, timestamp or None)
        else:
            self._add_sifted_event(name, attributes, timestamp, sys.exc_info()[1])

    def _add_sifted_event(
        self, name: str, attributes: Mapping[str, Any], timestamp: int | None, error: BaseException | None
    ) -> None:
        if self.span.recording:
            hide_error = not content.ERROR_TEXT.isdisjoint(attributes) and self._hides(error)
            admitted = content.of_event(name, attributes, self.strict, hide_error)
            self.span.event(name, admitted, timestamp or None)

    def add_link(self, context: Any, attributes: Any = None) -> None:
        if self.span.recording:
            attributes = attributes or {}
            harmless, _ = content.sift(attributes, self.strict)
            self.span.link(to_context(context), content.admitted(attributes, harmless))

    def update_name(self, name: str) -> None:
        if self.span.recording:
            self.span.name = name

    def set_status(self, status: Any, description: str | None = None) -> None:
        code = STATUSES[getattr(status, "status_code", status).value]  # They are numbered in our order.
        description, error = getattr(status, "description", description), sys.exc_info()[1]
        if description and error is not None:
            with suppress(Exception):  # use_span quotes the exception, whose text may hold content.
                description = description.replace(str(error), exceptions.message_of(error))
        self._set_status(code, description, error)

    def _set_status(self, code: str, description: str | None, error: BaseException | None) -> None:
        if code == "error":
            self._failed = True
        if code != "error" or (self._hides(error) and not settings.active.capture_content):
            description = None
        if code != "unset" and self.span.status != "ok":  # OpenTelemetry's "ok" is final.
            self.span.set_status(code, description or "")

    def record_exception(
        self,
        exception: BaseException,
        attributes: Any = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        """Only add the event. Unlike ours, OpenTelemetry's method leaves the status alone."""
        if self.call is not None and self._bills:
            self._error = exception
        if self.span.recording:
            described = exceptions.described(exception)
            self._add_sifted_event("exception", {**described, **(attributes or {})}, timestamp, exception)

    def fail(self, error: BaseException, record: bool, set_status: bool) -> None:
        """Note an exception that leaves the span."""
        self._error, self._failed = error, True
        if exceptions.is_failure(error):
            if record:
                self.record_exception(error)
            if set_status:
                self.span.set("error.type", type(error).__name__)
                self._set_status("error", f"{type(error).__name__}: {exceptions.message_of(error)}", error)

    def end(self, end_time: int | None = None) -> None:
        if self._bills:
            self._bills = False
            if self.call is not None and self._genai is not None:
                self.call.finish(self._genai, (self._error or UnnamedError()) if self._failed else None)
        self._error = None  # Its traceback holds the frames that hold this span.
        self.span.end(end_time or None)

    def __enter__(self) -> BridgedSpan:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.fail(error, True, True)
        self.end()

    def _hides(self, error: BaseException | None) -> bool:
        return content.hides_error(error, self._genai is not None)


def to_context(context: Any) -> SpanContext:
    """OpenTelemetry's ``SpanContext`` as ours."""
    if not getattr(context, "is_valid", False):
        return SpanContext()
    trace_number, span_number, _, flags, state = context[:5]  # Each of its properties would cost a call.
    return SpanContext(trace_number, span_number, flags, state.to_header() if state else "")
