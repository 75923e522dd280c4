"""Write the schema's messages as protobuf, and read replies."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

from ..protobuf import FIXED32, FIXED64, SIZED, VARINT, double, sized, varint, zigzag
from . import schema
from .columns import columns, nested, spread
from .schema import Field, Message

CONTENT_TYPE = "application/x-protobuf"


def encode(message: Message, item: Any) -> bytes:
    [body] = _messages(message, [item])
    return body


# By type: its wire type, and the function that writes a value.
_TYPES: dict[Any, tuple[int, Callable[[Any], bytes]]] = {
    schema.TEXT: (SIZED, lambda text: sized(text.encode())),
    schema.ID: (SIZED, lambda digits: sized(bytes.fromhex(digits))),
    schema.BOOL: (VARINT, varint),
    schema.VARINT: (VARINT, varint),
    schema.INT64: (VARINT, varint),
    schema.SINT32: (VARINT, zigzag),
    schema.VARINTS: (SIZED, lambda counts: sized(b"".join(map(varint, counts)))),
    schema.FIXED32: (FIXED32, struct.Struct("<I").pack),
    schema.FIXED64: (FIXED64, struct.Struct("<Q").pack),
    schema.DOUBLE: (FIXED64, double),
    schema.FIXED64S: (SIZED, lambda counts: sized(struct.pack(f"<{len(counts)}Q", *counts))),
    schema.DOUBLES: (SIZED, lambda bounds: sized(struct.pack(f"<{len(bounds)}d", *bounds))),
}


def _tag(field: Field) -> bytes:
    is_message = not isinstance(field.type, str) or field.type == schema.ATTRIBUTES
    return varint(field.number << 3 | (SIZED if is_message else _TYPES[field.type][0]))


def _messages(message: Message, items: Sequence[Any]) -> Iterable[bytes]:
    parts: list[Iterable[bytes]] = [repeat(b"", len(items))]
    for field, values, present in columns(message, items):
        encoded = _column(field, _tag(field), values)
        parts.append(encoded if present is None else spread(encoded, present, b""))
    return map(b"".join, zip(*parts))


def _column(field: Field, tag: bytes, values: Sequence[Any]) -> Iterable[bytes]:
    if field.type == schema.ATTRIBUTES:
        return map(partial(_attributes, tag), values)
    if isinstance(field.type, str):
        return map(tag.__add__, map(_TYPES[field.type][1], values))
    embedded = partial(_embedded, tag, field.type)
    return nested(values, embedded, b"") if field.repeated else embedded(values)


def _embedded(tag: bytes, message: Message, items: Sequence[Any]) -> list[bytes]:
    return [b"".join((tag, varint(len(body)), body)) for body in _messages(message, items)]


_SCALARS = {kind: (_tag(field), _TYPES[field.type][1]) for kind, field in schema.SCALARS.items()}
_LIST, _MAPPING, _ITEMS = map(_tag, (schema.LIST, schema.MAPPING, schema.ITEMS))


@lru_cache(maxsize=2000)
def _before_value(key: str) -> bytes:
    return _tag(schema.KEY) + sized(key.encode()) + _tag(schema.VALUE)


def _attributes(tag: bytes, attributes: Mapping[str, Any]) -> bytes:
    pairs = [
        sized(_before_value(key) + sized(_value(value)))
        for key, value in attributes.items()
        if value is not None
    ]
    return tag.join([b"", *pairs])


def _value(value: Any) -> bytes:
    kind = type(value)
    if kind in _SCALARS:
        tag, write = _SCALARS[kind]
        return tag + write(value)
    if kind is dict:
        return _MAPPING + sized(_attributes(_ITEMS, value))
    if value is None:
        return _value(schema.NULL)
    return _LIST + sized(b"".join([_ITEMS + sized(_value(item)) for item in value]))


def read(body: bytes, *path: Field) -> Any:
    """The value at ``path`` in a reply. None if there is none, or the body is not what it should be."""
    value: Any = body
    try:
        for field in path:
            value = dict(_fields(value))[_read_varint(_tag(field), 0)[0]]
    except (IndexError, KeyError):
        return None
    return value.decode(errors="replace") if path[-1].type == schema.TEXT else value


def _fields(body: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Each field's tag, and its number or its bytes."""
    position = 0
    while position < len(body):
        tag, position = _read_varint(body, position)
        if tag & 7 == VARINT:
            number, position = _read_varint(body, position)
            yield tag, number
            continue
        if tag & 7 == SIZED:
            size, position = _read_varint(body, position)
        else:
            size = {FIXED64: 8, FIXED32: 4}[tag & 7]
        yield tag, body[position : position + size]
        position += size


def _read_varint(body: bytes, position: int) -> tuple[int, int]:
    """The number at ``position``, and the position after it."""
    number = 0
    for index, byte in enumerate(body[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise IndexError("a varint has no end")
