"""Spell names, text and numbers as the Prometheus formats want them."""

from __future__ import annotations

import math
from functools import lru_cache

SCHEMES = ALLOW_UTF8, UNDERSCORES, DOTS, VALUES = "allow-utf-8", "underscores", "dots", "values"


def is_legacy(name: str, label: bool = False) -> bool:
    """Whether every scraper can read ``name`` as it is."""
    return name.isascii() and (name if label else name.replace(":", "_")).isidentifier()


def quoted(text: str) -> str:
    return f'"{escaped_text(text)}"'


def escaped_text(text: str) -> str:
    if "\\" in text or "\n" in text or '"' in text:
        return text.replace("\\", "\\\\").replace("\n", "\\n").replace('"', '\\"')
    return text


def escaped_name(name: str, scheme: str, label: bool = False) -> str:
    """``name`` under an escaping scheme. Under allow-utf-8 it may still need ``quoted``."""
    if scheme == ALLOW_UTF8 or (scheme != DOTS and is_legacy(name, label)):
        return name
    spelled = ["U__"] if scheme == VALUES else []
    for position, character in enumerate(name):
        if character == "_":
            spelled.append("_" if scheme == UNDERSCORES else "__")
        elif is_legacy("_" + character if position else character, label):
            spelled.append(character)
        elif scheme == VALUES:
            spelled.append(f"_{ord(character):x}_")
        elif scheme == DOTS:
            spelled.append("_dot_" if character == "." else "__")
        else:
            spelled.append("_")
    return "".join(spelled)


@lru_cache(maxsize=4096)
def label_names(names: tuple[str, ...], scheme: str, fixed: tuple[str, str] | None = None) -> tuple[str, ...]:
    """The labels of one sample, ready to write. ``fixed`` is a name whose spelling is settled.

    Where escaping would make two alike, or give one the reserved prefix ``__``, the "values" scheme
    spells it instead, since that one loses nothing.
    """
    if scheme == ALLOW_UTF8:
        return tuple(name if is_legacy(name, True) else quoted(name) for name in names)
    spelled = dict([fixed] if fixed else [])
    # Names that need no escaping have the first claim.
    for name in sorted(set(names) - spelled.keys(), key=lambda name: (not is_legacy(name, True), name)):
        escaped = escaped_name(name, scheme, True)
        if escaped in spelled.values() or (escaped.startswith("__") and escaped != name):
            escaped = escaped_name(name, VALUES, True)
        while escaped in spelled.values():
            escaped += "_" if escaped != "_" else "0"
        spelled[name] = escaped
    return tuple(map(spelled.__getitem__, names))


def number_text(number: float) -> str:
    if math.isfinite(number):
        return repr(number)
    return "NaN" if number != number else "+Inf" if number > 0 else "-Inf"


def bound_text(bound: float) -> str:
    """A bucket's ``le``. It is part of the series' name, so it must be spelled as Go spells it."""
    if 1e6 <= bound < 1e16:
        whole, _, fraction = repr(bound).partition(".")
        return f"{whole[0]}.{whole[1:]}{fraction}".rstrip("0").rstrip(".") + f"e+{len(whole) - 1:02d}"
    return number_text(bound)
