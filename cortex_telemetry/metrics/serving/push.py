"""Hand metrics to a Pushgateway or to node_exporter, for jobs that end before a scrape would come."""

from __future__ import annotations

import base64
import os
import socket
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

from ...files import replace_file
from ...redaction.credentials import printable
from ...text import encodable
from ...transport import basic_auth, client_tls, gzipped, login_of
from ..formats.escaping import UNDERSCORES, escaped_name
from ..formats.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from ..registry import REGISTRY, as_pushed

Headers = list[tuple[str, str]]
# Takes url, method, timeout, headers and data by name, and returns the function that sends them.
Handler = Callable[..., Callable[[], object]]
_MAX_REPLY_BYTES = 1000


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would turn a POST into a GET with no body, and report success."""

    def redirect_request(self, *_: Any) -> None:
        return None


def default_handler(
    url: str, method: str, timeout: float | None, headers: Headers, data: bytes
) -> Callable[[], None]:
    return sender(url, method, timeout, headers, data)


def basic_auth_handler(
    url: str,
    method: str,
    timeout: float | None,
    headers: Headers,
    data: bytes,
    username: str | None = None,
    password: str | None = None,
) -> Callable[[], None]:
    if username is not None and password is not None:
        headers = [*headers, ("Authorization", basic_auth(username, password))]
    return sender(url, method, timeout, headers, data)


def tls_auth_handler(
    url: str,
    method: str,
    timeout: float | None,
    headers: Headers,
    data: bytes,
    certfile: str,
    keyfile: str,
    cafile: str | None = None,
) -> Callable[[], None]:
    """Send with a client certificate. ``cafile`` holds the authority of the gateway's own."""
    https = urllib.request.HTTPSHandler(context=client_tls(cafile, certfile, keyfile))
    return sender(url, method, timeout, headers, data, https)


def sender(
    url: str,
    method: str,
    timeout: float | None,
    headers: Headers,
    data: bytes,
    *extra: Any,
    redirects: Any = _NoRedirects,
) -> Callable[[], None]:
    def send() -> None:
        request = urllib.request.Request(url, data, dict(headers), method=method)
        try:
            urllib.request.build_opener(redirects, *extra).open(request, timeout=timeout).close()
        except HTTPError as error:
            with error:
                said = printable(error.read(_MAX_REPLY_BYTES).decode("utf-8", "replace").strip())
            if error.code < 400:
                said = "It redirects. Use the gateway's final address."
            error.msg = f"{error.msg}, from the Pushgateway. {said}"
            raise

    return send


def push_to_gateway(
    gateway: str,
    job: str,
    registry: Any = REGISTRY,
    grouping_key: Mapping[str, Any] | None = None,
    timeout: float | None = 30,
    handler: Handler = default_handler,
    compression: str | None = None,
) -> None:
    """Replace all metrics of this job and grouping key. A failure raises OSError."""
    _call("PUT", gateway, job, grouping_key, timeout, handler, *_body(registry, compression))


def pushadd_to_gateway(
    gateway: str,
    job: str,
    registry: Any = REGISTRY,
    grouping_key: Mapping[str, Any] | None = None,
    timeout: float | None = 30,
    handler: Handler = default_handler,
    compression: str | None = None,
) -> None:
    """Replace only the families that ``registry`` has."""
    _call("POST", gateway, job, grouping_key, timeout, handler, *_body(registry, compression))


def delete_from_gateway(
    gateway: str,
    job: str,
    grouping_key: Mapping[str, Any] | None = None,
    timeout: float | None = 30,
    handler: Handler = default_handler,
) -> None:
    """Delete all metrics of this job and grouping key."""
    _call("DELETE", gateway, job, grouping_key, timeout, handler, b"", [])


def instance_ip_grouping_key() -> dict[str, str]:
    """A grouping key that tells hosts apart: ``instance``, set to the address of this host's name."""
    return {"instance": socket.gethostbyname(socket.gethostname())}


def _body(registry: Any, compression: str | None) -> tuple[bytes, Headers]:
    if compression not in (None, "gzip"):
        raise ValueError(f"Unknown compression {compression!r}. Use 'gzip' or None.")
    data = as_pushed(registry, lambda: generate_latest(REGISTRY if registry is None else registry))
    return (gzipped([data]), [("Content-Encoding", "gzip")]) if compression else (data, [])


def _call(
    method: str,
    gateway: str,
    job: str,
    grouping_key: Mapping[str, Any] | None,
    timeout: float | None,
    handler: Handler,
    data: bytes,
    headers: Headers,
) -> None:
    address = urlsplit(gateway if "://" in gateway else f"http://{gateway}")
    if address.scheme not in ("http", "https") or not address.hostname:
        raise ValueError("The gateway must be an http or https address, such as localhost:9091.")
    if not job:
        raise ValueError("A push needs the name of its job, such as job='nightly'.")
    headers = [
        ("Content-Type", CONTENT_TYPE_PLAIN_0_0_4),
        *headers,
        *login_of(address, "Authorization").items(),
    ]
    pairs = [("job", job), *sorted((grouping_key or {}).items())]
    path = "".join(_path_segments(str(name), str(value)) for name, value in pairs)
    url = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}/metrics{path}"
    handler(url=url, method=method, timeout=timeout, headers=headers, data=data)()


def _path_segments(name: str, value: str) -> str:
    name, value = escaped_name(name, UNDERSCORES, label=True), encodable(value)
    # The gateway's router would split at a slash, even an escaped one, and tidy away the rest.
    if "/" in value or " " in value or value in ("", ".", ".."):
        return f"/{name}@base64/{base64.urlsafe_b64encode(value.encode()).decode() or '='}"
    return f"/{name}/{quote(value, safe='')}"


def write_to_textfile(
    path: str | os.PathLike[str],
    registry: Any = REGISTRY,
    escaping: str = UNDERSCORES,
    tmpdir: str | os.PathLike[str] | None = None,
) -> None:
    """Write ``path`` in one step, so that a reader never sees half of it.

    node_exporter wants a name that ends in ``.prom``. ``tmpdir`` must be on the same file system.
    """
    data = as_pushed(registry, lambda: generate_latest(registry, escaping))
    replace_file(Path(path), data, None if tmpdir is None else Path(tmpdir))
