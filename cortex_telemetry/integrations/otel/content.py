"""Apply the content policy to other instrumentation's attributes, events and errors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...context.stacks import SPAN, nodes
from ...redaction import exceptions
from ...redaction.content import chosen, is_foreign_content, is_genai, is_harmless
from ...redaction.literals import without_literals, without_tokens

# This library's plug-ins record content in namespaces of their own, and its workspaces in the standard
# ones for files and processes. So on its spans, every namespace but these two counts as GenAI's.
STRICT_LIBRARY = "pydantic-ai"
_NEVER_STRICT = ("app.", "server.")
ERROR_TEXT = frozenset(("exception.message", "exception.stacktrace"))
_URL_KEYS = frozenset(("url.full", "url.path", "http.url", "http.target"))
_STATEMENT_KEYS = frozenset(("db.statement", "db.query.text"))
_NUMBERS = (int, float, bool)
_MAX_CACHED_NAMES = 10_000
_MAX_CACHED_LENGTH = 256
_current_span = SPAN.get

# Keys and event names that need no look at all, which is nearly all of them.
plain_keys: set[str] = set()
plain_events: set[str] = set()
# GenAI keys that were found harmless: with any value, and with a number.
_harmless_genai_keys: set[str] = set()
_genai_counts: set[str] = set()


def sift(attributes: Mapping[str, Any], strict: bool) -> tuple[dict[str, Any], bool]:
    """``attributes`` without their content, and whether any of their keys is GenAI's.

    ``strict`` says that they are for a span of ``STRICT_LIBRARY``.
    """
    harmless, any_genai = {}, False
    for key, value in attributes.items():
        if key in plain_keys and not strict:
            harmless[key] = value
        elif key in _harmless_genai_keys or (key in _genai_counts and type(value) in _NUMBERS):
            harmless[key], any_genai = value, True
        elif key in _URL_KEYS:
            # A query string may hold a prompt, and a tool puts its arguments in the path as well.
            harmless[key] = _origin(str(value)) if _is_in_tool() else without_tokens(str(value))
        elif key in _STATEMENT_KEYS:
            harmless[key] = without_literals(str(value))
        elif is_genai(key) or (strict and _is_strict_key(key)):
            any_genai = True
            if is_harmless(key, value):
                harmless[key] = value
                if is_genai(key):
                    _remember(_genai_counts if type(value) in _NUMBERS else _harmless_genai_keys, key)
        elif not is_foreign_content(key):
            harmless[key] = value
            if key not in ERROR_TEXT:  # Whether these are plain depends on the error.
                _remember(plain_keys, key)
        elif type(value) in _NUMBERS:  # A count that happens to be called "events".
            harmless[key] = value
    return harmless, any_genai


def of_event(name: str, attributes: Mapping[str, Any], strict: bool, hide_error: bool) -> dict[str, Any]:
    """What may be recorded of an event's attributes."""
    harmless, _ = sift(attributes, strict)
    if is_genai(name):  # Such as gen_ai.choice, whose keys have no namespace.
        harmless = {key: value for key, value in harmless.items() if is_harmless(key, value)}
    else:
        _remember(plain_events, name)
    if hide_error:
        harmless = {key: value for key, value in harmless.items() if key not in ERROR_TEXT}
    return chosen(attributes, harmless)


def hides_error(error: BaseException | None, in_genai_span: bool, attributes: Mapping[str, Any]) -> bool:
    """Whether an error's text counts as content. If so, it does on the spans further out too.

    Frameworks quote the reply that they refused, tools their arguments, and databases a statement's values.
    """
    if not (in_genai_span or _is_in_tool()) and _STATEMENT_KEYS.isdisjoint(attributes):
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


def _is_strict_key(key: object) -> bool:
    return key == "metadata" or (isinstance(key, str) and "." in key and not key.startswith(_NEVER_STRICT))


def _remember(names: set[str], name: object) -> None:
    if isinstance(name, str) and len(name) <= _MAX_CACHED_LENGTH:
        if len(names) >= _MAX_CACHED_NAMES:
            names.clear()
        names.add(name)
