"""The OTLP backend: spans, and usage as log records. Metrics have a backend of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import health
from ...config.settings import Settings
from ...delivery.backend import Backend, Rejected
from ...records import SpanRecord, UsageEvent
from . import resource
from .client import Client
from .endpoints import endpoints

SIGNAL_BY_KIND = {"span": "traces", "usage": "logs"}


class OtlpBackend(Backend):
    name = "otlp"
    # A request hands the interpreter to a busy application several times, for 5 ms each. Small batches
    # could not keep up with one, and larger ones would stall its event loop in single calls into C.
    batch_size = 2048

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        wanted = endpoints(settings)
        self._clients = {signal: Client(wanted[signal]) for signal in wanted if signal != "metrics"}
        self.kinds = tuple(kind for kind, signal in SIGNAL_BY_KIND.items() if signal in self._clients)
        if "traces" in settings.otlp_signals and "traces" not in self._clients:
            health.warn_once(
                ("otlp", "no_address"),
                "Spans are not sent over OTLP, because only another signal has an endpoint. "
                "Set OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, or OTEL_TRACES_EXPORTER=none.",
            )
        self._resource = resource.of_process(settings)

    def write_spans(self, spans: Sequence[SpanRecord]) -> None:
        self._send("traces", spans)

    def write_usage(self, events: Sequence[UsageEvent]) -> None:
        self._send("logs", events)

    def _send(self, signal: str, records: Sequence[Any]) -> None:
        self._clients[signal].send([(self._resource, records)])

    def after_fork(self) -> None:
        for client in self._clients.values():
            client.connection.abandon()
        self._resource = resource.of_process(self._settings)

    def close(self) -> None:
        for client in self._clients.values():
            client.connection.close()


def probe(settings: Settings) -> str:
    """Send a request with no records, and return the address that took it, without its credentials.

    Raises RetryLater or Rejected, with a message that names the cause and the fix.
    """
    # Traces come first. The others are tried only in their absence, since many receivers lack them.
    for endpoint in endpoints(settings).values():
        client = Client(endpoint)
        try:
            client.send([(resource.of_process(settings), [])])
        finally:
            client.connection.close()
        return client.connection.shown
    raise Rejected("No signal is sent over OTLP. Name traces, metrics or logs in otlpSignals.")
