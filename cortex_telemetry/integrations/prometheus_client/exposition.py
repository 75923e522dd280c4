"""The functions of prometheus_client's exposition modules that differ from ours, or that we lack."""

from __future__ import annotations

import urllib.request
from collections.abc import Callable
from functools import partial
from typing import Any

from ...metrics.formats.escaping import ALLOW_UTF8, UNDERSCORES, escaped_name, is_legacy, quoted
from ...metrics.formats.exposition import CONTENT_TYPE_OPENMETRICS, render
from ...metrics.formats.family_text import Format
from ...metrics.formats.negotiation import accepts_gzip, choose_format
from ...metrics.registry import REGISTRY
from ...metrics.serving import apps, push
from ...transport import client_tls


def generate_latest(registry: Any = REGISTRY, escaping: str = UNDERSCORES) -> bytes:
    return b"".join(render(registry, Format(False, escaping), strict=True))


def generate_openmetrics(registry: Any, escaping: str = UNDERSCORES, version: str = "1.0.0") -> bytes:
    if not version.startswith(("0.", "1.")):
        raise ValueError(f"OpenMetrics {version} is a draft, and is not written. Pass version='1.0.0'.")
    return b"".join(render(registry, Format(True, escaping), strict=True))


def escape_metric_name(s: str, escaping: str = UNDERSCORES, label: bool = False) -> str:
    name = escaped_name(s, escaping, label) if s else s
    return name if not name or is_legacy(name, label) else quoted(name)


escape_label_name = partial(escape_metric_name, label=True)


def choose_encoder(accept_header: str | None) -> tuple[Callable[[Any], bytes], str]:
    # Never protobuf: callers decode the result as text.
    style, content_type = choose_format(accept_header or "", protobuf=False)
    if not style.openmetrics:
        return partial(generate_latest, escaping=style.escaping), content_type
    if "version=" not in str(accept_header):  # Escaping schemes came with version 1.0.0.
        return generate_openmetrics, CONTENT_TYPE_OPENMETRICS
    return partial(generate_openmetrics, escaping=style.escaping), content_type


def make_wsgi_app(registry: Any = REGISTRY, disable_compression: bool = False) -> Callable[..., list[bytes]]:
    """Ours, with only the headers that the peer sends."""
    application = apps.make_wsgi_app(registry, disable_compression)

    def with_fewer_headers(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
        def start(status: str, headers: push.Headers) -> None:
            start_response(status, [pair for pair in headers if pair[0] not in ("Vary", "Content-Length")])

        return application(environ, start)

    return with_fewer_headers


def gzip_accepted(accept_encoding_header: str | None) -> bool:
    return accepts_gzip(accept_encoding_header or "")


def write_to_textfile(
    path: str, registry: Any, escaping: str = ALLOW_UTF8, tmpdir: str | None = None
) -> None:
    push.write_to_textfile(path, registry, escaping, tmpdir)


class _RepeatAtRedirect(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: Any, *details: Any) -> urllib.request.Request:
        return urllib.request.Request(details[-1], request.data, request.headers, method=request.method)


def passthrough_redirect_handler(
    url: str, method: str, timeout: float | None, headers: push.Headers, data: bytes
) -> Callable[[], None]:
    """Follow redirects with the same method, body and headers. Use it only with a gateway that you trust."""
    return push.sender(url, method, timeout, headers, data, redirects=_RepeatAtRedirect)


def tls_auth_handler(
    url: str,
    method: str,
    timeout: float | None,
    headers: push.Headers,
    data: bytes,
    certfile: str,
    keyfile: str,
    cafile: str | None = None,
    protocol: int | None = None,
    insecure_skip_verify: bool = False,
) -> Callable[[], None]:
    """``protocol`` is ignored: the two ends agree on the newest version of TLS."""
    import ssl

    context = client_tls(cafile, certfile, keyfile)
    if insecure_skip_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return push.sender(url, method, timeout, headers, data, urllib.request.HTTPSHandler(context=context))
