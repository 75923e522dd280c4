"""The SDKs' own types read the same as the JSON that they were built from."""

from cortex_telemetry.records import Tokens
from cortex_telemetry.usage.reading.replies import read_response
from tests.support.pricing import read_stream
from tests.support.subjects import package
from tests.usage.reading.test_replies import CHATS, EMBEDDINGS, STREAMS
from tests.usage.test_right_price_or_gap import INTERACTION, gemini, message, response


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


def test_batch_results_refusals_and_interactions_as_the_sdks_build_them():
    steps = [
        {"type": "message", "model": "a", "input_tokens": 9, "output_tokens": 0},
        {"type": "fallback_message", "model": "b", "input_tokens": 9, "output_tokens": 1},
    ]
    block = {
        "type": "fallback",
        "from": {"model": "a"},
        "to": {"model": "b"},
        "trigger": {"category": "cyber"},
    }
    answer = message("b", 9, 1, {"content": [block]}, iterations=steps)
    line = {"custom_id": "a", "result": {"type": "succeeded", "message": answer}}
    done = {"type": "response.done", "response": response("m", input_token_details={"audio_tokens": 4})}
    google = package("google.genai.types")
    job = {"name": "batches/1", "dest": {"inlined_responses": [{"response": gemini()}]}}
    for body, typed in (
        (
            line,
            built(
                "anthropic", package("anthropic.types.beta.messages").BetaMessageBatchIndividualResponse, line
            ),
        ),
        (done, built("openai", package("openai.types.realtime").ResponseDoneEvent, done)),
        (INTERACTION, package("google.genai.interactions").Interaction.model_validate(INTERACTION)),
        (job, google.BatchJob.model_validate(job)),
    ):
        assert read_response(body).tokens is not None
        assert read_response(typed) == read_response(body)


def test_a_langchain_message():
    usage = {
        "input_tokens": 9,
        "output_tokens": 2,
        "total_tokens": 11,
        "input_token_details": {"cache_creation": 4},
    }
    reply = package("langchain_core.messages").AIMessage(
        "a", usage_metadata=usage, response_metadata={"model_name": "m"}
    )
    assert read_response(reply)[:2] == (Tokens(9, 2, 0, 4), "m")
