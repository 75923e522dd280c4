"""Find credentials inside text, by a vendor's prefix or by the phrase around them.

Every rule takes time linear in the text. A pattern is compiled and run only where a cheap test has
hit: one combined pattern is several times slower on prose.
"""

from __future__ import annotations

import re
from functools import cache

from .key_names import is_random, is_slug

MASK = "[masked]"
_compiled = cache(re.compile)

# After one of these, a slug is a name, such as sk-learn-classifier, and anything else is a key.
_PREFIXES = (
    "sk- sk_ rk_live_ rk_test_ whsec_ gsk_ xai- pplx- hf_ r8_ tvly- nvapi- csk- pcsk_ lsv2_ jina_ fw_ "
    "tgp_v1_ tskey- esecret_ figd_ pul- "
    "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- gldt- glptt- glsa_ glc_ xoxa- xoxb- xoxc- "
    "xoxe- xoxp- xoxr- xoxs- xapp- npm_ pypi- dckr_pat_ dop_v1_ doo_v1_ shpat_ shpss_ shpca_ sq0atp- sq0csp- "
    "lin_api_ ntn_ secret_ sbp_ sb_secret_ sntryu_ GOCSPX- PMAK- NRAK- xkeysib- pylf_ phx_ "
    "napi_ AVNS_ pscale_pw_ pscale_tkn_ "
    "apify_api_ rubygems_ e2b_ rpa_ wandb_v1_ AGE-SECRET-KEY- bedrock-api-key-"
)
# What follows a prefix that ordinary ids have too.
_BODIES = {
    **dict.fromkeys(_PREFIXES.split(), r"[\w-]{13,}(?:[\w+/=-]*=)?"),
    **dict.fromkeys(("fc-", "key-"), r"[0-9a-f]{32}\b"),
    "sntrys_": r"[\w+/=-]{13,}",
    "ek_": r"[0-9a-f]{32}\b",
    "re_": r"[A-Za-z0-9]{8}_[A-Za-z0-9]{24}\b",
    "pa-": r"[\w-]{43}(?![\w-])",
    "pat-": r"(?:na|eu)\d-[0-9a-f-]{36}",
}
_AWS_SECRET = r"(?:[\s:,]{1,3}[A-Za-z0-9+/]{40}(?![\w+/]))?"
# Prefixes with no separator that ends them. Each is followed by a long run of key characters.
_GLUED_BODIES = {
    "AIza": r"[\w-]{20,}",
    "AKIA": r"[A-Z0-9]{16,}" + _AWS_SECRET,
    "ASIA": r"(?!N?(?:PAC|EAST|WEST|NORTH|SOUTH|CENTRAL|MARKET|REGION))[A-Z0-9]{16}\b" + _AWS_SECRET,
    "ABSK": r"[\w+/=]{20,}",
    "ATATT": r"[\w=-]{20,}",
    "EAA": r"[A-Za-z0-9]{100,}(?![+/=])",
    "AQ.": r"Ab[\w-]{40,}",
    "dapi": r"[0-9a-f]{32}",
    "eyJ": r"(?<![_-]eyJ)[\w-]{13,}(?:\.[\w-]*){1,4}",
    "ya29.": r"[\w.-]{20,}",
    "SG.": r"[\w-]{16,}\.[\w-]{16,}",
    "hvs.": r"[\w-]{20,}",
    "dp.": r"(?:st|pt|sa)\.[\w.-]{30,}",
    "1//0": r"[\w-]{30,}",
}
# Keys whose mark is in their middle or at their end. By that mark, patterns whose group 1 stays.
_MARKED_INSIDE = {
    # The id of an account or a key, then its secret, as Basic authentication takes them.
    ":": r"(:)(?:(?<=(?:SK|AC)[0-9a-f]{32}:)[A-Za-z0-9]{16,}|(?<=-[0-9a-f]{4}-[0-9a-f]{12}:)[0-9a-f]{32}\b)",
    "pat": r"(pat[A-Za-z0-9]{14}\.)[0-9a-f]{64}",
    ".atlasv1.": r"(\.atlasv1\.)[\w-]{40,}",
    ".G": r"(\.G)(?<=[\w-]{23}\.G)[\w-]{5}\.[\w-]{38}(?![\w-])",
    "Q~": r"(Q~)(?<=[\w~.-]{3}[78]Q~)[\w~.-]{31,34}",
    "-us": r"()\b[0-9a-f]{32}(?=-us\d{1,2}\b)",
}
_ALWAYS_A_KEY = (
    "sk-ant-",
    "sk-proj-",
    "sk-test",
    "sk-live",
    "rk_",
    "xox",
    "AKIA",
    "ASIA",
)
_PREFIXES_BY_WORD: dict[str, list[str]] = {}
for _prefix in _BODIES:
    _PREFIXES_BY_WORD.setdefault(_prefix.replace("_", "-").partition("-")[0], []).append(_prefix)

# Each shape holds 16 key characters in a row, which prose rarely does. One translation shows such runs.
_RUNS = bytes(ord("k" if bytes([byte]).isalnum() or byte in b"_-+/" else " ") for byte in range(256))
_WORD_BREAKS = str.maketrans("_-+/", "    ")
# With its separator first and searched from the right, most places fail at the first byte.
_LONG_RUN = b" " + b"k" * 16
# A run can start with the rest of an escape, as in \n and %3D.
_ESCAPE_LENGTHS = {"\\": 1, "%": 2}
_LEAD_IN = 24
_SPACE = ord(" ")
# Random-looking text after one of these words is a credential, whatever its vendor.
_LEADING_WORDS = ("token", "key", "secret", "wandb", "signature", "honeycomb", "login")
_AFTER_A_WORD = (
    r"(?i)((?:token|secret|(?:api|access|secret|private|licen[sc]e)[ _]key|(?-i:[A-Z]_KEY)|wandb login)"
    r"(?: is|:| =)? ['\"`]?|vault login (?:s\.)?|, Signature=|x-honeycomb-team=)"
    r"(?<!page.token )(?<!page.token: )([\w+/~-]{16,}=*)"
)

_HEADER = (
    r"(?i:[\w-]{0,32}(?:authorization|api[-_]?key|subscription-key|(?:auth|access|security)[-_]token|cookie))"
)
_NEXT_ARGUMENT = r"""(?:['"], ['"]| +['"]?)"""
_ARGUMENT = r"""(?:(?<=')[^'\n]+|(?<=")[^"\n]+|[^\s'"-][^\s'"]*)"""
_SAME_COMMAND = r"\b(?:[^\n|;]|(?<=\\)\n|(?<=\\\r)\n){0,300}?[ '\"]"
# As in ?key=colour and ?key=PROJ-12: short words and numbers.
_NAME = r"(?:[A-Za-z][a-z]{0,8}|[A-Z]{2,5}|\d{1,5})(?:[_./-](?:[a-z]{1,10}|[a-z]?\d{1,5})){0,5}"
# A header in a printed list of pairs.
_HEADER_PAIRS = {"', ": [rf"('{_HEADER}', b?')[^'\n]+"], '", ': [rf'("{_HEADER}", ")[^"\n]+']}
# Prose has these characters too. One search from the character is faster than those for its substrings.
_GATES = {
    "B": "B(?:earer|EARER|asic)",
    "O": "O(?<=PASSWO)",
    "w": "word (?<=assword )",
    "b": "bearer ",
    "q": "quirepass ",
    "A": "A(?:PI key|(?<=:A)A)",
    "I": "I(?:llegal|nvalid) ",
    "H": "H(?<=AUTH)",
    "-": r"-(?:(?<=[ '\"]-)[-a-zA-Z]|-[-a-z])",
    "(": r"\(b?['\"]",
    "[": r"\[b?['\"]",
}
# By a character and then a substring that the text must hold: patterns whose group 1 stays.
_PHRASES = {
    "B": {
        "Bearer": [
            r"(Bearer(?: +|%20))(?!(?:[Tt]okens?|auth[a-z]*|header|scheme)(?![\w~+/=-]|\.\w))[\w.~+/=-]{3,}"
        ],
        "BEARER ": [r"(BEARER +)[\w.~+/=-]{3,}"],
        "Basic ": [r"(Basic )(?=[A-Za-z+/]*[0-9=]|[A-Za-z]{0,40}?(?:[a-z][A-Z]{2}))[A-Za-z0-9+/]{12,}={0,2}"],
    },
    "b": {"bearer ": [r"(bearer +)(?![a-z]{1,15}(?![\w~+/=-]))[\w.~+/=-]{6,}"]},
    "w": {"assword ": [r"(assword (?:is )?['\"]?)(?=[^\s'\"]{0,64}(?:\d|[a-z][A-Z]))[^\s'\"]{6,}"]},
    "@": {
        "@tcp(": [r"(\w:)[^\s:]{1,128}(?=@tcp\()"],
        ":thin:": [r"(:thin:\w{1,64}/)[^\s@]{1,128}(?=@)"],
        "://": [
            # Digits that end like a port are one. A password with a slash in it ends at the first @.
            r'(://[^\s/:\["]{0,256}:)(?!\d{1,5}[/?"])(?:[^\s/"]{1,1024}|[^\s@"]{1,128})(?=@)',
            # A token in the place of the user's name.
            r"(://)(?:(?<=http://)|(?<=https://)|(?=[\w%-]{20}))[\w%~+=-]{8,512}(?=@)",
            r"(://)[\w%~+=-]{20,512}(?=:(?:\[masked\])?@)",
        ],
    },
    "/": {
        "hook": [
            r"((?:hooks\.[\w.]{1,40}/[a-z]{1,20}|/(?:web)?hooks?(?:b2|-test)?|webhook\.site)/)"
            r"(?=[\w/@-]{0,64}?(?:[A-Za-z]\d{1,16}[A-Za-z]|[a-z][A-Z]{2}|\w{24}))[\w/@-]{16,}"
        ],
        "/v": [r"(/v\d/)(?:(?<=infura\.io/v3/)|(?<=alchemy\.com/v2/))[\w-]{20,}"],
        "zapier": [r"(hooks\.zapier\.com/hooks/)[\w/]+"],
        "/bot": [r"(/bot)\d{5,}(?::|%3A)[\w-]{16,}"],
    },
    "-": {
        "--": [
            rf"(--(?:[a-z]{{1,12}}-){{0,2}}(?:api-?key|(?:access|secret)-key"
            rf"|password|token|secret){_NEXT_ARGUMENT})" + _ARGUMENT,
            r"(?s)()-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{1,40}-----|\Z)",
        ],
        "curl": [
            rf"(curl{_SAME_COMMAND}(?:-[a-zA-Z]{{0,4}}u|-b|--user|--proxy-user|--cookie(?!-))"
            rf"(?:=|{_NEXT_ARGUMENT})?)" + _ARGUMENT
        ],
        "-p": [
            rf"((?:mysql[a-z]{{0,8}}|mariadb){_SAME_COMMAND}-p(?!', ')['\"]?){_ARGUMENT}",
            rf"((?:sshpass|docker login|mongo[a-z]{{0,8}}|az login|twine){_SAME_COMMAND}-p{_NEXT_ARGUMENT})"
            + _ARGUMENT,
        ],
        "-P": [rf"((?:sqlcmd|bcp|mosquitto_[ps]ub|ipmitool){_SAME_COMMAND}-P{_NEXT_ARGUMENT}){_ARGUMENT}"],
        " -a ": [r"(\bhttps? (?:[^\n|;]{0,300}? )?-a ['\"]?[^\s:]{1,64}:)[^\s'\"]+"],
        "pass ": [rf"(-(?:[a-z]{{0,4}}(?:store|key)|require)pass{_NEXT_ARGUMENT}){_ARGUMENT}"],
        "redis-cli": [rf"(redis-cli{_SAME_COMMAND}(?:-a|--pass){_NEXT_ARGUMENT}){_ARGUMENT}"],
    },
    "A": {
        ":AA": [r"(:)(?<=\d:)AA[\w-]{30,}"],
        "API key": [r"(API key:? (?:is )?)(?=[A-Za-z_-]*\d)[\w-]{8}[\w+/=-]*"],
    },
    "H": {
        "AUTH ": [
            r"(AUTH )(?<!\wAUTH )(?!(?i:fail|error|ok\b|command|required|called|\?))\S+(?: \S+(?![^\r\n]))?"
        ]
    },
    "q": {"requirepass ": [r"(requirepass +)(?![a-z]{1,9}\b)\S+"]},
    "Y": {"IDENTIFIED BY '": [r"(IDENTIFIED BY ')[^'\n]+"]},
    "O": {"PASSWORD '": [r"(PASSWORD ')[^'\n]+"]},
    # An HTTP client's refusal of a key that was read with its line break or a space.
    "I": {"eader value": [r"""(eader value:? b?['"])(?:[^'"\\\n]|\\.){1,4096}"""]},
    "<": {"</": [r"(?i)(<(?:password|secret|api_?key|token)>)[^<\n]{1,1024}(?=</)"]},
    "(": {**_HEADER_PAIRS, "uth": [r"""(uth ?=? ?\(['"][^'"\n]{0,128}['"], ?['"])[^'"\n]+"""]},
    "[": _HEADER_PAIRS,
    "=": {
        "=": [
            rf"([?&](?:key|sig|appid|[\w-]{{0,12}}[Ss]ignature)=)(?!{_NAME}(?![^\s&\"']))[^\s&\"']+",
            # A short code is a country's, a product's or an error's.
            r"([?&#](?:code|code_verifier|ticket|client_assertion)=)"
            r"(?![A-Z_-]+\d{0,4}(?![^\s&\"'])|[a-z_]+(?![^\s&\"']))[^\s&\"']{6,}",
        ]
    },
}


# The ids that are new for every call: a UUID, a hex number, or a provider's id. No rule can match one.
is_plain_id = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]*"
    rf"|(?:chatcmpl-|(?:msg|resp|req|run|call)[_-])(?!{'|'.join(map(re.escape, _GLUED_BODIES))})[A-Za-z0-9]*"
).fullmatch


def mask_phrases(text: str) -> str:
    for character, by_substring in _PHRASES.items():
        if character in text and (character not in _GATES or _compiled(_GATES[character]).search(text)):
            for substring, patterns in by_substring.items():
                if substring in text:
                    for pattern in patterns:
                        text = _compiled(pattern).sub(rf"\1{MASK}", text)
    return text


def mask_vendor_keys(text: str) -> str:
    runs = _long_runs(text)
    if not runs:
        return text
    known = _PREFIXES_BY_WORD.keys() & runs.translate(_WORD_BREAKS).split()
    prefixes = [prefix for word in sorted(known) for prefix in _PREFIXES_BY_WORD[word]]
    # The search for one character is many times faster, and most ids have no capitals.
    prefixes += [prefix for prefix in _GLUED_BODIES if prefix[0] in runs and prefix in runs]
    for prefix in prefixes:
        text = _shape(prefix).sub(_mask_unless_slug, text)
    for mark, pattern in _MARKED_INSIDE.items():
        if mark[0] in runs and mark in runs:
            text = _compiled(pattern).sub(rf"\1{MASK}", text)
    # Only a random run is masked here. Long words of prose have no digit and no capital inside them.
    if any(map(runs.lower().__contains__, _LEADING_WORDS)) and _compiled(r"[\d+/~]|[a-z][A-Z]").search(runs):
        text = _compiled(_AFTER_A_WORD).sub(
            lambda found: found[1] + MASK if is_random(found[2]) else found[0], text
        )
    return text


def _long_runs(text: str) -> str:
    """The long runs of key characters: each alone, after the few characters that lead up to it."""
    # A bytearray translates twice as fast as bytes do, and UTF-8 is the fastest encoding beyond ASCII.
    raw = bytearray(f"\n{text}\n", "utf-8", "surrogatepass")
    classes = raw.translate(_RUNS)
    before = classes.rfind(_LONG_RUN)
    if before < 0:
        return ""
    runs, by_byte, find, rfind = [], raw.decode("latin-1"), classes.find, classes.rfind
    while before >= 0:
        start = before + 1
        if (separator := by_byte[before]) != "\n":
            runs.append(by_byte[start - _LEAD_IN if start > _LEAD_IN else 0 : start + 1])
            start += _ESCAPE_LENGTHS.get(separator, 0)
        runs.append(by_byte[start : find(_SPACE, start)])
        before = rfind(_LONG_RUN, 0, before)
    return " ".join(runs)


@cache
def _shape(prefix: str) -> re.Pattern[str]:
    literal, body = re.escape(prefix), _BODIES.get(prefix) or _GLUED_BODIES[prefix]
    # The literal comes first, which makes the search fast.
    starts_word = rf"(?<![A-Za-z0-9]{literal})|(?<=\\[nrt]{literal})|(?<=%[0-9A-F]{{2}}{literal})"
    return re.compile(rf"{literal}(?:{starts_word})({body})", re.ASCII)


def _mask_unless_slug(found: re.Match[str]) -> str:
    whole, body = found[0], found[1]
    is_name = is_slug(body) and (len(body) < 16 or not body.isalpha()) and not whole.startswith(_ALWAYS_A_KEY)
    return whole if is_name else MASK
