"""Convert the installed ``genai-prices`` package into a JSON price file.

The bundled table is this module's output. The source matches models by prefix and by pattern; we
list exact names, each of which the source itself resolves to the same model.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timezone
from decimal import Decimal
from importlib import import_module, metadata
from typing import Any

from .names import STANDARD, model_forms, provider_key
from .published import scaled
from .rates import EXACT, FEES, PRICES, UNKNOWN, Row
from .row_index import PriceError

_SOURCE_KEYS = {
    "reasoning": "output_reasoning_mtok",
    "cache_read_audio": "cache_audio_read_mtok",
    "cache_read_image": "cache_image_read_mtok",
    "per_web_search": "web_searches_kcount",
    "per_file_search": "storage_searches_kcount",
    "per_request": "requests_kcount",
}
# The request settings by which the source varies a price, and which we read as the service tier.
_TIER_SETTINGS = ("service_tier", "processing", "speed")
# Real names that the source covers only by a prefix. They are kept if it still prices them.
_STAGED_FAMILIES = ("gemini-", "gpt-4o-", "computer-use")
_STAGES = ("-preview", "-exp")
_OTHER_NAMES = (
    "claude-2.0 claude-2.1 gemini-2.0-flash-thinking-exp gemini-3.1-pro-preview-customtools "
    "gemma-3-1b-it gemma-3-4b-it gemma-3-12b-it gemma-3-27b-it gemma-3n-e2b-it gemma-3n-e4b-it "
    "gemini-live-2.5-flash-native-audio gemini-live-2.5-flash-preview deepseek-chat-v3.1 "
    "mixtral-8x7b-instruct omni-moderation text-moderation text-moderation-stable "
    "claude-3-5-sonnet-latest gemini-1.5-flash-latest gemini-1.5-flash-8b-latest gemini-1.5-pro-latest "
    "magistral-medium-latest magistral-small-latest omni-moderation-latest text-moderation-latest"
).split()
# Figures that the source lacks, by provider and a pattern for a model's id. data/NOTICE has their sources.
_ADDED_PRICES: dict[tuple[str, str], Row] = {
    ("openai", "gpt-5-search-api"): {"per_request": Decimal("0.01"), "per_web_search": 0},
}
# Above this many input tokens, input and the cache cost twice as much, and output one and a half times.
_LONG_CONTEXT = {
    ("aws", r"(global|regional)\.anthropic\.claude-sonnet-4-(5-)?2025.*"): 200_000,
    ("aws", r"openai\.gpt-5\.[45]"): 272_000,
}
_DATE_PATTERN = re.compile(r"\(?(-|\[-@\])\\d\{(8\}|4\}-\\d\{2\}-\\d\{2\})(\)\?)?")
_CHECKED_ON = re.compile(r"(?:checked|verified)(?: on)? (?:[\d-]{10} and )?(20\d\d-\d\d-\d\d)", re.IGNORECASE)


def convert_installed() -> str:
    """The text of a price file with the installed version's prices."""
    try:
        providers = import_module("genai_prices.data").providers
        version = metadata.version("genai-prices")
    except ImportError:
        raise PriceError("This needs the genai-prices package. Run: pip install -U genai-prices") from None
    try:
        rows = [row for provider in providers for row in _provider_rows(provider)]
        notes = " ".join(model.price_comments or "" for provider in providers for model in provider.models)
        heading = {
            "version": f"genai-prices {version}",
            "as_of": max(_CHECKED_ON.findall(notes), default=date.today().isoformat()),
            "source": "https://github.com/pydantic/genai-prices, MIT licence, (c) Pydantic Services Inc.",
            "default_service_tier": STANDARD,
            "providers": list(dict.fromkeys(row["provider"] for row in rows)),
            "resells": {
                each.id: each.fallback_model_providers for each in providers if each.fallback_model_providers
            },
        }
    except (AttributeError, TypeError) as error:
        raise PriceError(
            f"genai-prices {version} holds its prices in a form that this version cannot convert ({error}). "
            "Upgrade both packages."
        ) from None
    lines = [f"{_json(key)}:{_json(value)}" for key, value in heading.items()]
    return "{" + ",\n".join(lines) + ',\n"prices":[\n' + ",\n".join(map(_line, rows)) + "\n]}\n"


def _json(value: object) -> str:
    if isinstance(value, Decimal):
        return format(EXACT.normalize(value), "f")
    return json.dumps(value, separators=(",", ":"))


def _line(row: Row) -> str:
    return "{" + ",".join(f'"{column}":{_json(value)}' for column, value in row.items()) + "}"


def _provider_rows(provider: Any) -> Iterator[Row]:
    names = _names(provider)
    for model in provider.models:
        if model.id not in names:
            continue
        name, *aliases = names[model.id]
        rows = _amended(provider.id, model.id, list(_model_rows(model)))
        for row in rows:
            yield {"provider": provider.id, "model": name, **row, **({"aliases": aliases} if aliases else {})}
            aliases = []


def _amended(provider: str, model: str, rows: list[Row]) -> list[Row]:
    """The source's rows for a model, with what the source leaves out or cannot express."""
    for (owner, pattern), prices in _ADDED_PRICES.items():
        if owner == provider and re.fullmatch(pattern, model):
            rows = [{**row, **{name: row.get(name, price) for name, price in prices.items()}} for row in rows]
    for (owner, pattern), above in _LONG_CONTEXT.items():
        is_flat = not any("above_input_tokens" in row for row in rows)
        if owner == provider and re.fullmatch(pattern, model) and is_flat:
            longer = [(row, EXACT.multiply(row["output"], Decimal("1.5"))) for row in rows]
            rows += [
                {"above_input_tokens": above, **scaled(row, Decimal(2)), "output": output}
                for row, output in longer
            ]
    if provider == "deepseek" and re.search("v4|flash", model):  # Weekends have no peak hours.
        rows = [{**row, "days": "mon tue wed thu fri"} if "hours" in row else row for row in rows]
    return rows


def _names(provider: Any) -> dict[str, list[str]]:
    """By the source's id, a model's name and then the aliases that removing an affix would not find."""
    key = provider_key(provider.id)
    owners: dict[str, str] = {}
    for model in provider.models:
        listed = [model.id.lower().removeprefix("regional."), *_literals(model.match)]
        forms = [form for name in listed for form in model_forms(key, name.lower().lstrip("/").rstrip("-@:"))]
        staged = [name for name in forms if name.startswith(_STAGED_FAMILIES) and "preview" not in name]
        for name in [*forms, *[name + stage for name in staged for stage in _STAGES], *_OTHER_NAMES]:
            if name not in owners and model.is_match(name) and _first_match(provider, name) is model:
                owners[name] = model.id
        own = model.id.lower().removeprefix("regional.").strip("-")
        if _first_match(provider, own) is None:
            owners.setdefault(own, model.id)

    names: dict[str, list[str]] = {}
    for name, owner in owners.items():
        shorter = [
            owners[form] for form in model_forms(key, name) if form in owners and len(form) < len(name)
        ]
        if name == owner.lower():
            names.setdefault(owner, []).insert(0, name)
        elif not shorter or set(shorter) != {owner}:
            names.setdefault(owner, []).append(name)
    return names


def _first_match(provider: Any, name: str) -> Any:
    return next((model for model in provider.models if model.is_match(name)), None)


def _literals(clause: Any) -> Iterator[str]:
    """The names that a matching rule spells out."""
    for kind, value in vars(clause).items():
        if isinstance(value, list):
            for inner in value:
                yield from _literals(inner)
        elif kind != "regex":
            yield value
        else:
            plain = _DATE_PATTERN.sub("", value).strip("^$")
            if re.fullmatch(r"([\w:/=-]|\\\W)+", plain):
                yield plain.replace("\\", "")


def _model_rows(model: Any) -> Iterator[Row]:
    """Rows that give the source's price under our order of precedence: tier, threshold, date, hours."""
    periods = list(_periods(model))
    variants = getattr(model, "price_variants", None) or []
    tiers: dict[str, list[Any]] = {}
    for variant in variants:
        (setting, tier), *more = variant.when.items()
        if setting in _TIER_SETTINGS and not more and _given(variant.prices):
            tiers.setdefault(tier, []).append(variant)

    yield from _rows_of_periods(model, periods)
    for tier, offers in tiers.items():
        starts = {_start(offer) for offer in offers} | {start for start, _, _ in periods}
        changes: list[_Period] = []
        for day in sorted(starts):
            prices: dict[str, Any] = {}
            for offer in reversed(offers):  # in the source, the first offer wins
                if _start(offer) <= day:
                    prices.update(_given(offer.prices))
            if prices:
                standard = model.get_prices(datetime.combine(day, time(12), timezone.utc))
                prices = {**_given(standard), **prices}
                if not changes or prices != changes[-1][2]:
                    changes.append((day, None, prices))
        for row in _rows_of_periods(model, changes):
            yield {"service_tier": tier, **row}


_Period = tuple[date, Any, dict[str, Any]]  # the first day, the hours of each day or None, the prices


def _periods(model: Any) -> Iterator[_Period]:
    if not isinstance(model.prices, list):
        yield date.min, None, _given(model.prices)
        return
    start = date.min
    for entry in model.prices:
        limit = entry.constraint
        if hasattr(limit, "start_time"):
            # The source cannot date a daily window. It belongs to the period that is listed before it.
            yield start, f"{limit.start_time:%H:%M}-{limit.end_time:%H:%M}", _given(entry.prices)
        else:
            start = _start(entry)
            yield start, None, _given(entry.prices)


def _start(entry: Any) -> date:
    return date.min if entry.constraint is None else entry.constraint.start_date


def _given(prices: Any) -> dict[str, Any]:
    return {key: price for key, price in vars(prices).items() if price is not None}


def _rows_of_periods(model: Any, periods: list[_Period]) -> Iterator[Row]:
    # A threshold outranks a date, so one that was dropped still needs a row in every later period.
    thresholds: set[int] = set()
    for start, hours, prices in periods:
        thresholds |= {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
        for above in (None, *sorted(thresholds)):
            limits = {"from": None if start == date.min else start.isoformat(), "hours": hours}
            row = {**limits, "above_input_tokens": above, **_columns(model, prices, above or 0)}
            yield {column: value for column, value in row.items() if value is not None}


def _columns(model: Any, prices: dict[str, Any], above: int) -> Row:
    row: Row = {}
    for column in PRICES:
        price = prices.get(_SOURCE_KEYS.get(column, f"{column}_mtok"))
        if price is not None and not isinstance(price, Decimal):
            price = [price.base, *[tier.price for tier in price.tiers if tier.start <= above]][-1]
        if price is not None:
            row[column] = EXACT.scaleb(price, -3) if column in FEES else price
    # The source lists a free model with no prices. One billed only by the hour or page has none per token.
    per_token = 0 if row or not prices else UNKNOWN
    row = {"input": per_token, "output": per_token, **row}
    if prices and ("audio" in model.id or "audio_hours" in prices) and per_token != UNKNOWN:
        # Audio costs many times what text does on these models, so the text price must not stand in.
        row = {**row, **{name: row.get(name, UNKNOWN) for name in ("input_audio", "output_audio")}}
    by_the_hour = prices.get("audio_hours") or prices.get("input_audio_hours")
    if isinstance(by_the_hour, Decimal) and per_token == UNKNOWN:
        row["per_count"] = (
            f"audio_seconds={_json(EXACT.quantize(EXACT.divide(by_the_hour, 3600), Decimal('1e-12')))}"
        )
    if "per_request" in row:
        row.setdefault("per_web_search", 0)
    return row
