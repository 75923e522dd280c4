"""What the agent's spans and recorders share.

An agent span wraps a tracing span. It keeps the values that feed its metrics itself, because the
tracing span ignores them when the trace is not recorded.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from time import perf_counter, time_ns
from typing import Any, TypeVar

from .. import health
from ..context.attribution import checked
from ..context.scopes import ATTRIBUTION_FIELDS, Scope, add_over_claims
from ..context.stacks import SPAN, leave
from ..metrics import builtin
from ..redaction import credentials, exceptions
from ..redaction.content import CONTENT_KEYS, admitted
from ..redaction.copying import text_of
from ..tracing.span import OFF, Span, span

Self = TypeVar("Self", bound="AgentSpan")

_ATTRIBUTION_KEYS = frozenset((*ATTRIBUTION_FIELDS, "attributes"))
_SPECIAL_KEYS = _ATTRIBUTION_KEYS | CONTENT_KEYS
# Read again when a span ends, so a later ``set`` must reach them.
_MEASURED_KEYS = frozenset(
    "provider model session_id turn_id operation service_tier tokens_in tokens_out tool_name approved "
    "confidence agent server method name".split()
)
_COUNTED_AT = "__cortex_telemetry_counted_at__"
log = health.logger().getChild("agent")


class AgentSpan:
    """One step of an agent. It starts when its ``with`` or ``async with`` block does."""

    name = ""
    kind = "internal"
    span: Span = OFF
    # success, error or cancelled.
    outcome = "success"
    # Both on the perf_counter clock, and 0 until they happen.
    started = 0.0
    ended = 0.0
    # Opened for the block if the span was given attribution.
    _scope: Scope | None = None
    # Whether calls inside depend on that scope, so that losing it is worth a warning.
    _bills_others = True
    _failed_by = 0  # the id of the last exception: the exception itself would keep its frames alive

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    @property
    def trace_id(self) -> str:
        return self.span.trace_id

    @property
    def span_id(self) -> str:
        return self.span.span_id

    @property
    def recording(self) -> bool:
        """Whether the trace keeps changes. Metrics and usage are fed either way."""
        return self.span.recording

    def set(self, key: str, value: Any) -> None:
        """Record ``value`` as it is now."""
        if key in _MEASURED_KEYS or not self.started:
            self._values[key] = value
        if key in CONTENT_KEYS:
            self.span.update(admitted({key: value}))
            return
        self.span.set(key, value)
        if key in ATTRIBUTION_FIELDS and self.started:
            self._attribute_to(checked({key: value}))

    def update(self, attributes: Mapping[str, Any]) -> None:
        """``set`` each item."""
        for key, value in list(attributes.items()):
            self.set(key, value)

    def event(self, name: str, attributes: Mapping[str, Any] | None = None) -> None:
        self.span.event(name, attributes and admitted(attributes))

    def link(self, target: Any, attributes: Mapping[str, Any] | None = None) -> None:
        self.span.link(target, attributes)

    def set_status(self, status: str, message: str = "") -> None:
        """``"error"`` counts the step as failed, with no exception needed."""
        self.span.set_status(status, message)
        self.outcome = "error" if status == "error" else "success"

    def record_exception(self, error: BaseException) -> None:
        """Mark the step as failed by ``error``, as leaving its ``with`` block would."""
        if id(error) == self._failed_by and _COUNTED_AT in vars(error):  # A new one can reuse the id.
            return
        self._failed_by = id(error)
        self.span.record_exception(error)
        if exceptions.is_failure(error):
            self.outcome = "error"
            count_error(error, self.started)
        elif self.outcome != "error":
            self.outcome = "cancelled"

    def __enter__(self: Self) -> Self:
        if self.started:
            raise RuntimeError(f"This {self.name} was already used. Make a new one for each `with` block.")
        if not _SPECIAL_KEYS.isdisjoint(self._values):
            self._set_aside_special_values()
        self._start()
        self.span.__enter__()
        self.started = perf_counter()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.ended = perf_counter()
        try:
            if error is not None:
                self.record_exception(error)
            # While the span is still current, so that it becomes the exemplar of what is observed.
            self._finish()
            if log.isEnabledFor(logging.DEBUG):
                shown = {key: value for key, value in self._values.items() if key in _MEASURED_KEYS}
                debug(
                    self.name,
                    self.span,
                    {**shown, "outcome": self.outcome, "ms": round((self.ended - self.started) * 1e3, 3)},
                )
        except Exception as failure:
            health.fail("agent", "internal_error", f"Ending a {self.name} span raised {failure!r}.")
        finally:
            leave(SPAN, self.span)
            if self._scope is not None and self._bills_others:
                self._scope.__exit__(kind, error, traceback)
            elif self._scope is not None:
                self._scope.close()

    async def __aenter__(self: Self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __repr__(self) -> str:
        return f"<{self.name} {self.trace_id}-{self.span_id}>"

    def _set_aside_special_values(self) -> None:
        values = self._values
        fields = checked({key: values.pop(key) for key in _ATTRIBUTION_KEYS.intersection(values)})
        if fields:
            self._scope = Scope(fields)
        self._values = dict(admitted(values))

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        if self._scope is not None:
            self._scope.__enter__()
        self.span = span(self.name, self._values, self.kind, links, parent)

    def _finish(self) -> None:
        """Feed the metrics and end the span, as the block ends."""
        self.span.end()

    def _attribute_to(self, fields: dict[str, Any]) -> None:
        if self._scope is not None:
            add_over_claims(self._scope, fields)

    def _label(self, key: str) -> str:
        value = self._values.get(key)
        return value if type(value) is str else label(value)

    def _own_attributes(self) -> dict[str, Any]:
        """Where the library's own attributes go: past the limit, so that a full span still has them."""
        return {} if self.span.end_ns else self.span.attributes


def given(named: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """A span's first attributes: the named arguments that are not None, then the others."""
    for value in named.values():
        if value is None:
            named = {key: value for key, value in named.items() if value is not None}
            break
    return {**named, **attributes} if attributes else named


def label(value: object) -> str:
    """Any value as a metric's label."""
    return value if type(value) is str else "unknown" if value is None else text_of(value)


def optional_text(value: object) -> str | None:
    return value if type(value) is str or value is None else text_of(value)


def number(value: Any) -> float:
    """Any value as a float, and NaN if it is no number."""
    try:
        return math.nan if value is None else float(value)
    except Exception:
        return math.nan


def wall_ns(moment: float) -> int:
    """A past moment on the perf_counter clock, as a span's time."""
    return time_ns() - int((perf_counter() - moment) * 1e9)


def http_status(error: BaseException) -> int | None:
    """The status that an HTTP library or a provider's SDK put on its error."""
    try:
        response = getattr(error, "response", None)
        found = (
            getattr(error, "status_code", None),
            getattr(error, "code", None),
            getattr(error, "status", None),
            response["ResponseMetadata"]["HTTPStatusCode"]  # boto3
            if type(response) is dict
            else getattr(response, "status_code", None),
        )
    except Exception:
        return None
    return next((status for status in found if isinstance(status, int) and 100 <= status < 600), None)


def record_event(name: str, attributes: Mapping[str, Any]) -> None:
    """Add an event to the current span, if there is one."""
    current = SPAN.get() or OFF
    if not current.end_ns:
        current.event(name, admitted(attributes))
    if log.isEnabledFor(logging.DEBUG):
        debug(name, current, {key: value for key, value in attributes.items() if key not in CONTENT_KEYS})


def debug(name: str, source: Span, facts: Mapping[str, Any]) -> None:
    """Log one line of facts. They must hold no content, which stays out of logs even with capture on."""
    redactor = credentials.active
    line = " ".join(
        f"{key}={credentials.MASK if redactor.is_secret(key, value) else text_of(value)}"
        for key, value in facts.items()
    )
    if source.trace_number:
        line += f" trace_id={source.trace_id} span_id={source.span_id}"
    log.debug("%s %s", name, credentials.printable(redactor.error_text(line)))


def count_error(error: BaseException, started: float) -> None:
    """Count ``error`` in ``errors_total``, unless it was counted inside the step that began at ``started``.

    The note is kept on the exception, as only that travels with it between tasks and threads.
    """
    notes = vars(error)
    if notes.get(_COUNTED_AT, 0.0) >= started > 0:
        return
    notes[_COUNTED_AT] = perf_counter()
    if type(error).__name__ == "ExceptionGroup":  # A task group only carries its tasks' errors.
        for member in getattr(error, "exceptions", ()):
            count_error(member, started)
    else:
        builtin.errors_total.labels(type(error).__name__).inc()
