"""Count Gemini's replies. The input leaves out the tool-use prompt, and the output leaves out thoughts."""

from __future__ import annotations

import math
from collections.abc import Iterable
from datetime import datetime

from ...records import in_utc, parse_time
from ...text import camel_case
from .counted import CHAT, EMBEDDINGS, Counted, counted
from .fields import Fields, Tally, each_of, fields_of, part, schema, text, total

_MEDIA = {spelled: name for name in ("audio", "image", "video") for spelled in (name, name.upper())}
_COUNTS = (
    "prompt_token_count tool_use_prompt_token_count candidates_token_count response_token_count "
    "thoughts_token_count cached_content_token_count total_token_count"
)
_DETAILS = (
    "prompt_tokens_details prompt_token_details tool_use_prompt_tokens_details cache_tokens_details "
    "candidates_tokens_details response_tokens_details"
)
_INTERACTION = schema(
    "total_input_tokens total_output_tokens total_tool_use_tokens total_tokens initial_input_tokens "
    "input_tokens_by_modality tool_use_tokens_by_modality cached_tokens_by_modality "
    "output_tokens_by_modality grounding_tool_count",
    cache_read="total_cached_tokens",
    reasoning="total_thought_tokens",
)


class Spelling:
    """The reader of ``generateContent``, in camel case for JSON or in snake case for the SDK's objects."""

    def __init__(self, for_json: bool) -> None:
        def spelled(names: str) -> list[str]:
            return [camel_case(name) if for_json else name for name in names.split()]

        self.usage, self.model, self.response_id, self.service_tier, self.traffic_type = spelled(
            "usage_metadata model_version response_id service_tier traffic_type"
        )
        self.counts, self._details = spelled(_COUNTS), spelled(_DETAILS)
        self._token_count, self.grounding, self._finish_reason, self._feedback, self._block_reason = spelled(
            "token_count grounding_metadata finish_reason prompt_feedback block_reason"
        )
        self._web, self._images, self._retrievals, self._chunks, self._created, self._expires = spelled(
            "web_search_queries image_search_queries retrieval_queries grounding_chunks create_time "
            "expire_time"
        )
        others = spelled("service_tier traffic_type initial_prompt_token_count billable_character_count")
        self._known = dict.fromkeys([*self.counts, *self._details, *others])

    def read(self, body: Fields, usage: Fields) -> Counted | None:
        counts = list(map(usage.get, self.counts))
        if counts.count(None) == len(counts):
            return None
        prompt, tool_prompt, candidates, live_output, thoughts, cached, everything = counts
        if body.get(self._expires):
            return self._read_cache(body, total(everything))
        tally = Tally(
            {} if type(usage) is dict and usage.keys() <= self._known.keys() else usage, self._known
        )
        reasoning = part(thoughts)
        tally.counts.update(cache_read=part(cached), reasoning=reasoning)
        sent, embedded, tool_sent, reread, made, live_made = map(usage.get, self._details)
        _count_media(tally, self._token_count, sent or embedded, tool_sent, reread, made or live_made)
        answers = each_of(body.get("candidates"))
        for answer in answers:
            if grounding := answer.get(self.grounding):
                self._count_grounding(fields_of(grounding), text(body.get(self.model)), tally)
        output = total(live_output if candidates is None else candidates) + reasoning
        is_chat = output or answers or body.get(self.model)
        is_chat = is_chat or (
            everything is not None and not (body.get("embeddings") or body.get("embedding"))
        )
        return counted(total(prompt) + part(tool_prompt), output, tally, CHAT if is_chat else EMBEDDINGS)

    def finish_reasons(self, body: Fields) -> tuple[str, ...]:
        reasons = [answer.get(self._finish_reason) for answer in each_of(body.get("candidates"))]
        reasons = reasons or [fields_of(body.get(self._feedback)).get(self._block_reason)]
        return tuple(filter(None, map(text, reasons)))

    def _count_grounding(self, grounding: Fields, model: str | None, tally: Tally) -> None:
        queries = len(_distinct(grounding.get(self._web))) + len(_distinct(grounding.get(self._images)))
        tally.counts["web_searches"] = _searches(tally.counts.get("web_searches", 0) + queries, model)
        tally.add_unknown("retrieval", len(_distinct(grounding.get(self._retrievals))))
        tally.add_unknown(
            "google_maps", any(each.get("maps") for each in each_of(grounding.get(self._chunks)))
        )

    def _read_cache(self, body: Fields, size: int) -> Counted:
        """A new cache: its tokens are input, and keeping them has a price by the hour."""
        tally = Tally({}, {})
        created, expires = body.get(self._created), body.get(self._expires)
        hours = (_moment(expires) - _moment(created)).total_seconds() / 3600 if created else 1
        tally.add_unknown("cache_token_hours", max(math.ceil(size * hours), 1))
        return counted(size, 0, tally, "cache")


SPELLINGS = (Spelling(for_json=True), Spelling(for_json=False))


def read_interaction(body: Fields, usage: Fields) -> Counted:
    get = usage.get
    tally = Tally(usage, _INTERACTION)
    lists = [get(f"{name}_tokens_by_modality") for name in ("input", "tool_use", "cached", "output")]
    _count_media(tally, "tokens", *lists)
    for tool in each_of(get("grounding_tool_count")):
        if tool.get("type") == "google_search":
            tally.counts["web_searches"] = _searches(part(tool.get("count")), text(body.get("model")))
        else:
            tally.add_unknown(text(tool.get("type")) or "grounding", part(tool.get("count")))
    prompt = total(get("total_input_tokens")) + part(get("total_tool_use_tokens"))
    return counted(prompt, total(get("total_output_tokens")) + tally.counts.get("reasoning", 0), tally)


def _count_media(
    tally: Tally, key: str, sent: object, by_tools: object, reread: object, made: object
) -> None:
    """Add up the lists of counts by modality, in which ``key`` names the count."""
    counts = tally.counts
    for side, entries in (("input_", sent), ("input_", by_tools), ("cache_read_", reread), ("output_", made)):
        for entry in each_of(entries) if entries else ():
            modality = entry.get("modality")
            if modality != "TEXT" and (medium := _MEDIA.get(text(modality) or "")):
                counts[side + medium] = counts.get(side + medium, 0) + part(entry.get(key))
    if "cache_read_video" in counts:
        counts["input_video"] = max(counts.get("input_video", 0) - counts["cache_read_video"], 0)


def _distinct(queries: object) -> set[str]:
    """Google bills each query once, and none that is empty."""
    if not isinstance(queries, Iterable) or isinstance(queries, str):
        return set()
    return {query.strip() for query in queries if isinstance(query, str)} - {""}


def _searches(queries: int, model: str | None) -> int:
    """Before Gemini 3, the fee is for a grounded prompt, however many queries it led to."""
    return min(queries, 1) if (model or "").rpartition("/")[2] < "gemini-3" else queries


def _moment(value: object) -> datetime:
    return in_utc(value if isinstance(value, datetime) else parse_time(str(value)))


def read_vertex_embeddings(body: Fields) -> Counted | None:
    """Vertex AI counts each embedding."""
    items = each_of(body.get("embeddings")) or [
        fields_of(prediction.get("embeddings")) for prediction in each_of(body.get("predictions"))
    ]
    statistics = [fields_of(item.get("statistics")) for item in items]
    counts = [total(each.get("token_count") or each.get("tokenCount")) for each in statistics]
    return counted(sum(counts), 0, Tally({}, {}), EMBEDDINGS) if any(counts) else None
