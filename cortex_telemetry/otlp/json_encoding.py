"""Write the schema's messages as OTLP JSON, and read replies.

The text is joined from strings: building dicts for ``json.dumps`` takes several times as long.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice, repeat
from json.encoder import encode_basestring, encode_basestring_ascii
from operator import itemgetter
from typing import Any

from . import schema
from .columns import columns, nested, spread, transposed
from .schema import Field, Message

CONTENT_TYPE = "application/json"
_SELDOM_VARYING = (schema.TEXT, schema.VARINT, schema.FIXED32)
_FEWEST_FOR_COLUMNS = 8
_ROWS_PER_PIECE = 32
_LONG_TEXT = 2000
# The backslash comes first, because the other escapes add more of them.
_ESCAPES = {
    each: encode_basestring_ascii(each)[1:-1].encode() for each in map(chr, (92, 34, 127, *range(32)))
}
_EQUAL_MEANS_SAME = (str, int, bool)  # Not so for 0.0 and -0.0.
_BEFORE_KEY, _AFTER_KEY = f'{{"{schema.KEY.name}":', f',"{schema.VALUE.name}":{{'


def encode(message: Message, item: Any) -> bytearray:
    body = bytearray()
    for piece in _pieces(message, item):
        body += piece.encode(errors="replace")
    return body


def _pieces(message: Message, item: Any) -> Iterator[str]:
    """One message, a little at a time: fresh memory for each copy of a request costs as much as its text."""
    yield "{"
    for place, (field, [value], _) in enumerate(columns(message, [item])):
        yield f'{"," if place else ""}"{field.name}":'
        if isinstance(field.type, str) or not field.repeated:
            opening, [text], closing = _column(field, [value])
            yield from (opening, text, closing)
        elif len(value) == 1:
            yield from chain("[", _pieces(field.type, value[0]), "]")
        else:
            rows = iter(_messages(field.type, value))
            for start in range(0, len(value), _ROWS_PER_PIECE):
                yield "},{" if start else "[{"
                yield "},{".join(islice(rows, _ROWS_PER_PIECE))
            yield "}]"
    yield "}"


def read(body: bytes, *path: Field) -> Any:
    """The value at ``path`` in a reply. None if there is none, or the body is not what it should be."""
    try:
        value = json.loads(body)
        for field in path:
            value = value[field.name]
        return int(value) if path[-1].type == schema.INT64 else value if type(value) is str else None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None


def _messages(message: Message, items: Sequence[Any]) -> Iterable[str]:
    """Each item's members, without the braces."""
    parts: list[Iterable[str]] = []
    occasional: list[Iterable[str]] = []
    between = comma = ""  # The text between two columns is the same in every row.
    for field, values, present in columns(message, items):
        opening, texts, closing = _column(field, values)
        opening = f'"{field.name}":{opening}'
        if present is not None:
            occasional.append(spread([f",{opening}{text}{closing}" for text in texts], present, ""))
            continue
        if field.type in _SELDOM_VARYING and values.count(values[0]) == len(values):
            between += f"{comma}{opening}{next(iter(texts))}{closing}"
        else:
            parts += repeat(f"{between}{comma}{opening}"), texts
            between = closing
        comma = ","
    rows = map("".join, zip(*parts, repeat(between, len(items)), *occasional))
    return rows if comma else [row[1:] for row in rows]


def _column(field: Field, values: Sequence[Any]) -> tuple[str, Iterable[str], str]:
    """What opens each value, the values, and what closes each."""
    if field.type == schema.ATTRIBUTES:
        return "[", _attribute_column(values), "]"
    if isinstance(field.type, str):
        opening, write, closing = _TYPES[field.type]
        return opening, _written(write, values) if write else values, closing
    if field.repeated:
        return "[{", nested(values, partial(_messages, field.type), "},{"), "}]"
    return "{", _messages(field.type, values), "}"


def _quoted(text: str) -> str:
    """As UTF-8, since escapes would double the size. For ASCII, the escaping function is faster."""
    return encode_basestring_ascii(text) if text.isascii() else encode_basestring(text)


def _quoted_long(text: str) -> str:
    """For long ASCII text, a search for each character that needs an escape is faster still."""
    raw = text.encode()
    for character in _ESCAPES:
        if character in text:
            raw = raw.replace(character.encode(), _ESCAPES[character])
    return f'"{raw.decode()}"'


def _written(write: Callable[[Any], str], values: Sequence[Any]) -> Iterable[str]:
    if write is _quoted and all(map(str.isascii, values)):
        write = _quoted_long if min(map(len, values[:8])) > _LONG_TEXT else encode_basestring_ascii
    return map(write, values)


def _double(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'"{json.dumps(value)}"'


@lru_cache(maxsize=256)
def _bounds(bounds: tuple[float, ...]) -> str:
    """Floats are slow to print, and all the series of a histogram have the same ones."""
    return ",".join(map(repr, bounds))


def _attribute_column(mappings: Sequence[Mapping[str, Any]]) -> Iterable[str]:
    """Each mapping's attributes, without the brackets.

    Most spans have the same keys as many others, and each key one type, so these go in columns too.
    """
    by_keys: dict[tuple[str, ...], list[Any]] = defaultdict(list)
    groups = list(map(by_keys.__getitem__, map(tuple, mappings)))
    for group, mapping in zip(groups, mappings):
        group.append(mapping)
    for keys, group in by_keys.items():
        group[:] = [_same_keys(keys, group[:])]
    # Each group now holds an iterator of its texts, so this takes them in the order of the mappings.
    return map(next, map(itemgetter(0), groups))


def _same_keys(keys: tuple[str, ...], mappings: list[Any]) -> Iterator[str]:
    if len(mappings) < _FEWEST_FOR_COLUMNS:
        return map(_attributes, mappings)
    parts: list[Iterable[str]] = []
    between = ""
    for key, values in zip(keys, transposed(map(dict.values, mappings), len(keys))):
        kinds = set(map(type, values))
        if type(None) in kinds:
            return map(_attributes, mappings)
        kind = kinds.pop() if len(kinds) == 1 else object
        opening, write, closing = _SCALARS.get(kind, _ANY)
        between += f"{_BEFORE_KEY}{_quoted(key)}{_AFTER_KEY}{opening}"
        if kind in _EQUAL_MEANS_SAME and values[0] == values[-1] and values.count(values[0]) == len(values):
            between += write(values[0])
        else:
            parts += repeat(between), _written(write, values)
            between = ""
        between += f"{closing}}}}},"
    return map("".join, zip(*parts, repeat(between[:-1], len(mappings))))


def _attributes(mapping: Mapping[str, Any]) -> str:
    return ",".join(
        [
            f"{_BEFORE_KEY}{_quoted(key)}{_AFTER_KEY}{_member(value)}}}}}"
            for key, value in mapping.items()
            if value is not None
        ]
    )


def _member(value: Any) -> str:
    """An attribute's value, without the braces."""
    kind = type(value)
    if kind in _SCALARS:
        opening, write, closing = _SCALARS[kind]
        return f"{opening}{write(value)}{closing}"
    if kind is dict:
        return f'"{schema.MAPPING.name}":{{"{schema.ITEMS.name}":[{_attributes(value)}]}}'
    if value is None:
        return _member(schema.NULL)
    items = ",".join([f"{{{_member(item)}}}" for item in value])
    return f'"{schema.LIST.name}":{{"{schema.ITEMS.name}":[{items}]}}'


# By type: what opens a value, the function that writes it if it needs one, and what closes it.
_TYPES: dict[Any, tuple[str, Any, str]] = {
    schema.TEXT: ("", _quoted, ""),
    schema.ID: ('"', None, '"'),
    schema.BOOL: ("", ("false", "true").__getitem__, ""),
    schema.VARINT: ("", repr, ""),
    schema.SINT32: ("", repr, ""),
    schema.FIXED32: ("", repr, ""),
    schema.INT64: ('"', repr, '"'),
    schema.FIXED64: ('"', repr, '"'),
    schema.DOUBLE: ("", _double, ""),
    **dict.fromkeys(
        [schema.FIXED64S, schema.VARINTS], ('["', lambda counts: '","'.join(map(repr, counts)), '"]')
    ),
    schema.DOUBLES: ("[", _bounds, "]"),
}
_SCALARS: dict[type, tuple[str, Callable[[Any], str], str]] = {
    # An attribute's float is always finite.
    kind: (f'"{field.name}":{opening}', repr if kind is float else write, closing)
    for kind, field in schema.SCALARS.items()
    for opening, write, closing in [_TYPES[field.type]]
}
_ANY = ("", _member, "")
