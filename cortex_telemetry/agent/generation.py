"""Structured generation: attempts at a typed output, and what made them fail."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from ..calls.accounting import label
from ..metrics import builtin
from ..redaction.copying import MAX_ITEMS
from .step import AgentSpan, Summing, given, nearest, record_event


class _Generation(Summing):
    _name = "generation"

    def __init__(self, values: dict[str, Any]) -> None:
        AgentSpan.__init__(self, values)
        self._attempt_numbers = itertools.count(1)

    def _finish(self) -> None:
        name = self._label("name")
        builtin.generations_total.labels(name, self._outcome).inc()
        builtin.generation_duration_seconds.labels(name).observe(self._ended - self._started)
        Summing._finish(self)


class _Attempt(Summing):
    _name = "generation_attempt"
    _is_invalid = False

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        generation = nearest(_Generation)
        attempt = self._values.setdefault("attempt", next(generation._attempt_numbers) if generation else 1)
        if generation is not None:
            generation._span.set("attempts", attempt)
        Summing._start(self, parent, links)

    def _finish(self) -> None:
        status = "invalid" if self._is_invalid else self._outcome
        builtin.generation_attempts_total.labels(status).inc()
        self._own_attributes()["status"] = status
        Summing._finish(self)


def generation(name: object = None, **attributes: Any) -> AgentSpan:
    """The making of one typed output. It carries the cost of all its attempts."""
    return _Generation(given({"name": name}, attributes))


def generation_attempt(attempt: int | None = None, **attributes: Any) -> AgentSpan:
    """One try at the output. Attempts number themselves from 1 within their generation."""
    return _Attempt(given({"attempt": attempt}, attributes))


def record_validation_failure(field: object = None, **attributes: Any) -> None:
    """The output's ``field`` did not validate. A nested one is a path, such as ``("items", 3, "id")``."""
    if isinstance(field, (tuple, list)):
        field = ".".join(map(label, field))
    builtin.validation_failures_total.inc()
    _invalidate_attempt()
    record_event("validation_failure", given({"field": field}, attributes))


def record_assertion_retry(**attributes: Any) -> None:
    """An assertion on the output failed, and the model is asked again."""
    builtin.assertion_retries_total.inc()
    _invalidate_attempt()
    record_event("assertion_retry", attributes)


def record_max_steps(steps: int | None = None, **attributes: Any) -> None:
    """The agent stopped because it ran out of steps."""
    builtin.max_step_exits_total.inc()
    record_event("max_steps", given({"steps": steps}, attributes))


def record_output(value: object) -> None:
    """The final output: its type and field names. Its values are recorded only with content capture on."""
    kind = type(value).__name__
    builtin.generation_outputs_total.labels(kind).inc()
    fields = _fields_of(value)
    record_event("output", {"type": kind, "fields": list(fields), "output": fields or value})


def _invalidate_attempt() -> None:
    attempt = nearest(_Attempt)
    if attempt is not None:
        attempt._is_invalid = True


def _fields_of(value: Any) -> dict[Any, Any]:
    """The public fields of a mapping, a named tuple, or an object such as a dataclass or a pydantic model."""
    try:
        if isinstance(value, Mapping):
            return dict(itertools.islice(value.items(), MAX_ITEMS))
        kind = type(value)
        if kind.__module__ == "builtins":
            return {}
        names = (
            getattr(kind, "_fields", None)
            or getattr(kind, "__dataclass_fields__", None)
            or getattr(value, "__dict__", None)
            or getattr(kind, "__slots__", ())
        )
        return {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    except Exception:
        return {}
