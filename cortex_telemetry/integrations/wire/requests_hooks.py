"""Hooks for ``requests``."""

from __future__ import annotations

from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any
from urllib.parse import unquote, urlsplit

from ...calls.streams import Lease, pump
from ..patching import patch
from .exchanges import begin
from .httpx_hooks import LEASE, Method, closing


def install(requests: ModuleType) -> None:
    patch("wire", requests.adapters.HTTPAdapter, "send", _sending)
    patch("wire", requests.Response, "iter_content", partial(_iterating, requests))
    patch("wire", requests.Response, "close", closing)


def host_and_path(url: object) -> SimpleNamespace:
    parts = urlsplit(str(url))
    return SimpleNamespace(host=parts.hostname or "", path=unquote(parts.path))


def _sending(original: Method) -> Method:
    def send(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = begin(
            "requests", request.method, host_and_path(request.url), request.headers, lambda: request.body
        )
        if exchange is None:
            return original(self, request, *args, **kwargs)
        try:
            response = original(self, request, *args, **kwargs)
        except BaseException as error:
            exchange.failed(error)
            raise
        tap = exchange.answered(response.status_code, response.headers)
        if tap is not None:
            response.__dict__[LEASE] = Lease(tap)
        return response

    return send


def _iterating(requests: ModuleType, original: Method) -> Method:
    def iter_content(self: Any, chunk_size: Any = 1, decode_unicode: bool = False) -> Any:
        lease = vars(self).get(LEASE)
        if lease is None or self._content_consumed:
            return original(self, chunk_size, decode_unicode)
        pieces = pump(original(self, chunk_size), lease)
        return requests.utils.stream_decode_response_unicode(pieces, self) if decode_unicode else pieces

    return iter_content
