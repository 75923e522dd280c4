"""Check names, and turn label values into the key of a series."""

from __future__ import annotations

from .. import health
from ..text import encodable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    from .model import Key

MAX_VALUE_LENGTH = 1024
MAX_EXEMPLAR_LENGTH = 128
# Names that passed the checks, so that an exemplar on every write stays cheap.
_good_names: set[str] = set()
_MAX_GOOD_NAMES = 1000


def check_name(name: object, role: str) -> None:
    if not (isinstance(name, str) and name and encodable(name) == name):
        raise ValueError(f"{role} must be valid text that is not empty, such as 'jobs', not {name!r}.")


def checked_names(names: Iterable[str], metric: str, reserved: tuple[str, ...] = ()) -> tuple[str, ...]:
    if isinstance(names, str) and names:
        raise ValueError(f"The label names of metric {metric!r} must be a list. Pass [{names!r}].")
    checked = tuple(names)
    for name in checked:
        if not (type(name) is str and name and name.isascii()):
            check_name(name, f"A label name of metric {metric!r}")
        if name[:2] == "__" or name in reserved:
            raise ValueError(f"Metric {metric!r} cannot have the reserved label {name!r}. Rename the label.")
        if checked.count(name) > 1:
            raise ValueError(f"Metric {metric!r} names the label {name!r} twice. Keep one.")
    return checked


def checked_labels(labels: Mapping[str, Any], metric: str) -> dict[str, str]:
    """A copy of an info's or an exemplar's labels, as they are exposed."""
    copied = {**labels}
    for name, value in copied.items():
        if not (
            name in _good_names and type(value) is str and value.isascii() and len(value) <= MAX_VALUE_LENGTH
        ):
            names = checked_names(copied, metric)
            if None in copied.values():
                raise ValueError(f"Metric {metric!r} got None for a label of {list(names)}. Pass text.")
            if len(_good_names) < _MAX_GOOD_NAMES:
                _good_names.update(names)
            return dict(zip(names, key_of(copied.values())))
    return copied


def checked_exemplar(labels: Mapping[str, Any], metric: str) -> dict[str, str]:
    checked = checked_labels(labels, metric)
    length = 0
    for name in checked:
        length += len(name) + len(checked[name])
    if length > MAX_EXEMPLAR_LENGTH:
        raise ValueError(
            f"An exemplar of metric {metric!r} has {length} characters in its labels. "
            f"Shorten them to {MAX_EXEMPLAR_LENGTH}."
        )
    return checked


def key_of(values: Iterable[Any]) -> Key:
    """Label values as they are exposed. No value raises."""
    key = tuple(values)
    for value in key:
        if not (type(value) is str and value.isascii() and len(value) <= MAX_VALUE_LENGTH):
            return tuple(map(_exposed, key))
    return key


def without_credentials(key: Key) -> Key:
    from ..redaction import credentials

    return tuple(map(credentials.active.identifier, key))


def _exposed(value: Any) -> str:
    try:
        text = str(value)
    except Exception:
        health.drop("label", "unreadable", detail=f"str() of a {type(value).__name__} raised.")
        return f"<unprintable {type(value).__name__}>"
    text = encodable(str.__str__(text))
    if len(text) <= MAX_VALUE_LENGTH:
        return text
    from hashlib import blake2b

    health.drop("label", "too_long", detail=f"A label value keeps {MAX_VALUE_LENGTH} characters.")
    # The digest keeps values apart that differ only past the cut.
    digest = blake2b(text.encode(), digest_size=6).hexdigest()
    return f"{text[: MAX_VALUE_LENGTH - len(digest) - 1]}~{digest}"
