"""Describe an exception for a span.

A stack trace names files, lines and functions, and quotes no source: a line of code can hold a
prompt or a key.
"""

from __future__ import annotations

import re
from typing import Any

from ..config import settings
from ..context.stacks import SPAN, nodes
from .key_names import is_random
from .literals import constants, interpolated, traceback_steps, without_tokens, wording
from .shapes import MASK

_MAX_FRAMES = 64
_MAX_CAUSES = 8
_MAX_GROUP_DEPTH = 3
_MAX_RELATED = 64
_PROVIDER_SDKS = ("openai", "anthropic", "groq", "google.genai", "pydantic_ai")
# Their errors quote a URL, whose query is often a tool's argument.
_HTTP_LIBRARIES = ("httpx", "requests.", "urllib3.", "aiohttp.")
_PATH = r"(url\W{1,2}(?:\w+://[^\s/]+)?)(/(?!/)(?:[^\s'?]|'\w)+)"
# A refused key, an unknown model, a rate limit. Any other reply may quote the prompt or the output.
_STATUSES_WITHOUT_CONTENT = (401, 404, 429)
# pydantic-ai's errors that have no body, and whose text is for or from the model.
_CONTENT_ERRORS = ("ToolRetryError", "ModelRetry", "ToolFailed", "ContentFilterError")
# The SDKs' own complaints that quote a reply or a tool's arguments: how each starts, and where to cut it.
_QUOTING_MESSAGES = (
    ("Failed to parse response as JSON", " Raw response:"),
    ("Unable to parse tool parameter JSON", " Error:"),
    ("Failed to invoke function", " with converted arguments"),
    ("Failed to parse parameter", " argument value"),
)
# Set on an exception that left a tool or a model call: the content that its message quotes.
_WITHHELD = "_cortex_telemetry_withheld"
_STEPS_WITH_CONTENT = ("llm_call", "tool_execution", "mcp_call")
_HOW_TO_SEE = "(set captureContent to see the message)"
# LangGraph raises these to pause for a human or for a shutdown, and ParentCommand to go to another node.
PAUSES = ("GraphInterrupt", "NodeInterrupt", "GraphDrained")
_NO_FAILURES = frozenset((*PAUSES, "ParentCommand", "CancelledError"))


def is_failure(error: BaseException) -> bool:
    """Cancellation, a pause, a closed generator and a request to exit are not failures."""
    return isinstance(error, Exception) and type(error).__name__ not in _NO_FAILURES


def withhold(error: BaseException | None, content: object = None) -> None:
    """From now on, record ``error`` without the data that it quotes, such as any text in ``content``."""
    for each in _with_related(error):
        vars(each)[_WITHHELD] = (*vars(each).get(_WITHHELD, ()), *interpolated(each, content))[:_MAX_RELATED]


def is_withheld(error: BaseException | None) -> bool:
    """An error that a withheld one led to may quote it, so it counts too."""
    return any(_WITHHELD in vars(each) for each in _with_related(error))


def _with_related(error: BaseException | None) -> list[BaseException]:
    """``error`` with its causes and its group's members, which a stack trace quotes too."""
    found = [] if error is None else [error]
    for each in found:
        if len(found) < _MAX_RELATED:  # Causes can form a loop.
            members = getattr(each, "exceptions", ())
            for other in (each.__cause__ or each.__context__, *(members if type(members) is tuple else ())):
                if isinstance(other, BaseException):
                    found.append(other)
    return found


def message_of(error: BaseException) -> str:
    try:
        # These quote the data that failed, which is often a model's reply.
        if type(error).__name__.endswith("ValidationError") and callable(getattr(error, "errors", None)):
            return "; ".join(map(_problem, error.errors()))  # type: ignore[attr-defined]
        module = type(error).__module__
        if module.startswith("jsonschema.") and hasattr(error, "json_path"):
            return f"{error.json_path}: {error.validator}"  # type: ignore[attr-defined]
        if settings.active.capture_content:
            return str(error)
        if module.startswith(_PROVIDER_SDKS):
            message = _without_raw_reply(_provider_message(error))
            if (
                _HOW_TO_SEE in message
                or _status(error) in _STATUSES_WITHOUT_CONTENT
                or not is_withheld(error)
            ):
                return message
        quoted = [text for each in _with_related(error) for text in vars(each).get(_WITHHELD, ())]
        if module == "subprocess" or module.startswith(_HTTP_LIBRARIES):
            return _without_arguments(error, quoted)
        if is_withheld(error):
            return wording(error, _without_raw_reply(str(error)), quoted)
        return _without_raw_reply(str(error))
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def _problem(problem: dict[str, Any]) -> str:
    # The name of a field that should not be there is part of the data.
    place = problem["loc"][:-1] if problem["type"] == "extra_forbidden" else problem["loc"]
    # So is a key of a mapping, which can be told from a field only if it is no name.
    names = [part if re.fullmatch(r"[\w\[\]-]*", part) else "..." for part in map(str, place)]
    return f"{'.'.join(names)}: {problem['type']}".removeprefix(": ")


def _without_raw_reply(message: str) -> str:
    for start, marker in _QUOTING_MESSAGES:
        if message.startswith(start) and marker in message:
            return f"{message.partition(marker)[0]} {_HOW_TO_SEE}"
    return message


def _without_arguments(error: BaseException, quoted: list[str]) -> str:
    """A failed command keeps only its program, and a failed request its URL without query or tokens."""
    message, command = str(error), getattr(error, "cmd", None)
    if command:
        words = str(command[0] if isinstance(command, (list, tuple)) else command).split()
        program = (
            words[0] if words and "=" not in words[0] else ""
        )  # A shell's command may start with a value.
        return message.replace(str(command), f"{program} ...")
    if is_withheld(error):  # A tool puts its arguments in the path as well, or takes a whole URL.
        if type(error).__name__.startswith(("Invalid", "Missing", "Location")):
            return wording(error, message, quoted)
        source = " ".join(constants(error))

        def spelled(part: re.Match[str]) -> str:
            return part[0] if f"/{part[0]}" in source and part[0] not in quoted else "..."

        message = re.sub(_PATH, lambda url: url[1] + re.sub("[^/]+", spelled, url[2]), message)
    message = re.sub(r"\?\S+?(?=['\"]?(?:\s|$))", "?...", message)
    return re.sub(r"/[^\s'\"?]+", lambda path: without_tokens(path[0]), message)


def _status(error: BaseException) -> object:
    return getattr(error, "status_code", None) or getattr(error, "code", None)


def _provider_message(error: BaseException) -> str:
    body = getattr(error, "body", None) or getattr(error, "details", None)
    status = _status(error)
    if status == 401:  # A gateway may quote the key that it refused, and its keys can have any shape.
        return re.sub(r"[\w+/-]{16,}=*", lambda word: MASK if is_random(word[0]) else word[0], str(error))
    has_content = body or type(error).__name__.startswith(_CONTENT_ERRORS)
    if not has_content or status in _STATUSES_WITHOUT_CONTENT:
        return str(error)
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    named = [body.get(key) for key in ("type", "code", "status")] if isinstance(body, dict) else []
    words = [word for word in named if isinstance(word, str) and word.isidentifier() and len(word) <= 64]
    prefix = [f"HTTP {status}"] if isinstance(status, int) else []
    return " ".join([*prefix, *words, _HOW_TO_SEE])


def described(error: BaseException) -> dict[str, str]:
    """The attributes of an ``exception`` event."""
    if not settings.active.capture_content and any(map(_holds_content, nodes(SPAN))):
        withhold(error)
    message = message_of(error)
    return {
        "exception.type": type(error).__name__,
        "exception.message": message,
        "exception.stacktrace": _stack_trace(error, message),
    }


def _holds_content(span: Any) -> bool:
    return span.end_ns >= 0 and (span.name in _STEPS_WITH_CONTENT or "gen_ai.tool.name" in span.attributes)


def _stack_trace(error: BaseException, message: str) -> str:
    """The traceback of ``error`` and of its causes, oldest first as Python prints them."""
    text = _traceback(error, message)
    for _ in range(_MAX_CAUSES):
        cause = error.__cause__
        if cause is None and not error.__suppress_context__:
            cause = error.__context__
        if cause is None:
            break
        text = f"{_traceback(cause, message_of(cause))}\n\nThe error above led to this one:\n\n{text}"
        error = cause
    return text


def _traceback(error: BaseException, message: str, depth: int = 0) -> str:
    lines = []
    for step in traceback_steps(error):
        code = step.tb_frame.f_code
        lines.append(f'  File "{code.co_filename}", line {step.tb_lineno}, in {code.co_name}\n')
    if len(lines) > _MAX_FRAMES:
        lines[8 : 8 - _MAX_FRAMES] = [f"  ... {len(lines) - _MAX_FRAMES} more frames\n"]
    text = f"Traceback (most recent call last):\n{''.join(lines)}{type(error).__name__}: {message}"
    if type(error).__name__ in ("ExceptionGroup", "BaseExceptionGroup") and depth < _MAX_GROUP_DEPTH:
        for member in getattr(error, "exceptions", ())[:_MAX_CAUSES]:
            text += f"\n\nIn that group:\n\n{_traceback(member, message_of(member), depth + 1)}"
    return text
