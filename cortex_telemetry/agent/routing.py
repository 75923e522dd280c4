"""Observe a model router. Events are best-effort, so routing state must not be rebuilt from them.

Every field is an id, a number or a word from a closed set. No prompt, reply or error text can get in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from math import isfinite
from typing import Any, NamedTuple

from .. import health
from ..calls.accounting import label
from ..calls.layers import http_status
from ..lifecycle.observers import Observer
from ..metrics import builtin
from ..redaction.copying import Copied, Copier
from .step import given, number, record_event

FAILURE_CATEGORIES = ("status", "network", "response", "stream-terminated", "timeout")
OUTCOMES = ("success", "failure", "error", "cancelled", *FAILURE_CATEGORIES)
MAX_CANDIDATES = 256
MAX_KEY_LENGTH = 1024
_CANDIDATE_BYTES = 400
# Looked for in the names of an exception's classes, so that no SDK is imported. The first that fits wins.
_CATEGORY_BY_CLASS_NAME = (
    ("timeout", ("Timeout", "DeadlineExceeded")),
    (
        "stream-terminated",
        ("IncompleteRead", "ChunkedEncoding", "RemoteProtocol", "Stream", "Payload", "EOF"),
    ),
    ("network", ("Connect", "Network", "Transport", "Socket", "SSL", "OSError")),
)
_MAX_CAUSES = 8
_observer = Observer("routing")


class RankedRoute(NamedTuple):
    route_key: str
    score: float | None = None
    estimated_cost: float | None = None
    failure_risk: float | None = None
    deadline_risk: float | None = None


_FIGURES = frozenset(RankedRoute._fields[1:])


class RoutingEvent(NamedTuple):
    """One thing that a router did. Fields that do not belong to its ``type`` are None or empty."""

    type: str  # ranked, selected, fallback, observation or store-error
    namespace: str
    slice: str
    logical_model: str
    candidates: tuple[RankedRoute, ...] = ()
    route_key: str | None = None
    attempt: int | None = None
    from_route: str | None = None
    to_route: str | None = None
    reason: str | None = None  # a failure category
    outcome: str | None = None
    latency_ms: float | None = None
    streamed: bool | None = None
    operation: str | None = None
    error_type: str | None = None


class Route:
    """The reporter for one logical model. It holds no state, so it can be kept and shared."""

    def __init__(self, namespace: object, slice: object, logical_model: object) -> None:
        self._fields = {
            "namespace": label(namespace),
            "slice": label(slice),
            "logical_model": label(logical_model),
        }

    def ranked(self, candidates: Iterable[Any]) -> None:
        """The routes in order of preference: mappings or objects with the fields of ``RankedRoute``."""
        try:
            routes = list(map(_known_fields, islice(candidates, MAX_CANDIDATES + 1)))
        except Exception:
            health.drop(
                "routing_candidates", "unreadable", detail="Give a list of mappings with a route_key."
            )
            routes = []
        if len(routes) > MAX_CANDIDATES:
            health.drop("routing_candidates", "limit", detail=f"A ranking keeps {MAX_CANDIDATES} routes.")
        del routes[MAX_CANDIDATES:]
        self._report("ranked", candidates=Copied(routes, len(routes) * _CANDIDATE_BYTES))

    def selected(self, route_key: object, attempt: int = 1) -> None:
        count = _finite(attempt)
        self._report("selected", route_key=label(route_key), attempt=None if count is None else int(count))

    def fallback(
        self, from_route: object, to_route: object, reason: str | BaseException | None = None
    ) -> None:
        """``reason`` is a failure category, or an exception, of which only the category is kept."""
        self._report(
            "fallback", from_route=label(from_route), to_route=label(to_route), reason=_category(reason)
        )

    def observation(
        self,
        route_key: object,
        outcome: str | BaseException = "success",
        latency_ms: float | None = None,
        streamed: bool = False,
    ) -> None:
        """How a request went. An outcome that is not in ``OUTCOMES`` counts as ``failure``."""
        known = _word(outcome, OUTCOMES) or "failure"
        latency = _finite(latency_ms)
        if latency is not None and latency >= 0:
            builtin.routing_latency_seconds.labels(self._fields["namespace"], known).observe(latency / 1e3)
        self._report(
            "observation",
            route_key=label(route_key),
            outcome=known,
            reason=_category(outcome) if isinstance(outcome, BaseException) else None,
            latency_ms=latency,
            streamed=number(streamed) > 0,
        )

    def store_error(self, operation: object, error: BaseException | type[BaseException]) -> None:
        """The router's own store failed. Only the error's class name is kept."""
        kind = error if isinstance(error, type) else type(error)
        error_type = kind.__name__ if issubclass(kind, BaseException) else "unknown"
        self._report("store-error", operation=label(operation), error_type=error_type)

    def _report(self, kind: str, **facts: Any) -> None:
        fields = {**self._fields, **given(facts, {})}
        builtin.routing_events_total.labels(fields["namespace"], kind).inc()
        record_event(f"routing.{kind}", fields)
        if _observer.callback is not None:
            routes = fields["candidates"].data if kind == "ranked" else ()
            candidates = tuple(RankedRoute(**route) for route in routes)
            _observer.notify(RoutingEvent(kind, **{**fields, "candidates": candidates}))


def routing(namespace: object = "default", slice: object = "default", logical_model: object = None) -> Route:
    """A reporter whose events reach the routing observer, the current span and the metrics."""
    return Route(namespace, slice, logical_model)


def set_routing_observer(observer: Callable[[RoutingEvent], object] | None) -> None:
    """Call ``observer`` with each routing event, under the usage observer's rules. None clears it."""
    _observer.set(observer)


def _known_fields(candidate: Any) -> dict[str, Any]:
    """Those of ``RankedRoute`` that the candidate has, as text and finite numbers."""
    if type(candidate) is not dict:
        if type(candidate) is str:
            candidate = {"route_key": candidate}
        elif not isinstance(candidate, Mapping):
            candidate = {name: getattr(candidate, name, None) for name in RankedRoute._fields}
    key = candidate.get("route_key")
    if type(key) is not str or len(key) > MAX_KEY_LENGTH:
        key = Copier(MAX_KEY_LENGTH).copy(label(key))
    known = {"route_key": key}
    for name, value in candidate.items():
        if name in _FIGURES:
            # _finite, without a call for each figure of each route.
            figure = value if type(value) is float else number(value)
            if isfinite(figure):
                known[name] = figure
    return known


def _finite(value: object) -> float | None:
    figure = value if type(value) is float else number(value)
    return figure if isfinite(figure) else None


def _word(value: object, words: tuple[str, ...]) -> str | None:
    word = None if isinstance(value, BaseException) else label(value).lower().replace("_", "-")
    return word if word in words else None


def _category(reason: object) -> str:
    """Whatever fits no other category is a bad ``response``."""
    if not isinstance(reason, BaseException):
        return _word(reason, FAILURE_CATEGORIES) or "response"
    error: BaseException | None = reason
    for _ in range(_MAX_CAUSES):
        if error is None:
            break
        if (http_status(error) or 0) >= 300:
            return "status"
        names = " ".join(kind.__name__ for kind in type(error).__mro__).replace("timeout", "Timeout")
        for category, marks in _CATEGORY_BY_CLASS_NAME:
            if any(mark in names for mark in marks):
                return category
        error = error.__cause__
    return "response"
