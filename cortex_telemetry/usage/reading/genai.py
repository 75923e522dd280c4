"""The attribute names of GenAI spans, and the usage that such a span reports.

No convention is stable, and each library has its own. ``NAMES`` is the one table of them: the bridge reads
other libraries' spans with it, and OTLP export writes the current conventions from it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...records import Tokens, as_count
from ..prices.names import provider_key
from .bodies import Reading
from .fields import text

Facts = dict[str, Any]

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
    "older_provider": "gen_ai.system",
    "library": "otel.scope.name",
    "rpc_system": "rpc.system",
    "rpc_method": "rpc.method",
    "http_status": "http.response.status_code http.status_code",
    "earlier_try": "pydantic_ai.model_request.attempt",
    "cache_hit": "litellm.cache_hit",
    "litellm_usage": "metadata.usage_object",  # the repr of a dict
    "session_id": (
        "gen_ai.conversation.id session.id traceloop.association.properties.session_id "
        "traceloop.association.properties.thread_id"
    ),
    "agent": "gen_ai.agent.name agent.name agent_name traceloop.entity.name gen_ai.agent.id",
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
# Content and request parameters are only written. Of two names for one fact, the higher rank wins.
_UNREAD = ("prompt", "system_prompt", "completion", "arguments", "result", *REQUEST_PARAMETERS)
_READ = [
    (key, -place, ours) for ours in NAMES if ours not in _UNREAD for place, key in enumerate(NAMES[ours])
]
_RANKS = {key: rank for key, rank, _ in _READ}
_FACTS = {key: [ours for each, _, ours in _READ if each == key] for key in _RANKS}
READ_KEYS = frozenset(_FACTS)
_PARTS = {f"tokens_{field}": field for field in Tokens._fields}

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


def facts_of(attributes: Mapping[str, Any]) -> Facts:
    """A span's attributes under our names, which is how the functions below take them."""
    facts = {}
    for key in sorted(READ_KEYS.intersection(attributes), key=_RANKS.__getitem__):
        value = attributes[key]
        if value is not None and (type(value) is not str or value):
            for ours in _FACTS[key]:
                facts[ours] = value
    if "operation" in facts:
        facts["operation"] = (text(facts["operation"]) or "").lower()
    return facts


def role_of(facts: Facts) -> str | None:
    """``call`` for one request to a model; ``tool``, ``agent``, ``workflow`` or ``retrieval``; or None."""
    operation = facts.get("operation")
    if operation in _ROLES:
        return _ROLES[operation]
    if "model" not in facts and "response_model" not in facts:
        return None
    has_counts = "tokens_in" in facts or "tokens_out" in facts or "tokens_total" in facts
    if operation:
        return "call" if has_counts else None
    # Older instrumentation names no operation. Nor does a request that only counts tokens, and is free.
    # An agent's span may carry usage too, but as a sum.
    return "call" if (has_counts or "older_provider" in facts) and "agent" not in facts else None


def request_of(facts: Facts) -> tuple[dict[str, str], bool]:
    """A model call's provider, model, service tier and operation, where known, and whether it is a stream."""
    get, sent = facts.get, {}
    if "request" in facts:
        with suppress(TypeError, ValueError, RecursionError):
            sent = dict(json.loads(facts["request"]))
    named = (
        ("provider", get("provider")),
        ("model", get("model") or sent.get("model") or sent.get("model_name")),
        ("service_tier", get("requested_tier") or sent.get("service_tier")),
        ("operation", _MODEL_OPERATIONS.get(get("operation", ""))),
    )
    streamed = get("streamed") or sent.get("stream")
    values = {name: value for name, given in named if given and (value := text(given))}
    return values, streamed is True or streamed == "True" or "time_to_first_token" in facts


def read_usage(facts: Facts) -> Reading:
    """The usage on a model call's span. If it cannot be read, the reading has no tokens."""
    get, tokens = facts.get, _tokens(facts)
    operation, response_id = _MODEL_OPERATIONS.get(get("operation", ""), "chat"), text(get("response_id"))
    reasons = get("finish_reasons", ())
    if not isinstance(reasons, (list, tuple)):  # One reason, or a list as JSON.
        reasons = re.findall(r"[\w-]+", text(reasons) or "")
    # Some libraries leave out a count of zero, so a reply that says why it finished needs no output.
    lacks_a_total = tokens is not None and not (
        ("tokens_in" in facts or tokens.input) and ("tokens_out" in facts or reasons)
    )
    return Reading(
        tokens,
        text(get("response_model")),
        text(get("service_tier")),
        None if response_id and _INVENTED_ID.match(response_id) else response_id,
        text(get("provider_request_id")),
        operation,
        truncated=lacks_a_total and operation == "chat",
        finish_reasons=tuple(filter(None, map(text, reasons))),
    )


def _tokens(facts: Facts) -> Tokens | None:
    get = facts.get
    sent, made = as_count(get("tokens_in", 0)), as_count(get("tokens_out", 0))
    if sent is None or made is None or ("tokens_in" not in facts and "tokens_out" not in facts):
        return None
    by_botocore = get("rpc_system") == "aws-api" or "botocore" in str(get("library"))
    is_invoke = by_botocore and str(get("rpc_method")).startswith("InvokeModel")
    if is_invoke and any(family in str(get("model")) for family in _ESTIMATED_BY_BOTOCORE):
        return None
    parts: dict[str, Any] = {_PARTS[name]: as_count(facts[name]) or 0 for name in facts if name in _PARTS}
    if "litellm_usage" in facts:
        litellm = str(facts["litellm_usage"])
        # LiteLLM estimates a stream that had no usage, and its estimate has no details.
        if "'prompt_tokens_details': None" in litellm and request_of(facts)[1]:
            return None
        for field, name in (("cache_read", "cached_tokens"), ("cache_write", "cache_creation_input_tokens")):
            if found := re.search(rf"'{name}': (\d{{1,12}})\b", litellm):
                parts.setdefault(field, int(found[1]))
    # The conventions' totals hold every part. Some libraries pass on a provider's totals, which do not.
    if parts:
        cached = parts.get("cache_read", 0) + parts.get("cache_write", 0)
        missing = (as_count(get("tokens_total", 0)) or 0) - sent - made
        if by_botocore or cached > sent or cached == missing:
            sent += cached
        elif parts.get("reasoning") == missing:
            made += missing
    if "compaction_in" in facts or "compaction_out" in facts:
        sent += as_count(get("compaction_in")) or 0
        made += as_count(get("compaction_out")) or 0
    return Tokens(sent, made, **parts)
