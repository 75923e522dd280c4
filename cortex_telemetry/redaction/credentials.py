"""Mask credentials: those under a telling key, those of a known shape, and those of the user's rules."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .key_names import CUSTOM, HARMLESS, IF_RANDOM, IF_TEXT, SECRET, is_random, is_slug, verdict_on, words
from .shapes import MASK as MASK
from .shapes import is_plain_id, mask_phrases, mask_vendor_keys

# Run on the reversed text, so that the search starts from a literal and the name follows it.
_NAME_BEFORE = {
    separator[0]: re.compile(rf"{separator[::-1]}[ \t]{{0,32}}(?:\]?[\"']\\{{0,3}}|\*\*)?([\w.-]{{3,64}})")
    for separator in (":", "=", "%3D")
}
# Words that stand in for an earlier name: {"name": "API_TOKEN", "value": ...} and "API key provided: ...".
_STAND_INS = ("value", "Value", "provided")
_NAMED_EARLIER = re.compile(
    r"(?i)(?:(?:name|key)\W{1,5}([\w.-]{3,64})[\s\\\"',]{1,40}value|(?:key|token) provided)\W{1,6}\Z"
)
_ASSIGNED = re.compile(
    # First what may lie before the value: the rest of => or :=, the end of bold type, or a type annotation.
    r"(?:>|(?<=:)=|\*\*(?= )| (?:Optional\[)?\w{0,6}[Ss]tr(?:ing)?\]?(?: \| None)? =)?"
    r"[ \t]{0,32}(?:(?:b|Secret\w{0,5}\(|\[)?(?P<quote>\"\"\"|\\{0,3}[\"'])"
    r"(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n]))+)"
    r"|(?P<bare>(?:(?i:bearer|basic|token|digest|api-?key) +|[A-Z][\w-]{1,20} (?=[\w+/.-]{20}))?"
    r"[^\s,;&\"'\\(){}\[\]=:][^\s,;&\"'(){}\[\]]*(?<!\.)))"
)
_REST_OF_LINE = re.compile(r"[ \t]*(?P<bare>[^\s\"'{\[][^\r\n]*)")
_NOT_A_SECRET = re.compile(r"(?i)none|null|true|false|yes|no|bearer|\[masked\]|\$|<[a-z_ -]{1,30}>")
_NUMBER = re.compile(r"\d+(?:\.\d*)?")
# As in "Unexpected token: end" and "second pass: done".
_WORDS_OF_PROSE = ("token", "pass", "auth")
# As in auth:user-1234 and secrets:list, where the colon only separates the parts of a name.
_NAMESPACES = (
    *_WORDS_OF_PROSE,
    "secret",
    "secrets",
    "credentials",
    "cookie",
    "cookies",
    "authorization",
    "jwt",
)
_SECRET_ARN = re.compile(r":\d{12}:secret:")  # The name of a secret follows, and not its value.
_FINGERPRINT = re.compile(r"\[masked:[0-9a-f]{16}\]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_MAX_CACHED_KEYS = 10_000
MAX_KEY_LENGTH = 256
_MAX_REMEMBERED = 32


class Redactor:
    """The built-in rules, plus the user's key names and patterns."""

    def __init__(self, keys: Iterable[str] = (), patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
        self._keys = [words(key) for key in keys]
        self.patterns = [re.compile(pattern) for pattern in patterns]
        self._verdicts: dict[str, int] = {}
        # The latest credentials that were masked for their key. Replaced and never changed.
        self.remembered: tuple[str, ...] = ()
        # Identifiers that are known to need no change.
        self.plain_ids: set[object] = {None}

    def is_secret(self, key: str, value: object = "") -> bool:
        """Whether ``value`` is a credential because of its key."""
        verdict = self.verdict(key)
        if verdict == HARMLESS or value is None or value is True or value is False:
            return False
        if isinstance(value, (int, float)):  # A fraction or a small number is a score or a count.
            return verdict == CUSTOM or (verdict == SECRET and isinstance(value, int) and value > 100)
        if type(value) is str and (value == MASK or _FINGERPRINT.fullmatch(value)):
            return False
        return verdict != IF_RANDOM or is_random(value)

    def verdict(self, key: str) -> int:
        """What ``key`` says about its value, as one of the levels in ``key_names``."""
        verdict = self._verdicts.get(key)
        if verdict is None:
            end = key[-MAX_KEY_LENGTH:]
            verdict = CUSTOM if any(custom in words(end) for custom in self._keys) else verdict_on(end)
            if len(self._verdicts) >= _MAX_CACHED_KEYS:
                self._verdicts = {}
            self._verdicts[key] = verdict
        return verdict

    def remember(self, secrets: Iterable[str]) -> None:
        """Note credentials, so that an error that quotes one is masked whatever its shape."""
        self.remembered = (*dict.fromkeys((*secrets, *self.remembered)),)[:_MAX_REMEMBERED]

    def error_text(self, text: str) -> str:
        """Mask the remembered credentials as well as those that the rules find."""
        return self.text(text, self.remembered)

    def text(self, text: str, secrets: Iterable[str] = ()) -> str:
        for secret in sorted([secret for secret in secrets if secret in text], key=len, reverse=True):
            text = text.replace(secret, MASK)
        text = self.apply_built_in_rules(text)
        for pattern in self.patterns:
            text = pattern.sub(MASK, text)
        return text

    def identifier(self, text: str) -> str:
        """``text``, or its fingerprint if it holds a credential. Distinct values stay distinct."""
        if text in self.plain_ids:
            return text
        if (self.patterns or not is_plain_id(text)) and self.text(text) != text:
            return fingerprint(text)
        if len(text) <= MAX_KEY_LENGTH and text.isascii():
            if len(self.plain_ids) >= _MAX_CACHED_KEYS:
                self.plain_ids = {None}
            self.plain_ids.add(text)
        return text

    def apply_built_in_rules(self, text: str) -> str:
        """Mask ``text``. It may be many values joined by newlines: no rule depends on where text starts."""
        text = mask_vendor_keys(mask_phrases(text))
        for separator, name_before in _NAME_BEFORE.items():
            if separator in text:
                text = self._mask_assignments(text, name_before)
        return text

    def _mask_assignments(self, text: str, name_before: re.Pattern[str]) -> str:
        """Mask the value in ``api_key=value`` and ``"password": "value"``."""
        backwards = text[::-1]
        names = set(name_before.findall(backwards))
        suspects = {name for name in names if self.verdict(word := name[::-1]) or word in _STAND_INS}
        if not suspects:
            return text
        pieces: list[str] = []
        done = 0
        for found in reversed([found for found in name_before.finditer(backwards) if found[1] in suspects]):
            name, position = found[1][::-1], len(text) - found.start()
            if position < done:
                continue
            if name in _STAND_INS:
                earlier = _NAMED_EARLIER.search(text, max(position - 120, 0), position)
                if not earlier or not self.verdict(name := earlier[1] or "api_key"):
                    continue
            whole_line = name.lower().endswith("cookie") and _REST_OF_LINE.match(text, position)
            assigned = whole_line or _ASSIGNED.match(text, position)
            if assigned:
                part = "bare" if assigned["bare"] else "quoted"
                value = assigned[part]
                after_colon = part == "bare" and found[0][0] == ":"
                kept = (
                    _NOT_A_SECRET.fullmatch(value)
                    or (name == "PWD" and value.startswith("/"))
                    or _SECRET_ARN.match(text, max(position - 21, 0), position)
                    or not self._is_assigned_secret(name, value)
                    or (after_colon and name in _WORDS_OF_PROSE and is_word(value.rstrip(".")))
                    or (after_colon and name in _NAMESPACES and text[position] != " " and is_slug(value))
                )
                pieces += text[done : assigned.start(part)], value if kept else MASK
                done = assigned.end(part)
        return "".join(pieces) + text[done:]

    def _is_assigned_secret(self, name: str, value: str) -> bool:
        if _NUMBER.fullmatch(value):
            return self.verdict(name) > IF_TEXT and ("." not in value or self.verdict(name) == CUSTOM)
        return self.is_secret(name, value)


def fingerprint(value: str) -> str:
    """A stand-in for ``value`` that is the same on every machine, and differs for every other value."""
    from hashlib import sha256

    return f"[masked:{sha256(value.encode('utf-8', 'surrogatepass')).hexdigest()[:16]}]"


def is_word(value: object) -> bool:
    """Whether ``value`` is a short plain word, which is more likely data than a credential."""
    return isinstance(value, str) and len(value) < 10 and value.isalpha()


def quotable(value: object) -> list[str]:
    """The parts of a credential that are distinctive enough to look for in other text."""
    if isinstance(value, str):
        secret = value.rpartition(" ")[2]  # without a scheme such as Bearer
        return [secret] if 6 <= len(secret) <= 4096 and not is_word(secret) and secret != MASK else []
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [secret for item in items for secret in quotable(item)]


def printable(text: str) -> str:
    """Escape whatever a terminal or a log would act on, so that the text stays text on one line."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


# The runtime replaces this with one that has the user's rules.
active = Redactor()
