"""A turn, and the steps inside it that are not model calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..calls.accounting import optional_text
from ..calls.frames import Frame, total_of
from ..context.scopes import TurnScope
from ..context.stacks import SPAN
from ..metrics import builtin
from ..tracing.remote import NO_PARENT
from ..tracing.span import Span
from .step import AgentSpan, Summing, given, nearest, number, show_sums

AUTOMATE_FROM = 0.9
SUGGEST_FROM = 0.6


class Delegation(Summing):
    """Work handed to another agent, whose turns stay in the caller's trace."""

    _name = "delegation"

    def _finish(self) -> None:
        builtin.delegations_total.labels(self._label("agent"), self._outcome).inc()
        super()._finish()


class Turn(Summing):
    _name = "agent_turn"

    @property
    def turn_id(self) -> str | None:
        return optional_text(self._values.get("turn_id"))

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        if self._scope is None:
            self._scope = TurnScope()
        outer = nearest((Turn, Delegation))
        if isinstance(outer, Turn):
            current = SPAN.get()
            in_same_trace = current is not None and current.trace_number == outer._span.trace_number != 0
            if in_same_trace and current.kind not in ("server", "consumer"):
                parent, links = NO_PARENT, [outer._span]
        Summing._start(self, parent, links)
        self._frame.inner_ledger = []

    def _finish(self) -> None:
        self._labels = self._label("provider"), self._label("model")
        count_turn(*self._labels, self._ended - self._started)
        Summing._finish(self)

    def _show(self, frame: Frame) -> None:
        close_turn(frame, self._span, *self._labels)


def count_turn(provider: str, model: str, seconds: float) -> None:
    builtin.agent_turns_total.labels(provider, model).inc()
    builtin.agent_turn_duration_seconds.labels(provider, model).observe(seconds)


def close_turn(frame: Frame, span: Span, provider: str, model: str) -> None:
    """Record what the calls of a turn used, once they have all ended."""
    calls, tokens_in, tokens_out, cost, _, _, priced = own = total_of([*(frame.ledger or ())])
    builtin.agent_turn_tokens.labels(provider, model).observe(tokens_in + tokens_out)
    if priced or not calls:
        builtin.agent_turn_cost_usd.labels(provider, model).observe(cost)
    show_sums(span, total_of([own, *frame.inner_ledger]) if frame.inner_ledger else own)


def count_tool(name: str, status: str, seconds: float) -> None:
    builtin.tool_calls_total.labels(name, status).inc()
    if status != "rejected":
        builtin.tool_duration_seconds.labels(name).observe(seconds)


class _Timed(AgentSpan):
    def _finish(self) -> None:
        span = self._span
        if not span.end_ns:
            span.attributes.setdefault("duration_ms", int((self._ended - self._started) * 1e6) / 1e3)
            span.end()


class _Retrieval(_Timed):
    _name = "memory_retrieval"


class _Tool(_Timed):
    _name = "tool_execution"
    _holds_content = True

    def _finish(self) -> None:
        tool, approved = self._label("tool_name"), self._values["approved"]
        status = self._outcome if approved is True or _is_approval(approved) else "rejected"
        # A cancelled tool neither succeeded nor failed. Its span says that it was cancelled.
        if status != "cancelled":
            count_tool(tool, status, self._ended - self._started)
            self._own_attributes()["status"] = status
        _Timed._finish(self)


def _is_approval(approved: object) -> bool:
    try:
        return approved is None or bool(approved)
    except Exception:
        return True


class _Reflection(AgentSpan):
    _name = "reflection"


class _Prediction(AgentSpan):
    _name = "quartermaster_predict"

    def _finish(self) -> None:
        # A step that failed before it had a confidence predicted nothing.
        if "confidence" in self._values or self._outcome == "success":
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
        self._span.end()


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
