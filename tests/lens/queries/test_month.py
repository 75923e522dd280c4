"""Filters, stats and sessions over a generated month, against sums that are worked out here."""

import contextlib
import math
import random
import sqlite3
from collections import defaultdict
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.db import schema
from cortex_telemetry.lens.queries import ranking, sessions
from cortex_telemetry.lens.times import to_ns
from cortex_telemetry.records import Score
from tests.support.stores import ACME, backend, call, command_json, price_file, span, span_id, trace_id

MARCH = datetime(2026, 3, 1, tzinfo=timezone.utc)
WEEK = {"since": "2026-03-09", "until": "2026-03-15"}


def make_turn(chance, number):
    at = MARCH + timedelta(minutes=180 * number + chance.randrange(170))
    return SimpleNamespace(
        number=number,
        at=at,
        # Some turns run for hours, so that their calls fall on another day than their start.
        called=at + timedelta(hours=chance.choice([0, 0, 9]), seconds=1),
        session=f"s{number // 9}-{chance.randrange(3)}",
        tenant=chance.choice(["north"] * 6 + ["south", None]),
        model=chance.choice(["acme-1", "acme-2"]),
        tokens=chance.randrange(1, 9000),
        call_ms=chance.randrange(1, 5000),
        first_token=chance.choice([None, chance.randrange(900)]),
        failed=chance.random() < 0.2,
        helpful=chance.choice([None, 0.1, 0.5, 0.9]),
        version="1.9" if number < 90 else "2.0",
    )


def length_ms(turn):
    return (turn.called - turn.at).total_seconds() * 1000 + turn.call_ms


def cost(turn):
    return Decimal(turn.tokens) * (2 if turn.model == "acme-1" else 7) / 10**6


def in_week(moment, first=9):
    return moment.month == 3 and first <= moment.day < first + 7


def write(path, turns):
    for version in "1.9", "2.0":
        writer = backend(path, resource_attributes={"service.version": version})
        spans, calls, scores = [], [], []
        for turn in (each for each in turns if each.version == version):
            who, trace = {"tenant_id": turn.tenant} if turn.tenant else {}, turn.number
            facts = {**who, "model": turn.model, "size": turn.tokens}
            if turn.first_token is not None:
                facts["time_to_first_token_ms"] = turn.first_token
            # The turn names a model too, and is no model call. Every third call comes over the bridge.
            name, step = ("chat", {"step": "llm_call"}) if trace % 3 == 0 else ("llm_call", {})
            own = {**who, "session_id": turn.session, "model": turn.model}
            spans += [
                span(1, trace=trace, name="agent_turn", at=turn.at, ms=(0, length_ms(turn)), attributes=own),
                span(
                    2,
                    1,
                    trace=trace,
                    name=name,
                    at=turn.called,
                    ms=(0, turn.call_ms),
                    attributes=facts | step,
                ),
            ]
            spans[-1] = spans[-1]._replace(status="error" if turn.failed else "ok")
            fields = {"context": who, "model": turn.model, "session_id": turn.session}
            calls.append(call(turn.tokens, trace=trace, on=2, at=turn.called, **fields))
            if turn.helpful is not None:  # A first opinion, which the later one replaces.
                for days, value in (1, 1 - turn.helpful), (2, turn.helpful):
                    at = to_ns(turn.at + timedelta(days))
                    scores.append(Score(f"{trace}-{days}", "helpful", value, at, trace_id(trace), span_id(1)))
        writer.write_usage(calls)
        writer.write_spans(spans)
        writer.write_scores(scores)
        writer.close()
    return path


def as_released(path):
    """A copy of the store in the tables of format 1."""
    with contextlib.closing(sqlite3.connect(f"{path}.1")) as old:
        old.executescript(f"{schema.MIGRATIONS[0]}; PRAGMA user_version = 1")
        old.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
        old.execute("ATTACH ? AS new", (str(path),))
        for table in "resources", "spans", "traces", "usage", "tariffs":
            columns = ", ".join(row[1] for row in old.execute(f"PRAGMA main.table_info({table})"))
            old.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
        old.commit()
    return f"{path}.1"


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("month"), random.Random(3)
    turns = [make_turn(chance, number) for number in range(1, 241)]
    prices = price_file(ACME, {**ACME, "model": "acme-2", "input": 7}, path=folder / "prices.json")
    path = write(folder / "lens.db", turns)
    lenses = {2: ct.Lens(path, prices=prices), 1: ct.Lens(as_released(path), prices=prices)}
    return SimpleNamespace(turns=turns, path=path, prices=prices, lenses=lenses)


@pytest.fixture(params=[2, 1], ids="format {}".format)
def lens(request, month, monkeypatch):
    """Small batches make this month take the paths of a large store."""
    monkeypatch.setattr(ranking, "_FEW", 40)
    monkeypatch.setattr(ranking, "_BATCH", 16)
    monkeypatch.setattr(sessions, "_TRACES_AT_A_TIME", 16)
    return month.lenses[request.param]


def every_page(find, **chosen):
    seen = []
    while page := find(25, seen[-1].cursor if seen else None, **chosen):
        seen += page
    return seen


RANKS = {"newest": lambda turn: turn.at, "slowest": length_ms, "cost": cost}
FILTERS = [
    ({"tenant_id": "north", **WEEK}, lambda turn: turn.tenant == "north" and in_week(turn.at)),
    ({"tenant_id": "south"}, lambda turn: turn.tenant == "south"),
    ({"where": "tenant_id!=north"}, lambda turn: turn.tenant != "north"),
    ({"model": "acme-2", "status": "error"}, lambda turn: turn.model == "acme-2" and turn.failed),
    ({"where": ["size>900", "size<=2000"]}, lambda turn: 900 < turn.tokens <= 2000),
    (
        {"where": "service.version=1.9", "min_duration": "1h"},
        lambda t: t.version == "1.9" and length_ms(t) > 1e6,
    ),
    (
        {"where": "resource.service.version>1.9", "name": "CHAT"},
        lambda t: t.version == "2.0" and t.number % 3 == 0,
    ),
    ({"by_calls": True, "tenant_id": "north", **WEEK}, lambda t: t.tenant == "north" and in_week(t.called)),
]


@pytest.mark.parametrize("order", RANKS)
def test_the_pages_of_a_filter_hold_the_right_traces_in_order(month, lens, order):
    ranked = sorted(month.turns, key=lambda turn: (RANKS[order](turn), turn.number), reverse=True)
    for chosen, passes in FILTERS:
        expected = [(trace_id(turn.number), cost(turn)) for turn in ranked if passes(turn)]
        found = every_page(lens.traces, order=order, **chosen)
        assert [(each.trace_id, each.spend.cost_usd) for each in found] == expected != [], chosen


def test_a_filter_and_a_group_see_the_latest_score(month, capsys):
    listed = command_json(capsys, "traces", "--db", month.path, "--where", "score.helpful<0.5", "-n", 0)
    assert [(each["trace_id"], each["scores"]) for each in listed["traces"]] == [
        (trace_id(turn.number), {"helpful": 0.1}) for turn in reversed(month.turns) if turn.helpful == 0.1
    ]
    rows = command_json(capsys, "stats", "--db", month.path, "--by", "score.helpful")["rows"]
    assert {row["score.helpful"]: row["count"] for row in rows} == {
        str(value): sum(turn.helpful == value for turn in month.turns) for value in (0.1, 0.5, 0.9)
    }


def figures(turns, duration, are_calls):
    def rank(values, percent):
        return sorted(values)[math.ceil(len(values) * percent / 100) - 1] if values else None

    expected = {"count": len(turns), "errors": sum(turn.failed for turn in turns) if are_calls else 0}
    expected |= {f"p{each}_ms": rank(list(map(duration, turns)), each) for each in (50, 95, 99)}
    waits = [turn.first_token for turn in turns if turn.first_token is not None]
    return expected | {f"first_token_p{each}_ms": rank(waits, each) for each in (50, 95) if are_calls}


def test_stats_by_model_count_the_calls_beside_the_week_before(month, lens):
    def week(model, first):
        calls = [turn for turn in month.turns if turn.model == model and in_week(turn.called, first)]
        return figures(calls, lambda turn: turn.call_ms, are_calls=True)

    report = lens.stats("model", **WEEK).to_dict()
    assert sorted(report["rows"], key=lambda row: row["model"]) == [
        {"model": model, **week(model, 9), "previous": week(model, 2)} for model in ("acme-1", "acme-2")
    ]
    assert report["notes"] == []


def test_stats_by_an_inherited_field_count_each_turn_once(month, lens):
    groups = defaultdict(list)
    for turn in (each for each in month.turns if each.tenant):
        groups[turn.tenant, turn.version].append(turn)
    assert {row.key: row.figures for row in lens.stats("tenant_id,service.version").rows} == {
        key: figures(turns, length_ms, are_calls=False) for key, turns in groups.items()
    }
    counts = {row.key[0]: row.figures["count"] for row in lens.stats("name").rows}
    assert counts == {"agent_turn": 240, "llm_call": 160, "chat": 80}


@pytest.mark.parametrize("chosen", [{}, {"tenant_id": "south"}])
def test_the_pages_of_sessions_give_each_once_and_whole(month, lens, chosen):
    matching = [turn for turn in reversed(month.turns) if turn.tenant == chosen.get("tenant_id", turn.tenant)]
    expected = []
    for session in dict.fromkeys(turn.session for turn in matching):
        own = [turn for turn in month.turns if turn.session == session]
        expected.append((session, len(own), sum(map(cost, own)), sum(turn.failed for turn in own)))
    found = every_page(lens.sessions, **chosen)
    assert [
        (each.session_id, each.turns, each.spend.cost_usd, each.error_count) for each in found
    ] == expected


def test_a_session_has_its_turns_in_order(month, lens):
    own = [turn for turn in month.turns if turn.session == month.turns[50].session]
    assert [(turn.record.trace_id, turn.spend.cost_usd) for turn in lens.session(own[0].session).turns] == [
        (trace_id(turn.number), cost(turn)) for turn in own
    ]
