"""Choose the prices of each stored call: those that its writer was configured with, unless overridden."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from ...records import UsageEvent
from ...usage.prices.rates import Cost
from ...usage.prices.table import PriceError, PriceTable
from .. import times
from ..db.conditions import Database
from ..db.rows import TARIFF_COLUMNS, Row
from ..errors import StoreError


@lru_cache(maxsize=32)
def _parsed(content: str) -> PriceTable:
    try:
        return PriceTable.from_json(content)
    except PriceError as error:
        raise StoreError(f"{error} Upgrade cortex-telemetry.", "newer_store") from None


class PriceBook:
    """The tariffs of a store, and the price tables of each.

    ``given`` is the reader's table. It prices the calls of writers that had no file. With ``overrides``,
    it also prices every model that its own rows name.
    """

    def __init__(self, database: Database, given: PriceTable, overrides: bool) -> None:
        self._given, self._overrides = given, overrides
        # By id, the five TARIFF_FIELDS and the id of the writer's price table.
        self.tariffs: dict[int, Row] = {}
        self.stored: dict[int, str] = {}  # The newest comes last.
        self._chosen: dict[int, list[PriceTable]] = {}
        self.add(
            list(database.execute(f"SELECT {', '.join(TARIFF_COLUMNS)} FROM tariffs")),
            {
                key: text
                for _, key, text in sorted(database.execute("SELECT since_ns, id, content FROM price_tables"))
            },
        )

    def add(self, tariffs: Iterable[Row], price_tables: Mapping[int, str]) -> None:
        self.tariffs.update((row[0], row[1:]) for row in tariffs)
        self.stored.update(price_tables)

    def tables(self, tariff: int) -> list[PriceTable]:
        """The tables to try. The store's newest comes second, so that a later price fills old gaps."""
        if tariff not in self._chosen:
            provider, model, requested_model, *_, own = self.tariffs[tariff]
            given = self._given
            stored = [_parsed(self.stored[each]) for each in (own, *list(self.stored)[-1:]) if each]
            tables = stored if own else [given, *stored]
            if self._overrides:
                matches = given.matches(provider, model, requested_model)
                if any(source in given.sources[:-1] for source, *_ in matches):
                    tables = [given, *tables]
            self._chosen[tariff] = list(dict.fromkeys(tables))
        return self._chosen[tariff]

    def boundaries(self, tariff: int) -> tuple[set[int], set[int], set[int]]:
        """The input sizes, times and seconds of the week at which the tariff's price may change."""
        found = [table.boundaries(*self.tariffs[tariff][:3]) for table in self.tables(tariff)]
        return (
            {size for each in found for size in each.input_tokens},
            {times.to_ns(start) for each in found for start in each.starts},
            {second for each in found for second in each.seconds_of_week},
        )

    def best(self, tariff: int, price: Callable[[PriceTable], Cost]) -> Cost:
        """The first cost that is whole, or else the first that has a known part."""
        costs = []
        for table in self.tables(tariff):
            cost = price(table)
            if not cost.gaps:
                return cost
            costs.append(cost)
        return next((cost for cost in costs if cost.known), costs[0])

    def price(self, tariff: int, event: UsageEvent) -> Cost:
        return self.best(tariff, lambda table: table.price(event))

    @property
    def version(self) -> str:
        *own, bundled = (source.version for source in self._given.sources)
        stored = sorted(_parsed(content).sources[0].version for content in self.stored.values())
        return " + ".join(dict.fromkeys([*own, *stored, bundled]))
