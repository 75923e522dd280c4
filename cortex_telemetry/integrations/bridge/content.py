"""Keep prompts, replies and tool arguments out of other instrumentation's attributes.

GenAI instrumentation keeps inventing keys for content. So in its namespaces text is withheld unless
the key is known to be harmless. Elsewhere only known keys are withheld.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ... import settings
from ...agent.content import captured

_NAMESPACES = (
    "ai agno anthropic autogen braintrust crewai embedding gcp.vertex.agent gen_ai haystack langchain "
    "langfuse langsmith litellm llm logfire mcp mlflow openai openinference pydantic_ai reranker retrieval "
    "tool traceloop"
)
_GENAI = tuple(f"{name}." for name in _NAMESPACES.split())
_HARMLESS = re.compile(
    r"(?:^|[._])(?:ids?|name|model|provider|system|type|kind|role|version|status|state|stage|cause|level|tier"
    r"|(?:finish|stop)_reasons?|formats?|fingerprint|method)$"
)
# Whatever lies under one of these is content, even a number or a field called "name".
_CONTENT_PART = re.compile(
    r"(?:^|\.)(?:arguments?|args|result|content|messages?|prompts?|completions?|(?:input|output)_messages"
    r"|documents|embeddings|parameters|metadata|decision)(?:$|\.)"
)
_CONTENT_KEYS = frozenset(
    "all_messages_events completion embeddings events final_result input.value inputs messages "
    "model_request_parameters output.value prompt request_data response_data tool_arguments tool_response "
    "transcript transcription_settings url.query".split()
)
_ERROR_TEXT = frozenset(("exception.message", "exception.stacktrace"))
# A search tool's query string is its argument.
_URL_KEYS = frozenset(("url.full", "http.url", "http.target"))
_NUMBERS = (int, float, bool)
_MAX_CACHED_KEYS = 10_000

# Keys that need no look at all, which is nearly every key of nearly every span.
plain_keys: set[str] = set()


def is_genai(name: object) -> bool:
    return isinstance(name, str) and name.startswith(_GENAI)


def without_content(attributes: Mapping[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in attributes.items():
        if key in plain_keys:
            kept[key] = value
        elif key in _URL_KEYS:
            kept[key] = str(value).partition("?")[0]
        elif is_genai(key):
            if _is_harmless(key, type(value) in _NUMBERS):
                kept[key] = value
        elif key in _CONTENT_KEYS:
            if type(value) in _NUMBERS:  # A count that happens to be called "events".
                kept[key] = value
        else:
            kept[key] = value
            if len(plain_keys) < _MAX_CACHED_KEYS and isinstance(key, str) and len(key) <= 256:
                plain_keys.add(key)
    return kept


def of_event(name: str, attributes: Mapping[str, Any], in_genai_span: bool) -> Mapping[str, Any]:
    """What may be recorded of an event's attributes."""
    names_genai = is_genai(name)
    if not (names_genai or in_genai_span) and plain_keys.issuperset(attributes):
        return attributes
    kept = without_content(attributes)
    if names_genai:  # Such as gen_ai.choice, whose keys have no namespace.
        kept = {key: value for key, value in kept.items() if _is_harmless(str(key), type(value) in _NUMBERS)}
    elif in_genai_span:
        kept = {key: value for key, value in kept.items() if key not in _ERROR_TEXT}
    return with_content(attributes, kept)


def with_content(attributes: Mapping[str, Any], harmless: dict[str, Any]) -> dict[str, Any]:
    """``harmless``, and if content is being captured, what was withheld from it."""
    if not settings.active.capture_content:
        return harmless
    return {
        key: value if harmless.get(key) is value else captured(value) for key, value in attributes.items()
    }


@lru_cache(_MAX_CACHED_KEYS)
def _is_harmless(key: str, is_number: bool) -> bool:
    if is_number and key.endswith(("tokens", "count")):
        return True
    return not _CONTENT_PART.search(key) and (is_number or bool(_HARMLESS.search(key)))
