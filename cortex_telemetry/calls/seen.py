"""Recognise a request that two layers saw without nesting: by its response id, or else by its time.

Hold ``call.lock`` for a match. Every table is bounded, and is forgotten when the ledger changes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from operator import attrgetter
from time import perf_counter
from typing import Any
from weakref import WeakValueDictionary

from ..usage import events
from ..usage.reading.bodies import Reading
from .layers import WIRE, Layer

MAX_IDS = 50_000
_MAX_COUNTS_PER_ID = 1024
_MAX_RESULTS = 200_000
_MAX_RECENT = 4096

_name_of = attrgetter("name")
Counts = Any  # (input, output), or None for a call that has none or is incomplete


class Sighting:
    """What the tables need to know of a call."""

    layers: set[Layer]
    attribution: dict[str, Any]
    model: object
    counts: Counts = None
    response_id: str | None = None
    listed_at = 0.0


class _Rows:
    """The rows of one response id and counts. They are as many as the most times that one layer saw it."""

    __slots__ = ("event_id", "last_at", "times", "total")

    def __init__(self, layers: Collection[str], event_id: str, at: float) -> None:
        self.times = dict.fromkeys(layers, 1)
        self.total, self.event_id, self.last_at = 1, event_id, at


# By response id, its rows by their counts. Nearly every id is seen once, and then a tuple stands for them.
# There are two generations, so that forgetting the older half is one assignment.
_newer: dict[str, Any] = {}
_older: dict[str, Any] = {}
_recent: deque[Sighting] = deque(maxlen=_MAX_RECENT)
_results: dict[str, bool] = {}
_generation = 0
# The replies and streams that a watched client returned, while the application still holds them.
_replies: WeakValueDictionary[object, Any] = WeakValueDictionary()


def mark_reply(reply: object, key: object = None) -> None:
    """Note that ``reply`` has its row, so that an ``llm_call`` that is handed it bills nothing more."""
    try:
        _replies[key or id(reply)] = reply
    except TypeError:
        pass  # Plain data takes no weak reference.


def key_of(reading: Reading) -> object:
    """Stands for a reply that has no id, such as an image, in a copy of it."""
    return reading.model, reading.tokens and reading.tokens[:2]


def is_marked(reply: object, reading: Reading) -> bool:
    """Whether ``reply`` is a watched client's, or the plain copy of one that has no id."""
    if type(reply) is dict:
        return not reading.response_id and key_of(reading) in _replies
    return _replies.get(id(reply), _replies) is reply


def is_new_result(event_id: str, is_complete: bool) -> bool:
    """Whether this process has not published the result before, or only as incomplete."""
    if _generation != events.generation:
        _forget()
    if event_id in _results and _results[event_id] >= is_complete:
        return False
    if len(_results) >= _MAX_RESULTS:
        _results.clear()  # The ledger still ignores a repeat.
    _results[event_id] = is_complete
    return True


def add_recent(sighting: Sighting) -> None:
    if not sighting.listed_at and Layer.has_libraries:
        if _generation != events.generation:
            _forget()
        sighting.listed_at = perf_counter()
        _recent.append(sighting)


def match_id(own: Sighting, opened: float, event_id: str) -> str | None:
    """The id of the row that a call belongs to: its own ``event_id`` if it is the first to be seen.

    None if another call has billed it. Another id if that call was incomplete, and this one completes it.
    """
    global _newer, _older
    if _generation != events.generation:
        _forget()
    # By name, as the garbage collector stops visiting a tuple that holds only text and numbers.
    response_id, counts, layers = own.response_id or "", own.counts, tuple(map(_name_of, own.layers))
    by_counts = _newer.get(response_id) or _older.get(response_id)
    if by_counts is None or len(by_counts) > _MAX_COUNTS_PER_ID:
        if len(_newer) >= MAX_IDS // 2:
            _newer, _older = {}, _newer
        _newer[response_id] = counts, layers, event_id, perf_counter()
        return event_id
    if type(by_counts) is tuple:
        by_counts = _newer[response_id] = {by_counts[0]: _Rows(*by_counts[1:])}
    rows = by_counts.get(counts) or (by_counts.get(None) if counts else next(reversed(by_counts.values())))
    # An exchange that began after a row was written is another request, whatever id the server gives it.
    if rows is not None and WIRE in own.layers and opened > rows.last_at:
        rows = None
    if rows is not None and all(rows.times.get(layer, 0) < rows.total for layer in layers):
        rows.times.update({layer: rows.times.get(layer, 0) + 1 for layer in layers})
        if counts is None or counts in by_counts or rows.total > 1:
            return None
        by_counts[counts] = by_counts.pop(None)
        return str(rows.event_id)
    rows = by_counts.get(counts)
    if rows is None:
        by_counts[counts] = _Rows(layers, event_id, perf_counter())
    else:
        rows.times.update({layer: rows.times.get(layer, 0) + 1 for layer in layers})
        rows.total, rows.event_id, rows.last_at = rows.total + 1, event_id, perf_counter()
    return event_id


def match_time(own: Sighting, opened: float) -> bool:
    """Whether a library's span or callback, open since ``opened``, describes a request that has its row.

    Such a witness is often never made current and has no id. Each row answers for one witness of a layer.
    """
    best = None
    for other in reversed(_recent.copy()):
        if other.listed_at < opened:
            break
        if not own.layers.isdisjoint(other.layers):
            continue
        if own.response_id and other.response_id and own.response_id != other.response_id:
            continue
        same_tenant = own.attribution == other.attribution
        if own.counts and own.counts == other.counts and (same_tenant or not other.attribution):
            best = other
            break
        # Counts can differ, because a library may estimate them or leave out the cache.
        if same_tenant and (not own.counts or (WIRE in other.layers and own.model == other.model)):
            best = other
    if best is not None:
        best.layers |= own.layers
    return best is not None


def _forget() -> None:
    global _generation
    _generation = events.generation
    for table in (_newer, _older, _recent, _results):
        table.clear()
