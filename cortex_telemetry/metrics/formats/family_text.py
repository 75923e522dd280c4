"""Write one family's header, names and labels in one text format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ..model import SUFFIXES, TEXT_GAUGES
from .escaping import (
    ALLOW_UTF8,
    UNDERSCORES,
    escaped_name,
    escaped_text,
    is_legacy,
    label_names,
    number_text,
    quoted,
)

# By type: the suffix of the family's name in the text format, and the type's name there.
_TEXT_TYPES = {
    "counter": ("_total", "counter"),
    "info": ("_info", "gauge"),
    "stateset": ("", "gauge"),
    "gaugehistogram": ("", "histogram"),
    "unknown": ("", "untyped"),
}


class Format(NamedTuple):
    openmetrics: bool = False
    escaping: str = UNDERSCORES
    protobuf: bool = False


class FamilyText:
    """``scheme`` escapes the family's own name. It differs from the format's where names would clash."""

    def __init__(self, family: Any, style: Format, scheme: str) -> None:
        self.family = family
        self.style = style
        self.scheme = scheme
        self.type: str
        ending, self.type = (
            ("", family.type) if style.openmetrics else _TEXT_TYPES.get(family.type, ("", family.type))
        )
        self._title: str = family.name + ending

    def name(self, name: str) -> str:
        """A suffix stays as it is, so that the sample still belongs to the family in TYPE."""
        # A state set's name is also a label's, where a colon is not allowed.
        label = self.family.type == "stateset"
        suffix = name.removeprefix(self._title)
        is_own_family = suffix in TEXT_GAUGES and not self.style.openmetrics
        if suffix != name and suffix in SUFFIXES[self.family.type] and not is_own_family:
            return escaped_name(self._title, self.scheme, label) + suffix
        return escaped_name(name, self.scheme, label)

    def header(self, title: str = "", kind: str = "") -> str:
        plain = self.name(title or self._title)
        name = plain if is_legacy(plain) else quoted(plain)
        text, unit = str(self.family.documentation), self.family.unit
        if not self.style.openmetrics:
            text = text.replace("\\", "\\\\").replace("\n", "\\n")
            return f"# HELP {name} {text}\n# TYPE {name} {kind or self.type}\n"
        has_unit = unit and is_legacy(f"_{unit}") and plain.endswith(f"_{unit}")
        unit_line = f"# UNIT {name} {unit}\n" if has_unit else ""
        return f"# TYPE {name} {self.type}\n{unit_line}# HELP {name} {escaped_text(text)}\n"

    def around_labels(self, sample_name: str, has_labels: bool) -> tuple[str, str]:
        """The text before a sample's labels, and the text between its labels and its value."""
        name = self.name(sample_name)
        if is_legacy(name):
            return (f"{name}{{", "} ") if has_labels else (name, " ")
        return f"{{{quoted(name)}{',' if has_labels else ''}", "} "

    def label_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if self.style.protobuf and self.style.escaping == ALLOW_UTF8:
            return names
        own = self.family.name
        fixed = (own, self.name(own)) if self.family.type == "stateset" else None
        return label_names(names, self.style.escaping, fixed)

    def label_patterns(self, names: tuple[str, ...]) -> list[str]:
        """A pattern for % for each label, in the order of their sorted names. It takes the escaped value."""
        return [f'{literal(label)}="%s"' for _, label in sorted(zip(names, self.label_names(names)))]

    def exemplar(self, labels: dict[str, str], value: float, timestamp: Any) -> str:
        names = label_names(tuple(labels), self.style.escaping)
        pairs = ",".join([f"{name}={quoted(str(text))}" for name, text in zip(names, labels.values())])
        at = "" if timestamp is None else f" {float(timestamp)!r}"
        return f" # {{{pairs}}} {number_text(float(value))}{at}"


def literal(text: str) -> str:
    """``text`` as part of a pattern for %."""
    return text.replace("%", "%%")


def picker(keys: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """As ``itemgetter``, but it gives a tuple for any number of keys."""
    if len(keys) > 1:
        return itemgetter(*keys)
    return (lambda items: (items[keys[0]],)) if keys else (lambda _: ())
