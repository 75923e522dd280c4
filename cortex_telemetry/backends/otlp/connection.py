"""One kept-alive HTTP connection to an endpoint, with its TLS and its proxy.

This is ``http.client``, the layer under ``urllib``, which itself would reconnect for each request.
A redirect is returned like any other reply, so the headers reach no other host.
"""

from __future__ import annotations

import http.client
import socket
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from ... import health
from ...config import settings
from ...config.loading import SettingsError
from ...transport import client_tls, login_of
from .endpoints import Endpoint

if TYPE_CHECKING:
    import ssl

MAX_REPLY_BYTES = 4 * 2**20
_URL_CHARACTERS = "%/:?@!$&'()*+,;=[]"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes  # cut at MAX_REPLY_BYTES


class Connection:
    """For one thread at a time. Nothing is opened before the first ``post``."""

    def __init__(self, endpoint: Endpoint) -> None:
        url = urlsplit(endpoint.url)
        self._timeout = endpoint.timeout
        self._tls = _tls_context(endpoint) if url.scheme == "https" else None
        self._host = _host_of(url)
        self._target = quote(url._replace(scheme="", netloc="", fragment="").geturl() or "/", _URL_CHARACTERS)
        self._headers = {**login_of(url, "authorization"), **endpoint.headers}
        proxy = _proxy_for(url, endpoint.proxy)
        self._proxy = proxy and _host_of(proxy)
        self._proxy_headers = login_of(proxy, "proxy-authorization") if proxy else {}
        if proxy and not self._tls:
            self._target = f"http://{self._host}{self._target}"
            self._headers.update(self._proxy_headers)
        self._open: http.client.HTTPConnection | None = None
        # The address without its password and its query, which may hold a key.
        self.shown = f"{url.scheme}://{self._host}{url.path}"
        self.route = f"{self.shown} through the proxy {self._proxy}" if proxy else self.shown
        query = [unquote(pair.partition("=")[2]) for pair in url.query.split("&")]
        self.secrets = [
            *(value.rpartition(" ")[2] for value in {**self._headers, **self._proxy_headers}.values()),
            *query,
            unquote(url.password or ""),
        ]

    def post(self, body: bytes, headers: dict[str, str]) -> Reply:
        """Raises OSError or HTTPException if no reply came."""
        if self._open is not None and self._open.sock is not None:
            try:
                return self._exchange(self._open, body, headers)
            except socket.timeout:
                raise
            except OSError:
                pass  # The server closed it while it was idle, which is routine.
        self._open = self._new()
        return self._exchange(self._open, body, headers)

    def close(self) -> None:
        if self._open is not None:
            self._open.close()

    def abandon(self) -> None:
        """In a forked child, close its copy of the socket. That sends nothing and takes no lock."""
        inherited, self._open = self._open, None
        if inherited is not None and inherited.sock is not None:
            inherited.sock.close()

    def _new(self) -> http.client.HTTPConnection:
        first_hop = self._proxy or self._host
        if self._tls is None:
            return http.client.HTTPConnection(first_hop, timeout=self._timeout)
        connection = http.client.HTTPSConnection(first_hop, timeout=self._timeout, context=self._tls)
        if self._proxy:
            connection.set_tunnel(self._host, headers=self._proxy_headers)
        return connection

    def _exchange(
        self, connection: http.client.HTTPConnection, body: bytes, headers: dict[str, str]
    ) -> Reply:
        try:
            if connection.sock is None:
                connection.connect()
            try:
                connection.request("POST", self._target, body, {**self._headers, **headers})
            except ConnectionError:
                pass  # A server may answer 413 or 401 and hang up before it has read the body.
            with connection.getresponse() as response:
                return Reply(response.status, response.headers, _read(response, connection))
        except BaseException:
            connection.close()
            raise


def _read(response: http.client.HTTPResponse, connection: http.client.HTTPConnection) -> bytes:
    """The status has settled the batch already, so a body that breaks off must not get it sent again."""
    try:
        body = response.read(MAX_REPLY_BYTES)
    except (OSError, http.client.HTTPException):
        body = b""
    if not response.isclosed():
        connection.close()
    return body


def _host_of(url: SplitResult) -> str:
    try:
        # Encoding it here also loads the codec, which a worker must not be importing during a fork.
        host = (url.hostname or "").encode("idna").decode()
    except UnicodeError:
        raise SettingsError(f"{url.hostname!r} is not a host name. Correct the OTLP address.") from None
    return (f"[{host}]" if ":" in host else host) + (f":{url.port}" if url.port else "")


def _proxy_for(url: SplitResult, chosen: str | None) -> SplitResult | None:
    proxy = chosen or (None if proxy_bypass(_host_of(url)) else getproxies().get(url.scheme))
    if not proxy:
        return None
    try:
        parts = urlsplit(settings.url(proxy if "://" in proxy else f"http://{proxy}"))
        if parts.scheme == "http":
            return parts if parts.port else parts._replace(netloc=f"{parts.netloc.rstrip(':')}:80")
    except ValueError:
        pass
    rule = "must be an http:// address. An https endpoint stays encrypted through such a proxy."
    if chosen:
        raise SettingsError(f"Setting 'otlpProxy' {rule}")
    health.warn_once(("otlp", "proxy"), f"Ignoring {url.scheme.upper()}_PROXY for OTLP: it {rule}")
    return None


def _tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    setting = f"otlpCertificate ({endpoint.certificate})"
    try:
        context = client_tls(endpoint.certificate)  # alone first, so that the message names the right file
        if endpoint.client_certificate:
            setting = f"otlpClientCertificate ({endpoint.client_certificate}) with otlpClientKey"
            context = client_tls(endpoint.certificate, endpoint.client_certificate, endpoint.client_key)
    except OSError as error:
        raise SettingsError(
            f"Cannot load {setting}: {error.strerror}. Give the path of a PEM file that has no password."
        ) from None
    return context
