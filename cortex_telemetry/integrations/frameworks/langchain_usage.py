"""Read the result of a LangChain model that no nearer layer saw."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...records import Tokens, as_count
from ...usage.reading.bodies import Reading
from ...usage.reading.replies import read_response

# By our name for a part of the counts: LangChain's mapping of details, and its name there.
_PARTS = {
    "cache_read": ("input_token_details", "cache_read"),
    "cache_write": ("input_token_details", "cache_creation"),
    "cache_write_1h": ("input_token_details", "ephemeral_1h_input_tokens"),
    "input_audio": ("input_token_details", "audio"),
    "reasoning": ("output_token_details", "reasoning"),
    "output_audio": ("output_token_details", "audio"),
}
_TIERS_WITH_OWN_KEYS = ("flex", "priority")


def read_result(generations: Any, llm_output: Any, request: Mapping[str, Any]) -> tuple[Reading, bool]:
    """The reading of a model's result, and whether it came from a cache or from a model for tests.

    A message's id is left out, because LangChain makes one up where the provider gives none.
    """
    message = getattr(generations[0], "message", None)
    usage, facts = getattr(message, "usage_metadata", None) or {}, getattr(message, "response_metadata", {})
    tier = facts.get("service_tier")
    if "input_tokens" in usage:
        tokens: Tokens | None = _tokens(usage, f"{tier}_" if tier in _TIERS_WITH_OWN_KEYS else "")
    else:
        tokens = read_response({"usage": (llm_output or {}).get("token_usage")}).tokens
    model = facts.get("model_name")
    reading = Reading(tokens, model if type(model) is str else None, tier if type(tier) is str else None)
    is_fake = tokens is None and "fake" in str(request.get("provider"))
    return reading, is_fake or usage.get("total_cost") == 0


def _tokens(usage: Mapping[str, Any], prefix: str) -> Tokens:
    parts: dict[str, Any] = {}
    for ours, (group, theirs) in _PARTS.items():
        if details := usage.get(group):
            parts[ours] = as_count(details.get(prefix + theirs) or details.get(theirs)) or 0
    if "cache_write" in parts and not parts["cache_write"]:  # Anthropic's is zero once it is itemised.
        short = usage["input_token_details"].get("ephemeral_5m_input_tokens")
        parts["cache_write"] = parts["cache_write_1h"] + (as_count(short) or 0)
    return Tokens(usage["input_tokens"], usage["output_tokens"], **parts)
