"""Look into what a provider sent, whether it is decoded JSON or an SDK's object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from ... import health
from ...records import MAX_COUNT, as_count

MAX_TEXT = 1024


class Fields(Protocol):
    def get(self, name: str, /) -> Any: ...


class UnreadableCount(Exception):
    """A total is there, but is no count."""


class _Attributes:
    """An object of any class, such as a protobuf message or a mock, seen as a mapping."""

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
