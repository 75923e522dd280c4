"""Hooks for ``aiohttp``, where the ``google-genai`` client sends through it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ...calls.streams import AsyncStream, Lease
from ...context.stacks import capture
from ..patching import patch
from .exchanges import begin
from .httpx_hooks import Method
from .requests_hooks import host_and_path
from .witnesses import sdk_request


def install(aiohttp: ModuleType) -> None:
    patch("wire", aiohttp.ClientSession, "_request", _sending)


def _sending(original: Method) -> Method:
    async def send(self: Any, method: str, url: Any, *args: Any, **kwargs: Any) -> Any:
        around, exchange = sdk_request(capture()[2]), None
        # An httpx client can have aiohttp as its transport, and is watched already.
        if around is not None and around.uses_aiohttp:
            exchange = begin("aiohttp", method.upper(), host_and_path(url), {}, lambda: kwargs.get("data"))
        if exchange is None:
            return await original(self, method, url, *args, **kwargs)
        try:
            response = await original(self, method, url, *args, **kwargs)
        except BaseException as error:
            exchange.failed(error)
            raise
        tap = exchange.answered(response.status, response.headers)
        if tap is not None:
            response.content = _Content(response.content, Lease(tap))
        return response

    return send


class _Content:
    """A response's ``StreamReader``, tapped in each way that the SDK reads it."""

    def __init__(self, reader: Any, lease: Lease) -> None:
        self._reader, self._lease = reader, lease

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def iter_any(self) -> AsyncStream:
        return AsyncStream(self._reader.iter_any(), self._lease)

    def iter_chunked(self, size: int) -> AsyncStream:
        return AsyncStream(self._reader.iter_chunked(size), self._lease)

    async def read(self, size: int = -1) -> Any:
        if size >= 0:
            return await self._reader.read(size)
        return b"".join([piece async for piece in self.iter_any()])

    def set_exception(self, *arguments: Any) -> None:
        """aiohttp tells the reader in this way that its response was closed."""
        if not self._lease.tap.is_pulling:
            self._lease.tap.abandon()
        self._reader.set_exception(*arguments)
