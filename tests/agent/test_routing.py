import asyncio
import http.client
import io
import json
import pickle
import socket
import urllib.error

import pytest

import cortex_telemetry as ct
from tests.support.recording import dropped


@pytest.fixture
def events():
    received = []
    ct.set_routing_observer(received.append)
    yield received
    ct.set_routing_observer(None)


@pytest.fixture
def route():
    return ct.routing(namespace="chat", slice="eu", logical_model="fast")


def test_the_five_events_are_immutable_and_name_their_model(events, route):
    route.ranked([{"route_key": "a", "score": 0.9, "estimated_cost": 0.01, "deadline_risk": 0.1}])
    route.selected("a", attempt=1)
    route.fallback("a", "b", reason="timeout")
    route.observation("b", outcome="success", latency_ms=420, streamed=False)
    route.store_error("observe", OSError("disk"))

    ranked, selected, fallback, observation, store_error = events
    assert [event.type for event in events] == [
        "ranked",
        "selected",
        "fallback",
        "observation",
        "store-error",
    ]
    assert {(event.namespace, event.slice, event.logical_model) for event in events} == {
        ("chat", "eu", "fast")
    }
    assert ranked.candidates == (("a", 0.9, 0.01, None, 0.1),)
    assert (selected.route_key, selected.attempt) == ("a", 1)
    assert (fallback.from_route, fallback.to_route, fallback.reason) == ("a", "b", "timeout")
    assert (observation.outcome, observation.latency_ms, observation.streamed) == ("success", 420, False)
    assert (store_error.operation, store_error.error_type) == ("observe", "OSError")
    assert pickle.loads(pickle.dumps(events)) == events
    with pytest.raises(AttributeError):
        ranked.candidates[0].score = 1


def caused_by(cause):
    error = RuntimeError()
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("reason", "category"),
    [
        (urllib.error.HTTPError("url", 503, "busy", {}, io.BytesIO()), "status"),
        (ConnectionRefusedError(), "network"),
        (socket.timeout(), "timeout"),
        (asyncio.TimeoutError(), "timeout"),
        (caused_by(TimeoutError()), "timeout"),
        (http.client.IncompleteRead(b""), "stream-terminated"),
        (json.JSONDecodeError("bad", "", 0), "response"),
        ("stream_terminated", "stream-terminated"),
    ],
)
def test_a_failure_is_reduced_to_its_category(events, route, reason, category):
    route.fallback("a", "b", reason=reason)
    assert events[0].reason == category


def test_no_free_text_gets_in(seen, events, route):
    text = "violet-otter"
    with ct.span("request"):
        route.ranked([{"route_key": "a", "score": text, "prompt": text}])
        route.selected("a", attempt=text)
        for failure in (text, ValueError(text)):
            route.fallback("a", "b", reason=failure)
            route.observation("a", outcome=failure, latency_ms=text, streamed=text)
            route.store_error("read", failure)
    assert len(events) == 8
    assert text not in repr(events) + repr(seen.spans) + ct.generate_latest().decode()


def test_a_ranking_is_bounded_and_never_raises(events, route):
    route.ranked({"route_key": number} for number in range(10_000))
    route.ranked(None)
    assert [len(event.candidates) for event in events] == [256, 0]
    assert dropped("routing_candidates") == 2


def test_a_failing_observer_never_reaches_the_router(seen, events, route):
    ct.set_routing_observer(lambda event: 1 / 0)
    route.selected("a")
    assert seen.metric("routing_events_total") == 1
    assert seen.metric("cortex_telemetry_failures_total", component="routing_observer") == 1
