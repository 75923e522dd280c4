"""Walk a message of the schema for a whole batch at once, a field at a time.

Working in columns leaves the loops to C, and a field that no record uses costs almost nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from typing import Any, TypeVar

from .schema import DOUBLE, Field, Message

Encoded = TypeVar("Encoded", str, bytes)


def columns(
    message: Message, items: Sequence[Any]
) -> Iterator[tuple[Field, Sequence[Any], Sequence[Any] | None]]:
    """Each field that some item has, the values that are there, and which items have one (None for all)."""
    members: dict[str, Sequence[Any]] = {}
    for field in message:
        if isinstance(field.read, str):
            members = members or dict(zip(items[0]._fields, transposed(items, len(items[0]))))
            values = members[field.read]
        else:
            values = list(map(field.read, items))
        present = [value is not None for value in values] if field.type == DOUBLE else values
        if all(present):
            yield field, values, None
        elif any(present):
            yield field, list(compress(values, present)), present


def transposed(rows: Iterable[Iterable[Any]], width: int) -> list[list[Any]]:
    """As ``zip(*rows)``, which would keep an iterator for each row and so set off the garbage collector."""
    cells = list(chain.from_iterable(rows))
    return [cells[column::width] for column in range(width)]


def spread(encoded: Iterable[Encoded], present: Sequence[Any], absent: Encoded) -> list[Encoded]:
    """Put the encoded values of a column back beside their items."""
    following = iter(encoded).__next__
    return [following() if has else absent for has in present]


def nested(
    groups: Sequence[Sequence[Any]], encode: Callable[[Sequence[Any]], Iterable[Encoded]], separator: Encoded
) -> list[Encoded]:
    """Encode the members of all ``groups`` as one batch, and join each group's."""
    encoded = iter(encode(list(chain.from_iterable(groups))))
    return [separator.join(islice(encoded, len(group))) for group in groups]
