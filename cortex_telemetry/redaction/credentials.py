"""Recognise credentials, by their key or inside text.

Every rule takes time linear in the text. A pattern runs only where a cheap substring test has hit:
one combined pattern is several times slower on ordinary prose.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterable

MASK = "[masked]"

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_KEY_KINDS = (
    "api|access|secret|private|signing|encryption|licen[sc]e|subscription|master|account|client|app|auth|"
    "session|admin|service|ssh|openai|anthropic|gemini|google|groq|mistral|cohere|azure|aws|stripe|"
    "deepseek|openrouter|together|perplexity|xai"
)
# These three match a key's words, joined and framed by underscores.
_SECRET_KEY = re.compile(
    r"(?:pass_?(?:word|wd|phrase|code)s?|secrets?|credentials?|authorization|cookies?|connection_?string)_"
    rf"|api_?keys?_|_(?:{_KEY_KINDS})_?keys?_$|_private_key_"
    r"|_(?:pwd|auth|auth_headers?|bearer|jwt|dsn)_$"
    r"|_(?:access|auth|api|refresh|bearer)_?tokens_$"
)
# Under these, a number is a count or a score.
_TOKEN_KEY = re.compile(r"token_(?:(?:value|\d+)_)?$|_pass_$")
# A fact about a credential, or a model's token.
_HARMLESS_KEY = re.compile(
    r"_(?:count|length|size|ms|seconds|name|type|(?:per|first|eos|bos|stop|pad|unk)_token)_$"
)

# Well-known key shapes, as (prefix, the rest).
_SHAPES = [
    (prefix, re.compile(rf"{re.escape(prefix)}(?<![A-Za-z0-9]{re.escape(prefix)}){rest}", re.ASCII))
    for prefix, rest in (
        ("sk-", r"[\w-]{13,}"),
        ("sk_", r"\w{16,}"),
        ("rk_", r"(?:live|test)_\w{12,}"),
        ("whsec_", r"\w{16,}"),
        ("gsk_", r"\w{16,}"),
        ("xai-", r"[A-Za-z0-9]{20,}"),
        ("pplx-", r"[A-Za-z0-9]{20,}"),
        ("hf_", r"[A-Za-z0-9]{20,}"),
        ("r8_", r"[A-Za-z0-9]{20,}"),
        ("AIza", r"[\w-]{20,}"),
        ("ya29.", r"[\w.-]{20,}"),
        ("AKIA", r"[A-Z0-9]{16,}"),
        ("ASIA", r"[A-Z0-9]{16,}"),
        ("ABSK", r"[\w+/=]{20,}"),
        ("gh", r"[pousr]_[A-Za-z0-9]{20,}"),
        ("github_pat_", r"\w{20,}"),
        ("glpat-", r"[\w-]{16,}"),
        ("xox", r"[a-z]-[\w-]{11,}"),
        ("eyJ", r"(?<![_-]eyJ)[\w-]{13,}\.[\w-]{2,}\.[\w-]*"),
    )
]
# Each shape holds 16 key characters in a row, which prose rarely does. One translation shows such runs.
_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_-").encode()
_RUNS = bytes(ord("k") if byte in _KEY_CHARACTERS else ord(" ") for byte in range(256))
_LONG_RUN = b"k" * 16

_HEADER = "(?i:(?:proxy-)?authorization|(?:x-(?:goog-)?)?api-key|(?:set-)?cookie)"
# (a character to look for first, a substring, a pattern whose group 1 stays).
_PHRASES = [
    (character, substring, re.compile(pattern))
    for character, substring, pattern in (
        (
            "B",
            "Bearer ",
            r"(Bearer +)(?!(?:[Tt]okens?|auth[a-z]*|header|scheme)(?![\w~+/=-]|\.\w))[\w.~+/=-]{3,}",
        ),
        ("B", "BEARER ", r"(BEARER +)[\w.~+/=-]{3,}"),
        ("b", "bearer ", r"(bearer +)(?![a-z]{1,15}(?![\w~+/=-]))[\w.~+/=-]{6,}"),
        ("B", "Basic ", r"(Basic )(?=[A-Za-z+/]*[0-9=])[A-Za-z0-9+/]{12,}={0,2}"),
        # Digits that end like a port are one. A password with a slash in it ends at the first @.
        ("@", "://", r'(://[^\s/:\["]{0,256}:)(?!\d{1,5}[/?"])(?:[^\s/"]{1,1024}|[^\s@"]{1,128})(?=@)'),
        ("-", "--", r"(--(?:[a-z]{1,12}-)?(?:api-?key|password|token|secret)(?:', '| ))[^\s'-][^\s']*"),
        ("A", "API key", r"(API key:? )(?=[A-Za-z_-]*\d)[\w-]{8,}"),
        # A provider's refusal, and a header in a printed list of pairs.
        (":", " provided: ", r"((?:[Kk]ey|[Tt]oken) provided: )[\w*-]+"),
        (",", "', ", rf"('{_HEADER}', b?')[^'\n]+"),
        (",", '", ', rf'("{_HEADER}", ")[^"\n]+'),
        ("?", "=", r"([?&](?:key|sig|[\w-]{0,12}[Ss]ignature)=)[^\s&\"']+"),
        ("-", "PRIVATE KEY", r"(?s)()-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{1,40}-----|\Z)"),
    )
]

# Run on the reversed text, so that the search starts from a literal and the name follows it.
_NAME_BEFORE = {
    separator: re.compile(rf"{separator}[ \t]{{0,4}}(?:[\"']\\?)?([\w.-]{{3,64}})") for separator in ":="
}
_ASSIGNED = re.compile(
    r">?[ \t]{0,8}(?:b?(?P<quote>\\?[\"'])(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n]))+)"
    r"|(?P<bare>(?i:(?:bearer|basic|token|digest|api-?key) +)?[^\s,;&\"'\\(){}\[\]=:][^\s,;&\"'(){}\[\]]*))"
)
_REST_OF_LINE = re.compile(r"[ \t]*(?P<bare>[^\s\"'{\[][^\r\n]*)")
_NOT_A_SECRET = re.compile(r"(?i)none|null|true|false|bearer|\[masked\]")
_NUMBER = re.compile(r"\d+(?:\.\d*)?")
# As in "Unexpected token: end" and "second pass: done".
_WORDS_OF_PROSE = ("token", "pass", "auth")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_MAX_CACHED_KEYS = 10_000
_MAX_KEY_LENGTH = 256
_MAX_REMEMBERED = 32


class Redactor:
    """The built-in rules, plus the user's key names and patterns."""

    def __init__(self, keys: Iterable[str] = (), patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
        self._keys = [_words(key) for key in keys]
        self.patterns = [re.compile(pattern) for pattern in patterns]
        # By key: 0 if it is harmless, 1 if it holds a token, which may be a count, and 2 if a credential.
        self._verdicts: dict[str, int] = {}
        # The latest credentials that were masked for their key. Replaced and never changed.
        self.remembered: tuple[str, ...] = ()

    def is_secret(self, key: str, value: object = "") -> bool:
        """Whether ``value`` is a credential because of its key. A number under a token key is a count."""
        verdict = self._verdicts.get(key)
        if verdict is None:
            verdict = self._judge(key[-_MAX_KEY_LENGTH:])
        if not verdict or value is None or value is True or value is False:
            return False
        return verdict == 2 or not isinstance(value, (int, float))

    def _judge(self, key: str) -> int:
        words = _words(key)
        if any(custom in words for custom in self._keys):
            verdict = 2
        elif _HARMLESS_KEY.search(words):
            verdict = 0
        else:
            verdict = 2 if _SECRET_KEY.search(words) else 1 if _TOKEN_KEY.search(words) else 0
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

    def apply_built_in_rules(self, text: str) -> str:
        """Mask ``text``. It may be many values joined by newlines: no rule depends on where text starts."""
        for character, substring, pattern in _PHRASES:
            if character in text and substring in text:
                text = pattern.sub(rf"\1{MASK}", text)
        if _LONG_RUN in text.encode("ascii", "replace").translate(_RUNS):
            for prefix, pattern in _SHAPES:
                if prefix in text:
                    text = pattern.sub(MASK, text)
        for separator, name_before in _NAME_BEFORE.items():
            if separator in text:
                text = self._mask_assignments(text, name_before)
        return text

    def _mask_assignments(self, text: str, name_before: re.Pattern[str]) -> str:
        """Mask the value in ``api_key=value`` and ``"password": "value"``."""
        backwards = text[::-1]
        suspects = {name for name in set(name_before.findall(backwards)) if self.is_secret(name[::-1])}
        if not suspects:
            return text
        pieces: list[str] = []
        done = 0
        for found in reversed([found for found in name_before.finditer(backwards) if found[1] in suspects]):
            name, position = found[1][::-1], len(text) - found.start()
            if position < done:
                continue
            whole_line = name.lower().endswith("cookie") and _REST_OF_LINE.match(text, position)
            assigned = whole_line or _ASSIGNED.match(text, position)
            if assigned:
                part = "bare" if assigned["bare"] else "quoted"
                value = assigned[part]
                is_count = _NUMBER.fullmatch(value) and not self.is_secret(name, 0)
                is_prose = part == "bare" and found[0][0] == ":" and name in _WORDS_OF_PROSE
                kept = is_count or (is_prose and is_word(value.rstrip("."))) or _NOT_A_SECRET.fullmatch(value)
                pieces += text[done : assigned.start(part)], value if kept else MASK
                done = assigned.end(part)
        return "".join(pieces) + text[done:]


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


def _words(key: str) -> str:
    return f"_{_WORD_BREAK.sub('_', key).strip('_').lower()}_"


def printable(text: str) -> str:
    """Escape whatever a terminal or a log would act on, so that the text stays text on one line."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


# The runtime replaces this with one that has the user's rules.
active = Redactor()
