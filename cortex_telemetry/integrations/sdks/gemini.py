"""Hooks for the ``google-genai`` client.

Its public methods can make several requests, for function calling and continuation. The hooks sit on
the two retry loops under them: the client's own, and that of its interactions API.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from functools import partial
from types import ModuleType
from typing import Any

from ... import health
from ...calls import seen
from ...calls.budgets import BudgetExceeded
from ...calls.call import Witness
from ...calls.frames import Frame
from ...calls.framing import parsed
from ...calls.layers import REFUSED, SDK, WIRE
from ...calls.watches import open_watches_inside
from ...context.stacks import capture, swap
from ...tracing.decorators import bind
from ..patching import patch, report_unknown_version, when_imported
from ..wire import aiohttp_hooks, endpoints, requests_hooks
from ..wire.httpx_hooks import Method
from ..wire.sockets import Session
from ..wire.witnesses import Fetch, Request
from .clients import options_of, watch_the_wire

_SUBJECT = "google-genai"
_API = f"_{__name__}.api"
_UNWATCHED = nullcontext()


def install(_: ModuleType) -> None:
    api, models = sys.modules["google.genai._api_client"].BaseApiClient, sys.modules["google.genai.models"]
    patch(_SUBJECT, api, "_request", partial(_around, _request))
    patch(_SUBJECT, api, "_async_request", partial(_async_around, partial(_through_aiohttp, _request)))
    patch(_SUBJECT, api, "download_file", partial(_around, _download))
    patch(_SUBJECT, api, "async_download_file", partial(_async_around, partial(_through_aiohttp, _download)))
    patch(_SUBJECT, models.Models, "generate_content_stream", _keeping_context)
    patch(_SUBJECT, models.AsyncModels, "generate_content_stream", _async_keeping_context)
    chats = sys.modules["google.genai.chats"]
    patch(_SUBJECT, chats.Chat, "send_message_stream", _keeping_context)
    patch(_SUBJECT, chats.AsyncChat, "send_message_stream", _async_keeping_context)
    for name in ("generate_content", "embed_content"):
        patch(_SUBJECT, models.Models, name, _marking)
        patch(_SUBJECT, models.AsyncModels, name, _async_marking)
    patch(_SUBJECT, sys.modules["google.genai.live"].AsyncLive, "connect", _connecting)
    watch_the_wire()
    when_imported("aiohttp", aiohttp_hooks.install)
    when_imported("requests", requests_hooks.install)
    when_imported("google.genai._gaos.google_genai", _install_interactions)


def owner_of(client: Any) -> Any:
    """The object that a client and its ``aio`` share."""
    return client._api_client


def _install_interactions(resources: ModuleType) -> None:
    sdk = sys.modules["google.genai._gaos.basesdk"]
    patch(_SUBJECT, sdk.BaseSDK, "do_request", partial(_around, _interaction))
    patch(_SUBJECT, sdk.AsyncBaseSDK, "do_request_async", partial(_async_around, _interaction))
    for name in ("build_google_genai_client", "build_google_genai_async_client"):
        patch(_SUBJECT, resources, name, _naming_the_client)


def _naming_the_client(original: Method) -> Method:
    def build(api_client: Any, *args: Any, **kwargs: Any) -> Any:
        sdk = original(api_client, *args, **kwargs)
        vars(sdk.sdk_configuration)[_API] = api_client
        return sdk

    return build


def _around(open_block: Method, original: Method) -> Method:
    def call(*args: Any, **kwargs: Any) -> Any:
        with _opened(open_block, args, kwargs):
            return original(*args, **kwargs)

    return call


def _async_around(open_block: Method, original: Method) -> Method:
    async def call(*args: Any, **kwargs: Any) -> Any:
        with _opened(open_block, args, kwargs):
            return await original(*args, **kwargs)

    return call


def _opened(open_block: Method, args: Any, kwargs: Any) -> AbstractContextManager[object]:
    try:
        return open_block(*args, **kwargs) or _UNWATCHED
    except BudgetExceeded:
        raise
    except Exception as error:
        report_unknown_version(_SUBJECT, error)
        return _UNWATCHED


def _request(api: Any, http_request: Any, *_: object, **__: object) -> Request | Fetch | None:
    return _block(api, http_request.method.upper(), http_request.url, http_request.data)


def _through_aiohttp(open_block: Method, api: Any, *args: Any, **kwargs: Any) -> Any:
    block = open_block(api, *args, **kwargs)
    if block is not None:
        block.uses_aiohttp = api._use_aiohttp()
    return block


def _download(api: Any, *_: object, **__: object) -> Fetch | None:
    options = options_of(api, _SUBJECT)
    return options and Fetch(options)


def _interaction(
    sdk: Any, hook_ctx: object, request: Any, *_: object, **__: object
) -> Request | Fetch | None:
    # Resources that were made before instrument() do not know their client, and have the default options.
    api = vars(sdk.sdk_configuration).get(_API, sdk)
    return _block(api, request.method, request.url, parsed(vars(request).get("_content", b"")))


def _block(api: Any, method: str, url: object, body: object) -> Request | Fetch | None:
    options = options_of(api, _SUBJECT)
    if options is None:
        return None
    place = requests_hooks.host_and_path(url)
    kind = endpoints.listed_as(method, place.path)
    if kind is endpoints.FREE:
        return None
    if kind is endpoints.RESULT or kind is endpoints.RESULT_LINES:
        return Fetch(options)
    return _SdkRequest(SDK, options, kind, place.host, place.path, body if type(body) is dict else {})


class _SdkRequest(Request):
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if WIRE not in self.call.layers:
            self.ending = "unreadable" if error is None else REFUSED
        Request.__exit__(self, kind, error, traceback)


def _is_watched(models_or_chat: Any) -> bool:
    api = getattr(getattr(models_or_chat, "_modules", models_or_chat), "_api_client", None)
    return api is not None and options_of(api, _SUBJECT) is not None


def _marking(original: Method) -> Method:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _marked(self, original(self, *args, **kwargs))

    return call


def _async_marking(original: Method) -> Method:
    async def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _marked(self, await original(self, *args, **kwargs))

    return call


def _marked(models: Any, reply: Any) -> Any:
    """Embeddings have no id by which an ``llm_call`` that is handed them could find their row."""
    if _is_watched(models) and not getattr(reply, "response_id", None):
        seen.mark_reply(reply)
    return reply


def _connecting(original: Method) -> Method:
    def watch(api: Any, model: str, live: Any) -> None:
        if (options := options_of(api, _SUBJECT)) is not None:
            host = requests_hooks.host_and_path(api._http_options.base_url).host
            Session(options, host, "/live", model.rpartition("/")[2]).attach(live._ws)

    @asynccontextmanager
    async def connect(self: Any, *, model: str, **kwargs: Any) -> AsyncIterator[Any]:
        async with original(self, model=model, **kwargs) as live:
            health.guarded("instrument", "socket", watch, self._api_client, model, live)
            yield live

    return connect


def _keeping_context(original: Method) -> Method:
    """The request is made when the stream is first read, when the caller's tenant may be long gone."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        chunks = original(self, *args, **kwargs)
        if not _is_watched(self):
            return chunks

        @bind
        def read(reader: Frame | None) -> Iterator[Any]:
            _continue_under(reader)
            yield from chunks

        def generate_content_stream() -> Iterator[Any]:
            yield from read(capture()[2])

        return generate_content_stream()

    return call


def _async_keeping_context(original: Method) -> Method:
    async def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        chunks = await original(self, *args, **kwargs)
        if not _is_watched(self):
            return chunks

        @bind
        async def read(reader: Frame | None) -> Any:
            _continue_under(reader)
            span, scope, outer = capture()
            # Only a frame of this stream's own tells its requests from those beside it.
            own = outer if isinstance(outer, Witness) else Frame({}, outer)
            swap((span, scope, own))
            try:
                async for chunk in chunks:
                    yield chunk
            finally:
                # The SDK's nested generators would tell them only when the loop collects each in turn.
                for watch in () if own is outer else open_watches_inside(own):
                    watch.abandon()
                await chunks.aclose()

        async def generate_content_stream() -> AsyncIterator[Any]:
            bound = read(capture()[2])
            try:
                async for chunk in bound:
                    yield chunk
            finally:
                await bound.aclose()

        return generate_content_stream()

    return call


def _continue_under(reader: Frame | None) -> None:
    """A stream that was given to ``call.stream()`` is that call's request, wherever it was made."""
    is_opening = isinstance(reader, Witness) and reader.call.is_streamed and not reader.call.is_answered
    if is_opening and reader is not None:
        swap((reader.span, capture()[1], reader))
