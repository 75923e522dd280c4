"""Watch a provider's stream as its consumer reads it, and never ahead of that.

The consumer owns the wrapper, and the wrapper a lease on the watch. Nothing points back, so a wrapper
that is dropped is collected, and that ends the watch.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from time import perf_counter
from typing import TYPE_CHECKING, Any, cast
from weakref import ref

from .. import hooks
from ..config import settings
from ..context.stacks import FRAME
from ..redaction import exceptions
from ..redaction.content import reply_text
from ..usage.reading.replies import StreamReader
from .frames import outward

if TYPE_CHECKING:
    from .llm_call import LlmCall

# With no text in this many chunks, the stream has a shape that we do not know.
_MAX_CHUNKS_BEFORE_TEXT = 32
_STREAM_HELPERS = ("openai.lib.streaming", "anthropic.lib.streaming")
# Taking a watch out of this set is what ends it, so that happens once, and never in a forked child.
_open: set[Watch] = set()


class Watch:
    """What one stream has shown so far. It holds its call, and the frames around that, open."""

    def __init__(self, call: LlmCall, hides: Callable[[Any], bool] | None = None) -> None:
        self.call = call
        self.reader = StreamReader()
        self.chunks = 0
        self.first_token_at = 0.0
        # The reply so far, if capture is on. It stops growing a little past maxContentLength.
        self.text: list[str] | None = [] if settings.active.capture_content else None
        # For ``pulling``. A generator knows by itself whether it is running, at no cost for each chunk.
        self.is_waiting = False
        self.pumps: list[ref[Any]] = []
        self._room = 2 * settings.active.max_content_length
        self._wants_text = True
        self._has_token = False
        self._hides = hides
        # A class of chunk that says nothing new unless it has usage. The wrappers only count such
        # chunks: OpenAI's SDK parses a chunk so fast that a call to see() would add 4%. See the benchmarks.
        self.quiet_type: Any = None
        self._held = list(outward(call))
        for frame in self._held:
            frame.hold()
        _open.add(self)
        hooks.on_stop(_abandon_all)

    @property
    def is_open(self) -> bool:
        return self in _open

    @property
    def pulling(self) -> bool:
        """Whether the source is producing a chunk.

        An SDK closes its response then too, on its way to the end or to an error, and that is no abandonment.
        """
        return self.is_waiting or any(getattr(pump(), "gi_running", False) for pump in self.pumps)

    def see(self, chunk: Any) -> bool:
        """Take note of a chunk, and say whether the consumer should get it."""
        self.chunks += 1
        self.reader.feed(chunk)
        if self._wants_text:
            self._read_text(reply_text(chunk))
        if not self._wants_text and _is_openai_chat_chunk(chunk):
            self.quiet_type = type(chunk)
        return self._hides is None or not self._hides(chunk)

    def _read_text(self, text: str) -> None:
        # The first chunks often hold only a role or an id. They count until a token shows.
        if not self._has_token and (text or self.chunks == 1):
            self.first_token_at, self._has_token = perf_counter(), bool(text)
        if self.text is None:
            self._wants_text = not self._has_token and self.chunks < _MAX_CHUNKS_BEFORE_TEXT
        elif text:
            self.text.append(text)
            self._room -= len(text)
            self._wants_text = self._room > 0

    def end(self, incomplete: str | None = None, error: BaseException | None = None) -> None:
        """Report to the call. Only the first ending counts."""
        if self._leave():
            try:
                # A consumer that stops at the closing event has read it all.
                self.call.end_stream(self, None if self.reader.finished else incomplete, error)
            finally:
                self._release()

    def finish(self, last_chunk: Any) -> None:
        """End for a source that is exhausted. Groq puts its usage elsewhere, in a chunk that looks quiet."""
        if type(last_chunk) is self.quiet_type and last_chunk.usage is None:
            self.reader.feed(last_chunk)
        self.end()

    def interrupt(self, error: BaseException) -> None:
        """End for an exception from the source."""
        if type(error) is GeneratorExit:
            self.abandon()
        else:
            self.end("stream_error" if exceptions.is_failure(error) else "cancelled", error)

    def abandon(self, error: BaseException | None = None) -> None:
        """End because the consumer stopped reading, with the exception that made it stop, if any."""
        cancelled = (
            error is not None and not exceptions.is_failure(error) and type(error) is not GeneratorExit
        )
        self.end("cancelled" if cancelled else "abandoned")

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
        previous = FRAME.get()
        FRAME.set(self.call)
        self.is_waiting = True
        try:
            yield
        except StopAsyncIteration:
            raise
        except BaseException as error:
            self.interrupt(error)
            raise
        finally:
            self.is_waiting = False
            FRAME.set(previous)


def _is_openai_chat_chunk(chunk: object) -> bool:
    return type(chunk).__name__ == "ChatCompletionChunk" and type(chunk).__module__.startswith("openai.")


def _abandon_all(deadline: float, exiting: bool) -> None:
    if exiting:
        for watch in _open.copy():
            watch.abandon()


hooks.on_fork(child=_open.clear)


class Lease:
    """Whoever can still read the stream keeps this. When it is collected, the stream is abandoned."""

    __slots__ = ("watch",)

    def __init__(self, watch: Watch) -> None:
        self.watch = watch

    def __del__(self) -> None:
        self.watch.abandon()


def _pump(source: Iterable[Any], lease: Lease, see: Callable[[Any], bool]) -> Iterator[Any]:
    """A generator, as a ``for`` loop resumes one in half the time that it takes to call ``__next__``."""
    watch = lease.watch
    with watch.opening():
        iterator = iter(source)
        first = list(islice(iterator, 1))
    chunk: Any = None
    quiet_type: Any = None
    try:
        for chunk in chain(first, iterator):
            if type(chunk) is quiet_type and chunk.usage is None:
                watch.chunks += 1
                yield chunk
            elif see(chunk):
                quiet_type = watch.quiet_type
                yield chunk
    except BaseException as error:
        watch.interrupt(error)
        raise
    watch.finish(chunk)


class _Proxy:
    """The stream in every way but iteration and closing."""

    __slots__ = ("__weakref__", "_iterator", "_last", "_lease", "_manager", "_see", "_source", "_watch")

    def __init__(self, source: Any, watch: Watch, see: Callable[[Any], bool] | None = None) -> None:
        # They differ once a manager, such as an SDK's stream helper, has been entered.
        self._manager = source
        self._watch = watch
        self._lease = Lease(watch)
        self._see = see or watch.see
        self._iterator: Any = None
        self._last: Any = None
        self._read_from(source)

    def _read_from(self, source: Any) -> None:
        self._source = source
        # An SDK's stream helper can be read past us, through text_stream or get_final_message(), so we
        # stand inside it.
        if type(source).__module__.startswith(_STREAM_HELPERS) and hasattr(source, "_iterator"):
            if not isinstance(source._iterator, _Proxy):
                source._iterator = type(self)(source._iterator, self._watch)
            self._see = lambda chunk: True

    def __getattr__(self, name: str) -> Any:
        if name in _Proxy.__slots__:  # On a copy that is still empty.
            raise AttributeError(name)
        return getattr(self._source, name)

    def __repr__(self) -> str:
        return f"<watched {self._source!r}>"


class Stream(_Proxy):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        if self._iterator is None:
            self._iterator = _pump(self._source, self._lease, self._see)
            self._watch.pumps.append(ref(self._iterator))
        return cast("Iterator[Any]", self._iterator)

    def __next__(self) -> Any:
        return next(self._iterator or self.__iter__())

    def __enter__(self) -> Stream:
        if hasattr(self._manager, "__enter__"):
            with self._watch.opening():
                self._read_from(self._manager.__enter__())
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
            watch.is_waiting = True
            try:
                chunk = self._last = await (
                    self._first_async() if self._iterator is None else self._iterator.__anext__()
                )
            except StopAsyncIteration:
                watch.finish(self._last)
                raise
            except BaseException as error:
                watch.interrupt(error)
                raise
            watch.is_waiting = False
            if type(chunk) is watch.quiet_type and chunk.usage is None:
                watch.chunks += 1
                return chunk
            if self._see(chunk):
                return chunk

    async def _first_async(self) -> Any:
        with self._watch.opening():
            self._iterator = self._source.__aiter__()
            return await self._iterator.__anext__()

    async def __aenter__(self) -> AsyncStream:
        if hasattr(self._manager, "__aenter__"):
            with self._watch.opening():
                self._read_from(await self._manager.__aenter__())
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
