"""Hooks for the ``google-genai`` client.

Its public methods can make several requests, for function calling and continuation. The hooks sit on
the private methods under them, which make one each.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from ...agent.llm_call import LlmCall
from ...agent.requests import (
    Request,
    call_awaiting_stream,
    is_read_timeout,
    mark_as_seen,
    note_retry,
    request_in_flight,
)
from ...agent.streams import AsyncStream, Stream, Watch
from ...context.stacks import FRAME
from ...tracing.decorators import bind
from .hooks import Setup, hook

Method = Callable[..., Any]
# Opens the request for a private method's arguments, and whether it streams.
Opener = Callable[[dict[str, Any], bool], Request]

_opened: ContextVar[list[Watch] | None] = ContextVar("cortex_telemetry.gemini_watches", default=None)


def is_client(client: object) -> bool:
    return any(
        kind.__module__ == "google.genai.client" and kind.__name__ in ("Client", "AsyncClient")
        for kind in type(client).__mro__
    )


def owner_of(client: Any) -> Any:
    """What a client and its ``aio`` share."""
    return client._api_client


def install(client: Any, setup: Setup) -> None:
    api = owner_of(client)
    chat, embeddings = partial(_open, api, setup, "chat"), partial(_open, api, setup, "embeddings")
    if hasattr(client, "aio"):
        hook(client.models, "_generate_content", partial(_whole, chat))
        hook(client.models, "_embed_content", partial(_whole, embeddings))
        hook(client.models, "_generate_content_stream", partial(_streamed, chat))
        hook(client.models, "generate_content_stream", _keeping_context)
        hook(api, "_request_once", _counting_attempts)
    models = getattr(client, "aio", client).models
    hook(models, "_generate_content", partial(_async_whole, chat))
    hook(models, "_embed_content", partial(_async_whole, embeddings))
    hook(models, "_generate_content_stream", partial(_async_streamed, chat))
    hook(models, "generate_content_stream", _async_keeping_context)
    hook(api, "_async_request_once", _async_counting_attempts)


def _open(api: Any, setup: Setup, operation: str, arguments: dict[str, Any], streaming: bool) -> Request:
    host = urlsplit(api._http_options.base_url or "").hostname or ""
    config = arguments.get("config")
    options = config if isinstance(config, dict) else getattr(config, "__dict__", {})
    prompt = {"system_instruction": options.get("system_instruction"), "contents": arguments.get("contents")}
    return setup.request(
        host,
        operation,
        arguments.get("model"),
        streaming,
        {name: part for name, part in prompt.items() if part is not None},
        service_tier=options.get("service_tier"),
    )


def _whole(open_request: Opener, original: Method) -> Method:
    def call(**arguments: Any) -> Any:
        with open_request(arguments, False) as request:
            return _recorded(request, original(**arguments))

    return call


def _async_whole(open_request: Opener, original: Method) -> Method:
    async def call(**arguments: Any) -> Any:
        with open_request(arguments, False) as request:
            return _recorded(request, await original(**arguments))

    return call


def _recorded(request: Request, reply: Any) -> Any:
    request.record(reply)
    mark_as_seen(reply)
    return reply


def _streamed(open_request: Opener, original: Method) -> Method:
    def call(**arguments: Any) -> Iterator[Any]:
        with open_request(arguments, True) as request:
            # The request is made for the first chunk, which the caller is now waiting for. A refusal
            # belongs to the request, so the watch starts after it.
            source = original(**arguments)
            first = list(islice(source, 1))
            watch = request.watch(Watch(request.call))
            chunks = Stream(source, watch)
        yield from filter(watch.see, first)
        yield from chunks

    return call


def _async_streamed(open_request: Opener, original: Method) -> Method:
    async def call(**arguments: Any) -> AsyncStream:
        with open_request(arguments, True) as request:
            source = await original(**arguments)
            watch = request.watch(Watch(request.call))
            if (watches := _opened.get()) is not None:
                watches.append(watch)
            return AsyncStream(source, watch)

    return call


def _keeping_context(original: Method) -> Method:
    """The request is made when the stream is first read, when the caller's tenant may be long gone."""

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Iterator[Any]:
        chunks = original(*args, **kwargs)

        @bind
        def read(reader: LlmCall | None) -> Iterator[Any]:
            _continue_under(reader)
            yield from chunks

        def generate_content_stream() -> Iterator[Any]:
            yield from read(call_awaiting_stream())

        return generate_content_stream()

    return call


def _async_keeping_context(original: Method) -> Method:
    @wraps(original)
    async def call(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        chunks = await original(*args, **kwargs)

        @bind
        async def read(reader: LlmCall | None) -> AsyncGenerator[Any, None]:
            _continue_under(reader)
            watches: list[Watch] = []
            try:
                while (chunk := await _next_chunk(chunks, watches)) is not None:
                    yield chunk
            finally:
                # The SDK's nested generators would tell them only when the loop collects each in turn.
                for watch in watches:
                    watch.abandon()
                await chunks.aclose()

        async def generate_content_stream() -> AsyncIterator[Any]:
            bound = read(call_awaiting_stream())
            try:
                async for chunk in bound:
                    yield chunk
            finally:
                await bound.aclose()

        return generate_content_stream()

    return call


def _continue_under(reader: LlmCall | None) -> None:
    """A stream that was given to ``call.stream()`` is that call's request, wherever it was made."""
    if reader is not None:
        FRAME.set(reader)


async def _next_chunk(chunks: AsyncIterator[Any], watches: list[Watch]) -> Any:
    """None at the end. The streams that are opened for it join ``watches``."""
    _opened.set(watches)
    try:
        return await chunks.__anext__()
    except StopAsyncIteration:
        return None
    finally:
        _opened.set(None)


def _counting_attempts(original: Method) -> Method:
    def attempt(*args: Any, **kwargs: Any) -> Any:
        with _attempt():
            return original(*args, **kwargs)

    return attempt


def _async_counting_attempts(original: Method) -> Method:
    async def attempt(*args: Any, **kwargs: Any) -> Any:
        with _attempt():
            return await original(*args, **kwargs)

    return attempt


@contextmanager
def _attempt() -> Iterator[None]:
    call = request_in_flight()
    if call is None:
        yield
        return
    if call.was_sent:
        note_retry({}, call.timed_out)
    call.was_sent = True
    try:
        yield
    finally:
        call.timed_out = is_read_timeout(sys.exc_info()[1])
