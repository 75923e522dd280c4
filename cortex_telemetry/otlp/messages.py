"""Write captured prompts and replies as the GenAI conventions' messages: roles, each with typed parts."""

from __future__ import annotations

import json
from typing import Any

_ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "developer": "system"}
_TEXT = ("text", "input_text", "output_text")
_TOOL_CALLS = ("tool_use", "function_call", "tool_call")
_TOOL_RESULTS = ("tool_result", "function_call_output")
_MODALITIES = {"image": "image", "image_url": "image", "input_image": "image", "input_audio": "audio"}


def input_messages(prompt: Any) -> str:
    """Text, or a list of messages in OpenAI's, Anthropic's, Gemini's or Bedrock's form."""
    return _json([_message(item, "user") for item in _listed(prompt)])


def output_messages(completion: Any, finish_reasons: Any) -> str:
    messages = [_message(item, "assistant") for item in _listed(completion)]
    for message, reason in zip(messages, _listed(finish_reasons)):
        message["finish_reason"] = reason
    return _json(messages)


def instructions(system_prompt: Any) -> str:
    return _json([_part(item) for item in _listed(system_prompt)])


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]


def _fields(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def _message(item: Any, role: str) -> dict[str, Any]:
    get = _fields(item).get
    if type(get("role")) is not str:  # Text, or one of the Responses API's items.
        part = _part(item)
        role = {"tool_call": "assistant", "tool_call_response": "tool"}.get(part["type"], role)
        return {"role": role, "parts": [part]}
    if get("tool_call_id"):
        parts = [{"type": "tool_call_response", "id": get("tool_call_id"), "response": get("content")}]
    else:
        parts = [_part(each) for each in _listed(get("content") or get("parts"))]
        parts += [_part(each) for each in _listed(get("tool_calls"))]
    return {"role": _ROLES.get(item["role"], item["role"]), "parts": parts}


def _part(item: Any) -> dict[str, Any]:
    if type(item) is not dict:
        return {"type": "text", "content": item if type(item) is str else _json(item)}
    get = item.get
    kind = get("type") if type(get("type")) is str else None
    if kind in (None, *_TEXT) and type(get("text")) is str:
        return {"type": "reasoning" if get("thought") else "text", "content": item["text"]}
    if kind == "thinking":
        return {"type": "reasoning", "content": get("thinking")}
    call = get("function") or get("function_call") or get("functionCall") or get("toolUse")
    if call or kind in _TOOL_CALLS:
        call = {**item, **_fields(call)}
        arguments = _first(call, "arguments", "input", "args")
        return {"type": "tool_call", "id": _id(call), "name": call.get("name"), "arguments": arguments}
    result = get("function_response") or get("functionResponse") or get("toolResult")
    if result or kind in _TOOL_RESULTS:
        result = {**item, **_fields(result)}
        response = _first(result, "content", "output", "response")
        return {"type": "tool_call_response", "id": _id(result), "response": response}
    if kind in _MODALITIES and (media := _media(item)):
        return {**media, "modality": _MODALITIES[kind]}
    # The conventions allow parts of any other type.
    return item if kind else {"type": "text", "content": _json(item)}


def _media(item: dict[str, Any]) -> dict[str, Any] | None:
    source = _first(item, "image_url", "source", "input_audio")
    url = source if type(source) is str else _fields(source).get("url")
    if type(url) is str and url.startswith("data:"):
        heading, _, data = url.removeprefix("data:").partition(",")
        return {"type": "blob", "mime_type": heading.partition(";")[0], "content": data}
    if url:
        return {"type": "uri", "uri": url}
    if "data" in _fields(source):
        return {"type": "blob", "mime_type": source.get("media_type"), "content": source["data"]}
    return None


def _id(part: dict[str, Any]) -> Any:
    return _first(part, "call_id", "tool_use_id", "toolUseId", "id")


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if name in fields), None)
