"""Who wrote a row: the host and service, and the prices that the application was configured with."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ... import health
from ...config.resource import resource_of
from ...config.settings import Settings
from ...usage.prices.table import PriceError, load_prices
from .rows import PRICE_FILE, SAMPLE_RATIO, content_id, to_json


class Writer(NamedTuple):
    resource: int
    attributes: str  # the resource, as JSON
    price_table: int | None
    prices: str  # the application's own rows as JSON, or ""


def own_writer(settings: Settings) -> Writer:
    sampling = {SAMPLE_RATIO: settings.sample_ratio} if settings.sample_ratio < 1 else {}
    return writer_for({**resource_of(settings), **sampling}, settings.prices)


def writer_for(resource: Mapping[str, Any], price_file: str | None) -> Writer:
    prices = ""
    try:
        if price_file:
            prices = _own_rows(price_file, os.path.exists(price_file) and os.stat(price_file).st_mtime_ns)
    except PriceError as error:  # A dead process's file may be gone. Reports then name the file.
        health.warn_once(("ledger", "prices"), f"Calls are stored without their own prices. {error}")
        resource = {**resource, PRICE_FILE: ascii(price_file)[1:-1]}
    attributes = to_json(resource)
    return Writer(content_id(attributes), attributes, content_id(prices) if prices else None, prices)


@lru_cache(maxsize=8)
def _own_rows(price_file: str, modified_ns: int) -> str:
    return load_prices(price_file).to_json()
