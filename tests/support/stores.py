"""Build lens stores from invented records, and run commands on them in this process."""

import itertools
import json
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from cortex_telemetry.cli.main import main
from cortex_telemetry.config.settings import Settings
from cortex_telemetry.lens.db.backend import LensBackend
from cortex_telemetry.lens.times import to_ns
from cortex_telemetry.records import SpanRecord, Tokens, UsageEvent, frozen

NOON = datetime(2026, 2, 10, 12, tzinfo=timezone.utc)
ACME = {"provider": "acme", "model": "acme-1", "input": 2, "cache_read": 0.2, "output": 10}
MARCH = datetime(2026, 3, 1, tzinfo=timezone.utc)
TIERS = (
    ACME,
    {**ACME, "input": 4, "above_input_tokens": 200_000},
    {**ACME, "input": 1, "service_tier": "flex"},
    {**ACME, "input": 0.5, "hours": "16:30-00:30"},
    {**ACME, "input": 1.5, "from": "2026-03-01"},
)
HOSTILE_NAMES = ("</script><img src=x onerror=alert(1)>", "\x1b[2J\x1b]0;title\x07\x9b31m\r\nfake\u202e")
_event_numbers = itertools.count(1)


def trace_id(number):
    """Ids whose prefixes differ: 1 is 0001000..."""
    return f"{number:04x}".ljust(32, "0")


def span_id(number):
    return number and f"{number:016x}"


def span(number, parent=None, *, trace=1, name=None, ms=(0, 10), at=NOON, attributes=None, **fields):
    """A span that runs from ``ms[0]`` to ``ms[1]`` milliseconds after ``at``."""
    start, end = (to_ns(at) + round(offset * 1e6) for offset in ms)
    ids = trace_id(trace), span_id(number), span_id(parent)
    return SpanRecord(name or f"span-{number}", *ids, start, end, attributes or {}, **fields)


def call(tokens_in=5000, tokens_out=0, *, trace=1, on=1, at=NOON, context=None, **fields):
    """A call on the span numbered ``on``. At ACME's price, the default costs one cent."""
    event = UsageEvent(
        event_id=f"event-{next(_event_numbers)}",
        operation="chat",
        provider="acme",
        model="acme-1",
        requested_model=fields.get("model", "acme-1"),
        tokens=Tokens(tokens_in, tokens_out),
        service_tier=None,
        context=frozen(context or {}),
        streamed=False,
        time=at,
        trace_id=trace_id(trace),
        span_id=span_id(on),
    )
    return event._replace(**fields)


def random_call(choices):
    """A call near the boundaries of TIERS and of some bundled prices, with any mixture of counts."""
    size = choices.choice([0, 900, 199_999, 200_000, 200_001, 400_000])
    counted = Tokens._fields[2 : choices.choice([6, 6, -1])]
    parts = {name: choices.choice([0, 0, 0, 0, 7, 500]) for name in counted}
    others = (("acme-1", Tokens(5, 5)),) if choices.random() < 0.05 else ()
    tokens = Tokens(size, choices.randrange(3000), **parts, other_models=others)
    has_tokens = choices.random() > 0.05
    provider, model = choices.choice(
        [("acme", "acme-1"), ("acme", "nope"), ("google", "gemini-2.5-pro"), ("deepseek", "deepseek-chat")]
    )
    attributes = {"plan": choices.choice(["free", "pro", None]), "seats": choices.choice([9, 10, 10.5, "x"])}
    return call(
        tokens=tokens if has_tokens else None,
        incomplete=None if has_tokens and choices.random() > 0.1 else "cut",
        provider=provider,
        model=model,
        service_tier=choices.choice([None, None, "flex"]),
        # Also long before and after the moment at which the report is run.
        at=MARCH.replace(year=choices.choice([2019, 2026, 2026, 2090]))
        + timedelta(minutes=30 * choices.randrange(-120, 120), microseconds=choices.choice([0, -1])),
        context={"tenant_id": choices.choice("ab"), "attributes": attributes},
        charged_usd=Decimal("0.0123456789") if choices.random() < 0.1 else None,
        unknown_counts=(("sparks", 2),) if choices.random() < 0.03 else (),
    )


def require_zone(name):
    try:
        ZoneInfo(name)
    except KeyError:
        pytest.skip("this Python has no list of time zones")


def days_ago(days):
    return datetime.now(timezone.utc) - timedelta(days=days)


def backend(path="lens.db", **settings):
    return LensBackend(Settings(lens_path=str(path), **settings))


def store(spans=(), calls=(), path="lens.db", drops=None, **settings):
    """Add to the store at ``path``, and return that path."""
    writer = backend(path, **settings)
    writer.write_usage(calls)
    writer.write_spans(spans)
    if drops:
        writer.write_drops(drops)
    writer.close()
    return str(path)


def price_file(*rows, path="prices.json"):
    Path(path).write_text(json.dumps({"version": "test-1", "prices": list(rows or [ACME])}))
    return path


def command(capsys, *arguments, code=0):
    """Run a command that must end with ``code``. Returns its stdout, or its stderr if it has none."""
    capsys.readouterr()
    result = main(list(map(str, arguments)))
    printed = capsys.readouterr()
    assert result == code, printed
    return printed.out or printed.err


def command_json(capsys, *arguments, code=0):
    return json.loads(command(capsys, *arguments, "--json", code=code))
