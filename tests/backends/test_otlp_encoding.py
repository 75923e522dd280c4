"""Both encodings, against the official schema and the real collector."""

import json
from datetime import datetime, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortex_telemetry as ct
from cortex_telemetry.otlp import json_encoding, protobuf_encoding, schema
from cortex_telemetry.records import SpanEvent, SpanLink, SpanRecord, Tokens, UsageEvent, frozen
from tests.support.otlp import JSON, PROTOBUF, attributes_of, official_message, real_collector

TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=6) | st.just("é" * 200)
KEYS = st.sampled_from(["a", "b"]) | TEXT
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    TEXT,
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
ATTRIBUTES = st.dictionaries(KEYS, VALUES, max_size=3)
TRACE_ID, SPAN_ID = st.just("0a" * 16), st.sampled_from(["00000000000000ff", "f1" * 8])
COUNT, TIME = st.sampled_from([0, 1, 300]), st.integers(0, 2**63)
SPANS = st.builds(
    SpanRecord,
    *(TEXT, TRACE_ID, SPAN_ID, st.none() | SPAN_ID, TIME, TIME, ATTRIBUTES),
    st.sampled_from(["internal", "server", "client", "producer", "consumer"]),
    *(st.sampled_from(["unset", "ok", "error"]), TEXT),
    st.lists(st.builds(SpanEvent, TEXT, TIME, ATTRIBUTES, COUNT), max_size=2).map(tuple),
    st.lists(st.builds(SpanLink, TRACE_ID, SPAN_ID, ATTRIBUTES, TEXT, COUNT, COUNT), max_size=2).map(tuple),
    *(TEXT, COUNT, COUNT, COUNT, COUNT),
)
PLAIN = SpanRecord("work", "ab" * 16, "cd" * 8, None, 1, 2, {})


def both(signal, records):
    """The request as the official schema reads it, which must be the same from either encoding."""
    groups = [({"service.name": "shop"}, records)]
    from_json = official_message(signal, json_encoding.encode(schema.REQUESTS[signal], groups), JSON)
    assert from_json == official_message(
        signal, protobuf_encoding.encode(schema.REQUESTS[signal], groups), PROTOBUF
    )
    return from_json


def as_json(spans):
    body = json_encoding.encode(schema.REQUESTS["traces"], [({}, spans)])
    return json.loads(body)["resourceSpans"][0]["scopeSpans"][0]["spans"]


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else "null" if value is None else value


@settings(max_examples=60)
@given(st.lists(SPANS, min_size=1, max_size=3), st.sampled_from([1, 9]))
def test_json_and_protobuf_decode_to_the_same_message(spans, copies):
    decoded = both("traces", spans * copies).resource_spans[0].scope_spans[0].spans
    assert [span.name for span in decoded] == [span.name for span in spans] * copies


@settings(max_examples=30)
@given(st.lists(ATTRIBUTES, min_size=1, max_size=4), st.sampled_from([1, 9]))
def test_attributes_keep_their_values_their_types_and_their_span(mappings, copies):
    mappings = [*mappings, {"a": 1}, {"a": True}, {"a": 1.0}] * copies
    spans = as_json([PLAIN._replace(attributes=each) for each in mappings])
    assert repr(list(map(attributes_of, spans))) == repr(without_nulls(mappings))


def test_json_has_the_form_of_the_specification():
    event = SpanEvent("retry", 3, {}, 4)
    link = SpanLink("12" * 16, "34" * 8, {"why": "batch"}, "k=v", 0x301, 5)
    details = ("client", "error", "no", (event,), (link,), "a=b", 769, 6, 7, 8)
    full = SpanRecord(*PLAIN[:3], "ef" * 8, 1, 2, {"n": 0}, *details)
    plain = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "work", "kind": 1, "flags": 0x103}
    plain.update(startTimeUnixNano="1", endTimeUnixNano="2")
    assert as_json([PLAIN, full]) == [
        plain,
        {
            **plain,
            "parentSpanId": "ef" * 8,
            "traceState": "a=b",
            "kind": 3,
            "flags": 769,
            "attributes": [{"key": "n", "value": {"intValue": "0"}}],
            "events": [{"name": "retry", "timeUnixNano": "3", "droppedAttributesCount": 4}],
            "links": [
                {
                    "traceId": "12" * 16,
                    "spanId": "34" * 8,
                    "traceState": "k=v",
                    "attributes": [{"key": "why", "value": {"stringValue": "batch"}}],
                    "droppedAttributesCount": 5,
                    "flags": 0x301,
                }
            ],
            "status": {"code": 2, "message": "no"},
            "droppedAttributesCount": 6,
            "droppedEventsCount": 7,
            "droppedLinksCount": 8,
        },
    ]


def test_protobuf_keeps_a_zero_value():
    body = protobuf_encoding.encode(schema.REQUESTS["traces"], [({"a": 0}, [])])
    assert bytes.fromhex("0a 01 61 12 02 18 00") in body


def test_metrics_are_the_same_in_both_encodings():
    exemplars = [
        schema.Exemplar(0.0, 5, "ab" * 16, "cd" * 8, {"user": "u"}),
        schema.Exemplar(1.5, 6, None, None, {}),
    ]

    def points(kind, values, **more):
        metric = schema.Metric(kind, "Help.", "s", kind, kind == "sum")
        return [schema.Point(metric, {"n": str(value)}, 1, 2, value, **more) for value in values]

    message = both(
        "metrics",
        [
            points("gauge", [0.0, float("inf"), float("-inf"), -1e-300]),
            points("sum", [3.0], exemplars=exemplars),
            points("histogram", [0.0, None], observations=3, bounds=(0.0, 1.0), bucket_counts=[0, 1, 2]),
            points("summary", [2.0], observations=2, quantiles=[(0.0, 0.0), (0.5, 1.0)]),
        ],
    )
    gauge, total, histogram, summary = message.resource_metrics[0].scope_metrics[0].metrics
    assert gauge.gauge.data_points[0].HasField("as_double")
    assert (total.sum.is_monotonic, total.sum.aggregation_temporality) == (True, 1)
    assert total.sum.data_points[0].exemplars[0].trace_id == b"\xab" * 16
    assert [point.HasField("sum") for point in histogram.histogram.data_points] == [True, False]
    assert list(histogram.histogram.data_points[0].bucket_counts) == [0, 1, 2]
    assert summary.summary.data_points[0].quantile_values[1].value == 1


EVENT = UsageEvent(
    *("e1", "chat", "bedrock", "big-2", "big"),
    Tokens(100, 20, cache_read=60, reasoning=5, other_models=(("small", Tokens(7, 1)),)),
    *(None, frozen({"tenant_id": "acme", "attributes": {"plan": "pro", "tags": ["a"], "model": "theirs"}})),
    *(True, datetime(2026, 3, 1, 0, 0, 0, 123_457, timezone.utc), "ab" * 16, "cd" * 8),
)


def test_usage_is_the_same_in_both_encodings():
    incomplete = EVENT._replace(tokens=None, trace_id=None, span_id=None, incomplete="no_usage")
    assert len(both("logs", [EVENT, incomplete]).resource_logs[0].scope_logs[0].log_records) == 2


def test_a_usage_record_holds_the_event():
    body = json.loads(json_encoding.encode(schema.REQUESTS["logs"], [({}, [EVENT])]))
    [record] = body["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
    assert (record["timeUnixNano"], record["spanId"]) == ("1772323200123457000", "cd" * 8)
    assert record["eventName"] == "cortex_telemetry.usage"
    expected = {
        "event_id": "e1",
        "model": "big-2",
        "tenant_id": "acme",
        "plan": "pro",
        "tags": ["a"],
        "tokens_in": 100,
        "tokens_out": 20,
        "tokens_cache_read": 60,
        "tokens_reasoning": 5,
        "other_models": {"small": {"tokens_in": 7, "tokens_out": 1}},
        "gen_ai.provider.name": "aws.bedrock",
        "gen_ai.request.model": "big",
        "gen_ai.response.model": "big-2",
        "gen_ai.usage.cache_read.input_tokens": 60,
    }
    assert expected.items() <= attributes_of(record).items()


@pytest.mark.parametrize("protocol", ["http/json", "http/protobuf"])
def test_the_real_collector_forwards_every_span_with_its_parent_attributes_and_status(tmp_path, protocol):
    with real_collector(tmp_path) as collector:
        ct.configure(backend="otlp", otlp_endpoint=collector.url, otlp_protocol=protocol, service_name="shop")
        turn = {"session_id": "s1", "turn_id": "t1", "provider": "openai", "model": "gpt-4o"}
        with ct.usage_context(tenant_id="acme"), ct.agent_turn(**turn):
            with ct.llm_call(provider="openai", model="gpt-4o") as call:
                call.record_usage(input=10, output=2)
            with pytest.raises(KeyError), ct.tool_execution("search", approved=True):
                raise KeyError("gone")
            with ct.span("send", kind="producer", links=[call]) as span:
                span.set_status("ok")
        assert ct.shutdown(30)
        spans = {span["name"]: span for span in collector.sink.wait_for("traces", 4)}
        [usage] = collector.sink.wait_for("logs", 1)
    root, model, tool, send = map(spans.get, ("agent_turn", "llm_call", "tool_execution", "send"))
    assert "parentSpanId" not in root and root["resource"]["service.name"] == "shop"
    for child in (model, tool, send):
        assert (child["traceId"], child["parentSpanId"]) == (root["traceId"], root["spanId"])
        assert child["attributes"]["tenant_id"] == "acme"
    assert model["attributes"]["tokens_in"] == model["attributes"]["gen_ai.usage.input_tokens"] == 10
    assert tool["status"] == {"code": 2, "message": "KeyError: '...'"}
    assert attributes_of(tool["events"][0])["exception.type"] == "KeyError"
    assert (send["status"], send["kind"], send["links"][0]["spanId"]) == ({"code": 1}, 4, model["spanId"])
    assert (usage["spanId"], usage["attributes"]["tokens_out"]) == (model["spanId"], 2)


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("protocol", ["http/json", "http/protobuf"])
def test_awkward_values_get_through_the_real_collector_whole(tmp_path, otlp, protocol, compression):
    awkward = {
        "api_key": "violet-4471",
        "nan": float("nan"),
        "key \ud83c": "cut \ud83c",
        "[masked]": [float("inf"), None, [], {}, {"none": None}],
        "none": None,
        "huge": 2**64,
        "": "\0😀",
    }
    expected = {
        "api_key": "[masked]",
        "nan": "NaN",
        "key \ufffd": "cut \ufffd",
        "[masked]": ["Infinity", "null", [], {}, {}],
        "huge": str(2**64),
        "": "\0😀",
    }
    with real_collector(tmp_path) as collector:
        otlp(otlp_endpoint=collector.url, otlp_protocol=protocol, otlp_compression=compression)
        for name in ["[masked]", "NaN", "cut \ud83c", ""] * 5:
            with ct.span(name, awkward) as span:
                span.event(name, awkward)
                span.event("")
                span.link(span)
                span.set_status("error", name)
        ct.span("", {"none": None}).end()
        assert ct.flush(30)
        *spans, bare = collector.sink.wait_for("traces", 21)
    assert [span.get("name", "") for span in spans] == ["[masked]", "NaN", "cut \ufffd", ""] * 5
    assert all(span["attributes"] == attributes_of(span["events"][0]) == expected for span in spans)
    assert bare["attributes"] == {}


@pytest.mark.parametrize("count", [8, 32, 33, 100])
def test_a_batch_of_long_texts_keeps_every_character_and_its_order(count):
    every_character = "".join(map(chr, range(128))) + '\\n \\" '
    texts = [f"{number}{every_character * 20}" for number in range(count)]
    spans = [PLAIN._replace(attributes={key: text}) for text in texts for key in ("question", "answer")]
    written = [span["attributes"][0]["value"]["stringValue"] for span in as_json(spans)]
    assert written[::2] == written[1::2] == texts
    both("traces", spans)
