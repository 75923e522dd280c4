"""What the agent's spans and recorders share.

An agent span wraps a tracing span. It keeps the values that feed its metrics itself, because the
tracing span ignores them when the trace is not recorded.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any, TypeVar

from .. import health
from ..calls.accounting import count_error, debug, is_counted, label, log
from ..calls.frames import Frame, Sums, total_of
from ..calls.watches import wall_ns
from ..context.attribution import checked
from ..context.generators import hold
from ..context.scopes import ATTRIBUTION_FIELDS, Scope
from ..context.stacks import FRAME, SPAN, capture, leave, push, settle, swap, unsettled
from ..redaction import exceptions
from ..redaction.content import CONTENT_KEYS, admitted
from ..tracing.span import OFF, Span, span

Self = TypeVar("Self", bound="AgentSpan")

_ATTRIBUTION_KEYS = frozenset((*ATTRIBUTION_FIELDS, "attributes"))
_SPECIAL_KEYS = _ATTRIBUTION_KEYS | CONTENT_KEYS
# Read again when a span ends, so a later ``set`` must reach them.
_MEASURED_KEYS = frozenset(
    "provider model session_id turn_id operation service_tier tokens_in tokens_out tool_name approved "
    "confidence agent server method name".split()
)
_MAX_CONTENTS = 8


class AgentSpan:
    """One step of an agent. It lasts for its ``with`` block, or from ``start`` to ``end``."""

    _name = ""
    _kind = "internal"
    _span: Span = OFF
    # success, error or cancelled.
    _outcome = "success"
    # Both on the perf_counter clock, and 0 until they happen.
    _started = 0.0
    _ended = 0.0
    # Opened for the block if the span was given attribution.
    _scope: Scope | None = None
    # Whether an exception inside may quote a prompt or an argument, and the latest of those.
    _holds_content = False
    _content: list[Any] | None = None
    _failed_by = 0  # the id of the last exception: the exception itself would keep its frames alive
    _hold: Any = None  # on the generator that the block is in
    _tops: Any = None  # of the stacks inside the step, while it lasts

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    @property
    def trace_id(self) -> str:
        return self._span.trace_id

    @property
    def span_id(self) -> str:
        return self._span.span_id

    @property
    def recording(self) -> bool:
        """Whether the trace keeps changes. Metrics and usage are fed either way."""
        return self._span.recording

    def set(self, key: str, value: Any) -> None:
        """Record ``value`` as it is now."""
        if key in _MEASURED_KEYS or not self._started:
            self._values[key] = value
        if key in CONTENT_KEYS:
            self._content = [value, *(self._content or ())][:_MAX_CONTENTS]
            self._span.update(admitted({key: value}))
            return
        self._span.set(key, value)
        if key in ATTRIBUTION_FIELDS and self._started:
            self._attribute_to(checked({key: value}))

    def update(self, attributes: Mapping[str, Any]) -> None:
        """``set`` each item."""
        for key, value in list(attributes.items()):
            self.set(key, value)

    def event(self, name: str, attributes: Mapping[str, Any] | None = None) -> None:
        self._span.event(name, attributes and admitted(attributes))

    def link(self, target: Any, attributes: Mapping[str, Any] | None = None) -> None:
        self._span.link(target, attributes)

    def set_status(self, status: str, message: str = "") -> None:
        """``"error"`` counts the step as failed, with no exception needed."""
        self._span.set_status(status, message)
        self._outcome = "error" if status == "error" else "success"

    def record_exception(self, error: BaseException) -> None:
        """Mark the step as failed by ``error``, as leaving its ``with`` block would."""
        if id(error) == self._failed_by and is_counted(error):  # A new one can reuse the id.
            return
        self._failed_by = id(error)
        if self._holds_content:
            exceptions.withhold(error, self._content)
        self._span.record_exception(error)
        if exceptions.is_failure(error):
            self._outcome = "error"
            count_error(error, self._started)
        elif self._outcome != "error":
            self._outcome = "cancelled"

    def start(self: Self, parent: AgentSpan | None = None) -> Self:
        """Begin without a ``with`` block, inside ``parent`` or else where the caller is.

        The step does not become current, so ``end`` may come from any thread or task.
        """
        if parent is not None and not getattr(parent, "_started", 0):
            raise TypeError("parent must be an agent span that has started, such as a ct.agent_turn().")
        outer = swap((parent and parent._tops) or capture())
        try:
            self._open(None if parent is None else parent._span)
            self._awaits_end = True
        finally:
            swap(outer)
        return self

    def end(self, error: BaseException | None = None) -> None:
        """Finish what ``start`` began, failed by ``error`` if one is given. A second call does nothing."""
        if not self._started:
            raise RuntimeError(f"This {self._name} has not started. Call start() before end().")
        if vars(self).pop("_awaits_end", False):  # Atomic, for callbacks on several threads.
            outer = swap(self._tops)
            try:
                self.__exit__(None, error, None)
            finally:
                swap(outer)

    @contextmanager
    def current(self: Self) -> Iterator[Self]:
        """A block of work that belongs to this step, wherever it runs."""
        outer = swap(self._tops or capture())
        try:
            yield self
        finally:
            swap(outer)

    def __enter__(self: Self) -> Self:
        held = hold()
        try:
            self._open(None)
        except BaseException:
            if held is not None:
                held.release()
            raise
        self._hold = held
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if unsettled:
            settle()
        self._tops, self._ended = None, perf_counter()
        try:
            if error is not None:
                self.record_exception(error)
            # While the span is still current, so that it becomes the exemplar of what is observed.
            self._finish()
            if log.isEnabledFor(logging.DEBUG):
                shown = {key: value for key, value in self._values.items() if key in _MEASURED_KEYS}
                milliseconds = round((self._ended - self._started) * 1e3, 3)
                debug(self._name, self._span, {**shown, "outcome": self._outcome, "ms": milliseconds})
        except Exception as failure:
            health.fail("agent", "internal_error", f"Ending a {self._name} span raised {failure!r}.")
        finally:
            leave(SPAN, self._span)
            if self._scope is not None:
                self._scope.close()
            if self._hold is not None:
                self._hold.release()

    async def __aenter__(self: Self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __repr__(self) -> str:
        return f"<{self._name} {self.trace_id}-{self.span_id}>"

    def _open(self, parent: Span | None) -> None:
        if self._started:
            raise RuntimeError(f"This {self._name} was already used. Make a new one for each `with` block.")
        values = self._values
        if not _SPECIAL_KEYS.isdisjoint(values):
            fields = checked({key: values.pop(key) for key in _ATTRIBUTION_KEYS.intersection(values)})
            if fields:
                self._scope = Scope(fields)
            self._content = [values[key] for key in CONTENT_KEYS.intersection(values)]
            self._values = dict(admitted(values))
        self._start(parent)
        if self._span is not OFF:
            push(SPAN, self._span)
        self._tops, self._started = capture(), perf_counter()

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        if self._scope is not None:
            self._scope.open()
        self._span = span(self._name, self._values, self._kind, links, parent)

    def _finish(self) -> None:
        """Feed the metrics and end the span, as the block ends."""
        self._span.end()

    def _attribute_to(self, fields: dict[str, Any]) -> None:
        if self._scope is not None:
            self._scope.set(fields)

    def _label(self, key: str) -> str:
        value = self._values.get(key)
        return value if type(value) is str else label(value)

    def _own_attributes(self) -> dict[str, Any]:
        """Where the library's own attributes go: past the limit, so that a full span still has them."""
        return {} if self._span.end_ns else self._span.attributes


class StepFrame(Frame):
    """The place of a ``Summing`` step on the frame stack."""

    ledger: list[Sums]

    def __init__(self, step: Summing, outer: Frame | None) -> None:
        Frame.__init__(self, step._values, outer)
        self.step, self.span, self.ledger = step, step._span, []

    def _close(self) -> None:
        step = self.step
        del step._frame  # The two point to each other.
        try:
            step._show(self)
        finally:
            self.span.end(wall_ns(step._ended))


class Summing(AgentSpan):
    """A step whose span carries the sums of the model calls inside it, so it waits for their streams."""

    _frame: StepFrame

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        AgentSpan._start(self, parent, links)
        self._frame = StepFrame(self, FRAME.get())
        push(FRAME, self._frame)

    def _finish(self) -> None:
        leave(FRAME, self._frame)
        self._frame.release()

    def _show(self, frame: Frame) -> None:
        show_sums(self._span, total_of([*(frame.ledger or ())]))


def show_sums(span: Span, sums: Sums) -> None:
    calls, tokens_in, tokens_out, cost, unpriced, incomplete, priced = sums
    if calls and not span.end_ns:
        attributes = span.attributes
        attributes["llm_calls"] = calls
        attributes["tokens_in"] = tokens_in
        attributes["tokens_out"] = tokens_out
        attributes["unpriced_calls"] = unpriced
        attributes["incomplete_calls"] = incomplete
        if priced:  # Otherwise the cost is unknown, not zero.
            attributes["cost_usd"] = int(cost * 1e12 + 0.5) / 1e12


def nearest(kind: type[Self] | tuple[type[Self], ...]) -> Self | None:
    """The innermost current step of this kind, among those that sum their calls."""
    if unsettled:
        settle()
    frame = FRAME.get()
    while frame is not None:
        if type(frame) is StepFrame and isinstance(frame.step, kind):
            return frame.step
        frame = frame.outer
    return None


def given(named: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """A span's first attributes: the named arguments that are not None, then the others."""
    for value in named.values():
        if value is None:
            named = {key: value for key, value in named.items() if value is not None}
            break
    return {**named, **attributes} if attributes else named


def number(value: Any) -> float:
    """Any value as a float, and NaN if it is no number."""
    try:
        return math.nan if value is None else float(value)
    except Exception:
        return math.nan


def record_event(name: str, attributes: Mapping[str, Any]) -> None:
    """Add an event to the current span, if there is one."""
    current = capture()[0] or OFF
    if not current.end_ns:
        current.event(name, admitted(attributes))
    if log.isEnabledFor(logging.DEBUG):
        debug(name, current, {key: value for key, value in attributes.items() if key not in CONTENT_KEYS})
