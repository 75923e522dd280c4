"""Scores: judgements of a turn, given while it runs or any time later, from any process.

A score is a record of its own and no part of a span, so it never changes its trace's times.
"""

from __future__ import annotations

import math
import re
from time import time_ns
from typing import Any

from .. import health
from ..calls.ids import new_id
from ..context import attribution
from ..context.stacks import SCOPE
from ..records import Score
from ..tracing.span import current_span
from ..usage.events import publish_score


def record_score(
    name: str,
    value: float | bool | str,
    trace_id: str | None = None,
    span_id: str | None = None,
    comment: str | None = None,
) -> None:
    """Score a trace with a number, a bool or a label. Without ``trace_id``, it scores the current span.

    Ids and values often come from a request, so an unusable one is counted as a drop, and does not raise.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"A score needs a name first, as in record_score('helpful', 0.8), but got {name!r}.")
    if trace_id is None:
        current = current_span()
        trace_id, span_id = current.trace_id, span_id or current.span_id
    trace, span, usable = _hex_id(trace_id, 32), _hex_id(span_id, 16), _usable(value)
    if trace is None:
        detail = "Call record_score inside a turn, or pass that turn's trace_id, which is 32 hex digits."
        health.drop("score", "no_trace", detail=detail)
    elif usable is None:
        health.drop("score", "unreadable", detail="A score is a finite number, a bool or a label.")
    else:
        context = dict(attribution.resolve(None, SCOPE.get(), None))
        remark = None if comment is None else str(comment)
        publish_score(Score(new_id(), name, usable, time_ns(), trace, span, remark, context or None))


def _hex_id(given: object, digits: int) -> str | None:
    """An id as stores keep it. OpenTelemetry hands ids out as numbers, and databases as UUIDs."""
    text = f"{given:0{digits}x}" if type(given) is int else str(given).strip().lower().replace("-", "")
    return text if re.fullmatch(f"[0-9a-f]{{{digits}}}", text) and int(text, 16) else None


def _usable(value: Any) -> float | bool | str | None:
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # The value of a string enum, and not its name.
    try:
        number = float(value)
    except Exception:
        return None
    return number if math.isfinite(number) else None
