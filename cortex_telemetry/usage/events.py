"""Hand usage events to the observer and the ledger, and keep track of the calls that are still open."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from .. import health, hooks
from ..context import pools
from ..context.scopes import merge
from ..lifecycle.observers import Observer
from ..records import Score, UsageEvent, frozen, thawed
from ..redaction import credentials
from ..redaction.scrubbing import Scrubber

MAX_EARLY_CALLS = 10_000
_MAX_OPEN_CALLS = 100_000
_MAX_SCORE_TEXT = 65_536


class Ledger(Protocol):
    """Takes records on the application's thread. It must mask the events; scores come masked."""

    def announce(self, event: UsageEvent) -> None:
        """Keep ``event`` in case the process dies before its call ends."""

    def withdraw(self, event_id: str) -> None:
        """Forget an announcement."""

    def add_usage(self, event: UsageEvent) -> None:
        """Keep a call's final event, in place of its announcement."""

    def add_score(self, score: Score) -> None:
        """Keep a score."""


class NoLedger:
    """Keeps nothing. A subclass overrides the methods that it needs."""

    def announce(self, event: UsageEvent) -> None:
        pass

    def withdraw(self, event_id: str) -> None:
        pass

    def add_usage(self, event: UsageEvent) -> None:
        pass

    def add_score(self, score: Score) -> None:
        pass


class _EarlyCalls(NoLedger):
    """The ledger until the first ``configure()``."""

    def __init__(self) -> None:
        self.records: list[UsageEvent | Score] = []
        self.lost = health.Tally()

    def add_usage(self, event: UsageEvent) -> None:
        self._keep("usage", event)

    def add_score(self, score: Score) -> None:
        self._keep("score", score)

    def _keep(self, kind: str, record: UsageEvent | Score) -> None:
        if len(self.records) < MAX_EARLY_CALLS:
            self.records.append(record)
        else:
            self.lost.add((kind,))

    def take(self) -> tuple[list[UsageEvent | Score], dict[tuple[str, ...], int]]:
        records, self.records, lost, self.lost = self.records, [], self.lost, health.Tally()
        return records, lost.totals()


early_calls = _EarlyCalls()
generation = 0  # rises whenever the ledger changes
keeps_open_calls = False  # While this is false, a caller may save itself the work of announcing.
_ledger: Ledger = early_calls
_observer = Observer("usage")
_observes_incomplete = False
# By event id: the latest announcement of each open call, and the function that cuts the call short.
_open: dict[str, tuple[UsageEvent, Callable[[], object] | None]] = {}


def set_usage_observer(observer: Callable[[UsageEvent], object] | None, *, incomplete: bool = False) -> None:
    """Call ``observer`` with each finished model call. One per process; None clears it.

    With ``incomplete``, it also gets the calls whose counts may fall short, such as abandoned streams.
    It runs inline, so it should only enqueue. Its exceptions never reach the caller, and a coroutine
    is scheduled and never awaited.
    """
    global _observes_incomplete
    _observer.set(observer)
    _observes_incomplete = incomplete
    _note_who_listens()
    pools.install()


def install(ledger: Ledger | None) -> None:
    """Send events and scores to ``ledger``, which also takes over the open calls."""
    global _ledger, generation
    previous, _ledger = _ledger, ledger or NoLedger()
    generation += 1
    _note_who_listens()
    for event_id, (event, _) in _open.copy().items() if previous is not ledger else ():
        _ledger.announce(event)
        previous.withdraw(event_id)
        if event_id not in _open:  # It ended meanwhile, on another thread.
            _ledger.withdraw(event_id)


def _note_who_listens() -> None:
    global keeps_open_calls
    keeps_open_calls = _observes_incomplete or type(_ledger) not in (NoLedger, _EarlyCalls)


def hand_over_early_calls(defaults: Mapping[str, Any]) -> dict[str, int]:
    """Give the ledger the records from before ``configure()``. Returns, by kind, how many were not kept."""
    kept, lost = early_calls.take()
    for record in kept:
        if isinstance(record, Score):
            publish_score(record)
        else:
            _add_usage(record._replace(context=frozen(merge(defaults, thawed(record.context)))))
    return {kind: count for (kind,), count in lost.items()}


def announce(event: UsageEvent, interrupt: Callable[[], object] | None = None) -> None:
    """Give the row to keep for an open call, should the process die. The latest for an event_id wins.

    If the process ends in good order first, ``interrupt`` is called, and may publish a better row.
    """
    if len(_open) < _MAX_OPEN_CALLS:
        _open[event[0]] = event, interrupt
        try:
            _ledger.announce(event)
        except Exception as error:
            health.fail("spool", "announce", f"An open call was not noted: {error!r}")


def withdraw(event_id: str) -> None:
    """Say that an announced call needs no row."""
    if _open.pop(event_id, None):
        _ledger.withdraw(event_id)


def publish(event: UsageEvent) -> None:
    _open.pop(event[0], None)
    _add_usage(event)
    if _observer.callback is not None and (event.incomplete is None or _observes_incomplete):
        _observer.notify(event)


def _add_usage(event: UsageEvent) -> None:
    try:
        _ledger.add_usage(event)
    except Exception as error:
        health.drop("usage", "internal_error", 1, repr(error))


def publish_score(score: Score) -> None:
    scrubber = Scrubber(credentials.active, _MAX_SCORE_TEXT)
    value, comment = map(scrubber.scrub, (score.value, score.comment))
    context = scrubber.attribution(thawed(score.context)) if score.context else None
    name = scrubber.identifier(score.name)
    _ledger.add_score(score._replace(name=name, value=value, comment=comment, context=context))


def interrupt_open_calls() -> None:
    """Publish each open call as far as it has got, because the process or its recording is ending."""
    for event_id, (_, interrupt) in _open.copy().items():
        if interrupt is not None and event_id in _open:
            health.guarded("usage", "interrupt", interrupt)
        if latest := _open.get(event_id):
            publish(latest[0])


def _after_fork() -> None:
    """The parent answers for the calls that it made."""
    _open.clear()
    early_calls.take()


hooks.on_fork(child=_after_fork)
