"""Replies whose plain token counts would give too low a price."""

from decimal import Decimal

import pytest

import cortex_telemetry as ct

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
