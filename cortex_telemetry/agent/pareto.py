"""The Pareto front of a growing set of candidates."""

from __future__ import annotations

import math

from .. import health

MAX_DOMINATED = 100_000
# By objective, where higher is better. A missing objective is the worst possible.
Scores = dict[str, float]


def dominates(one: Scores, other: Scores) -> bool:
    """Whether ``one`` is no worse than ``other`` in every objective, and better in some."""
    for objective, score in other.items():
        if one.get(objective, -math.inf) < score:
            return False
    return one != other


class ParetoFront:
    """Not thread-safe. A candidate that is scored again is judged by its latest scores."""

    def __init__(self) -> None:
        self.members: dict[str, Scores] = {}
        # Kept because they return if what dominates them is scored again, and lower.
        self._dominated: dict[str, Scores] = {}

    def add(self, candidate: str, scores: Scores) -> bool:
        """Returns whether the front advanced: it gained a point that it did not have."""
        previous = self.members.get(candidate)
        if previous == scores:
            return False
        self._dominated.pop(candidate, None)
        if previous is None:
            return self._place(candidate, scores)
        del self.members[candidate]
        self._place(candidate, scores)
        for name in [name for name, each in self._dominated.items() if dominates(previous, each)]:
            self._place(name, self._dominated.pop(name))
        return candidate in self.members and not dominates(previous, scores)

    def _place(self, candidate: str, scores: Scores) -> bool:
        if not scores:
            return False
        beaten = []
        for name, member in self.members.items():
            if dominates(member, scores):
                self._set_aside(candidate, scores)
                return False
            if dominates(scores, member):
                beaten.append(name)
        for name in beaten:
            self._set_aside(name, self.members.pop(name))
        is_new = scores not in self.members.values()
        self.members[candidate] = scores
        return is_new

    def _set_aside(self, candidate: str, scores: Scores) -> None:
        if len(self._dominated) < MAX_DOMINATED:
            self._dominated[candidate] = scores
        else:
            health.drop(
                "optimizer_candidate",
                "limit",
                detail=f"A run remembers {MAX_DOMINATED} dominated ones. Others cannot rejoin the front.",
            )
