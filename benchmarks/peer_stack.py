"""The agent's spans as one would write them on prometheus_client, the OpenTelemetry SDK and genai-prices."""

import time

from benchmarks.metric_sides import PROMETHEUS, library
from benchmarks.openai_calls import MODEL

STACK = "prometheus_client, OpenTelemetry SDK, genai-prices"


class PeerStack:
    """Records the same spans, attributes and metrics as we do, with no usage event or ledger."""

    def __init__(self, start_span):
        import genai_prices

        self.extract_usage, self.library = genai_prices.extract_usage, library(PROMETHEUS)
        self.span = start_span
        self.registry = self.library.CollectorRegistry()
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
        return self.library.Counter(name, name, labels, registry=self.registry)

    def histogram(self, name, *labels):
        return self.library.Histogram(name, name, labels, registry=self.registry)

    def call(self, body, labels):
        """Returns the input and output tokens and the cost."""
        started = time.perf_counter()
        with self.span("llm_call", attributes={"provider": MODEL[0], "model": MODEL[1], **labels}) as span:
            extracted = self.extract_usage(body, provider_id="openai", api_flavor="chat")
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
