"""The ``gen_ai.client.*`` histograms of OpenTelemetry's GenAI conventions.

Only OTLP carries them. They repeat the built-in metrics, so they are in no registry, and are recorded only
once OTLP exports metrics.
"""

from __future__ import annotations

from ...metrics.instruments import Histogram, exponential_buckets
from ...records import Tokens
from ...usage.reading import genai

_CALL = [genai.NAMES[fact][0] for fact in ("operation", "provider", "model", "response_model")]
_SECONDS = exponential_buckets(0.01, 2, 14)


def _histogram(name: str, text: str, labels: list[str], buckets: list[float]) -> Histogram:
    return Histogram(f"gen_ai.client.{name}", text, [*_CALL, *labels], registry=None, buckets=buckets)


_DURATION = _histogram("operation.duration", "Duration of model calls.", ["error.type"], _SECONDS)
_FIRST_CHUNK = _histogram("operation.time_to_first_chunk", "Wait for a stream's first chunk.", [], _SECONDS)
_TOKENS = _histogram(
    "token.usage", "Tokens of each call.", ["gen_ai.token.type"], exponential_buckets(1, 4, 14)
)
LATENCIES = (_DURATION, _FIRST_CHUNK)
HISTOGRAMS = (*LATENCIES, _TOKENS)
UNITS = {family._name: "s" if family in LATENCIES else "{token}" for family in HISTOGRAMS}


def record(
    operation: str,
    provider: str,
    model: str,
    response_model: str | None,
    error_type: str | None,
    seconds: float | None,
    first_chunk_seconds: float | None,
    tokens: Tokens | None,
) -> None:
    """A label that is empty is left out on the wire."""
    call = operation, genai.provider_name(provider), model, response_model or ""
    if seconds is not None:
        _DURATION.labels(*call, error_type or "").observe(seconds)
    if first_chunk_seconds is not None:
        _FIRST_CHUNK.labels(*call).observe(first_chunk_seconds)
    if tokens is not None:
        _TOKENS.labels(*call, "input").observe(tokens.input)
        if operation != "embeddings":
            _TOKENS.labels(*call, "output").observe(tokens.output)
