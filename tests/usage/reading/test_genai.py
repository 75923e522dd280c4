"""Usage in the attributes of each library's spans."""

import pytest

from cortex_telemetry.records import Tokens
from cortex_telemetry.usage.reading.genai import facts_of, read_usage, request_of, role_of

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
BOTOCORE = {**CHAT, "rpc.system": "aws-api", "rpc.method": "Converse"}
LITELLM = "metadata.usage_object"


def read_span(attributes):
    return read_usage(facts_of(attributes))


def usage(prefix="gen_ai.usage.", **counts):
    return {prefix + name.replace("__", "."): count for name, count in counts.items()}


TOTALS = usage(input_tokens=700, output_tokens=100)


@pytest.mark.parametrize(
    ("attributes", "tokens"),
    [
        (usage(prompt_tokens=7, completion_tokens=2), Tokens(7, 2)),
        (
            usage("llm.token_count.", prompt=10, completion=5, prompt_details__cache_read=9),
            Tokens(10, 5, cache_read=9),
        ),
        (
            usage("llm.token_count.", prompt=10, completion=5, completion_details__audio=4),
            Tokens(10, 5, output_audio=4),
        ),
        ({**TOTALS, **usage(reasoning_tokens=30)}, Tokens(700, 100, reasoning=30)),
        ({**TOTALS, **usage(cache_creation__input_tokens=50)}, Tokens(700, 100, cache_write=50)),
        (
            {**TOTALS, **usage(audio__input_tokens=600, image__output_tokens=90)},
            Tokens(700, 100, input_audio=600, output_image=90),
        ),
        ({**TOTALS, **usage(details__input_audio_tokens=600)}, Tokens(700, 100, input_audio=600)),
        ({**TOTALS, **usage(cache_read__input_tokens=400)}, Tokens(700, 100, 400)),
        # Totals that leave out a part.
        ({**BOTOCORE, **TOTALS, **usage(cache_read__input_tokens=400)}, Tokens(1100, 100, 400)),
        ({**TOTALS, **usage(cache_read__input_tokens=900)}, Tokens(1600, 100, 900)),
        ({**TOTALS, **usage(cache_read__input_tokens=400, total_tokens=1200)}, Tokens(1100, 100, 400)),
        ({**TOTALS, **usage(reasoning_tokens=30, total_tokens=830)}, Tokens(700, 130, reasoning=30)),
        ({**TOTALS, LITELLM: "{'prompt_tokens_details': {'cached_tokens': 600}}"}, Tokens(700, 100, 600)),
        # No counts at all is better than wrong ones.
        (usage(input_tokens="many", output_tokens=5), None),
        (usage(total_tokens=5), None),
        ({**TOTALS, LITELLM: "{'prompt_tokens_details': None}", "llm.is_streaming": "True"}, None),
        ({**BOTOCORE, **TOTALS, "rpc.method": "InvokeModel", "gen_ai.request.model": "mistral.large"}, None),
    ],
)
def test_counts_are_read_under_every_name(attributes, tokens):
    assert read_span({**CHAT, **attributes}).tokens == tokens


@pytest.mark.parametrize(
    ("attributes", "truncated"),
    [
        (usage(input_tokens=7), True),
        (usage(output_tokens=7), True),
        ({**usage(input_tokens=7), "gen_ai.response.finish_reasons": ["stop"]}, False),
        ({**usage(input_tokens=7), "gen_ai.operation.name": "embeddings"}, False),
    ],
)
def test_a_chat_with_only_one_total_is_truncated(attributes, truncated):
    assert read_span({**CHAT, **attributes}).truncated is truncated


@pytest.mark.parametrize(
    ("attributes", "role"),
    [
        ({"openinference.span.kind": "LLM"}, "call"),
        ({"openinference.span.kind": "CHAIN"}, "workflow"),
        ({"llm.request.type": "embedding"}, "call"),
        ({"traceloop.span.kind": "tool"}, "tool"),
        ({**CHAT, **TOTALS, "gen_ai.operation.name": "invoke_agent"}, "agent"),
        ({**CHAT, **TOTALS, "gen_ai.operation.name": "of_tomorrow"}, "call"),
        ({**CHAT, "gen_ai.operation.name": "count_tokens"}, None),
        ({"gen_ai.system": "openai", "gen_ai.request.model": "m"}, "call"),
        ({"gen_ai.request.model": "m", **TOTALS, "agent_name": "a"}, None),
        ({"gen_ai.operation.name": ["chat"]}, None),
    ],
)
def test_a_spans_role_is_read_in_every_convention(attributes, role):
    assert role_of(facts_of(attributes)) == role


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        (
            '{"model": "m", "stream": true, "service_tier": "flex"}',
            ({"model": "m", "service_tier": "flex"}, True),
        ),
        *((bad, ({}, False)) for bad in ('{"model": "cut', "[]", 7, '{"model": 7}')),
    ],
)
def test_openinference_describes_the_request_in_json(parameters, expected):
    assert request_of(facts_of({"llm.invocation_parameters": parameters})) == expected


@pytest.mark.parametrize("prefix", ["lc_run--", "run-", "chatcmpl-"])
def test_an_id_that_a_framework_made_up_is_left_out(prefix):
    made_up, real = f"{prefix}01a2e2b2-50fe-7100-a31f-61fd6abdbcc9", f"{prefix}B9MHDbslfkBeAs8l4bebGdFOJ6PeG"
    assert [read_span({"gen_ai.response.id": each}).response_id for each in (made_up, real)] == [None, real]
