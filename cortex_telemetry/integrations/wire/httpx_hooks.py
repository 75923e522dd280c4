"""Hooks for ``httpx`` and ``httpx2``, at the exchange that lies below retries, redirects and auth flows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from ...calls.streams import AsyncStream, Lease, pump
from ...calls.watches import HIDDEN, Tap
from ..patching import patch
from .exchanges import begin

# Under this key a response holds the lease on its tap. The module's name keeps vendored copies apart.
LEASE = f"_{__name__}.lease"
# Under this key a response holds a function that wraps its iterator.
RELAY = f"_{__name__}.relay"
Method = Callable[..., Any]


def install(httpx: ModuleType) -> None:
    hook = partial(patch, "wire")
    hook(httpx.Client, "_send_single_request", _sending)
    hook(httpx.AsyncClient, "_send_single_request", _async_sending)
    for name in ("iter_bytes", "iter_raw", "aiter_bytes", "aiter_raw"):
        hook(
            httpx.Response, name, partial(_iterating, AsyncStream if name[0] == "a" else pump, "raw" in name)
        )
    hook(httpx.Response, "close", closing)
    hook(httpx.Response, "aclose", closing)


def _begin(request: Any) -> Any:
    return begin(
        "httpx", request.method, request.url, request.headers, partial(vars(request).get, "_content")
    )


def _sending(original: Method) -> Method:
    def send(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = _begin(request)
        if exchange is None:
            return original(self, request, *args, **kwargs)
        try:
            response = original(self, request, *args, **kwargs)
        except BaseException as error:
            exchange.failed(error)
            raise
        return _tapped(response, exchange.answered(response.status_code, dict(response.headers.items())))

    return send


def _async_sending(original: Method) -> Method:
    async def send(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = _begin(request)
        if exchange is None:
            return await original(self, request, *args, **kwargs)
        try:
            response = await original(self, request, *args, **kwargs)
        except BaseException as error:
            exchange.failed(error)
            raise
        return _tapped(response, exchange.answered(response.status_code, dict(response.headers.items())))

    return send


def _tapped(response: Any, tap: Tap | None) -> Any:
    fields = response.__dict__
    if tap is not None and "_content" in fields:  # A transport has read the body already.
        shown = tap.see(fields["_content"]), tap.finish(None)
        fields["_content"] = b"".join([piece for piece in shown if piece is not HIDDEN])
    elif tap is not None:
        fields[LEASE] = Lease(tap)
    return response


def _iterating(wrapper: Callable[[Any, Lease], Any], is_raw: bool, original: Method) -> Method:
    def iterate(self: Any, *args: Any, **kwargs: Any) -> Any:
        pieces, fields = original(self, *args, **kwargs), self.__dict__
        if RELAY in fields:
            pieces = fields.pop(RELAY)(pieces)
        lease = fields.get(LEASE)
        # iter_bytes reads through iter_raw, whose pieces may be compressed.
        if lease is None or lease.tap.is_pulling or (is_raw and "content-encoding" in self.headers):
            return pieces
        return wrapper(pieces, lease)

    return iterate


def closing(original: Method) -> Method:
    def close(self: Any) -> Any:
        lease = self.__dict__.pop(LEASE, None)
        if lease is not None and not lease.tap.is_pulling:
            lease.tap.abandon()
        return original(self)

    return close
