"""Print spans: readable on a terminal, and as JSON lines anywhere else."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from ..config.settings import Settings
from ..delivery.backend import Backend, Rejected
from ..records import SpanRecord
from ..redaction.credentials import printable
from .lines import write_lines

_MAX_SHOWN_CHARACTERS = 200
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_to_readable = json.JSONEncoder(ensure_ascii=False).encode


class StdoutBackend(Backend):
    name = "stdout"
    kinds = ("span",)

    def __init__(self, settings: Settings) -> None:
        """It has no settings of its own."""

    def write_spans(self, spans: Sequence[SpanRecord]) -> None:
        stream = sys.stdout  # Read each time, because an application may redirect it.
        try:
            is_terminal = hasattr(stream, "isatty") and stream.isatty()
            written = write_lines(stream, list(map(_readable if is_terminal else _json_line, spans)))
        except (OSError, ValueError, AttributeError):  # It is closed, or None.
            written = 0
        if written < len(spans):
            raise Rejected("standard output is closed or full.", len(spans) - written, "unwritable")


def _json_line(span: SpanRecord) -> str:
    fields = span._asdict()
    fields["duration_ms"] = (span.end_ns - span.start_ns) / 1e6
    fields["events"] = [event._asdict() for event in span.events]
    fields["links"] = [link._asdict() for link in span.links]
    return _to_json(fields) + "\n"


def _readable(span: SpanRecord) -> str:
    clock = datetime.fromtimestamp(span.start_ns / 1e9).time().isoformat("milliseconds")
    duration = f"{(span.end_ns - span.start_ns) / 1e6:,.2f} ms"
    status = f"  ERROR {_clipped(span.status_message)}" if span.status == "error" else ""
    dropped = {name: count for name, count in span._asdict().items() if name.startswith("dropped") and count}
    details = _pairs({**span.attributes, **dropped})
    lines = [f"{clock}  {span.trace_id[:8]}  {duration:>12}  {span.name}{status}{details}"]
    for event in span.events:
        offset = f"+{(event.time_ns - span.start_ns) / 1e6:,.2f} ms"
        lines.append(f"{offset:>36}    {event.name}{_pairs(event.attributes)}")
    return "".join([f"{printable(line)}\n" for line in lines])


def _pairs(attributes: Mapping[str, Any]) -> str:
    return "".join([f"  {key}={_clipped(_to_readable(value))}" for key, value in attributes.items()])


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}..."
