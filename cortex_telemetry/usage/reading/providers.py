"""Turn each provider's counts into ``Tokens``, whose input and output hold everything.

The providers disagree on what a total includes. Each function states the rule of one shape.
"""

from __future__ import annotations

from ...records import Tokens, as_count
from ...text import camel_case
from .fields import Fields, each_of, fields_of, part, text, total

CHAT = "chat"
EMBEDDINGS = "embeddings"
# With these two, Tokens are built faster than by filling in their defaults.
_new = tuple.__new__
_AFTER_REASONING = Tokens()[6:]
_OPENAI_FIELDS = frozenset(
    (
        "prompt_tokens",
        "completion_tokens",
        "total_tokens",
        "prompt_tokens_details",
        "completion_tokens_details",
    )
)
_OTHER_NAMES_FOR_CACHED = (
    "prompt_cache_hit_tokens",  # DeepSeek
    "num_cached_tokens",  # Mistral
    "cached_prompt_text_tokens",  # xAI over gRPC
    "cached_tokens",  # Moonshot, Together
    "cache_read_input_tokens",  # gateways to Claude
)


def openai_chat(body: Fields, usage: Fields) -> tuple[Tokens, str]:
    """OpenAI chat and embeddings, and their look-alikes. The totals include every detail."""
    get = usage.get
    prompt = total(get("prompt_tokens"))
    completion = get("completion_tokens")
    if body.get("object") == "list" or (
        completion is None and not body.get("choices") and part(get("total_tokens")) <= prompt
    ):
        return Tokens(prompt), EMBEDDINGS
    output = total(completion)
    # The commonest shape of all, so it calls a helper only where the value needs one.
    sent, made = get("prompt_tokens_details") or {}, get("completion_tokens_details") or {}
    sent = sent.get if type(sent) is dict else fields_of(sent).get
    made = made.get if type(made) is dict else fields_of(made).get
    reasoning, cached, written, searches = (
        made("reasoning_tokens"),
        sent("cached_tokens"),
        sent("cache_write_tokens"),
        None,
    )
    # xAI and Gemini leave reasoning out of the completion, but not out of the total.
    billed = (
        output if get("total_tokens") == prompt + output else max(output, part(get("total_tokens")) - prompt)
    )
    if type(usage) is not dict or not _OPENAI_FIELDS.issuperset(usage):
        reasoning = reasoning or get("reasoning_tokens")
        written = written or get("cache_creation_input_tokens")
        cached = cached or next(filter(None, map(get, _OTHER_NAMES_FOR_CACHED)), None)
        searches = get("num_search_queries")
        if type(searches) is int or type(get("citation_tokens")) is int:
            # Perplexity leaves reasoning, and the sources that it read, out of all its totals.
            prompt, billed = prompt + part(get("citation_tokens")), output + part(get("reasoning_tokens"))
        else:
            searches = get("server_tool_use_details") or get("server_tool_use")
            searches = searches and fields_of(searches).get("web_search_requests")
    output, reasoning = billed, part(reasoning) if reasoning else 0
    audio_in, audio_out, image_out = sent("audio_tokens"), made("audio_tokens"), made("image_tokens")
    image_in, video_in = sent("image_tokens"), sent("video_tokens")
    if not (written or audio_in or audio_out or image_in or image_out or video_in or searches):
        counts = (prompt, output, part(cached) if cached else 0, 0, 0, reasoning)
        return _new(Tokens, counts + _AFTER_REASONING), CHAT
    return Tokens(
        prompt,
        output,
        cache_read=part(cached),
        cache_write=part(written),
        reasoning=reasoning,
        input_audio=part(audio_in),
        output_audio=part(audio_out),
        input_image=part(image_in),
        output_image=part(image_out),
        input_video=part(video_in),
        web_searches=part(searches),
    ), CHAT


def openai_responses(body: Fields, usage: Fields) -> tuple[Tokens, str]:
    """OpenAI responses, realtime and images. The totals include every detail."""
    get = usage.get
    prompt, output = total(get("input_tokens")), total(get("output_tokens"))
    sent = fields_of(get("input_tokens_details") or get("input_token_details")).get
    made = fields_of(get("output_tokens_details") or get("output_token_details")).get
    cached = fields_of(sent("cached_tokens_details")).get
    reasoning = part(made("reasoning_tokens"))
    if reasoning and get("total_tokens") == prompt + output + reasoning:
        output += reasoning
    web_searches, file_searches, tool_images = _hosted_tool_calls(body)
    return Tokens(
        prompt,
        output,
        cache_read=part(sent("cached_tokens") or sent("cache_read_input_tokens")),
        cache_write=part(sent("cache_write_tokens")),
        reasoning=reasoning,
        input_audio=part(sent("audio_tokens")),
        cache_read_audio=part(cached("audio_tokens")),
        output_audio=part(made("audio_tokens")),
        input_image=part(sent("image_tokens")),
        cache_read_image=part(cached("image_tokens")),
        output_image=part(made("image_tokens")),
        web_searches=web_searches,
        file_searches=file_searches,
        tool_images=tool_images,
    ), CHAT


def _hosted_tool_calls(body: Fields) -> tuple[int, int, int]:
    web_searches = file_searches = images = 0
    for item in each_of(body.get("output")):
        kind = item.get("type")
        if kind == "web_search_call":
            # Opening a page, or looking within one, has no fee.
            web_searches += fields_of(item.get("action")).get("type") in ("search", None)
        elif kind == "file_search_call":
            file_searches += 1
        elif kind == "image_generation_call":
            images += item.get("status") != "failed"
    tools = body.get("tool_usage")
    billed = tools and as_count(fields_of(fields_of(tools).get("web_search")).get("num_requests"))
    return billed if type(billed) is int else web_searches, file_searches, images


def anthropic(body: Fields, usage: Fields) -> tuple[Tokens, str]:
    """Anthropic's input leaves out the cache, and its top level leaves out compaction and advisor steps."""
    details, tools = usage.get("output_tokens_details"), usage.get("server_tool_use")
    reasoning = part(fields_of(details).get("thinking_tokens")) if details else 0
    searches = part(fields_of(tools).get("web_search_requests")) if tools else 0
    steps = usage.get("iterations")
    if not steps or not (steps := each_of(steps)):
        tokens = _new(Tokens, (*_anthropic_step(usage), reasoning, *_AFTER_REASONING))
        return tokens._replace(web_searches=searches) if searches else tokens, CHAT
    counts = [_anthropic_step(step) for step in steps]
    by_model: dict[str, list[tuple[int, int, int, int, int]]] = {}
    for step, count in zip(steps, counts):
        model = text(step.get("model"))
        if model is not None and model != body.get("model"):
            by_model.setdefault(model, []).append(count)
    others = tuple((model, _summed(parts)) for model, parts in by_model.items())
    return _summed(counts)._replace(reasoning=reasoning, web_searches=searches, other_models=others), CHAT


def _anthropic_step(usage: Fields) -> tuple[int, int, int, int, int]:
    get = usage.get
    read, written, for_an_hour = get("cache_read_input_tokens"), get("cache_creation_input_tokens"), 0
    read, written = part(read) if read else 0, part(written) if written else 0
    if lifetimes := get("cache_creation"):
        lifetimes = fields_of(lifetimes).get
        for_an_hour = part(lifetimes("ephemeral_1h_input_tokens"))
        written = written or for_an_hour + part(lifetimes("ephemeral_5m_input_tokens"))
    return (
        total(get("input_tokens")) + read + written,
        total(get("output_tokens")),
        read,
        written,
        for_an_hour,
    )


def _summed(counts: list[tuple[int, int, int, int, int]]) -> Tokens:
    prompt, output, read, written, for_an_hour = map(sum, zip(*counts))
    return Tokens(prompt, output, read, written, for_an_hour)


def bedrock(body: Fields, usage: Fields) -> tuple[Tokens, str]:
    """Bedrock Converse. The input leaves out the cache."""
    get = usage.get
    read = part(get("cacheReadInputTokens") or get("cacheReadInputTokenCount"))
    written = part(get("cacheWriteInputTokens") or get("cacheWriteInputTokenCount"))
    for_an_hour = sum(
        [part(entry.get("inputTokens")) for entry in each_of(get("cacheDetails")) if entry.get("ttl") == "1h"]
    )
    prompt = total(get("inputTokens")) + read + written
    return Tokens(prompt, total(get("outputTokens")), read, written, for_an_hour), CHAT


def cohere(counts: Fields) -> tuple[Tokens, str]:
    """Cohere's billed units. Its cached count belongs to the raw tokens and can exceed these."""
    output = counts.get("output_tokens")
    images = part(counts.get("image_tokens"))
    tokens = Tokens(total(counts.get("input_tokens")) + images, total(output), input_image=images)
    return tokens, EMBEDDINGS if output is None else CHAT


def ollama(body: Fields) -> tuple[Tokens, str]:
    """Ollama's own API, which leaves out a count that is zero."""
    output = body.get("eval_count")
    is_chat = output is not None or body.get("done")
    return Tokens(total(body.get("prompt_eval_count")), total(output)), CHAT if is_chat else EMBEDDINGS


class Gemini:
    """Gemini's rule, in one spelling: camel case for JSON, or snake case for the SDK's objects.

    The input leaves out the tool-use prompt, and the output leaves out the thoughts.
    """

    def __init__(self, for_json: bool) -> None:
        def spelled(names: str) -> list[str]:
            return [camel_case(name) if for_json else name for name in names.split()]

        self.usage, self.model, self.response_id, self.service_tier, self.traffic_type = spelled(
            "usage_metadata model_version response_id service_tier traffic_type"
        )
        self.counts = spelled(
            "prompt_token_count tool_use_prompt_token_count candidates_token_count response_token_count "
            "thoughts_token_count cached_content_token_count total_token_count"
        )
        self._details = spelled(
            "prompt_tokens_details prompt_token_details tool_use_prompt_tokens_details cache_tokens_details "
            "candidates_tokens_details response_tokens_details"
        )
        self._token_count, self._grounding, self._queries = spelled(
            "token_count grounding_metadata web_search_queries"
        )

    def read(self, body: Fields, usage: Fields) -> tuple[Tokens, str] | None:
        counts = list(map(usage.get, self.counts))
        if counts.count(None) == len(counts):
            return None
        prompt, tool_prompt, candidates, live_output, thoughts, cached, everything = counts
        reasoning = part(thoughts)
        sent, embedded, tool_sent, reread, made, live_made = map(usage.get, self._details)
        audio_in, image_in, video_in = self._media(sent or embedded, tool_sent)
        cached_audio, cached_image, cached_video = self._media(reread)
        audio_out, image_out, video_out = self._media(made or live_made)
        tokens = Tokens(
            total(prompt) + part(tool_prompt),
            total(live_output if candidates is None else candidates) + reasoning,
            cache_read=part(cached),
            reasoning=reasoning,
            input_audio=audio_in,
            cache_read_audio=cached_audio,
            output_audio=audio_out,
            input_image=image_in,
            cache_read_image=cached_image,
            output_image=image_out,
            input_video=max(video_in - cached_video, 0),
            output_video=video_out,
            web_searches=self._searches(body),
        )
        is_chat = tokens.output or body.get("candidates") or body.get(self.model)
        is_chat = is_chat or (
            everything is not None and not (body.get("embeddings") or body.get("embedding"))
        )
        return tokens, CHAT if is_chat else EMBEDDINGS

    def _media(self, *lists: object) -> tuple[int, int, int]:
        """The audio, image and video tokens in these lists of counts by modality."""
        audio = image = video = 0
        for entries in lists:
            for entry in each_of(entries) if entries else ():
                modality = entry.get("modality")
                if modality == "AUDIO":
                    audio += part(entry.get(self._token_count))
                elif modality == "IMAGE":
                    image += part(entry.get(self._token_count))
                elif modality == "VIDEO":
                    video += part(entry.get(self._token_count))
        return audio, image, video

    def search_queries(self, body: Fields) -> int:
        groundings = [candidate.get(self._grounding) for candidate in each_of(body.get("candidates"))]
        return sum([len(each_of(fields_of(each).get(self._queries))) for each in groundings if each])

    def _searches(self, body: Fields) -> int:
        queries = self.search_queries(body)
        # Before Gemini 3, the fee is for a grounded prompt, however many queries it led to.
        if queries and (text(body.get(self.model)) or "").rpartition("/")[2] < "gemini-3":
            return 1
        return queries


GEMINI_SPELLINGS = (Gemini(for_json=True), Gemini(for_json=False))


def embeddings_without_usage(body: Fields) -> tuple[Tokens, str] | None:
    """Vertex AI counts each embedding, and Titan has one count at the top."""
    items = each_of(body.get("embeddings")) or [
        fields_of(prediction.get("embeddings")) for prediction in each_of(body.get("predictions"))
    ]
    statistics = [fields_of(item.get("statistics")) for item in items]
    counts = [each.get("token_count") or each.get("tokenCount") for each in statistics]
    if body.get("embedding") is not None:
        counts.append(body.get("inputTextTokenCount"))
    return (Tokens(sum(map(total, counts))), EMBEDDINGS) if any(counts) else None
