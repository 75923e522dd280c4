"""Mask a span once, however many backends take it.

Their outboxes all hold the same cell, ``[span, size, False]``. The first worker to reach a cell puts the
finished record in place of the span, and sets the flag.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from .. import hooks
from ..records import SpanRecord
from .outbox import Kind

# Re-entrant, because a signal handler may finish spans to save them.
_finishing = threading.RLock()


def shared(kind: Kind, backend: object) -> Kind:
    """``kind``, for the backend's outbox of cells."""
    may_change_records = not type(backend).__module__.startswith(__name__.rsplit(".", 2)[0] + ".")

    def finish(cells: Sequence[list[Any]]) -> list[Any]:
        with _finishing:
            if fresh := [cell for cell in cells if not cell[2]]:
                for cell, record in zip(fresh, kind.finish([cell[0] for cell in fresh])):
                    cell[::2] = record, True
        records = [cell[0] for cell in cells]
        return list(map(_with_own_attributes, records)) if may_change_records else records

    return kind._replace(weigh=itemgetter(1), finish=finish)


def _with_own_attributes(span: SpanRecord) -> SpanRecord:
    events = tuple([event._replace(attributes=event.attributes.copy()) for event in span.events])
    return span._replace(attributes=span.attributes.copy(), events=events)


def _after_fork() -> None:
    global _finishing
    _finishing = threading.RLock()


hooks.on_fork(child=_after_fork)
