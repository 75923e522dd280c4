"""The rules that providers publish beside their prices, and the cases in which a listed price is borrowed.

data/NOTICE gives the source of each figure.
"""

from __future__ import annotations

import re
from decimal import Decimal

from .names import is_hidden_route
from .rates import EXACT, TOKEN_PRICES, UNKNOWN, Row

_SINCE_CLAUDE_4_6 = r"claude-(?!v1|instant|[23]|4-|[a-z]+-4-[015]$)"
_SINCE_CLAUDE_4_5 = r"claude-(?!v1|instant|[23]|4-|[a-z]+-4-[01]$)"
_SINCE_GPT_5_4 = r"gpt-(5\.[4-9]|[6-9])"
_BEFORE_GPT_5_4 = r"(ft:)?(gpt-[34]|gpt-5(\.[1-3])?(-|$)|o[134]|text-embedding)"
# On Bedrock, these have one regional price for the whole world, or a global one. The others vary by region.
_SAME_IN_EVERY_REGION = r"global\.|anthropic\.|openai\.gpt-[5-9]"
# By provider and by tier or route: a pattern for the start of a listed model's name, and the factor by which
# its prices of tokens differ from the standard ones. The first pattern that fits wins.
_FACTORS = {
    "openai batch": {r"(?!ft:gpt-4o$|gpt-3\.5-turbo-1106)": "0.5"},
    "openai flex": {"": "0.5"},
    "openai us": {_SINCE_GPT_5_4: "1.1", _BEFORE_GPT_5_4: "1"},
    "openai eu": {_SINCE_GPT_5_4: "1.1", _BEFORE_GPT_5_4: "1"},
    "anthropic batch": {"": "0.5"},
    "anthropic us": {_SINCE_CLAUDE_4_6: "1.1"},
    "azure batch": {"(?!claude|phi|mai|microsoft|wizard)": "0.5"},
    "azure us": {_SINCE_CLAUDE_4_6: "1.1"},
    "google batch": {"(?!gemini-embedding-001)(gemini|claude)": "0.5"},
    "google flex": {"gemini": "0.5"},
    "google priority": {"gemini": "1.8"},
    "google regional": {
        _SINCE_CLAUDE_4_5: "1.1",
        "claude|gemini-([12]|embedding-001|live-2)": "1",
        r"gemini-([3-9](?!.*preview)|helium)": "1.1",
    },
    "aws batch": {"": "0.5"},
    "aws flex": {r"(?!(global\.)?anthropic)": "0.5"},
    "aws priority": {r"(?!(global\.)?anthropic)": "1.75"},
    "aws regional": {_SAME_IN_EVERY_REGION: "1"},
    "mistral batch": {"": "0.5"},
    "xai us": {"": "1.1"},
}
_BEDROCK_REGION = re.compile(r"(?:^|/)(global|us-gov|us|eu|apac|au|ca|in|jp)\.|^arn:aws-(us-gov):")
_ALWAYS_SEARCHES = re.compile(r"-search-(preview|api)|sonar-pro-search|sonar.*-online", re.IGNORECASE)
_CACHE_READS = ("cache_read", "cache_read_audio", "cache_read_image")
_TWELVE_PLACES = Decimal("1e-12")


def factor(provider: str, model: str, tier_or_route: str) -> Decimal | None:
    """How many times its standard price a listed model costs on this tier or route, if that is published."""
    for pattern, times in _FACTORS.get(f"{provider} {tier_or_route}", {}).items():
        if re.match(pattern, model.lower()):
            return Decimal(times)
    return None


def scaled(row: Row, times: Decimal) -> Row:
    """The row with its prices of tokens multiplied. Fees stay as they are."""
    prices = {name: row[name] for name in TOKEN_PRICES if row.get(name, UNKNOWN) != UNKNOWN}
    row = {**row, **{name: EXACT.multiply(price, times) for name, price in prices.items()}}
    if times < 1 and row["model"].startswith("gemini"):  # Only some models halve their cache reads too.
        row.update(dict.fromkeys(_CACHE_READS, UNKNOWN))
    return row


def is_borrowed(provider: str, names: tuple[str, ...], row: Row) -> bool:
    """Whether a listed row, found for a call under one of these names, is another host's or region's."""
    listed = row["model"].lower()
    if is_hidden_route(names[0]):
        return True
    if provider == "azure":  # Azure sets its own prices for all but OpenAI's and Anthropic's closed models.
        return row["provider"] not in ("azure", "openai", "anthropic") or listed.startswith("gpt-oss")
    found = provider == "aws" and next(
        filter(None, [_BEDROCK_REGION.search(each.lower()) for each in names]), None
    )
    region = (found[1] or found[2]) if found else "us"
    if region == "us" or listed.startswith(f"{region}."):
        return False
    return region in ("global", "us-gov") or not re.match(_SAME_IN_EVERY_REGION, listed)


def is_vertex(provider: str, tier: str | None) -> bool:
    """Whether a call to Google went to Vertex AI, the only one with regions and with "on demand" traffic."""
    return bool(re.search("vertex|on_demand|regional", f"{provider} {tier}".lower()))


def is_gemini_api_only(row: Row) -> bool:
    """Gemma is free only there, and only there is Gemini 2.5 Pro billed as the model that replaced it."""
    if row["model"] == "gemini-2.5-pro":
        return bool(row.get("from", "") >= "2026-12-01")
    return bool(row["model"].startswith("gemma") and row["input"] == 0)


def with_cache_prices(row: Row) -> Row:
    """A listed row in which the input price cannot stand in for a cache price that the source lacks."""
    if row["input"] in (0, UNKNOWN):
        return row
    missing: Row = {"cache_read": UNKNOWN, "cache_write_1h": UNKNOWN}
    if "claude" in row["model"]:
        missing.update(cache_write=UNKNOWN, cache_write_1h=EXACT.multiply(row["input"], 2))
    return {**missing, **row}


def lacks_search_fee(model: str, row: Row, is_listed: bool) -> bool:
    """Whether ``model`` has a fee for each request, and the row that its name finds leaves the fee out."""
    is_meant = not is_listed and _ALWAYS_SEARCHES.search(row["model"])
    return "per_request" not in row and not is_meant and bool(_ALWAYS_SEARCHES.search(model))


def in_proportion(own: Row, listed: Row) -> Row:
    """The user's row, with each price of tokens that it lacks in the proportion that the listed row has."""
    row = dict(own)
    for name, stand_ins in TOKEN_PRICES.items():
        if name in own or name not in listed or 0 in (own[stand_ins[-1]], listed[stand_ins[-1]]):
            continue
        prices = own[stand_ins[-1]], listed[name], listed[stand_ins[-1]]
        if UNKNOWN in prices:
            row[name] = UNKNOWN
        else:
            exact = EXACT.divide(EXACT.multiply(*prices[:2]), prices[2])
            row[name] = EXACT.normalize(EXACT.quantize(exact, _TWELVE_PLACES))
    return row
