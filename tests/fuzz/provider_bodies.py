"""Decoded JSON as a reply and as a stream, and then the event and its price."""

import json

from cortex_telemetry.records import UsageEvent
from cortex_telemetry.usage.prices.table import cost_of
from cortex_telemetry.usage.reading.replies import read_response
from tests.support.pricing import event, read_stream

SEEDS = [
    b'{"model":"gpt-4o","service_tier":"flex","usage":{"prompt_tokens":9,"completion_tokens":2,'
    b'"total_tokens":14,"prompt_tokens_details":{"cached_tokens":4,"audio_tokens":8}}}',
    b'[{"type":"message_start","message":{"usage":{"input_tokens":4}}},{"type":"message_delta","usage":'
    b'{"output_tokens":2,"iterations":[{"model":"gpt-5","input_tokens":3,"cache_read_input_tokens":1}]}}]',
    b'{"modelVersion":"m","usageMetadata":{"promptTokenCount":9,"cachedContentTokenCount":3,'
    b'"promptTokensDetails":[{"modality":"AUDIO","tokenCount":5}]}}',
    b'[{"metadata":{"usage":{"inputTokens":1,"cacheDetails":[{"ttl":"1h","inputTokens":2}]}}}]',
    b'{"meta":{"billed_units":{"input_tokens":4.0}},"done":true,"eval_count":3}',
    b'{"custom_id":"a","response":{"status_code":200,"body":{"usage":{"input_tokens":9,"total_tokens":9,'
    b'"cost":0.1,"x":{"y_tokens":[2]}},"output":[{"type":"x_call"}],"status":"completed","object":"batch"}}}',
    b'[{"type":"response.done","response":{"id":"a","usage":{"input_tokens":1}}},{"response":{"id":"b"}},'
    b'{"interaction":{"usage":{"total_input_tokens":3,"grounding_tool_count":[{"type":"a","count":1}]}}}]',
    b'{"stop_reason":"refusal","stop_details":{"category":"x"},"usage":{"input_tokens":4,"output_tokens":0}}',
]


def check(data: bytes):
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return
    for reading in (read_response(value), read_stream(value if isinstance(value, list) else [value])):
        assert all(text is None or type(text) is str for text in reading[1:6])
        if reading.tokens is not None:
            assert all(type(count) is int and count >= 0 for count in reading.tokens[:-1])
            call = event(reading.tokens, reading.model or "gpt-4o", "openai", reading.service_tier)
            call = call._replace(unknown_counts=reading.unknown_counts, charged_usd=reading.charged_usd)
            cost = cost_of(call)
            assert cost is None or cost >= 0
            assert cost_of(UsageEvent.from_dict(json.loads(json.dumps(call.to_dict())))) == cost
