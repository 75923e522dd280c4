"""Send one signal's requests, and turn each reply into the outbox's next step."""

from __future__ import annotations

import time
from collections.abc import Sequence
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from http.client import HTTPException
from platform import python_version
from types import ModuleType
from typing import Any

from ... import health
from ...delivery.backend import Rejected, RetryLater, TooLarge
from ...otlp import json_encoding, protobuf_encoding, schema
from ...redaction import credentials
from ...transport import gzipped
from ...version import __version__
from .connection import Connection, Reply
from .endpoints import Endpoint

MAX_REQUEST_BYTES = 4 * 2**20 - 1  # before compression; under the smallest limit that receivers default to
# A receiver that refuses this many small requests in a row dislikes something other than one record.
_MAX_LONE_REFUSALS, _SMALL_REQUEST_BYTES = 8, 2**18
_MAX_QUOTED_CHARACTERS = 300
_USER_AGENT = f"cortex-telemetry/{__version__} Python/{python_version()}"
_RETRYABLE = (429, 502, 503, 504)
# OTLP says to drop a batch for these, or for any other 5xx. They can pass, and the bill must outlast them.
_RETRYABLE_FOR_USAGE = (401, 403, 407, 408)
_NO_SUCH_PATH = (404, 405, 501)
_ADVICE = {
    400: "If it takes only protobuf, set otlpProtocol to http/protobuf.",
    401: "Check the key in otlpHeaders or OTEL_EXPORTER_OTLP_HEADERS.",
    403: "Check the key in otlpHeaders or OTEL_EXPORTER_OTLP_HEADERS, and what it may write.",
    407: "Put the proxy's user and password in its address, in otlpProxy.",
}


class BodyTooLarge(TooLarge):
    """The request was not sent, because it is over our own limit."""


class Client:
    """For one thread at a time."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.connection = Connection(endpoint)
        self._encoding = protobuf_encoding if endpoint.protocol == "http/protobuf" else json_encoding
        self._compresses = endpoint.gzip and _has_zlib()
        self._lone_refusals = 0

    def send(self, groups: Sequence[schema.Group], request: schema.Message | None = None) -> None:
        """Deliver the records, or raise RetryLater, TooLarge or Rejected."""
        request = request or schema.REQUESTS[self._endpoint.signal]
        reply = self._post(body := self._encoding.encode(request, groups))
        if reply.status == 415 and self._endpoint.protocol is None and self._encoding is json_encoding:
            self._encoding = protobuf_encoding
            reply = self._post(body := self._encoding.encode(request, groups))
        if 200 <= reply.status < 300:
            self._lone_refusals = 0
            return self._check_partial_success(reply)
        failure = self._failure(reply)
        # Some receivers answer 400 to a body that is too large, and most refuse a batch for one record.
        if reply.status == 400 and self._endpoint.signal != "metrics":
            if sum(len(records) for _, records in groups) <= 1:
                self._lone_refusals += 1
            elif len(body) > _SMALL_REQUEST_BYTES or self._lone_refusals < _MAX_LONE_REFUSALS:
                raise TooLarge(str(failure))
        raise failure

    def _post(self, body: bytes) -> Reply:
        if len(body) > MAX_REQUEST_BYTES:
            raise BodyTooLarge("A request may hold 4 MiB.")
        headers = {"content-type": self._encoding.CONTENT_TYPE}
        if "user-agent" not in self._endpoint.headers:
            headers["user-agent"] = _USER_AGENT
        if self._compresses:
            body, headers["content-encoding"] = gzipped([body]), "gzip"
        try:
            return self.connection.post(body, headers)
        except (OSError, HTTPException) as error:
            cause = self._quoted(str(error) or type(error).__name__)
            raise RetryLater(
                f"No reply from {self.connection.route} ({cause}). {self._cure(error)}"
            ) from None

    def _cure(self, error: Exception) -> str:
        kind = type(error).__name__  # by name, because ssl may be missing
        if kind == "SSLCertVerificationError":
            return "If its certificate comes from a private authority, name that one's in otlpCertificate."
        if kind.startswith("SSL"):
            return "Check that it speaks https, and whether it wants otlpClientCertificate and otlpClientKey."
        if ":4317/" in self.connection.shown:
            return "Port 4317 is for gRPC. Use the collector's HTTP port, usually 4318."
        return "Check that the collector is running, and the address in otlpEndpoint."

    def _check_partial_success(self, reply: Reply) -> None:
        signal = self._endpoint.signal
        read = partial(self._encoding_of(reply).read, reply.body, schema.PARTIAL_SUCCESS)
        rejected, warning = read(schema.REJECTED[signal]) or 0, self._quoted(read(schema.WARNING) or "")
        if rejected > 0:
            raise Rejected(f"{self.connection.shown} refused {rejected} of a batch: {warning}", rejected)
        if warning:
            health.warn_once(("otlp", signal, "warning"), f"{self.connection.shown} warns: {warning}")

    def _failure(self, reply: Reply) -> Exception:
        status, signal = reply.status, self._endpoint.signal
        said = self._encoding_of(reply).read(reply.body, schema.ERROR)
        if said is None and reply.headers.get_content_type() == "text/plain":
            said = reply.body.decode(errors="replace").strip()
        answer = f"{self.connection.shown} answered {status}{f' ({self._quoted(said)})' if said else ''}."
        can_pass = status in _RETRYABLE_FOR_USAGE or (status >= 500 and status not in _NO_SUCH_PATH)
        if status in _RETRYABLE or (can_pass and signal == "logs"):
            advice = f" {_ADVICE[status]}" if status in _ADVICE else ""
            return RetryLater(answer + advice, retry_after(reply.headers.get("Retry-After", "")))
        if status == 413:
            return TooLarge(answer)
        if status in _NO_SUCH_PATH and signal != "traces":
            return Rejected(
                f"{answer} If it takes no {signal}, leave them out of otlpSignals, "
                f"or send them elsewhere with OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT.",
                reason="unsupported",
            )
        return Rejected(f"{answer} {self._advice(reply)}")

    def _advice(self, reply: Reply) -> str:
        if reply.status == 415:
            other = "http/protobuf" if self._encoding is json_encoding else "http/json"
            if self._endpoint.protocol:
                return f"Set otlpProtocol (or OTEL_EXPORTER_OTLP_PROTOCOL) to {other}."
        if reply.status < 400:
            target = self._quoted(reply.headers.get("Location", "").partition("?")[0])
            return f"A redirect is never followed. If you trust {target!r}, set otlpEndpoint to it."
        if reply.status in (*_NO_SUCH_PATH, 415):
            return "Check that otlpEndpoint is the address of an OTLP/HTTP receiver."
        return _ADVICE.get(reply.status, "See the receiver's log.")

    @staticmethod
    def _encoding_of(reply: Reply) -> ModuleType:
        is_protobuf = reply.headers.get_content_type() == protobuf_encoding.CONTENT_TYPE
        return protobuf_encoding if is_protobuf else json_encoding

    def _quoted(self, text: str) -> str:
        """A server's words, fit for a log. It may repeat the key that it was sent."""
        for secret in sorted(self.connection.secrets, key=len, reverse=True):
            if len(secret) > 3:
                text = text.replace(secret, credentials.MASK)
        return credentials.printable(credentials.active.error_text(text[:4096])[:_MAX_QUOTED_CHARACTERS])


def retry_after(header: str) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    try:
        date: Any = parsedate_tz(header)
        seconds = mktime_tz(date) - time.time() if date else float(header)
    except (ValueError, OverflowError, IndexError):
        return None
    return seconds if seconds >= 0 else None


def _has_zlib() -> bool:
    try:
        return bool(gzipped([]))
    except ImportError:
        health.fail("otlp", "no_zlib", "This Python has no zlib, so OTLP requests are not compressed.")
        return False
