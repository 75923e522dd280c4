"""Count OpenAI's chat and responses, and the many APIs that look like them. The totals hold every detail."""

from __future__ import annotations

from ...records import Tokens, as_count
from .counted import (
    AFTER_REASONING,
    CHAT,
    EMBEDDINGS,
    Counted,
    cache_writes,
    counted,
    new_tuple,
    stated_charge,
)
from .fields import Fields, Tally, each_of, fields_of, part, schema, text, total

# OpenAI's 12-hour cache writes cost more than its others, and Tokens has no place for them.
CACHE_WRITE_12H = "cache_write_12h"

_LIFETIMES = schema(
    cache_write_short="ephemeral_5m_input_tokens ephemeral_30m_input_tokens ttl_30m_tokens",
    cache_write_1h="ephemeral_1h_input_tokens",
    cache_write_12h="ephemeral_12h_input_tokens ttl_12h_tokens",
)
# The names that providers, gateways and LangChain use, at the top of the usage or in its input details.
_CACHE = {
    **_LIFETIMES,
    **schema(
        cache_read="cached_tokens prompt_cache_hit_tokens num_cached_tokens cached_prompt_text_tokens "
        "cache_read_input_tokens cache_read_tokens cached_input_tokens cache_read priority_cache_read "
        "flex_cache_read",
        cache_write="cache_write_tokens cache_creation_input_tokens cache_creation_tokens "
        "cache_write_input_tokens prompt_cache_write_tokens created_cache_tokens cached_creation_tokens "
        "priority_cache_creation flex_cache_creation",
        cache_creation=_LIFETIMES,
        cache_creation_token_details=_LIFETIMES,
        cache_write_tokens_details=_LIFETIMES,
    ),
}
_INPUT = _CACHE | schema(
    "text_tokens initial_prompt_tokens priority flex",
    input_audio="audio_tokens audio",
    input_image="image_tokens",
    input_video="video_tokens",
    web_searches="web_search_requests",
    cached_tokens_details=schema(
        "text_tokens", cache_read_audio="audio_tokens", cache_read_image="image_tokens"
    ),
)
_OUTPUT = schema(
    "text_tokens accepted_prediction_tokens rejected_prediction_tokens priority flex",
    reasoning="reasoning_tokens reasoning priority_reasoning flex_reasoning",
    output_audio="audio_tokens audio",
    output_image="image_tokens",
    output_video="video_tokens",
)
_SERVER_TOOLS = schema(
    "web_fetch_requests tool_search_requests tool_calls_requested tool_calls_executed",
    web_searches="web_search_requests",
)
_USAGE = _CACHE | schema(
    "prompt_tokens completion_tokens input_tokens output_tokens total_tokens prompt_cache_miss_tokens "
    "prompt_text_tokens service_tier queue_time prompt_time completion_time total_time cost cost_details "
    "request_count",
    reasoning="reasoning_tokens",
    input_image="prompt_image_tokens",
    citations="citation_tokens",
    web_searches="num_search_queries",
    prompt_tokens_details=_INPUT,
    prompt_token_details=_INPUT,
    input_tokens_details=_INPUT,
    # LangChain has a count under the name that the others use for an object.
    input_token_details=_INPUT | schema(cache_write="cache_creation"),
    completion_tokens_details=_OUTPUT,
    output_tokens_details=_OUTPUT,
    output_token_details=_OUTPUT,
    server_tool_use=_SERVER_TOOLS,
    server_tool_use_details=_SERVER_TOOLS,
    tool_calls_details=schema(search_web=schema(web_searches="invocation")),
)
_TOOL_USAGE = schema("image_gen", web_search=schema("num_requests"))
# Calls of tools that cost only their tokens. Any other kind of call may have a fee.
_FREE_TOOLS = frozenset(
    f"{tool}_call"
    for tool in "function custom_tool computer local_shell apply_patch mcp tool_search clock "
    "video_metadata video_read".split()
)

# By API: the names of the two totals and of their details, and the fields of OpenAI's own usage object.
_CHAT_NAMES = ("prompt_tokens", "completion_tokens", "prompt_tokens_details", "completion_tokens_details")
_RESPONSES_NAMES = ("input_tokens", "output_tokens", "input_tokens_details", "output_tokens_details")
_is_plain_chat = frozenset((*_CHAT_NAMES, "total_tokens")).issuperset
_is_plain_response = frozenset((*_RESPONSES_NAMES, "total_tokens")).issuperset


def read_chat(body: Fields, usage: Fields) -> Counted:
    get = usage.get
    prompt, output = total(get("prompt_tokens")), get("completion_tokens")
    if body.get("object") == "list" or (
        output is None and not body.get("choices") and part(get("total_tokens")) <= prompt
    ):
        return counted(prompt, 0, Tally(usage, _USAGE), EMBEDDINGS, stated_charge(usage))
    output = total(output)
    if type(usage) is dict and _is_plain_chat(usage) and get("total_tokens") == prompt + output:
        plain = _only_text(prompt, output, get("prompt_tokens_details"), get("completion_tokens_details"))
        if plain:
            return plain
    tally = Tally(usage, _USAGE)
    prompt = _with_cache(prompt, output, usage, tally)
    if type(get("num_search_queries")) is int or type(get("citation_tokens")) is int:
        # Perplexity leaves reasoning, and the sources that it read, out of all its totals.
        prompt, output = prompt + tally.counts.get("citations", 0), output + part(get("reasoning_tokens"))
    else:  # xAI and Gemini leave reasoning out of the completion, but not out of the total.
        output = max(output, part(get("total_tokens")) - prompt)
    return counted(prompt, output, tally, CHAT, stated_charge(usage))


def read_responses(body: Fields, usage: Fields) -> Counted:
    """Responses, realtime, images, speech, and LangChain's ``usage_metadata``."""
    get = usage.get
    prompt, output = total(get("input_tokens")), total(get("output_tokens"))
    tools = _tool_calls(body)
    tool_usage, options = body.get("tool_usage"), body.get("prompt_cache_options")
    if type(usage) is dict and _is_plain_response(usage) and get("total_tokens") == prompt + output:
        plain = _only_text(prompt, output, get("input_tokens_details"), get("output_tokens_details"))
        if plain and not (tools or tool_usage):
            return plain
    tally = Tally(usage, _USAGE)
    counts = tally.counts
    reasoning = counts.get("reasoning", 0)
    if get("total_tokens") == prompt + output + reasoning:
        output += reasoning
    for kind, item in tools:
        if kind == "web_search_call":  # Opening a page, or looking within one, has no fee.
            name, used = "web_searches", fields_of(item.get("action")).get("type") in ("search", None)
        elif kind == "file_search_call":
            name, used = "file_searches", True
        elif kind == "image_generation_call":
            name, used = "tool_images", item.get("status") != "failed"
        else:  # A shell has a fee only in a container that OpenAI hosts.
            is_local = fields_of(item.get("environment")).get("type") in ("local", None)
            tally.add_unknown(kind, not (kind == "shell_call" and is_local))
            continue
        counts[f"listed {name}"] = counts.get(f"listed {name}", 0) + used
        counts[name] = max(counts.get(name, 0), counts[f"listed {name}"])
    if tool_usage:
        tally.read(fields_of(tool_usage), _TOOL_USAGE, "tool_usage.")
        billed = as_count(fields_of(fields_of(tool_usage).get("web_search")).get("num_requests"))
        if billed is not None:
            counts["web_searches"] = billed
    # On a model that does not reason, the preview tool costs more than the listed fee.
    offered = each_of(body.get("tools")) if str(body.get("model")).startswith("gpt-4") else ()
    if any("web_search_preview" in str(tool.get("type")) for tool in offered):
        tally.add_unknown("web_search_preview", counts.get("web_searches", 0))
    if options and fields_of(options).get("ttl") == "12h" and "cache_write_short" not in counts:
        counts.setdefault(CACHE_WRITE_12H, counts.get("cache_write", 0))
    return counted(_with_cache(prompt, output, usage, tally), output, tally, CHAT, stated_charge(usage))


def _only_text(prompt: int, output: int, sent: object, made: object) -> Counted | None:
    """The commonest usage, whose only details are cache reads and reasoning, read without a schema."""
    cached = reasoning = 0
    if sent:
        if type(sent) is not dict and type(sent := fields_of(sent)) is not dict:
            return None
        for name, count in sent.items():
            if count:
                if name != "cached_tokens":
                    return None
                cached = part(count)
    if made:
        if type(made) is not dict and type(made := fields_of(made)) is not dict:
            return None
        for name, count in made.items():
            if count:
                if name != "reasoning_tokens":
                    return None
                reasoning = part(count)
    if cached > prompt:
        return None
    return new_tuple(Tokens, (prompt, output, cached, 0, 0, reasoning) + AFTER_REASONING), CHAT, (), None  # noqa: RUF005


def _with_cache(prompt: int, output: int, usage: Fields, tally: Tally) -> int:
    """The whole input. Some gateways to Claude leave the cache out of it, as Anthropic does."""
    counts = tally.counts
    for_12h = counts.get(CACHE_WRITE_12H, 0)
    if for_12h:
        tally.add_unknown(CACHE_WRITE_12H, for_12h)
        counts["cache_write_short"] = counts.get("cache_write_short", 0) + for_12h
    read, written = counts.get("cache_read", 0), cache_writes(counts)
    whole = prompt + read + written
    return (
        whole if read > prompt or written > prompt or usage.get("total_tokens") == whole + output else prompt
    )


def _tool_calls(body: Fields) -> list[tuple[str, Fields]]:
    """The items of the output that call a tool which may have a fee, each with its type."""
    calls = []
    for item in each_of(body.get("output")):
        kind = item.get("type")
        if kind != "message" and type(kind) is str and kind.endswith("_call") and kind not in _FREE_TOOLS:
            calls.append((kind, item))
    return calls


def read_video(body: Fields) -> Counted | None:
    """A finished video, whose price is by the second and depends on its size."""
    seconds = as_count(body.get("seconds"))
    if body.get("status") != "completed" or not seconds:
        return None
    tally = Tally({}, {})
    tally.add_unknown(f"video_seconds.{text(body.get('size')) or 'any'}", seconds)
    return counted(0, 0, tally, "video")
