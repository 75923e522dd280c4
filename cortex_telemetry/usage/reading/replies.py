"""Read the usage in a reply or a stream, by its shape and not by the provider's name.

Nothing here raises. What cannot be read gives a ``Reading`` without tokens.
"""

from __future__ import annotations

from decimal import Decimal
from typing import Any, NamedTuple

from ... import health
from ...records import Tokens, as_count
from ..prices.names import STANDARD
from . import providers
from .fields import MAX_TEXT, Fields, UnreadableCount, fields_of, text


class Reading(NamedTuple):
    """What a reply says about itself. Whatever it does not say is None."""

    tokens: Tokens | None = None
    model: str | None = None
    service_tier: str | None = None
    response_id: str | None = None
    provider_request_id: str | None = None
    operation: str | None = None  # chat or embeddings
    failed: bool = False  # the stream held an error event
    truncated: bool = False  # the stream gave opening counts, and not yet the closing ones
    finish_reasons: tuple[str, ...] = ()  # in the provider's own words
    unknown_counts: tuple[tuple[str, int], ...] = ()
    charged_usd: Decimal | None = None
    pending: bool = False  # the work goes on at the provider, and a later reply with this id has its usage


_NO_COUNTS = (None, None)
_PLAIN_TIERS = ("default", "standard")
_ANYWHERE = ("global", "not_available", "")


def read_response(response: object) -> Reading:
    """The usage in an SDK's response object, a decoded JSON body, or an HTTP response that holds one."""
    try:
        if type(response) is dict:
            return _read(response)
        fields = fields_of(response)
        reading = _read(fields)
        return reading if reading.tokens else _read_http(fields) or reading
    except Exception as error:
        _report(error)
        return Reading()


def _report(error: Exception) -> None:
    health.fail("usage", "unreadable_reply", f"Could not read a reply's usage: {type(error).__name__}.")


def _read_http(response: Fields) -> Reading | None:
    """An SDK's raw response, or one of httpx or requests. A body that is still on the wire is left there."""
    raw = response.get("http_response")
    http = response if raw is None else fields_of(raw)
    content = http.get("_content")
    if type(content) is not bytes:
        return None
    import json

    headers = fields_of(http.get("headers"))
    request_id = text(headers.get("x-request-id") or headers.get("request-id"))
    return _read(fields_of(json.loads(content)))._replace(provider_request_id=request_id)


def _read(body: Fields) -> Reading:
    # This runs on every model call, so it skips each helper that the value plainly does not need.
    get = body.get
    usage = get("usage")
    if type(usage) is not dict:
        usage = fields_of(usage)
    model, response_id = get("model"), get("id")
    tier = get("service_tier") or usage.get("service_tier")
    try:
        counted = _read_usage(body, usage)
        if counted is None:
            for gemini in providers.GEMINI_SPELLINGS:
                if get(gemini.usage) is not None or get(gemini.model) is not None:
                    usage = fields_of(get(gemini.usage))
                    model, response_id = get(gemini.model), get(gemini.response_id)
                    tier = usage.get(gemini.service_tier) or usage.get(gemini.traffic_type)
                    counted = gemini.read(body, usage)
                    break
            counted = counted or _read_top_level(body)
    except UnreadableCount:
        health.drop("token_count", "unreadable", detail="A reply's input or output total is no count.")
        counted = None
    tokens, operation = counted or _NO_COUNTS
    if usage.get("speed") == "fast":
        tier = "fast"
    elif tier is None and (bedrock_tier := get("serviceTier")):
        tier = fields_of(bedrock_tier).get("type")
    if tier is not None and (type(tier) is not str or tier not in _PLAIN_TIERS):
        tier = text(tier)
        tier = tier and tier.lower().removeprefix("on_demand_")
    region = usage.get("inference_geo")
    if type(region) is str and region not in _ANYWHERE:  # Anthropic charges more for one region.
        tier = text(f"{tier or STANDARD}-{region}")
    if type(model) is not str or not 0 < len(model) <= MAX_TEXT:
        model = text(model or fields_of(get("proto")).get("model"))  # xAI's SDK wraps a protobuf message
    request_id = get("_request_id")
    if request_id is None and (get("x_groq") or get("ResponseMetadata")):
        request_id = fields_of(get("x_groq")).get("id") or fields_of(get("ResponseMetadata")).get("RequestId")
    if request_id is not None:
        request_id = text(request_id)
    return tuple.__new__(
        Reading,
        (tokens, model, tier, text(response_id), request_id, operation, False, False, (), (), None, False),
    )


def _has(usage: Fields, name: str) -> bool:
    """Whether this is a count. A mock has every attribute, so being there is not enough."""
    value = usage.get(name)
    return value is not None and (type(value) is int or as_count(value) is not None)


def _read_usage(body: Fields, usage: Fields) -> tuple[Tokens, str] | None:
    prompt = usage.get("prompt_tokens")
    if type(prompt) is int or (prompt is not None and _has(usage, "prompt_tokens")):
        return providers.openai_chat(body, usage)
    if _has(usage, "input_tokens") or _has(usage, "output_tokens"):
        # The two shapes share these names, but only Anthropic's input leaves out the cache.
        details = usage.get("input_tokens_details") or usage.get("input_token_details")
        if details or usage.get("total_tokens"):
            names_cache = _has(usage, "cache_read_input_tokens") or _has(usage, "cache_creation_input_tokens")
            if not names_cache or _has(fields_of(details), "cached_tokens"):
                return providers.openai_responses(body, usage)
        return providers.anthropic(body, usage)
    if _has(usage, "inputTokens"):
        return providers.bedrock(body, usage)
    for holder in (usage, fields_of(body.get("meta"))):
        for name in ("billed_units", "tokens"):
            counts = fields_of(holder.get(name))
            if _has(counts, "input_tokens") or _has(counts, "output_tokens") or _has(counts, "image_tokens"):
                return providers.cohere(counts)
    if _has(usage, "total_tokens") and body.get("object") == "list":  # Voyage and Jina embeddings
        return Tokens(as_count(usage.get("total_tokens")) or 0), providers.EMBEDDINGS
    return None


def _read_top_level(body: Fields) -> tuple[Tokens, str] | None:
    if _has(body, "prompt_eval_count") or _has(body, "eval_count"):
        return providers.ollama(body)
    groq_usage = fields_of(body.get("x_groq")).get("usage")
    if groq_usage is not None:
        return _read_usage(body, fields_of(groq_usage))
    return providers.embeddings_without_usage(body)


# The fields that hold another event or a whole body: in OpenAI's responses and Cohere's v1, Mistral's
# SDK, OpenAI's stream helper and Bedrock's InvokeModel, and xAI's SDK.
_ENVELOPES = ("response", "data", "chunk", "proto")
_ERRORS = (
    "error",
    "internalServerException",
    "modelStreamErrorException",
    "modelTimeoutException",
    "serviceUnavailableException",
    "throttlingException",
    "validationException",
)
# A chunk with none of these fields, and of none of these types, is only content.
_NEWS = ("usage", "x_groq", "usageMetadata", "usage_metadata", "metadata", "done", *_ENVELOPES, *_ERRORS)
_NEWS_UNTIL_NAMED = (*_NEWS, "model", "id", "modelVersion", "model_version")
_NEWS_TYPES = ("error", "message_start", "message_stop", "message-end")
_CLOSING_TYPES = ("message_stop", "message-end", "response.completed", "response.incomplete")
# A chunk of OpenAI's chat has none of these.
_BEYOND_CHAT = frozenset(("type", *_NEWS)) - {"usage"}
_KEPT = frozenset(
    "id model service_tier serviceTier output tool_usage meta done prompt_eval_count eval_count modelVersion "
    "model_version responseId response_id".split()
)
_ANTHROPIC_TOTALS = (
    *("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    *("cache_creation", "output_tokens_details", "server_tool_use", "iterations"),
    *("service_tier", "speed", "inference_geo"),
)
_MAX_DEPTH = 3


class StreamReader:
    """Gather the usage of one stream. Its counts are running totals, and are never added up."""

    __slots__ = ("_body", "_failed", "_named", "_truncated", "finished")

    def __init__(self) -> None:
        # The body that the provider would have sent without streaming, as far as usage goes.
        self._body: dict[str, Any] = {}
        self._named = self._failed = self._truncated = False
        # Whether the provider's closing event has come, after which there is nothing to read.
        self.finished = False

    def feed(self, chunk: Any) -> None:
        try:
            fields = chunk if type(chunk) is dict else fields_of(chunk)
            get = fields.get
            if self._named and get("choices") is not None:  # OpenAI's chat, the commonest by far
                is_news = get("usage") or get("x_groq") or get("error")
            elif type(chunk) is tuple:  # xAI's SDK yields the reply so far, and the chunk
                return self._take(fields_of(chunk[0]), _MAX_DEPTH)
            else:
                names = _NEWS if self._named else _NEWS_UNTIL_NAMED
                is_news = any(map(get, names)) or get("type") in _NEWS_TYPES
            if is_news:
                self._take(fields, _MAX_DEPTH)
        except Exception as error:
            _report(error)

    def reading(self) -> Reading:
        """What the chunks so far have said."""
        reading = read_response(self._body)
        operation = None if reading.tokens is None else providers.CHAT
        if operation == reading.operation and not (self._failed or self._truncated):
            return reading
        return reading._replace(operation=operation, failed=self._failed, truncated=self._truncated)

    def _take(self, fields: Fields, depth: int) -> None:
        get, body = fields.get, self._body
        for name in _KEPT.intersection(fields) if type(fields) is dict else _KEPT:
            if value := get(name):
                body[name] = value
        self._named = "model" in body or "modelVersion" in body or "model_version" in body
        if type(fields) is not dict or not _BEYOND_CHAT.isdisjoint(fields):
            self._take_event(fields, depth)
        elif usage := get("usage"):
            self._take_usage(usage, None, get("choices"))

    def _take_event(self, fields: Fields, depth: int) -> None:
        get, body = fields.get, self._body
        kind = get("type")
        groq = fields_of(get("x_groq"))
        if request_id := groq.get("id"):
            body["_request_id"] = request_id
        if kind == "error" or kind == "response.failed" or groq.get("error") or any(map(get, _ERRORS)):
            # Counts from before an error may be running totals. Those that come with it are final.
            self._failed = self._truncated = True
        if usage := get("usage") or groq.get("usage"):
            self._take_usage(usage, kind, get("choices"))
        for gemini in providers.GEMINI_SPELLINGS:
            if usage := get(gemini.usage):
                # Counts can fall or vanish, so the last object stands whole. Vertex AI's first have none.
                if any(map(fields_of(usage).get, gemini.counts)):
                    body[gemini.usage] = usage
                if gemini.search_queries(fields):
                    body["candidates"] = get("candidates")
        if depth:
            for inner in _enclosed(fields, kind):
                self._take(inner, depth - 1)
        if kind == "message_start" or kind == "message_stop":
            self._truncated = kind == "message_start"
        if kind in _CLOSING_TYPES or get("done") is True:
            self.finished = True

    def _take_usage(self, usage: object, kind: object, choices: object) -> None:
        new, earlier = fields_of(usage).get, self._body.get("usage")
        if kind == "message_delta" and earlier is not None:
            old = fields_of(earlier).get
            usage = {name: old(name) if new(name) is None else new(name) for name in _ANTHROPIC_TOTALS}
        elif new("prompt_tokens") == 0 and not new("completion_tokens"):
            return  # a placeholder, which some servers put on every chunk
        self._body["usage"] = usage
        # OpenAI's chat and Bedrock close with an event that holds only the usage.
        self.finished = bool(new("completion_tokens") if choices == [] else new("inputTokens"))
        self._truncated = False


def _enclosed(event: Fields, kind: object) -> list[Fields]:
    """The events and bodies inside ``event`` that may hold usage."""
    if kind == "message_start":  # Anthropic
        return [fields_of(event.get("message"))]
    if kind == "message-end":  # Cohere
        return [fields_of(event.get("delta"))]
    found = [
        _opened(fields_of(inner)) for inner in map(event.get, _ENVELOPES) if inner and type(inner) is not str
    ]
    # Bedrock's usage is under this name, but OpenAI's metadata is the caller's own text.
    metadata = fields_of(event.get("metadata"))
    return [*found, metadata] if _has(fields_of(metadata.get("usage")), "inputTokens") else found


def _opened(envelope: Fields) -> Fields:
    """Bedrock's InvokeModel passes on each of the model's own events as JSON bytes."""
    payload = envelope.get("bytes")
    if type(payload) is not bytes or b'"usage"' not in payload:
        return envelope
    import json

    return fields_of(json.loads(payload))
