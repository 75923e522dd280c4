"""Prompt and program optimizers: runs, rounds, candidates and their Pareto front."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from .. import health
from ..calls.accounting import label
from ..metrics import builtin
from ..redaction.content import admitted
from ..tracing.span import span
from .pareto import ParetoFront, Scores
from .step import AgentSpan, Summing, given, number


class OptimizerRun(Summing):
    _name = "optimizer_run"

    def __init__(self, optimizer: str, minimize: list[str], attributes: dict[str, Any]) -> None:
        super().__init__({"optimizer": optimizer, "minimize": minimize, **attributes})
        self._optimizer = optimizer
        self._minimize = frozenset(minimize)
        # Guards the fields below: candidates are often scored in several threads.
        self._lock = threading.RLock()
        self._front = ParetoFront()
        self._best: Scores = {}
        self._rounds = 0
        self._stagnant_rounds = 0

    @property
    def pareto_front(self) -> list[str]:
        """The candidates of all rounds so far that no other beats in every objective."""
        with self._lock:
            return list(self._front.members)

    @property
    def best(self) -> dict[str, float]:
        """The best score so far in each objective."""
        with self._lock:
            return self._signed(self._best)

    @property
    def stagnant_rounds(self) -> int:
        """How many rounds in a row have not advanced the front. The run has converged as this grows."""
        return self._stagnant_rounds

    def round(self, **attributes: Any) -> OptimizerRound:
        """The next round, as a ``with`` block."""
        with self._lock:
            self._rounds += 1
            return OptimizerRound(self, {"round": self._rounds, **attributes})

    def select(self, candidate: object, artifact: object = None) -> None:
        """Name the winner, and where it was saved."""
        choice = given({"selected": label(candidate), "artifact": artifact}, {})
        self.update(choice)
        self.event("selected", choice)

    def _signed(self, scores: Scores) -> Scores:
        """Turn scores so that higher is better, or back again."""
        return {name: -score if name in self._minimize else score for name, score in scores.items()}

    def _add(self, candidate: str, scores: Scores) -> bool:
        builtin.optimizer_candidates_total.labels(self._optimizer).inc()
        # NaN and the worst infinity are left out, which makes them the worst.
        usable = {name: score for name, score in self._signed(scores).items() if score > -math.inf}
        with self._lock:
            for name, score in usable.items():
                if score > self._best.get(name, -math.inf):
                    self._best[name] = score
            return self._front.add(candidate, usable)

    def _end_round(self, advanced: bool) -> dict[str, Any]:
        optimizer = self._optimizer
        with self._lock:
            stagnant = self._stagnant_rounds = 0 if advanced else self._stagnant_rounds + 1
            size, best = len(self._front.members), self.best
        builtin.optimizer_rounds_total.labels(optimizer).inc()
        builtin.optimizer_pareto_front_size.labels(optimizer).set(size)
        builtin.optimizer_stagnant_rounds.labels(optimizer).set(stagnant)
        for objective, score in best.items():
            builtin.optimizer_best_score.labels(optimizer, objective).set(score)
        return {"pareto_front_size": size, "best": best, "stagnant_rounds": stagnant}

    def _finish(self) -> None:
        builtin.optimizer_runs_total.labels(self._optimizer, self._outcome).inc()
        front = self.pareto_front
        self.update({"rounds": self._rounds, "pareto_front": front, "pareto_front_size": len(front)})
        self.update({"best": self.best, "stagnant_rounds": self._stagnant_rounds})
        super()._finish()


class OptimizerRound(AgentSpan):
    _name = "optimizer_round"
    _advanced = False

    def __init__(self, run: OptimizerRun, values: dict[str, Any]) -> None:
        super().__init__(values)
        self._run = run

    def candidate(self, candidate: object, scores: Mapping[str, float], **attributes: Any) -> None:
        """Record a candidate's score in each objective. A missing or NaN score is the worst possible."""
        try:
            figures = {label(objective): number(score) for objective, score in scores.items()}
        except Exception:
            health.drop("scores", "unreadable", detail="Give a mapping, such as {'accuracy': 0.8}.")
            figures = {}
        name = label(candidate)
        if self._run._add(name, figures):
            self._advanced = True
        if self.recording:
            finite = {objective: score for objective, score in figures.items() if math.isfinite(score)}
            values = {"candidate": name, "scores": finite, **admitted(attributes)}
            span("optimizer_candidate", values, parent=self._span).end()

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        super()._start(self._run._span if self._run._span.trace_number else None)

    def _finish(self) -> None:
        self.update(self._run._end_round(self._advanced))
        self._span.end()


def optimizer_run(optimizer: object, minimize: Iterable[str] | str = (), **attributes: Any) -> OptimizerRun:
    """One run of an optimizer. Objectives are maximised, except those named in ``minimize``."""
    names = [minimize] if isinstance(minimize, str) else minimize or ()
    return OptimizerRun(label(optimizer), [label(name) for name in names], attributes)
