"""Add OpenTelemetry's GenAI and MCP attributes beside our own, when a record is encoded."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import lru_cache
from itertools import compress
from operator import attrgetter
from typing import Any, Optional

from ..context.scopes import flattened
from ..records import Score, SpanRecord, Tokens, UsageEvent, thawed
from ..redaction.messages import as_chat
from ..usage.reading.genai import NAMES, REQUEST_PARAMETERS, provider_name

USAGE_EVENT = "cortex_telemetry.usage"
SCORE_EVENT = "gen_ai.evaluation.result"
_OPERATION = NAMES["operation"][0]

# By our attribute: the conventions' name, and a function of all our attributes that gives its value.
# A plain tuple unpacks several times faster than a named one.
_Names = dict[str, tuple[str, Optional[Callable[[dict[str, Any]], Any]]]]
_provider_name = lru_cache(256)(provider_name)


def _names(*same: str, **renamed: str) -> _Names:
    """``renamed`` gives the key in ``NAMES`` of an attribute that this kind of record calls otherwise."""
    return {ours: (NAMES[key][0], _CONVERTED.get(ours)) for ours, key in (*zip(same, same), *renamed.items())}


def _provider(own: dict[str, Any]) -> str | None:
    return _provider_name(own["provider"]) if type(own["provider"]) is str else None


def _seconds_to_first_token(own: dict[str, Any]) -> float | None:
    milliseconds = own["time_to_first_token_ms"]
    return milliseconds / 1000 if type(milliseconds) in (int, float) else None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _output_messages(own: dict[str, Any]) -> str:
    messages, reasons = as_chat(own["completion"], "assistant"), own.get("finish_reasons")
    for message, reason in zip(messages, reasons if type(reasons) is list else ()):
        message["finish_reason"] = reason
    return _json(messages)


def _instructions(own: dict[str, Any]) -> str:
    return _json([part for message in as_chat(own["system_prompt"], "system") for part in message["parts"]])


_CONVERTED: dict[str, Callable[[dict[str, Any]], Any]] = {
    "provider": _provider,
    "time_to_first_token_ms": _seconds_to_first_token,
    "prompt": lambda own: _json(as_chat(own["prompt"], "user")),
    "system_prompt": _instructions,
    "completion": _output_messages,
}
# Content is large, so it goes only under the conventions' name.
_MOVED = frozenset(("prompt", "system_prompt", "completion", "arguments", "result"))
_RESPONSE = _names(
    *("provider", "session_id", "operation", "streamed", "response_id"),
    *("tokens_in", "tokens_out", "tokens_cache_read", "tokens_cache_write", "tokens_reasoning"),
    *(f"tokens_{part}_{kind}" for part in ("input", "cache_read", "output") for kind in ("audio", "image")),
)
_CALL = _RESPONSE | _names(
    *("model", "response_model", "finish_reasons", "prompt", "system_prompt", "completion"),
    *REQUEST_PARAMETERS,
    time_to_first_token_ms="time_to_first_token",
)
_USAGE = _RESPONSE | _names(requested_model="model", model="response_model")
_MCP = _names("tool_name", "method")
# By the name of our span: its operation, and the names to add. The sums on a turn get no
# gen_ai.usage names, or a backend that adds up a trace would count each call twice.
_SPANS: dict[str, tuple[str | None, _Names]] = {
    "llm_call": ("chat", _CALL),
    "agent_turn": ("invoke_agent", _names("provider", "session_id", "model", "agent")),
    "delegation": ("invoke_agent", _names("agent")),
    "tool_execution": ("execute_tool", _names("tool_name", "arguments", "result")),
    "memory_retrieval": ("retrieval", _names(tier="data_source")),
    "generation": ("invoke_workflow", _names(name="workflow")),
    "mcp_call": (None, _MCP),
}
_SCORE = _names("score_name", "score_value", "score_label", "score_comment")
_PLACED_ELSEWHERE = ("tokens", "context", "time", "trace_id", "span_id", "unknown_counts", "charged_usd")
_USAGE_FIELDS = [name for name in UsageEvent._fields if name not in _PLACED_ELSEWHERE]
_usage_values = attrgetter(*_USAGE_FIELDS)
_PARTS = [f"tokens_{name}" for name in Tokens._fields[2:-1]]


def span_attributes(span: SpanRecord) -> dict[str, Any]:
    if span.name not in _SPANS:
        return span.attributes
    operation, names = _SPANS[span.name]
    if names is _MCP and span.attributes.get("method") == "tools/call":
        operation = "execute_tool"
    return _with_conventions(span.attributes, operation, names)


def usage_attributes(event: UsageEvent) -> dict[str, Any]:
    """A usage event as flat attributes, named as they are on the call's span."""
    attributes = {**flattened(thawed(event.context)), "event.name": USAGE_EVENT}
    for name, value in zip(_USAGE_FIELDS, _usage_values(event)):
        if value is not None:
            attributes[name] = value
    if event.tokens is not None:
        attributes.update(_counts(event.tokens))
    if event.unknown_counts:
        attributes["unknown_counts"] = dict(event.unknown_counts)
    if event.charged_usd is not None:
        attributes["charged_usd"] = f"{event.charged_usd:f}"
    return _with_conventions(attributes, None, _USAGE)


def score_attributes(score: Score) -> dict[str, Any]:
    """A score as the attributes of an evaluation event. A bool is 1 or 0, and also a label."""
    value = score.value
    label = value if isinstance(value, str) else str(value).lower() if type(value) is bool else None
    values = (score.name, None if isinstance(value, str) else float(value), label, score.comment)
    return {
        **flattened(thawed(score.context or {})),
        "event.name": SCORE_EVENT,
        "score_id": score.score_id,
        **{name: each for (name, _), each in zip(_SCORE.values(), values) if each is not None},
    }


def _counts(tokens: Tokens) -> dict[str, Any]:
    counts: dict[str, Any] = {"tokens_in": tokens.input, "tokens_out": tokens.output}
    parts = tokens[2:]
    counts.update(compress(zip(_PARTS, parts), parts))
    if tokens.other_models:
        counts["other_models"] = {model: _counts(part) for model, part in tokens.other_models}
    return counts


def _with_conventions(own: dict[str, Any], operation: str | None, names: _Names) -> dict[str, Any]:
    written = {_OPERATION: operation, **own}
    for ours, value in own.items():
        if ours in names and value is not None:
            theirs, convert = names[ours]
            if theirs not in own:  # An attribute that the application set itself wins.
                written[theirs] = convert(own) if convert else value
                if ours in _MOVED:
                    del written[ours]
    return written
