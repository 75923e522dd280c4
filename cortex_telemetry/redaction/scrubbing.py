"""Make copied values fit to leave the process: masked, within the length limit, and strict JSON.

Nearly every value is fit already, so ``is_clean`` checks a whole batch at once: each distinct key
once, and the text as a few long strings. ``scrub`` copies only what fails.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any

from ..records import thawed
from ..text import encodable
from . import cuts
from .copying import text_of
from .credentials import MASK, MAX_KEY_LENGTH, Redactor, fingerprint, is_word, quotable
from .key_names import PASSWORD, is_random, is_slug, words

MAX_NAME_LENGTH = 1024
# Spans are grouped and found by these, so masking must keep their values apart.
_IDENTIFIER_KEYS = frozenset(
    "tenant_id user_id request_id run_id parent_run_id feature session_id turn_id api_key_id".split()
)
_CONTAINERS = (dict, list)
# Text is searched in pieces that stay in the processor's cache.
_JOINED_LENGTH = 24_000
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

    def identifier(self, text: Any) -> Any:
        """A value that the bill is grouped by. It is the same object unless it had to change."""
        if type(text) is not str:
            return self.scrub(text)
        masked = self.redactor.identifier(text)
        return masked if masked.isascii() or (fit := encodable(masked)) == masked else fit

    def attribution(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """A scope's or a call's attribution, with fingerprints for credentials. Any thread may call this.

        It is the same object if nothing had to change.
        """
        plain, own = self.redactor.plain_ids, fields.get("attributes")
        for value in fields.values():
            if value is not own and not self._is_plain(value, plain):
                return self._masked_attribution(fields)
        for key, value in own.items() if own else ():
            if key not in self._clean_keys or not self._is_plain(value, plain):
                return self._masked_attribution(fields)
        return fields

    def _is_plain(self, value: Any, plain: set[object]) -> bool:
        if type(value) is str:
            return value in plain or self.identifier(value) is value
        return type(value) is bool or (type(value) is int and value in _INT64)

    def _masked_attribution(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        given = thawed(dict(fields))
        own = given.get("attributes") or {}
        self._keys_are_clean([own])  # Notes the harmless keys, for the next call.
        hidden = {key: value for key, value in own.items() if self.redactor.is_secret(key, value)}
        secrets = quotable(hidden)
        self.redactor.remember(secrets)
        masked = {
            key: self._identifier_beside(value, secrets) for key, value in given.items() if value is not own
        }
        if own:
            masked["attributes"] = {
                self._name(key): _stand_in(key, value)
                if key in hidden
                else self._identifier_beside(value, secrets)
                for key, value in own.items()
            }
        return fields if masked == given else masked

    def _identifier_beside(self, value: Any, secrets: Sequence[str]) -> Any:
        """A tenant's name stays readable where it also stands under a key such as ``account_key``."""
        if type(value) is str and any(secret in value and _is_unlike_an_id(secret) for secret in secrets):
            return fingerprint(value)
        return self.identifier(value)

    def is_clean(self, values: list[Any], secrets: Sequence[str] = ()) -> bool:
        """Whether ``scrub`` can be skipped for all of ``values``."""
        texts: set[str] = set()  # A batch repeats most of its strings.
        dicts = []
        pending = values.copy()
        for value in pending:  # It grows as containers are opened.
            kind = type(value)
            if kind is str:
                texts.add(value)
            elif kind is int:
                if value.bit_length() > 63:
                    return False
            elif kind is dict:
                dicts.append(value)
                pending += value.values()
            elif kind is float:
                if value - value:  # NaN for all that is not finite, and zero for the rest
                    return False
            elif kind is list:
                if self._is_secret_pair(value):
                    return False
                pending += value
        if not secrets and self._max_length >= MAX_KEY_LENGTH:
            texts = texts - self.redactor.plain_ids  # The spool has just checked each call's ids.
        return self._keys_are_clean(dicts) and self._texts_are_clean(texts, secrets, self._max_length)

    def _keys_are_clean(self, dicts: list[dict[Any, Any]]) -> bool:
        unknown = list(set().union(*dicts) - self._clean_keys)
        if self.names(unknown) is not unknown:
            return False
        if len(self._clean_keys) > _MAX_CACHED:
            self._clean_keys = set()
        for key in unknown:
            if not self.redactor.verdict(key):
                self._clean_keys.add(key)
            elif any(self.redactor.is_secret(key, each[key]) for each in dicts if key in each):
                return False
        return True

    def _texts_are_clean(self, texts: Collection[str], secrets: Sequence[str], limit: int) -> bool:
        redactor, ordered = self.redactor, list(texts)
        step = len(ordered) // (sum(map(len, ordered)) // _JOINED_LENGTH + 1) + 1
        for start in range(0, len(ordered), step):
            piece = ordered[start : start + step]
            joined = "\n".join(piece)
            if len(joined) > limit and max(map(len, piece)) > limit:
                return False
            if redactor.apply_built_in_rules(encodable(joined)) != joined or any(
                map(joined.__contains__, secrets)
            ):
                return False
        return not any(any(map(pattern.search, texts)) for pattern in redactor.patterns)

    def _is_secret_pair(self, items: list[Any]) -> bool:
        """A header as HTTP libraries list it: ``["authorization", "..."]``."""
        return len(items) == 2 and type(items[0]) is str and self.redactor.is_secret(*items)

    def names(self, names: list[Any]) -> list[str]:
        """Scrub the names of spans or events, or keys. Returns the same list if all are clean."""
        if not set(map(type, names)) - {str}:
            unknown = list(set(names) - self._clean_names)
            if not unknown:
                return names
            if self._texts_are_clean(unknown, (), MAX_NAME_LENGTH):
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
            cuts.report("name", "too_long", detail=f"A name or a key keeps {MAX_NAME_LENGTH} characters.")
        return self.redactor.text(encodable(text))[:MAX_NAME_LENGTH]

    def scrub(self, value: Any, secrets: Sequence[str] = ()) -> Any:
        """A fit copy of ``value``. ``secrets`` are masked in its text, as are those under its own keys."""
        found: list[str] = []
        value = self._mask_by_key(value, found)
        self.redactor.remember(found)
        return self._fit(value, [*secrets, *found])

    def scrub_all(self, batch: list[Any]) -> tuple[list[Any], dict[int, list[str]]]:
        """Fit copies of a batch of values, and by position, the credentials that were under their keys."""
        secrets: dict[int, list[str]] = {}
        if self.is_clean(batch):
            return batch, secrets
        masked = []
        for position, value in enumerate(batch):
            found: list[str] = []
            value = self._mask_by_key(value, found)
            if found:
                secrets[position] = found
                if _quotes(value, found):
                    value = self._fit(value, found)
            masked.append(value)
        self.redactor.remember(chain.from_iterable(reversed(secrets.values())))
        if self.is_clean(masked):
            return masked, secrets
        return [value if self.is_clean([value]) else self._fit(value, ()) for value in masked], secrets

    def credentials_in(self, value: Any) -> list[str]:
        """What ``scrub`` would mask for its key, and then look for in text."""
        found: list[str] = []
        self._mask_by_key(value, found)
        return found

    def _mask_by_key(self, value: Any, found: list[str], in_list: bool = False) -> Any:
        if type(value) is list:
            # On its own, ["auth", "login"] is two tags and no header.
            if self._is_secret_pair(value) and (in_list or not _is_tag(*value)):
                found += quotable(value[1])
                return [value[0], MASK]
            return [
                self._mask_by_key(item, found, True) if type(item) in _CONTAINERS else item for item in value
            ]
        if type(value) is not dict:
            return value
        masked = value.copy()
        for key, item in value.items():
            if key not in self._clean_keys and self.redactor.is_secret(
                key if type(key) is str else text_of(key), item
            ):
                found += quotable(item)
                masked[key] = MASK
            elif type(item) in _CONTAINERS:
                masked[key] = self._mask_by_key(item, found)
        return masked

    def _fit(self, value: Any, secrets: Sequence[str]) -> Any:
        kind = type(value)
        if kind is str:
            return self.redactor.text(encodable(value), secrets)[: self._max_length]
        if kind is dict:
            return {
                self._name(key): self._identifier_beside(item, secrets)[: self._max_length]
                if key in _IDENTIFIER_KEYS and type(item) is str
                else self._fit(item, secrets)
                for key, item in value.items()
            }
        if kind is list:
            return [self._fit(item, secrets) for item in value]
        if kind is int and value not in _INT64:
            bits = value.bit_length()
            return str(value) if bits <= _MAX_PRINTED_BITS else f"<{bits}-bit int>"
        if kind is float and not math.isfinite(value):
            return _NON_FINITE[repr(value)]
        return value


def _stand_in(key: str, value: Any) -> str:
    """A password gets no fingerprint, since guessing could reverse it."""
    return (
        fingerprint(str(value)) if type(value) in (str, int) and not re.search(PASSWORD, words(key)) else MASK
    )


def _is_unlike_an_id(secret: str) -> bool:
    return is_random(secret) and not re.fullmatch(r"(?i)(?:[a-z]{2,8}_\w{1,30}|[0-9a-f-]{36})", secret)


def _is_tag(first: str, second: Any) -> bool:
    return is_word(second) or (
        first in ("auth", "token", "secret") and type(second) is str and is_slug(second)
    )


def _quotes(value: Any, secrets: list[str]) -> bool:
    for item in value.values() if type(value) is dict else value:
        if type(item) is str:
            for secret in secrets:
                if secret in item:
                    return True
        elif type(item) in _CONTAINERS and _quotes(item, secrets):
            return True
    return False
