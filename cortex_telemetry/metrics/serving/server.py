"""Serve a registry over HTTP from a thread of its own."""

from __future__ import annotations

import contextlib
import errno
import socket
import socketserver
import threading
import time
import weakref
from http.server import BaseHTTPRequestHandler
from typing import Any

from ... import health, hooks
from ...lifecycle import threads
from ..multiprocess import membership
from ..registry import REGISTRY
from .apps import ScrapeRequest, respond

# One more connection closes the oldest, so slow clients can neither use up threads nor keep others out.
MAX_CONNECTIONS = 128
IDLE_SECONDS = 30
_POLL_SECONDS = 0.1
# How long a port may be in use, with no member known to serve it, before the user is told.
_PATIENCE_SECONDS = 5.0

_running: weakref.WeakSet[MetricsServer] = weakref.WeakSet()


class MetricsHandler(BaseHTTPRequestHandler):
    """An ``http.server`` handler that answers with ``registry``."""

    registry: Any = REGISTRY
    timeout = IDLE_SECONDS
    # The headers and the body are sent apart, and the second must not wait for an acknowledgement.
    disable_nagle_algorithm = True

    @classmethod
    def factory(cls, registry: Any) -> type[MetricsHandler]:
        """A handler class for another registry."""
        return type(cls.__name__, (cls,), {"registry": registry})

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        accepted = [",".join(self.headers.get_all(name, ())) for name in ("Accept", "Accept-Encoding")]
        status, headers, body = respond(self.registry, ScrapeRequest(self.command, path, query, *accepted))
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not worth a line each."""


class MetricsServer(socketserver.ThreadingMixIn, socketserver.TCPServer):
    """In a group it may stand by while another member has the port, and take over when that one exits."""

    daemon_threads = True
    timeout = _POLL_SECONDS

    def __init__(self, addr: str, port: int, registry: Any, tls: Any) -> None:
        places: Any = socket.getaddrinfo(addr or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        self.address_family = places[0][0]
        self._address = places[0][-1]
        super().__init__(self._address, MetricsHandler.factory(registry), bind_and_activate=False)
        self.socket.close()
        self.server_port = port
        self._tls = tls
        self._listening = False
        # Oldest first. Only the accepting thread adds to it.
        self._connections: dict[socket.socket, None] = {}
        self._stopping = threading.Event()
        self._serving = threading.Lock()

    def listen(self) -> None:
        both = self._address[0] == "::" and socket.has_dualstack_ipv6()
        self.socket = socket.create_server(self._address, family=self.address_family, dualstack_ipv6=both)
        self.server_address = self.socket.getsockname()
        self.server_port = self.socket.getsockname()[1]
        self._listening = True
        membership.serve_on(self.server_port)

    def serve_forever(self, poll_interval: float = _POLL_SECONDS) -> None:
        with self._serving:
            complain_at = time.monotonic() + _PATIENCE_SECONDS
            while not self._listening and not self._stopping.wait(poll_interval):
                with contextlib.suppress(OSError):
                    self.listen()
                if not self._listening and time.monotonic() > complain_at:
                    complain_at = float("inf")
                    self._check_port_holder()
            while not self._stopping.is_set():
                self.handle_request()
            self._close()

    def shutdown(self) -> None:
        """Stop serving and free the port."""
        self._stopping.set()
        with self._serving:
            self._close()

    def server_close(self) -> None:
        self.shutdown()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = self.socket.accept()
        if self._tls:
            # The handshake happens at the first read, in the connection's own thread.
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        for oldest in list(self._connections.copy())[: -MAX_CONNECTIONS + 1]:
            self._hang_up(oldest)
        self._connections[connection] = None
        return connection, address

    def close_request(self, request: Any) -> None:
        self._connections.pop(request, None)
        request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up or fails its handshake is no concern of the application's."""
        # Closing with data unread would reset the connection, and hide the TLS alert that says why.
        with contextlib.suppress(OSError):
            request.shutdown(socket.SHUT_WR)
            request.settimeout(1)
            while request.recv(4096):
                pass

    def _hang_up(self, connection: socket.socket) -> None:
        self._connections.pop(connection, None)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def _close(self) -> None:
        self.socket.close()
        for connection in self._connections.copy():
            self._hang_up(connection)
        if self._listening:
            membership.ports.discard(self.server_port)
        self._listening = False
        membership.stop_sharing(self)

    def _check_port_holder(self) -> None:
        if not membership.others_serve(self.server_port):
            detail = (
                f"Metrics are not served: another program has port {self.server_port}. Choose a free one."
            )
            health.fail("server", "port_in_use", detail)

    def _disown(self) -> None:
        """In a forked child, whose copies of the sockets would keep the port open with nobody serving."""
        self._stopping, self._serving = threading.Event(), threading.Lock()
        self._stopping.set()
        for connection in (self.socket, *self._connections):
            connection.close()
        self._connections, self._listening = {}, False


def start_http_server(
    port: int,
    addr: str = "0.0.0.0",
    registry: Any = REGISTRY,
    certfile: str | None = None,
    keyfile: str | None = None,
    client_cafile: str | None = None,
    client_capath: str | None = None,
    protocol: int | None = None,
    client_auth_required: bool = False,
    tls_min_version: Any = None,
    tls_max_version: Any = None,
) -> tuple[MetricsServer, threading.Thread | None]:
    """Serve ``registry`` until ``server.shutdown()``. Returns the server and its thread.

    Port 0 takes a free port, which is then in ``server.server_port``. ``certfile`` turns on TLS.
    """
    if not 0 <= int(port) <= 65535:
        raise ValueError(f"The port must be from 0 to 65535, not {port!r}.")
    tls = None
    if certfile:
        tls = _tls_context(certfile, keyfile, protocol, tls_min_version, tls_max_version)
        if client_auth_required:
            _require_client_certificates(tls, client_cafile, client_capath)
    elif keyfile or client_auth_required:
        raise ValueError("TLS needs the server's certificate. Pass certfile= too.")
    server = MetricsServer(addr, int(port), registry, tls)
    membership.share(registry, server)
    try:
        server.listen()
    except OSError as error:
        if error.errno != errno.EADDRINUSE or not membership.may_stand_by():
            server.shutdown()
            fix = "Choose another, or give processes that should share it one multiprocessDir."
            raise OSError(
                error.errno, f"Cannot serve metrics on port {port}: {error.strerror}. {fix}"
            ) from None
    _running.add(server)
    return server, threads.start_thread(server.serve_forever, "http")


start_wsgi_server = start_http_server


def _tls_context(certfile: str, keyfile: str | None, protocol: Any, lowest: Any, highest: Any) -> Any:
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if protocol is None else protocol)
    try:
        context.load_cert_chain(certfile, keyfile)
    except OSError as error:
        raise type(error)(f"Cannot load the certificate {certfile} with the key {keyfile}: {error}") from None
    if lowest is not None:
        context.minimum_version = lowest
    if highest is not None:
        context.maximum_version = highest
    return context


def _require_client_certificates(context: Any, cafile: str | None, capath: str | None) -> None:
    import ssl

    context.verify_mode = ssl.CERT_REQUIRED
    if cafile is None and capath is None:
        context.load_default_certs(ssl.Purpose.CLIENT_AUTH)
        return
    try:
        context.load_verify_locations(cafile, capath)
    except OSError as error:
        raise type(error)(f"Cannot load the clients' authority from {cafile or capath}: {error}") from None


def _after_fork() -> None:
    for server in list(_running):
        server._disown()
    _running.clear()


hooks.on_fork(child=_after_fork)
