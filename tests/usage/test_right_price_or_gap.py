"""From a reply to its cost at the bundled prices: the right amount, or the known part and a visible gap."""

import json
from datetime import datetime, timezone
from decimal import Decimal

import pytest

from cortex_telemetry.records import Tokens, UsageEvent
from cortex_telemetry.usage.prices.table import PriceTable, load_prices
from cortex_telemetry.usage.reading.hosts import billed_tier, host_of
from cortex_telemetry.usage.reading.replies import read_batch_job, read_response, with_headers, with_request
from cortex_telemetry.usage.reading.streams import StreamReader
from cortex_telemetry.usage.reasons import explain
from tests.support.pricing import ACME, event, read_stream, table

TUESDAY = datetime(2026, 12, 15, 12, tzinfo=timezone.utc)
LISTED = load_prices()


def event_of(reading, provider, model=None, tier=None, route=None, at=TUESDAY):
    tier = billed_tier(tier, reading.service_tier, route)
    return event(reading.tokens, reading.model or model, provider, tier, at, model)._replace(
        operation=reading.operation, unknown_counts=reading.unknown_counts, charged_usd=reading.charged_usd
    )


def cost(reply, provider="openai", prices=LISTED, **more):
    """The known dollars as text, followed by any gaps."""
    reading = reply if hasattr(reply, "tokens") else read_response(reply)
    call = event_of(reading, provider, **more)
    assert UsageEvent.from_dict(json.loads(json.dumps(call.to_dict()))) == call
    known, _, gaps, _ = prices.price(call)
    assert reading.tokens is not None
    assert prices.cost(call) == (None if gaps else known)
    assert not any(explain(gap).startswith("The reason given") for gap in gaps)
    return " ".join((f"{known.normalize():f}", *gaps))


def chat(model, prompt=100_000, completion=10_000, body=(), **usage):
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        **usage,
    }
    return {"id": "c1", "model": model, "usage": usage, **dict(body)}


def response(model, prompt=100_000, output=10_000, body=(), **usage):
    usage = {"input_tokens": prompt, "output_tokens": output, "total_tokens": prompt + output, **usage}
    return {"id": "r1", "model": model, "usage": usage, **dict(body)}


def message(model, prompt=100_000, output=10_000, body=(), **usage):
    usage = {"input_tokens": prompt, "output_tokens": output, **usage}
    return {"id": "m1", "type": "message", "model": model, "usage": usage, **dict(body)}


def gemini(model="gemini-3-flash-preview", candidate=(), **usage):
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 100, **usage}
    return {
        "modelVersion": model,
        "responseId": "g1",
        "candidates": [dict(candidate)],
        "usageMetadata": usage,
    }


OPENAI_LINE = {
    "id": "batch_req_1",
    "custom_id": "a",
    "response": {
        "status_code": 200,
        "request_id": "q",
        "body": chat("gpt-4.1", body={"service_tier": "default"}),
    },
}


def test_a_batch_result_costs_half_although_it_says_default():
    assert cost(OPENAI_LINE["response"]["body"], tier="batch") == cost(OPENAI_LINE) == "0.14"
    line = {
        "custom_id": "a",
        "result": {"type": "succeeded", "message": message("claude-opus-4-6", inference_geo="us")},
    }
    assert cost(line, "anthropic") == "0.4125"
    assert cost({"key": "a", "response": gemini()}, "google") == "0.0004"
    assert (
        cost(
            {"recordId": "a", "modelOutput": message("claude-sonnet-4-6")},
            "aws",
            model="global.anthropic.claude-sonnet-4-6",
        )
        == "0.225"
    )


@pytest.mark.parametrize(
    "line",
    [
        {"custom_id": "a", "response": {"status_code": 400, "body": {"error": {}}}},
        {"custom_id": "a", "response": None, "error": {"code": "batch_expired"}},
        {"custom_id": "a", "result": {"type": "expired"}},
        {"key": "a", "error": {"code": 3}},
    ],
)
def test_a_batch_line_that_failed_is_refused(line):
    assert (read_response(line).tokens, read_response(line).refused) == (None, True)


def test_a_gemini_job_gives_a_reading_for_each_inline_result():
    lines = [{"response": gemini()}, {"error": {"code": 3}}, {"response": gemini()}]
    job = {"name": "batches/1", "metadata": {"output": {"inlinedResponses": {"inlinedResponses": lines}}}}
    assert [each.refused or cost(each, "google") for each in read_batch_job(job)] == [
        "0.0004",
        True,
        "0.0004",
    ]
    assert cost(job, "google") == "0.0008"


def test_a_sum_of_requests_has_no_long_context_rate():
    batch = response("gpt-5.4", 10**6, 0, {"object": "batch", "status": "completed"})
    assert cost(batch) == "1.25"
    assert (
        cost(chat("gpt-5.4", 10**6, 0, {"object": "thread.run", "status": "completed"})) == "2.5 long_context"
    )
    assert cost(chat("gpt-4.1", body={"object": "thread.run", "status": "completed"})) == "0.28"


@pytest.mark.parametrize(
    ("category", "alone", "with_fallback"),
    [
        ("cyber", "0", "0.125"),
        (None, "0", "0.125"),
        ("bio", "0.2", "0.325"),
        ("new", "0 unknown_count:refused_tokens.new", "0.125 unknown_count:refused_tokens.new"),
    ],
)
def test_a_refusal_before_any_output_is_billed_only_in_some_categories(category, alone, with_fallback):
    stop = {"stop_reason": "refusal", "stop_details": {"category": category}}
    assert cost(message("claude-fable-5", 20_000, 0, stop), "anthropic") == alone
    assert read_response(message("claude-fable-5", 20_000, 0, stop)).tokens.input == 20_000
    assert cost(message("claude-fable-5", 20_000, 10, stop), "anthropic") == "0.2005"
    start = {"type": "message_start", "message": message("claude-fable-5", 20_000, 0)}
    assert (
        cost(
            read_stream([start, {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 0}}]),
            "anthropic",
        )
        == alone
    )

    steps = [
        {"type": "message", "model": "claude-fable-5", "input_tokens": 20_000, "output_tokens": 0},
        {
            "type": "fallback_message",
            "model": "claude-opus-4-8",
            "input_tokens": 20_000,
            "output_tokens": 1000,
        },
    ]
    block = {
        "type": "fallback",
        "from": {"model": "claude-fable-5"},
        "to": {"model": "claude-opus-4-8"},
        "trigger": {"category": category},
    }
    answered = message("claude-opus-4-8", 20_000, 1000, {"content": [block]}, iterations=steps)
    assert cost(answered, "anthropic") == with_fallback
    delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": answered["usage"]}
    assert (
        cost(
            read_stream([start, {"type": "content_block_start", "content_block": block}, delta]), "anthropic"
        )
        == with_fallback
    )


def test_searches_are_billed_as_the_provider_counts_them():
    grounded = {"groundingMetadata": {"webSearchQueries": ["a", "", "b", "a", " "]}}
    assert cost(gemini(candidate=grounded), "google") == "0.0288"
    later = {"groundingMetadata": {"webSearchQueries": [], "groundingSupports": [{}]}, "finishReason": "STOP"}
    assert cost(read_stream([gemini(candidate=grounded), gemini(candidate=later)]), "google") == "0.0288"
    assert cost(chat("gpt-5-search-api", 1000, 100)) == "0.01225"
    assert cost(chat("gpt-4o-search-preview-2025-03-11", 1000, 100)) == "0.0035 no_rate:per_request"


def test_one_search_with_no_fee_does_not_hide_the_tokens():
    reply = response("gpt-4.1-nano", 10**6, 0, {"output": [{"type": "web_search_call"}]})
    assert cost(reply) == "0.1 no_rate:per_web_search"


HOUR = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 50_000}


@pytest.mark.parametrize(
    ("prompt", "usage"),
    [
        (
            50_100,
            {
                "prompt_tokens_details": {
                    "cache_creation_tokens": 50_000,
                    "cache_creation_token_details": HOUR,
                }
            },
        ),
        (
            50_100,
            {
                "prompt_tokens_details": {"cache_creation_token_details": HOUR},
                "cache_creation_input_tokens": 50_000,
            },
        ),
        (50_100, {"prompt_tokens_details": {"cache_creation": HOUR}}),
        (100, {"cache_creation_input_tokens": 50_000, "cache_creation": HOUR, "total_tokens": 50_300}),
    ],
)
def test_a_gateways_cache_writes_keep_their_lifetime(prompt, usage):
    assert cost(chat("claude-sonnet-4-5", prompt, 200, **usage), "anthropic") == "0.3033"


def test_langchains_counts_are_read_alone_on_a_message_and_in_a_stream():
    usage = response("", 10_000, 100, input_token_details={"cache_read": 9000})["usage"]
    about = {"model_name": "gpt-4.1", "finish_reason": "stop"}
    for reply in (usage, {"usage": usage}, {"usage_metadata": usage, "response_metadata": about}):
        assert cost(reply, model="gpt-4.1") == "0.0073"
    chunks = [
        {"usage_metadata": {**usage, "output_tokens": 40}, "response_metadata": {}},
        {"usage_metadata": {"input_tokens": 0, "output_tokens": 60}, "response_metadata": about},
    ]
    assert (cost(read_stream(chunks)), read_stream(chunks).truncated) == ("0.0073", False)
    assert read_stream(chunks[:1]).truncated


@pytest.mark.parametrize(
    ("reply", "provider", "name"),
    [
        (chat("gpt-4.1", realtime_tokens=5), "openai", "realtime_tokens"),
        (chat("gpt-4.1", prompt_tokens_details={"x_tokens": 5}), "openai", "prompt_tokens_details.x_tokens"),
        (response("gpt-4.1", output_tokens_details={"x": {"y": 5}}), "openai", "output_tokens_details.x.y"),
        (
            response("gpt-4.1", body={"output": [{"type": "code_interpreter_call"}]}),
            "openai",
            "code_interpreter_call",
        ),
        (
            response("gpt-4.1", body={"tool_usage": {"maps": {"num_requests": 1}}}),
            "openai",
            "tool_usage.maps.num_requests",
        ),
        (
            message("claude-opus-4-8", server_tool_use={"x_requests": 1}),
            "anthropic",
            "server_tool_use.x_requests",
        ),
        (
            message("claude-opus-4-8", cache_creation={"ephemeral_1d_input_tokens": 1}),
            "anthropic",
            "cache_creation.ephemeral_1d_input_tokens",
        ),
        (
            message(
                "claude-opus-4-8", body={"content": [{"type": "server_tool_use", "name": "code_execution"}]}
            ),
            "anthropic",
            "code_execution",
        ),
        (gemini(xTokenCount=5), "google", "xTokenCount"),
        (
            gemini(candidate={"groundingMetadata": {"groundingChunks": [{"maps": {"uri": "u"}}]}}),
            "google",
            "google_maps",
        ),
        (
            {"model": "amazon.nova-pro-v1:0", "usage": {"inputTokens": 9, "serverToolUsage": {"x": 1}}},
            "aws",
            "serverToolUsage.x",
        ),
    ],
)
def test_an_unknown_count_or_tool_keeps_its_name_and_flags_the_call(reply, provider, name):
    known, gap = cost(reply, provider).split()
    assert (Decimal(known) > 0, gap) == (True, f"unknown_count:{name}")


def test_zeros_and_timings_are_no_unknown_counts():
    more = {"x_tokens": 0, "queue_time": 0.2, "latency_checkpoint": {"engine_ttft_ms": 4}, "cached": True}
    assert cost(chat("gpt-4.1", **more)) == "0.28"


def test_a_reply_cannot_have_endless_unknown_counts():
    unknown = read_response(chat("m", **{f"<{number}>" * 99: 1 for number in range(999)})).unknown_counts
    assert len(unknown) == 17
    assert all(len(name) <= 100 and "<" not in name for name, _ in unknown)


def test_the_user_can_price_an_unknown_count():
    priced = table({**ACME, "per_count": {"pages": 0.5, "x_tokens": 0}})
    assert cost(chat("acme-1", 0, 1, pages=3, x_tokens=9), "acme", priced) == "1.50001"
    assert cost(chat("acme-1", 0, 1, pages=3), "acme", PriceTable.from_json(priced.to_json())) == "1.50001"


def test_twelve_hour_cache_writes_are_flagged_wherever_they_show():
    written = {"cache_write_tokens": 500}
    by_lifetime = {**written, "cache_write_tokens_details": {"ttl_30m_tokens": 0, "ttl_12h_tokens": 500}}
    asked = {"prompt_cache_options": {"ttl": "12h"}}
    plain = read_response(chat("gpt-6.1-terra", prompt_tokens_details=written))
    assert plain.unknown_counts == ()
    for reading in (
        read_response(response("gpt-6.1-terra", input_tokens_details=by_lifetime)),
        read_response(response("gpt-6.1-terra", body=asked, input_tokens_details=written)),
        with_request(plain, asked),
    ):
        assert cost(reading) == cost(plain) + " unknown_count:cache_write_12h"


def test_a_stated_charge_is_used_unless_the_user_has_a_price():
    reply = chat("acme-1", cost=0.0123, is_byok=False, x_tokens=1)
    assert cost(reply, "openrouter") == "0.0123"
    assert LISTED.price(event_of(read_response(reply), "openrouter")).stated
    assert cost(chat("acme-1", cost=0.0123), "acme", table(ACME)) == "0.3"
    assert cost(message("m", cache_read_input_tokens=0, cost=0.5), "openrouter") == "0.5"
    own_key = {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}
    assert cost(chat("m", **own_key), "openrouter") == "0.21"
    assert cost(chat("m", cost_in_usd_ticks=12_345), "x-ai") == "0.0000012345"
    assert cost(chat("m", cost={"total_cost": 0.5}), "perplexity") == "0.5"
    assert cost(chat("m", cost=0), "gateway") == cost(chat("m", cost=-1), "gateway") == "0 no_price"


def test_azure_names_the_model_in_a_header():
    reading = with_headers(
        read_response(response("gpt-4o")), {"x-ms-served-model": "gpt-4.1", "apim-request-id": "q"}
    )
    assert (cost(reading, "azure"), reading.provider_request_id) == ("0.28", "q")


@pytest.mark.parametrize(
    ("host", "model", "expected"),
    [
        ("x.services.ai.azure.com", "deepseek-r1", "0 no_price"),
        ("x.services.ai.azure.com", "gpt-oss-120b", "0 no_price"),
        ("x.openai.azure.us", "gpt-4.1", "0 no_tier_price:standard-gov"),
        (
            "bedrock-runtime.us-east-1.amazonaws.com",
            "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "1.5",
        ),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "eu.anthropic.claude-sonnet-4-5-20250929-v1:0", "1.65"),
        (
            "bedrock-runtime.eu-west-1.amazonaws.com",
            "amazon.nova-pro-v1:0",
            "0 no_tier_price:standard-regional",
        ),
        ("bedrock-runtime.us-east-1.amazonaws.com", "eu.amazon.nova-pro-v1:0", "0 no_price"),
        ("bedrock-runtime.us-east-1.amazonaws.com", "global.openai.gpt-5.4", "0 no_price"),
        ("bedrock-runtime.us-east-1.amazonaws.com", "us-gov.anthropic.claude-opus-5", "0 no_price"),
        (
            "bedrock-runtime.us-gov-west-1.amazonaws.com",
            "anthropic.claude-opus-5",
            "0 no_tier_price:standard-gov",
        ),
        ("eu.api.openai.com", "gpt-5.4", "0.6875"),
        ("eu.api.openai.com", "gpt-4.1", "0.5"),
        ("ae.api.openai.com", "gpt-4.1", "0 no_tier_price:standard-ae"),
        ("aiplatform.googleapis.com", "claude-opus-4-8", "1.25"),
        ("us-east5-aiplatform.googleapis.com", "claude-opus-4-8", "1.375"),
        ("aiplatform.eu.rep.googleapis.com", "claude-opus-4-8", "1.375"),
        ("us-central1-aiplatform.googleapis.com", "gemini-2.5-flash", "0.075"),
        ("us-central1-aiplatform.googleapis.com", "gemini-2.5-pro", "0.625"),
        ("aws-external-anthropic.us-west-2.api.aws", "claude-opus-4-8", "1.25"),
        ("claude.googleapis.com", "claude-opus-4-8", "1.25"),
    ],
)
def test_a_host_or_a_region_has_its_own_price_or_none(host, model, expected):
    provider, route = host_of(host)
    assert cost(chat(model, 250_000, 0), provider, route=route) == expected


def test_a_government_route_is_not_priced_by_the_name_in_the_reply():
    assert cost(message("claude-opus-5"), "aws", model="us-gov.anthropic.claude-opus-5") == "0 no_price"


def test_foundry_has_anthropics_surcharge_for_one_region():
    assert cost(message("claude-opus-4-8", inference_geo="us"), "azure") == "0.825"


def test_deepseek_has_no_peak_hours_at_weekends():
    days = [TUESDAY.replace(day=day, hour=2) for day in (18, 19, 20, 21)]
    assert [cost(chat("deepseek-v4-pro", 10**6, 0), "deepseek", at=at) for at in days] == [
        "1.32",
        "0.66",
        "0.66",
        "1.32",
    ]


@pytest.mark.parametrize(
    ("provider", "model", "tier", "expected"),
    [
        ("azure", "gpt-4.1", "batch", "0.2"),
        ("aws", "amazon.nova-pro-v1:0", "flex", "0.08"),
        ("aws", "amazon.nova-pro-v1:0", "priority", "0.28"),
        ("google", "gemini-3-flash-preview", "flex", "0.05"),
        ("google", "gemini-3-flash-preview", "priority", "0.18"),
        ("anthropic", "claude-opus-4-1", "batch", "1.5"),
        ("anthropic", "claude-opus-4-1", "priority", "0 no_tier_price:priority"),
    ],
)
def test_tiers_that_providers_publish_as_a_rule(provider, model, tier, expected):
    assert cost(chat(model, 200_000, 0), provider, tier=tier) == expected


def test_a_cache_read_is_not_priced_as_input_where_the_table_discounts_it():
    def cached(model):
        return chat(model, 100_000, 0, prompt_tokens_details={"cached_tokens": 99_000})

    rows = [("openai", "gpt-4.1"), ("gateway", "gpt-4.1"), ("azure", "deployment"), ("acme", "acme-1")]
    own = table(
        *[{"provider": provider, "model": model, "input": 4, "output": 9} for provider, model in rows]
    )
    costs = [cost(cached(model), provider, own) for provider, model in rows]
    assert costs == ["0.103", "0.103", "0.004 no_rate:cache_read", "0.4"]
    assert cost(cached("ft:gpt-4o-2024-08-06:org::id")) == "0.00375 no_rate:cache_read"


def test_the_cache_saving_is_the_discount_on_reads_less_the_premium_on_writes():
    saved = table(ACME).price(event(Tokens(10**6, 5, 500_000, 100_000, 20_000))).cache_saved
    assert saved == Decimal("0.9") - Decimal("0.04") - Decimal("0.04")


def test_bedrocks_invoke_model_is_read_from_its_body_its_headers_or_its_stream():
    headers = {"x-amzn-bedrock-input-token-count": "1000", "x-amzn-bedrock-output-token-count": "250"}
    last = {
        "stop_reason": "stop",
        "amazon-bedrock-invocationMetrics": {
            "inputTokenCount": 1000,
            "outputTokenCount": 250,
            "invocationLatency": 9,
        },
    }
    streamed = read_stream(
        [{"chunk": {"bytes": json.dumps(each).encode()}} for each in ({"generation": "a"}, last)]
    )
    assert not streamed.truncated
    for reply in (
        {"generation": "a", "prompt_token_count": 1000, "generation_token_count": 250},
        {"inputTextTokenCount": 1000, "results": [{"tokenCount": 250}]},
        {"ResponseMetadata": {"HTTPHeaders": headers}, "body": object()},
        streamed,
    ):
        assert cost(reply, "aws", model="us.meta.llama3-3-70b-instruct-v1:0") == "0.0009"


INTERACTION = {
    "id": "i1",
    "model": "gemini-3-flash-preview",
    "status": "completed",
    "usage": {
        "total_input_tokens": 1000,
        "total_output_tokens": 60,
        "total_thought_tokens": 40,
        "input_tokens_by_modality": [{"modality": "audio", "tokens": 200}],
        "grounding_tool_count": [{"type": "google_search", "count": 2}],
    },
}


def test_geminis_interactions_and_caches():
    streamed = read_stream([{"event_type": "interaction.completed", "interaction": INTERACTION}])
    assert (cost(INTERACTION, "google"), cost(streamed, "google"), streamed.truncated) == (
        "0.0289",
        "0.0289",
        False,
    )
    times = {"createTime": "2026-12-15T12:00:00.1234567Z", "expireTime": "2026-12-15T14:00:00.1234567Z"}
    cache = read_response(
        {"model": "models/gemini-3-flash-preview", "usageMetadata": {"totalTokenCount": 10_000}, **times}
    )
    assert (cost(cache, "google"), cache.unknown_counts[0][1]) == (
        "0.005 unknown_count:cache_token_hours",
        20_000,
    )


def test_a_realtime_stream_holds_a_request_for_each_response():
    def done(number):
        body = response(
            None,
            100,
            10,
            {"id": f"r{number}", "status": "completed"},
            output_token_details={"audio_tokens": 10},
        )
        return {"type": "response.done", "response": body}

    assert cost(done(1), model="gpt-realtime") == "0.00104"
    events = [done(1), {"type": "response.created", "response": {"id": "r2"}}, done(2), done(2)]
    assert (cost(read_stream(events), model="gpt-realtime"), read_stream(events).truncated) == (
        "0.00208",
        False,
    )
    assert read_stream(events[:2]).truncated
    reader = StreamReader()
    for each in events:
        reader.feed(each)
    assert [each.response_id for each in (*reader.take_earlier(), reader.reading())] == ["r1", "r2"]
    assert cost(read_stream([OPENAI_LINE, OPENAI_LINE])) == "0.28"


def test_a_stream_whose_requests_were_all_taken_needs_no_row_of_its_own():
    reader = StreamReader()
    reader.feed(OPENAI_LINE)
    assert not reader.reading().refused
    assert ([cost(each) for each in reader.take_earlier()], reader.reading().refused) == (["0.14"], True)


@pytest.mark.parametrize(
    "body",
    [
        response("gpt-4.1", 0, 0, {"status": "queued"}),
        {"id": "r1", "object": "video", "status": "in_progress", "seconds": "8"},
        {"id": "r1", "object": "thread.run", "status": "requires_action", "usage": None},
        {"id": "r1", "object": "batch", "status": "validating"},
    ],
)
def test_unfinished_work_is_pending(body):
    reading = read_response(body)
    assert (reading.pending, reading.tokens, reading.response_id) == (True, None, "r1")


def test_decisions_sessions_videos_and_speech():
    decision = response("gpt-6-luna", 1000, 10, {"answers": []})
    assert (
        cost(decision)
        == cost(response("gpt-6-luna", 1000, 10), "openai-decisions")
        != cost({**decision, "answers": None})
    )
    session = response(
        None, body={"object": "agent.session", "status": "idle", "agent": {"model": "gpt-4.1"}}
    )
    assert cost(session) == "0.28"
    managed = {"type": "session", "status": "idle", "agent": {"model": {"id": "claude-opus-4-8"}}}
    assert (
        cost(message(None, body=managed, active_seconds=7.5), "anthropic")
        == "0.75 unknown_count:active_seconds"
    )
    assert cost(message(None, body=managed, list_cost={"amount": "76"}), "anthropic") == "0.76"
    video = {"object": "video", "model": "sora-2", "status": "completed", "seconds": "8", "size": "720x1280"}
    assert cost(video) == "0 no_price"
    sora = {
        "provider": "openai",
        "model": "sora-2",
        "input": 0,
        "output": 0,
        "per_count": "video_seconds.720x1280=0.1",
    }
    assert cost(video, prices=table(sora)) == "0.8"
    speech = read_stream([{"type": "speech.audio.done", "usage": response("", 1000, 100)["usage"]}])
    assert (cost(speech, model="gpt-4o-mini-tts"), speech.truncated) == ("0.0018", False)
    assert cost({"text": "a", "usage": {"type": "duration", "seconds": 60}}, model="whisper-1") == "0.006"


def test_an_assistants_stream_counts_its_run_and_not_its_steps_too():
    step = chat(None, 5, 5, {"id": "s1", "object": "thread.run.step"})
    run = chat("gpt-4.1", body={"object": "thread.run", "status": "completed"})
    events = [
        {"event": "thread.run.step.completed", "data": step},
        {"event": "thread.run.completed", "data": run},
    ]
    reading = read_stream(events)
    assert (cost(reading), reading.operation, reading.truncated) == ("0.28", "agent", False)
    assert read_stream(events[:1]).tokens is None


@pytest.mark.parametrize(
    ("running", "closing", "reasons"),
    [
        (gemini(), gemini(candidate={"finishReason": "STOP"}), ("STOP",)),
        (
            gemini(),
            {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 1}},
            ("SAFETY",),
        ),
        (chat("m", body={"choices": [{}]}), {"choices": [{"finish_reason": "length"}]}, ("length",)),
        (chat("m", body={"choices": [{}]}), "[DONE]", ()),
        (
            {"type": "message_delta", "usage": {"input_tokens": 9, "output_tokens": 1}},
            {"type": "message_stop"},
            (),
        ),
        (
            {"type": "response.in_progress", "response": response("m")},
            {
                "type": "response.incomplete",
                "response": {"incomplete_details": {"reason": "max_output_tokens"}},
            },
            ("max_output_tokens",),
        ),
    ],
)
def test_a_stream_is_complete_only_when_its_provider_says_so(running, closing, reasons):
    cut, whole = read_stream([running, running]), read_stream([running, closing])
    assert (cut.truncated, cut.tokens is None) == (True, False)
    assert (whole.truncated, whole.finish_reasons) == (False, reasons)
