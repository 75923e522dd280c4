"""Read one reply's body, by its shape and not by the provider's name."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

from ... import health
from ...records import Tokens, as_count
from ..prices.names import STANDARD
from ..prices.rates import EXACT
from . import anthropic, gemini, openai, other_providers
from .counted import CHAT, EMBEDDINGS, Counted, added, new_tuple
from .fields import MAX_TEXT, Fields, UnreadableCount, each_of, fields_of, has_count, text
from .hosts import billed_tier


class Reading(NamedTuple):
    """The facts that a reply gives about its request. Each that it does not give is None or empty."""

    tokens: Tokens | None = None
    model: str | None = None
    service_tier: str | None = None
    response_id: str | None = None
    provider_request_id: str | None = None
    operation: str | None = None  # as in UsageEvent
    failed: bool = False  # the stream held an error event
    truncated: bool = False  # the stream gave counts, and the provider has not said that it has finished
    finish_reasons: tuple[str, ...] = ()  # in the provider's own words
    unknown_counts: tuple[tuple[str, int], ...] = ()
    charged_usd: Decimal | None = None
    pending: bool = False  # the work goes on at the provider, and a later reply with this id has its usage
    refused: bool = False  # a batch line or a job that failed, and costs nothing
    # For a result that can be fetched again: what tells it from others of its response id.
    result_id: str | None = None


_NOT_COUNTED = (None, None, (), None)
_PLAIN_TIERS = ("default", "standard")
_ANYWHERE = ("global", "not_available", "")
_UNFINISHED = ("queued", "in_progress", "validating", "finalizing", "cancelling", "running", "rescheduling")
# By a body's "object" or "type": the operation of those that are no single model request.
_OPERATIONS = {
    "batch": "batch",
    "video": "video",
    **dict.fromkeys(("thread.run", "agent.session", "agent.session.turn", "session"), "agent"),
}


def report_unreadable(error: Exception) -> None:
    health.fail("usage", "unreadable_reply", f"Could not read a reply's usage: {type(error).__name__}.")


def read_body(body: Fields, depth: int = 2) -> Reading:
    """``depth`` is how many envelopes, such as a batch line or an event, may lie around the body."""
    # This runs on every model call, so it skips each helper that the value plainly does not need.
    get = body.get
    usage = get("usage")
    if type(usage) is not dict:
        usage = fields_of(usage)
    try:
        found = _count(body, usage) if usage else None
        if found is None:
            if reading := _read_other_shapes(body, usage, depth):
                return reading
            found = (
                other_providers.read_top_level(body)
                or gemini.read_vertex_embeddings(body)
                or other_providers.read_cohere(body, usage)
                or other_providers.read_without_tokens(body, usage)
                or (openai.read_video(body) if get("object") == "video" else None)
            )
    except UnreadableCount:
        health.drop("token_count", "unreadable", detail="A reply's input or output total is no count.")
        found = None
    tokens, operation, unknown, charge = found or _NOT_COUNTED

    model, response_id, request_id = get("model"), get("id"), get("_request_id")
    if type(model) is not str or not 0 < len(model) <= MAX_TEXT:
        # xAI's SDK wraps a protobuf message, and a session names its agent's model.
        model = model or fields_of(get("proto") or get("agent")).get("model") or get("agent")
        model = text(model) or text(fields_of(model).get("id"))
    if type(response_id) is not str or not 0 < len(response_id) <= MAX_TEXT:
        response_id = text(response_id)
    if request_id is None and (get("x_groq") or get("ResponseMetadata")):
        request_id = fields_of(get("x_groq")).get("id") or fields_of(get("ResponseMetadata")).get("RequestId")
    if request_id is not None:
        request_id = text(request_id)
    tier = get("service_tier") or usage.get("service_tier")
    choices = get("choices")
    if type(choices) is list and len(choices) == 1 and (tier == "default" or tier is None):
        choice = choices[0]
        reason = (choice if type(choice) is dict else fields_of(choice)).get("finish_reason")
        if type(reason) is str and 0 < len(reason) <= MAX_TEXT:  # OpenAI's chat has nothing more to read.
            ending = (False, False, (reason,), unknown, charge, False, False, None)
            return new_tuple(Reading, (tokens, model, tier, response_id, request_id, operation) + ending)  # noqa: RUF005
    ending = (False, False, _finish_reasons(body), unknown, charge, False, False, None)  # type: ignore[assignment]
    tier = _tier(tier, body, usage)
    reading = new_tuple(Reading, (tokens, model, tier, response_id, request_id, operation) + ending)  # noqa: RUF005
    if get("status") is not None:
        return _as_job(reading, body)
    if tokens and type(get("answers")) is list:
        return reading._replace(operation="decision")
    if tokens and tokens.output and get("data") and any(map(_is_image, each_of(get("data")))):
        return reading._replace(operation="image")
    return reading


def _is_image(item: Fields) -> bool:
    return text(item.get("b64_json") or item.get("url")) is not None


def _count(body: Fields, usage: Fields) -> Counted | None:
    prompt = usage.get("prompt_tokens")
    if type(prompt) is int or (prompt is not None and has_count(usage, "prompt_tokens")):
        return openai.read_chat(body, usage)
    if has_count(usage, "input_tokens") or has_count(usage, "output_tokens"):
        # The two shapes share these names, but only Anthropic's input leaves out the cache.
        details = usage.get("input_tokens_details") or usage.get("input_token_details")
        if details or usage.get("total_tokens") or usage.get("cost"):
            is_anthropic = has_count(usage, "cache_read_input_tokens") or has_count(
                usage, "cache_creation_input_tokens"
            )
            if not is_anthropic or has_count(fields_of(details), "cached_tokens"):
                return openai.read_responses(body, usage)
        return anthropic.read_message(body, usage)
    if has_count(usage, "inputTokens"):
        return other_providers.read_bedrock(usage)
    if has_count(usage, "total_input_tokens") or has_count(usage, "total_output_tokens"):
        return gemini.read_interaction(body, usage)
    if has_count(usage, "total_tokens") and body.get("object") == "list":  # Voyage and Jina embeddings
        return Tokens(as_count(usage.get("total_tokens")) or 0), EMBEDDINGS, (), None
    return None


def _finish_reasons(body: Fields) -> tuple[str, ...]:
    get = body.get
    reason = get("stop_reason") or get("stopReason") or get("finish_reason") or get("done_reason")
    if reason is None:
        if get("choices"):
            return tuple(filter(None, [text(each.get("finish_reason")) for each in each_of(get("choices"))]))
        reason = get("incomplete_details") and fields_of(get("incomplete_details")).get("reason")
        if not reason and get("status") not in _UNFINISHED:
            reason = get("status")
    reason = text(reason)
    return (reason,) if reason else ()


def _tier(tier: Any, body: Fields, usage: Fields) -> str | None:
    if usage.get("speed") == "fast":
        tier = "fast"
    elif (speed := body.get("performanceConfig")) and fields_of(speed).get("latency") == "optimized":
        tier = "optimized"
    elif tier is None and (named := body.get("serviceTier")):  # Bedrock
        tier = fields_of(named).get("type") or named
    if tier is not None and (type(tier) is not str or tier not in _PLAIN_TIERS):
        tier = text(tier)
        tier = tier and tier.lower().removeprefix("on_demand_")
    region = usage.get("inference_geo")
    if type(region) is str and region not in _ANYWHERE:  # Anthropic charges more for one region.
        return text(f"{tier or STANDARD}-{region}")
    return tier  # type: ignore[no-any-return]


def _as_job(reading: Reading, body: Fields) -> Reading:
    """The reading of a body with a status: a response, an interaction, a batch, a run or a video."""
    status = body.get("status")
    kind = text(body.get("object") or body.get("type")) or ""
    operation = _OPERATIONS.get(kind)
    is_stored = body.get("background") is True or kind in ("batch", "video", "thread.run")
    if operation is None and status == "completed" and not (body.get("agent") or is_stored):
        return reading
    tokens = reading.tokens
    if tokens is not None and not any(tokens[:2]) and not reading.unknown_counts and status != "completed":
        tokens = None  # a placeholder
    tier = reading.service_tier or text(fields_of(body.get("agent")).get("service_tier"))
    unknown = reading.unknown_counts
    # A run does not say whether it used its code interpreter, which has a fee for each session.
    tools = each_of(body.get("tools")) if tokens and operation == "agent" else ()
    if any(tool.get("type") == "code_interpreter" for tool in tools):
        unknown = tuple(sorted((*unknown, ("code_interpreter_call", 1))))
    return reading._replace(
        tokens=tokens,
        unknown_counts=unknown,
        result_id="" if is_stored else None,
        operation=operation or ("agent" if text(body.get("agent")) else reading.operation),
        service_tier="batch" if operation == "batch" else tier,
        pending=status in _UNFINISHED or (status == "requires_action" and tokens is None),
        refused=status == "failed" and tokens is None and operation in ("batch", "video"),
    )


def _read_other_shapes(body: Fields, usage: Fields, depth: int) -> Reading | None:
    """The reading of a body that has its usage under another name, or within another body."""
    get = body.get
    for spelling in gemini.SPELLINGS:
        if get(spelling.usage) is not None or get(spelling.model) is not None:
            metadata = fields_of(get(spelling.usage))
            if has_count(metadata, "input_tokens"):
                return _read_langchain(body, metadata)
            tokens, operation, unknown, _ = spelling.read(body, metadata) or _NOT_COUNTED
            if tokens is None and not text(get(spelling.model)):
                continue
            tier = metadata.get(spelling.service_tier) or metadata.get(spelling.traffic_type)
            model = text(get(spelling.model) or get("model"))
            response_id = text(get(spelling.response_id) or get("name"))
            identity = (tokens, model, _tier(tier, body, metadata), response_id, None, operation)
            ending = (False, False, spelling.finish_reasons(body), unknown, None, False, False, None)
            return new_tuple(Reading, identity + ending)
    if not depth:
        return None
    choices = each_of(get("choices"))
    elsewhere = fields_of(get("x_groq")).get("usage") or get("model_usage") or get("tokenUsage")
    if elsewhere := elsewhere or (choices and choices[0].get("usage")):
        reading = read_body({**_described(body), "usage": elsewhere}, 0)
        return reading if reading.tokens else None
    if has_count(body, "input_tokens") and has_count(body, "total_tokens"):  # LangChain's counts alone
        return _read_langchain({}, body)
    return _read_batch_line(body, depth - 1) or _read_envelope(body, depth - 1)


def _described(body: Fields) -> dict[str, Any]:
    return {name: body.get(name) for name in "id model service_tier choices x_groq _request_id".split()}


def _read_langchain(message: Fields, usage: Fields) -> Reading:
    about = fields_of(message.get("response_metadata"))
    tokens, operation, unknown, _ = openai.read_responses({}, usage)
    details = fields_of(usage.get("input_token_details"))
    tiers = [name for name in ("flex", "priority") if details.get(name) is not None]
    response_id = text(about.get("id") or message.get("id"))
    return Reading(
        tokens,
        text(about.get("model_name") or about.get("model")),
        _tier(about.get("service_tier") or next(iter(tiers), None), about, fields_of(about.get("usage"))),
        None if response_id and response_id.startswith(("lc_", "run-")) else response_id,  # LangChain's own
        operation=operation,
        finish_reasons=_finish_reasons(about),
        unknown_counts=unknown,
    )


def _read_batch_line(line: Fields, depth: int) -> Reading | None:
    get = line.get
    response, result = fields_of(get("response")), fields_of(get("result"))
    if text(get("custom_id")):  # OpenAI, Anthropic and their look-alikes
        status = as_count(response.get("status_code")) or 200
        body = result.get("message") or (response.get("body") if status < 400 else None)
    elif text(get("recordId")):  # Bedrock
        body = get("modelOutput")
    elif get("type") is None and any(response.get(each.usage) for each in gemini.SPELLINGS):
        body = get("response")
    elif text(get("key")) and (get("error") or get("status")):  # Gemini's failed line
        body = None
    else:
        return None
    if not body or str(fields_of(body).get("id")).startswith("modr-"):  # Moderation is free.
        return Reading(service_tier="batch", refused=True)
    reading = read_body(fields_of(body), depth)
    return reading._replace(
        service_tier=billed_tier("batch", reading.service_tier),
        response_id=reading.response_id or text(get("id")),  # Embeddings have no id of their own.
        provider_request_id=text(response.get("request_id")),
        result_id=text(get("id") or get("custom_id") or get("key") or get("recordId")),
    )


def _read_envelope(envelope: Fields, depth: int) -> Reading | None:
    """The body inside an event, such as ``response.done``, or inside Cloudflare's ``result``."""
    for name in ("response", "interaction", "turn", "result"):
        inner = envelope.get(name)
        if inner and type(inner) is not str:
            reading = read_body(fields_of(inner), depth)
            if reading.tokens or reading.pending:
                return reading
    return None


def summed(readings: Sequence[Reading], operation: str) -> Reading:
    """One reading for several requests, with the last one's model, tier and ending."""
    last = readings[-1]
    billed = [reading for reading in readings if reading.tokens is not None]
    if not billed:
        return last
    model = last.model or billed[-1].model
    shares: dict[str, list[Tokens]] = {}
    unknown: dict[str, int] = {}
    for reading in billed:
        own = reading.tokens or Tokens()
        for name, share in own.other_models:
            shares.setdefault(name, []).append(share)
        if reading.model not in (None, model):
            rest = [Tokens(*[-count for count in share[:-1]]) for _, share in own.other_models]  # type: ignore[arg-type]
            shares.setdefault(reading.model or "", []).append(added([own, *rest]))
        for name, count in reading.unknown_counts:
            unknown[name] = unknown.get(name, 0) + count
    others = tuple([(name, added(parts)) for name, parts in shares.items()])
    charges = [reading.charged_usd for reading in billed if reading.charged_usd is not None]
    return last._replace(
        tokens=added([reading.tokens or Tokens() for reading in billed])._replace(other_models=others),
        model=model,
        service_tier=billed[-1].service_tier,
        operation=operation if len(billed) > 1 else billed[0].operation or CHAT,
        unknown_counts=tuple(sorted(unknown.items())),
        charged_usd=reduce(EXACT.add, charges) if len(charges) == len(billed) else None,
        refused=False,
        result_id=None,
    )
