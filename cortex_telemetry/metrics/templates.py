"""Write tables of plain numbers, which are nearly all of a scrape, by filling in a template."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from .families import exemplar_labels, lines_of
from .naming import escaped_text, number_text
from .pacing import chunks
from .speller import Format, Speller
from .tables import CUMULATIVE, Shape, Table


def fits_template(table: Table, style: Format) -> bool:
    shape = table.shape
    if shape.type not in CUMULATIVE:
        return shape.type == "gauge"
    if table.times:
        return False
    if shape.type == "counter" or not style.openmetrics:
        return True
    return min(shape.layout, default=0) >= 0 and all(row[-1] >= 0 for row in table.rows)


class Template:
    """What stays the same from one scrape of a family to the next."""

    def __init__(self, speller: Speller) -> None:
        shape = speller.family
        self._speller = speller
        self._header = speller.header().encode()
        self._lines = _line_templates(shape, speller)
        self._pattern = speller.labels_pattern(shape.labelnames)
        self._openmetrics = speller.style.openmetrics
        # For a family that is one number, all of its text but that.
        is_one_number = len(self._lines) == 1 and not shape.labelnames
        self._opening = self._header + self._lines[0][0] % b"" if is_one_number else b""
        # The series of the last scrape and the text of their labels. Replaced whole, since scrapes can race.
        self._known: tuple[list[Any], list[bytes]] = [], []

    def fill(self, table: Table) -> list[bytes]:
        """The family's text, a piece for each chunk."""
        if self._opening and table.rows and not table.exemplars and math.isfinite(table.rows[0]):
            return [b"%b%a\n" % (self._opening, table.rows[0])]
        pieces = [self._header]
        texts = self._known_labels(table.keys)
        for chunk in chunks(len(table.keys), len(self._lines)):
            if len(texts) < min(chunk.stop, len(table.keys)):
                texts += _label_texts(self._pattern, table.keys[len(texts) : chunk.stop])
            pieces.append(self._fill_chunk(table, chunk, texts[chunk]))
        self._known = table.keys, texts
        return pieces

    def _known_labels(self, keys: list[Any]) -> list[bytes]:
        """The labels of the first series. Unless some were removed, new series only come after those."""
        earlier, texts = self._known
        if earlier == keys[: len(earlier)]:
            return [*texts]
        known = dict(zip(earlier, texts))
        return [known.get(key) or _label_texts(self._pattern, [key])[0] for key in keys]

    def _fill_chunk(self, table: Table, chunk: slice, labels: list[bytes]) -> bytes:
        rows = table.rows[chunk]
        columns: list[Any] = [rows] if len(self._lines) == 1 else list(zip(*rows))
        exemplars = []
        if self._openmetrics and table.exemplars:
            exemplars = list(map(table.exemplars.get, table.keys[chunk]))
        template: list[bytes] = []
        fields: list[Sequence[Any]] = []
        for head, place, takes_exemplar in self._lines:
            placeholder, numbers = _numbers(columns[place], signed=table.shape.type != "counter")
            fields += (labels, numbers)
            if takes_exemplar and exemplars:
                placeholder += b"%b"
                fields.append([_exemplar_text(slots, place, self._speller) for slots in exemplars])
            template += (head, placeholder, b"\n")
        arguments: list[Any] = [None] * (len(fields) * len(rows))
        for offset, field in enumerate(fields):
            arguments[offset :: len(fields)] = field
        return b"".join(template) * len(rows) % tuple(arguments)


def _line_templates(shape: Shape, speller: Speller) -> list[tuple[bytes, int, bool]]:
    """For each line of a series: its text up to the value, its column, and if it takes an exemplar."""
    lines = []
    for suffix, le, place in lines_of(shape):
        before, after = speller.around_labels(shape.name + suffix, bool(shape.labelnames or le))
        if le:
            after = f'{"," if shape.labelnames else ""}le="{le}"{after}'
        head = f"{before.replace('%', '%%')}%b{after}".encode()
        lines.append((head, place, suffix in ("_total", "_bucket")))
    return lines


def _label_texts(pattern: str, keys: Sequence[Sequence[str]]) -> list[bytes]:
    everything = "".join(map("".join, keys))
    if "\\" in everything or "\n" in everything or '"' in everything:
        keys = [list(map(escaped_text, key)) for key in keys]
    return [pattern.format(*key).encode() for key in keys]


def _numbers(column: Sequence[Any], signed: bool) -> tuple[bytes, Sequence[Any]]:
    """A placeholder and its arguments. Integers print several times faster than floats."""
    if type(column[0]) is int:
        return b"%d.0", column
    total = sum(column)
    if not math.isfinite(total):
        return b"%b", [number_text(number).encode() for number in column]
    # A huge float would print hundreds of digits, and -0.0 has no integer.
    if total < 1e16 and all(map(float.is_integer, column)):
        least = min(column) if signed else 1
        if least > 0 or (least == 0 and min(map(math.copysign, repeat(1), column)) > 0):
            return b"%d.0", list(map(float.__trunc__, column))
    return b"%a", column


def _exemplar_text(slots: dict[int, Any] | None, place: int, speller: Speller) -> bytes:
    if not slots or place not in slots:
        return b""
    source, value, at = slots[place]
    if type(source) is int and math.isfinite(value) and speller.style.escaping != "dots":
        return b' # {trace_id="%032x"} %a %d.%03d' % (source, value, at, at % 1 * 1000)
    return speller.exemplar(exemplar_labels(source), value, at).encode()
