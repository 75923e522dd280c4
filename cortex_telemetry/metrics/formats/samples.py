"""Write a family sample by sample: a custom collector's, or a table that fits no template."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import health
from ..custom import Metric
from ..model import TEXT_GAUGES
from .escaping import escaped_text, number_text
from .family_text import FamilyText, literal, picker

# A line's pattern up to its value, the function that picks its label values, and its block of lines.
_Form = tuple[str, Callable[[Any], Any], list[str]]


def write_samples(metric: Metric, family_text: FamilyText) -> str:
    openmetrics = family_text.style.openmetrics
    samples = _allowed_in_openmetrics(metric) if openmetrics else metric.samples
    escape = _needs_escaping(samples)
    # The family's own lines, then in the text format those of each gauge family that follows it.
    blocks = {"": [family_text.header()]}
    forms: dict[tuple[str, ...], _Form] = {}  # by a sample's name and label names
    seen = set()
    for name, labels, value, timestamp, exemplar, native_histogram in samples:
        if native_histogram:
            continue
        names = (name, *labels)
        pattern, pick, block = forms.get(names) or forms.setdefault(names, _form(names, family_text, blocks))
        identity = series = pattern % (
            tuple(map(escaped_text, map(str, pick(labels)))) if escape else pick(labels)
        )
        ending = ""
        if timestamp is not None:
            ending = f" {float(timestamp)!r}" if openmetrics else f" {int(float(timestamp) * 1000)}"
            identity += ending
        if identity in seen:
            health.drop("sample", "duplicate", detail=f"Family {metric.name!r} has one series twice.")
            continue
        seen.add(identity)
        if exemplar and openmetrics and name[len(metric.name) :] in ("_total", "_bucket"):
            ending += family_text.exemplar(*exemplar)
        value = float(value)
        # Only a finite number differs from itself by zero.
        block.append(f"{series}{number_text(value) if value - value else repr(value)}{ending}\n")
    return "".join(["".join(block) for block in blocks.values()])


def _needs_escaping(samples: list[Any]) -> bool:
    try:
        everything = "".join([value for sample in samples for value in sample[1].values()])
    except TypeError:  # Not all are text yet.
        return True
    return escaped_text(everything) is not everything


def _form(names: tuple[str, ...], family_text: FamilyText, blocks: dict[str, list[str]]) -> _Form:
    if not all(names):
        raise ValueError("a sample or a label has no name")
    name, labelnames = names[0], names[1:]
    block = blocks[""]
    if not family_text.style.openmetrics and name.removeprefix(family_text.family.name) in TEXT_GAUGES:
        block = blocks.setdefault(name, [family_text.header(name, "gauge")])
    before, after = family_text.around_labels(name, bool(labelnames))
    return (
        literal(before) + ",".join(family_text.label_patterns(labelnames)) + after,
        picker(sorted(labelnames)),
        block,
    )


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
