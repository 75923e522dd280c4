import contextlib
import json
import random
import types

import pytest

import cortex_telemetry as ct
from cortex_telemetry.redaction.content import captured
from cortex_telemetry.redaction.literals import without_literals, without_tokens
from cortex_telemetry.redaction.messages import Reply, as_chat

PRIVATE = "violet otter"
TEMPLATE = "{} is out of stock"


def refuse(text):
    raise ValueError(f"no city called {text} is known")


def refuse_reply(text):
    raise ValueError(f"Invalid json output: {text.upper()}\nSee the manual")


def refuse_field(text):
    query = types.SimpleNamespace(city=text.title())
    raise ValueError(f"Found {len(text)} cities like {query.city} or {text[:8]} in the atlas")


def pass_on(text):
    raise RuntimeError(types.SimpleNamespace(stderr=text.upper()).stderr)


def fill_template(text):
    raise ValueError(TEMPLATE.format(text.upper()))


def rewrap(text):
    try:
        float(text)
    except ValueError as error:
        raise RuntimeError(f"gave up after {error}") from error


def time_out(text):
    raise TimeoutError("search failed: the index is busy")


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        (float, "ValueError: could not convert string to float: '...'"),
        (lambda text: float(f'it\'s "{text}"'), "ValueError: could not convert string to float: '...'"),
        (int, "ValueError: invalid literal for int() with base 10: '...'"),
        ({}.__getitem__, "KeyError: '...'"),
        (open, "FileNotFoundError: [Errno 2] No such file or directory: '...'"),
        (refuse, "ValueError: no city called ... is known"),
        (refuse_reply, "ValueError: Invalid json output: ..."),
        (refuse_field, "ValueError: Found 12 cities like ... or ... in the atlas"),
        (pass_on, "RuntimeError: ..."),
        (fill_template, "ValueError: ... is out of stock"),
        (rewrap, "RuntimeError: gave up after could not convert string to float: '...'"),
        (time_out, "TimeoutError: search failed: the index is busy"),
    ],
)
def test_an_error_in_a_tool_keeps_its_wording_and_loses_its_data_on_every_span(tool, message):
    def handle():
        with ct.span("request"), ct.tool_execution("search"), ct.span("inner"):
            tool(PRIVATE)

    with ct.testing.capture() as seen, contextlib.suppress(Exception):
        handle()
    assert [span.status_message for span in seen.spans] == [message] * 3
    assert "violet" not in repr(seen.spans).lower()


def test_an_error_outside_tools_and_model_calls_keeps_its_text():
    with ct.testing.capture() as seen, contextlib.suppress(KeyError), ct.span("job"):
        {}["port"]
    assert seen.span("job").status_message == "KeyError: 'port'"


def test_every_usual_name_for_a_tools_arguments_is_content():
    names = dict.fromkeys(("tool_input", "tool_args", "parameters", "kwargs"), PRIVATE)
    with ct.testing.capture() as seen, ct.tool_execution("search", **names):
        pass
    assert PRIVATE not in repr(seen.span("tool_execution"))


@pytest.mark.parametrize(
    ("statement", "shape"),
    [
        ("SELECT a1 FROM t2 WHERE n = 'it''s' AND b > 4.5 -- ann", "SELECT a1 FROM t2 WHERE n = ? AND b > ?"),
        (
            'SELECT "u"."id" FROM "u" WHERE "n" = "ann" AND x = $1',
            'SELECT "u"."id" FROM "u" WHERE "n" = ? AND x = $1',
        ),
        ('INSERT INTO "t" ("a") VALUES ("ann", 0xFF, %s, :b)', 'INSERT INTO "t" ("a") VALUES (?, ?, %s, :b)'),
        ("select $x$ann$x$, 'open", "select ?, ?"),
        ("UPDATE t SET a = 'x\\' ann' WHERE b = 1", "UPDATE t SET a = ? WHERE b = ?"),
        ("AUTH default hunter2", "AUTH ? ?"),
        ("SET name ann\nGET name", "SET ? ?\nGET ?"),
        ("find {'name': 'ann', 'age': 41}", "find {'name': ?, 'age': ?}"),
    ],
)
def test_a_statement_keeps_its_shape_and_loses_its_literals(statement, shape):
    assert without_literals(statement) == shape


def test_a_path_loses_its_tokens_and_keeps_its_ids():
    path = "/orders/550e8400-e29b-41d4-a716-446655440000/how-to-return-an-item-2024"
    assert without_tokens(f"{path}/{'a1B2' * 8}?q=1") == f"{path}/[masked]"


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_a_long_prompt_keeps_its_instructions_and_its_question(seed, as_text):
    ct.configure(backend="none", capture_content=True)
    generator = random.Random(seed)
    sizes = [generator.choice((1, 50, 4000, 30_000)) for _ in range(generator.choice((0, 3, 40)))]
    messages = [
        {"role": "system", "content": "Be brief. " + "rule " * generator.choice((1, 9000))},
        *({"role": "assistant", "content": 'a "b"' * size} for size in sizes),
        *[{"role": "user", "content": "hello"}] * generator.choice((0, 5000)),
        {"role": "user", "content": "page " * generator.choice((0, 50_000)) + "Why?"},
    ]
    kept = captured(json.dumps(messages) if as_text else messages)
    assert len(kept if as_text else json.dumps(kept).replace("\\", "")) <= 16_384
    chat = as_chat(kept, "user")
    assert chat[0]["parts"][0]["content"].startswith("Be brief.")
    assert chat[-1]["role"] == "user" and chat[-1]["parts"][0]["content"].endswith("Why?")


def test_no_part_of_a_credential_survives_a_cut():
    ct.configure(backend="none", capture_content=True, max_content_length=100)
    for padding in range(0, 60, 3):
        edge = "x" * padding
        kept = captured(f"{edge} sk-{'a1B2' * 8} {'y ' * 50_000} sk-{'a1B2' * 8} {edge}")
        assert len(kept) == 100 and "a1B2" not in kept


def openai_chunk(**delta):
    return {"choices": [{"index": 0, "delta": delta}]}


CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"q": 1}'}}
REPLIES = {
    "chat": [{"choices": [{"message": {"role": "assistant", "content": "Hm.", "tool_calls": [CALL]}}]}],
    "chat stream": [
        openai_chunk(content="Hm."),
        openai_chunk(
            tool_calls=[{"index": 0, "id": "c1", "function": {"name": "find", "arguments": '{"q"'}}]
        ),
        openai_chunk(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
    ],
    "responses stream": [
        {"type": "response.output_text.delta", "delta": "Hm."},
        {"type": "response.output_text.done", "text": "Hm."},
        {
            "type": "response.output_item.added",
            "item": {"type": "function_call", "call_id": "c1", "name": "find"},
        },
        {"type": "response.function_call_arguments.delta", "delta": '{"q": 1}'},
    ],
    "anthropic stream": [
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hm."}},
        {
            "type": "content_block_start",
            "content_block": {"type": "tool_use", "id": "c1", "name": "find", "input": {}},
        },
        {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": '{"q": 1}'}},
    ],
    "gemini": [
        {"candidates": [{"content": {"parts": [{"text": "Hm."}]}}]},
        {
            "candidates": [
                {"content": {"parts": [{"functionCall": {"id": "c1", "name": "find", "args": {"q": 1}}}]}}
            ]
        },
    ],
    "bedrock stream": [
        {"contentBlockDelta": {"delta": {"text": "Hm."}}},
        {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "c1", "name": "find"}}}},
        {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"q": 1}'}}}},
    ],
}
PARTS = [
    {"type": "text", "content": "Hm."},
    {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"q": 1}},
]


@pytest.mark.parametrize("name", REPLIES)
def test_a_tool_call_in_a_reply_keeps_its_name(name):
    reply = Reply()
    for chunk in REPLIES[name]:
        reply.add(chunk)
    assert reply.value() == as_chat(reply.value(), "user") == [{"role": "assistant", "parts": PARTS}]


def test_a_providers_messages_read_as_a_chat():
    messages = [
        {"role": "assistant", "content": "Hm.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "7"},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "7"}]},
    ]
    result = [{"type": "tool_call_response", "id": "c1", "response": "7"}]
    assert [message["parts"] for message in as_chat(messages, "user")] == [PARTS, result, result]
    assert as_chat("[1]", "user") == [{"role": "user", "parts": [{"type": "text", "content": "[1]"}]}]
