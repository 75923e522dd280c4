"""Events and price files for the tests of usage and cost."""

import json
from datetime import datetime, timezone
from pathlib import Path

from cortex_telemetry.records import Tokens, UsageEvent
from cortex_telemetry.usage.prices.table import load_prices
from cortex_telemetry.usage.reading.streams import StreamReader

NOON = datetime(2026, 2, 1, 12, tzinfo=timezone.utc)
ACME = {
    "provider": "acme",
    "model": "acme-1",
    "input": 2,
    "cache_read": 0.2,
    "cache_write": 2.5,
    "cache_write_1h": 4,
    "output": 10,
}
MILLION_IN = Tokens(input=1_000_000)


def event(tokens=MILLION_IN, model="acme-1", provider="acme", tier=None, time=NOON, requested=None):
    asked = model if requested is None else requested
    return UsageEvent("e1", "chat", provider, model, asked, tokens, tier, {}, False, time)


def price_file(*rows, name="prices.json"):
    """Write these rows to a JSON price file in the current folder."""
    Path(name).write_text(json.dumps({"version": "test", "prices": rows}))
    return name


def table(*rows):
    return load_prices(price_file(*rows))


def read_stream(chunks):
    reader = StreamReader()
    for chunk in chunks:
        reader.feed(chunk)
    return reader.reading()
