"""Stores of agent turns: five spans and one model call each, for 200 tenants and six models over 90 days."""

import contextlib
import random
import sqlite3
import tempfile
from datetime import timedelta
from pathlib import Path

from cortex_telemetry.lens.times import to_ns
from cortex_telemetry.records import SpanRecord, Tokens, UsageEvent
from tests.support.stores import NOON, backend

MODELS = [
    ("openai", "gpt-4o"),
    ("openai", "gpt-4o-mini"),
    ("anthropic", "claude-sonnet-4-5"),
    ("anthropic", "claude-haiku-4-5"),
    ("google", "gemini-2.5-pro"),
    ("local", "a-model-with-no-price"),
]
SPANS_PER_TURN = 5
_TURNS_PER_WRITE = 5000


def build(path, spans, seed=1):
    """Write through the real backend, and return the path."""
    choices = random.Random(seed)
    writer = backend(path)
    turns = spans // SPANS_PER_TURN
    for first in range(0, turns, _TURNS_PER_WRITE):
        numbers = range(first, min(first + _TURNS_PER_WRITE, turns))
        made = [_turn(choices, NOON + timedelta(days=90 * number / turns)) for number in numbers]
        writer.write_usage([event for _, event in made])
        writer.write_spans([record for records, _ in made for record in records])
    writer.close()
    return path


def shared(spans, seed=1):
    """The path of a store that is built once, in the run's temporary folder. Do not write to it."""
    path = Path(tempfile.gettempdir()) / f"{spans}-spans-{seed}.db"
    return str(path if path.exists() else build(path, spans, seed))


def _turn(choices, at):
    trace_id, bits = f"{choices.getrandbits(128):032x}", choices.getrandbits(63)
    root, call, *others = (f"{bits + offset:016x}" for offset in range(SPANS_PER_TURN))
    provider, model = choices.choice(MODELS)
    who = {"tenant_id": f"tenant-{choices.randrange(200)}", "feature": choices.choice(["search", "chat"])}
    plan = {"plan": choices.choice(["free", "pro", "team"])}
    size = choices.randrange(200, 20_000)
    tokens = Tokens(size, choices.randrange(2000), cache_read=size // 2 * (size % 2))
    start, step = to_ns(at), choices.randrange(10**7, 10**9)
    children = [
        ("memory_retrieval", others[0], {"tier": "episodic", "result_count": size % 7}),
        (
            "llm_call",
            call,
            {"provider": provider, "model": model, "tokens_in": size, "tokens_out": tokens[1]},
        ),
        ("tool_execution", others[1], {"tool_name": "web_search", "approved": True}),
        ("reflection", others[2], {"patterns_found": size % 3}),
    ]
    records = [
        SpanRecord(
            name, trace_id, span_id, root, start + n * step, start + (n + 1) * step, {**who, **plan, **own}
        )
        for n, (name, span_id, own) in enumerate(children)
    ]
    status = "error" if size % 50 == 0 else "unset"
    records.append(
        SpanRecord("agent_turn", trace_id, root, None, start, start + 5 * step, who, status=status)
    )
    event_id = f"{choices.getrandbits(128):032x}"
    context = {**who, "attributes": plan}
    return records, UsageEvent(
        event_id, "chat", provider, model, model, tokens, None, context, False, at, trace_id, call
    )


def plain_sql(path, query):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()
