"""One provider request is one row, whichever layers see it. The mock's log is the right answer."""

import contextlib
import copy
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.billing import billed
from tests.support.bridge import installed_bridge
from tests.support.clients import MESSAGES, acme_client, ask, plain_client, send
from tests.support.providers import Reply, chat_body, messages_body, messages_events

trace = subjects.package("opentelemetry.trace")
anthropic = subjects.package("anthropic")
openai = subjects.package("openai")

LAYERS = ("sdk", "llm_call", "span", "second span")
SUBSETS = [subset for size in range(1, 5) for subset in itertools.combinations(LAYERS, size)]
PLACES = ("nested", "nested in reverse", "sibling", "afterwards", "pool", "thread")
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "acme", "gen_ai.request.model": "acme-1"}


@pytest.fixture(scope="module", autouse=True)
def bridge():
    with installed_bridge():
        yield


class Answer:
    """One request's reply, read to its end, as every layer would come to know it."""

    def __init__(self, client, streamed):
        options = {"stream_options": {"include_usage": True}} if streamed else {}
        self.reply = send("openai", client, streamed, **options)
        self.chunks = list(self.reply) if streamed else None
        last = self.chunks[-1] if streamed else self.reply
        self.id, self.usage = last.id, last.usage

    def tell(self, layer, target):
        if layer != "llm_call":
            counts = {"input": self.usage.prompt_tokens, "output": self.usage.completion_tokens}
            target.set_attributes({f"gen_ai.usage.{name}_tokens": count for name, count in counts.items()})
            target.set_attributes({**CHAT, "gen_ai.response.id": self.id} if self.id else CHAT)
        elif self.chunks:
            list(target.stream(self.chunks))
        else:
            target.record(self.reply.model_dump())


def block_of(layer, is_current=True):
    if layer == "llm_call":
        return ct.llm_call("acme", "acme-1")
    tracer = trace.get_tracer(layer)
    return (tracer.start_as_current_span if is_current else tracer.start_span)("chat", attributes=CHAT)


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def make_request(layers, place, request):
    if place == "afterwards":
        answer = request()
        for layer in layers:
            with block_of(layer) as target:
                answer.tell(layer, target)
        return
    with contextlib.ExitStack() as blocks, ThreadPoolExecutor(1) as pool:
        answers = []
        for layer in reversed(layers) if place == "nested in reverse" else layers:
            target = blocks.enter_context(block_of(layer, place != "sibling"))
            blocks.callback(lambda layer=layer, target=target: answers[0].tell(layer, target))
        run = {"pool": lambda: pool.submit(request).result(), "thread": lambda: in_thread(request)}
        answers.append(run.get(place, request)())


def is_undecidable(layers, place, has_id):
    """With no id, a layer that neither encloses the request nor overlaps it could be describing another."""
    if has_id or len(layers) == 1:
        return False
    return place == "afterwards" or (place == "thread" and {"sdk", "llm_call"} <= set(layers))


@pytest.mark.parametrize("has_id", [True, False], ids=["id", "no id"])
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("place", PLACES)
def test_every_subset_of_layers_bills_each_request_once(mock, seen, place, streamed, has_id):
    clients = {True: acme_client("openai", mock), False: plain_client("openai", mock)}
    wrong = {}
    for number, layers in enumerate(SUBSETS):
        # Two requests with equal counts, so that a layer that merges too much loses one.
        mock.reply = Reply(input=100 + number, has_id=has_id)
        requests, rows = len(mock.requests), len(seen.usage)
        with ct.usage_context(tenant_id="north"):
            for _ in range(2):
                above = [layer for layer in layers if layer != "sdk"]
                make_request(above, place, lambda layers=layers: Answer(clients["sdk" in layers], streamed))
        expected, got = [(100 + number, 100)] * (len(mock.requests) - requests), billed(seen)[rows:]
        if is_undecidable(layers, place, has_id):
            got = got[: len(expected)]  # Such a request may be counted twice, but never lost.
        tenants = {event.context.get("tenant_id") for event in seen.usage[rows:]}
        # A plain thread inherits nothing.
        if got != expected or not tenants <= {"north", None if place == "thread" else "north"}:
            wrong[layers] = got, tenants
    assert wrong == {}


def test_a_server_that_repeats_one_id_is_billed_for_each_request(mock, seen):
    client = acme_client("openai", mock)
    mock.reply = Reply(body=chat_body(Reply(), "acme-1"))
    replies = [ask("openai", client).model_dump() for _ in range(100)]
    for reply in replies:
        with ct.llm_call("acme", "acme-1") as call:
            call.record(reply)
    assert billed(seen) == [(1000, 100)] * len(mock.requests)


def test_a_span_that_gets_its_attributes_after_the_call_is_the_same_request(mock, seen):
    with trace.get_tracer("late").start_as_current_span("chat") as span:
        Answer(acme_client("openai", mock), False).tell("span", span)
    assert billed(seen) == [(1000, 100)]


@pytest.mark.parametrize("has_usage", [True, False])
def test_counts_recorded_after_a_stream_belong_to_its_row(mock, seen, has_usage):
    chunks = ask("openai", acme_client("openai", mock, stream_usage=has_usage), stream=True)
    with ct.llm_call("acme", "acme-1") as call:
        call.record_usage(input=1000, output=100, response_id=chunks[0].id)
    assert [event.tokens[:2] for event in seen.usage] == [(1000, 100)]
    assert {event.event_id for event in seen.usage + seen.incomplete} == {seen.usage[0].event_id}


def test_a_copy_that_outlives_its_reply_is_the_same_request(mock, seen):
    body = ask("openai", acme_client("openai", mock)).model_dump()
    gc.collect()
    with ct.llm_call("acme", "acme-1") as call:
        call.record(body)
    assert billed(seen) == [(1000, 100)]


@pytest.mark.parametrize("inner", ["sdk", "llm_call", "span"])
def test_a_sum_around_two_requests_is_no_call(mock, seen, inner):
    mock.reply = Reply(input=100, output=0)
    client = (acme_client if inner == "sdk" else plain_client)("openai", mock)
    with ct.llm_call("acme", "acme-1") as call:
        for _ in range(2):
            make_request([inner] * (inner != "sdk"), "nested", lambda: Answer(client, False))
        call.record_usage(input=200, output=0)
    assert billed(seen) == [(100, 0)] * 2


def test_replies_with_different_ids_in_one_block_are_different_calls(mock, seen):
    watched, plain = acme_client("openai", mock), plain_client("openai", mock)
    with ct.llm_call("acme", "acme-1", context={"feature": "draft"}) as call:
        for client in (watched, plain, plain):
            body = ask("openai", client).model_dump()
            call.record(body)
            call.record(body)
    assert sorted(event.response_id for event in seen.usage) == ["chatcmpl-1", "chatcmpl-2", "chatcmpl-3"]
    assert {event.context["feature"] for event in seen.usage} == {"draft"} and seen.incomplete == []


@pytest.mark.parametrize(("status", "gaps"), [(400, []), (429, []), (500, []), (504, ["failed"])])
def test_an_error_response_given_to_record_is_no_success(mock, seen, status, gaps):
    mock.script(Reply(status=status), Reply(status=status))
    with openai.DefaultHttpxClient(verify=False) as http:
        for tries in (1, 2):
            with ct.llm_call("acme", "acme-1") as call:
                for _ in range(tries):
                    call.record(http.post(f"{mock.url}/v1/chat/completions", json={"model": "acme-1"}))
    assert [event.incomplete for event in seen.incomplete] == gaps * 2
    assert (len(seen.usage), seen.metric("llm_calls_total", status="success")) == (1, 1)
    assert seen.spans[0].status == "error"


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@pytest.mark.parametrize("lost", [Reply(status=504), Reply(hang_up=True)], ids=["504", "hang-up"])
def test_a_try_that_may_have_been_charged_is_a_gap_beside_its_retry(mock, seen, sdk, lost):
    mock.script(lost)
    ask(sdk, acme_client(sdk, mock, retries=1))
    assert (len(seen.usage), [event.incomplete for event in seen.incomplete]) == (1, ["failed"])


@pytest.mark.parametrize("make_client", [acme_client, plain_client])
def test_a_connection_that_was_refused_leaves_no_row(mock, seen, make_client):
    client = make_client("openai", mock)
    mock.__exit__()
    with pytest.raises(openai.APIConnectionError), ct.llm_call("acme", "acme-1"):
        ask("openai", client)
    assert billed(seen) == [] and seen.metric("llm_calls_total", status="error") == 1


def claude(mock, *middleware):
    http = anthropic.DefaultHttpxClient(verify=False)
    client = anthropic.Anthropic(base_url=mock.url, api_key="test", middleware=middleware, http_client=http)
    return ct.instrument(client, provider="anthropic")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_fallback_in_middleware_is_two_paid_requests(mock, seen, streamed):
    details = {"type": "refusal", "category": "bio", "fallback_credit_token": "credit"}
    stop, refused = {"stop_reason": "refusal", "stop_details": details}, Reply(input=2000, output=300)
    events = messages_events(refused, "claude-fable-5", 0)
    events[-2]["delta"] = stop
    whole = {**messages_body(refused, "claude-fable-5", 0), **stop}
    mock.script(Reply(body=(events,) if streamed else whole), Reply(input=2300, output=500))
    client = claude(mock, anthropic.BetaRefusalFallbackMiddleware([{"model": "claude-opus-4-8"}]))
    with ct.usage_context(tenant_id="north"):
        reply = client.beta.messages.create(
            model="claude-fable-5", max_tokens=9, messages=MESSAGES, stream=streamed
        )
    with ct.usage_context(tenant_id="south"):
        list(reply)
    assert len(mock.requests) == 2 and sorted(billed(seen)) == [(2000, 300), (2300, 500)]
    assert sum(map(ct.cost_of, seen.usage)) == Decimal("0.059")
    assert {(event.requested_model, event.context["tenant_id"]) for event in seen.usage} == {
        ("claude-fable-5", "north"),
        ("claude-opus-4-8", "north"),
    }


def test_a_cache_in_middleware_is_free(mock, seen):
    cache = []

    def caching(request, call_next):
        cache[:] = cache or [call_next(request)]
        return cache[0]

    client = claude(mock, caching)
    ask("anthropic", client)
    for _ in range(2):
        with ct.llm_call("anthropic", "acme-1") as call:
            call.record(ask("anthropic", client).model_dump())
    assert billed(seen) == [(1000, 100)] * len(mock.requests) == [(1000, 100)]


def test_a_shallow_copy_of_a_client_sends_its_own_key(mock, seen):
    clone = copy.copy(acme_client("openai", mock))
    clone.api_key = "other"
    ask("openai", clone)
    assert mock.requests[0].headers["authorization"] == "Bearer other" and billed(seen) == [(1000, 100)]


def test_threads_in_one_block_are_each_billed_once(mock, seen):
    client = acme_client("openai", mock)
    with ct.llm_call("acme", "acme-1") as call, ThreadPoolExecutor(8) as pool:
        for reply in pool.map(lambda _: ask("openai", client).model_dump(), range(64)):
            call.record(reply)
    assert len({event.response_id for event in seen.usage}) == len(billed(seen)) == len(mock.requests)


def test_a_block_records_replies_while_threads_start_calls_inside_it(seen):
    def answer(number):
        reply = {"id": f"reply-{number}", "usage": {"prompt_tokens": 1000 + number, "completion_tokens": 100}}
        with ct.llm_call("acme", "acme-1") as inner:
            inner.record(reply)
        return reply

    for first in range(0, 2000, 200):
        with ct.llm_call("acme", "acme-1") as call, ThreadPoolExecutor(4) as pool:
            for reply in pool.map(answer, range(first, first + 200)):
                call.record(reply)
    assert sorted(billed(seen)) == [(1000 + number, 100) for number in range(2000)]


def test_a_copy_of_an_embedding_is_the_same_request_and_another_clients_is_not(mock, seen):
    watched, other = (
        make("openai", mock).embeddings.create(model="acme-1", input="a")
        for make in (acme_client, plain_client)
    )
    for reply in (watched.model_dump(), other):
        with ct.llm_call("acme", "acme-1") as call:
            call.record(reply)
    assert billed(seen) == [(1000, 0)] * len(mock.requests)
