"""Copy an application's value into plain data, as it is now. Nothing here raises.

This runs on the caller's thread, so it only copies. Masking waits for the worker, in ``scrubbing``.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from datetime import date
from enum import Enum
from itertools import islice
from numbers import Number

from . import health

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CUT = "[cut]"
MAX_ITEMS = 4096
# Kept past the length limit until masking is done: half a credential would match no rule.
_MASKING_MARGIN = 1024
_ITEM_BYTES = 64
_NUMBERS = (int, float)


class Copier:
    """Copies one value. ``size`` then estimates the bytes that the copy holds."""

    __slots__ = ("_items_left", "_max_depth", "_max_length", "size")

    def __init__(self, max_length: int = 65_536, max_depth: int = 10) -> None:
        self._max_length = max_length
        self._max_depth = max_depth
        self._items_left = MAX_ITEMS
        self.size = 0

    def copy(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str:
            if len(value) > self._max_length:
                health.drop("value", "too_long", detail="Raise maxValueLength to keep longer text.")
                value = value[: self._max_length + _MASKING_MARGIN]
            self.size += len(value)
            return value
        if kind is int or kind is float or kind is bool or value is None:
            return value
        try:
            if kind is dict or kind is list or isinstance(value, (Mapping, list, tuple, Set)):
                return self._copy_container(value, depth)
            return self.copy(_plain(value), depth)
        except Exception:
            health.drop("value", "unreadable", detail=f"Reading a {kind.__name__} raised.")
            return f"<unprintable {kind.__name__}>"

    def _copy_container(self, value: Any, depth: int) -> Any:
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()  # Its names say which members are credentials.
        if depth >= self._max_depth:
            health.drop("value", "too_deep", detail="Raise maxDepth to keep deeper nesting.")
            return CUT
        length = len(value)
        kept = length if length < self._items_left else self._items_left
        self._items_left -= kept
        self.size += kept * _ITEM_BYTES
        if kept < length:
            health.drop("value", "too_many_items", detail=f"One value keeps {MAX_ITEMS} items.")
        depth += 1
        copy = self.copy
        if type(value) is list or not (type(value) is dict or isinstance(value, Mapping)):
            items = [item if type(item) in _NUMBERS else copy(item, depth) for item in islice(value, kept)]
            return [*items, CUT] if kept < length else items
        members = {
            key if type(key) is str else text_of(key): copy(item, depth)
            for key, item in islice(value.items(), kept)
        }
        return {**members, CUT: length - kept} if kept < length else members


def text_of(value: object) -> str:
    """Any object as exactly a ``str``, for a name or a key."""
    plain = Copier().copy(value)
    try:
        return str(plain)
    except ValueError:  # An int with more digits than Python prints.
        return CUT


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (bytes, bytearray)):
        return value.decode("utf-8", "replace")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, int):
        return int(value)
    if type(value).__module__ == "numpy" and getattr(value, "size", 0) <= MAX_ITEMS:
        return value.tolist()
    if isinstance(value, Number) and hasattr(value, "__float__") and not isinstance(value, complex):
        return float(value)
    # str() may hand back a subclass, which copy() would send here again.
    return "".join((value if isinstance(value, str) else str(value), ""))
