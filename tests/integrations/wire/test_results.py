"""Work whose usage comes later: batches, background responses, interactions and WebSocket sessions."""

import asyncio
import contextlib
import json
import threading
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.billing import bill, billed, spend, use_acme_prices
from tests.support.clients import acme_client
from tests.support.providers import Reply, chat_body, messages_body

BIG = Reply(input=100_000, output=10_000)
USAGE = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}


def lines(*results):
    return Reply(
        body="\n".join(map(json.dumps, results)).encode(), headers={"Content-Type": "application/binary"}
    )


def openai_results():
    bodies = [{**chat_body(BIG, "gpt-4.1", number), "service_tier": "default"} for number in (1, 2)]
    done = [
        {"id": f"batch_req_{n}", "custom_id": f"{n}", "response": {"status_code": 200, "body": body}}
        for n, body in enumerate(bodies)
    ]
    return lines(
        *done, {"id": "batch_req_9", "custom_id": "9", "response": None, "error": {"code": "expired"}}
    )


def test_a_batch_is_billed_once_to_its_creator_at_the_batch_rate(mock):
    ct.configure()
    client = acme_client("openai", mock, provider="openai")
    batch = {"id": "batch_1", "object": "batch", "status": "validating"}
    finished = {**batch, "status": "completed", "output_file_id": "file-out", "usage": USAGE}
    mock.script(
        Reply(body=batch),
        Reply(body=finished),
        *[openai_results()] * 3,
        lines({"custom_id": "1", "url": "/"}),
    )
    with ct.usage_context(tenant_id="north"):
        client.batches.create(
            input_file_id="file-in", endpoint="/v1/chat/completions", completion_window="24h"
        )
    with ct.usage_context(tenant_id="south"):
        client.batches.retrieve("batch_1")
        assert client.files.content("file-out").text.count("custom_id") == 3
        client.files.content("file-out")
    ct.configure()  # as a later process, which remembers nothing
    with client.files.with_streaming_response.content("file-out") as response:
        list(response.iter_bytes(100))
    client.files.content("file-in")
    assert bill("tenant_id") == {"north": spend(2, 200_000, 20_000, "0.28")}


def test_anthropics_batch_results_are_billed_once(mock, seen):
    client, url = (
        acme_client("anthropic", mock, provider="anthropic"),
        f"{mock.url}/v1/messages/batches/b/results",
    )
    message = messages_body(BIG, "claude-haiku-4-5")
    results = lines(
        {"custom_id": "a", "result": {"type": "succeeded", "message": message}},
        {"custom_id": "b", "result": {"type": "expired"}},
    )
    mock.script(*[Reply(body={"id": "b", "results_url": url}), results] * 2)
    for _ in range(2):
        assert len(list(client.messages.batches.results("b"))) == 2
    assert (billed(seen), ct.cost_of(seen.usage[0])) == ([(100_000, 10_000)], Decimal("0.075"))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_geminis_batch_results_are_billed_once_inline_or_in_a_file(mock, seen, asynchronous):
    def result(name):
        usage = {"promptTokenCount": 1000, "candidatesTokenCount": 100}
        return {"key": name, "response": {"modelVersion": "gemini-2.5-flash", "usageMetadata": usage}}

    output = {"inlinedResponses": {"inlinedResponses": [result("a"), result("b")]}}
    job = {"name": "batches/1", "metadata": {"state": "BATCH_STATE_SUCCEEDED", "output": output}}
    mock.script(*[Reply(body=job), lines(result("c"))] * 2)
    client = acme_client("gemini", mock, provider="google")

    async def fetch():
        await client.aio.batches.get(name="batches/1")
        await client.aio.files.download(file="files/out")

    if asynchronous:
        asyncio.run(fetch())
    else:
        client.batches.get(name="batches/1"), client.files.download(file="files/out")
    client.batches.get(name="batches/1"), client.files.download(file="files/out")
    assert billed(seen) == [(1000, 100)] * 3 and {event.service_tier for event in seen.usage} == {"batch"}


def test_a_background_response_is_a_gap_until_it_is_fetched(mock):
    use_acme_prices()
    client = acme_client("openai", mock)
    queued = {"id": "resp_b", "object": "response", "model": "acme-1", "background": True, "status": "queued"}
    done = Reply(body={**queued, "status": "completed", "usage": USAGE})
    ordinary = Reply(body={**done.body, "id": "resp_o", "background": False})
    mock.script(Reply(body=queued), Reply(body=queued), done, done, ordinary)
    with ct.usage_context(tenant_id="north"):
        client.responses.create(model="acme-1", input="?", background=True)
    client.responses.retrieve("resp_b")
    assert bill("tenant_id") == {"north": spend(1, 0, 0, "0", incomplete=1)}
    for name in ("resp_b", "resp_b", "resp_o"):
        client.responses.retrieve(name)
    assert bill("tenant_id") == {"north": spend(1, 1000, 100, "0.003")}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("asynchronous", [False, True])
def test_geminis_interactions_and_caches_are_billed(mock, seen, asynchronous):
    usage = {"total_input_tokens": 1000, "total_output_tokens": 100, "total_tokens": 1100}
    interaction = {"id": "i1", "model": "acme-1", "status": "completed", "usage": usage}
    cache = {"name": "cachedContents/1", "model": "models/acme-1", "usageMetadata": {"totalTokenCount": 5000}}
    cache.update(createTime="2027-01-04T10:00:00Z", expireTime="2027-01-04T11:00:00Z")
    mock.script(Reply(body=interaction), Reply(body=cache))
    client = acme_client("gemini", mock)
    if asynchronous:
        asyncio.run(client.aio.interactions.create(model="acme-1", input="?"))
    else:
        client.interactions.create(model="acme-1", input="?")
    client.caches.create(model="acme-1", config={"contents": "?"})
    assert billed(seen)[0] == (1000, 100)
    assert [count for _, count in seen.usage[1].unknown_counts] == [5000] and ct.cost_of(
        seen.usage[1]
    ) is None
    assert [(event.provider, event.operation) for event in seen.usage] == [
        ("acme", "chat"),
        ("acme", "cache"),
    ]


@contextlib.contextmanager
def socket_server(answer):
    """``answer(event, number)`` gives the events to send for each one received."""

    def serve(socket):
        for number, message in enumerate(socket):
            for event in answer(json.loads(message), number):
                socket.send(json.dumps(event))

    with subjects.package("websockets.sync.server").serve(serve, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.socket.getsockname()[1]}"


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("api", "ending"), [("realtime", "response.done"), ("responses", "response.completed")]
)
def test_each_response_on_a_socket_is_billed_to_whoever_asked(seen, api, ending, asynchronous):
    def answer(event, number):
        response = {"id": f"resp_{number}", "status": "completed"}
        yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
        yield {"type": "response.output_text.delta", "delta": "Hello"}
        yield {"type": ending, "response": {**response, "usage": USAGE}}

    async def result(value):
        return await value if asynchronous else value

    async def talk(address):
        openai = subjects.package("openai")
        http = (openai.DefaultAsyncHttpxClient if asynchronous else openai.DefaultHttpxClient)(verify=False)
        client = (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(
            api_key="test",
            base_url=f"http://{address}",
            websocket_base_url=f"ws://{address}",
            http_client=http,
        )
        model = {"model": "acme-1"}
        resource = getattr(ct.instrument(client, provider="acme"), api)
        connection = await result(resource.connect(**model if api == "realtime" else {}).enter())
        for tenant, events in (("north", 3), ("south", 3), ("west", 1)):
            with ct.usage_context(tenant_id=tenant):
                await result(
                    connection.send({"type": "response.create", **(model if api != "realtime" else {})})
                )
            for _ in range(events):
                await result(connection.recv())
        await result(connection.close())

    with socket_server(answer) as address:
        asyncio.run(talk(address))
    rows = [(event.context["tenant_id"], ct.cost_of(event)) for event in seen.usage]
    assert rows == [("north", Decimal("0.003")), ("south", Decimal("0.003"))]
    assert [(event.context["tenant_id"], event.incomplete) for event in seen.incomplete] == [
        ("west", "abandoned")
    ]


@pytest.mark.parametrize(
    ("path", "rows"), [("/v1/realtime?model=acme-1", 1), ("/v1/responses", 1), ("/realtime", 0)]
)
def test_a_socket_that_is_opened_with_no_sdk_is_billed_and_an_sdk_s_only_once(seen, path, rows):
    def answer(event, number):
        yield {"type": "response.done", "response": {"id": "resp_1", "usage": USAGE}}

    async def talk(address):
        async with subjects.package("websockets.asyncio.client").connect(f"ws://{address}{path}") as socket:
            await socket.send(json.dumps(asking))
            await socket.recv()

    asking = {"type": "response.create", "model": "acme-1"}
    ct.instrument(only=["openai", "websockets"])
    try:
        with socket_server(answer) as address, ct.usage_context(tenant_id="north"):
            asyncio.run(talk(address))
            client = subjects.package("openai").OpenAI(api_key="test", websocket_base_url=f"ws://{address}")
            with ct.instrument(client, provider="acme").responses.connect() as connection:
                connection.send(asking)
                connection.recv()
    finally:
        ct.uninstrument()
    assert [event.provider for event in seen.usage] == ["127.0.0.1"] * rows + ["acme"]
    assert {event.context["tenant_id"] for event in seen.usage} == {"north"} and not seen.incomplete


def test_each_turn_of_a_gemini_live_session_is_billed(seen, monkeypatch):
    genai = subjects.package("google.genai")
    connect = genai.live.ws_connect  # The SDK insists on TLS, which the mock does not have.
    monkeypatch.setattr(genai.live, "ws_connect", lambda uri, **_: connect(uri.replace("wss:", "ws:")))

    def answer(event, number):
        if "setup" in event:
            return [{"setupComplete": {}}]
        usage = {"promptTokenCount": 1000, "responseTokenCount": 100, "totalTokenCount": 1100}
        words = {"serverContent": {"modelTurn": {"parts": [{"text": "Hello"}]}}}
        return [words, words, {"serverContent": {"turnComplete": True}, "usageMetadata": usage}]

    async def talk(address):
        client = ct.instrument(genai.Client(api_key="test", http_options={"base_url": f"http://{address}"}))
        async with client.aio.live.connect(model="acme-1") as session:
            for _ in range(2):
                await session.send_client_content(turns={"parts": [{"text": "?"}]})
                assert len([message async for message in session.receive()]) == 3

    with socket_server(answer) as address:
        asyncio.run(talk(address))
    assert billed(seen) == [(1000, 100)] * 2 and seen.usage[0].model == "acme-1"


def test_a_socket_with_several_lanes_bills_each_response_to_whoever_asked(seen):
    def answer(event, number):
        for lane, count in (("b", 2), ("a", 1)) if number else ():
            response = {"id": f"resp_{lane}", "usage": {"input_tokens": count, "output_tokens": 1}}
            yield {"type": "response.completed", "stream_id": lane, "response": response}

    with socket_server(answer) as address, socket_client(address).responses.connect() as connection:
        for lane in "ab":
            with ct.usage_context(tenant_id=lane):
                connection.send({"type": "response.create", "model": "acme-1", "stream_id": lane})
        connection.recv(), connection.recv()
    assert {event.context["tenant_id"]: event.tokens.input for event in seen.usage} == {"a": 1, "b": 2}


@pytest.mark.parametrize("error", [{"code": "input_audio_buffer_commit_empty"}, {"event_id": "another"}])
def test_an_error_about_another_event_leaves_a_response_with_its_tenant(seen, error):
    def answer(event, number):
        yield {"type": "session.updated", "session": {"audio": None}}
        yield {"type": "error", "error": error}
        yield {"type": "response.done", "response": {"id": "resp_1", "usage": USAGE}}

    with socket_server(answer) as address, socket_client(address).realtime.connect(model="acme-1") as socket:
        with ct.usage_context(tenant_id="north"):
            socket.send({"type": "response.create"})
        socket.recv(), socket.recv(), socket.recv()
    assert [event.context.get("tenant_id") for event in seen.usage] == ["north"]


def socket_client(address):
    openai = subjects.package("openai")
    http = openai.DefaultHttpxClient(verify=False)
    urls = {"base_url": f"http://{address}", "websocket_base_url": f"ws://{address}"}
    return ct.instrument(openai.OpenAI(api_key="test", http_client=http, **urls), provider="acme")


def test_a_gemini_live_turn_has_its_searches(seen, monkeypatch):
    genai = subjects.package("google.genai")
    connect = genai.live.ws_connect
    monkeypatch.setattr(genai.live, "ws_connect", lambda uri, **_: connect(uri.replace("wss:", "ws:")))

    def answer(event, number):
        if "setup" in event:
            return [{"setupComplete": {}}]
        usage = {"promptTokenCount": 1000, "responseTokenCount": 100}
        searched = {"serverContent": {"groundingMetadata": {"webSearchQueries": ["a", "b"]}}}
        return [searched, {"serverContent": {"turnComplete": True}, "usageMetadata": usage}]

    async def talk(address):
        client = ct.instrument(genai.Client(api_key="test", http_options={"base_url": f"http://{address}"}))
        async with client.aio.live.connect(model="gemini-3.1-flash-live-preview") as session:
            await session.send_client_content(turns={"parts": [{"text": "?"}]})
            assert len([message async for message in session.receive()]) == 2

    with socket_server(answer) as address:
        asyncio.run(talk(address))
    assert [event.tokens.web_searches for event in seen.usage] == [2]


def test_work_that_is_found_in_a_list_is_billed_to_its_creator(mock, seen):
    client = acme_client("openai", mock, provider="openai")
    batch = {"id": "batch_listed", "object": "batch"}
    video = {"id": "video_listed", "object": "video", "model": "sora-2", "status": "queued", "seconds": "4"}
    done = {**video, "status": "completed"}
    mock.script(
        Reply(body=batch),
        Reply(body=video),
        Reply(body={"data": [{**batch, "output_file_id": "file-listed"}]}),
        Reply(body={"data": [done, {**done, "id": "video_of_last_year"}]}),
        openai_results(),
    )
    with ct.usage_context(tenant_id="north"):
        client.batches.create(input_file_id="f", endpoint="/v1/chat/completions", completion_window="24h")
        client.post("/videos", cast_to=object, body={"model": "sora-2"})
    with ct.usage_context(tenant_id="south"):
        client.batches.list()
        client.get("/videos", cast_to=object)
        client.files.content("file-listed")
    rows = [(event.context["tenant_id"], event.operation) for event in seen.usage]
    assert rows == [("north", "video"), ("north", "chat"), ("north", "chat")]


@pytest.mark.parametrize(
    "line",
    [
        {"key": "a", "value": 1},
        {"key": "a", "request": {"contents": []}},
        {"prompt": "a", "response": "b"},
        {"custom_id": "a", "response": {"status_code": 200, "body": {"id": "modr-1", "results": []}}},
    ],
)
def test_a_file_with_no_paid_results_leaves_no_row(mock, seen, line):
    mock.script(lines(line, line))
    acme_client("openai", mock).files.content("file-other")
    assert billed(seen) == []


def test_a_fetched_azure_response_has_the_model_that_served_it(mock, seen):
    body = {"id": "resp_azure", "model": "deployed", "background": True, "usage": USAGE}
    mock.script(Reply(body=body, headers={"x-ms-served-model": "gpt-4.1"}))
    acme_client("openai", mock, provider="azure").responses.retrieve("resp_azure")
    assert [event.model for event in seen.usage] == ["gpt-4.1"]


@pytest.mark.parametrize("to_file", [False, True])
def test_an_async_gemini_download_is_billed_with_the_model_of_its_batch(mock, seen, tmp_path, to_file):
    subjects.package("aiohttp")
    client = acme_client("gemini", mock)
    job = {"model": "models/acme-1", "output": {"responsesFile": "files/batch-vectors"}}
    result = {"embedding": {"values": [1.0]}, "usageMetadata": {"promptTokenCount": 1000}}
    mock.script(
        Reply(body={"name": "batches/vectors", "metadata": job}), lines({"key": "a", "response": result})
    )

    async def fetch():
        await client.aio.batches.get(name="batches/vectors")
        options = {"destination": str(tmp_path / "results")} if to_file else {}
        await client.aio.files.download(file="files/batch-vectors", **options)
        await client.aio.aclose()

    asyncio.run(fetch())
    assert billed(seen) == [(1000, 0)] and seen.usage[0].model == "acme-1"


def test_a_gemini_reply_with_no_id_that_is_recorded_afterwards_is_one_row(mock, seen):
    mock.script(Reply(body={"modelVersion": "acme-1", "usageMetadata": {"promptTokenCount": 1000}}))
    client = acme_client("gemini", mock)
    reply = client.models.generate_content(model="acme-1", contents="?")
    with ct.llm_call(provider="acme", model="acme-1") as call:
        call.record(reply)
    assert billed(seen) == [(1000, 0)]


@pytest.mark.parametrize(
    "result",
    [
        {"custom_id": "a", "result": {"type": "succeeded", "message": messages_body(BIG, "acme-1")}},
        {"id": "resp_1", "status": "completed", "background": True, "usage": USAGE},
        {"id": "batch_1", "object": "batch", "status": "completed", "usage": USAGE},
    ],
)
def test_a_stored_result_is_one_row_however_often_it_is_recorded(seen, result):
    for _ in range(2):
        with ct.llm_call(provider="acme", model="acme-1") as call:
            call.record(result)
    assert len(billed(seen)) == 1


def test_the_steps_of_a_streamed_run_are_not_billed_beside_the_run(mock, seen):
    run = {"id": "run_steps", "object": "thread.run", "model": "acme-1", "status": "requires_action"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    step = {"id": "step_1", "object": "thread.run.step", "status": "completed", "usage": usage}
    done = {**run, "status": "completed", "usage": {"prompt_tokens": 300, "completion_tokens": 30}}
    client = acme_client("openai", mock)
    for events in ([run, step, run], [step, done]):
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
        mock.script(Reply(body=body, headers={"Content-Type": "text/event-stream"}))
        client.post("/threads/t/runs/run_steps/submit_tool_outputs", cast_to=bytes, body={"stream": True})
    assert [event.tokens[:2] for event in seen.usage] == [(300, 30)]
    assert {event.event_id for event in seen.incomplete} == {seen.usage[0].event_id}


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_gemini_chats_stream_belongs_to_whoever_sent_the_message(mock, seen, asynchronous):
    client = acme_client("gemini", mock)

    async def talk():
        with ct.usage_context(tenant_id="north"):
            chunks = (
                (client.aio if asynchronous else client).chats.create(model="acme-1").send_message_stream("?")
            )
            chunks = await chunks if asynchronous else chunks
        with ct.usage_context(tenant_id="south"):
            assert [chunk async for chunk in chunks] if asynchronous else list(chunks)
        await client.aio.aclose()

    asyncio.run(talk())
    assert len(billed(seen)) == 1 and seen.usage[0].context["tenant_id"] == "north"


def test_an_unread_request_to_a_provider_over_plain_http_is_a_gap(seen):
    httpx = subjects.package("httpx")
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={})))
    ct.instrument(only=["httpx"])
    try:
        for url in ("api.cohere.com/v2/rerank", "api.openai.com/v1/traces/ingest", "shop.test/v1/sessions"):
            client.post(f"https://{url}", json={})
    finally:
        ct.uninstrument()
    assert [event.endpoint for event in seen.incomplete] == ["/v2/rerank"]
