"""Real replies, through the public calls."""

import json
from datetime import datetime
from decimal import Decimal

import cortex_telemetry as ct
from tests.support.pricing import read_stream
from tests.support.subjects import provider_responses


def rows(name):
    return [json.loads(line) for line in (provider_responses() / name).read_text("utf-8").splitlines()]


def counts_match(tokens, expected):
    if expected is None:
        return tokens is None
    return all(getattr(tokens, name) == (count or 0) for name, count in expected.items())


def recorded(row):
    events = []
    ct.set_usage_observer(events.append)
    with ct.llm_call(provider=row["provider"], model=row["model"] or "unnamed") as call:
        call.record(row["body"])
    (event,) = events
    return event


def test_every_body_gives_the_expected_counts_and_operation():
    for row in rows("usage-records.jsonl"):
        event = recorded(row)
        assert counts_match(event.tokens, row["expected"]), row
        assert (event.operation == "embeddings") == (row["api"] == "embeddings"), row


def test_every_stream_gives_the_expected_counts():
    for row in rows("streams.jsonl"):
        events = []
        ct.set_usage_observer(events.append)
        with ct.llm_call(provider=row["provider"], model=row["model"]) as call:
            assert list(call.stream(row["chunks"])) == row["chunks"]
        assert counts_match(events[0].tokens if events else None, row["expected"]), row["flags"]
        assert read_stream(row["chunks"]).failed == ("error_event" in row["flags"]), row


def test_priced_bodies_give_the_expected_cost():
    priced = [
        row for row in rows("usage-records.jsonl") if row["cost_usd"] and row["provider"] != "huggingface"
    ]
    missed = [
        row["model"]
        for row in priced
        if ct.cost_of(recorded(row), at=datetime.fromisoformat(row["priced_on"] + "T12:00+00:00"))
        != Decimal(row["cost_usd"])
    ]
    assert len(missed) <= 0.02 * len(priced), missed


def test_under_one_in_a_hundred_priced_bodies_is_flagged():
    calls = [
        recorded(row)
        for row in rows("usage-records.jsonl")
        if row["cost_usd"] and row["provider"] != "huggingface"
    ]
    flagged = [call.model for call in calls if ct.cost_of(call) is None]
    assert len(flagged) < 0.01 * len(calls), flagged


def test_every_whole_stream_is_complete_and_flagged_only_for_a_container():
    for row in rows("streams.jsonl"):
        reading = read_stream(row["chunks"])
        assert dict(reading.unknown_counts).keys() <= {"code_interpreter_call"}, row
        assert "error_event" in row["flags"] or not reading.truncated, row
