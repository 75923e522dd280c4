"""The real OpenAI SDK on a transport that answers from memory, and what each instrumentation adds to it."""

import collections
import itertools
import json
import random
import statistics
import string
from decimal import Decimal
from functools import partial

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import OURS
from benchmarks.sides import STORE, Tracer, prose

MODEL = ("openai", "gpt-4o")
INSTRUMENTATIONS = OPENINFERENCE, OPENLLMETRY, LOGFIRE = "OpenInference", "OpenLLMetry", "Logfire"
_HEADERS = {
    "date": "Mon, 04 Jan 2027 12:00:00 GMT",
    "connection": "keep-alive",
    "access-control-expose-headers": "X-Request-ID",
    "openai-organization": "acme-inc",
    "openai-processing-ms": "412",
    "openai-version": "2020-10-01",
    "x-ratelimit-limit-requests": "10000",
    "x-ratelimit-limit-tokens": "30000000",
    "x-ratelimit-remaining-requests": "9999",
    "x-ratelimit-remaining-tokens": "29999000",
    "x-ratelimit-reset-requests": "6ms",
    "x-ratelimit-reset-tokens": "2ms",
    "strict-transport-security": "max-age=31536000; includeSubDomains; preload",
    "x-content-type-options": "nosniff",
    "server": "cloudflare",
}
# Calls in a row with the instrumentation on, or off.
_BLOCK = 10


def _letters(choices, count):
    return "".join(choices.choices(string.ascii_letters + string.digits, k=count))


def chat_body(number):
    """A reply with an id, a text and counts of its own."""
    tokens_in, tokens_out = 2000 + 7 * number % 9000, 50 + number % 400
    message = {"role": "assistant", "content": prose(number, 200), "refusal": None, "annotations": []}
    return {
        "id": f"chatcmpl-{_letters(random.Random(number), 29)}",
        "object": "chat.completion",
        "created": 1_799_064_000 + number,
        "model": "gpt-4o-2024-08-06",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": tokens_in,
            "completion_tokens": tokens_out,
            "total_tokens": tokens_in + tokens_out,
            "prompt_tokens_details": {"cached_tokens": number % 2 * 1024, "audio_tokens": 0},
            "completion_tokens_details": {
                "reasoning_tokens": 0,
                "audio_tokens": 0,
                "accepted_prediction_tokens": 0,
                "rejected_prediction_tokens": 0,
            },
        },
        "service_tier": "default",
        "system_fingerprint": "fp_cbf1785567",
    }


def price(body):
    """The right cost of a ``chat_body``, from OpenAI's rates."""
    usage = body["usage"]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    return Decimal(250 * usage["prompt_tokens"] - 125 * cached + 1000 * usage["completion_tokens"]) / 10**8


def _events(body, chunks):
    """``chunks`` chunks, the last with the usage, and the closing event."""
    choices, common = random.Random(body["id"]), {**body, "object": "chat.completion.chunk"}
    words = prose(body["id"], 8 * chunks).split(" ")[: chunks - 3]
    deltas = [{"role": "assistant", "content": ""}, *({"content": f" {word}"} for word in words), {}]
    for delta in deltas:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None if delta else "stop"}
        padding = _letters(choices, choices.randrange(16))
        yield _compact({**common, "choices": [choice], "usage": None, "obfuscation": padding})
    yield _compact({**common, "choices": []})
    yield "[DONE]"


def _compact(document):
    return json.dumps(document, separators=(",", ":"))


class Calls:
    """Makes chat calls, streamed if they have ``chunks``. A body arrives lazily, one event a piece."""

    def __init__(self, chunks):
        import httpx2
        import openai

        class Pieces(httpx2.SyncByteStream):
            def __init__(self, pieces):
                self.pieces = pieces

            def __iter__(self):
                yield from self.pieces

        def respond(_):
            headers, pieces = self._replies.popleft()
            return httpx2.Response(200, headers=headers, stream=Pieces(pieces))

        http = httpx2.Client(transport=httpx2.MockTransport(respond))
        self.client = openai.OpenAI(api_key="test", http_client=http)
        self._chunks, self._numbers, self._replies = chunks, itertools.count(), collections.deque()

    def prepare(self, count):
        """Queue replies for ``count`` calls, and return what they cost."""
        bodies = [chat_body(next(self._numbers)) for _ in range(count)]
        for body in bodies:
            if self._chunks:
                kind = "text/event-stream; charset=utf-8"
                pieces = [f"data: {event}\n\n".encode() for event in _events(body, self._chunks)]
            else:
                kind, pieces = "application/json", [json.dumps(body, indent=2).encode()]
            request_id = f"req_{random.Random(body['id']).getrandbits(128):032x}"
            self._replies.append(({**_HEADERS, "content-type": kind, "x-request-id": request_id}, pieces))
        return sum(map(price, bodies))

    def create(self):
        messages = [
            {"role": "system", "content": "You answer questions about orders."},
            {"role": "user", "content": "Where is the parcel that I ordered last week?"},
        ]
        options = {"stream": True, "stream_options": {"include_usage": True}} if self._chunks else {}
        return self.client.chat.completions.create(model=MODEL[1], messages=messages, **options)

    def make(self, count):
        for _ in range(count):
            if self._chunks:
                assert len(list(self.create())) == self._chunks
            else:
                assert self.create().usage


def _switches(side, tracer, client):
    """Two functions, which turn the side's instrumentation on and off."""
    if side == OURS:
        return ct.instrument, ct.uninstrument
    if side == LOGFIRE:
        import logfire

        logfire.configure(send_to_logfire=False, console=False, additional_span_processors=[tracer.processor])
        tracer.flusher = logfire.force_flush  # Its spans first wait in a queue of its own, to be scrubbed.
        undo = []

        def turn_on():
            undo.append(logfire.instrument_openai(client))
            undo[0].__enter__()

        return turn_on, lambda: undo.pop().__exit__(None, None, None)
    if side == OPENINFERENCE:
        from openinference.instrumentation.openai import OpenAIInstrumentor

        instrumentor = OpenAIInstrumentor()
        options = {"tracer_provider": tracer.provider, "skip_dep_check": True}
        return partial(instrumentor.instrument, **options), instrumentor.uninstrument
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    # OpenLLMetry's uninstrument() leaves its wrapper in place, so the method is swapped here.
    owner = type(client.chat.completions)
    put, bare = partial(setattr, owner, "create"), vars(owner)["create"]
    OpenAIInstrumentor().instrument(tracer_provider=tracer.provider)
    wrapped = vars(owner)["create"]
    put(bare)
    return partial(put, wrapped), partial(put, bare)


def _switches_by_hand(calls):
    """The same for ``call.stream``, around a client that is not instrumented."""
    bare = calls.create

    def wrapped():
        with ct.llm_call(*MODEL) as call:
            return call.stream(bare())

    return partial(setattr, calls, "create", wrapped), partial(setattr, calls, "create", bare)


def added_by_instrumenting(chunks=0, by_hand=False, as_percent=False):
    """A row: the CPU that a side's instrumentation adds to a call, until the call is stored or exported.

    The SDK's own work is many times that, and drifts by more. So short blocks of calls take turns with the
    instrumentation on and off, and the caller's share is the median difference between neighbours. All
    that other threads spend, and the closing flush, are added to it.
    """

    def rounds(side, count):
        calls, size, owed = Calls(chunks), min(_BLOCK, count) if chunks < 100 else 1, 0
        spans_per_call = 2 if side == LOGFIRE and chunks else 1  # It logs the end of a stream apart.

        def block():
            calls.make(1)  # The first call after a switch finds the interpreter's caches cold.
            started = clocks.thread()
            calls.make(size)
            return clocks.thread() - started

        with Tracer(side, STORE) as tracer:
            turn_on, turn_off = _switches_by_hand(calls) if by_hand else _switches(side, tracer, calls.client)
            while True:
                tracer.reopen()
                differences, others_before = [], clocks.other_threads()
                for _ in range(count // size):
                    calls.prepare(size + 1)
                    bare = block()
                    owed += calls.prepare(size + 1)
                    turn_on()
                    differences.append(block() - bare)
                    turn_off()
                watched, started = len(differences) * (size + 1), clocks.thread()
                tracer.flush()
                deferred = clocks.thread() - started + clocks.other_threads() - others_before
                assert (arrived := tracer.arrived()) == watched * spans_per_call, f"{arrived} of {watched}"
                assert side != OURS or ct.Lens("lens.db").cost().total.cost_usd == owed
                added = statistics.median(differences) / size + deferred / watched
                yield count * added * (100 * size / bare if as_percent else 1)

    return rounds
