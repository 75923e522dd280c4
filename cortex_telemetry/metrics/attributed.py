"""Families whose series have attributes, as OpenTelemetry's instruments do, in place of fixed labels.

Any write may bring new attribute names, and each process meets them in its own order. So such a family has
one label, which holds the attributes as JSON, and processes merge it like any other. Only a scrape turns it
into a family with Prometheus's name and labels.
"""

from __future__ import annotations

from operator import add

from .model import OVERFLOW, Shape, Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .model import Key

LABEL = "otel.attributes"
UNITS = dict(
    pair.split(":")
    for pair in "d:days h:hours min:minutes s:seconds ms:milliseconds us:microseconds ns:nanoseconds "
    "By:bytes KiBy:kibibytes MiBy:mebibytes GiBy:gibibytes KBy:kilobytes MBy:megabytes GBy:gigabytes "
    "m:meters V:volts A:amperes J:joules W:watts g:grams Cel:celsius Hz:hertz %:percent".split()
)


def family_name(name: str, unit: str) -> str:
    """The name of an instrument's family. It never takes a name that the application may declare later."""
    return f"otel:{unit}:{name}:"


def otel_name(shape: Shape) -> str:
    return shape.name[len(f"otel:{shape.unit}:") : -1]


def is_attributed(shape: Shape) -> bool:
    return LABEL in shape.labelnames


def attributes_of(key: Key) -> dict[str, Any]:
    import json

    return {"otel.metric.overflow": True} if key[0] == OVERFLOW else json.loads(key[0])


def as_labelled(tables: list[Table]) -> list[Table]:
    """``tables`` as a scrape shows them. A name that another family is using gets the prefix ``otel_``."""
    plain = [table for table in tables if LABEL not in table.shape.labelnames]
    if len(plain) == len(tables):
        return tables
    taken = {name for table in plain if table.keys for name in table.shape.names}
    labelled = []
    for table in tables:
        if is_attributed(table.shape) and table.keys:
            name = _exposed_name(table.shape)
            while name in taken:
                name = f"otel_{name}"
            labelled.append(_labelled(table, name))
            taken.update(labelled[-1].shape.names)
    return [table for table in plain if table.keys or taken.isdisjoint(table.shape.names)] + labelled


def _exposed_name(shape: Shape) -> str:
    """The name that OpenTelemetry's own Prometheus exporter gives: underscores, then the unit in words."""
    name = _legacy(otel_name(shape))
    if shape.type == "counter":
        name = name.removesuffix("_total")
    unit, _, per = shape.unit.partition("/")
    words = ["ratio"] if shape.unit == "1" and shape.type == "gauge" and shape.mode != "livesum" else []
    if unit := unit.partition("{")[0].removeprefix("1"):
        words.append(UNITS.get(unit, unit))
    if per := per.partition("{")[0]:
        words += "per", UNITS.get(per, per).removesuffix("s")
    suffix = _legacy("_" + "_".join(words))
    return name + suffix if words and not name.endswith(suffix) else name


def _legacy(name: str) -> str:
    import re

    spelled = re.sub("[^A-Za-z0-9]+", "_", name)
    return spelled if spelled.isidentifier() else f"key_{spelled}"


def _labelled(table: Table, name: str) -> Table:
    shape = table.shape
    known = shape.cache.get(_labels, {})
    labels = shape.cache[_labels] = {key: known.get(key) or _labels(shape, key) for key in table.keys}
    names = tuple(sorted({label for each in labels.values() for label in each}))
    shown = shape.cache.get(_labelled)
    if shown is None or (shown.name, shown.labelnames) != (name, names):
        shown = Shape(
            name, shape.documentation, shape.type, names, "", shape.layout, shape.mode, native=shape.native
        )
        shape.cache[_labelled] = shown
    result = Table(shown, [], [])
    rows: dict[Key, Any] = {}
    for inner, row in zip(table.keys, table.rows):
        # To Prometheus an empty label is no label, and 200 is "200": such series are one.
        key = tuple([labels[inner].get(label, "") for label in names])
        if key in rows and shape.mode.endswith("sum"):
            row = tuple(map(add, rows[key], row)) if type(row) is tuple else rows[key] + row
        rows[key] = row
        if inner in table.exemplars:
            result.exemplars[key] = table.exemplars[inner]
    result.keys, result.rows = list(rows), list(rows.values())
    return result


def _labels(shape: Shape, key: Key) -> dict[str, str]:
    import json

    labels = dict(zip(shape.labelnames[1:], key[1:]))  # The pid, if processes were merged.
    for name, value in attributes_of(key).items():
        label = _legacy(name)
        while label in labels or label == "le":
            label += "_"
        labels[label] = value if type(value) is str else json.dumps(value, ensure_ascii=False)
    return labels
