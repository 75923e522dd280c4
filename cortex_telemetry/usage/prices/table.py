"""Price a usage event from the bundled table, under the user's own file if there is one.

A call that no row fits costs None, never zero.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from datetime import date, datetime, timezone
from decimal import Decimal
from functools import cache
from operator import sub
from typing import NamedTuple

from ... import health
from ...records import Tokens, UsageEvent, in_utc
from .names import MAX_NAME, STANDARD, is_route_to, model_forms, provider_key, tier_key
from .rates import EXACT, Cost, Rates, Row, is_additive
from .row_index import BundledSheet, PriceError, Sheet

__all__ = ["PriceError", "PriceTable", "cost_of", "is_additive", "load_prices", "use_file"]

_MAX_REMEMBERED = 4096
_UTC = timezone.utc
_bundled = cache(BundledSheet)


class Boundaries(NamedTuple):
    """The sorted values at which a model's rate may change. A value on a boundary is in the band above."""

    input_tokens: tuple[int, ...]
    starts: tuple[datetime, ...]
    seconds_of_week: tuple[int, ...]  # since Monday 00:00 UTC


class PriceTable:
    """Prices in US dollars. ``load_prices`` makes one."""

    def __init__(self, own: Sheet | None = None) -> None:
        self._own = own
        # By provider, model, requested model and tier: the rows that may fit, the winner first.
        self._choices: dict[tuple[str, str, str, str | None], list[Rates]] = {}

    @property
    def sheets(self) -> list[Sheet]:
        """The user's rows, if any, then the bundled ones."""
        return [_bundled()] if self._own is None else [self._own, _bundled()]

    @property
    def version(self) -> str:
        return " + ".join(dict.fromkeys(sheet.version for sheet in self.sheets))

    @property
    def as_of(self) -> date:
        """When the prices were last checked against the providers' own."""
        return max(sheet.as_of for sheet in self.sheets if sheet.as_of is not None)

    def cost(self, event: UsageEvent, at: datetime | date | None = None) -> Decimal | None:
        """What the call cost at its own time, or would have at ``at``. None if that is not known."""
        tokens = event.tokens
        moment = event.time if at is None else at
        if type(moment) is not datetime or moment.tzinfo is not _UTC:
            moment = _moment(moment)
        if tokens is None:
            return None
        if tokens.other_models:
            return self._cost_of_several(event, tokens, moment)
        rates = self._rates(event, event.model, event.requested_model, tokens.input, moment)
        return None if rates is None else rates.charge(tokens, 1)

    def price(self, event: UsageEvent) -> Cost:
        """The known part of the call's cost, and why any rest is unpriced."""
        cost = self.cost(event)
        return Cost(gaps=("no_price",) if event.tokens else ()) if cost is None else Cost(cost)

    def price_group(self, example: UsageEvent, total: Tokens, calls: int, charged: Decimal | None) -> Cost:
        """The cost of ``calls`` calls whose counts add up to ``total``, and stated charges to ``charged``."""
        cost = self.cost_of_group(example, total, calls)
        return Cost(gaps=("no_price",)) if cost is None else Cost(cost)

    def boundaries(self, provider: str, model: str, requested_model: str = "") -> Boundaries:
        rates = [Rates(row) for _, row, _ in self.matches(provider, model, requested_model)]
        clocks = {at.hour * 3600 + at.minute * 60 for each in rates for at in each.hours or ()}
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

    def cost_of_group(self, example: UsageEvent, total: Tokens, calls: int) -> Decimal | None:
        """The cost of ``calls`` calls like ``example``, whose counts add up to ``total``.

        It is exact if the same row fits them all, and each ``is_additive``.
        """
        size = example.tokens.input if example.tokens else 0
        rates = self._rates(example, example.model, example.requested_model, size, _moment(example.time))
        return None if rates is None else rates.charge(total, calls)

    def matches(
        self, provider: str, model: str, requested_model: str = ""
    ) -> list[tuple[Sheet, Row, str | None]]:
        """A model's rows in order of precedence, each with its sheet and its tier (None for any)."""
        if max(len(provider), len(model), len(requested_model)) > MAX_NAME:
            return []
        key = provider_key(provider)
        forms = model_forms(key, model or requested_model)
        if requested_model != model and is_route_to(key, requested_model, model):
            forms = model_forms(key, requested_model) + forms
        listed = next(_models(_bundled(), key, forms), [])
        if self._own is None:
            return listed
        # A row for a model of the bundled table also covers that model's aliases.
        names = forms + [row["model"].lower() for _, row, _ in listed[:1]]
        own = list(_models(self._own, key, names))
        # In a converted table, as in the bundled one, a dated model does not borrow another's tiers.
        return [match for found in (own[:1] if self._own.default_tier else own) for match in found] + listed

    def _rates(
        self, event: UsageEvent, model: str, requested: str, size: int, moment: datetime
    ) -> Rates | None:
        key = (event.provider, model, requested, event.service_tier)
        choices = self._choices.get(key)
        if choices is None:
            if len(self._choices) >= _MAX_REMEMBERED:
                self._choices.clear()
            choices = self._choices[key] = self._choose(*key)
        for rates in choices:
            if rates.always_fits or rates.fits(size, moment):
                return rates
        return None

    def _choose(self, provider: str, model: str, requested: str, service_tier: str | None) -> list[Rates]:
        wanted = tier_key(service_tier)
        matches = self.matches(provider or "", model or "", requested or "")
        fitting = [(row, tier) for _, row, tier in matches if tier in (wanted, None)]
        if wanted != STANDARD and fitting and fitting[0][1] is None:
            health.warn_once(
                ("prices", "any_tier"),
                f"Your price for {model} names no service tier, so it also prices calls on {wanted!r}. "
                f"If that tier costs more or less, add a row with service_tier {wanted!r}.",
            )
        return [Rates(row) for row, _ in fitting]

    def _cost_of_several(self, event: UsageEvent, tokens: Tokens, moment: datetime) -> Decimal | None:
        own = tokens[:-1]
        shares = []
        for model, share in tokens.other_models:
            own = tuple(map(sub, own, share))
            shares.append((model, model, share, 0))
        shares.append((event.model, event.requested_model, Tokens._make([*own, ()]), 1))
        total = Decimal(0)
        for model, requested, share, calls in shares:
            rates = self._rates(event, model, requested, max(share.input, 0), moment)
            cost = None if rates is None else rates.charge(share, calls)
            if cost is None:
                return None
            total = EXACT.add(total, cost)
        return total


def _models(sheet: Sheet, provider: str, names: list[str]) -> Iterator[list[tuple[Sheet, Row, str | None]]]:
    """The rows of each model that has one of these names, in order of precedence."""
    seen: list[list[Row]] = []
    for seller in (provider, *map(provider_key, sheet.resells.get(provider, ()))):
        for name in names:
            rows = sheet.find(seller, name)
            if rows and rows not in seen:
                seen.append(rows)
                ranked = sorted(rows, key=_precedence, reverse=True)
                found = [(sheet, row, row.get("service_tier", sheet.default_tier)) for row in ranked]
                yield [match for match in found if seller == provider or match[2] in (STANDARD, None)]


def _precedence(row: Row) -> tuple[bool, int, str, bool]:
    return "service_tier" in row, row.get("above_input_tokens", -1), row.get("from", ""), "hours" in row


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

    None never means free: the usage is not known, or the price of the model, its tier or a tool.
    """
    if not isinstance(event, UsageEvent):
        raise TypeError(
            f"cost_of() takes a UsageEvent, not {type(event).__name__}. See UsageEvent.from_dict()."
        )
    return _active.cost(event, at)
