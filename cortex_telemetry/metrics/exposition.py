"""Write families in the Prometheus text formats and in OpenMetrics.

``templates`` writes our tables of numbers. Everything else is written here, sample by sample.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .. import health
from ..text import encodable
from . import multiprocess
from .families import Metric, metric_of
from .naming import ALLOW_UTF8, SCHEMES, UNDERSCORES, escaped_name, escaped_text, is_legacy, number_text
from .registry import REGISTRY, read
from .speller import Format, Speller
from .tables import SUFFIXES, Table, family_of, names_of
from .templates import Template, fits_template

CONTENT_TYPE_PLAIN_0_0_4 = "text/plain; version=0.0.4; charset=utf-8"
CONTENT_TYPE_PLAIN_1_0_0 = CONTENT_TYPE_LATEST = "text/plain; version=1.0.0; charset=utf-8"
CONTENT_TYPE_OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"

# The text format has no such samples, so each becomes a gauge family of its own.
_TEXT_GAUGES = ("_created", "_gcount", "_gsum")


def generate_latest(
    registry: Any = REGISTRY, escaping: str = UNDERSCORES, *, openmetrics: bool = False
) -> bytes:
    """The families of a registry, or of any collector, in the text format or in OpenMetrics."""
    if escaping not in SCHEMES:
        raise ValueError(f"Unknown escaping {escaping!r}. Use one of {', '.join(SCHEMES)}.")
    return b"".join(render(registry, Format(openmetrics, escaping)))


def render(collector: Any, style: Format) -> Iterator[bytes]:
    """A scrape, in pieces that each took a short time to make."""
    if collector is REGISTRY:
        multiprocess.start_late()
    readings = _without_repeats(read(collector))
    # The names in use. They are listed only if some name needs escaping.
    taken: set[str] = set()
    for reading in readings:
        try:
            fits = type(reading) is Table and fits_template(reading, style)
            template = fits and reading.shape.cache.get(style)
            yield from template.fill(reading) if template else _write(reading, fits, style, readings, taken)
        except Exception as error:
            detail = f"Family {family_of(reading).name!r} cannot be written, so it was left out: {error!r}"
            health.fail("collector", "bad_family", detail)
    if style.openmetrics:
        yield b"# EOF\n"


def _write(reading: Any, fits: bool, style: Format, readings: list[Any], taken: set[str]) -> list[bytes]:
    family, scheme = family_of(reading), style.escaping
    is_plain = scheme == ALLOW_UTF8 or is_legacy(family.name, family.type == "stateset")
    if not is_plain:
        if not taken:
            taken.update(name for each in readings for name in names_of(family_of(each)))
        scheme = _scheme_for(family, scheme, taken)
    speller = Speller(family, style, scheme)
    if not fits:
        metric = metric_of(reading) if type(reading) is Table else reading
        return [encodable(_write_samples(metric, speller)).encode()]
    # The spelling of an escaped name depends on the other families, so it is decided at each scrape.
    variant = style if is_plain else (style, scheme)
    template: Template = family.cache.get(variant) or family.cache.setdefault(variant, Template(speller))
    return template.fill(reading)


def _without_repeats(readings: list[Any]) -> list[Any]:
    """A family may be written only once, but custom collectors can yield one in parts, or clash."""
    if set(map(type, readings)) <= {Table}:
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
    escaped = escaped_name(family.name, scheme, family.type == "stateset")
    names = {escaped + suffix for suffix in ("", *SUFFIXES[family.type])}
    if not taken.isdisjoint(names) or (family.type == "stateset" and escaped.startswith("__")):
        return "values"
    taken.update(names)
    return scheme


def _write_samples(metric: Metric, speller: Speller) -> str:
    openmetrics = speller.style.openmetrics
    # The family's own lines, then in the text format those of each gauge family that follows it.
    blocks = {"": [speller.header()]}
    # By a sample's name and label names: what formats its line, and the block that it goes to.
    patterns: dict[tuple[str, ...], tuple[Callable[..., str], list[str]]] = {}
    last_form = None
    seen = set()
    for sample in _allowed_in_openmetrics(metric) if openmetrics else metric.samples:
        name, labels, value, timestamp, exemplar, native_histogram = sample
        if native_histogram:
            continue
        form = (name, *labels)
        if form != last_form:
            if form not in patterns:
                patterns[form] = _line_pattern(name, tuple(labels), speller, blocks)
            last_form, (fill, block) = form, patterns[form]
        series = fill(*labels.values())
        if "\\" in series or "\n" in series or series.count('"') != 2 * len(labels):
            series = fill(*map(escaped_text, map(str, labels.values())))
        ending, identity = "", series
        if timestamp is not None:
            ending = f" {float(timestamp)!r}" if openmetrics else f" {int(float(timestamp) * 1000)}"
            identity += ending
        if identity in seen:
            health.drop("sample", "duplicate", detail=f"Family {metric.name!r} has one series twice.")
            continue
        seen.add(identity)
        if exemplar and openmetrics and name[len(metric.name) :] in ("_total", "_bucket"):
            ending += speller.exemplar(*exemplar)
        block.append(f"{series}{number_text(float(value))}{ending}\n")
    return "".join(["".join(block) for block in blocks.values()])


def _line_pattern(
    name: str, labelnames: tuple[str, ...], speller: Speller, blocks: dict[str, list[str]]
) -> tuple[Callable[..., str], list[str]]:
    if not name or not all(labelnames):
        raise ValueError("a sample or a label has no name")
    block = blocks[""]
    if not speller.style.openmetrics and name.removeprefix(speller.family.name) in _TEXT_GAUGES:
        block = blocks.setdefault(name, [speller.header(name, "gauge")])
    before, after = (
        part.replace("{", "{{").replace("}", "}}") for part in speller.around_labels(name, bool(labelnames))
    )
    return (before + speller.labels_pattern(labelnames) + after).format, block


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
