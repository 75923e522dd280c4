"""Read any provider's prompts and replies as the typed messages of the GenAI conventions."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from ..config import settings
from .shortening import shortened

# The fields that lead from any provider's body or chunk to the model's words and tool calls.
_REPLY_FIELDS = frozenset(
    "choices candidates output message delta content parts text thinking reasoning reasoning_content refusal "
    "response contentBlockDelta reasoningContent tool_calls function arguments partial_json".split()
)
_ARGUMENT_FIELDS = frozenset(("input", "function_call", "functionCall", "toolUse"))
_MAX_REPLY_DEPTH = 8
_REASONING_FIELDS = frozenset(("thinking", "reasoning", "reasoning_content", "reasoningContent", "summary"))
_CALL_FIELDS = ("function", "function_call", "functionCall", "toolUse")
_CALL_TYPES = (
    "tool_use",
    "server_tool_use",
    "mcp_tool_use",
    "function_call",
    "custom_tool_call",
    "tool_call",
)
_RESULT_FIELDS = ("function_response", "functionResponse", "toolResult")
_RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output", "tool_call_response")
# The events of a stream that open a tool call, and the fields that lead to the call.
_OPENING_EVENTS = ("content_block_start", "response.output_item.added")
_OPENING_FIELDS = frozenset(("content_block", "item", "contentBlockStart", "start"))
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_MAX_PARTS = 256


def dumped(value: Any) -> Any:
    """SDK objects as their fields, alone or in a list of messages."""
    if type(value) is list or type(value) is tuple:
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


class Reply:
    """A model's reply, gathered from its body or from the chunks of its stream."""

    def __init__(self) -> None:
        # Text and arguments grow as lists of pieces, under "pieces".
        self._parts: list[dict[str, Any]] = []
        self._calls_by_index: dict[object, dict[str, Any]] = {}

    def add(self, body: Any) -> None:
        with suppress(Exception):
            kind = _fields(body).get("type")
            # In a Responses stream and an SDK's stream helper, the other events repeat the deltas.
            if type(kind) is not str or kind in ("message", "ai", "AIMessageChunk", *_OPENING_EVENTS):
                self._read(body, "text", _MAX_REPLY_DEPTH)
            elif kind.lower().endswith("delta"):
                part = "tool_call" if "arguments" in kind else "reasoning" if "reasoning" in kind else "text"
                if "audio.delta" not in kind:
                    self._read(body, part, _MAX_REPLY_DEPTH)

    def value(self) -> Any:
        """The ``completion`` to record: a string if it is only text, and otherwise one message."""
        parts = []
        for gathered in self._parts:
            part = gathered.copy()
            text = "".join(part.pop("pieces"))
            if part["type"] != "tool_call":
                part["content"] = text
            elif text:
                part["arguments"] = _parsed(text)
            parts.append(part)
        if all(part["type"] == "text" for part in parts):
            return "".join(part["content"] for part in parts)
        return [{"role": "assistant", "parts": parts}]

    def _read(self, value: Any, kind: str, depth: int) -> None:
        if type(value) is str:
            self._append(kind, value)
        elif depth and type(value) is list:
            for item in value:
                self._read(item, kind, depth - 1)
        elif depth:
            fields = _fields(value)
            call = None if kind == "tool_call" else _tool_call(fields)
            if call is not None and "content" not in fields:
                self._add_call(call, fields.get("index"))
                return
            for name, item in fields.items():
                if item and (name in _REASONING_FIELDS or name in _REPLY_FIELDS or name in _OPENING_FIELDS):
                    is_reasoning = name in _REASONING_FIELDS or fields.get("thought") is True
                    inner = "tool_call" if name == "partial_json" else "reasoning" if is_reasoning else kind
                    if name != "reasoning" or type(item) is str:  # A response repeats the request's options.
                        self._read(item, inner, depth - 1)
            if call is not None:
                self._add_call(call, None)

    def _add_call(self, call: dict[str, Any], index: object) -> None:
        arguments = call.pop("arguments")
        if call["name"] and len(self._parts) < _MAX_PARTS:
            call.update(arguments={} if type(arguments) is str else arguments, pieces=[])
            self._parts.append(call)
            self._calls_by_index[index] = self._calls_by_index[None] = call
        if type(arguments) is str and index in self._calls_by_index:
            _grow(self._calls_by_index[index]["pieces"], arguments)

    def _append(self, kind: str, text: str) -> None:
        if kind == "tool_call":
            self._add_call({"name": None, "arguments": text}, None)
        elif self._parts and (self._parts[-1]["type"] == kind or len(self._parts) >= _MAX_PARTS):
            _grow(self._parts[-1]["pieces"], text)
        else:
            self._parts.append({"type": kind, "pieces": [text]})


def _grow(pieces: list[str], text: str) -> None:
    pieces.append(text)
    if len(pieces) > 4096:  # An endless stream must not fill the memory.
        pieces[:] = [shortened("".join(pieces), 4 * settings.active.max_content_length + 65_536, depth=1)]


def as_chat(value: Any, role: str) -> list[dict[str, Any]]:
    """Recorded content as ``[{"role", "parts"}]``. ``role`` is for what names none."""
    parsed = _parsed(value)
    if type(parsed) is dict and type(parsed.get("messages")) is list:
        parsed = parsed["messages"]
    items = parsed if type(parsed) is list else [parsed]
    if type(value) is str and not any(
        type(item) is dict and {"role", "content", "parts"} & {*item} for item in items
    ):
        items = [value]
    chat = []
    for item in items:
        fields = item if type(item) is dict else {}
        kind = str(fields.get("type"))
        if "role" in fields or "parts" in fields or kind in (*_ROLES, "system", "tool"):
            named = str(fields.get("role") or fields.get("type") or role)
            content = fields.get("parts", fields.get("content"))
            if "tool_call_id" in fields:
                parts = [{"type": "tool_call_response", "id": fields["tool_call_id"], "response": content}]
            else:
                parts = _typed_parts(content) + _typed_parts(fields.get("tool_calls"))
        else:
            named = "assistant" if kind in _CALL_TYPES else "tool" if kind in _RESULT_TYPES else role
            parts = _typed_parts(item)
        chat.append({"role": _ROLES.get(named, named), "parts": parts})
    return chat


def _typed_parts(content: Any) -> list[dict[str, Any]]:
    items = content if type(content) is list else [content]
    return [_typed_part(item) for item in items if item is not None and item != ""]


def _typed_part(item: Any) -> dict[str, Any]:
    if type(item) is not dict:
        return {
            "type": "text",
            "content": item if type(item) is str else json.dumps(item, ensure_ascii=False),
        }
    if call := _tool_call(item):
        return {**call, "arguments": _parsed(call["arguments"])}
    result = _first(item, *_RESULT_FIELDS) or (item if item.get("type") in _RESULT_TYPES else None)
    if type(result) is dict:
        call_id = _first(result, "tool_use_id", "call_id", "toolUseId", "id")
        return {
            "type": "tool_call_response",
            "id": call_id,
            "response": _first(result, "response", "content", "output"),
        }
    text = _first(item, "text", "thinking", "refusal", "content")
    if type(text) is str:
        is_reasoning = item.get("thought") or item.get("type") in ("thinking", "reasoning")
        return {"type": "reasoning" if is_reasoning else "text", "content": text}
    return item if "type" in item else {"type": "text", "content": json.dumps(item, ensure_ascii=False)}


def _tool_call(fields: dict[str, Any]) -> dict[str, Any] | None:
    """The call, or the piece of one, that ``fields`` holds in any provider's spelling."""
    call = _fields(_first(fields, *_CALL_FIELDS))
    if not call and (fields.get("type") in _CALL_TYPES or ("args" in fields and "name" in fields)):
        call = fields
    if not call:
        return None
    return {
        "type": "tool_call",
        "id": _first(call, "call_id", "toolUseId", "id") or fields.get("id"),
        "name": call.get("name"),
        "arguments": dumped(_first(call, "arguments", "input", "args")),
    }


def _fields(value: Any) -> dict[str, Any]:
    if type(value) is dict:
        return value
    fields: dict[str, Any] = getattr(value, "__dict__", {})
    extra = getattr(value, "__pydantic_extra__", None)  # Such as a compatible server's reasoning_content
    return {**extra, **fields} if extra else fields


def _first(fields: dict[str, Any], *names: str) -> Any:
    for name in names:
        if fields.get(name) is not None:
            return fields[name]
    return None


def _parsed(value: Any) -> Any:
    if type(value) is str and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
