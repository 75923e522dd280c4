"""Write tables of plain numbers, which are nearly all of a scrape, by filling in a template."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from math import copysign, isfinite
from operator import add, itemgetter
from typing import Any

from ..custom import exemplar_labels, lines_of
from ..model import CUMULATIVE, Table
from ..pacing import chunks
from .escaping import escaped_text, number_text
from .family_text import FamilyText, Format, literal, picker

# A family of this few samples keeps its whole text. For a larger one that would double a series' memory.
_FEW_SAMPLES = 128
# Bytes that UTF-8 never has. In a series' pattern they stand for its labels before ``le``, and after it.
_HEAD, _TAIL = b"\xfe", b"\xff"


def fits_template(table: Table, style: Format) -> bool:
    shape = table.shape
    if shape.type not in ("histogram", "summary"):
        return shape.type in ("counter", "gauge")
    if not style.openmetrics:
        return True
    return min(shape.layout, default=0) >= 0 and all(row[-1] >= 0 for row in table.rows)


class Template:
    """A family's text without its numbers, kept between scrapes as patterns for the % operator."""

    def __init__(self, family_text: FamilyText, lines: list[Any] | None = None, header: str = "") -> None:
        self._family_text = family_text
        shape, header = family_text.family, header or family_text.header()
        # OpenMetrics needs a look at the sums.
        self.always_fits = not family_text.style.openmetrics or shape.type in ("counter", "gauge")
        self._header, self._header_pattern = header.encode(), literal(header).encode()
        self._lines = lines or lines_of(shape)
        self._shows_times = lines is None and shape.type in CUMULATIVE
        pairs = family_text.label_patterns(shape.labelnames)
        head = sum(name < "le" for name in shape.labelnames) if self._lines[0][1] else len(pairs)
        self._has_head, self._has_tail = head > 0, head < len(pairs)
        # An escaped label has no newline, so one marks the place of ``le``.
        self._labels_pattern = ",".join(pairs[:head]) + "\n" * self._has_tail + ",".join(pairs[head:])
        self._by_name = picker(sorted(range(len(shape.labelnames)), key=shape.labelnames.__getitem__))
        # From a row to its numbers, in the order of the lines. None where a row is one number.
        self._in_order = itemgetter(*[line[2] for line in self._lines]) if len(self._lines) > 1 else None
        # The one line whose number can be infinite: the total, or the sum.
        self._value_line = len(lines_of(shape)) - 1
        self._series_patterns: dict[tuple[bool, bool], bytes] = {}
        # The series of the last scrape, the text of their labels, and for a small family its whole pattern.
        # Replaced whole, since scrapes can race.
        self._known: tuple[list[Any], list[bytes], bytes] = [], [], self._header_pattern
        self._created: Template | None = None
        # The keys and the start times at the last scrape, and the text of their ``_created`` family.
        self._created_text: tuple[Any, list[bytes]] = None, []

    def fill(self, table: Table) -> list[bytes]:
        """The family's text, a piece for each chunk."""
        if table.times and self._shows_times:
            return self._fill_with_created(table, table.times)
        return self._fill(table.keys, table.rows, table.exemplars)

    def _fill_with_created(self, table: Table, times: list[float]) -> list[bytes]:
        """OpenMetrics ends each series with ``_created``. The text format has a gauge family for them."""
        text, keys, line = self._family_text, table.keys, ("_created", None, -1)
        if text.style.openmetrics:
            self._created = self._created or Template(text, [*self._lines, line])
            rows = map(add, table.rows, zip(times)) if self._in_order else zip(table.rows, times)
            return self._created._fill(keys, list(rows), table.exemplars)
        known, pieces = self._created_text
        if known != (keys, times):
            gauges = Template(text, [line], text.header(f"{table.shape.name}_created", "gauge"))
            pieces = gauges._fill(keys, times, {})
            self._created_text = (keys, times), pieces
        return self._fill(keys, table.rows, {}) + pieces

    def _fill(self, series: list[Any], rows: list[Any], exemplars: dict[Any, Any]) -> list[bytes]:
        keys, labels, whole = self._known
        if series != keys:
            keys, labels, whole = self._known = self._learn(series)
        has_exemplars = self._family_text.style.openmetrics if exemplars else False
        if whole and not has_exemplars:
            return [whole % self._numbers(rows) if keys else self._header]
        pieces = [self._header]
        signed = self._family_text.family.type != "counter"
        for chunk in chunks(len(keys), len(self._lines)):
            some = rows[chunk]
            # Integers print several times faster than floats.
            as_integers = self._in_order is None and _are_integers(some, signed)
            numbers = tuple(map(float.__trunc__, some)) if as_integers else self._numbers(some)
            if has_exemplars:
                numbers = self._with_exemplars(numbers, map(exemplars.get, keys[chunk]))
            pieces.append(self._pattern(labels[chunk], as_integers, has_exemplars) % numbers)
        return pieces

    def _learn(self, keys: list[Any]) -> tuple[list[Any], list[bytes], bytes]:
        earlier, labels, _ = self._known
        # Unless some series were removed, the new ones come last.
        kept = len(earlier) if earlier == keys[: len(earlier)] else 0
        known = {} if kept else dict(zip(earlier, labels))
        labels, rest = labels[:kept], keys[kept:]
        for chunk in chunks(len(rest)):
            if known:
                labels += [known.get(key) or self._label_texts([key])[0] for key in rest[chunk]]
            else:
                labels += self._label_texts(rest[chunk])
        is_small = len(keys) * len(self._lines) <= _FEW_SAMPLES
        return keys, labels, self._header_pattern + self._pattern(labels, False, False) if is_small else b""

    def _label_texts(self, keys: Sequence[Sequence[str]]) -> list[bytes]:
        everything = "".join(map("".join, keys))
        if escaped_text(everything) is not everything:
            keys = [list(map(escaped_text, key)) for key in keys]
        return [literal(self._labels_pattern % values).encode() for values in map(self._by_name, keys)]

    def _pattern(self, labels: list[bytes], as_integers: bool, has_exemplars: bool) -> bytes:
        variant = as_integers, has_exemplars
        if variant not in self._series_patterns:
            self._series_patterns[variant] = self._series_pattern(*variant)
        parts = self._series_patterns[variant].split(_HEAD)
        if self._has_tail:
            halves = map(bytes.split, labels, repeat(b"\n"))
            return b"".join([head.join(parts).replace(_TAIL, tail) for head, tail in halves])
        if len(parts) == 2 and labels:
            return parts[0] + (parts[1] + parts[0]).join(labels) + parts[1]
        return b"".join(map(bytes.join, labels, repeat(parts)))

    def _series_pattern(self, as_integers: bool, has_exemplars: bool) -> bytes:
        lines: list[bytes] = []
        for suffix, le, _ in self._lines:
            labels = [_HEAD] * self._has_head + [f'le="{le}"'.encode()] * bool(le) + [_TAIL] * self._has_tail
            before, after = self._family_text.around_labels(
                self._family_text.family.name + suffix, bool(labels)
            )
            number = "%d.0" if as_integers or suffix in ("_bucket", "_count") else "%a"
            lines += (
                literal(before).encode(),
                b",".join(labels),
                f"{after}{number}{'%b' * has_exemplars}\n".encode(),
            )
        return b"".join(lines)

    def _numbers(self, rows: list[Any]) -> tuple[Any, ...]:
        if self._in_order is None:
            numbers, total = tuple(rows), sum(rows)
        else:
            numbers = tuple(chain.from_iterable(map(self._in_order, rows)))
            total = sum(numbers[self._value_line :: len(self._lines)])
        if isfinite(total):
            return numbers
        return tuple([number if isfinite(number) else _Verbatim(number_text(number)) for number in numbers])

    def _with_exemplars(self, numbers: tuple[Any, ...], slots_by_series: Iterable[Any]) -> tuple[Any, ...]:
        """``numbers``, each followed by the text of its exemplar."""
        lines_by_place = {
            place: line
            for line, (suffix, _, place) in enumerate(self._lines)
            if suffix in ("_total", "_bucket")
        }
        arguments: list[Any] = [b""] * (2 * len(numbers))
        arguments[::2] = numbers
        for first, slots in zip(range(0, len(numbers), len(self._lines)), slots_by_series):
            for place, exemplar in slots.items() if slots else ():
                if place in lines_by_place:
                    arguments[2 * (first + lines_by_place[place]) + 1] = _exemplar_text(
                        exemplar, self._family_text
                    )
        return tuple(arguments)


class _Verbatim(str):
    """Text that %a prints with no quotes."""

    __repr__ = str.__str__


def _are_integers(numbers: list[float], signed: bool) -> bool:
    # A huge float would print hundreds of digits, and -0.0 has no integer.
    if not (all(map(float.is_integer, numbers)) and sum(numbers) < 1e16):
        return False
    least = min(numbers) if signed else 1
    return least > 0 or (least == 0 and min(map(copysign, repeat(1), numbers)) > 0)


def _exemplar_text(exemplar: tuple[Any, float, float], family_text: FamilyText) -> bytes:
    source, value, at = exemplar
    if type(source) is int and isfinite(value) and family_text.style.escaping != "dots":
        return b' # {trace_id="%032x"} %a %d.%03d' % (source, value, at, at % 1 * 1000)
    return family_text.exemplar(exemplar_labels(source), value, at).encode()
