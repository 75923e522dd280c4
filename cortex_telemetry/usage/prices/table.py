"""Price a usage event from the bundled table, under the user's own file if there is one.

Any part of a call that no price fits is a gap, and never costs zero.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from datetime import date, datetime, timezone
from decimal import Decimal
from functools import cache, reduce
from operator import sub
from typing import NamedTuple, Optional

from ... import health
from ...records import NOT_BILLED, Tokens, UsageEvent, in_utc
from . import published
from .names import MAX_NAME, STANDARD, is_route_to, model_forms, provider_key, tier_key
from .rates import EXACT, UNKNOWN, Cost, Rates, Row
from .row_index import BundledRows, PriceError, RowIndex

__all__ = ["PriceError", "PriceTable", "cost_of", "load_prices", "use_file"]

_MAX_REMEMBERED = 4096
_UTC = timezone.utc
_bundled = cache(BundledRows)
_ONE = Decimal(1)
_NOTHING = Cost()
# The operations whose counts are the sum of several requests, whose size chooses no long-context rate.
_SUMS = ("batch", "agent")
_MAKERS = ("openai", "anthropic", "google")

# A row with its source and its tier, which is None if the row fits every tier.
Match = tuple[RowIndex, Row, Optional[str]]


class Boundaries(NamedTuple):
    """The sorted values at which a model's rate may change. A value on a boundary is in the band above."""

    input_tokens: tuple[int, ...]
    starts: tuple[datetime, ...]
    seconds_of_week: tuple[int, ...]  # since Monday 00:00 UTC


class PriceTable:
    """Prices in US dollars. ``load_prices`` makes one."""

    def __init__(self, own: RowIndex | None = None) -> None:
        self._own = own
        # By provider, model, requested model, tier and operation: the rows that may fit, the winner first.
        self._choices: dict[tuple[str, str, str, str | None, str], list[Rates]] = {}

    @property
    def sources(self) -> list[RowIndex]:
        """The user's rows, if any, then the bundled ones."""
        return [_bundled()] if self._own is None else [self._own, _bundled()]

    @property
    def version(self) -> str:
        return " + ".join(dict.fromkeys(source.version for source in self.sources))

    @property
    def as_of(self) -> date:
        """When the prices were last checked against the providers' own."""
        return max(source.as_of for source in self.sources if source.as_of is not None)

    def cost(self, event: UsageEvent, at: datetime | date | None = None) -> Decimal | None:
        """What the call cost at its own time, or would have at ``at``. None if any part is not known."""
        known, _, gaps, _ = self.price(event, at)
        return None if gaps or event.tokens is None else known

    def price(self, event: UsageEvent, at: datetime | date | None = None) -> Cost:
        """The known part of the call's cost, and why any rest is unpriced."""
        tokens = event.tokens
        moment = event.time if at is None else at
        if type(moment) is not datetime or moment.tzinfo is not _UTC:
            moment = _moment(moment)
        if tokens is None:
            return _NOTHING if event.charged_usd is None else Cost(event.charged_usd, stated=True)
        if tokens.other_models:
            return self._price_of_several(event, tokens, moment)
        return self._price(event, tokens.input, moment, tokens, 1, event.charged_usd)

    def price_group(self, example: UsageEvent, total: Tokens, calls: int, charged: Decimal | None) -> Cost:
        """The cost of ``calls`` calls whose counts add up to ``total``, and stated charges to ``charged``.

        The calls must share with ``example`` their provider, models, tier, operation and unknown counts,
        their band of ``boundaries`` and their ``shape_of``. Either all state a charge, or none does.
        """
        size = example.tokens.input if example.tokens else 0
        return self._price(example, size, _moment(example.time), total, calls, charged)

    def boundaries(self, provider: str, model: str, requested_model: str = "") -> Boundaries:
        sellers = {provider, _seller(provider, "decision")}
        rates = [Rates(row) for each in sellers for _, row, _ in self.matches(each, model, requested_model)]
        clocks = {at.hour * 3600 + at.minute * 60 for each in rates for at in each.hours or ()}
        if any(each.days for each in rates):
            clocks.add(0)
        return Boundaries(
            tuple(sorted({each.above + 1 for each in rates if each.above >= 0})),
            tuple(sorted({each.start for each in rates if each.start})),
            tuple(sorted(day * 86_400 + clock for day in range(7) for clock in clocks)),
        )

    def to_json(self) -> str:
        """The user's own rows as the text of a price file, or "" if there are none."""
        own = self._own
        if own is None:
            return ""
        rows = [row for provider in own.providers() for row in own.rows_of(provider)]
        return json.dumps({**own.heading, "prices": rows}, default="{:f}".format, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> PriceTable:
        """The table that ``to_json`` described. Anything else raises PriceError."""
        from .price_files import parse

        return cls(parse(text.encode(), "the stored prices") if text else None)

    def matches(self, provider: str, model: str, requested_model: str = "") -> list[Match]:
        """A model's rows in order of precedence."""
        if max(len(provider), len(model), len(requested_model)) > MAX_NAME:
            return []
        key = provider_key(provider)
        asked: tuple[str, ...] = (model or requested_model,)
        if requested_model != model and is_route_to(key, requested_model, model):
            asked = (requested_model, *asked)
        forms = [form for name in asked for form in model_forms(key, name)]
        found = listed = next(_models(_bundled(), key, forms), [])
        if self._own is not None:
            # A row for a model of the bundled table also covers that model's aliases.
            own = list(_models(self._own, key, forms + [row["model"].lower() for _, row, _ in listed[:1]]))
            # In a converted table, as in the bundled one, a dated model does not borrow another's tiers.
            found = [
                match for rows in (own[:1] if self._own.default_tier else own) for match in rows
            ] + listed
        return [
            match for match in found if not (match[0].is_list and published.is_borrowed(key, asked, match[1]))
        ]

    def rows_for(
        self, provider: str, model: str, requested: str, tier: str | None
    ) -> list[tuple[RowIndex, Row]]:
        """The rows that price a model on a tier, the winner first, with the published rules applied."""
        key, wanted = provider_key(provider), tier_key(tier)
        matches = self.matches(provider, model, requested)
        if key == "google" and published.is_vertex(provider, tier):
            matches = [
                each for each in matches if not (each[0].is_list and published.is_gemini_api_only(each[1]))
            ]
        listed = [row for source, row, row_tier in matches if source.is_list and row_tier == STANDARD]
        name = listed[0]["model"] if listed else ""
        base, _, route = wanted.partition("-")
        on_route = (published.factor(key, name, route) if listed else None) if route else _ONE
        on_tier = _ONE if base == STANDARD else published.factor(key, name, base)
        # The tiers whose listed rows can price the call, the best first, each with its factor.
        tiers = {wanted: _ONE}
        if on_route is not None:
            tiers.setdefault(base, on_route)
            if on_tier is not None:
                tiers.setdefault(STANDARD, EXACT.multiply(on_route, on_tier))

        rows = []
        usual = self._usual_proportions(key, model or requested, listed)
        for source, row, row_tier in matches:
            if not source.is_list and (row_tier in (wanted, None) or (row_tier == base and on_route == 1)):
                rows.append((source, published.in_proportion(row, usual)))
        for source in self.sources:
            for listed_tier, times in tiers.items() if source.is_list else ():
                for row in [match[1] for match in matches if (match[0], match[2]) == (source, listed_tier)]:
                    row = published.with_cache_prices(row)
                    rows.append((source, row if times == 1 else published.scaled(row, times)))
        for position, (source, row) in enumerate(rows):
            if published.lacks_search_fee(model or requested, row, source.is_list):
                rows[position] = source, {**row, "per_request": UNKNOWN}
        return rows

    def _usual_proportions(self, provider: str, model: str, listed: list[Row]) -> Row:
        """The listed row whose discounts fill the blanks of the user's: this provider's, or the maker's."""
        if self._own is None or self._own.is_list or len(model) > MAX_NAME:
            return {}
        for maker in () if listed else _MAKERS:
            found = next(_models(_bundled(), maker, model_forms(maker, model)), [])
            listed = listed or [row for _, row, tier in found if tier == STANDARD]
        if listed:
            return published.with_cache_prices(listed[0])
        discounts = any("cache_read" in row for row in _bundled().rows_of(provider))
        return {"input": 1, "cache_read": UNKNOWN} if discounts else {}

    def _price(
        self,
        event: UsageEvent,
        size: int,
        moment: datetime,
        tokens: Tokens,
        calls: int,
        charged: Decimal | None,
    ) -> Cost:
        """``size`` is the input of one call, which decides whether a long-context rate applies."""
        key = (event.provider, event.model, event.requested_model, event.service_tier, event.operation)
        choices = self._choices.get(key)
        if choices is None:
            if len(self._choices) >= _MAX_REMEMBERED:
                self._choices.clear()
            choices = self._choices[key] = self._choose(*key)
        for rates in choices:
            if rates.always_fits or rates.fits(0 if key[4] in _SUMS else size, moment):
                cost = rates.charge(tokens, calls, event.unknown_counts)
                if charged is not None and not rates.is_own:
                    return Cost(charged, cost.cache_saved, (), True)
                if key[4] == "agent" and any(each.above >= 0 and each.fits(size, moment) for each in choices):
                    return cost._replace(gaps=(*cost.gaps, "long_context"))
                return cost
        if charged is not None:
            return Cost(charged, stated=True)
        return Cost(gaps=(self._why_no_row(*key),))

    def _choose(
        self, provider: str, model: str, requested: str, tier: str | None, operation: str
    ) -> list[Rates]:
        rows = self.rows_for(_seller(provider or "", operation), model or "", requested or "", tier)
        wanted = tier_key(tier)
        if wanted != STANDARD and rows and rows[0][1].get("service_tier", rows[0][0].default_tier) is None:
            health.warn_once(
                ("prices", "any_tier"),
                f"Your price for {model} names no service tier, so it also prices calls on {wanted!r}. "
                f"If that tier costs more or less, add a row with service_tier {wanted!r}.",
            )
        return [Rates(row, not source.is_list) for source, row in rows]

    def _why_no_row(self, provider: str, model: str, requested: str, tier: str | None, operation: str) -> str:
        standard = (provider, model, requested, None, operation)
        if tier_key(tier) != STANDARD and standard not in self._choices:
            self._choices[standard] = self._choose(*standard)
        is_listed = tier_key(tier) != STANDARD and self._choices.get(standard)
        return f"no_tier_price:{tier_key(tier)}" if is_listed else "no_price"

    def _price_of_several(self, event: UsageEvent, tokens: Tokens, moment: datetime) -> Cost:
        """A call of which the reply assigns parts to other models."""
        own = tokens[:-1]
        costs = []
        for model, share in tokens.other_models:
            own = tuple(map(sub, own, share))
            if model != NOT_BILLED:
                other = event._replace(model=model, requested_model=model, unknown_counts=())
                cost = self._price(other, share.input, moment, share, 0, None)
                costs.append(cost._replace(gaps=(f"other_model:{model}",)) if cost.gaps else cost)
        rest = Tokens._make([*own, ()])
        main = self._price(event, max(rest.input, 0), moment, rest, 1, event.charged_usd)
        if main.stated:
            return main
        known, saved, gaps, _ = zip(main, *costs)
        return Cost(reduce(EXACT.add, known), reduce(EXACT.add, saved), sum(gaps, ()))


def _seller(provider: str, operation: str) -> str:
    """The table lists the prices of OpenAI's decisions as those of another provider."""
    return "openai-decisions" if operation == "decision" and provider_key(provider) == "openai" else provider


def _models(source: RowIndex, provider: str, names: list[str]) -> Iterator[list[Match]]:
    """The rows of each model that has one of these names, in order of precedence."""
    seen: list[list[Row]] = []
    for seller in (provider, *map(provider_key, source.resells.get(provider, ()))):
        for name in names:
            rows = source.find(seller, name)
            if rows and rows not in seen:
                seen.append(rows)
                ranked = sorted(rows, key=_precedence, reverse=True)
                found = [(source, row, row.get("service_tier", source.default_tier)) for row in ranked]
                yield [match for match in found if seller == provider or match[2] in (STANDARD, None)]


def _precedence(row: Row) -> tuple[bool, int, str, bool, bool]:
    return (
        "service_tier" in row,
        row.get("above_input_tokens", -1),
        row.get("from", ""),
        "hours" in row,
        "days" in row,
    )


def _moment(at: object) -> datetime:
    if isinstance(at, datetime):
        return in_utc(at)
    if isinstance(at, date):
        return datetime(at.year, at.month, at.day, tzinfo=_UTC)
    raise TypeError(f"A price is as of a datetime or a date, not {type(at).__name__}. Try at=datetime(...).")


def load_prices(path: str | os.PathLike[str] | None = None) -> PriceTable:
    """The bundled table, under the user's JSON or CSV file at ``path``. A bad file raises PriceError."""
    if path is None:
        return PriceTable()
    from .price_files import read_file

    return PriceTable(read_file(path))


_active = PriceTable()


def use_file(path: str | None) -> None:
    """Make ``cost_of`` use this price file, or none. A bad file raises PriceError and changes nothing."""
    global _active
    _active = load_prices(path)


def active_table() -> PriceTable:
    """The table that ``configure(prices=...)`` chose."""
    return _active


def cost_of(event: UsageEvent, at: datetime | date | None = None) -> Decimal | None:
    """The cost of a call in US dollars, as of its own time or of ``at``.

    None never means free: the usage is not known, or the price of some part of it.
    """
    if not isinstance(event, UsageEvent):
        raise TypeError(
            f"cost_of() takes a UsageEvent, not {type(event).__name__}. See UsageEvent.from_dict()."
        )
    return _active.cost(event, at)
