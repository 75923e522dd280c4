"""Pass a stream on to its consumer through a tap, and never read ahead.

The consumer owns the wrapper, and the wrapper a lease on the tap. Nothing points back, so a wrapper that
is dropped is collected, and that ends the tap.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from typing import Any, cast

from .watches import HIDDEN, Tap

# Makes the block in which a lazy source opens. Such a source makes its request only then.
Opening = Callable[[], AbstractContextManager[object]]


class Lease:
    """Whoever can still read the stream keeps this. When it is collected, the stream is abandoned."""

    __slots__ = ("tap",)

    def __init__(self, tap: Tap) -> None:
        self.tap = tap

    def __del__(self) -> None:
        self.tap.abandon()


def pump(source: Iterable[Any], lease: Lease, opening: Opening | None = None) -> Iterator[Any]:
    """A generator, as a ``for`` loop resumes one in half the time that it takes to call ``__next__``."""
    tap = lease.tap
    see = tap.see
    chunk: Any = None
    try:
        tap.is_pulling = True
        if opening is not None:
            with opening():
                iterator = iter(source)
                source = chain(list(islice(iterator, 1)), iterator)
        for chunk in source:
            tap.is_pulling = False
            if type(chunk) is tap.quiet_type and chunk.usage is None:
                tap.chunks += 1
                yield chunk
            elif (shown := see(chunk)) is not HIDDEN:
                yield shown
            tap.is_pulling = True
    except BaseException as error:
        tap.interrupt(error)
        raise
    if (shown := tap.finish(chunk)) is not HIDDEN:
        yield shown


class _Proxy:
    """The stream in every way but iteration and closing."""

    __slots__ = ("__weakref__", "_iterator", "_last", "_lease", "_manager", "_opening", "_source", "_tap")

    def __init__(self, source: Any, lease: Lease, opening: Opening = nullcontext) -> None:
        # They differ once a manager, such as an SDK's stream helper, has been entered.
        self._manager = source
        self._lease, self._tap, self._opening = lease, lease.tap, opening
        self._iterator: Any = None
        self._last: Any = None
        self._read_from(source)

    def _read_from(self, source: Any) -> None:
        self._source = source
        # An SDK's stream helper can be read past us, through text_stream or get_final_message(), so we
        # stand inside it.
        if ".lib.streaming" in type(source).__module__ and hasattr(source, "_iterator"):
            if not isinstance(source._iterator, _Proxy):
                source._iterator = type(self)(source._iterator, self._lease)
            self._tap = Tap()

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
            lease = self._lease if self._tap is self._lease.tap else Lease(self._tap)
            self._iterator = pump(self._source, lease, self._opening)
        return cast("Iterator[Any]", self._iterator)

    def __next__(self) -> Any:
        return next(self._iterator or self.__iter__())

    def __enter__(self) -> Stream:
        if hasattr(self._manager, "__enter__"):
            try:
                with self._opening():
                    self._read_from(self._manager.__enter__())
            except BaseException as error:
                self._tap.interrupt(error)
                raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> Any:
        self._lease.tap.abandon(error)
        if hasattr(self._manager, "__exit__"):
            return self._manager.__exit__(kind, error, traceback)
        return self.close()

    def close(self) -> Any:
        self._lease.tap.abandon()
        return self._source.close() if hasattr(self._source, "close") else None


class AsyncStream(_Proxy):
    __slots__ = ()

    def __aiter__(self) -> AsyncStream:
        return self

    async def __anext__(self) -> Any:
        tap = self._tap
        while True:
            tap.is_pulling = True
            try:
                chunk = self._last = await (
                    self._first_async() if self._iterator is None else self._iterator.__anext__()
                )
            except StopAsyncIteration:
                if (shown := tap.finish(self._last)) is HIDDEN:
                    raise
                return shown
            except BaseException as error:
                tap.interrupt(error)
                raise
            tap.is_pulling = False
            if type(chunk) is tap.quiet_type and chunk.usage is None:
                tap.chunks += 1
                return chunk
            if (shown := tap.see(chunk)) is not HIDDEN:
                return shown

    async def _first_async(self) -> Any:
        with self._opening():
            self._iterator = self._source.__aiter__()
            return await self._iterator.__anext__()

    async def __aenter__(self) -> AsyncStream:
        if hasattr(self._manager, "__aenter__"):
            try:
                with self._opening():
                    self._read_from(await self._manager.__aenter__())
            except BaseException as error:
                self._tap.interrupt(error)
                raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> Any:
        self._lease.tap.abandon(error)
        if hasattr(self._manager, "__aexit__"):
            return await self._manager.__aexit__(kind, error, traceback)
        await self.aclose()
        return None

    async def aclose(self) -> None:
        self._lease.tap.abandon()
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
