"""Read the fields of a reply, whether it is decoded JSON or an SDK's object."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Protocol

from ... import health
from ...records import MAX_COUNT, as_count

MAX_TEXT = 1024
MAX_UNKNOWN_COUNTS = 16
_MAX_COUNT_NAME = 100
_MAX_NESTING = 4
# Numbers in a usage object that measure something other than usage. Seconds of audio or video are usage.
_NOT_USAGE = (
    r"(?<![a-z])time(?![a-z])|(?-i:Time)|timing|timestamp|latency|(?<!audio_)(?<!video_)duration|ttft"
    r"|cost|price|credit|balance|quota|limit|remaining|budget|per_?sec|ratio\b|percent"
    r"|\b(?:id|index|created|version)\b|_(?:ms|ns|at|id|rate|tps)\b"
)

# Maps each field of a usage object to the name of its count, to the schema of a nested object, or to None
# if the field changes no price.
Schema = dict[str, Any]


class Fields(Protocol):
    def get(self, name: str, /) -> Any: ...


class UnreadableCount(Exception):
    """A total is there, but is no count."""


class _Attributes:
    """An object of any class, such as a protobuf message, seen as a mapping."""

    __slots__ = ("_source",)

    def __init__(self, source: object) -> None:
        self._source = source

    def get(self, name: str, /) -> Any:
        try:
            return getattr(self._source, name, None)
        except Exception:
            return None


_NO_FIELDS: Fields = {}


def fields_of(value: Any) -> Fields:
    if type(value) is dict:
        return value
    if value is None:
        return _NO_FIELDS
    # A pydantic model is slow to say that it lacks an attribute, so read its dictionaries.
    if hasattr(type(value), "__pydantic_extra__"):
        extra = value.__pydantic_extra__
        declared: dict[str, Any] = value.__dict__
        return {**declared, **extra} if extra else declared
    if type(value) is SimpleNamespace:
        return vars(value)
    if type(value).__module__ == "unittest.mock":  # It would make up every attribute that is asked for.
        given = {**value._mock_children, **vars(value)}
        return {name: given[name] for name in given if not name.startswith(("_", "method_calls"))}
    return value if isinstance(value, Mapping) else _Attributes(value)


def each_of(value: Any) -> list[Fields]:
    """The items of a list. Anything else has none."""
    if type(value) is list or (isinstance(value, Sequence) and not isinstance(value, (str, bytes))):
        return [fields_of(item) for item in value]
    return []


def text(value: Any) -> str | None:
    """A name or an id, which an SDK may hold in an enum."""
    if type(value) is not str:
        if value is None:
            return None
        value = getattr(value, "value", value)
        if not isinstance(value, str):
            return None
    return value[:MAX_TEXT] or None


def has_count(fields: Fields, name: str) -> bool:
    """A mock has every attribute, so the value must really be a count."""
    value = fields.get(name)
    return value is not None and (type(value) is int or as_count(value) is not None)


def total(value: Any) -> int:
    """An input or output total. Taking a bad one as 0 would give a wrong bill, so it voids the reading."""
    if type(value) is int and 0 <= value <= MAX_COUNT:
        return value
    if value is None:
        return 0
    count = as_count(value)
    if count is None:
        raise UnreadableCount
    return count


def part(value: Any) -> int:
    """A detail, such as the cached tokens. A bad one is left out and counted."""
    if not value:
        return 0
    if type(value) is int and 0 < value <= MAX_COUNT:
        return value
    count = as_count(value)
    if count is None:
        health.drop("token_detail", "unreadable", detail="A reply held a token detail that is no count.")
    return count or 0


def schema(ignored: str = "", **counts: str | Schema) -> Schema:
    """A keyword is a count with the fields that may hold it, or a field with the schema of its object."""
    made: Schema = dict.fromkeys(ignored.split())
    for name, fields in counts.items():
        made.update(dict.fromkeys(fields.split(), name) if isinstance(fields, str) else {name: fields})
    return made


class Tally:
    """The counts that a schema finds in a usage object, and by name those that it does not know."""

    __slots__ = ("counts", "unknown")

    def __init__(self, usage: Fields, known: Schema) -> None:
        self.counts: dict[str, int] = {}
        self.unknown: dict[str, int] = {}
        self.read(usage, known)

    def read(self, usage: Fields, known: Schema, path: str = "") -> None:
        counts = self.counts
        listable = type(usage) is dict or isinstance(usage, Mapping)
        for name, value in usage.items() if listable else zip(known, map(usage.get, known)):  # type: ignore[attr-defined]
            if not value:
                continue
            meaning = known.get(name, self)
            if meaning is None:
                continue
            if type(meaning) is str:
                # Gateways give one count under several names.
                counts[meaning] = max(part(value), counts.get(meaning, 0))
            elif meaning is self:
                self._find_unknown(f"{path}{name}", value, _MAX_NESTING)
            else:
                self.read(fields_of(value), meaning, f"{path}{name}.")

    def add_unknown(self, name: str, count: int = 1) -> None:
        name = re.sub(r"[^\w.-]", "_", name[:_MAX_COUNT_NAME], flags=re.ASCII)
        if name not in self.unknown and len(self.unknown) >= MAX_UNKNOWN_COUNTS:
            name = "more"
        if count:
            self.unknown[name] = min(self.unknown.get(name, 0) + count, MAX_COUNT)

    def _find_unknown(self, name: str, value: Any, depth: int) -> None:
        if not depth or type(value) is bool or re.search(_NOT_USAGE, name, re.IGNORECASE):
            return
        if type(value) is str:
            value = as_count(value)
        if isinstance(value, (int, float)):
            if value > 0:
                self.add_unknown(name, math.ceil(min(value, MAX_COUNT)))
        elif type(value) is list:
            for item in value:
                self._find_unknown(name, item, depth - 1)
        elif isinstance(inner := fields_of(value), Mapping):
            for key, item in inner.items():
                self._find_unknown(f"{name}.{key}", item, depth - 1)
