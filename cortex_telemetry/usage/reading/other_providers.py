"""Count the replies of Bedrock, Cohere and Ollama, and those that are billed by the second or the page."""

from __future__ import annotations

from ...records import Tokens
from .counted import CHAT, EMBEDDINGS, Counted, counted
from .fields import Fields, Tally, each_of, fields_of, has_count, part, schema, total

INVOCATION_METRICS = "amazon-bedrock-invocationMetrics"
_BEDROCK = schema(
    "inputTokens outputTokens totalTokens inputTokenCount outputTokenCount cacheDetails",
    cache_read="cacheReadInputTokens cacheReadInputTokenCount cacheReadTokens",
    cache_write="cacheWriteInputTokens cacheWriteInputTokenCount cacheWriteTokens",
)
_BEDROCK_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}
_COHERE = schema("input_tokens output_tokens", input_image="image_tokens")


def read_bedrock(usage: Fields) -> Counted:
    """Converse, and the metrics of InvokeModel. The input leaves out the cache."""
    get = usage.get
    tally = Tally(usage, _BEDROCK)
    for entry in each_of(get("cacheDetails")):
        lifetime, count = entry.get("ttl"), part(entry.get("inputTokens"))
        if lifetime == "1h":
            tally.counts["cache_write_1h"] = tally.counts.get("cache_write_1h", 0) + count
        elif lifetime not in ("5m", "30m"):
            tally.add_unknown(f"cache_write_{lifetime}", count)
    cached = tally.counts.get("cache_read", 0) + tally.counts.get("cache_write", 0)
    prompt, output = (get(f"{side}Tokens") or get(f"{side}TokenCount") for side in ("input", "output"))
    return counted(total(prompt) + cached, total(output), tally)


def read_bedrock_headers(headers: Fields) -> Counted | None:
    usage = {name: headers.get(header) for name, header in _BEDROCK_HEADERS.items()}
    is_sound = all(count is None or has_count(usage, name) for name, count in usage.items())
    return read_bedrock(usage) if is_sound and usage["inputTokenCount"] else None


def read_cohere(body: Fields, usage: Fields) -> Counted | None:
    """Cohere's billed units. Its cached count belongs to the raw tokens, and can exceed the billed ones."""
    for holder in (usage, fields_of(body.get("meta"))):
        for name in ("billed_units", "tokens"):
            units = fields_of(holder.get(name))
            if any(has_count(units, count) for count in (*_COHERE, "search_units", "classifications")):
                tally, output = Tally(units, _COHERE), units.get("output_tokens")
                prompt = total(units.get("input_tokens")) + tally.counts.get("input_image", 0)
                return counted(prompt, total(output), tally, EMBEDDINGS if output is None else CHAT)
    return None


def read_top_level(body: Fields) -> Counted | None:
    """Ollama, and the models behind Bedrock's InvokeModel, have counts and no usage object."""
    get = body.get
    if get(INVOCATION_METRICS) and has_count(
        metrics := fields_of(get(INVOCATION_METRICS)), "inputTokenCount"
    ):
        return read_bedrock(metrics)
    if has_count(body, "prompt_eval_count") or has_count(body, "eval_count"):  # Ollama leaves out a zero.
        prompt, output = get("prompt_eval_count"), get("eval_count")
        is_chat = output is not None or get("done")
    elif has_count(body, "prompt_token_count") and has_count(body, "generation_token_count"):  # Llama
        prompt, output, is_chat = get("prompt_token_count"), get("generation_token_count"), True
    elif has_count(body, "inputTextTokenCount"):  # Titan
        results = each_of(get("results"))
        prompt, is_chat = get("inputTextTokenCount"), results
        output = sum([total(result.get("tokenCount")) for result in results])
    else:
        return None
    return Tokens(total(prompt), total(output)), CHAT if is_chat else EMBEDDINGS, (), None


def read_without_tokens(body: Fields, usage: Fields) -> Counted | None:
    """Usage by the second, as of a transcription, or by the page."""
    tally = Tally(usage, {})
    if seconds := tally.unknown.pop("seconds", 0):
        tally.add_unknown("audio_seconds", seconds)
    elif tally.unknown or not (pages := part(fields_of(body.get("usage_info")).get("pages_processed"))):
        return None
    else:
        tally.add_unknown("pages", pages)
    return counted(0, 0, tally, "audio" if seconds else CHAT)
