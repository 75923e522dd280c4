"""Put an MCP client's request and the server's work on it in one trace.

The trace context always travels in ``_meta``. Attribution and the session do only with trust: a tenant's id
is private, and a server that believed any caller would let that caller bill someone else.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from ... import health
from ...agent.collaboration import mcp_call
from ...agent.turns import tool_execution
from ...calls.accounting import optional_text
from ...calls.frames import Frame, outward
from ...context.attribution import checked
from ...context.scopes import RequestScope, merge
from ...context.stacks import FRAME, capture, leave, push
from ...tracing.propagation import extract, inject
from ...tracing.span import span
from ..patching import patch, watched
from ..trust import EVERYONE, trusted
from .steps import Method

_SUBJECT = "mcp"
# A key of its own and not baggage, which a server passes on to peers that the caller may not trust.
_CALLER_KEY = "cortex-telemetry/caller"
# The handshake and the requests that only keep a connection open.
_UNTRACED = frozenset(("initialize", "ping", "server/discover", "subscriptions/listen"))
_MAX_SESSION_LENGTH = 1024


def install(module: ModuleType) -> None:
    if module.__name__ == "mcp.client.session":
        patch(_SUBJECT, module.ClientSession, "_request_raw", _requesting)
    else:
        patch(_SUBJECT, module.ServerRunner, "_on_request", _serving)


def _requesting(original: Method) -> Method:
    async def request(self: Any, data: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        method, params = data["method"], data.get("params") or {}
        if method in _UNTRACED or _SUBJECT not in watched:
            return await original(self, data, *args, **kwargs)
        server, current = getattr(self.server_info, "name", None), capture()[0]
        # The application may have its own ct.mcp_call around the request.
        is_shown = current is not None and current.name == "mcp_call" and not current.end_ns
        step = mcp_call(server, method, _tool_in(method, params), arguments=params.get("arguments"))
        with nullcontext() if is_shown else step as call:
            meta = inject(dict(params.get("_meta") or {}))
            if EVERYONE in trusted or server in trusted:
                meta[_CALLER_KEY] = _caller()
            result = await original(self, {**data, "params": {**params, "_meta": meta}}, *args, **kwargs)
            if call is not None:
                call.record(result)
            return result

    return request


def _tool_in(method: str, params: Mapping[str, Any]) -> str | None:
    return optional_text(params.get("name")) if method == "tools/call" else None


def _caller() -> str:
    _, scope, frame = capture()
    sessions = (each.values.get("session_id") for each in outward(frame))
    session_id = optional_text(next(filter(None, sessions), None))
    return json.dumps({**(scope.fields if scope else {}), "session_id": session_id})


def _serving(original: Method) -> Method:
    async def on_request(self: Any, context: Any, method: str, params: Any) -> Any:
        if method in _UNTRACED or _SUBJECT not in watched:
            return await original(self, context, method, params)
        given = params if isinstance(params, Mapping) else {}
        meta = given.get("_meta") if isinstance(given.get("_meta"), Mapping) else {}
        parent, tool = extract(meta), _tool_in(method, given)
        fields, session_id = _claimed(meta, parent.attribution) if EVERYONE in trusted else ({}, None)
        _, scope, outer = capture()
        session = Frame({"session_id": session_id} if session_id else {}, outer)
        attributes = {"mcp.method.name": method, **session.values}
        push(FRAME, session)
        try:
            # What the server has found out for itself, as from the caller's credentials, wins.
            with RequestScope(merge(fields, scope.fields) if scope else fields):
                name = f"{method} {tool}" if tool else method
                with span(name, attributes, "server", parent=parent if parent.trace_number else None):
                    if tool is None:
                        return await original(self, context, method, params)
                    with tool_execution(tool, arguments=given.get("arguments")) as step:
                        result = await original(self, context, method, params)
                        step.set("result", result)
                        if result.get("isError"):
                            step.set_status("error")
                        return result
        finally:
            leave(FRAME, session)

    return on_request


def _claimed(meta: Any, in_baggage: Mapping[str, Any] | None) -> tuple[dict[str, Any], str | None]:
    """The attribution and the session that the caller names."""
    try:
        fields = json.loads(meta[_CALLER_KEY]) if _CALLER_KEY in meta else dict(in_baggage or {})
        session_id = optional_text(fields.pop("session_id", None))
        return checked(fields), session_id and session_id[:_MAX_SESSION_LENGTH]
    except (ValueError, TypeError, AttributeError, RecursionError):
        health.drop("attribution", "unreadable", detail=f"An MCP request's {_CALLER_KEY} is damaged.")
        return {}, None
