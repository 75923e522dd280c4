"""The OTLP backend: spans, and usage and scores as log records. Metrics have a backend of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ... import health
from ...config.settings import Settings
from ...delivery.backend import Backend, Rejected
from ...otlp.schema import SCORES_REQUEST
from ...records import Score, SpanRecord, UsageEvent
from . import resource
from .client import BodyTooLarge, Client
from .endpoints import endpoints

SIGNAL_BY_KIND = {"span": "traces", "usage": "logs", "score": "logs"}
_CUT_LENGTHS = (2**16, 2**13, 2**10, 2**7)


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
        # These tell the spool which waiting records are for this receiver.
        used = [wanted[signal] for signal in self._clients]
        self.spool_address = " ".join(sorted({endpoint.url.partition("/v1/")[0] for endpoint in used}))
        self.spool_account = [(endpoint.url, sorted(endpoint.headers.items())) for endpoint in used]

    def write_spans(self, spans: Sequence[SpanRecord]) -> None:
        for length in (*_CUT_LENGTHS, 0):
            try:
                return self._clients["traces"].send([(self._resource, spans)])
            except BodyTooLarge:
                if len(spans) > 1 or not length:
                    raise
            health.drop("attribute_value", "request_size", 1, "A span was cut to fit a request of 4 MiB.")
            events = [event._replace(attributes=_cut(event.attributes, length)) for event in spans[0].events]
            spans = [spans[0]._replace(attributes=_cut(spans[0].attributes, length), events=tuple(events))]

    def write_usage(self, events: Sequence[UsageEvent]) -> None:
        self._clients["logs"].send([(self._resource, events)])

    def write_scores(self, scores: Sequence[Score]) -> None:
        self._clients["logs"].send([(self._resource, scores)], SCORES_REQUEST)

    def write_as(self, writer: Mapping[str, Any] | None, prices: str | None) -> None:
        """Send under the resource of the dead process whose records follow, or with None, under our own."""
        self._resource = (
            resource.of_process(self._settings) if writer is None else resource.of_service(writer)
        )

    def after_fork(self) -> None:
        for client in self._clients.values():
            client.connection.abandon()
        self._resource = resource.of_process(self._settings)

    def close(self) -> None:
        for client in self._clients.values():
            client.connection.close()


def _cut(value: Any, length: int) -> Any:
    if type(value) is dict:
        return {key: _cut(item, length) for key, item in value.items()}
    if type(value) is list:
        return [_cut(item, length) for item in value[:length]]
    return value[:length] if type(value) is str else value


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
