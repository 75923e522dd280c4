"""Watch a WebSocket session with a model. Each response on it is one call."""

from __future__ import annotations

import inspect
from collections import deque
from types import ModuleType
from typing import Any
from urllib.parse import parse_qs

from ... import health
from ...calls.bodies import report_body
from ...calls.framing import parsed
from ...calls.layers import REFUSED, WIRE
from ...calls.streams import Lease
from ...calls.watches import Tap
from ...context.stacks import capture, swap
from ...usage.reading.fields import fields_of
from ...usage.reading.hosts import host_of
from ..patching import patch, watched
from .exchanges import is_of_an_unwatched_sdk
from .httpx_hooks import Method
from .witnesses import Options, Request

_SESSION = f"_{__name__}.session"
_PATHS = ("/realtime", "/responses", ".BidiGenerateContent", "/BidiGenerateContent")
_ENDINGS = ("response.done", "response.completed", "response.incomplete", "response.failed")
_MAX_OPEN_RESPONSES = 1024
# The start of the code or parameter of an error that is about another event than response.create.
_OTHER_EVENTS = ("input_audio_buffer", "output_audio_buffer", "response_cancel", "session", "item", "audio")


def install(client: ModuleType) -> None:
    """Frameworks open their sockets with no SDK."""
    patch("websockets", client.ClientConnection, "handshake", _connecting)


def _connecting(original: Method) -> Method:
    async def handshake_async(self: Any, *args: Any, **kwargs: Any) -> None:
        await original(self, *args, **kwargs)
        health.guarded("instrument", "socket", _watch, self)

    def handshake(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        health.guarded("instrument", "socket", _watch, self)

    return handshake_async if inspect.iscoroutinefunction(original) else handshake


def _watch(socket: Any) -> None:
    if "websockets" not in watched or is_of_an_unwatched_sdk(str(socket.request.headers)):
        return
    uri = getattr(socket.protocol, "uri", None) or socket.protocol.wsuri
    model = parse_qs(uri.query).get("model", [None])[0]
    # Any service can have a path such as /realtime.
    is_api = model or uri.path.endswith("/v1/responses") or host_of(uri.host).provider != uri.host
    if is_api and uri.path.endswith(_PATHS):
        Session(Options(), uri.host, uri.path, model).attach(socket)


class Session(Tap):
    """A response is billed to whoever asked for it, or else to whoever connected."""

    def __init__(self, options: Options, host: str, path: str, model: object) -> None:
        self._options, self._host, self._path, self._model = options, host, path, model
        self._tops = capture()
        self._transcriber: object = None
        self._grounding: dict[str, Any] = {}
        # Responses that were asked for and have no id yet, oldest first, and those that have one.
        self._asked: deque[Request] = deque()
        self._open: dict[object, Request] = {}

    def attach(self, socket: Any) -> None:
        """Tap one connection object of the ``websockets`` library, sync or async."""
        if (earlier := getattr(socket, _SESSION, None)) is not None:
            vars(earlier).update(vars(self))  # An SDK knows more than the handshake told.
            return
        setattr(socket, _SESSION, self)
        lease, receive, send, close = Lease(self), socket.recv, socket.send, socket.close

        def received(message: Any) -> Any:
            health.guarded("instrument", "socket", self.see, message)
            return message

        async def receive_async(*args: Any, **kwargs: Any) -> Any:
            return received(await receive(*args, **kwargs))

        def sending(message: Any, *args: Any, **kwargs: Any) -> Any:
            self._note_request(message)
            return send(message, *args, **kwargs)

        def closing(*args: Any, **kwargs: Any) -> Any:
            lease.tap.abandon()
            return close(*args, **kwargs)

        is_async = inspect.iscoroutinefunction(receive)
        socket.recv = (
            receive_async if is_async else lambda *args, **kwargs: received(receive(*args, **kwargs))
        )
        socket.send, socket.close = sending, closing

    def note_unread(self) -> None:
        """For a kind of session that is charged by the minute, or whose events have no counts."""
        self._request(None).close("unknown_request")

    def see(self, chunk: Any) -> None:
        data = chunk.encode() if isinstance(chunk, str) else chunk
        if b'.delta"' in data[:80]:  # Sound comes in many large events.
            return
        event = parsed(data)
        if type(event) is not dict:
            return
        kind, response = event.get("type"), event.get("response") or {}
        if kind is None:
            self._see_gemini(event)
        elif kind.endswith(("session.created", "session.updated")):
            session = event["session"]
            self._model = session.get("model") or self._model
            heard = fields_of(fields_of(session.get("audio")).get("input")).get("transcription")
            self._transcriber = (heard or session.get("input_audio_transcription") or {}).get("model")
        elif kind == "response.created":
            if response.get("id") not in self._open:
                self._open[response.get("id")] = self._next_request(event)
        elif kind in _ENDINGS:
            begun = self._open.pop(response.get("id"), None)
            self._finish(begun or self._next_request(event), response)
        elif kind == "error":
            self._see_error(event)
        elif kind == "conversation.item.input_audio_transcription.completed":
            self._finish(self._request("audio", self._transcriber or "unknown"), event)

    def _see_gemini(self, event: dict[str, Any]) -> None:
        content = event.get("serverContent") or {}
        self._grounding.update(content.get("groundingMetadata") or {})
        if event.get("usageMetadata"):
            answers, self._grounding = [{"groundingMetadata": self._grounding}], {}
            body = {**event, "candidates": answers, "modelVersion": self._model}
            begun = self._open.pop(None, None)
            self._finish(begun or self._request("chat"), body)
        elif content.get("modelTurn") and None not in self._open:
            self._open[None] = self._request("chat")

    def _see_error(self, event: dict[str, Any]) -> None:
        """Close the response that the server has refused to begin, if the error is about one."""
        error = fields_of(event.get("error"))
        if event_id := error.get("event_id"):
            refused = self._take_asked("event_id", event_id)
        elif event.get("sequence_number") or any(
            str(error.get(name)).startswith(_OTHER_EVENTS) for name in ("code", "param")
        ):
            refused = None
        else:
            refused = self._take_asked("stream_id", event.get("stream_id"))
        if refused is not None:
            refused.close(REFUSED)

    def end(self, ending: str | None = None, error: BaseException | None = None) -> None:
        while self._asked or self._open:
            (self._asked.popleft() if self._asked else self._open.popitem()[1]).close(ending)

    def _note_request(self, message: Any) -> None:
        if (
            isinstance(message, str)
            and '"response.create"' in message
            and len(self._asked) < _MAX_OPEN_RESPONSES
        ):
            event = parsed(message)
            if type(event) is dict and event.get("type") == "response.create":
                self._asked.append(self._announced("chat", {"model": self._model, **event}))

    def _next_request(self, event: dict[str, Any]) -> Request:
        """Responses begin in order only within one lane, which ``stream_id`` names."""
        return self._take_asked("stream_id", event.get("stream_id")) or self._request("chat")

    def _take_asked(self, field: str, value: object) -> Request | None:
        request = next((each for each in self._asked.copy() if each.body.get(field) == value), None)
        if request is not None:
            self._asked.remove(request)
        return request

    def _request(self, kind: str | None, model: object = None) -> Request:
        """A request that the server began, which a budget is too late to stop."""
        outer = swap(self._tops)
        try:
            return self._announced(kind, {"model": model or self._model}, is_limited=False)
        finally:
            swap(outer)

    def _announced(self, kind: str | None, body: dict[str, Any], is_limited: bool = True) -> Request:
        request = Request(WIRE, self._options, kind, self._host, self._path, body, is_limited)
        request.call.is_streamed = request.call.is_answered = True
        request.announce()
        return request

    def _finish(self, request: Request, body: dict[str, Any]) -> None:
        report_body(request, body, lambda reading: reading)
        request.close(request.ending)
