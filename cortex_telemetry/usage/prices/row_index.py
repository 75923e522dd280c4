"""A set of price rows, found by provider and model: the bundled ones, or those of a user's file."""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from .names import provider_key
from .rates import Row


class PriceError(ValueError):
    """A price file cannot be used. The message names the row, the cause and the fix."""


class RowIndex:
    def __init__(self, heading: Mapping[str, Any], rows: Iterable[Row] = ()) -> None:
        self.heading = heading
        self.version: str = heading["version"]
        self.as_of = date.fromisoformat(heading["as_of"]) if "as_of" in heading else None
        # Whether these are list prices, to which the providers' published rules apply.
        self.is_list = self.version.startswith("genai-prices ")
        # The tier of a row that names none. None means that it fits every tier.
        self.default_tier: str | None = heading.get("default_service_tier")
        # By provider, the others whose models it serves at their standard prices.
        self.resells: dict[str, list[str]] = heading.get("resells", {})
        self._rows: dict[str, list[Row]] = {}
        for row in rows:
            self._rows.setdefault(provider_key(row["provider"]), []).append(row)
        self._indexes: dict[str, dict[str, list[Row]]] = {}

    def providers(self) -> list[str]:
        return list(self._rows)

    def rows_of(self, provider: str) -> list[Row]:
        return self._rows.get(provider, [])

    def find(self, provider: str, name: str) -> list[Row]:
        """The rows of the model with exactly this name or alias, in lower case."""
        index = self._indexes.get(provider)
        if index is None:
            rows = self.rows_of(provider)
            if not rows:
                return []
            index = self._indexes[provider] = _by_name(rows)
        return index.get(name, [])


def _by_name(rows: list[Row]) -> dict[str, list[Row]]:
    models: dict[str, list[Row]] = {}
    for row in rows:
        models.setdefault(row["model"].lower(), []).append(row)
    aliases = {
        alias.lower(): models[row["model"].lower()] for row in rows for alias in row.get("aliases", ())
    }
    return {**aliases, **models}


class BundledRows(RowIndex):
    """The table that ships in the package.

    It is an ordinary JSON price file, laid out with one row on each line and each provider's rows
    together. That lets us decode only the providers that the application uses.
    """

    def __init__(self) -> None:
        content = pkgutil.get_data(__package__, "data/prices.json") or b""
        rows_start = content.index(b'"prices":[')
        heading = json.loads(content[:rows_start] + b'"prices":[]}')
        super().__init__(heading)
        self._content = content
        self._ids = {provider_key(name): name for name in heading["providers"]}

    def providers(self) -> list[str]:
        return list(self._ids)

    def rows_of(self, provider: str) -> list[Row]:
        if provider in self._ids and provider not in self._rows:
            content, opening = self._content, b'{"provider":"%s",' % self._ids[provider].encode()
            lines = content[content.index(opening) : content.index(b"}", content.rindex(opening)) + 1]
            self._rows[provider] = json.loads(b"[%s]" % lines, parse_float=Decimal)
        return super().rows_of(provider)
