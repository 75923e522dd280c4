"""``instrument`` on the real SDKs, against the mock provider."""

import asyncio
import gc
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.billing import billed, use_acme_prices
from tests.support.clients import MESSAGES, PROMPT, acme_client, ask, plain_client, send
from tests.support.providers import Reply, chat_events

SDKS = ("openai", "responses", "anthropic", "gemini")
each_sdk = pytest.mark.parametrize("sdk", SDKS)
sync_and_async = pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
CHAT = {"model": "acme-1", "messages": MESSAGES}


def without_transport(reply):
    if isinstance(reply, list):
        return list(map(without_transport, reply))
    return type(reply), reply.model_dump(exclude={"sdk_http_response"})


@each_sdk
@sync_and_async
@whole_and_streamed
def test_a_call_is_billed_and_the_caller_sees_the_same(mock, seen, sdk, asynchronous, stream):
    expected = ask(sdk, plain_client(sdk, mock, asynchronous), stream, asynchronous)
    mock.requests.clear()
    client = acme_client(sdk, mock, asynchronous, context={"feature": "default", "tenant_id": "north"})
    with ct.agent_turn(session_id="s1", feature="search") as turn:
        reply = ask(sdk, client, stream, asynchronous)

    assert without_transport(reply) == without_transport(expected)
    assert billed(seen) == [(1000, 100)]
    [event], span = seen.usage, seen.span("llm_call")
    assert (event.provider, event.model, event.streamed, event.session_id) == ("acme", "acme-1", stream, "s1")
    assert event.context == {"feature": "search", "tenant_id": "north"}
    assert event.provider_request_id == "req_1"
    assert (span.parent_id, span.attributes["tenant_id"]) == (turn.span_id, "north")
    assert ("time_to_first_token_ms" in span.attributes) == stream
    assert seen.span("agent_turn").attributes["cost_usd"] == 0.003


@each_sdk
@whole_and_streamed
def test_content_is_captured_on_request(mock, seen, sdk, stream):
    use_acme_prices(backend="none", capture_content=True)
    ask(sdk, acme_client(sdk, mock), stream)
    attributes = seen.span("llm_call").attributes
    assert attributes["completion"] == mock.reply.text and PROMPT in str(attributes["prompt"])


@each_sdk
def test_only_that_client_changes_and_twice_is_once(mock, seen, sdk):
    client, other = acme_client(sdk, mock), plain_client(sdk, mock)
    assert ct.instrument(client, context={"feature": "later"}) is client
    ask(sdk, client)
    ask(sdk, other)
    assert [(event.provider, event.context["feature"]) for event in seen.usage] == [("acme", "later")]


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_copies_are_instrumented_too(mock, seen, sdk):
    client = acme_client(sdk, mock)
    ask(sdk, client.with_options(timeout=30).copy())
    ask(sdk, ct.instrument(client.copy(), context={"feature": "own"}))
    ask(sdk, client)
    ask(sdk, client.with_options(base_url=str(client.base_url).replace("127.0.0.1", "localhost")))
    assert [(event.provider, event.context.get("feature")) for event in seen.usage] == [
        ("acme", None),
        ("acme", "own"),
        ("acme", None),
        ("localhost", None),
    ]


def test_other_objects_are_refused_with_the_fix():
    with pytest.raises(TypeError, match=r"ct\.llm_call"):
        ct.instrument(object())


def test_an_unknown_host_is_not_billed_as_openai_nor_asked_for_usage(mock, seen):
    client = ct.instrument(plain_client("openai", mock))
    ask("openai", client, model="gpt-4o")
    ask("openai", client, stream=True, model="gpt-4o")

    assert [(event.provider, ct.cost_of(event)) for event in seen.usage] == [("127.0.0.1", None)]
    assert "stream_options" not in mock.requests[1].body
    assert [event.incomplete for event in seen.incomplete] == ["no_usage"]


@pytest.mark.parametrize(
    ("given", "sent", "usage_shown"),
    [
        ({}, {"include_usage": True}, False),
        ({"stream_options": {"include_usage": True}}, {"include_usage": True}, True),
        ({"extra_body": {"stream_options": {"include_usage": True}}}, {"include_usage": True}, True),
        ({"stream_options": {"include_usage": False}}, {"include_usage": False}, False),
        (
            {"stream_options": {"include_obfuscation": False}},
            {"include_obfuscation": False, "include_usage": True},
            False,
        ),
    ],
)
def test_a_known_provider_is_asked_for_stream_usage(mock, seen, given, sent, usage_shown):
    client = ct.instrument(plain_client("openai", mock), provider="openai")
    chunks = ask("openai", client, stream=True, **given)
    assert mock.requests[0].body["stream_options"] == sent
    assert any(chunk.usage for chunk in chunks) == usage_shown
    assert len(seen.usage) == sent["include_usage"]


@pytest.mark.parametrize(("version", "asked"), [("2024-06-01", False), ("2024-10-21", True)])
def test_azure_is_asked_for_stream_usage_if_its_version_allows(mock, seen, version, asked):
    client = subjects.package("openai").AzureOpenAI(
        azure_endpoint=mock.url, api_key="test", api_version=version
    )
    ask("openai", ct.instrument(client, provider="azure"), stream=True, model="gpt-4o")
    assert ("stream_options" in mock.requests[0].body) == asked
    assert [ct.cost_of(event) > 0 for event in seen.usage] == [True] * asked


@sync_and_async
def test_groqs_usage_is_found_in_the_openai_sdks_last_chunk(seen, asynchronous):
    chunk_type = subjects.package("openai.types.chat").ChatCompletionChunk
    *events, counts, _ = chat_events(Reply(), "acme-1")
    events[-1]["x_groq"] = {"usage": counts["usage"]}
    chunks = [chunk_type.construct(**event) for event in events]

    async def produce():
        for chunk in chunks:
            yield chunk

    async def consume(stream):
        return [chunk async for chunk in stream]

    with ct.llm_call("acme", "acme-1") as call:
        received = asyncio.run(consume(call.stream(produce()))) if asynchronous else list(call.stream(chunks))
    assert received == chunks and billed(seen) == [(1000, 100)]
    assert seen.span("llm_call").events[-1].attributes["chunks"] == len(chunks)


def test_embeddings_are_billed_and_other_requests_are_not(mock, seen):
    client, gemini = acme_client("openai", mock), acme_client("gemini", mock)
    client.models.list()
    assert client.embeddings.create(model="acme-1", input="a").data[0].embedding == [0.25, 0.5]
    gemini.models.embed_content(model="acme-1", contents="a")
    assert [(event.operation, event.tokens.input) for event in seen.usage] == [("embeddings", 1000)] * 2
    assert len(seen.spans) == 2


@each_sdk
@sync_and_async
@whole_and_streamed
def test_retries_show_as_events_and_in_a_metric(mock, seen, sdk, asynchronous, stream):
    mock.script(Reply(status=429), Reply(status=503))
    ask(sdk, acme_client(sdk, mock, asynchronous, retries=2), stream, asynchronous)

    span = seen.span("llm_call")
    assert [event.attributes["attempt"] for event in span.events if event.name == "retry"] == [2, 3]
    assert span.attributes["retries"] == seen.metric("llm_retries_total", model="acme-1") == 2
    assert billed(seen) == [(1000, 100)]


@each_sdk
@sync_and_async
def test_a_try_that_timed_out_is_a_gap_beside_the_retry(mock, seen, sdk, asynchronous):
    mock.script(Reply(pause=1.5))
    options = {"config": {"http_options": {"timeout": 500}}} if sdk == "gemini" else {"timeout": 0.5}
    with ct.usage_context(tenant_id="north"):
        ask(sdk, acme_client(sdk, mock, asynchronous, retries=1), False, asynchronous, **options)

    assert [event.tokens[:2] for event in seen.usage] == [(1000, 100)]
    assert [(event.incomplete, event.context["tenant_id"]) for event in seen.incomplete] == [
        ("failed", "north")
    ]


def test_images_are_billed_and_speech_with_no_counts_is_a_gap(mock, seen):
    client = acme_client("openai", mock)
    image = client.images.generate(model="acme-1", prompt=PROMPT)
    with ct.llm_call("acme", "acme-1") as call:
        call.record(image.model_dump())
    with client.audio.speech.with_streaming_response.create(
        model="acme-1", input=PROMPT, voice="alloy"
    ) as sound:
        assert "iter_bytes" not in vars(sound.http_response) and sound.read() == b'"sound"'
    assert client.audio.speech.create(model="acme-1", input=PROMPT, voice="alloy").content == b'"sound"'

    assert [(event.operation, event.tokens[:2]) for event in seen.usage] == [("image", (1000, 100))]
    assert [(event.operation, event.incomplete) for event in seen.incomplete] == [("audio", "no_usage")] * 2
    assert seen.usage[0].tokens.output_image == 100


@each_sdk
def test_a_copy_of_an_instrumented_reply_counts_once(mock, seen, sdk):
    reply = ask(sdk, acme_client(sdk, mock))
    with ct.llm_call("acme", "acme-1") as call:
        call.record(reply.model_dump())

    assert billed(seen) == [(1000, 100)]


@each_sdk
@sync_and_async
@whole_and_streamed
@pytest.mark.parametrize("status", [400, 403])
def test_a_refusal_raises_the_same_error_and_bills_nothing(mock, seen, sdk, asynchronous, stream, status):
    mock.reply = Reply(status=status, text=f"Cannot answer {PROMPT}")
    errors = []
    for client in (plain_client(sdk, mock, asynchronous), acme_client(sdk, mock, asynchronous)):
        mock.requests.clear()
        with pytest.raises(Exception, match="violet-otter") as caught, ct.span("request"):
            ask(sdk, client, stream, asynchronous)
        errors.append((caught.type, str(caught.value)))

    assert errors[0] == errors[1]
    assert billed(seen) == [] and seen.span("llm_call").status == "error"
    assert seen.metric("llm_calls_total", status="error") == seen.metric("errors_total") == 1
    assert "violet-otter" not in repr(seen.spans)


@each_sdk
def test_a_request_with_no_answer_is_a_gap(mock, seen, sdk):
    mock.reply = Reply(hang_up=True)
    with pytest.raises(Exception, match=r"(?i)connect"):
        ask(sdk, acme_client(sdk, mock))
    assert [event.incomplete for event in seen.incomplete] == ["failed"]


@each_sdk
@sync_and_async
def test_an_error_in_mid_stream_is_a_gap(mock, seen, sdk, asynchronous):
    mock.reply = Reply(error_after=2, text="a violet-otter was here")
    with pytest.raises(Exception, match="violet-otter"):
        ask(sdk, acme_client(sdk, mock, asynchronous), True, asynchronous)
    assert (seen.usage, [event.incomplete for event in seen.incomplete]) == ([], ["stream_error"])
    assert seen.span("llm_call").status == "error" and "violet-otter" not in repr(seen.spans)


HELPERS = {
    "openai": (lambda client: client.chat.completions.stream(**CHAT), "get_final_completion"),
    "responses": (lambda client: client.responses.stream(model="acme-1", input=PROMPT), "get_final_response"),
    "anthropic": (lambda client: client.messages.stream(max_tokens=9, **CHAT), "get_final_message"),
}


@pytest.mark.parametrize("sdk", HELPERS)
def test_stream_helpers_read_to_the_end_or_left(mock, seen, sdk):
    helper, final = HELPERS[sdk]

    async def use_async():
        client = acme_client(sdk, mock, asynchronous=True)
        async with helper(client) as stream:
            await getattr(stream, final)()
        async with helper(client) as stream:
            await stream.__anext__()
        assert len(seen.spans) == 4

    client = acme_client(sdk, mock)
    with helper(client) as stream:
        assert getattr(stream, final)().model == "acme-1"
    with helper(client) as stream:
        next(stream)
    assert len(seen.spans) == 2
    asyncio.run(use_async())
    assert [event.tokens[:2] for event in seen.usage] == [(1000, 100)] * 2
    assert [event.incomplete for event in seen.incomplete] == ["abandoned"] * 2


@pytest.mark.parametrize("sdk", ["responses", "anthropic"])
def test_a_helper_given_to_call_stream_is_billed_however_it_is_read(mock, seen, sdk):
    helper, final = HELPERS[sdk]

    async def use_async():
        client = plain_client(sdk, mock, asynchronous=True)
        async with ct.llm_call("acme", "acme-1") as call, call.stream(helper(client)) as stream:
            await getattr(stream, final)()

    client = plain_client(sdk, mock)
    with ct.llm_call("acme", "acme-1") as call, call.stream(helper(client)) as stream:
        getattr(stream, final)()
    with helper(client) as entered, ct.llm_call("acme", "acme-1") as call, call.stream(entered) as stream:
        events = list(stream)
    assert seen.spans[-1].events[-1].attributes["chunks"] == len(events)
    asyncio.run(use_async())
    assert billed(seen) == [(1000, 100)] * 3


@pytest.mark.parametrize("sdk", HELPERS)
def test_parse_is_billed_even_when_the_reply_does_not_fit(mock, seen, sdk):
    pydantic = subjects.package("pydantic")

    class Animal(pydantic.BaseModel):
        legs: int

    client = acme_client(sdk, mock)
    parse = {
        "openai": lambda: (
            client.chat.completions.parse(response_format=Animal, **CHAT).choices[0].message.parsed
        ),
        "responses": lambda: (
            client.responses.parse(model="acme-1", input="?", text_format=Animal).output_parsed
        ),
        "anthropic": lambda: client.messages.parse(max_tokens=9, output_format=Animal, **CHAT).parsed_output,
    }[sdk]
    mock.script(Reply(text='{"legs": 4}'), Reply(text='{"legs": "violet-otter"}'))
    assert parse() == Animal(legs=4)
    with pytest.raises(pydantic.ValidationError):
        parse()
    assert billed(seen) == [(1000, 100)] * 2 and "violet-otter" not in repr(seen.spans)


def resource(sdk, client):
    return (
        (client.messages, {"max_tokens": 9, **CHAT})
        if sdk == "anthropic"
        else (client.chat.completions, CHAT)
    )


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_raw_and_streaming_responses_are_billed_however_they_are_read(mock, seen, sdk):
    def read_every_way(client):
        mock.requests.clear()
        api, arguments = resource(sdk, client)
        got = [api.with_raw_response.create(**arguments).headers["request-id"]]
        got.append(api.with_raw_response.create(**arguments).parse())
        got.append(list(api.with_raw_response.create(stream=True, **arguments).parse()))
        for stream, read in [
            (False, lambda response: response.parse()),
            (False, lambda response: response.json()),
            (True, lambda response: list(response.parse())),
            (True, lambda response: list(response.iter_lines())),
            (True, lambda response: b"".join(response.iter_bytes(7))),
        ]:
            with api.with_streaming_response.create(stream=stream, **arguments) as response:
                got.append(read(response))
        return got

    assert read_every_way(acme_client(sdk, mock)) == read_every_way(plain_client(sdk, mock))
    assert billed(seen) == [(1000, 100)] * 8
    assert [event.provider_request_id for event in seen.usage] == [f"req_{number}" for number in range(1, 9)]
    assert [event.streamed for event in seen.usage] == [False, False, True, False, False, True, True, True]


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_async_streaming_responses_and_one_that_is_never_read(mock, seen, sdk):
    async def main():
        api, arguments = resource(sdk, acme_client(sdk, mock, asynchronous=True))
        await api.with_raw_response.create(**arguments)
        async with api.with_streaming_response.create(**arguments) as response:
            assert (await response.parse()).model == "acme-1"
        async with api.with_streaming_response.create(stream=True, **arguments) as response:
            assert [chunk async for chunk in await response.parse()]
        async with api.with_streaming_response.create(stream=True, **arguments) as response:
            assert '"choices": []' not in "".join([line async for line in response.iter_lines()])
        async with api.with_streaming_response.create(stream=True, **arguments):
            pass

    asyncio.run(main())
    assert [event.tokens[:2] for event in seen.usage] == [(1000, 100)] * 4
    assert [event.incomplete for event in seen.incomplete] == ["abandoned"]


def test_a_raw_stream_that_is_dropped_unread_is_a_gap(mock, seen):
    acme_client("openai", mock).chat.completions.with_raw_response.create(stream=True, **CHAT)
    gc.collect()
    assert [event.incomplete for event in seen.incomplete] == ["abandoned"]


@each_sdk
@whole_and_streamed
def test_a_call_seen_by_instrument_and_llm_call_counts_once(mock, seen, sdk, stream):
    client = acme_client(sdk, mock, provider=None)
    with ct.llm_call("acme", "acme-1", context={"feature": "draft"}) as call:
        reply = send(sdk, client, stream)
        reply = call.stream(reply) if stream else call.record(reply)
    if stream:
        list(reply)

    assert billed(seen) == [(1000, 100)]
    assert (seen.usage[0].provider, seen.usage[0].context) == ("acme", {"feature": "draft"})
    assert seen.span("llm_call").span_id == seen.usage[0].span_id == call.span_id


@each_sdk
def test_an_async_stream_seen_twice_counts_once(mock, seen, sdk):
    async def main():
        async with ct.llm_call("acme", "acme-1") as call:
            reply = await send(sdk, acme_client(sdk, mock, True), True, True)
            return [chunk async for chunk in call.stream(reply)]

    assert asyncio.run(main())
    assert billed(seen) == [(1000, 100)] and len(seen.spans) == 1


def test_a_helper_entered_through_the_call_counts_once(mock, seen):
    client = acme_client("anthropic", mock)
    with (
        ct.llm_call("acme", "acme-1") as call,
        call.stream(client.messages.stream(max_tokens=9, **CHAT)) as s,
    ):
        assert "".join(s.text_stream) == mock.reply.text
    assert billed(seen) == [(1000, 100)] and len(seen.spans) == 1


@whole_and_streamed
def test_a_second_request_in_one_llm_call_is_a_call_of_its_own(mock, seen, stream):
    client = acme_client("openai", mock)
    mock.script(Reply(input=1), Reply(input=2))
    with ct.llm_call("acme", "acme-1", context={"feature": "draft"}) as call:
        for _ in range(2):
            reply = send("openai", client, stream)
            list(call.stream(reply)) if stream else call.record(reply.model_dump())

    assert sorted(billed(seen)) == [(1, 100), (2, 100)]
    assert [span.parent_id for span in seen.spans] == [call.span_id, None]
    assert {event.context["feature"] for event in seen.usage} == {"draft"}


@each_sdk
@sync_and_async
def test_a_stream_made_before_its_llm_call_or_second_in_it_counts_once(mock, seen, sdk, asynchronous):
    client = acme_client(sdk, mock, asynchronous)

    async def request():
        stream = send(sdk, client, True, asynchronous)
        return await stream if asynchronous else stream

    async def read(stream):
        return [chunk async for chunk in stream] if asynchronous else list(stream)

    async def main():
        first = await request()
        with ct.llm_call("acme", "acme-1") as call:
            await read(call.stream(first))
            await read(call.stream(await request()))

    asyncio.run(main())
    assert billed(seen) == [(1000, 100)] * 2


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@pytest.mark.parametrize("make_client", [plain_client, acme_client])
def test_a_raw_response_given_to_record_counts_once(mock, seen, sdk, make_client):
    client = make_client(sdk, mock).with_raw_response
    for reply in (send(sdk, client), send(sdk, client).http_response):
        with ct.llm_call("acme", "acme-1") as call:
            call.record(reply)
    assert billed(seen) == [(1000, 100)] * 2
    assert [event.provider_request_id for event in seen.usage] == ["req_1", "req_2"]


def test_a_request_after_a_record_does_not_replace_its_bill(mock, seen):
    with ct.llm_call("acme", "acme-1") as call:
        call.record_usage(input=7, output=1)
        ask("openai", acme_client("openai", mock))
    assert billed(seen) == [(1000, 100), (7, 1)]


def test_a_reply_from_another_thread_counts_once(mock, seen):
    client = acme_client("openai", mock)
    with ct.llm_call("acme", "acme-1") as call, ThreadPoolExecutor(1) as pool:
        call.record(pool.submit(ask, "openai", client).result())
    assert billed(seen) == [(1000, 100)]


@pytest.mark.parametrize("model", ["acme-1", None])
def test_an_embedding_on_the_way_does_not_take_the_chats_span(mock, seen, model):
    client = acme_client("openai", mock)
    with ct.llm_call("acme", model) as call:
        client.embeddings.create(model="acme-embed", input="a")
        ask("openai", client)
    assert [(event.requested_model, event.span_id == call.span_id) for event in seen.usage] == [
        ("acme-embed", False),
        ("acme-1", True),
    ]


def test_each_request_of_geminis_function_calling_is_billed(mock, seen):
    def weather(city: str) -> str:
        return "rain"

    mock.script(Reply(tool_call=("weather", {"city": "Oslo"}), input=7))
    ask("gemini", acme_client("gemini", mock), config={"tools": [weather]})
    assert billed(seen) == [(7, 100), (1000, 100)]
    assert "rain" in json.dumps(mock.requests[1].body)


@each_sdk
def test_a_stream_read_elsewhere_keeps_its_tenant(mock, seen, sdk):
    client = acme_client(sdk, mock)
    with ct.usage_context(tenant_id="north"):
        stream = send(sdk, client, stream=True)
    with ct.usage_context(tenant_id="south"):
        list(stream)
    assert [event.context for event in seen.usage] == [{"tenant_id": "north"}]
