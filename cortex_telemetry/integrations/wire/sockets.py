"""Watch a WebSocket session with a model. Each response on it is one call."""

from __future__ import annotations

import inspect
from collections import deque
from typing import Any

from ... import health
from ...calls.bodies import report_body
from ...calls.framing import parsed
from ...calls.layers import REFUSED, WIRE
from ...calls.streams import Lease
from ...calls.watches import Tap
from ...context.stacks import capture, swap
from .witnesses import Options, Request

_ENDINGS = ("response.done", "response.completed", "response.incomplete", "response.failed")
_MAX_OPEN_RESPONSES = 1024


class Session(Tap):
    """A response is billed to whoever asked for it, or else to whoever connected."""

    def __init__(self, options: Options, host: str, path: str, model: object) -> None:
        self._options, self._host, self._path, self._model = options, host, path, model
        self._tops = capture()
        self._transcriber: object = None
        # Responses that were asked for and have no id yet, oldest first, and those that have one.
        self._asked: deque[Request] = deque()
        self._open: dict[object, Request] = {}

    def attach(self, socket: Any) -> None:
        """Tap one connection object of the ``websockets`` library, sync or async."""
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
        if kind in ("session.created", "session.updated"):
            session = event["session"]
            self._model = session.get("model") or self._model
            heard = session.get("audio", {}).get("input", {}).get("transcription")
            self._transcriber = (heard or session.get("input_audio_transcription") or {}).get("model")
        elif kind == "response.created" or ("serverContent" in event and "usageMetadata" not in event):
            if response.get("id") not in self._open and event.get("serverContent", {"modelTurn": 1}).get(
                "modelTurn"
            ):
                self._open[response.get("id")] = self._next_request()
        elif kind in _ENDINGS or "usageMetadata" in event:
            key = response.get("id")
            self._finish(
                self._open.pop(key) if key in self._open else self._next_request(), response or event
            )
        elif kind == "error" and self._asked:
            self._asked.popleft().close(REFUSED)
        elif kind == "conversation.item.input_audio_transcription.completed":
            self._finish(self._request("audio", self._transcriber or "unknown"), event)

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

    def _next_request(self) -> Request:
        return self._asked.popleft() if self._asked else self._request("chat")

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
