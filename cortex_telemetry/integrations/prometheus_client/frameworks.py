"""prometheus_client's endpoints for aiohttp, Django and Twisted. Each loads its framework when it is used."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import Any

from ...metrics.multiprocess import membership
from ...metrics.registry import REGISTRY
from ...metrics.serving.apps import ScrapeRequest, make_wsgi_app, off_the_loop, respond


def _scrape_request(request: Any, query: str) -> ScrapeRequest:
    accepted = [request.headers.get(name, "") for name in ("Accept", "Accept-Encoding")]
    return ScrapeRequest(request.method, "", query, *accepted)


def make_aiohttp_handler(registry: Any = REGISTRY, disable_compression: bool = False) -> Any:
    async def handler(request: Any) -> Any:
        scrape = _scrape_request(request, request.rel_url.raw_query_string)
        status, headers, body = await off_the_loop(
            partial(respond, registry, scrape, not disable_compression)
        )
        return import_module("aiohttp.web").Response(status=status, headers=headers, body=body)

    membership.share(registry, handler)
    return handler


def _django_get(view: Any, request: Any, *_: object, **__: object) -> Any:
    scrape = _scrape_request(request, request.META.get("QUERY_STRING", ""))
    status, headers, body = respond(view.registry or REGISTRY, scrape)
    return import_module("django.http").HttpResponse(body, status=status, headers=headers)


def __getattr__(name: str) -> type:
    """The classes whose base is the framework's."""
    if name == "PrometheusDjangoView":
        members = {"registry": None, "multiprocess_mode": False, "get": _django_get, "options": _django_get}
        return type(name, (import_module("django.views").View,), members)
    if name != "MetricsResource":
        raise AttributeError(name)
    base, reactor = import_module("twisted.web.wsgi").WSGIResource, import_module("twisted.internet.reactor")

    def start(resource: Any, registry: Any = REGISTRY) -> None:
        base.__init__(resource, reactor, reactor.getThreadPool(), make_wsgi_app(registry))

    return type(name, (base,), {"__init__": start})
