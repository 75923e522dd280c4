"""Find the route template that handled a request. A raw path would make a series for every URL."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any


def asgi_route(scope: Mapping[str, Any]) -> str | None:
    if "router" in scope:
        return _starlette_route(scope)
    return _django_route(scope.get("path", "").removeprefix(scope.get("root_path", "")))


def wsgi_route(environ: Mapping[str, Any]) -> str | None:
    """Call this from ``start_response``: Flask forgets its request before it returns."""
    request = environ.get("werkzeug.request")
    if hasattr(request, "url_rule"):
        return getattr(getattr(request, "url_rule", None), "rule", None)
    return _django_route(environ.get("PATH_INFO") or "/")


def _starlette_route(scope: Mapping[str, Any]) -> str | None:
    route: Any = scope.get("route")
    if route is None and "endpoint" in scope:  # FastAPI does not name a plain route, such as /docs.
        routes = getattr(scope.get("app"), "routes", ())
        route = next((each for each in routes if getattr(each, "endpoint", None) is scope["endpoint"]), None)
    # A route of an included FastAPI router does not know that router's prefix.
    included = scope.get("fastapi", {}).get("effective_route_context")
    if included is not None and route in (None, included.original_route):
        route = included.starlette_route or included
    is_endpoint = hasattr(route, "endpoint")
    if "app_root_path" not in scope:
        return route.path_format if is_endpoint else None
    mounted = scope["root_path"].removeprefix(scope["app_root_path"])
    return _mount_template(mounted, scope["router"].routes) + (
        route.path_format if is_endpoint else "/{path}"
    )


def _mount_template(mounted: str, routes: Iterable[Any]) -> str:
    """Starlette keeps only the text that its mounts matched, so match it again."""
    if not mounted:
        return ""
    # FastAPI keeps an included router as one entry, and has a function that lists its routes.
    for entry in getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)(routes):
        mount = getattr(entry, "starlette_route", None) or entry
        is_mount = hasattr(mount, "path_regex") and hasattr(mount, "routes")
        if is_mount and (match := mount.path_regex.match(f"{mounted}/")):
            template: str = mount.path_format.removesuffix("/{path}")
            return template + _mount_template(f"/{match['path']}"[:-1], mount.routes)
    return "/{mount}"


def _django_route(path: str) -> str | None:
    if "django.core.handlers.base" not in sys.modules or not sys.modules["django.conf"].settings.configured:
        return None
    urls = sys.modules["django.urls"]
    try:
        return f"/{urls.resolve(path).route.removeprefix('^')}"
    except urls.Resolver404:
        return None
