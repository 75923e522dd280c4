"""Count what the library dropped or failed at, and log each kind once.

Every function here is safe in a signal handler or ``__del__``: none waits on a lock.
The metrics package exposes the counts as ``cortex_telemetry_<name>``.
"""

from __future__ import annotations

import _thread

from . import hooks
from .redaction import cuts

TYPE_CHECKING = False
if TYPE_CHECKING:
    import logging
    from collections.abc import Callable, Hashable, Mapping

# name: (help, label names). Label values come from our own code, so the series are bounded.
COUNTERS = {
    "dropped_total": ("Telemetry that was dropped or cut.", ("kind", "reason")),
    "failures_total": ("Failures that the library kept from the application.", ("component", "reason")),
    "delivered_total": ("Records that a backend accepted.", ("backend", "kind")),
    "retries_total": ("Deliveries that were tried again.", ("backend",)),
}
GAUGES = {
    "queued": ("Records waiting for a backend.", ("backend", "kind")),
    "last_success_timestamp_seconds": ("When a backend last accepted a record.", ("backend",)),
}
# By gauge name, a function that gives the values by label values. The runtime fills this.
gauge_readers: dict[str, Callable[[], Mapping[tuple[str, ...], float]]] = {}

_MAX_WARNINGS = 1000


class Tally:
    """Exact counts by key, that never block a writer."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._pending: list[tuple[tuple[str, ...], int]] = []
        self._totals: dict[tuple[str, ...], int] = {}
        # Guards _totals and removal from _pending. Whoever finds it taken leaves the folding to others.
        self._folding = _thread.allocate_lock()

    def add(self, key: tuple[str, ...], amount: int = 1) -> None:
        self._pending.append((key, amount))
        self._fold()

    def totals(self) -> dict[tuple[str, ...], int]:
        self._fold()
        return self._totals.copy()

    def _fold(self) -> None:
        while self._pending and self._folding.acquire(False):
            try:
                while self._pending:
                    key, amount = self._pending.pop()
                    self._totals[key] = self._totals.get(key, 0) + amount
            finally:
                self._folding.release()


counts = {name: Tally() for name in COUNTERS}
_warned: set[Hashable] = set()


def drop(kind: str, reason: str, amount: int = 1, detail: str = "") -> None:
    """Count ``amount`` lost items. ``detail`` should say how to avoid the loss."""
    counts["dropped_total"].add((kind, reason), amount)
    if (kind, reason) not in _warned:
        warn_once(
            (kind, reason),
            f"Dropped telemetry (kind={kind}, reason={reason}). {detail + ' ' if detail else ''}"
            "Further drops are only counted, in cortex_telemetry_dropped_total.",
        )


def fail(component: str, reason: str, detail: str) -> None:
    """Count a failure that must not reach the application."""
    counts["failures_total"].add((component, reason))
    warn_once((component, reason, "failure"), detail)


def guarded(component: str, moment: str, function: Callable[..., object], *arguments: object) -> None:
    """Call one of our own hooks, whose failure must not reach the application."""
    try:
        function(*arguments)
    except Exception as error:
        fail(component, moment, f"Telemetry failed in its {moment} hook: {error!r}")


def warn_once(key: Hashable, message: str) -> None:
    """Log ``message``, with credentials masked, unless ``key`` was logged before."""
    if key in _warned or len(_warned) >= _MAX_WARNINGS:
        return
    _warned.add(key)
    try:
        from .redaction import credentials

        logger().warning("%s", credentials.printable(credentials.active.error_text(message)))
    except Exception:  # A broken log handler or an interpreter that is closing; the count still stands.
        pass


def logger() -> logging.Logger:
    import logging

    return logging.getLogger("cortex_telemetry")


def reset() -> None:
    """Start from zero and warn afresh."""
    _warned.clear()
    for tally in counts.values():
        tally.reset()


cuts.report = drop
# A child's drops are its own, and a lock held at the fork would never be released.
hooks.on_fork(child=reset)
