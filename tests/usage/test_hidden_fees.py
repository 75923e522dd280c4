"""Replies whose plain token counts would give too low a price."""

from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry.usage.reading.replies import read_response, with_headers, with_request

USAGE = {"input_tokens": 0, "output_tokens": 4000, "total_tokens": 4000}


def event_of(model, reply, provider="openai"):
    with ct.testing.capture() as seen, ct.llm_call(provider=provider, model=model) as call:
        list(call.stream(reply)) if isinstance(reply, list) else call.record(reply)
    (event,) = seen.usage
    return event


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "gpt-4o-search-preview"),
        ("openai", "gpt-4o-mini-search-preview-2025-03-11"),
        ("openrouter", "openai/gpt-4o-search-preview"),
        ("perplexity", "sonar-pro-search"),
    ],
)
def test_a_model_that_always_searches_is_not_priced_by_its_tokens_alone(provider, model):
    cost = ct.load_prices().price(event_of(model, {"usage": USAGE}, provider))
    assert cost.known > 0 and cost.gaps == ("no_rate:per_request",)


@pytest.mark.parametrize(
    "reply",
    [
        {"data": [{"b64_json": "AAAA"}], "usage": USAGE},
        [{"type": "image_edit.completed", "b64_json": "AAAA", "usage": USAGE}],
    ],
)
def test_an_image_is_known_by_its_shape_and_has_the_image_rate(reply):
    assert ct.cost_of(event_of("gpt-image-1.5", reply)) == Decimal("0.128")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_run_with_a_code_interpreter_is_partly_unpriced(streamed):
    run = {
        "object": "thread.run",
        "status": "completed",
        "tools": [{"type": "code_interpreter"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    }
    event = event_of("gpt-4.1", [{"event": "thread.run.completed", "data": run}] if streamed else run)
    assert event.unknown_counts == (("code_interpreter_call", 1),) and ct.cost_of(event) is None


@pytest.mark.parametrize(
    ("request_body", "fees"),
    [
        ({"guardrailConfig": {"guardrailIdentifier": "g"}}, {"guardrail": 1}),
        ({"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}, {"nova_grounding": 1}),
        ({"tools": [{"type": "function"}, {"type": "browser_search"}]}, {"browser_search": 1}),
        ({"model": "model-router"}, {"routed_tokens": 100}),
        ({"tools": [{"type": "function"}, {"type": []}, {"name": "web_search"}]}, {}),
    ],
)
def test_a_fee_that_only_the_request_shows_is_an_unknown_count(request_body, fees):
    reading = read_response({"usage": {"prompt_tokens": 100, "completion_tokens": 10}})
    assert dict(with_request(reading, {"messages": ["Hi"], **request_body}).unknown_counts) == fees


@pytest.mark.parametrize(
    ("model", "tool", "cost"),
    [
        ("gpt-4.1", "web_search", Decimal("0.042")),
        ("gpt-4.1", "web_search_preview", None),
        ("gpt-5", "web_search_preview", Decimal("0.05")),
    ],
)
def test_the_preview_search_of_a_model_that_does_not_reason_lacks_the_listed_fee(model, tool, cost):
    reply = {
        "model": model,
        "tools": [{"type": tool}],
        "output": [{"type": "web_search_call"}],
        "usage": USAGE,
    }
    assert ct.cost_of(event_of(model, reply)) == cost


def test_bedrock_s_optimized_latency_does_not_have_the_standard_price():
    reply = {"usage": {"inputTokens": 100, "outputTokens": 10}, "performanceConfig": {"latency": "optimized"}}
    for each in (reply, [{"metadata": reply}]):
        cost = ct.load_prices().price(event_of("us.amazon.nova-pro-v1:0", each, "aws"))
        assert cost.gaps == ("no_tier_price:optimized",)


@pytest.mark.parametrize(
    ("header", "tier"),
    [("x-gemini-service-tier", "standard"), ("x-amzn-bedrock-performanceconfig-latency", "optimized")],
)
def test_a_header_may_name_the_tier_that_served_the_request(header, tier):
    assert with_headers(read_response({"usage": USAGE}), {header: tier}).service_tier == tier


@pytest.mark.parametrize("kind", ["provisioned-model", "application-inference-profile"])
def test_an_arn_that_hides_its_route_has_only_the_user_s_price(kind, tmp_path):
    reply = {"model": "claude-sonnet-4-5-20250929", "usage": USAGE}
    event = event_of(f"arn:aws:bedrock:us-east-1:123456789012:{kind}/abc", reply, "aws")
    assert ct.cost_of(event) is None
    for name in ("abc", reply["model"]):
        (tmp_path / "own.csv").write_text(f"provider,model,input,output\naws,{name},1,10\n")
        assert ct.load_prices(tmp_path / "own.csv").cost(event) == Decimal("0.04")
