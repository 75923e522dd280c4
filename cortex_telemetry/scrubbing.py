"""Make copied values fit to leave the process: masked, within the length limit, and strict JSON.

Nearly every value is fit already, so ``is_clean`` checks a whole batch with a few calls into C, and
``scrub`` walks only what fails.
"""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

from . import health
from .redaction import MASK, Redactor
from .values import text_of

MAX_NAME_LENGTH = 1024
_MAX_CACHED = 10_000
_INT64 = range(-(2**63), 2**63)
_MAX_PRINTED_BITS = 4096
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class Scrubber:
    def __init__(self, redactor: Redactor, max_length: int) -> None:
        self.redactor = redactor
        self._max_length = max_length
        # Names that need no change, and those of them that name no credential either.
        self._clean_names: set[str] = set()
        self._clean_keys: set[str] = set()

    def is_clean(self, values: list[Any], remembered: bool = False) -> bool:
        """Whether ``scrub`` can be skipped for all of ``values``.

        With ``remembered``, a credential that was masked earlier counts too. Use that for error text.
        """
        texts: list[str] = []
        while values:
            kinds = set(map(type, values))
            if str in kinds:
                texts += [value for value in values if type(value) is str]
            if int in kinds:
                whole = [value for value in values if type(value) is int]
                if min(whole) not in _INT64 or max(whole) not in _INT64:
                    return False
            if float in kinds and not math.isfinite(sum([value for value in values if type(value) is float])):
                return False
            dicts = [value for value in values if type(value) is dict] if dict in kinds else []
            lists = [value for value in values if type(value) is list] if list in kinds else []
            if not self._keys_are_clean(dicts) or any(map(self._is_secret_pair, lists)):
                return False
            values = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
        return not texts or self._texts_are_clean(texts, remembered, self._max_length)

    def _keys_are_clean(self, dicts: list[dict[Any, Any]]) -> bool:
        unknown = list(set().union(*dicts) - self._clean_keys)
        if self.names(unknown) is not unknown:
            return False
        if len(self._clean_keys) > _MAX_CACHED:
            self._clean_keys = set()
        for key in unknown:
            if not self.redactor.is_secret(key):
                self._clean_keys.add(key)
            elif any(self.redactor.is_secret(key, each[key]) for each in dicts if key in each):
                return False
        return True

    def _texts_are_clean(self, texts: list[str], remembered: bool, limit: int) -> bool:
        joined = "\n".join(texts)
        redactor = self.redactor
        return not (
            (len(joined) > limit and max(map(len, texts)) > limit)
            or redactor.apply_built_in_rules(_encodable(joined)) != joined
            or (remembered and any(secret in joined for secret in redactor.remembered))
            or any(any(map(pattern.search, texts)) for pattern in redactor.patterns)
        )

    def _is_secret_pair(self, items: list[Any]) -> bool:
        """A header as HTTP libraries list it: ``["authorization", "..."]``."""
        return len(items) == 2 and type(items[0]) is str and self.redactor.is_secret(items[0], items[1])

    def names(self, names: list[Any]) -> list[str]:
        """Scrub the names of spans or events, or keys. Returns the same list if all are clean."""
        if not set(map(type, names)) - {str}:
            unknown = list(set(names) - self._clean_names)
            if not unknown:
                return names
            if self._texts_are_clean(unknown, False, MAX_NAME_LENGTH):
                if len(self._clean_names) > _MAX_CACHED:
                    self._clean_names = set()
                self._clean_names.update(unknown)
                return names
        return [self._name(name) for name in names]

    def _name(self, name: object) -> str:
        text = name if type(name) is str else text_of(name)
        if text in self._clean_names:
            return text
        if len(text) > MAX_NAME_LENGTH:
            health.drop("name", "too_long", detail=f"A name or a key keeps {MAX_NAME_LENGTH} characters.")
        return self.redactor.text(_encodable(text))[:MAX_NAME_LENGTH]

    def scrub(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return self.redactor.error_text(_encodable(value))[: self._max_length]
        if kind is dict:
            return {self._name(key): self._scrub_under(key, item) for key, item in value.items()}
        if kind is list:
            if self._is_secret_pair(value):
                return [self.scrub(value[0]), self._scrub_under(*value)]
            return [self.scrub(item) for item in value]
        if kind is int and value not in _INT64:
            return (
                str(value) if value.bit_length() <= _MAX_PRINTED_BITS else f"<{value.bit_length()}-bit int>"
            )
        if kind is float and not math.isfinite(value):
            return _NON_FINITE[repr(value)]
        return value

    def _scrub_under(self, key: object, value: Any) -> Any:
        if self.redactor.is_secret(key if type(key) is str else text_of(key), value):
            self.redactor.remember(value)
            return MASK
        return self.scrub(value)


def _encodable(text: str) -> str:
    """Replace each lone surrogate with U+FFFD."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text
