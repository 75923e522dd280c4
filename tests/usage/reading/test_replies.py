import json
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex_telemetry import health
from cortex_telemetry.records import Tokens
from cortex_telemetry.usage.reading.bodies import Reading
from cortex_telemetry.usage.reading.replies import read_response
from tests.fuzz import provider_bodies
from tests.support.pricing import read_stream


def chat(prompt=100, completion=20, **more):
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": completion, **more}}


def modalities(**counts):
    return [{"modality": name, "tokenCount": count} for name, count in counts.items()]


def as_object(body):
    return json.loads(json.dumps(body), object_hook=lambda fields: SimpleNamespace(**fields))


CHATS = {
    "openai chat": (
        chat(
            prompt_tokens_details={"cached_tokens": 30, "cache_write_tokens": 10, "audio_tokens": 7},
            completion_tokens_details={"reasoning_tokens": 5, "audio_tokens": 3},
        ),
        Tokens(100, 20, 30, 10, reasoning=5, input_audio=7, output_audio=3),
    ),
    "null details": (chat(prompt_tokens_details=None, completion_tokens_details=None), Tokens(100, 20)),
    "deepseek": (chat(prompt_cache_hit_tokens=64, prompt_cache_miss_tokens=36), Tokens(100, 20, 64)),
    "mistral": (chat(num_cached_tokens=64), Tokens(100, 20, 64)),
    "groq": ({"x_groq": chat()}, Tokens(100, 20)),
    "xai": (
        chat(total_tokens=150, completion_tokens_details={"reasoning_tokens": 30}),
        Tokens(100, 50, reasoning=30),
    ),
    "xai grpc": (
        chat(total_tokens=150, reasoning_tokens=30, cached_prompt_text_tokens=9),
        Tokens(100, 50, 9, reasoning=30),
    ),
    "gemini as openai": (chat(total_tokens=150), Tokens(100, 50)),
    "claude as openai": (
        chat(cache_read_input_tokens=60, cache_creation_input_tokens=9),
        Tokens(100, 20, 60, 9),
    ),
    "perplexity": (
        chat(total_tokens=120, reasoning_tokens=500, citation_tokens=40, num_search_queries=3),
        Tokens(140, 520, reasoning=500, web_searches=3),
    ),
    "openai responses": (
        {
            "output": [
                {"type": "web_search_call", "action": {"type": "search"}},
                {"type": "web_search_call", "action": {"type": "open_page"}},
                {"type": "file_search_call"},
            ],
            "usage": {
                "input_tokens": 100,
                "output_tokens": 20,
                "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10},
                "output_tokens_details": {"reasoning_tokens": 5},
            },
        },
        Tokens(100, 20, 30, 10, reasoning=5, web_searches=1, file_searches=1),
    ),
    "billable searches": (
        {
            "output": [{"type": "web_search_call"}] * 3,
            "tool_usage": {"web_search": {"num_requests": 2}},
            "usage": {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120},
        },
        Tokens(100, 20, web_searches=2),
    ),
    "anthropic": (
        {
            "usage": {
                "input_tokens": 100,
                "output_tokens": 20,
                "cache_read_input_tokens": 30,
                "cache_creation_input_tokens": 10,
                "cache_creation": {"ephemeral_5m_input_tokens": 6, "ephemeral_1h_input_tokens": 4},
                "output_tokens_details": {"thinking_tokens": 5},
                "server_tool_use": {"web_search_requests": 2},
            }
        },
        Tokens(140, 20, 30, 10, 4, 5, web_searches=2),
    ),
    "anthropic steps": (
        {
            "model": "small",
            "usage": {
                "input_tokens": 100,
                "output_tokens": 20,
                "iterations": [
                    {"type": "compaction", "input_tokens": 900, "output_tokens": 50},
                    {"type": "advisor_message", "model": "big", "input_tokens": 7, "output_tokens": 1},
                    {"type": "message", "model": "small", "input_tokens": 100, "output_tokens": 20},
                ],
            },
        },
        Tokens(1007, 71, other_models=(("big", Tokens(7, 1)),)),
    ),
    "gemini": (
        {
            "usageMetadata": {
                "promptTokenCount": 100,
                "toolUsePromptTokenCount": 8,
                "candidatesTokenCount": 20,
                "thoughtsTokenCount": 5,
                "cachedContentTokenCount": 30,
                "promptTokensDetails": modalities(TEXT=10, AUDIO=40, VIDEO=50),
                "cacheTokensDetails": modalities(AUDIO=10, VIDEO=20),
                "candidatesTokensDetails": modalities(IMAGE=15),
            }
        },
        Tokens(
            108, 25, 30, reasoning=5, input_audio=40, cache_read_audio=10, input_video=30, output_image=15
        ),
    ),
    "gemini, blocked": ({"usage_metadata": {"prompt_token_count": 9, "total_token_count": 9}}, Tokens(9)),
    "bedrock": (
        {
            "usage": {
                "inputTokens": 100,
                "outputTokens": 20,
                "cacheReadInputTokens": 30,
                "cacheWriteInputTokens": 10,
                "cacheDetails": [{"ttl": "1h", "inputTokens": 4}, {"ttl": "5m", "inputTokens": 6}],
            }
        },
        Tokens(140, 20, 30, 10, 4),
    ),
    "cohere": (
        {
            "usage": {
                "billed_units": {"input_tokens": 100.0, "output_tokens": 20.0},
                "tokens": {"input_tokens": 900, "output_tokens": 90},
                "cached_tokens": 800,
            }
        },
        Tokens(100, 20),
    ),
    "ollama": ({"done": True, "prompt_eval_count": 100, "eval_count": 20}, Tokens(100, 20)),
    "ollama without a zero": ({"done": True, "eval_count": 20}, Tokens(0, 20)),
}
EMBEDDINGS = {
    "openai": {"usage": {"prompt_tokens": 9, "total_tokens": 9}},
    "mistral": {"object": "list", "usage": {"prompt_tokens": 9, "completion_tokens": 0}},
    "voyage": {"object": "list", "usage": {"total_tokens": 9}},
    "cohere": {"meta": {"billed_units": {"input_tokens": 9}}},
    "gemini": {"usageMetadata": {"promptTokenCount": 9}},
    "vertex": {"predictions": [{"embeddings": {"statistics": {"token_count": n}}} for n in (4, 5)]},
    "titan": {"embedding": [0.5], "inputTextTokenCount": 9},
    "ollama": {"embeddings": [[0.5]], "prompt_eval_count": 9},
}


@pytest.mark.parametrize("form", [dict, as_object])
@pytest.mark.parametrize("shape", CHATS)
def test_each_chat_shape_gives_totals_that_hold_everything(shape, form):
    body, expected = CHATS[shape]
    reading = read_response(form(body))
    assert (reading.tokens, reading.operation) == (expected, "chat")
    assert all(type(count) is int for count in reading.tokens[:-1])


@pytest.mark.parametrize("form", [dict, as_object])
@pytest.mark.parametrize("shape", EMBEDDINGS)
def test_each_embedding_shape_is_told_from_a_chat(shape, form):
    reading = read_response(form(EMBEDDINGS[shape]))
    assert (reading.tokens, reading.operation) == (Tokens(9), "embeddings")


@pytest.mark.parametrize(
    ("body", "tier"),
    [
        ({**chat(), "service_tier": "flex"}, "flex"),
        (chat(service_tier="priority"), "priority"),
        ({"usage": {"input_tokens": 1, "service_tier": "standard", "speed": "fast"}}, "fast"),
        ({"usageMetadata": {"promptTokenCount": 1, "trafficType": "ON_DEMAND_FLEX"}}, "flex"),
        ({"usage": {"inputTokens": 1}, "serviceTier": {"type": "reserved"}}, "reserved"),
        (chat(), None),
    ],
)
def test_the_tier_is_found_wherever_the_provider_puts_it(body, tier):
    assert read_response(body).service_tier == tier


def test_ids_and_model_are_read_even_without_usage():
    body = {"id": "r1", "model": "m", "ResponseMetadata": {"RequestId": "q1"}}
    assert read_response(body) == Reading(model="m", response_id="r1", provider_request_id="q1")


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-pro", 1), ("gemini-3-flash-preview", 2)])
def test_grounding_counts_as_each_generation_bills_it(model, searches):
    grounded = {
        "modelVersion": model,
        "candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}],
        "usageMetadata": {"promptTokenCount": 5},
    }
    assert read_response(grounded).tokens.web_searches == searches
    assert read_stream([grounded, {**grounded, "candidates": [{}]}]).tokens.web_searches == searches


@pytest.mark.parametrize("bad", [-1, True, 1.5, float("nan"), float("inf"), 10**30, "many", [3], {}])
def test_a_total_that_is_no_count_is_unknown_and_not_zero(bad):
    assert read_response(chat(prompt=bad)).tokens is None
    assert read_response(chat(completion=bad)).tokens is None
    assert read_response({"usage": {"input_tokens": bad, "output_tokens": 1}}).tokens is None


@pytest.mark.parametrize("count", [100.0, "100", Decimal(100)])
def test_a_count_may_come_in_any_numeric_form(count):
    assert read_response(chat(prompt=count)).tokens == Tokens(100, 20)


def test_a_bad_detail_is_left_out_and_counted():
    assert read_response(chat(prompt_tokens_details={"cached_tokens": -4})).tokens == Tokens(100, 20)
    assert health.counts["dropped_total"].totals() == {("token_detail", "unreadable"): 1}


def test_images_made_by_a_hosted_tool_are_counted():
    output = [{"type": "image_generation_call", "status": status} for status in ("completed", "failed")]
    body = {"output": output, "usage": {"input_tokens": 1, "total_tokens": 1}}
    assert read_response(body).tokens == Tokens(1, tool_images=1)


def test_a_chat_with_no_completion_count_keeps_its_thinking_and_its_cache():
    reading = read_response(chat(100, None, total_tokens=170, prompt_tokens_details={"cached_tokens": 30}))
    assert (reading.tokens, reading.operation) == (Tokens(100, 70, 30), "chat")


@pytest.mark.parametrize(
    ("more", "tier"),
    [
        ({"inference_geo": "us"}, "standard-us"),
        ({"inference_geo": "us", "speed": "fast"}, "fast-us"),
        ({"inference_geo": "global"}, "standard"),
        ({"inference_geo": "not_available"}, "standard"),
    ],
)
def test_one_region_is_a_tier_of_its_own(more, tier):
    body = {"usage": {"input_tokens": 1, "output_tokens": 1, "service_tier": "standard", **more}}
    events = [
        {"type": "message_start", "message": body},
        {"type": "message_delta", "usage": {"output_tokens": 2}},
    ]
    assert read_response(body).service_tier == read_stream(events).service_tier == tier


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError(name)


class HostileMapping(dict):
    def get(self, name):
        raise RuntimeError(name)


@pytest.mark.parametrize(
    "make", [lambda: None, str, bytes, list, tuple, float, object, Hostile, HostileMapping, MagicMock]
)
def test_what_is_no_reply_has_no_tokens(make):
    assert read_response(make()).tokens is None
    assert read_response({"usage": make()}).tokens is None
    assert read_stream([make()]).tokens is None


@pytest.mark.parametrize("names", [("prompt_tokens", "completion_tokens"), ("input_tokens", "output_tokens")])
def test_a_mock_gives_the_counts_that_were_set_on_it(names):
    reply = MagicMock(usage=MagicMock(**dict(zip(names, (100, 20)))))
    assert read_response(reply) == Reading(Tokens(100, 20), operation="chat")


KEYS = st.sampled_from(
    "usage usageMetadata type model message response delta iterations prompt_tokens completion_tokens "
    "input_tokens output_tokens total_tokens promptTokenCount inputTokens cached_tokens "
    "prompt_tokens_details x_groq choices".split()
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["message_start", "x"])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=15))
def test_any_json_gives_sound_counts_or_none(value):
    provider_bodies.check(json.dumps(value).encode())


def chunk(**fields):
    return {"id": "c1", "model": "m", "choices": [{"delta": {}}], "usage": None, **fields}


STOP = [{"delta": {}, "finish_reason": "stop"}]
STREAMS = {
    "openai chat": [chunk(id="", model="", choices=[]), chunk(), chunk(choices=[], **chat())],
    "usage before the end": [chunk(), chunk(**chat(completion=3)), chunk(**chat()), chunk(choices=STOP)],
    "zeros after the usage": [chunk(**chat()), chunk(choices=STOP, **chat(0, 0))],
    "usage inside a choice": [chunk(), chunk(choices=[{**STOP[0], **chat()}])],
    "groq, given twice": [chunk(), chunk(choices=STOP, x_groq=chat(), **chat())],
    "groq": [chunk(), chunk(choices=STOP, x_groq=chat())],
    "mistral's envelope": [{"data": chunk()}, {"data": chunk(choices=STOP, **chat())}],
    "openai responses": [
        {"type": "response.created", "response": {"id": "c1", "model": "m", "usage": None}},
        {"type": "response.output_text.delta", "delta": "hi"},
        {
            "type": "response.incomplete",
            "response": {
                "usage": {"input_tokens": 100, "output_tokens": 20},
                "metadata": {"model": "mine", "id": "mine", "error": "mine", "usage": "mine"},
            },
        },
    ],
    "anthropic": [
        {"type": "message_start", "message": {"id": "c1", "model": "m", "usage": {"input_tokens": 100}}},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 20}},
        {"type": "message_stop"},
    ],
    "gemini, with counts that vanish": [
        {"modelVersion": "m", "responseId": "c1", "usageMetadata": {"thoughtsTokenCount": 400}},
        {"usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 20}},
        {"usageMetadata": {"trafficType": "ON_DEMAND"}, "candidates": [{"finishReason": "STOP"}]},
    ],
}
NAMELESS_STREAMS = {
    "bedrock": [{"messageStart": {}}, {"metadata": {"usage": {"inputTokens": 100, "outputTokens": 20}}}],
    "cohere": [
        {"type": "content-delta", "delta": {"message": {}}},
        {
            "type": "message-end",
            "delta": {"usage": {"billed_units": {"input_tokens": 100, "output_tokens": 20}}},
        },
    ],
    "ollama": [{"response": "hi", "done": False}, {"done": True, "prompt_eval_count": 100, "eval_count": 20}],
}


@pytest.mark.parametrize("form", [list, as_object])
@pytest.mark.parametrize("shape", STREAMS)
def test_each_stream_gives_its_last_totals(shape, form):
    reading = read_stream(form(STREAMS[shape]))._replace(finish_reasons=())
    assert reading == Reading(Tokens(100, 20), "m", None, "c1", None, "chat")


@pytest.mark.parametrize("shape", NAMELESS_STREAMS)
def test_a_stream_needs_no_model(shape):
    assert read_stream(NAMELESS_STREAMS[shape]) == Reading(Tokens(100, 20), operation="chat")


def test_bedrock_passes_on_a_models_own_events_as_bytes():
    events = [{"chunk": {"bytes": json.dumps(event).encode()}} for event in STREAMS["anthropic"]]
    assert read_stream(events) == read_stream(STREAMS["anthropic"])


def test_xai_yields_pairs_around_protobuf_messages():
    reply = SimpleNamespace(proto=as_object({"model": "m", **chat()}))
    assert read_stream([(reply, object())])[:2] == (Tokens(100, 20), "m")


def test_a_delta_keeps_what_only_the_start_said():
    opening = {
        "input_tokens": 5,
        "cache_creation_input_tokens": 10,
        "cache_creation": {"ephemeral_1h_input_tokens": 10},
        "service_tier": "priority",
    }
    start = {"type": "message_start", "message": {"usage": opening}}
    reading = read_stream(
        [start, {"type": "message_delta", "usage": {"input_tokens": 8, "output_tokens": 2}}]
    )
    assert (reading.tokens, reading.service_tier) == (Tokens(18, 2, 0, 10, 10), "priority")
    assert opening["input_tokens"] == 5


def test_a_stream_with_only_its_opening_counts_is_truncated():
    reading = read_stream(STREAMS["anthropic"][:1])
    assert (reading.tokens, reading.truncated) == (Tokens(100), True)


def test_a_stream_without_usage_has_no_tokens():
    assert read_stream([chunk(), chunk(**chat(0, 0))]) == Reading(model="m", response_id="c1")


@pytest.mark.parametrize(
    "ending",
    [
        {"error": {"message": "no"}},
        chunk(error={"code": 400}),
        {"type": "error", "message": "no"},
        {"type": "response.failed", "response": {"id": "c1"}},
        {"throttlingException": {"message": "no"}},
    ],
)
def test_an_error_event_is_noticed_and_earlier_usage_kept(ending):
    reading = read_stream([chunk(**chat()), ending])
    assert (reading.tokens, reading.failed, reading.truncated) == (Tokens(100, 20), True, True)


def test_counts_that_come_with_an_error_are_final():
    failed = {"type": "response.failed", "response": {"usage": {"input_tokens": 100, "output_tokens": 20}}}
    for ending in (chunk(error={"code": 400}, **chat()), failed):
        reading = read_stream([chunk(), ending])
        assert (reading.tokens, reading.failed, reading.truncated) == (Tokens(100, 20), True, False)
