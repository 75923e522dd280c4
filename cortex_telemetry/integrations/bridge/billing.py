"""Read a model call from a span's GenAI attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...agent.requests import ForeignCall
from ...records import Tokens
from ...usage.readers import Reading

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion", "embeddings")
# By our field, the attributes that give it: the conventions' current name, then older and libraries' own.
_COUNTS = {
    "input": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
    "output": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    "cache_read": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
    ),
    "cache_write": (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
    ),
    "cache_write_1h": ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens",),
    "reasoning": ("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.details.reasoning_tokens"),
    "input_audio": ("gen_ai.usage.details.input_audio_tokens",),
    "cache_read_audio": ("gen_ai.usage.details.cache_audio_read_tokens",),
    "output_audio": ("gen_ai.usage.details.output_audio_tokens",),
}
_TIERS = (
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "anthropic.response.service_tier",
)


def is_model_call(attributes: Mapping[str, Any]) -> bool:
    """Whether a span is one request to a model. An agent's span may carry usage too, but as a sum."""
    operation = attributes.get("gen_ai.operation.name")
    if operation is None:  # Instrumentation from before the conventions had operations.
        return "gen_ai.request.model" in attributes and not any(
            "agent" in key for key in map(str, attributes)
        )
    return operation in _MODEL_OPERATIONS


def settle(call: ForeignCall, attributes: Mapping[str, Any], error: BaseException | bool | None) -> None:
    def text(*keys: str) -> str | None:
        return next((attributes[key] for key in keys if isinstance(attributes.get(key), str)), None)

    if not is_model_call(attributes):  # Its operation came late, and is an agent's.
        return
    reading = Reading(
        tokens=_tokens(attributes),
        model=text("gen_ai.response.model"),
        service_tier=text(*_TIERS),
        response_id=text("gen_ai.response.id"),
        provider_request_id=text("anthropic.request.id"),
        operation="embeddings" if text("gen_ai.operation.name") == "embeddings" else "chat",
    )
    call.settle(
        text("gen_ai.provider.name", "gen_ai.system") or "unknown",
        text("gen_ai.request.model", "gen_ai.response.model") or "unknown",
        reading,
        error=error,
        streamed=attributes.get("gen_ai.request.stream") is True
        or "gen_ai.response.time_to_first_chunk" in attributes,
    )


def _tokens(attributes: Mapping[str, Any]) -> Tokens | None:
    counts: dict[str, Any] = {}
    for field, keys in _COUNTS.items():
        for key in keys:
            count: Any = attributes.get(key)
            if type(count) in (int, float) and 0 <= count < 2**53:
                counts.setdefault(field, int(count))
    return Tokens(**counts) if "input" in counts or "output" in counts else None
