"""Judge by its key whether a value is a credential."""

from __future__ import annotations

import re

# What a key says about its value, from least to most.
HARMLESS = 0
IF_RANDOM = 1  # tavily_key, secret_santa: only random-looking text is a credential
IF_TEXT = 2  # token, auth: a number is a count or a score
SECRET = 3
CUSTOM = 4  # from redactKeys: any value

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_KEY_KINDS = (
    "api|access|secret|private|signing|encryption|licen[sc]e|subscription|master|account|client|app|auth|"
    "session|admin|service|ssh|openai|anthropic|gemini|google|groq|mistral|cohere|azure|aws|stripe|"
    "deepseek|openrouter|together|perplexity|xai|tavily|functions"
)
# The patterns below match a key's words, joined and framed by underscores.
PASSWORD = r"pass_?(?:word|wd|phrase|code)s?_|_pwd_$"
_CREDENTIAL = r"(?:secrets?|credentials?|authorization|cookies?|connection_?string)_"
_SECRET = re.compile(
    rf"{PASSWORD}|api_?keys?_|_(?:{_KEY_KINDS})_?keys?_$|_(?:private|secret)_key_"
    rf"|{_CREDENTIAL}(?:(?:values?|headers?|string|json|b64|base64|id|\d+)_)?$"
    r"|_(?:auth_headers?|bearer|jwt|dsn)_$|_(?:access|auth|api|refresh|bearer)_?tokens_$"
)
_IF_TEXT = re.compile(r"token_(?:(?:value|\d+)_)?$|_(?:pass|auth)_$")
_IF_RANDOM = re.compile(
    rf"{_CREDENTIAL}|._(?:key|key_data|pat|pw)_$|_(?:j?sessionid|phpsessid|code_verifier)_$"
)
_HARMLESS = re.compile(
    # A fact about a credential.
    r"_(?:count|length|size|ms|seconds|name|type|(?<!secret_)ids?|status|state|consent|policy|rate|score"
    r"|reset|present|enabled|required|method|mode|scheme|source|provider|version|arn|file|path|at|expiry|ttl|last_?4)_$"
    # A model's token, or a position in a list.
    r"|_(?:per|first|last|next|prompt|completion|eos|bos|stop|pad|unk|sep|cls|mask|page|continuation)_token_$"
    r"|_(?:first|second|third|last|final|single|multi|one|two|forward|backward|render|boarding|tests?|eval"
    r"|review|all|did|must)_pass_$"
    # A key that finds something, and unlocks nothing.
    r"|_(?:primary|foreign|sort|partition|hash|range|shard|row|cache|route|routing|idempotency|dedupe?|object"
    r"|s3|blob|storage|redis|message|lock|lookup|group|flag|feature|issue|project|public|publishable|tenant"
    r"|by|request|trace|org|user|customer|item|entity|record|document|doc|job|task|config|translation)_key_$"
)
_SLUG_PART = re.compile(
    r"[A-Z]?[a-z]{0,20}|[A-Z]{1,20}|\d{1,10}|[A-Za-z\d]{1,4}|[a-z]{2,3}\d[a-z]|[a-z]{4,15}(?:19|20)\d\d"
)
_SLUG_BREAK = re.compile(r"[-_:./]")
_RANDOM = re.compile(
    r"(?=\D*\d|.*[a-z][A-Z].*[a-z][A-Z])(?=[^A-Za-z]*[A-Za-z])[\w.~+/=%:-]{16,4096}", re.ASCII
)


def words(key: str) -> str:
    return f"_{_WORD_BREAK.sub('_', key).strip('_').lower()}_"


def verdict_on(key: str) -> int:
    framed = words(key)
    if _HARMLESS.search(framed):
        return HARMLESS
    if _SECRET.search(framed):
        return SECRET
    if _IF_TEXT.search(framed) or (key.isupper() and key.endswith(("_KEY", "_PAT"))):
        return IF_TEXT
    return IF_RANDOM if _IF_RANDOM.search(framed) else HARMLESS


def is_slug(text: str) -> bool:
    """Whether ``text`` is words and numbers with separators, as people name things."""
    parts = _SLUG_BREAK.split(text, 16)
    # Short mixed parts such as v2 are common, but a licence key is nothing else.
    mixed = sum(not (part.isalpha() or part.isdigit()) for part in parts)
    return mixed * 2 <= len(parts) and all(map(_SLUG_PART.fullmatch, parts))


def is_random(value: object) -> bool:
    """Whether ``value`` looks generated, as a credential does and a name does not."""
    return type(value) is str and len(value) <= 4096 and bool(_RANDOM.fullmatch(value)) and not is_slug(value)
