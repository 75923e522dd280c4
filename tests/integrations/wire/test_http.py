"""``ct.instrument()``: every client in the process, and plain HTTP."""

import asyncio
import gzip
import json

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.billing import billed
from tests.support.clients import MESSAGES, acme_client, ask, plain_client
from tests.support.processes import run_script
from tests.support.providers import Reply, chat_body, chat_events

WIRE = ["openai", "anthropic", "google-genai", "httpx", "requests"]
ASKING = {"model": "acme-1", "messages": MESSAGES, "stream_options": {"include_usage": True}}
PATHS = ["/v1/chat/completions", "/v1/messages", "/v1/responses"]


@pytest.mark.parametrize("sdk", ["openai", "responses", "anthropic", "gemini"])
def test_clients_made_before_and_after_are_billed_until_it_is_undone(mock, seen, sdk):
    before = plain_client(sdk, mock)
    ct.instrument(only=WIRE)
    ct.instrument(only=WIRE)
    for client, stream in ((before, False), (before, True), (acme_client(sdk, mock), True)):
        ask(sdk, client, stream)
    ct.uninstrument()
    ask(sdk, before), ask(sdk, client)
    assert billed(seen) == [(1000, 100)] * 3
    assert [event.provider for event in seen.usage] == ["127.0.0.1", "127.0.0.1", "acme"]


def test_a_client_that_was_instrumented_by_itself_stays_watched(mock, seen):
    client = acme_client("openai", mock)
    ct.instrument(only=WIRE)
    ct.uninstrument()
    ask("openai", client)
    assert billed(seen) == [(1000, 100)]


def test_a_skipped_sdk_is_not_billed_through_its_http_client(mock, seen):
    ct.instrument(only=WIRE, skip=["OpenAI", "gemini"])
    for sdk in ("openai", "anthropic", "gemini"):
        ask(sdk, plain_client(sdk, mock))
    assert [event.response_id for event in seen.usage] == ["msg_2"]


def test_mistakes_name_the_fix():
    with pytest.raises(ValueError, match="Did you mean 'anthropic'"):
        ct.instrument(only=["antropic"])
    with pytest.raises(TypeError, match="usage_context"):
        ct.instrument(context={"feature": "search"})


def test_a_library_is_hooked_when_it_is_imported_and_put_back_whole(mock, tmp_path):
    subjects.package("requests")
    script = f"""
        import importlib.util, sys
        import cortex_telemetry as ct
        finders = list(sys.meta_path)
        ct.instrument()
        assert importlib.util.find_spec("requests") and "requests" not in sys.modules
        import requests
        assert type(requests.__loader__).__name__ == "SourceFileLoader"
        with ct.testing.capture() as seen:
            requests.post("{mock.url}/v1/messages", json={{"model": "m"}})
        ct.uninstrument()
        print(len(seen.usage), hasattr(requests.Response.close, "__wrapped__"))
        print(sys.meta_path[0] is finders[0])
    """
    assert run_script(script, cwd=tmp_path).stdout.split() == ["1", "False", "True"]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("library", ["httpx", "httpx2", "requests"])
def test_plain_http_is_billed_however_the_body_is_read(mock, seen, library, path):
    http, url, streamed = subjects.package(library), mock.url + path, {**ASKING, "stream": True}
    ct.instrument(only=WIRE)
    session = http.Session() if library == "requests" else http.Client(verify=False)
    with session, ct.usage_context(tenant_id="north"):
        assert session.post(url, json=ASKING).json()["model"] == "acme-1"
        assert session.post(url, json=streamed).text.endswith("\n\n")
        if library == "requests":
            reads = [lambda got: got.iter_lines(decode_unicode=True), lambda got: got.iter_content(7)]
            blocks = (session.post(url, json=streamed, stream=True) for _ in reads)
        else:
            reads = [lambda got: got.iter_lines(), lambda got: got.iter_raw()]
            blocks = (session.stream("POST", url, json=streamed) for _ in reads)
        for block, read in zip(blocks, reads):
            with block as response:
                assert list(read(response))
    assert billed(seen) == [(1000, 100)] * 4
    assert {(event.requested_model, event.context["tenant_id"]) for event in seen.usage} == {
        ("acme-1", "north")
    }


def test_async_http_left_early_refused_or_compressed(mock, seen):
    httpx, url = subjects.package("httpx"), f"{mock.url}/v1/messages"
    ct.instrument(only=WIRE)
    packed = gzip.compress(json.dumps(chat_body(Reply(), "acme-1")).encode())
    mock.script(Reply(), Reply(status=429), Reply(body=packed, headers={"Content-Encoding": "gzip"}))

    async def main():
        async with httpx.AsyncClient(verify=False) as client:
            async with client.stream("POST", url, json={**ASKING, "stream": True}) as response:
                async for _ in response.aiter_lines():
                    break
            return [(await client.post(url, json=ASKING)).status_code for _ in range(2)]

    assert asyncio.run(main()) == [429, 200]
    assert (len(seen.usage), [event.incomplete for event in seen.incomplete]) == (1, ["abandoned"])
    assert [span.status for span in seen.spans] == ["unset", "error", "unset"]


def test_another_service_with_such_a_path_is_left_alone(mock, seen):
    ct.instrument(only=WIRE)
    subjects.package("requests").post(f"{mock.url}/v1/messages", json={"to": "+4712345678"})
    assert seen.spans == billed(seen) == []


def test_plain_http_inside_an_llm_call_counts_once(mock, seen):
    ct.instrument(only=WIRE)
    mock.reply, post = Reply(has_id=False), subjects.package("requests").post
    with ct.llm_call("acme", "acme-1") as call:
        call.record(post(mock.url + PATHS[0], json=ASKING).json())
    with ct.llm_call("acme", "acme-1") as call:
        list(
            call.stream(post(mock.url + PATHS[0], json={**ASKING, "stream": True}, stream=True).iter_lines())
        )
    assert billed(seen) == [(1000, 100)] * 2 and len(seen.spans) == 2


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("message", ["Unknown field: stream_options", "Invalid request"])
def test_asking_for_usage_cannot_fail_a_request(mock, seen, message, asynchronous):
    model = f"strict {message} {asynchronous}"
    mock.script(Reply(status=400, text=message))
    for _ in range(2):
        assert ask("openai", acme_client("openai", mock, asynchronous), True, asynchronous, model=model)
    assert ["stream_options" in request.body for request in mock.requests] == [True, False, False]
    assert [event.incomplete for event in seen.incomplete] == ["no_usage"] * 2


def test_a_request_with_data_sources_is_not_asked_for_usage(mock, seen):
    ask("openai", acme_client("openai", mock), True, extra_body={"data_sources": []})
    assert ["stream_options" in request.body for request in mock.requests] == [False]


def test_a_requests_parameters_and_finish_reason_are_on_its_span(mock, seen):
    ask(
        "openai",
        acme_client("openai", mock),
        True,
        temperature=0.5,
        max_completion_tokens=9,
        stop="x",
        top_p=1,
    )
    attributes = seen.span("llm_call").attributes
    assert repr([attributes["stop_sequences"], attributes["top_p"]]) == "[['x'], 1.0]"
    assert [attributes[name] for name in ("temperature", "max_tokens", "finish_reasons")] == [
        0.5,
        9,
        ["stop"],
    ]


def test_a_transport_that_answers_from_memory_hides_the_usage_chunk_too(mock, seen):
    httpx, openai = subjects.package("httpx2"), subjects.package("openai")
    mock.reply = Reply(text="word " * 100)
    with httpx.Client(verify=False) as http:
        sent = http.post(mock.url + PATHS[0], json={**ASKING, "stream": True})
    headers = {"content-type": "text/event-stream"}
    transport = httpx.MockTransport(
        lambda request: httpx.Response(200, content=sent.content, headers=headers)
    )
    client = ct.instrument(openai.OpenAI(api_key="test", http_client=httpx.Client(transport=transport)))
    assert all(chunk.choices for chunk in ask("openai", client, True)) and billed(seen) == [(1000, 100)]


@pytest.mark.parametrize("choices", [{}, {"choices": None}])
def test_the_usage_chunk_is_hidden_however_a_gateway_spells_it(mock, seen, choices):
    *events, last, done = chat_events(Reply(), "acme-1")
    mock.script(Reply(body=([*events, {"usage": last["usage"], **choices}, done],)))
    assert len(ask("openai", acme_client("openai", mock), True)) == len(events)
    assert billed(seen) == [(1000, 100)]


def answering(body):
    httpx = subjects.package("httpx2")
    return httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(200, json=body)))


def test_a_request_to_another_host_has_that_hosts_prices(seen):
    client = subjects.package("openai").OpenAI(api_key="test", http_client=answering(chat_body(Reply(), "m")))
    ct.instrument(client).post("https://api.groq.com/openai/v1/chat/completions", cast_to=object, body=ASKING)
    assert [event.provider for event in seen.usage] == ["groq"]


def test_batch_results_over_plain_http_are_billed_only_from_a_provider(seen):
    ct.instrument(only=WIRE)
    client = answering({"custom_id": "1", "response": {"status_code": 200, "body": chat_body(Reply(), "m")}})
    for host in ("files.example", "api.openai.com", "api.openai.com"):
        client.get(f"https://{host}/v1/files/out/content")
    assert [(event.provider, event.service_tier) for event in seen.usage] == [("openai", "batch")]


def test_a_background_response_that_is_polled_and_recorded_counts_once(mock, seen):
    queued = {"id": "resp_r", "object": "response", "model": "acme-1", "background": True, "status": "queued"}
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    mock.script(Reply(body=queued), Reply(body={**queued, "status": "completed", "usage": usage}))
    responses = acme_client("openai", mock).responses
    with ct.llm_call("acme", "acme-1") as call:
        call.record(responses.retrieve(responses.create(model="acme-1", input="?", background=True).id))
    assert billed(seen) == [(1000, 100)]


@pytest.mark.parametrize(
    "url",
    [
        "api.cloudflare.com/client/v4/accounts/a/ai/run/@cf/meta/llama-3.1-8b-instruct",
        "bedrock-runtime.us-east-1.amazonaws.com/guardrail/g/version/1/apply",
        "bedrock-agent-runtime.us-east-1.amazonaws.com/rerank",
        "acme.services.ai.azure.com/providers/cohere/v2/rerank",
        "acme.services.ai.azure.com/providers/mistral/azure/ocr",
    ],
)
def test_a_paid_request_to_a_cloud_is_a_gap(seen, url):
    ct.instrument(only=WIRE)
    answering({}).post(f"https://{url}", json={})
    assert [event.incomplete for event in seen.incomplete] == ["unknown_request"]
