"""Shorten content from the middle, so that it keeps its form, its start and its newest part.

A size is the length of the value as JSON, but for escapes.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from .copying import CUT

_MAX_DEPTH = 12
# Room for the item that stands for those left out.
_MARKER_SIZE = 64
# Less of an item than this is not worth keeping.
_SMALLEST_ITEM = 160
_LEFT_OUT = re.compile(rf"{re.escape(CUT)} (\d+) messages")


def shortened(value: Any, limit: int, depth: int = 0) -> Any:
    """``value`` itself if it is within ``limit``, and otherwise a shorter copy."""
    if type(value) is str:
        return value if len(value) <= limit else _shortened_text(value, limit, depth)
    if type(value) not in (dict, list) or _size(value, limit, depth) <= limit:
        return value
    if type(value) is list:
        return _shortened_list(value, limit, depth + 1)
    # Small members, such as a role or a name, stay whole. The large ones share the rest.
    room = limit - sum(len(str(key)) + 8 for key in value)
    if room < len(value) * len(CUT):
        return _shortened_text(json.dumps(value, ensure_ascii=False, default=str), limit, _MAX_DEPTH)
    fitted = dict(value)
    by_size = sorted(value, key=lambda key: _size(value[key], limit, depth + 1))
    for position, key in enumerate(by_size):
        fitted[key] = shortened(value[key], max(room // (len(value) - position), 0), depth + 1)
        room -= _size(fitted[key], limit, depth + 1) - 2
    return fitted


def _shortened_text(text: str, limit: int, depth: int) -> str:
    if depth == 0 and text.startswith(("[{", '{"')):  # Other instrumentation records messages as JSON text.
        with suppress(ValueError, RecursionError):
            parsed, room = json.loads(text), limit
            for _ in range(4):  # Escapes take room too.
                fitted = json.dumps(shortened(parsed, room), ensure_ascii=False)
                if len(fitted) <= limit:
                    return fitted
                room = room * limit // len(fitted) - 8
    room = limit - len(CUT)
    if room <= 0:
        return CUT[:limit]
    return text[: room - room // 2] + CUT + text[len(text) - room // 2 :]


def _shortened_list(items: list[Any], limit: int, depth: int) -> list[Any]:
    """The first item, often the instructions, has a quarter of the room. The newest have the rest."""
    if len(items) <= 1:
        return [shortened(item, max(limit - 4, 0), depth) for item in items]
    room = limit - _MARKER_SIZE
    reserved = min(_size(items[0], limit, depth), room // 4) if room >= 2 * _SMALLEST_ITEM else 0
    room -= reserved
    newest: list[Any] = []
    for item in reversed(items[1:]):
        size = _size(item, limit, depth) + 2
        if size > room:
            if newest and room < _SMALLEST_ITEM:
                break
            # A huge tool result must leave room for the question that led to it.
            is_oldest = len(newest) == len(items) - 2
            share = room if is_oldest or size < limit // 4 or room < 2 * _SMALLEST_ITEM else room * 2 // 3
            item = shortened(item, max(share - 4, 0), depth)
            size = _size(item, limit, depth) + 2
            if newest and size > room:
                break
        newest.append(item)
        room -= size
    first = [shortened(items[0], reserved + max(room, 0), depth)] if reserved else []
    missing = items[len(first) : len(items) - len(newest)]
    return [*first, *([_marker(missing)] if missing else []), *reversed(newest)]


def _marker(missing: list[Any]) -> Any:
    if not any(type(item) is dict and "role" in item for item in missing):
        return CUT
    earlier = [
        _LEFT_OUT.fullmatch(str(item.get("content")))
        for item in missing
        if type(item) is dict and item.get("role") == "system"
    ]
    count = len(missing) + sum(int(found[1]) - 1 for found in earlier if found)
    return {"role": "system", "content": f"{CUT} {count} messages"}


def _size(value: Any, enough: int, depth: int) -> int:
    """Counting stops past ``enough``, so a huge or circular value costs little."""
    kind = type(value)
    if kind is str:
        return len(value) + 2
    if (kind is not dict and kind is not list) or depth > _MAX_DEPTH:
        return len(repr(value)) if kind is float else 6
    size = 0
    for item in value:
        if kind is dict:
            size += len(str(item)) + 4
            item = value[item]
        size += (len(item) + 2 if type(item) is str else _size(item, enough - size, depth + 1)) + 2
        if size > enough:
            break
    return size or 2
