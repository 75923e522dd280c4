"""Decoded JSON as the attributes of another library's span."""

import json

from cortex_telemetry.usage.reading import genai

SEEDS = [
    b'{"gen_ai.operation.name":"chat","gen_ai.request.model":"m","gen_ai.usage.input_tokens":7,'
    b'"gen_ai.usage.cache_read.input_tokens":9,"llm.finish_reason":"stop","rpc.system":"aws-api"}',
    b'{"openinference.span.kind":"LLM","llm.invocation_parameters":"{\\"model\\":\\"m\\",\\"stream\\":true}",'
    b'"llm.token_count.prompt":9,"llm.token_count.total":12,"llm.token_count.completion_details.reasoning":3}',
    b'{"gen_ai.system":"x","llm.token_count.prompt":"4","metadata.usage_object":"{\'cached_tokens\': 2}"}',
]


def check(data: bytes):
    try:
        attributes = dict(json.loads(data))
    except (TypeError, ValueError, RecursionError):
        return
    facts = genai.facts_of(attributes)
    assert genai.role_of(facts) in (None, "call", "tool", "agent", "workflow", "retrieval")
    assert all(type(value) is str for value in genai.request_of(facts)[0].values())
    tokens = genai.read_usage(facts).tokens
    assert tokens is None or all(type(count) is int and count >= 0 for count in tokens[:-1])
    assert tokens is None or tokens.cache_read + tokens.cache_write <= tokens.input
