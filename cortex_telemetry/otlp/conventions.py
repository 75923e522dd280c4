"""Add OpenTelemetry's GenAI and MCP attributes beside our own, when a record is encoded.

Those conventions are not stable, so every one of their names is in this file's table.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import Any, Optional

from ..context.scopes import flattened
from ..records import SpanRecord, Tokens, UsageEvent, thawed

USAGE_EVENT = "cortex_telemetry.usage"

# Only the providers that the conventions spell differently.
_PROVIDERS = {
    "google": "gcp.gen_ai",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "vertex_ai": "gcp.vertex_ai",
    "aws": "aws.bedrock",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_OPERATION = "gen_ai.operation.name"


# A plain tuple, which unpacks several times faster than a named one.
_Name = tuple[str, str, Optional[Callable[[Any], Any]]]


def _name(theirs: str, ours: str, convert: Callable[[Any], Any] | None = None) -> _Name:
    return theirs, ours, convert


def _provider(name: Any) -> Any:
    return _PROVIDERS.get(name, name) if type(name) is str else None


def _seconds(milliseconds: Any) -> float | None:
    return milliseconds / 1000 if type(milliseconds) in (int, float) else None


def _messages(role: str, content: Any) -> str:
    """Text, or a provider's list of messages, as the conventions' JSON of roles and parts."""
    messages = []
    for item in content if type(content) is list else [content]:
        message = item if type(item) is dict else {}
        body = message.get("content") or item
        text = body if type(body) is str else json.dumps(body, ensure_ascii=False)
        messages.append({"role": message.get("role", role), "parts": [{"type": "text", "content": text}]})
    return json.dumps(messages, ensure_ascii=False)


_MODEL = (
    _name("gen_ai.provider.name", "provider", _provider),
    _name("gen_ai.conversation.id", "session_id"),
)
_REQUESTED = _name("gen_ai.request.model", "model")
_RESPONSE = (
    _name(_OPERATION, "operation"),
    _name("gen_ai.request.stream", "streamed"),
    _name("gen_ai.response.id", "response_id"),
    _name("gen_ai.usage.input_tokens", "tokens_in"),
    _name("gen_ai.usage.output_tokens", "tokens_out"),
    _name("gen_ai.usage.cache_read.input_tokens", "tokens_cache_read"),
    _name("gen_ai.usage.cache_creation.input_tokens", "tokens_cache_write"),
    _name("gen_ai.usage.reasoning.output_tokens", "tokens_reasoning"),
)
_CALL = (
    *_MODEL,
    *_RESPONSE,
    _REQUESTED,
    *(_name(f"gen_ai.request.{name}", name) for name in ("max_tokens", "temperature", "top_p", "seed")),
    _name("gen_ai.response.model", "response_model"),
    _name("gen_ai.response.time_to_first_chunk", "time_to_first_token_ms", _seconds),
    _name("gen_ai.input.messages", "prompt", partial(_messages, "user")),
    _name("gen_ai.output.messages", "completion", partial(_messages, "assistant")),
)
_USAGE = (
    *_MODEL,
    *_RESPONSE,
    _name("gen_ai.request.model", "requested_model"),
    _name("gen_ai.response.model", "model"),
)
_TOOL_NAME = _name("gen_ai.tool.name", "tool_name")
_TOOL = (
    _TOOL_NAME,
    _name("gen_ai.tool.call.arguments", "arguments"),
    _name("gen_ai.tool.call.result", "result"),
)
_MCP = (
    _TOOL_NAME,
    _name("mcp.method.name", "method"),
    _name(_OPERATION, "method", lambda method: "execute_tool" if method == "tools/call" else None),
)
# By the name of our span: its operation, and the names to add. The sums on a turn get no
# gen_ai.usage names, or a backend that adds up a trace would count each call twice.
_SPANS: dict[str, tuple[str | None, tuple[_Name, ...]]] = {
    "llm_call": ("chat", _CALL),
    "agent_turn": ("invoke_agent", (*_MODEL, _REQUESTED)),
    "delegation": ("invoke_agent", (_name("gen_ai.agent.name", "agent"),)),
    "tool_execution": ("execute_tool", _TOOL),
    "memory_retrieval": ("retrieval", (_name("gen_ai.data_source.id", "tier"),)),
    "generation": ("invoke_workflow", (_name("gen_ai.workflow.name", "name"),)),
    "mcp_call": (None, _MCP),
}
_PLACED_ELSEWHERE = ("tokens", "context", "time", "trace_id", "span_id")
_USAGE_FIELDS = [name for name in UsageEvent._fields if name not in _PLACED_ELSEWHERE]
_usage_values = attrgetter(*_USAGE_FIELDS)
_PARTS = [f"tokens_{name}" for name in Tokens._fields[2:-1]]


def span_attributes(span: SpanRecord) -> dict[str, Any]:
    if span.name not in _SPANS:
        return span.attributes
    return _with_conventions(span.attributes, *_SPANS[span.name])


def usage_attributes(event: UsageEvent) -> dict[str, Any]:
    """A usage event as flat attributes, named as they are on the call's span."""
    attributes = {**flattened(thawed(event.context)), "event.name": USAGE_EVENT}
    for name, value in zip(_USAGE_FIELDS, _usage_values(event)):
        if value is not None:
            attributes[name] = value
    if event.tokens is not None:
        attributes.update(_counts(event.tokens))
    return _with_conventions(attributes, None, _USAGE)


def _counts(tokens: Tokens) -> dict[str, Any]:
    counts: dict[str, Any] = {"tokens_in": tokens.input, "tokens_out": tokens.output}
    parts = tokens[2:]
    counts.update(compress(zip(_PARTS, parts), parts))
    if tokens.other_models:
        counts["other_models"] = {model: _counts(part) for model, part in tokens.other_models}
    return counts


def _with_conventions(own: dict[str, Any], operation: str | None, names: tuple[_Name, ...]) -> dict[str, Any]:
    added = {_OPERATION: operation}
    for theirs, ours, convert in names:
        if (value := own.get(ours)) is not None:
            added[theirs] = convert(value) if convert else value
    added.update(own)  # What the application set itself wins.
    return added
