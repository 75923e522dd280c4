"""Read a model call from a span's GenAI attributes, and bill it unless another layer does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...agent.llm_call import LlmCall
from ...agent.requests import ForeignCall
from ...context.stacks import FRAME
from ...records import Tokens, as_count
from ...redaction import exceptions
from ...tracing.span import Span
from ...usage.reading.replies import Reading

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion", "embeddings")
# Our field for each count. Of two names for one field, the later wins.
_COUNTS = {
    "gen_ai.usage.prompt_tokens": "input",
    "gen_ai.usage.input_tokens": "input",
    "gen_ai.usage.completion_tokens": "output",
    "gen_ai.usage.output_tokens": "output",
    "gen_ai.usage.details.cache_read_tokens": "cache_read",
    "gen_ai.usage.cache_read_input_tokens": "cache_read",
    "gen_ai.usage.cache_read.input_tokens": "cache_read",
    "gen_ai.usage.details.cache_write_tokens": "cache_write",
    "gen_ai.usage.cache_creation_input_tokens": "cache_write",
    "gen_ai.usage.cache_write.input_tokens": "cache_write",
    "gen_ai.usage.cache_creation.input_tokens": "cache_write",
    "anthropic.usage.cache_creation.ephemeral_1h_input_tokens": "cache_write_1h",
    "gen_ai.usage.details.reasoning_tokens": "reasoning",
    "gen_ai.usage.reasoning.output_tokens": "reasoning",
    "gen_ai.usage.details.input_audio_tokens": "input_audio",
    "gen_ai.usage.details.cache_audio_read_tokens": "cache_read_audio",
    "gen_ai.usage.details.output_audio_tokens": "output_audio",
}
# Anthropic's SDK leaves these out of the totals, though they are charged.
_EXTRA_COUNTS = {
    "anthropic.usage.compaction.input_tokens": "input",
    "anthropic.usage.compaction.output_tokens": "output",
}
_TIERS = (
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "anthropic.response.service_tier",
)
# pydantic-ai has one span for all the tries of a request, and it describes the last. After each earlier
# try, it adds a child span with this attribute. If no try succeeds, it raises an error of this name.
_EARLIER_TRY = "pydantic_ai.model_request.attempt"
_EVERY_TRY_FAILED = "FallbackExceptionGroup"


def is_model_call(attributes: Mapping[str, Any]) -> bool:
    """Whether a span is one request to a model. An agent's span may carry usage too, but as a sum."""
    operation = attributes.get("gen_ai.operation.name")
    if operation is not None:
        return operation in _MODEL_OPERATIONS
    # Older instrumentation names no operation. Nor does a request that only counts tokens, and is free.
    return (
        ("gen_ai.request.model" in attributes or "gen_ai.response.model" in attributes)
        and ("gen_ai.system" in attributes or not _COUNTS.keys().isdisjoint(attributes))
        and not any("agent" in key and "user_agent" not in key for key in map(str, attributes))
    )


class UnnamedError(Exception):
    """Stands for the exception behind an error status, where instrumentation gave only the status."""

    status_code: object = None


class BridgedCall(ForeignCall):
    _shortfall: str | None = None

    def __init__(self, span: Span) -> None:
        self._follows_a_request = getattr(FRAME.get(), "inner_readings", None) is not None
        super().__init__(span)

    def finish(self, attributes: Mapping[str, Any], error: BaseException | None) -> None:
        if not is_model_call(attributes) or type(error).__name__ == _EVERY_TRY_FAILED:
            return
        enclosing = self.enclosing_call
        if _EARLIER_TRY in attributes and isinstance(enclosing, BridgedCall):
            if not self._follows_a_request:  # Otherwise a layer nearer the wire has billed this try.
                self._bill(attributes, error)
            enclosing.inner_readings = None
        else:
            self._bill(attributes, error)

    def take(self, reading: Reading, incomplete: str | None = None) -> None:
        super().take(reading)
        self.incomplete = self._shortfall

    def _bill(self, attributes: Mapping[str, Any], error: BaseException | None) -> None:
        counts = _counts(attributes)
        streamed = (
            attributes.get("gen_ai.request.stream") is True
            or "gen_ai.response.time_to_first_chunk" in attributes
        )
        if error is not None and not exceptions.is_failure(error):
            self.outcome, self._shortfall, error = "cancelled", "cancelled", None
        elif streamed and "input" in counts and error is not None:
            self._shortfall = "stream_error"
        elif streamed and "input" in counts and "output" not in counts:
            self.outcome, self._shortfall = "cancelled", "abandoned"
        if "gen_ai.response.finish_reasons" in attributes:  # The reply was whole, whatever came after it.
            self.outcome, self._shortfall = "success", None
        if isinstance(error, UnnamedError):
            error.status_code = attributes.get("http.response.status_code")
        if streamed and self.enclosing_call is None:
            self.enclosing_call = _call_reading_a_stream()
        reading = Reading(
            tokens=Tokens(**counts) if "input" in counts or "output" in counts else None,
            model=_text(attributes, "gen_ai.response.model"),
            service_tier=_text(attributes, *_TIERS),
            response_id=_text(attributes, "gen_ai.response.id"),
            provider_request_id=_text(attributes, "anthropic.request.id"),
            operation="embeddings" if attributes.get("gen_ai.operation.name") == "embeddings" else "chat",
        )
        provider = _text(attributes, "gen_ai.provider.name", "gen_ai.system") or "unknown"
        model = _text(attributes, "gen_ai.request.model") or reading.model or "unknown"
        self.settle(provider, model, reading, error, streamed)
        enclosing = self.enclosing_call
        if enclosing is not None and enclosing.reading is reading and enclosing.watch is None:
            enclosing.incomplete = self._shortfall


def _call_reading_a_stream() -> LlmCall | None:
    """The ``llm_call`` that was handed a stream which began outside it, and has just reached its end."""
    call = FRAME.get()
    return call if isinstance(call, LlmCall) and call.watch is not None and call.watch.pulling else None


def _text(attributes: Mapping[str, Any], *keys: str) -> str | None:
    for key in keys:
        value = attributes.get(key)
        if isinstance(value, str):
            return value
    return None


def _counts(attributes: Mapping[str, Any]) -> dict[str, Any]:
    counts = {}
    for key, field in _COUNTS.items():
        if key in attributes and (count := as_count(attributes[key])) is not None:
            counts[field] = count
    for key, field in _EXTRA_COUNTS.items():
        if key in attributes and field in counts:
            counts[field] += as_count(attributes[key]) or 0
    return counts
