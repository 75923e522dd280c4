"""A turn, and the steps inside it that are not model calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..context.scopes import Scope
from ..context.stacks import SCOPE, SPAN
from ..metrics import builtin
from ..tracing.remote import NO_PARENT
from .frames import Ledger, Summing, current_frame, total_of
from .step import AgentSpan, given, number, optional_text

AUTOMATE_FROM = 0.9
SUGGEST_FROM = 0.6


class Delegation(Summing):
    """Work handed to another agent, whose turns stay in the caller's trace."""

    name = "delegation"

    def _finish(self) -> None:
        builtin.delegations_total.labels(self._label("agent"), self.outcome).inc()
        super()._finish()


class _TurnScope(Scope):
    """Lets a turn learn its tenant late, through ``set``. ``set_usage_context`` reaches past it too."""

    __slots__ = ("_enclosing",)

    def __init__(self) -> None:
        Scope.__init__(self, {})
        self._enclosing = SCOPE.get()

    @property
    def is_open(self) -> bool:
        return self._enclosing is not None and self._enclosing.is_open

    def add(self, fields: Mapping[str, Any]) -> None:
        Scope.add(self, fields)
        if self._enclosing is not None:
            self._enclosing.add(fields)


class Turn(Summing):
    name = "agent_turn"
    _scope: Scope

    def __init__(self, values: dict[str, Any]) -> None:
        Summing.__init__(self, values)
        # The calls of the turns inside this one, apart from its own, so that the histograms count each once.
        self.inner_ledger: Ledger = []

    @property
    def turn_id(self) -> str | None:
        return optional_text(self._values.get("turn_id"))

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        if self._scope is None:
            self._scope = _TurnScope()
        outer = current_frame()
        while outer is not None and not isinstance(outer, (Turn, Delegation)):
            outer = outer.outer
        if outer is not None and isinstance(outer, Turn):
            current = SPAN.get()
            in_same_trace = current is not None and current.trace_number == outer.span.trace_number != 0
            if in_same_trace and current.kind not in ("server", "consumer"):
                parent, links = NO_PARENT, [outer.span]
        Summing._start(self, parent, links)

    def _finish(self) -> None:
        provider, model = self._labels = self._label("provider"), self._label("model")
        builtin.agent_turns_total.labels(provider, model).inc()
        builtin.agent_turn_duration_seconds.labels(provider, model).observe(self.ended - self.started)
        Summing._finish(self)

    def _close(self) -> None:
        provider, model = self._labels
        calls, tokens_in, tokens_out, cost, _, _, priced = own = total_of([*self.ledger])
        builtin.agent_turn_tokens.labels(provider, model).observe(tokens_in + tokens_out)
        if priced or not calls:
            builtin.agent_turn_cost_usd.labels(provider, model).observe(cost)
        self._show(total_of([own, *self.inner_ledger]) if self.inner_ledger else own)


class _Timed(AgentSpan):
    def _finish(self) -> None:
        span = self.span
        if not span.end_ns:
            span.attributes.setdefault("duration_ms", int((self.ended - self.started) * 1e6) / 1e3)
            span.end()


class _Retrieval(_Timed):
    name = "memory_retrieval"


class _Tool(_Timed):
    name = "tool_execution"

    def _finish(self) -> None:
        tool, approved = self._label("tool_name"), self._values["approved"]
        status = self.outcome if approved is True or _is_approval(approved) else "rejected"
        # A cancelled tool neither succeeded nor failed. Its span says that it was cancelled.
        if status != "cancelled":
            builtin.tool_calls_total.labels(tool, status).inc()
            self._own_attributes()["status"] = status
            if status != "rejected":
                builtin.tool_duration_seconds.labels(tool).observe(self.ended - self.started)
        _Timed._finish(self)


def _is_approval(approved: object) -> bool:
    try:
        return approved is None or bool(approved)
    except Exception:
        return True


class _Reflection(AgentSpan):
    name = "reflection"


class _Prediction(AgentSpan):
    name = "quartermaster_predict"

    def _finish(self) -> None:
        # A step that failed before it had a confidence predicted nothing.
        if "confidence" in self._values or self.outcome == "success":
            confidence = number(self._values.get("confidence"))
            level = (
                "automate"
                if confidence >= AUTOMATE_FROM
                else "suggest"
                if confidence >= SUGGEST_FROM
                else "defer"
            )
            builtin.qm_predictions_total.labels(level).inc()
            self._own_attributes()["confidence_level"] = level
        self.span.end()


def agent_turn(
    session_id: object = None,
    turn_id: object = None,
    provider: object = None,
    model: object = None,
    **attributes: Any,
) -> Turn:
    """One exchange with the agent. It carries the tokens and cost of the model calls inside it.

    Attribution fields such as ``tenant_id`` label and bill all that it encloses.
    """
    return Turn(
        given(
            {"session_id": session_id, "turn_id": turn_id, "provider": provider, "model": model}, attributes
        )
    )


def memory_retrieval(tier: object = None, **attributes: Any) -> AgentSpan:
    """A look-up in the agent's memory. Set ``result_count`` when it is known."""
    return _Retrieval(given({"tier": tier}, attributes))


def tool_execution(tool_name: object, approved: object = True, **attributes: Any) -> AgentSpan:
    """One run of a tool. ``arguments`` and ``result`` are recorded only with content capture on."""
    return _Tool({"tool_name": tool_name, "approved": approved, **attributes})


def reflection(patterns_found: object = None, **attributes: Any) -> AgentSpan:
    """The agent's review of its own work."""
    return _Reflection(given({"patterns_found": patterns_found}, attributes))


def quartermaster_predict(
    confidence: object = None, signal_scores: Mapping[str, Any] | None = None, **attributes: Any
) -> AgentSpan:
    """A prediction, counted by its confidence: automate from 0.9, suggest from 0.6, else defer."""
    return _Prediction(given({"confidence": confidence, "signal_scores": signal_scores}, attributes))
