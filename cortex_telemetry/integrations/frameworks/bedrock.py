"""Hooks for boto3's Bedrock runtime: on botocore's retry loop, and on each exchange inside it.

They are on the class, because botocore's event handlers reach only the clients that are made afterwards.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from ...calls.budgets import BudgetExceeded
from ...calls.framing import parsed
from ...calls.layers import REFUSED, SDK, WIRE
from ...calls.streams import Lease, pump
from ...calls.watches import StreamWatch, Tap
from ...context.stacks import capture
from ...redaction import exceptions
from ...usage.reading.hosts import host_of
from ..patching import patch, report_unknown_version, watched
from ..wire import endpoints
from ..wire.exchanges import begin
from ..wire.requests_hooks import host_and_path
from ..wire.witnesses import Options, Request
from .steps import Method

_SUBJECT = "boto3"
_OPTIONS = Options(provider="aws")
_SERVICES = ("bedrock-runtime", "bedrock-agent-runtime")
# How the names of their paid operations start. Only the replies of a model have tokens.
_PAID = ("Converse", "Invoke", "Apply", "Start", "Rerank", "RetrieveAndGenerate", "OptimizePrompt")
# An error names only its operation, and no other service has these. Its text may quote the prompt.
_PROMPTED = ("Converse", "InvokeModel", "InvokeAgent", "InvokeInline", "InvokeFlow", "RetrieveAndGenerate")


def install(endpoint: ModuleType) -> None:
    patch(_SUBJECT, endpoint.Endpoint, "_do_get_response", _exchanging)
    patch(_SUBJECT, endpoint.Endpoint, "_send_request", _requesting)
    patch(_SUBJECT, import_module("botocore.exceptions").ClientError, "__init__", _withholding_for_models)


def _withholding_for_models(original: Method) -> Method:
    def init(error: Any, *args: Any, **kwargs: Any) -> None:
        original(error, *args, **kwargs)
        if str(error.operation_name).startswith(_PROMPTED):
            exceptions.withhold(error)

    return init


class _BedrockRequest(Request):
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if WIRE not in self.call.layers:  # It could not be signed.
            self.ending = REFUSED
        Request.__exit__(self, kind, error, traceback)


def _requesting(original: Method) -> Method:
    def send_request(self: Any, request: Any, operation: Any) -> Any:
        is_ours = operation.service_model.service_name in _SERVICES and _SUBJECT in watched
        block = _block(request) if is_ours and operation.name.startswith(_PAID) else None
        if block is None:
            return original(self, request, operation)
        with block:
            return original(self, request, operation)

    return send_request


def _block(request: dict[str, Any]) -> Request | None:
    try:
        url = host_and_path(request["url"])
        kind = endpoints.listed_as(request["method"], url.path)
        if kind == "chat" and "embed" in (endpoints.model_in(url.path) or ""):
            kind = "embeddings"
        body = parsed(request["body"]) if isinstance(request["body"], (bytes, str)) else None
        # The path names the model as Bedrock prices it, and says whether the reply is a stream.
        body = {**body, "model": None, "stream": None} if type(body) is dict else {}
        body["generationConfig"] = body.get("inferenceConfig")
        route = host_of(f"bedrock.{request['context']['client_region']}.amazonaws.com").route
        block = _BedrockRequest(SDK, _OPTIONS, kind, url.host, url.path, body)
        if route is not None:  # A private endpoint's host need not name its region.
            block.values["route"] = route
        return block
    except BudgetExceeded:
        raise
    except Exception as error:
        report_unknown_version("botocore", error)
        return None


def _exchanging(original: Method) -> Method:
    def get_response(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = None
        if type(capture()[2]) is _BedrockRequest:
            exchange = begin(_SUBJECT, request.method, host_and_path(request.url), {}, lambda: request.body)
        if exchange is None:
            return original(self, request, *args, **kwargs)
        try:
            returned = reply, failure = original(self, request, *args, **kwargs)
        except BaseException as error:
            exchange.failed(error)
            raise
        if reply is None:
            exchange.failed(failure)
        elif (tap := exchange.answered(reply[0].status_code, reply[0].headers)) is not None:
            _pass_through(tap, *reply)
        return returned

    return get_response


def _pass_through(tap: Tap, response: Any, fields: dict[str, Any]) -> None:
    body = fields.get("stream") or fields.get("body")
    if body is None:
        tap.see(response.content)
        tap.finish(None)
    elif hasattr(body, "read"):
        body._raw_stream = _ReadAhead(body._raw_stream, tap)
        body.set_socket_timeout = lambda seconds: None
    else:
        body._raw_stream = _Events(body._raw_stream, Lease(tap))


class _ReadAhead(io.BytesIO):
    """InvokeModel's body, read at once: the call must be billed even if the application never reads it."""

    _error: Exception | None = None

    def __init__(self, raw: Any, tap: Tap) -> None:
        try:
            super().__init__(b"".join(pump(iter(raw.read, b""), Lease(tap))))
        except Exception as error:
            self._error = error  # The application gets it where it would have, when it reads.

    def read(self, size: int | None = -1) -> bytes:
        if self._error is not None:
            raise self._error
        return super().read(size)

    def readinto(self, buffer: Any) -> int:
        self.read(0)
        return super().readinto(buffer)


class _Events:
    """The HTTP body under an ``EventStream``."""

    def __init__(self, raw: Any, lease: Lease) -> None:
        self._raw, self._lease = raw, lease

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def stream(self) -> Iterator[bytes]:
        tap = self._lease.tap
        for piece in pump(self._raw.stream(), self._lease):
            # A consumer may stop at the usage, and only the garbage collector would then close the stream.
            if isinstance(tap, StreamWatch) and tap.reader.finished:
                tap.end()
            yield piece

    def close(self) -> None:
        self._lease.tap.abandon()
        self._raw.close()
