"""Agents among others: actors, delegation, MCP servers, and what enters an agent's context."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, TypeVar

from .. import health
from ..calls.accounting import label
from ..calls.ids import new_id
from ..context.attribution import resolve
from ..context.scopes import Scope
from ..context.stacks import capture
from ..metrics import builtin
from ..tracing.propagation import inject
from .step import AgentSpan, Summing, given, nearest, number, record_event
from .turns import Delegation, Turn

Params = TypeVar("Params", bound=MutableMapping[str, Any])

WATCH_FROM = 0.7
CRITICAL_FROM = 0.9


class _ActorTurn(Summing):
    _name = "actor_turn"

    def _finish(self) -> None:
        builtin.actor_turns_total.labels(self._outcome).inc()
        Summing._finish(self)


class _ChildRun(Delegation):
    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        runs = given({"run_id": new_id(), "parent_run_id": _current_run_id()}, {})
        self._scope = Scope({**runs, **(self._scope.fields if self._scope else {})})
        Delegation._start(self, parent, links)


def _current_run_id() -> object:
    """The run that delegates. With no ``run_id`` in force, its turn or its span stands for it."""
    current, scope, _ = capture()
    run_id = resolve(None, scope, None).get("run_id")
    if run_id is not None:
        return run_id
    turn = nearest(Turn)
    return (turn and turn.turn_id) or (current.span_id if current and current.span_number else None)


class McpCall(AgentSpan):
    _name = "mcp_call"
    _kind = "client"
    _holds_content = True

    @property
    def meta(self) -> dict[str, str]:
        """The trace context, for a client that takes ``meta=``. Read it inside the block."""
        return inject({})

    def inject(self, params: Params) -> Params:
        """Add the trace context to ``params["_meta"]``, and return ``params``."""
        params["_meta"] = inject(dict(params.get("_meta") or {}))
        return params

    def record(self, result: Any) -> None:
        """Take a result or a whole JSON-RPC response. One that reports an error fails the span."""
        self.set("result", result)
        try:
            fields = result if isinstance(result, Mapping) else vars(result)
            error, inner = fields.get("error"), fields.get("result")
            if isinstance(inner, Mapping):
                fields = inner
            if isinstance(error, Mapping):
                kind = str(int(error["code"]))
            else:
                kind = "tool_error" if fields.get("isError") or fields.get("is_error") else ""
        except Exception:  # Not a shape that can report an error.
            return
        if kind:
            self.set("error.type", kind)
            self.set_status("error", kind)

    def _finish(self) -> None:
        server, method = self._label("server"), self._label("method")
        builtin.mcp_calls_total.labels(server, method, self._outcome).inc()
        builtin.mcp_call_duration_seconds.labels(server, method).observe(self._ended - self._started)
        self._span.end()


def actor_turn(actor: object = None, **attributes: Any) -> AgentSpan:
    """One step of an actor: it thinks, acts and sees the result."""
    return _ActorTurn(given({"actor": actor}, attributes))


def delegation(agent: object, **attributes: Any) -> AgentSpan:
    """Work handed to ``agent``. Inside, ``run_id`` is new and ``parent_run_id`` is the caller's run."""
    return _ChildRun({"agent": agent, **attributes})


def mcp_call(server: object, method: object, tool_name: object = None, **attributes: Any) -> McpCall:
    """A request to an MCP server. ``inject`` or ``meta`` carries the trace to it."""
    return McpCall(given({"server": server, "method": method, "tool_name": tool_name}, attributes))


def record_context_pressure(used: float, limit: float) -> str | None:
    """How full the context window is. Returns the level: ok, watch from 0.7, or critical from 0.9."""
    capacity = number(limit)
    ratio = number(used) / capacity if capacity > 0 else math.nan
    if not ratio >= 0:
        health.drop("context_pressure", "not_a_ratio", detail="Give the tokens used and a limit above zero.")
        return None
    level = "critical" if ratio >= CRITICAL_FROM else "watch" if ratio >= WATCH_FROM else "ok"
    builtin.context_pressure_total.labels(level).inc()
    record_event("context_pressure", {"used": used, "limit": limit, "ratio": round(ratio, 4), "level": level})
    return level


def record_discovery(names: Iterable[object]) -> None:
    """The agent looked for tools or other agents, and found these."""
    builtin.discoveries_total.inc()
    _record_items("discovery", "names", names)


def record_recall(ids: Iterable[object]) -> None:
    """The agent brought these memories into its context."""
    builtin.recalls_total.inc()
    _record_items("recall", "ids", ids)


def record_skill(name: object) -> None:
    """The agent loaded a skill."""
    builtin.skills_loaded_total.labels(label(name)).inc()
    record_event("skill", {"name": name})


def _record_items(event: str, key: str, items: Any) -> None:
    try:
        listed = [items] if isinstance(items, (str, bytes)) else list(items)
    except Exception:  # One id, or none.
        listed = [] if items is None else [items]
    record_event(event, {key: listed, "count": len(listed)})
