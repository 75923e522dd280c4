"""Follow a reply of the ``openai`` or ``anthropic`` SDK that is still to be read.

The caller keeps the SDK's own objects. We stand inside them: in a stream's iterator, or in the byte
iterator of a raw response.
"""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from types import AsyncGeneratorType
from typing import Any

from ...agent.llm_call import LlmCall
from ...agent.requests import Request
from ...agent.streams import AsyncStream, Lease, Stream, Watch

_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")


def _is_only_usage(chunk: Any) -> bool:
    """The last chunk, which the caller did not ask for. Its empty ``choices`` would break ``choices[0]``."""
    if type(chunk) is dict:
        return bool(chunk.get("usage") and not chunk.get("choices"))
    return bool(getattr(chunk, "usage", None) and not getattr(chunk, "choices", None))


class _AsyncGenerator(AsyncStream):
    """The openai SDK closes a stream's iterator only if it is an async generator."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return AsyncGeneratorType


class Reply:
    """Make it inside the request's block. The call then stays open until the body is read or closed."""

    def __init__(self, request: Request, response: Any, streaming: bool, hides_usage: bool) -> None:
        self._request = request
        self._response = response
        self._streaming = streaming
        self._hides_usage = hides_usage
        self._unread = bytearray()
        self._watch: Watch | None = None
        self._request_id = response.headers.get("x-request-id") or response.headers.get("request-id")

    def follow_parsed(self, stream: Any) -> None:
        """Watch the chunks of an SDK's stream object."""
        if not self._streaming:
            return
        watch = self._watch or self._begin()
        self._stop_following_bytes()
        wrapper = _AsyncGenerator if hasattr(stream, "__aiter__") else Stream
        # Held by the wrapper alone, the generator of a dropped stream is collected after those inside it.
        # asyncio then closes one of them twice at once, and logs an error.
        source = stream._cortex_telemetry_source = stream._iterator
        stream._iterator = wrapper(source, watch)

    def follow_bytes(self) -> None:
        """Watch a raw response, whichever way the caller reads it."""
        response = self._response
        if not self._streaming and response.is_closed:
            self._record(response.content)
            return
        watch = self._begin()
        response._cortex_telemetry_lease = Lease(watch)  # for a response that is dropped unread
        response.iter_bytes = self._tap(Stream, self._pieces, watch)
        response.aiter_bytes = self._tap(AsyncStream, self._async_pieces, watch)

    def _begin(self) -> Watch:
        response = self._response
        call: LlmCall = self._request.call
        call.request_id = self._request_id
        watch = self._watch = self._request.watch(Watch(call, _is_only_usage if self._hides_usage else None))
        # The stream helpers close the response, and not the stream.
        response.close = _abandoning(response.close, watch)
        response.aclose = _abandoning(response.aclose, watch)
        return watch

    def _tap(self, wrapper: Any, pieces: Callable[..., Any], watch: Watch) -> Callable[..., Any]:
        def iterate(*args: Any, **kwargs: Any) -> Any:
            self._stop_following_bytes()
            # The events are seen as they are cut out. The wrapper hides empty pieces and ends the watch.
            return wrapper(pieces(*args, **kwargs), watch, bool)

        return iterate

    def _stop_following_bytes(self) -> None:
        """A body is read once."""
        for name in ("iter_bytes", "aiter_bytes"):
            vars(self._response).pop(name, None)

    def _pieces(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        for piece in self._response.iter_bytes(*args, **kwargs):
            yield self._take(piece)
        yield self._finish()

    async def _async_pieces(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        async for piece in self._response.aiter_bytes(*args, **kwargs):
            yield self._take(piece)
        yield self._finish()

    def _take(self, piece: bytes) -> bytes:
        """Read the events that ``piece`` completes, and return what the caller should get."""
        unread = self._unread
        searched = max(len(unread) - 3, 0)
        unread += piece
        shown = []
        while self._streaming and (end := _END_OF_EVENT.search(unread, searched)):
            event = bytes(unread[: end.end()])
            del unread[: len(event)]
            searched = 0
            if self._see(event):
                shown.append(event)
        return b"".join(shown) if self._hides_usage else piece

    def _see(self, event: bytes) -> bool:
        assert self._watch is not None
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
        if data.strip() == b"[DONE]":  # Readers stop here, and never ask for the end of the body.
            self._watch.end()
        chunk = _decoded(data)
        return chunk is None or self._watch.see(chunk)

    def _finish(self) -> bytes:
        rest = bytes(self._unread)
        self._unread.clear()
        if not self._streaming:
            self._record(rest)
            return b""
        return rest if self._see(rest) and self._hides_usage else b""

    def _record(self, body: bytes) -> None:
        self._request.call.request_id = self._request_id
        self._request.record(_decoded(body))


def _abandoning(close: Callable[[], Any], watch: Watch) -> Callable[[], Any]:
    def close_and_abandon() -> Any:
        if not watch.pulling:
            watch.abandon()
        return close()

    return close_and_abandon


def _decoded(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None
