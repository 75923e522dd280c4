import json
import pickle
from datetime import datetime, timezone
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry.records import Tokens, UsageEvent, frozen
from tests.support.processes import run_script

EVENT = UsageEvent(
    event_id="e1",
    operation="chat",
    provider="anthropic",
    model="claude-sonnet-4-6",
    requested_model="claude-sonnet-4-6-latest",
    tokens=Tokens(
        9000, 700, 3000, 2000, 500, web_searches=2, other_models=(("claude-opus-4-8", Tokens(800, 9)),)
    ),
    service_tier="batch",
    context=frozen({"tenant_id": "acme", "attributes": {"tags": ["a", "b"]}}),
    streamed=True,
    time=datetime(2026, 12, 1, 12, 0, 0, 120_000, tzinfo=timezone.utc),
    trace_id="ab" * 16,
)


def through_json(**changes):
    return {**json.loads(json.dumps(EVENT.to_dict())), **changes}


@pytest.mark.parametrize("event", [EVENT, EVENT._replace(tokens=None, incomplete="abandoned")])
def test_an_event_survives_json_and_pickle(event):
    assert UsageEvent.from_dict(json.loads(json.dumps(event.to_dict()))) == event
    assert pickle.loads(pickle.dumps(event)) == event


def test_another_process_prices_it_the_same(tmp_path):
    script = """
        import json, pickle, sys
        import cortex_telemetry as ct
        print(ct.cost_of(ct.UsageEvent.from_dict(json.loads(sys.argv[1]))))
        print(ct.cost_of(pickle.loads(bytes.fromhex(sys.argv[2]))))
    """
    done = run_script(
        script, json.dumps(EVENT.to_dict()), pickle.dumps(EVENT).hex(), cwd=tmp_path, env={"TZ": "JST-9"}
    )
    assert list(map(Decimal, done.stdout.split())) == [ct.cost_of(EVENT)] * 2


def test_the_context_is_a_read_only_copy():
    fields = through_json()
    event = UsageEvent.from_dict(fields)
    fields["context"]["attributes"]["tags"].append("c")
    assert event.context["attributes"]["tags"] == ("a", "b")
    with pytest.raises(TypeError):
        event.context["attributes"]["tags"] = ()


@pytest.mark.parametrize(
    "time",
    [
        "2026-12-01T12:00:00.12Z",
        "2026-12-01T12:00:00.120000000Z",
        "2026-12-01T13:00:00.120+01:00",
        "2026-12-01 12:00:00.120",
        EVENT.time,
    ],
)
def test_a_queue_may_respell_the_time(time):
    assert UsageEvent.from_dict(through_json(time=time)) == EVENT


@pytest.mark.parametrize("number", [float, Decimal, str])
def test_a_queue_may_respell_numbers_drop_nulls_and_add_keys(number):
    fields = json.loads(json.dumps(EVENT.to_dict()), parse_int=number)
    event = UsageEvent.from_dict({"receipt": 1, **{key: value for key, value in fields.items() if value}})
    assert event == EVENT
    assert type(event.tokens.input) is int


def test_a_queue_may_turn_an_empty_object_into_a_list():
    event = UsageEvent.from_dict(through_json(context=[], tokens={"input": 3, "other_models": []}))
    assert (event.context, event.tokens) == ({}, Tokens(3))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (json.dumps(EVENT.to_dict()), "json.loads"),
        ({}, "'event_id' must be text, but it is missing"),
        (through_json(model=4), "'model' must be text, but got int"),
        (through_json(service_tier=[]), "'service_tier' must be text"),
        (through_json(time="yesterday"), "'time' must be an ISO 8601 time"),
        (through_json(tokens=12), "'tokens' must be a mapping"),
        (through_json(tokens={"input": -1}), "'tokens.input' must be a whole number"),
        (through_json(tokens={"output": True}), "'tokens.output' must be a whole number"),
    ],
)
def test_anything_else_gets_a_clear_error(fields, message):
    with pytest.raises(ValueError, match=message):
        UsageEvent.from_dict(fields)
