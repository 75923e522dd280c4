"""Take the data out of a database statement, a URL or an error's message, and keep its form."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import FrameType, TracebackType
from typing import Any
from urllib.parse import unquote

from .key_names import is_random
from .shapes import MASK

_SQL_VERBS = re.compile(
    r"(?i)[\s(]*(?:/\*|--|(?:select|insert|update|delete|with|create|alter|drop|merge|replace|upsert|call|pragma"
    r"|explain|begin|commit|rollback|savepoint|release|truncate|grant|revoke|show|copy|vacuum|match)\b)"
)
_SQL_TOKEN = re.compile(
    r"(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))"
    r"|(?P<literal>'(?:[^']|'')*'?|\$(?P<tag>[A-Za-z_]{0,64})\$.*?(?:\$(?P=tag)\$|\Z)"
    r"|(?<![\w$:?])(?:\d[\w.]*(?:-\w+)*))"
    r'|(?P<quoted>"(?:[^"\\]|\\.|"")*"?)|`[^`]*`|(?P<values>\b(?i:values|in)\s*\()|(?P<clause>\b(?i:from|returning|on)\b)',
    re.DOTALL,
)
_COMPARED = re.compile(r"(?i)(?:[=<>]|\b(?:like|between|then|else|password|identified by))\s*$")
_JSON_VALUE = re.compile(r"""("(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?)(\s*:)?|(?<![\w$])\d[\w.]*""", re.DOTALL)
_COMMAND = re.compile(r"[A-Za-z][\w.]{0,39}(?!\S)")
_ID_SEGMENT = re.compile(
    r"[a-z]{2,10}[_-][A-Za-z0-9]{1,32}|[0-9a-fA-F-]{36}|[0-9a-f]{24}|[0-9A-Z]{26}|.*\..*"
)

_ELIDED = "..."
_OPENING = re.compile(
    r"""(?<!\w)[bru]?(['"`])|([“‘«{<]|\[(?!(?:Errno|WinError) -?\d+\]|\.\.\.\])|\((?=['"]))"""
)
_CLOSING = dict(zip("“‘«{<[(", "”’»}>])"))
_POSITION = re.compile(r"(?:line \d+ column \d+ \(char \d+\)|b?\W?\.\.\.\W?)")
_WORD = re.compile(r"\b(?!\d{1,3}\b)\w+")
_MAX_MESSAGE = 4096
_MAX_VALUES = 1000
_MAX_FRAMES = 32


def without_literals(statement: str) -> str:
    """SQL or a JSON query with ``?`` for each value. A command, such as Redis's, keeps only its name."""
    if _SQL_VERBS.match(statement):
        return _sql_without_literals(statement)
    if re.match(r"\s*(?:[\w.]+[ (]?)?[{\[]", statement):
        return _JSON_VALUE.sub(lambda found: found[0] if found[2] else "?", statement)
    lines = statement.splitlines()
    # A later line is a pipeline's next command, or more of a value.
    return "\n".join(
        " ".join([command[0], *"?" * (len(line.split()) - 1)])
        for number, line in enumerate(lines)
        if (command := _COMMAND.match(line)) and (number == 0 or command[0].isupper())
    )


def _sql_without_literals(statement: str) -> str:
    if "\\'" in statement:  # Whether a backslash escapes a quote depends on the database.
        statement = f"{statement[: statement.index(chr(39))]}''{statement[statement.rindex(chr(39)) + 1 :]}"
    in_values = False

    def replace(found: re.Match[str]) -> str:
        nonlocal in_values
        text, start, end = found[0], found.start(), found.end()
        if found["values"] or found["clause"]:
            in_values = bool(found["values"])
        elif found["quoted"] and "." not in (statement[start - 1 : start], statement[end : end + 1]):
            # Double quotes hold a name in standard SQL, and text in MySQL and SQLite.
            is_value = in_values or _COMPARED.search(statement, max(start - 20, 0), start)
            return "?" if is_value or not text[1:-1].isidentifier() else text
        return "" if found["comment"] else "?" if found["literal"] else text

    return _SQL_TOKEN.sub(replace, statement).strip()


def without_tokens(url: str) -> str:
    """``url`` without its query, and with a mask for each part of its path that could be a token."""
    parts = url.partition("?")[0].partition("#")[0].split("/")
    return "/".join(
        MASK if len(part) >= 20 and is_random(part) and not _ID_SEGMENT.fullmatch(part) else part
        for part in parts
    )


def interpolated(error: BaseException, content: object) -> list[str]:
    """The texts in the message of ``error`` that come from ``content`` or from a variable of its frames."""
    found = []
    with suppress(Exception):  # Another thread may be changing a variable.
        message = str(error)
        decoded = f"{message}\n{unquote(message)}"
        found += [text for text in _texts([content]) if text[:_MAX_MESSAGE] in decoded]
        variables = [
            value
            for frame in _frames(error)
            if frame.f_code.co_name != "<module>"
            for value in frame.f_locals.values()
        ]
        # A variable that holds the whole message is the wording.
        found += [text for text in _texts(variables) if text != message and text[:_MAX_MESSAGE] in decoded]
    return found


def wording(error: BaseException, message: str, data: Iterable[str]) -> str:
    """``message`` without ``data``, without whatever it quotes, and without a detail after a colon."""
    whole = message = message[:_MAX_MESSAGE]
    for text in sorted({*data, *interpolated(error, None)}, key=len, reverse=True):
        if text[:64] in message:
            start = r"(?<!\w)" if text[0].isalnum() else ""
            pattern = re.escape(text) + r"(?!\w)" if len(text) <= 256 else re.escape(text[:64]) + "(?s:.*)"
            message = re.sub(start + pattern, _ELIDED, message)
    message = _without_quoted(message)
    # The text after a colon is wording only if the source or the operating system spells it out.
    spelled = constants(error)
    if whole in spelled or (isinstance(error, OSError) and error.strerror):
        return message
    head, *details = re.split(r"(: |\n)", message)
    for separator, detail in zip(details[::2], details[1::2]):
        pieces = re.split(r"b?\W?\.\.\.\W?", detail)
        if not _POSITION.fullmatch(detail) and not all(
            any(piece in text for text in spelled) for piece in pieces
        ):
            head = f"{head.rstrip(':')}: {_ELIDED}"
            break
        head += separator + detail
    return _without_filled_in(error, whole, head)


def _without_filled_in(error: BaseException, whole: str, message: str) -> str:
    """Where the raising function made the message, keep only its own words, its cause's and counts."""
    own = constants(error, 1)
    is_formatted = any(len(start := text.partition("{")[0]) > 3 and whole.startswith(start) for text in own)
    if not is_formatted and not _is_computed(error, whole):
        return message
    cause = error.__cause__ or error.__context__
    for name, value in list(_frames(error)[-1].f_globals.items()):
        if type(value) is str and name.isupper() and ("{" in value or "%s" in value):  # a template
            own.append(value[:_MAX_MESSAGE])
    known = set(_WORD.findall(" ".join([*own, _without_quoted(str(cause or "")[:_MAX_MESSAGE])])))
    message = _WORD.sub(lambda word: word[0] if word[0] in known else _ELIDED, message)
    return re.sub(r"\.{3}(?:[ ,./@-]{0,2}\.{3})+", _ELIDED, message)


def _is_computed(error: BaseException, message: str) -> bool:
    """Whether the source is like ``raise ValueError(reply.text)``, with a message that no variable holds."""
    steps = traceback_steps(error)
    if not steps or type(error).__module__ != "builtins":  # Another class may have words of its own.
        return False
    from opcode import opname

    frame, position = steps[-1].tb_frame, steps[-1].tb_lasti
    operations = [opname[code] for code in frame.f_code.co_code[: position + 1 : 2] if code]
    variables = [*frame.f_locals.values(), *frame.f_globals.values()]
    return (
        operations[-1:] == ["RAISE_VARARGS"]
        and operations[-2].startswith("CALL")
        and not any(type(value) is str and value == message for value in variables)
    )


def _without_quoted(message: str) -> str:
    """Data can hold quotes of its own, so a quotation runs to the last mark that could close it."""
    kept = ""
    while found := _OPENING.search(message):
        mark = found[1] or found[2]
        closing = _CLOSING.get(mark, mark)
        rest = message[found.end() :]
        # Several plain quotations keep the words between them.
        simple = found[1] and re.match(rf"[\w .-]*{mark}(?!\w)", rest) and rest.count(mark) % 2
        end = rest.find(closing) if simple else rest.rfind(closing)
        if end < 0 and mark == "<":
            kept, message = kept + message[: found.end()], rest
            continue
        kept += f"{message[: found.end()]}{_ELIDED}{closing}"
        message = rest[end + 1 :] if end >= 0 else ""
    return kept + message


def constants(error: BaseException, depth: int = _MAX_FRAMES) -> list[str]:
    """The texts that the source spells out, in the innermost functions that ``error`` left."""
    return [text for frame in _frames(error)[-depth:] for text in frame.f_code.co_consts if type(text) is str]


def traceback_steps(error: BaseException) -> list[TracebackType]:
    """Outermost first. ``traceback.walk_tb`` would not say which instruction raised."""
    steps, step = [], error.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    return steps


def _frames(error: BaseException) -> list[FrameType]:
    return [step.tb_frame for step in traceback_steps(error)[-_MAX_FRAMES:]]


def _texts(values: list[Any]) -> Iterator[str]:
    """The strings and long numbers in ``values``, at any depth, up to a limit."""
    for value in islice(values, _MAX_VALUES):  # It grows as containers are opened.
        if isinstance(value, str) and len(value) >= 3:
            yield str.__str__(value)
        elif type(value) is int and 1000 <= value < 10**30:
            yield str(value)
        elif type(value) in (dict, list, tuple):
            values += islice(value.values() if type(value) is dict else value, 100)
