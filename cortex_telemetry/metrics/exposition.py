"""Write families in the Prometheus text formats and in OpenMetrics.

Tables of plain numbers, which are nearly all of a scrape, are filled into a template a chunk at a
time. Everything else is written sample by sample.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from .. import health
from . import naming
from .families import Metric, exemplar_labels, lines_of, metric_of
from .labels import encodable
from .naming import ALLOW_UTF8, UNDERSCORES, escaped_name, escaped_text, is_legacy, number_text, quoted
from .pacing import chunks
from .registry import REGISTRY, read
from .tables import CUMULATIVE, SUFFIXES, Shape, Table, family_of, names_of

CONTENT_TYPE_PLAIN_0_0_4 = "text/plain; version=0.0.4; charset=utf-8"
CONTENT_TYPE_PLAIN_1_0_0 = CONTENT_TYPE_LATEST = "text/plain; version=1.0.0; charset=utf-8"
CONTENT_TYPE_OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"

# By type: what the text format adds to the family's name, and calls the type.
_TEXT_TYPES = {
    "counter": ("_total", "counter"),
    "info": ("_info", "gauge"),
    "stateset": ("", "gauge"),
    "gaugehistogram": ("", "histogram"),
    "unknown": ("", "untyped"),
}
# The text format has no such samples, so each becomes a gauge family of its own.
_TEXT_GAUGES = ("_created", "_gcount", "_gsum")


class Format(NamedTuple):
    openmetrics: bool = False
    escaping: str = UNDERSCORES


def generate_latest(
    registry: Any = REGISTRY, escaping: str = UNDERSCORES, *, openmetrics: bool = False
) -> bytes:
    """The families of a registry, or of any collector, in the text format or in OpenMetrics."""
    if escaping not in naming.SCHEMES:
        raise ValueError(f"Unknown escaping {escaping!r}. Use one of {', '.join(naming.SCHEMES)}.")
    return b"".join(render(registry, Format(openmetrics, escaping)))


def render(collector: Any, style: Format) -> Iterator[bytes]:
    """A scrape, in pieces that each took a short time to make."""
    readings = _without_repeats(read(collector))
    families = [family_of(reading) for reading in readings]
    taken = {name for family in families if is_legacy(family.name) for name in names_of(family)}
    for reading, family in zip(readings, families):
        try:
            speller = _Speller(family, style, _scheme_for(family, style.escaping, taken))
            if isinstance(reading, Table) and _fits_template(reading, style):
                yield from _fill_template(reading, speller)
            else:
                metric = metric_of(reading) if isinstance(reading, Table) else reading
                yield encodable(_write_samples(metric, speller)).encode()
        except Exception as error:
            detail = f"Family {family.name!r} cannot be written, so a scrape left it out: {error!r}"
            health.fail("collector", "bad_family", detail)
    if style.openmetrics:
        yield b"# EOF\n"


def _without_repeats(readings: list[Any]) -> list[Any]:
    """A family may be written only once, but custom collectors can yield one in parts, or clash."""
    if all(isinstance(reading, Table) for reading in readings):
        return readings
    kept: dict[str, Any] = {}
    taken: set[str] = set()
    for reading in readings:
        family = family_of(reading)
        first = kept.get(family.name)
        if hasattr(first, "samples") and hasattr(reading, "samples") and first.type == family.type:  # type: ignore[union-attr]
            whole = kept[family.name] = Metric(family.name, family.documentation, family.type, family.unit)
            whole.samples = [*first.samples, *reading.samples]  # type: ignore[union-attr]
        elif taken.isdisjoint(names_of(family)):
            kept[family.name] = reading
            taken.update(names_of(family))
        else:
            detail = f"Two collectors use the name {family.name!r}, so the second is left out. Rename one."
            health.fail("collector", "name_clash", detail)
    return list(kept.values())


def _scheme_for(family: Any, scheme: str, taken: set[str]) -> str:
    """``scheme``, unless it would spell this family's name like another's."""
    if scheme == ALLOW_UTF8 or is_legacy(family.name, family.type == "stateset"):
        return scheme
    escaped = escaped_name(family.name, scheme, family.type == "stateset")
    names = {escaped + suffix for suffix in ("", *SUFFIXES[family.type])}
    if not taken.isdisjoint(names) or (family.type == "stateset" and escaped.startswith("__")):
        return "values"
    taken.update(names)
    return scheme


class _Speller:
    """Spells the names of one family in one format."""

    def __init__(self, family: Any, style: Format, scheme: str) -> None:
        self.family = family
        self.style = style
        self.scheme = scheme
        self.type: str
        ending, self.type = (
            ("", family.type) if style.openmetrics else _TEXT_TYPES.get(family.type, ("", family.type))
        )
        self._title: str = family.name + ending

    def _name(self, name: str) -> str:
        """A suffix stays as it is, so that the sample still belongs to the family in TYPE."""
        # A state set's name is also a label's, where a colon is not allowed.
        label = self.family.type == "stateset"
        if name.startswith(self._title) and name[len(self._title) :] in SUFFIXES[self.family.type]:
            return escaped_name(self._title, self.scheme, label) + name[len(self._title) :]
        return escaped_name(name, self.scheme, label)

    def header(self, title: str = "", kind: str = "") -> str:
        plain = self._name(title or self._title)
        name = plain if is_legacy(plain) else quoted(plain)
        text, unit = str(self.family.documentation), self.family.unit
        if not self.style.openmetrics:
            text = text.replace("\\", "\\\\").replace("\n", "\\n")
            return f"# HELP {name} {text}\n# TYPE {name} {kind or self.type}\n"
        has_unit = unit and is_legacy(f"_{unit}") and plain.endswith(f"_{unit}")
        unit_line = f"# UNIT {name} {unit}\n" if has_unit else ""
        return f"# TYPE {name} {self.type}\n{unit_line}# HELP {name} {escaped_text(text)}\n"

    def around_labels(self, sample_name: str, has_labels: bool) -> tuple[str, str]:
        """What a sample's line has before its labels, and between them and its value."""
        name = self._name(sample_name)
        if is_legacy(name):
            return (f"{name}{{", "} ") if has_labels else (name, " ")
        return f"{{{quoted(name)}{',' if has_labels else ''}", "} "

    def labels_pattern(self, names: tuple[str, ...]) -> str:
        """A ``str.format`` pattern that takes escaped values, and gives the labels sorted by name."""
        own = self.family.name
        fixed = (own, self._name(own)) if self.family.type == "stateset" else None
        spelled = naming.label_names(names, self.style.escaping, fixed)
        places = sorted(range(len(names)), key=names.__getitem__)
        return ",".join(
            spelled[place].replace("{", "{{").replace("}", "}}") + f'="{{{place}}}"' for place in places
        )

    def exemplar(self, labels: dict[str, str], value: float, timestamp: Any) -> str:
        names = naming.label_names(tuple(labels), self.style.escaping)
        pairs = ",".join([f"{name}={quoted(str(text))}" for name, text in zip(names, labels.values())])
        at = "" if timestamp is None else f" {float(timestamp)!r}"
        return f" # {{{pairs}}} {number_text(float(value))}{at}"


def _fits_template(table: Table, style: Format) -> bool:
    shape = table.shape
    if shape.type not in CUMULATIVE:
        return shape.type == "gauge"
    if table.times:
        return False
    if shape.type == "counter" or not style.openmetrics:
        return True
    return min(shape.layout, default=0) >= 0 and all(row[-1] >= 0 for row in table.rows)


def _fill_template(table: Table, speller: _Speller) -> Iterator[bytes]:
    shape = table.shape
    variant = speller.style, speller.scheme
    if variant not in shape.cache:
        shape.cache[variant] = speller.header().encode(), _line_templates(shape, speller)
    header, lines = shape.cache[variant]
    yield header
    if not table.keys:
        return
    pattern = speller.labels_pattern(shape.labelnames)
    texts = _cached_label_texts(table, pattern)
    for chunk in chunks(len(table.keys), len(lines)):
        keys, rows = table.keys[chunk], table.rows[chunk]
        texts += _label_texts(pattern, table.keys[len(texts) : chunk.stop])
        columns: list[Any] = [rows] if len(lines) == 1 else list(zip(*rows))
        labels = texts[chunk]
        exemplars = (
            list(map(table.exemplars.get, keys)) if speller.style.openmetrics and table.exemplars else []
        )
        template = []
        fields: list[Sequence[Any]] = []
        for head, place, takes_exemplar in lines:
            placeholder, numbers = _numbers(columns[place], signed=shape.type != "counter")
            fields += (labels, numbers)
            if takes_exemplar and exemplars:
                placeholder += b"%b"
                fields.append([_exemplar_text(slots, place, speller) for slots in exemplars])
            template.append(head + placeholder + b"\n")
        arguments: list[Any] = [None] * (len(fields) * len(keys))
        for offset, field in enumerate(fields):
            arguments[offset :: len(fields)] = field
        yield b"".join(template) * len(keys) % tuple(arguments)
    shape.cache[pattern] = table.keys, texts


def _line_templates(shape: Shape, speller: _Speller) -> list[tuple[bytes, int, bool]]:
    """For each line of a series: its text up to the value, its column, and if it takes an exemplar."""
    lines = []
    for suffix, le, place in lines_of(shape):
        before, after = speller.around_labels(shape.name + suffix, bool(shape.labelnames or le))
        if le:
            after = f'{"," if shape.labelnames else ""}le="{le}"{after}'
        head = f"{before.replace('%', '%%')}%b{after}".encode()
        lines.append((head, place, suffix in ("_total", "_bucket")))
    return lines


def _cached_label_texts(table: Table, pattern: str) -> list[bytes]:
    """The labels of the first series, as far as the last scrape wrote them. Series are only appended."""
    keys, texts = table.shape.cache.get(pattern, ((), []))
    if keys == table.keys[: len(keys)]:
        return [*texts]
    known = dict(zip(keys, texts))
    return [known.get(key) or _label_texts(pattern, [key])[0] for key in table.keys] if known else []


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


def _exemplar_text(slots: dict[int, Any] | None, place: int, speller: _Speller) -> bytes:
    if not slots or place not in slots:
        return b""
    source, value, at = slots[place]
    if type(source) is int and math.isfinite(value) and speller.style.escaping != "dots":
        return b' # {trace_id="%032x"} %a %d.%03d' % (source, value, at, at % 1 * 1000)
    return speller.exemplar(exemplar_labels(source), value, at).encode()


def _write_samples(metric: Metric, speller: _Speller) -> str:
    openmetrics = speller.style.openmetrics
    # The family's own lines, then in the text format those of each gauge family that follows it.
    blocks = {"": [speller.header()]}
    # By a sample's name and label names: the pattern of its line, and the block that it goes to.
    patterns: dict[tuple[str, ...], tuple[str, list[str]]] = {}
    seen = set()
    for sample in _allowed_in_openmetrics(metric) if openmetrics else metric.samples:
        if getattr(sample, "native_histogram", None):
            continue
        name, labels, value, timestamp, exemplar = sample[:5]
        form = (name, *labels)
        if form not in patterns:
            patterns[form] = _line_pattern(name, tuple(labels), speller, blocks)
        pattern, block = patterns[form]
        series = pattern.format(*[escaped_text(str(text)) for text in labels.values()])
        ending = ""
        if timestamp is not None:
            ending = f" {float(timestamp)!r}" if openmetrics else f" {int(float(timestamp) * 1000)}"
        if series + ending in seen:
            health.drop("sample", "duplicate", detail=f"Family {metric.name!r} has one series twice.")
            continue
        seen.add(series + ending)
        if exemplar and openmetrics and name[len(metric.name) :] in ("_total", "_bucket"):
            ending += speller.exemplar(*exemplar)
        block.append(f"{series}{number_text(float(value))}{ending}\n")
    return "".join(["".join(block) for block in blocks.values()])


def _line_pattern(
    name: str, labelnames: tuple[str, ...], speller: _Speller, blocks: dict[str, list[str]]
) -> tuple[str, list[str]]:
    if not name or not all(labelnames):
        raise ValueError("a sample or a label has no name")
    block = blocks[""]
    if not speller.style.openmetrics and name.removeprefix(speller.family.name) in _TEXT_GAUGES:
        block = blocks.setdefault(name, [speller.header(name, "gauge")])
    before, after = (
        part.replace("{", "{{").replace("}", "}}") for part in speller.around_labels(name, bool(labelnames))
    )
    return before + speller.labels_pattern(labelnames) + after, block


def _allowed_in_openmetrics(metric: Metric) -> list[Any]:
    """OpenMetrics has no sum that can fall, nor a histogram's count without its sum.

    A strict reader would refuse the whole scrape for one.
    """
    if metric.type not in ("histogram", "summary"):
        return metric.samples

    def series_of(sample: Any) -> frozenset[Any]:
        return frozenset(pair for pair in sample.labels.items() if pair[0] != "le")

    total, bucket = f"{metric.name}_sum", f"{metric.name}_bucket"
    negative = {
        series_of(sample)
        for sample in metric.samples
        if (sample.name == total and not sample.value >= 0)
        or (sample.name == bucket and float(sample.labels["le"]) < 0)
    }
    if not negative:
        return metric.samples
    detail = (
        f"OpenMetrics has no _sum for {metric.name!r}, which takes negative values. The text format does."
    )
    health.drop("sample", "negative_sum", len(negative), detail)
    left_out = (total, f"{metric.name}_count") if metric.type == "histogram" else (total,)
    return [each for each in metric.samples if each.name not in left_out or series_of(each) not in negative]
