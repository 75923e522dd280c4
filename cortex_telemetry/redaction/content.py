"""The content policy: prompts, replies and tool data are recorded only with ``captureContent`` on.

On the agent's spans, ``CONTENT_KEYS`` are content. Other instrumentation keeps inventing keys for
content, so in the GenAI namespaces all text is content unless its key is known to be harmless.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ..config import settings
from . import credentials, cuts
from .copying import Copier
from .messages import dumped
from .messages import reply_text as reply_text
from .scrubbing import Scrubber
from .shortening import shortened

# Content on a span of any origin.
_PAYLOAD_KEYS = frozenset(
    "all_messages_events completion final_result input.value messages model_request_parameters output.value "
    "tool_input tool_args tool_output tool_result kwargs "
    "prompt request_data response_data tool_arguments tool_response transcript".split()
)
CONTENT_KEYS = _PAYLOAD_KEYS.union(
    "system_prompt response input output arguments args params parameters result gen_ai.input.messages "
    "gen_ai.output.messages gen_ai.system_instructions gen_ai.tool.call.arguments "
    "gen_ai.tool.call.result".split()
)
_FOREIGN_KEYS = _PAYLOAD_KEYS.union(
    "embeddings events inputs parameters transcription_settings url.query".split()
)
_BOUND_VALUES = ("db.query.parameter", "db.operation.parameter", "db.statement.param", "db.params")
_GENAI_NAMESPACES = tuple(
    f"{name}."
    for name in "ai agno anthropic autogen braintrust crewai embedding gcp.vertex.agent gen_ai haystack "
    "langchain langfuse langsmith litellm llm logfire mcp mlflow openai openinference pydantic_ai reranker "
    "retrieval tool traceloop".split()
)
_HARMLESS = re.compile(
    r"(?:^|[._])(?:ids?|name|model|provider|system|type|kind|role|version|status|state|stage|cause|level|tier"
    r"|(?:finish|stop)_reasons?|formats?|fingerprint|method)$"
)
# Whatever lies under one of these is content, even a number or a field called "name".
_CONTENT_PART = re.compile(
    r"(?:^|\.)(?:arguments?|args|result|content|messages?|prompts?|completions?|(?:input|output)_messages"
    r"|documents|embeddings|parameters|metadata|decision)(?:$|\.)"
)
_COUNTS = ("llm.token_count.", "llm.cost.", "llm.usage.", "gen_ai.usage.", "ai.usage.")
_MASKING_MARGIN = 8192
_NUMBERS = (int, float, bool)


def admitted(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    """An agent span's ``attributes`` with their content captured, or left out if capture is off."""
    if CONTENT_KEYS.isdisjoint(attributes):
        return attributes
    return chosen(attributes, {key: value for key, value in attributes.items() if key not in CONTENT_KEYS})


def chosen(attributes: Mapping[str, Any], harmless: dict[str, Any]) -> dict[str, Any]:
    """``harmless``, the attributes without content, or with capture on, all of ``attributes``."""
    if not settings.active.capture_content:
        return harmless
    return {
        key: value if harmless.get(key) is value else captured(value) for key, value in attributes.items()
    }


def is_genai(name: object) -> bool:
    return isinstance(name, str) and name.startswith(_GENAI_NAMESPACES)


def is_foreign_content(key: object) -> bool:
    """Whether other instrumentation puts content under ``key``, outside the GenAI namespaces."""
    return key in _FOREIGN_KEYS or (isinstance(key, str) and key.startswith(_BOUND_VALUES))


def is_harmless(key: object, value: object) -> bool:
    """Whether an attribute in a GenAI namespace is known to hold no content."""
    return _is_harmless(str(key), type(value) in _NUMBERS)


@lru_cache(10_000)
def _is_harmless(key: str, is_number: bool) -> bool:
    if is_number and (key.endswith(("tokens", "count")) or key.startswith(_COUNTS)):
        return True
    return not _CONTENT_PART.search(key) and (is_number or bool(_HARMLESS.search(key)))


def captured(value: Any) -> Any:
    """A copy of ``value``. Past ``maxContentLength`` it keeps its form and loses its middle."""
    active = settings.active
    limit = active.max_content_length
    # A long value is shortened first, since copying would keep only its start. The margin keeps
    # credentials whole until they are masked: half of one would match no rule.
    value = dumped(value)
    rough = shortened(value, 2 * limit + _MASKING_MARGIN)
    copier = Copier(max(2 * limit + _MASKING_MARGIN, active.max_value_length), active.max_depth)
    copied = copier.copy(rough)
    if copier.size <= limit and rough is value:
        return copied
    masked = Scrubber(credentials.active, sys.maxsize).scrub(copied)
    fitted = shortened(masked, limit)
    if fitted is not masked or rough is not value:
        cuts.report("content", "too_long", detail="Raise maxContentLength to keep more.")
    return fitted
