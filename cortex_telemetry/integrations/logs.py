"""Put the current trace and span ids on log records."""

from __future__ import annotations

import functools
import logging
from typing import Any

from ..context.stacks import SPAN, settle, unsettled

_installed = False


def instrument_logging() -> None:
    """Give every record ``trace_id`` and ``span_id``, empty outside a span. Safe to repeat."""
    global _installed
    if _installed:
        return
    _installed = True
    make_record = logging.Logger.makeRecord

    # Not a record factory: logging raises when extra= repeats a field that a factory has set.
    @functools.wraps(make_record)
    def make_record_with_ids(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if unsettled:
            settle()
        span = SPAN.get()
        traced = span is not None and span.trace_number
        fields = record.__dict__
        fields.setdefault("trace_id", span.trace_id if traced else "")
        fields.setdefault("span_id", span.span_id if traced else "")
        return record

    logging.Logger.makeRecord = make_record_with_ids  # type: ignore[method-assign]
