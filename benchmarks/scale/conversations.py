"""Stores of conversations: a turn every eight seconds, with three spans and one model call.

A larger store covers more days, so one day holds the same in all. Sessions have four turns, one turn in
twenty has a score, and the first twentieth of the turns comes from an older release.
"""

import random
from datetime import timedelta

from benchmarks.stores import MODELS
from cortex_telemetry.lens.times import to_ns
from cortex_telemetry.records import Score, SpanRecord, Tokens, UsageEvent
from tests.support.stores import NOON, backend

_TURNS_PER_WRITE = 1000


def build(path, turns):
    """Write through the real backend, and return the path."""
    choices = random.Random(1)
    for version, numbers in ("1.0", range(turns // 20)), ("1.1", range(turns // 20, turns)):
        writer = backend(path, resource_attributes={"service.version": version})
        for first in range(0, len(numbers), _TURNS_PER_WRITE):
            spans, calls, scores = zip(*(_turn(choices, each) for each in numbers[first:][:_TURNS_PER_WRITE]))
            writer.write_usage(calls)
            writer.write_spans([span for three in spans for span in three])
            writer.write_scores(list(filter(None, scores)))
        writer.close()
    return path


def _turn(choices, number):
    trace_id, at = f"{choices.getrandbits(128):032x}", NOON + timedelta(seconds=8 * number)
    root, call, tool = (f"{3 * number + offset:016x}" for offset in (1, 2, 3))
    session, size = number // 4, choices.randrange(200, 20_000)
    provider, model = choices.choice(MODELS)
    who = {
        "tenant_id": f"tenant-{session % 200}",
        "user_id": f"user-{session % 20_000}",
        "request_id": trace_id[8:],
    }
    start, step = to_ns(at), choices.randrange(10**7, 10**9)
    facts = {"provider": provider, "model": model, "time_to_first_token_ms": step / 4e6}
    status = "error" if size % 50 == 0 else "unset"
    spans = [
        SpanRecord("llm_call", trace_id, call, root, start, start + 2 * step, {**who, **facts}),
        SpanRecord(
            *("tool_execution", trace_id, tool, root, start + 2 * step, start + 3 * step),
            {**who, "tool_name": f"tool-{size % 7}"},
            status=status,
        ),
        SpanRecord(
            "agent_turn", trace_id, root, None, start, start + 4 * step, {**who, "session_id": f"s-{session}"}
        ),
    ]
    tokens = Tokens(size, size % 2000, cache_read=size // 2 * (size % 2))
    event = UsageEvent(
        f"{number:032x}",
        "chat",
        provider,
        model,
        model,
        tokens,
        None,
        who,
        False,
        at,
        trace_id,
        call,
        f"s-{session}",
    )
    return (
        spans,
        event,
        number % 20 == 0 and Score(trace_id, "helpful", choices.random(), start + 10**10, trace_id),
    )
