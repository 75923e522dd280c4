"""The agent's spans as one would write them on prometheus_client, the OpenTelemetry SDK and genai-prices."""

import statistics
import time

import genai_prices
import httpx2
import openai
import prometheus_client

import cortex_telemetry as ct
from benchmarks.tracers import Tracers
from tests.support.providers import Reply, chat_body, chat_events, sse

STACK = "prometheus_client, OpenTelemetry SDK, genai-prices"
OPENAI = "the OpenAI SDK alone"
MODEL = ("openai", "gpt-4o")
MESSAGES = [{"role": "user", "content": "Hello"}]


def bodies(count):
    """Replies that differ in their ids and counts."""
    replies = [Reply(input=2000 + 7 * n, output=50 + n % 400, cache_read=n % 2 * 1024) for n in range(count)]
    return [chat_body(reply, "gpt-4o-2024-08-06", number) for number, reply in enumerate(replies)]


def streaming_client(words):
    """A real client whose transport answers from memory, so that only the SDK's own work is timed."""
    body = b"".join(map(sse, chat_events(Reply(text="token " * words), MODEL[1])))
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=body, headers={"content-type": "text/event-stream"})
    )
    return openai.OpenAI(
        api_key="test", base_url="http://127.0.0.1/v1", http_client=httpx2.Client(transport=transport)
    )


def stream_costs(measure, way, words, streams=10, rounds=9):
    """Nanoseconds for one wrapped stream and one bare one, and their ratio.

    The difference is smaller than a shared machine's drift, so the two take turns stream by stream.
    """
    plain, instrumented = streaming_client(words), ct.instrument(streaming_client(words), provider="openai")
    options = {"include_usage": True}
    request = {"model": MODEL[1], "messages": MESSAGES, "stream": True, "stream_options": options}
    events, pairs = [], []

    def bare():
        return plain.chat.completions.create(**request)

    def wrapped():
        if way == "instrument":
            return instrumented.chat.completions.create(**request)
        with ct.llm_call(*MODEL) as call:
            return call.stream(bare())

    def seconds(open_stream):
        started = time.thread_time()
        chunks = sum(1 for _ in open_stream())
        elapsed = time.thread_time() - started
        assert chunks == words + 3
        return elapsed

    def ours():
        pairs[:] = [(seconds(wrapped), seconds(bare)) for _ in range(streams)]
        return statistics.median(mine for mine, _ in pairs)

    ct.set_usage_observer(events.append)
    with Tracers():
        mine, theirs, ratio = measure(ours, lambda: statistics.median(other for _, other in pairs), rounds)
    ct.set_usage_observer(None)
    assert [event.tokens.input for event in events] == [1000] * streams * (rounds + 1)
    return mine * 1e9, theirs * 1e9, ratio


class PeerStack:
    """It records the same spans, attributes and metrics as we do, with no usage event or ledger."""

    def __init__(self, start_span):
        self.span = start_span
        self.registry = prometheus_client.CollectorRegistry()
        self.turns, self.tokens_in, self.tokens_out, self.cost = (
            self.counter(name, "provider", "model") for name in ("turns", "tokens_in", "tokens_out", "cost")
        )
        self.turn_seconds, self.turn_tokens, self.turn_cost, self.call_seconds = (
            self.histogram(name, "provider", "model")
            for name in ("turn_seconds", "turn_tokens", "turn_cost", "call_seconds")
        )
        self.calls = self.counter("calls", "provider", "model", "status")
        self.tools = self.counter("tools", "tool", "status")
        self.tool_seconds = self.histogram("tool_seconds", "tool")

    def counter(self, name, *labels):
        return prometheus_client.Counter(name, name, labels, registry=self.registry)

    def histogram(self, name, *labels):
        return prometheus_client.Histogram(name, name, labels, registry=self.registry)

    def call(self, body, labels):
        """Returns the input and output tokens and the cost."""
        started = time.perf_counter()
        with self.span("llm_call", attributes={"provider": MODEL[0], "model": MODEL[1], **labels}) as span:
            extracted = genai_prices.extract_usage(body, provider_id="openai", api_flavor="chat")
            usage, cost = extracted.usage, float(extracted.calc_price().total_price)
            span.set_attributes(
                {
                    "operation": "chat",
                    "streamed": False,
                    "response_model": body["model"],
                    "response_id": body["id"],
                    "tokens_in": usage.input_tokens,
                    "tokens_out": usage.output_tokens,
                    "cost_usd": cost,
                }
            )
        self.calls.labels(*MODEL, "success").inc()
        self.call_seconds.labels(*MODEL).observe(time.perf_counter() - started)
        self.tokens_in.labels(*MODEL).inc(usage.input_tokens)
        self.tokens_out.labels(*MODEL).inc(usage.output_tokens)
        self.cost.labels(*MODEL).inc(cost)
        return usage.input_tokens, usage.output_tokens, cost

    def tool(self, name, labels):
        started = time.perf_counter()
        with self.span("tool_execution", attributes={"tool_name": name, "approved": True, **labels}) as span:
            seconds = time.perf_counter() - started
            span.set_attributes({"status": "success", "duration_ms": seconds * 1e3})
        self.tools.labels(name, "success").inc()
        self.tool_seconds.labels(name).observe(seconds)

    def retrieval(self, labels):
        started = time.perf_counter()
        with self.span("memory_retrieval", attributes={"tier": "episodic", **labels}) as span:
            span.set_attribute("result_count", 3)
            span.set_attribute("duration_ms", (time.perf_counter() - started) * 1e3)

    def end_turn(self, started, tokens, cost):
        self.turns.labels(*MODEL).inc()
        self.turn_seconds.labels(*MODEL).observe(time.perf_counter() - started)
        self.turn_tokens.labels(*MODEL).observe(tokens)
        self.turn_cost.labels(*MODEL).observe(cost)
