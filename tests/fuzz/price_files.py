"""A user's price file, CSV or JSON, and then pricing a call with each of its rows."""

from cortex_telemetry.records import Tokens
from cortex_telemetry.usage.prices.price_files import parse
from cortex_telemetry.usage.prices.table import PriceError, PriceTable
from tests.support.pricing import event

SEEDS = [
    b"provider,model,input,output,from,above_input_tokens\nacme,a,$2.50,10,3/15/2026 1:00 PM,200k\n",
    b"Title\nProvider;Model;Input;Output;hours;aliases;from\nacme;a;1.250,5;2,5;16:30-00:30;b|c;1 Mar 2026\n",
    b'{"version":"1","as_of":"2026-03-01","resells":{"a":["b"]},"prices":[{"provider":"acme","model":"a",'
    b'"input":4,"output":1e1,"input_audio":"unknown","service_tier":"flex","from":"2026-03-01T00:00:00.5Z"}]}',
]


def check(data: bytes):
    try:
        sheet = parse(data, "prices")
    except PriceError:
        return
    table = PriceTable(sheet)
    assert table.version and table.as_of
    for provider in sheet.providers():
        for row in sheet.rows_of(provider):
            cost = table.cost(event(Tokens(*range(16, 0, -1)), row["model"], row["provider"]))
            assert cost is None or (cost.is_finite() and cost >= 0)
