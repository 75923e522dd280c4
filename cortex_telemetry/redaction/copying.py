"""Copy an application's value into plain data, as it is now. Nothing here raises.

This runs on the caller's thread, so it only copies. Masking waits for the worker, in ``scrubbing``.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from datetime import date
from enum import Enum
from itertools import islice
from numbers import Number
from typing import Any, NamedTuple

from . import cuts

CUT = "[cut]"
MAX_ITEMS = 4096
# Kept past the length limit until masking is done: half a credential would match no rule.
_MASKING_MARGIN = 1024
_ITEM_BYTES = 64
_SCALARS = frozenset((int, float, bool, type(None)))


class Copied(NamedTuple):
    """Plain data that the library built itself, within the limits, so that it needs no second copy."""

    data: Any
    size: int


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
        try:
            if (kind is dict or kind is list) and depth < self._max_depth and len(value) <= self._items_left:
                return self._copy_items(value.copy(), depth + 1)
            if kind is str:
                if len(value) > self._max_length:
                    cuts.report("value", "too_long", detail="Raise maxValueLength to keep longer text.")
                    value = value[: self._max_length + _MASKING_MARGIN]
                self.size += len(value)
                return value
            if kind in _SCALARS:
                return value
            if kind is Copied:
                self.size += value.size
                return value.data
            if isinstance(value, (list, tuple, Mapping, Set)):
                return self._copy_within_limits(value, depth)
            return self.copy(_plain(value), depth)
        except Exception:
            cuts.report("value", "unreadable", detail=f"Reading a {kind.__name__} raised.")
            return f"<unprintable {kind.__name__}>"

    def _copy_within_limits(self, container: Any, depth: int) -> Any:
        if depth >= self._max_depth:
            cuts.report("value", "too_deep", detail="Raise maxDepth to keep deeper nesting.")
            return CUT
        excess = len(container) - self._items_left
        copied = self._copy_items(_first_items(container, max(self._items_left, 0)), depth + 1)
        if excess <= 0:
            return copied
        cuts.report("value", "too_many_items", detail=f"One value keeps {MAX_ITEMS} items.")
        return {**copied, CUT: excess} if type(copied) is dict else [*copied, CUT]

    def _copy_items(self, own: Any, depth: int) -> Any:
        """Finish a shallow copy. Most items are good as they are, so only the others cost a call."""
        self._items_left -= len(own)
        size, longest = len(own) * _ITEM_BYTES, self._max_length
        is_mapping, has_odd_key = type(own) is dict, False
        if is_mapping or not _SCALARS.issuperset(map(type, own)):
            for key, item in own.items() if is_mapping else enumerate(own):
                if type(item) is str and len(item) <= longest:
                    size += len(item)
                elif type(item) not in _SCALARS:
                    own[key] = self.copy(item, depth)
                if is_mapping and type(key) is not str:
                    has_odd_key = True
        self.size += size
        return (
            {key if type(key) is str else text_of(key): item for key, item in own.items()}
            if has_odd_key
            else own
        )


def _first_items(container: Any, count: int) -> Any:
    if isinstance(container, tuple) and hasattr(container, "_asdict"):
        container = container._asdict()  # Its names say which members are credentials.
    if isinstance(container, Mapping):
        return dict(islice(container.items(), count))
    return list(islice(container, count))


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
