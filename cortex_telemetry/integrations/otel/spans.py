"""One of our spans, as OpenTelemetry's ``Span``."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from time import time_ns
from types import MappingProxyType
from typing import Any

from ... import health
from ...config import settings
from ...context.stacks import FRAME, push
from ...redaction import exceptions
from ...redaction.content import chosen
from ...tracing.remote import SpanContext
from ...tracing.span import STATUSES
from . import content
from .content import plain_events, plain_keys
from .readable import ReadableSpan
from .steps import Step

# What OpenTelemetry's API last made current. It is one variable, since each set copies a mapping. It holds:
#   the span that the API was given;
#   the top of our stack at the time: once that has changed, our span is the current one;
#   the context that was last attached, for its other values;
#   the last context that was built from these, or None. Only this item is ever replaced.
ACTIVE: ContextVar[list[Any]] = ContextVar("cortex_telemetry.bridge", default=[None, None, {}, None])  # noqa: B039


class BridgedSpan(ReadableSpan):
    """It has no ``__init__``, to save a call: whoever makes one sets ``span``."""

    # The library that started it, until it ends. A span of our own API has none, and bills for itself.
    library: str | None = None
    step: Step | None = None
    was_current = False

    @property
    def attributes(self) -> Mapping[str, Any]:
        return MappingProxyType({**(self.step.attributes if self.step else {}), **super().attributes})

    @property
    def end_time(self) -> int | None:
        # Instrumentation ends only a span that has none, and a stream can keep ours open after that.
        if self.library is not None:
            return None
        return super().end_time if self.step is None else self.step.end_ns

    def is_recording(self) -> bool:
        # Instrumentation reports no usage to a span that says no.
        return not self.span.end_ns if self.step is None else self.library is not None

    def set_attribute(self, key: str, value: Any) -> None:
        if key in plain_keys and self.step is None:
            self.span.set(key, value)
        else:
            self.set_attributes({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if self.step is None and plain_keys.issuperset(attributes):
            self.span.update(attributes)
            return
        harmless, any_genai = content.sift(attributes, self._is_strict())
        self.span.update(chosen(attributes, harmless))
        if self.library is not None and (any_genai or self.step is not None):
            step = self.step
            before = step and step.frame
            if step is None:
                age = (time_ns() - self.span.start_ns) / 1e9 if self.span.recording else 0.0
                step = self.step = Step(self.span, self.library, None, age)
                step.attributes.update(self.attributes)
            step.note(attributes, harmless)
            if step.frame is not before and ACTIVE.get()[0] == self:
                push(FRAME, step.frame)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if not attributes or (
            name in plain_events and self.step is None and plain_keys.issuperset(attributes)
        ):
            self.span.event(name, attributes, timestamp or None)
        else:
            self._add_sifted_event(name, attributes, timestamp, sys.exc_info()[1])

    def _add_sifted_event(
        self, name: str, attributes: Mapping[str, Any], timestamp: int | None, error: BaseException | None
    ) -> None:
        if self.span.recording:
            # Our own adapter asks its library for no text, since we can keep an error's wording alone.
            wants_text = name == "exception" and self.step is not None and self.step.renames
            hides_error = (wants_text or not content.ERROR_TEXT.isdisjoint(attributes)) and self._hides(error)
            admitted = content.of_event(name, attributes, self._is_strict(), hides_error)
            if hides_error and error is not None:
                admitted = {**exceptions.described(error), **admitted}
            self.span.event(name, admitted, timestamp or None)

    def add_link(self, context: Any, attributes: Any = None) -> None:
        if self.span.recording:
            attributes = attributes or {}
            harmless, _ = content.sift(attributes, self._is_strict())
            self.span.link(to_context(context), chosen(attributes, harmless))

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
        if code == "error" and self.step is not None and self.library is not None:
            self.step.failed, self.step.error = True, self.step.error or error
        if code != "error":
            description = None
        elif self._hides(error) and not settings.active.capture_content:
            description = error and description and _summary(error)  # type: ignore[assignment]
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
        if self.step is not None and self.library is not None:
            self.step.error = exception
        if self.span.recording:
            described = exceptions.described(exception)
            self._add_sifted_event("exception", {**described, **(attributes or {})}, timestamp, exception)

    def fail(self, error: BaseException, record: bool, set_status: bool) -> None:
        """Note an exception that leaves the span."""
        # A library that sets the status itself leaves it unset for a pause, which is no failure.
        step = self.step
        if step is not None and (set_status or step.role == "call" or not exceptions.is_failure(error)):
            step.failed, step.error = True, error
        if exceptions.is_failure(error):
            if record:
                self.record_exception(error)
            if set_status:
                self.span.set("error.type", type(error).__name__)
                self._set_status("error", _summary(error), error)

    def end(self, end_time: int | None = None) -> None:
        step = self.step
        if step is None:
            self.library = None
            self.span.end(end_time or None)
        elif self.library is not None:
            self.library = None
            try:
                step.end(end_time or time_ns())
            except Exception as error:
                health.fail("bridge", "internal_error", f"Ending a GenAI span raised {error!r}.")

    def __enter__(self) -> BridgedSpan:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.fail(error, True, True)
        self.end()

    def _is_strict(self) -> bool:
        return self.step is not None and self.step.library == content.STRICT_LIBRARY

    def _hides(self, error: BaseException | None) -> bool:
        attributes = self.span.attributes if self.span.recording else {}
        return content.hides_error(error, self.step is not None, attributes)


def view_of(span: Any) -> BridgedSpan:
    """A span that our own API started."""
    bridged = BridgedSpan()
    bridged.span, bridged.was_current = span, True
    return bridged


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {exceptions.message_of(error)}"


def to_context(context: Any) -> SpanContext:
    """OpenTelemetry's ``SpanContext`` as ours."""
    if not getattr(context, "is_valid", False):
        return SpanContext()
    trace_number, span_number, _, flags, state = context[:5]  # Each of its properties would cost a call.
    return SpanContext(trace_number, span_number, flags, state.to_header() if state else "")
