"""Watch a provider's stream as its consumer reads it, and never ahead of that.

The consumer owns the wrapper, and the wrapper points to the watch. Nothing points back, so a wrapper
that is dropped is collected, and that ends the watch.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .. import errors, lifecycle, settings
from ..context import FRAME
from ..usage.readers import StreamReader
from .content import reply_text
from .frames import outward

if TYPE_CHECKING:
    from .calls import LlmCall

# With no text in this many chunks, the stream has a shape that we do not know.
_MAX_CHUNKS_BEFORE_TEXT = 32
# Taking a watch out of this set is what ends it, so that happens once, and never in a forked child.
_open: set[Watch] = set()


class Watch:
    """What one stream has shown so far. It holds its call, and the frames around that, open."""

    def __init__(self, call: LlmCall) -> None:
        self.call = call
        self.reader = StreamReader()
        self.chunks = 0
        self.first_token_at = 0.0
        self.last_chunk_at = call.started
        # The reply so far, if capture is on. It stops growing a little past maxContentLength.
        self.text: list[str] | None = [] if settings.active.capture_content else None
        # True while the source is producing a chunk. An SDK closes its response then too, on its way to
        # the end or to an error, and that is no abandonment.
        self.pulling = False
        self._room = 2 * settings.active.max_content_length
        self._wants_text = True
        self._has_token = False
        self._held = list(outward(call))
        for frame in self._held:
            frame.hold()
        _open.add(self)
        lifecycle.on_stop(_abandon_all)

    @property
    def is_open(self) -> bool:
        return self in _open

    def see(self, chunk: Any) -> bool:
        """Take note of a chunk, and say whether the consumer should get it."""
        self.chunks += 1
        self.last_chunk_at = perf_counter()
        self.reader.feed(chunk)
        if self._wants_text:
            self._read_text(reply_text(chunk))
        return True

    def _read_text(self, text: str) -> None:
        # The first chunks often hold only a role or an id. They count until a token shows.
        if not self._has_token and (text or self.chunks == 1):
            self.first_token_at, self._has_token = self.last_chunk_at, bool(text)
        if self.text is None:
            self._wants_text = not self._has_token and self.chunks < _MAX_CHUNKS_BEFORE_TEXT
        elif text:
            self.text.append(text)
            self._room -= len(text)
            self._wants_text = self._room > 0

    def end(self, incomplete: str | None = None, error: BaseException | None = None, at: float = 0.0) -> None:
        """Report to the call. Only the first ending counts."""
        if self._leave():
            try:
                self.call.end_stream(self, incomplete, error, at or perf_counter())
            finally:
                self._release()

    def interrupt(self, error: BaseException) -> None:
        """End for an exception from the source."""
        self.end("stream_error" if errors.is_failure(error) else "cancelled", error)

    def abandon(self, error: BaseException | None = None) -> None:
        """End because the consumer stopped reading, with the exception that made it stop, if any."""
        cancelled = error is not None and not errors.is_failure(error) and type(error) is not GeneratorExit
        self.end("cancelled" if cancelled else "abandoned")

    def drop(self) -> None:
        """End for a stream that nobody can read any more. It may have been idle for long."""
        self.end("abandoned", at=self.last_chunk_at)

    def retire(self) -> None:
        """End without a report, because another watch sees the same stream."""
        if self._leave():
            self._release()

    def _leave(self) -> bool:
        try:
            _open.remove(self)
        except KeyError:
            return False
        return True

    def _release(self) -> None:
        held, self._held = self._held, []
        for frame in held:
            frame.release()

    @contextmanager
    def opening(self) -> Iterator[None]:
        """A lazy source makes its request only now, maybe after the call's block. It is still that call's."""
        token = FRAME.set(self.call)
        self.pulling = True
        try:
            yield
        except (StopIteration, StopAsyncIteration):
            raise
        except BaseException as error:
            self.interrupt(error)
            raise
        finally:
            self.pulling = False
            FRAME.reset(token)


def _abandon_all(deadline: float, exiting: bool) -> None:
    if exiting:
        for watch in _open.copy():
            watch.drop()


lifecycle.on_fork(child=_open.clear)


class _Proxy:
    """The stream in every way but iteration and closing."""

    __slots__ = ("__weakref__", "_iterator", "_manager", "_see", "_source", "_watch")

    def __init__(self, source: Any, watch: Watch, see: Callable[[Any], bool] | None = None) -> None:
        # They differ once a manager, such as an SDK's stream helper, has been entered.
        self._manager = self._source = source
        self._watch = watch
        self._see = see or watch.see
        self._iterator: Any = None

    def around(self, source: Any) -> Any:
        """This wrapper, with a source that did not exist when it was made."""
        self._manager = self._source = source
        return self

    def __getattr__(self, name: str) -> Any:
        if name in _Proxy.__slots__:  # On a copy that is still empty.
            raise AttributeError(name)
        return getattr(self._source, name)

    def __del__(self) -> None:
        self._watch.drop()

    def __repr__(self) -> str:
        return f"<watched {self._source!r}>"


class Stream(_Proxy):
    __slots__ = ()

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Any:
        watch = self._watch
        while True:
            watch.pulling = True
            try:
                chunk = self._first() if self._iterator is None else next(self._iterator)
            except StopIteration:
                watch.end()
                raise
            except BaseException as error:
                watch.interrupt(error)
                raise
            watch.pulling = False
            if self._see(chunk):
                return chunk

    def _first(self) -> Any:
        with self._watch.opening():
            self._iterator = iter(self._source)
            return next(self._iterator)

    def __enter__(self) -> Stream:
        if hasattr(self._manager, "__enter__"):
            with self._watch.opening():
                self._source = self._manager.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> Any:
        self._watch.abandon(error)
        if hasattr(self._manager, "__exit__"):
            return self._manager.__exit__(kind, error, traceback)
        return self.close()

    def close(self) -> Any:
        self._watch.abandon()
        return self._source.close() if hasattr(self._source, "close") else None


class AsyncStream(_Proxy):
    __slots__ = ()

    def __aiter__(self) -> AsyncStream:
        return self

    async def __anext__(self) -> Any:
        watch = self._watch
        while True:
            watch.pulling = True
            try:
                chunk = await (self._first_async() if self._iterator is None else self._iterator.__anext__())
            except StopAsyncIteration:
                watch.end()
                raise
            except BaseException as error:
                watch.interrupt(error)
                raise
            watch.pulling = False
            if self._see(chunk):
                return chunk

    async def _first_async(self) -> Any:
        with self._watch.opening():
            self._iterator = self._source.__aiter__()
            return await self._iterator.__anext__()

    async def __aenter__(self) -> AsyncStream:
        if hasattr(self._manager, "__aenter__"):
            with self._watch.opening():
                self._source = await self._manager.__aenter__()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> Any:
        self._watch.abandon(error)
        if hasattr(self._manager, "__aexit__"):
            return await self._manager.__aexit__(kind, error, traceback)
        await self.aclose()
        return None

    async def aclose(self) -> None:
        self._watch.abandon()
        close = getattr(self._source, "aclose", None) or getattr(self._source, "close", None)
        result = close and close()
        if inspect.isawaitable(result):
            await result

    close = aclose


class _EitherStream(Stream, AsyncStream):
    """Frameworks choose how to read by the methods that they find, so only such a source gets both."""

    __slots__ = ()


def wrapper_for(source: object) -> type[Stream] | type[AsyncStream]:
    kind = type(source)
    is_async = hasattr(kind, "__aiter__") or hasattr(kind, "__aenter__")
    if hasattr(kind, "__iter__") or (hasattr(kind, "__enter__") and not is_async):
        return _EitherStream if is_async else Stream
    if is_async:
        return AsyncStream
    fix = "Await it first." if inspect.isawaitable(source) else "For a whole reply, use call.record()."
    raise TypeError(f"call.stream() needs something to iterate over, not a {kind.__name__}. {fix}")
