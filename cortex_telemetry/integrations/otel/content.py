"""Keep prompts, replies and tool arguments out of other instrumentation's attributes and errors.

GenAI instrumentation keeps inventing keys for content. So in its namespaces text is withheld unless
the key is known to be harmless. Elsewhere only known keys are withheld.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ...config import settings
from ...context.stacks import SPAN, nodes
from ...redaction import exceptions
from ...redaction.content import captured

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
# This library's plug-ins record content in namespaces of their own, and its workspaces in the standard
# ones for files and processes. So on its spans, every namespace but these two counts as GenAI's.
STRICT_LIBRARY = "pydantic-ai"
_NEVER_STRICT = ("app.", "server.")
ERROR_TEXT = frozenset(("exception.message", "exception.stacktrace"))
_URL_KEYS = frozenset(("url.full", "url.path", "http.url", "http.target"))
_NUMBERS = (int, float, bool)
_MAX_CACHED_NAMES = 10_000
_MAX_CACHED_LENGTH = 256
_current_span = SPAN.get

# Keys and event names that need no look at all, which is nearly all of them.
plain_keys: set[str] = set()
plain_events: set[str] = set()


def sift(attributes: Mapping[str, Any], strict: bool) -> tuple[dict[str, Any], bool]:
    """``attributes`` without their content, and whether any of their keys is GenAI's.

    ``strict`` says that they are for a span of ``STRICT_LIBRARY``.
    """
    harmless, any_genai = {}, False
    for key, value in attributes.items():
        if key in plain_keys and not strict:
            harmless[key] = value
        elif key in _URL_KEYS:
            # A query string may hold a prompt, and a tool puts its arguments in the path as well.
            harmless[key] = _origin(str(value)) if _is_in_tool() else str(value).partition("?")[0]
        elif _is_genai(key) or (strict and _is_strict_key(key)):
            any_genai = True
            if _is_harmless(key, type(value) in _NUMBERS):
                harmless[key] = value
        elif key not in _CONTENT_KEYS:
            harmless[key] = value
            if key not in ERROR_TEXT:  # Whether these are plain depends on the error.
                _remember(plain_keys, key)
        elif type(value) in _NUMBERS:  # A count that happens to be called "events".
            harmless[key] = value
    return harmless, any_genai


def admitted(attributes: Mapping[str, Any], harmless: dict[str, Any]) -> dict[str, Any]:
    """``harmless``, and if content is being captured, what was withheld from it."""
    if not settings.active.capture_content:
        return harmless
    return {
        key: value if harmless.get(key) is value else captured(value) for key, value in attributes.items()
    }


def of_event(name: str, attributes: Mapping[str, Any], strict: bool, hide_error: bool) -> dict[str, Any]:
    """What may be recorded of an event's attributes."""
    harmless, _ = sift(attributes, strict)
    if _is_genai(name):  # Such as gen_ai.choice, whose keys have no namespace.
        harmless = {
            key: value for key, value in harmless.items() if _is_harmless(str(key), type(value) in _NUMBERS)
        }
    else:
        _remember(plain_events, name)
    if hide_error:
        harmless = {key: value for key, value in harmless.items() if key not in ERROR_TEXT}
    return admitted(attributes, harmless)


def hides_error(error: BaseException | None, in_genai_span: bool) -> bool:
    """Whether an error's text counts as content. If so, it does on the spans further out too.

    Frameworks quote the reply that they refused, and tools quote their arguments.
    """
    if not (in_genai_span or _is_in_tool()):
        return exceptions.is_withheld(error)
    exceptions.withhold(error)
    return True


def _is_in_tool() -> bool:
    return _current_span() is not None and any(
        span.end_ns >= 0 and ("gen_ai.tool.name" in span.attributes or "tool_name" in span.attributes)
        for span in nodes(SPAN)
    )


def _origin(url: str) -> str:
    found = re.match(r"[^/?#]*//[^/?#]*", url)
    return found[0] if found else ""


def _is_genai(name: object) -> bool:
    return isinstance(name, str) and name.startswith(_GENAI)


def _is_strict_key(key: object) -> bool:
    return key == "metadata" or (isinstance(key, str) and "." in key and not key.startswith(_NEVER_STRICT))


def _remember(names: set[str], name: object) -> None:
    if isinstance(name, str) and len(name) <= _MAX_CACHED_LENGTH:
        if len(names) >= _MAX_CACHED_NAMES:
            names.clear()
        names.add(name)


@lru_cache(_MAX_CACHED_NAMES)
def _is_harmless(key: str, is_number: bool) -> bool:
    if is_number and key.endswith(("tokens", "count")):
        return True
    return not _CONTENT_PART.search(key) and (is_number or bool(_HARMLESS.search(key)))
