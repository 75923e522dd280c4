"""Read the text of any provider's reply."""

from __future__ import annotations

import json
from typing import Any

# The fields that lead from any provider's body or chunk to the model's words and tool calls.
_REPLY_FIELDS = frozenset(
    "choices candidates output message delta content parts text thinking reasoning reasoning_content refusal "
    "response contentBlockDelta reasoningContent tool_calls function arguments partial_json".split()
)
_ARGUMENT_FIELDS = frozenset(("input", "function_call", "functionCall", "toolUse"))
_MAX_REPLY_DEPTH = 8


def dumped(value: Any) -> Any:
    """SDK objects as their fields, alone or in a list of messages."""
    if type(value) is list:
        return [item if type(item) is list else dumped(item) for item in value]
    try:
        return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value
    except Exception:
        return value


def reply_text(reply: Any) -> str:
    """What the model wrote in a body or a chunk. Empty if it holds nothing of the kind."""
    try:
        kind = reply.get("type") if type(reply) is dict else getattr(reply, "__dict__", {}).get("type")
        # In a Responses stream and an SDK's stream helper, the other events repeat the deltas.
        if type(kind) is str and kind != "message" and not kind.lower().endswith("delta"):
            return ""
        pieces: list[str] = []
        _gather(reply, pieces, _MAX_REPLY_DEPTH)
        return "".join(pieces)
    except Exception:
        return ""


def _gather(value: Any, pieces: list[str], depth: int) -> None:
    if type(value) is str:
        pieces.append(value)
    elif depth and type(value) is list:
        for item in value:
            _gather(item, pieces, depth - 1)
    elif depth:
        for name, item in (value if type(value) is dict else getattr(value, "__dict__", {})).items():
            if not item:
                continue
            if name in _REPLY_FIELDS:
                _gather(item, pieces, depth - 1)
            elif name in _ARGUMENT_FIELDS:
                pieces.append(json.dumps(dumped(item), default=str))
