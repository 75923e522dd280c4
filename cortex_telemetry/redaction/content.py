"""Prompts, replies and tool data: left out unless capture is on, and then masked and limited."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .. import health
from ..config import settings
from . import credentials
from .copying import CUT, Copier
from .scrubbing import Scrubber

# On the agent's spans and events, these attributes are content.
CONTENT_KEYS = frozenset(
    "prompt system_prompt messages completion response input output arguments args params result "
    "gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions gen_ai.tool.call.arguments "
    "gen_ai.tool.call.result".split()
)
# The fields that lead from any provider's body or chunk to the model's words and tool calls.
_REPLY_FIELDS = frozenset(
    "choices candidates output message delta content parts text thinking reasoning reasoning_content refusal "
    "response contentBlockDelta reasoningContent tool_calls function arguments partial_json".split()
)
_ARGUMENT_FIELDS = frozenset(("input", "function_call", "functionCall", "toolUse"))
_MAX_REPLY_DEPTH = 8


def admitted(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    """``attributes`` with their content captured, or left out if capture is off."""
    if CONTENT_KEYS.isdisjoint(attributes):
        return attributes
    if not settings.active.capture_content:
        return {key: value for key, value in attributes.items() if key not in CONTENT_KEYS}
    return {key: captured(value) if key in CONTENT_KEYS else value for key, value in attributes.items()}


def captured(value: Any) -> Any:
    """A copy of ``value``. Past ``maxContentLength`` it becomes text, and is cut."""
    active = settings.active
    limit = active.max_content_length
    copier = Copier(max(limit, active.max_value_length), active.max_depth)
    copied = copier.copy(_dumped(value))
    if copier.size <= limit:
        return copied
    # Masked before it is cut: half a credential would match no rule, and JSON text has no keys.
    masked = Scrubber(credentials.active, limit + 1).scrub(copied)
    text = masked if type(masked) is str else json.dumps(masked, ensure_ascii=False)
    if len(text) <= limit:
        return masked
    health.drop("content", "too_long", detail="Raise maxContentLength to keep more.")
    return (text[: max(limit - len(CUT), 0)] + CUT)[:limit]


def _dumped(value: Any) -> Any:
    """SDK objects as their fields, alone or in a list of messages."""
    if type(value) is list:
        return [item if type(item) is list else _dumped(item) for item in value]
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
                pieces.append(json.dumps(_dumped(item), default=str))
