"""OpenTelemetry's GenAI names, as export adds them to our records."""

import json
from datetime import datetime, timezone

import pytest

from cortex_telemetry.otlp import conventions
from cortex_telemetry.records import Score, SpanRecord, Tokens, UsageEvent
from cortex_telemetry.usage.reading.genai import facts_of, read_usage


def on_the_wire(name, attributes):
    written = conventions.span_attributes(SpanRecord(name, "0a" * 16, "0b" * 8, None, 1, 2, attributes))
    return {key: value for key, value in written.items() if value is not None}


@pytest.mark.parametrize(
    ("name", "own", "added"),
    [
        (
            "llm_call",
            {"provider": "mistral", "model": "m", "tokens_in": 3, "time_to_first_token_ms": 250},
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "mistral_ai",
                "gen_ai.request.model": "m",
                "gen_ai.usage.input_tokens": 3,
                "gen_ai.response.time_to_first_chunk": 0.25,
            },
        ),
        ("llm_call", {"operation": "embeddings"}, {"gen_ai.operation.name": "embeddings"}),
        ("llm_call", {"gen_ai.operation.name": "own", "provider": [], "time_to_first_token_ms": "x"}, {}),
        (
            "agent_turn",
            {"session_id": "s", "tokens_in": 3},
            {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "s"},
        ),
        (
            "tool_execution",
            {"tool_name": "t"},
            {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "t"},
        ),
        ("mcp_call", {"method": "tools/list"}, {"mcp.method.name": "tools/list"}),
        (
            "mcp_call",
            {"method": "tools/call"},
            {"mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool"},
        ),
        ("other", {"model": "m"}, {}),
    ],
)
def test_semantic_conventions_stand_beside_our_attributes(name, own, added):
    assert on_the_wire(name, own) == {**own, **added}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *((name, "x_ai") for name in ("x-ai", "xai", "x_ai", "xAI")),
        *((name, "aws.bedrock") for name in ("aws", "bedrock", "bedrock_converse")),
        *((name, name) for name in ("openai", "gcp.vertex_ai", "azure.ai.inference", "llm.example.com")),
        ("google", "gcp.gen_ai"),
        ("vertex", "gcp.vertex_ai"),
    ],
)
def test_providers_have_the_conventions_spelling(ours, theirs):
    assert on_the_wire("llm_call", {"provider": ours})["gen_ai.provider.name"] == theirs


def test_a_call_has_its_parameters_and_finish_reasons():
    same = {"temperature": 0.0, "top_k": 4, "seed": 1, "presence_penalty": 0.5, "stop_sequences": ["."]}
    written = on_the_wire("llm_call", {**same, "choice_count": 2, "finish_reasons": ["stop", "length"]})
    assert {name: written[f"gen_ai.request.{name}"] for name in same} == same
    assert written["gen_ai.request.choice.count"] == 2
    assert written["gen_ai.response.finish_reasons"] == ["stop", "length"]


def test_exported_usage_reads_back_as_the_same_counts():
    media = {f"{part}_{kind}": 7 for part in ("input", "cache_read", "output") for kind in ("audio", "image")}
    tokens = Tokens(1000, 100, cache_read=600, cache_write=50, reasoning=30, **media)
    event = UsageEvent("e", "chat", "x-ai", "m-1", "m", tokens, None, {}, False, datetime.now(timezone.utc))
    written = conventions.usage_attributes(event)
    assert (written["gen_ai.usage.cache_write.input_tokens"], read_usage(facts_of(written)).tokens) == (
        50,
        tokens,
    )


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.5, {"value": 0.5}), ("good", {"label": "good"}), (False, {"value": 0.0, "label": "false"})],
)
def test_a_score_is_an_evaluation_event(value, expected):
    score = Score("s", "helpful", value, 1, "0a" * 16, comment="why", context={"tenant_id": "acme"})
    assert conventions.score_attributes(score) == {
        "event.name": "gen_ai.evaluation.result",
        "score_id": "s",
        "tenant_id": "acme",
        "gen_ai.evaluation.name": "helpful",
        "gen_ai.evaluation.explanation": "why",
        **{f"gen_ai.evaluation.score.{name}": each for name, each in expected.items()},
    }


TEXT = {"type": "text", "content": "Hé"}


def test_a_captured_prompt_goes_once_and_as_typed_parts():
    call = {"id": "c", "name": "find"}
    prompt = [
        {"role": "user", "content": [{"type": "text", "text": "Hé"}]},
        {"role": "assistant", "content": [{"type": "tool_use", **call, "input": {"q": 1}}]},
        {"role": "tool", "tool_call_id": "c", "content": "found"},
    ]
    written = on_the_wire("llm_call", {"prompt": prompt})
    assert "prompt" not in written
    assert json.loads(written["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [TEXT]},
        {"role": "assistant", "parts": [{"type": "tool_call", **call, "arguments": {"q": 1}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "found"}]},
    ]


def test_a_captured_reply_has_its_finish_reason():
    written = on_the_wire("llm_call", {"completion": "Hé", "system_prompt": "Hé", "finish_reasons": ["stop"]})
    assert json.loads(written["gen_ai.system_instructions"]) == [TEXT]
    assert json.loads(written["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [TEXT], "finish_reason": "stop"}
    ]
