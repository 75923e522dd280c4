"""Where the frameworks keep a run's session id."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

_LANGCHAIN_KEYS = ("thread_id", "session_id", "conversation_id")


def langchain_session(values: Mapping[str, Any] | None) -> str | None:
    """The session in the ``configurable`` or the ``metadata`` of a LangChain config."""
    for key in _LANGCHAIN_KEYS:
        if values and values.get(key) is not None:
            return str(values[key])
    return None


def running_session() -> str | None:
    """The session of the LangChain or Agents SDK run that the caller is in, found with no adapter."""
    variable = getattr(sys.modules.get("langchain_core.runnables.config"), "var_child_runnable_config", None)
    config = (variable and variable.get()) or {}
    session = langchain_session(config.get("configurable")) or langchain_session(config.get("metadata"))
    current_trace = getattr(sys.modules.get("agents.tracing"), "get_current_trace", None)
    return session or getattr(current_trace and current_trace(), "group_id", None)
