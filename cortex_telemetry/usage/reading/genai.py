"""The attribute names of GenAI spans, and the usage that such a span reports.

No convention is stable, and each library has its own. ``NAMES`` is the one table of them: the bridge reads
other libraries' spans with it, and OTLP export writes the current conventions from it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from ...records import Tokens, as_count
from ..prices.names import provider_key
from .bodies import Reading
from .fields import text

# By the attribute's name on our own spans. OpenTelemetry's current name comes first, where there is one.
# Then come its older names, and those of OpenInference (llm.*), OpenLLMetry and pydantic-ai (*.details.*).
_NAMES = {
    "operation": "gen_ai.operation.name openinference.span.kind traceloop.span.kind llm.request.type",
    "provider": "gen_ai.provider.name gen_ai.system llm.provider llm.system",
    "model": "gen_ai.request.model llm.request.model_name",
    "response_model": "gen_ai.response.model llm.response.model_name llm.model_name embedding.model_name",
    "response_id": "gen_ai.response.id",
    "provider_request_id": "anthropic.request.id",
    "service_tier": (
        "openai.response.service_tier gen_ai.openai.response.service_tier anthropic.response.service_tier"
    ),
    "requested_tier": "openai.request.service_tier gen_ai.openai.request.service_tier",
    "request": "llm.invocation_parameters embedding.invocation_parameters",  # JSON
    "streamed": "gen_ai.request.stream gen_ai.is_streaming llm.is_streaming",
    "time_to_first_token": "gen_ai.response.time_to_first_chunk",  # seconds
    "finish_reasons": (
        "gen_ai.response.finish_reasons gen_ai.response.finish_reason gen_ai.completion.0.finish_reason "
        "llm.finish_reason"
    ),
    "cache_hit": "litellm.cache_hit",
    "litellm_usage": "metadata.usage_object",  # the repr of a dict
    "session_id": (
        "gen_ai.conversation.id session.id traceloop.association.properties.session_id "
        "traceloop.association.properties.thread_id"
    ),
    "agent": "gen_ai.agent.name agent.name traceloop.entity.name",
    "tool_name": "gen_ai.tool.name tool.name traceloop.entity.name",
    "workflow": "gen_ai.workflow.name",
    "data_source": "gen_ai.data_source.id",
    "method": "mcp.method.name",
    "prompt": "gen_ai.input.messages",
    "system_prompt": "gen_ai.system_instructions",
    "completion": "gen_ai.output.messages",
    "arguments": "gen_ai.tool.call.arguments",
    "result": "gen_ai.tool.call.result",
    "score_name": "gen_ai.evaluation.name",
    "score_value": "gen_ai.evaluation.score.value",
    "score_label": "gen_ai.evaluation.score.label",
    "score_comment": "gen_ai.evaluation.explanation",
    "tokens_total": "gen_ai.usage.total_tokens llm.token_count.total llm.usage.total_tokens",
    "tokens_in": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt",
    "tokens_out": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens llm.token_count.completion",
    "tokens_cache_read": (
        "gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens "
        "gen_ai.usage.details.cache_read_tokens llm.token_count.prompt_details.cache_read"
    ),
    "tokens_cache_write": (
        "gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens "
        "gen_ai.usage.cache_creation_input_tokens gen_ai.usage.details.cache_write_tokens "
        "llm.token_count.prompt_details.cache_write"
    ),
    "tokens_cache_write_1h": "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
    "tokens_reasoning": (
        "gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens llm.usage.reasoning_tokens "
        "gen_ai.usage.details.reasoning_tokens llm.token_count.completion_details.reasoning"
    ),
    "tokens_input_audio": (
        "gen_ai.usage.audio.input_tokens gen_ai.usage.details.input_audio_tokens "
        "llm.token_count.prompt_details.audio"
    ),
    "tokens_cache_read_audio": (
        "gen_ai.usage.audio.cache_read.input_tokens gen_ai.usage.details.cache_audio_read_tokens"
    ),
    "tokens_output_audio": (
        "gen_ai.usage.audio.output_tokens gen_ai.usage.details.output_audio_tokens "
        "llm.token_count.completion_details.audio"
    ),
    "tokens_input_image": "gen_ai.usage.image.input_tokens llm.token_count.prompt_details.image",
    "tokens_cache_read_image": "gen_ai.usage.image.cache_read.input_tokens",
    "tokens_output_image": "gen_ai.usage.image.output_tokens llm.token_count.completion_details.image",
    "tokens_web_searches": "gen_ai.usage.details.web_search_requests",
    # Anthropic's SDK leaves these out of the totals, though they are charged.
    "compaction_in": "anthropic.usage.compaction.input_tokens",
    "compaction_out": "anthropic.usage.compaction.output_tokens",
    "choice_count": "gen_ai.request.choice.count",
}
_SAME_NAME = (
    "temperature top_p top_k max_tokens seed frequency_penalty presence_penalty stop_sequences".split()
)
REQUEST_PARAMETERS = (*_SAME_NAME, "choice_count")
NAMES = {
    **{ours: tuple(theirs.split()) for ours, theirs in _NAMES.items()},
    **{name: (f"gen_ai.request.{name}",) for name in _SAME_NAME},
}
# The attributes that a bridged span must keep until it ends. The others are content, or are only written.
READ_KEYS = frozenset(
    key
    for ours, theirs in NAMES.items()
    if ours not in ("prompt", "system_prompt", "completion", "arguments", "result", *REQUEST_PARAMETERS)
    for key in theirs
)
_COUNTS = {key: field for field in Tokens._fields for key in NAMES.get(f"tokens_{field}", ())}

# A model call's operation as a usage event has it, by the libraries' words for it.
_MODEL_OPERATIONS = {
    **dict.fromkeys("chat generate_content text_completion completion responses llm".split(), "chat"),
    **dict.fromkeys("acompletion atext_completion aresponses anthropic_messages".split(), "chat"),  # LiteLLM
    **dict.fromkeys("embeddings embedding aembedding".split(), "embeddings"),
    **dict.fromkeys("image_generation aimage_generation".split(), "image"),
    **dict.fromkeys("transcription atranscription speech aspeech".split(), "audio"),
}
_ROLES = {
    **dict.fromkeys(_MODEL_OPERATIONS, "call"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("invoke_workflow", "workflow", "chain"), "workflow"),
    **dict.fromkeys(("retrieval", "retriever"), "retrieval"),
    **dict.fromkeys(("create_agent", "execute_task", "task"), None),
}
# The providers that the conventions spell differently, by the name given or else by the price table's id.
_PROVIDERS = {
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "vertex_ai": "gcp.vertex_ai",
    "google": "gcp.gen_ai",
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
# Where a reply has no id, LangChain and LiteLLM make one up. It would tell one request from itself.
_INVENTED_ID = re.compile("(?:lc_run|run|chatcmpl)--?[0-9a-f]{8}-[0-9a-f]{4}-")
# For these models' InvokeModel, botocore's instrumentation divides the length of the text by six.
_ESTIMATED_BY_BOTOCORE = ("cohere.command", "mistral")


def provider_name(provider: str) -> str:
    """A provider as OpenTelemetry spells it."""
    if provider.startswith(("gcp.", "azure.")):
        return provider
    return _PROVIDERS.get(provider) or _PROVIDERS.get(provider_key(provider), provider)


def fact(attributes: Mapping[str, Any], name: str) -> Any:
    """The value that a span has under any name for our attribute ``name``, or None."""
    for key in NAMES[name]:
        if (value := attributes.get(key)) is not None and not (type(value) is str and not value):
            return value
    return None


def role_of(attributes: Mapping[str, Any]) -> str | None:
    """``call`` for one request to a model; ``tool``, ``agent``, ``workflow`` or ``retrieval``; or None."""
    operation = _operation(attributes)
    if operation in _ROLES:
        return _ROLES[operation]
    if fact(attributes, "model") is None and fact(attributes, "response_model") is None:
        return None
    # Older instrumentation names no operation. Nor does a request that only counts tokens, and is free.
    is_call = any(fact(attributes, name) is not None for name in ("tokens_in", "tokens_out", "tokens_total"))
    is_call = is_call or (not operation and "gen_ai.system" in attributes)
    # An agent's span may carry usage too, but as a sum.
    is_sum = not operation and any("agent" in key and "user_agent" not in key for key in map(str, attributes))
    return "call" if is_call and not is_sum else None


def operation_of(attributes: Mapping[str, Any]) -> str | None:
    """A model call's operation, as a usage event has it."""
    return _MODEL_OPERATIONS.get(_operation(attributes))


def request_of(attributes: Mapping[str, Any]) -> tuple[str | None, str | None, bool]:
    """The model and the service tier that a call asked for, and whether it asked for a stream."""
    try:
        get = json.loads(fact(attributes, "request") or "{}").get
    except (TypeError, ValueError, AttributeError, RecursionError):
        get = {}.get
    streamed = fact(attributes, "streamed") or get("stream")
    return (
        text(fact(attributes, "model") or get("model") or get("model_name")),
        text(fact(attributes, "requested_tier") or get("service_tier")),
        streamed is True or streamed == "True" or fact(attributes, "time_to_first_token") is not None,
    )


def read_span(attributes: Mapping[str, Any]) -> Reading:
    """The usage on a model call's span. If it cannot be read, the reading has no tokens."""
    operation = operation_of(attributes) or "chat"
    tokens, reasons = _tokens(attributes), fact(attributes, "finish_reasons")
    if not isinstance(reasons, (list, tuple)):  # One reason, or a list as JSON.
        reasons = re.findall(r"[\w-]+", text(reasons) or "")
    response_id = text(fact(attributes, "response_id"))
    return Reading(
        tokens=tokens,
        model=text(fact(attributes, "response_model")),
        service_tier=text(fact(attributes, "service_tier")),
        response_id=None if _INVENTED_ID.match(response_id or "") else response_id,
        provider_request_id=text(fact(attributes, "provider_request_id")),
        operation=operation,
        finish_reasons=tuple(filter(None, map(text, reasons))),
        truncated=tokens is not None and operation == "chat" and _lacks_a_total(attributes, tokens),
    )


def _operation(attributes: Mapping[str, Any]) -> str:
    return (text(fact(attributes, "operation")) or "").lower()


def _lacks_a_total(attributes: Mapping[str, Any], tokens: Tokens) -> bool:
    """Some libraries leave out a count of zero, so a reply that says why it finished needs no output."""
    if fact(attributes, "tokens_in") is None and not tokens.input:
        return True
    return fact(attributes, "tokens_out") is None and not fact(attributes, "finish_reasons")


def _tokens(attributes: Mapping[str, Any]) -> Tokens | None:
    totals = fact(attributes, "tokens_in"), fact(attributes, "tokens_out")
    sent, made = (0 if total is None else as_count(total) for total in totals)
    if totals == (None, None) or sent is None or made is None:
        return None
    by_botocore = (
        "botocore" in str(attributes.get("otel.scope.name")) or attributes.get("rpc.system") == "aws-api"
    )
    if by_botocore and str(attributes.get("rpc.method")).startswith("InvokeModel"):
        model = str(fact(attributes, "model"))
        if any(family in model for family in _ESTIMATED_BY_BOTOCORE):
            return None
    # LiteLLM has the cached count only here. It counts a stream that had no usage itself, with no details.
    litellm = str(fact(attributes, "litellm_usage") or "")
    if "'prompt_tokens_details': None" in litellm and request_of(attributes)[2]:
        return None

    def count(name: str) -> int:
        return as_count(fact(attributes, name) or 0) or 0

    parts = dict.fromkeys(("cache_read", "cache_write", "reasoning"), 0)
    for field, name in (("cache_read", "cached_tokens"), ("cache_write", "cache_creation_input_tokens")):
        if litellm and (found := re.search(rf"'{name}': (\d{{1,12}})\b", litellm)):
            parts[field] = int(found[1])
    parts.update(
        {_COUNTS[key]: count(f"tokens_{_COUNTS[key]}") for key in _COUNTS.keys() & attributes.keys()}
    )
    # The conventions' totals hold every part. Some libraries pass on a provider's totals, which do not.
    cached, missing = parts["cache_read"] + parts["cache_write"], count("tokens_total") - sent - made
    if by_botocore or cached > sent or cached == missing:
        sent += cached
    elif parts["reasoning"] == missing:
        made += missing
    return Tokens(sent + count("compaction_in"), made + count("compaction_out"))._replace(**parts)  # type: ignore[arg-type]
