"""The SDKs' own types read the same as the JSON that they were built from."""

from cortex_telemetry.records import Tokens
from cortex_telemetry.usage.reading.replies import read_response
from tests.support.pricing import read_stream
from tests.support.subjects import package
from tests.usage.reading.test_replies import CHATS, EMBEDDINGS, STREAMS


def built(sdk, type_, value):
    """As the SDK builds a reply: without validation, and keeping unknown fields."""
    return package(f"{sdk}._models").construct_type(type_=type_, value=value)


def test_openai_bodies_with_the_fields_of_look_alikes():
    types = package("openai.types")
    for shape, (body, expected) in CHATS.items():
        if "prompt_tokens" in body.get("usage", ()):
            assert read_response(built("openai", types.chat.ChatCompletion, body)).tokens == expected, shape
    for shape in ("openai responses", "billable searches"):
        body, expected = CHATS[shape]
        assert (
            read_response(built("openai", package("openai.types.responses").Response, body)).tokens
            == expected
        )
    embedded = built("openai", types.CreateEmbeddingResponse, EMBEDDINGS["openai"])
    package("openai._models").add_request_id(embedded, "req_1")
    assert read_response(embedded)[4:6] == ("req_1", "embeddings")


def test_openai_streams():
    chunk = package("openai.types.chat").ChatCompletionChunk
    event = package("openai.types.responses").ResponseStreamEvent
    for shape, type_ in (("openai chat", chunk), ("groq", chunk), ("openai responses", event)):
        assert read_stream([built("openai", type_, each) for each in STREAMS[shape]]) == read_stream(
            STREAMS[shape]
        )


def test_anthropic():
    types = package("anthropic.types")
    for shape, type_ in (("anthropic", types.Message), ("anthropic steps", types.beta.BetaMessage)):
        body, expected = CHATS[shape]
        assert read_response(built("anthropic", type_, body)).tokens == expected
    events = [built("anthropic", types.RawMessageStreamEvent, each) for each in STREAMS["anthropic"]]
    assert read_stream(events) == read_stream(STREAMS["anthropic"])


def test_google_genai_with_its_enums_and_snake_case():
    types = package("google.genai.types")
    body, expected = CHATS["gemini"]
    body = {"modelVersion": "m", "usageMetadata": {**body["usageMetadata"], "trafficType": "ON_DEMAND_FLEX"}}
    reply = types.GenerateContentResponse.model_validate(body)
    for reading in (read_response(reply), read_response(reply.model_dump()), read_stream([reply, reply])):
        assert reading[:3] == (expected, "m", "flex")
    embedded = types.EmbedContentResponse(embeddings=[{"statistics": {"token_count": 4.0}}] * 2)
    assert (read_response(embedded).tokens, read_response(embedded).operation) == (Tokens(8), "embeddings")
