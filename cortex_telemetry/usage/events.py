"""Hand a usage event to the observer and the ledger."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from ..context.stacks import keep_out_of_new_threads
from ..lifecycle.observers import Observer
from ..records import UsageEvent, frozen, thawed
from ..redaction.scrubbing import Scrubber

if TYPE_CHECKING:
    from ..records import Score

Ledger = Callable[[UsageEvent, int], object]

_EVENT_BYTES = 800
_TEXT_FIELDS = (
    "provider",
    "model",
    "requested_model",
    "service_tier",
    "session_id",
    "response_id",
    "provider_request_id",
)
_text_fields = attrgetter(*_TEXT_FIELDS)
_observer = Observer("usage")
_ledger: Ledger | None = None
_scores: Callable[[Score, int], object] | None = None
generation = 0  # rises whenever the destination of events changes


def set_usage_observer(observer: Callable[[UsageEvent], object] | None) -> None:
    """Call ``observer`` with each finished model call. One per process; None clears it.

    It runs inline, so it should only enqueue. Its exceptions never reach the caller, and a coroutine
    is scheduled and never awaited.
    """
    _observer.set(observer)
    keep_out_of_new_threads()


def install(ledger: Ledger | None, scores: Callable[[Score, int], object] | None) -> None:
    """Send each event and its size to ``ledger``."""
    global _ledger, _scores, generation
    _ledger, _scores = ledger, scores
    generation += 1


def announce(event: UsageEvent) -> None:
    """Give the row to keep for an open call, should the process die. The latest for an event_id wins."""


def withdraw(event_id: str) -> None:
    """Say that an announced call needs no row."""


def publish_score(score: Score) -> None:
    if _scores is not None:
        _scores(score, 0)


def publish(event: UsageEvent) -> None:
    ledger = _ledger
    if ledger is not None:
        ledger(event, size_of(event))
    if event.incomplete is None and _observer.callback is not None:
        _observer.notify(event)


def size_of(event: UsageEvent) -> int:
    """An estimate, for the queue's limit in bytes."""
    attributes = event.context.get("attributes")
    if attributes is None:
        return _EVENT_BYTES
    return _EVENT_BYTES + sum([len(value) if type(value) is str else 64 for value in attributes.values()])


def scrubbed(events: Sequence[UsageEvent], scrubber: Scrubber) -> list[UsageEvent]:
    """The events as a backend may see them."""

    exposed = [[thawed(event.context), *_text_fields(event)] for event in events]
    fitted, _ = scrubber.scrub_all(exposed)
    if fitted is exposed:
        return list(events)
    return [
        event._replace(context=frozen(attribution), **dict(zip(_TEXT_FIELDS, texts)))
        for event, (attribution, *texts) in zip(events, fitted)
    ]
