"""Serve the static files and the API, to this machine alone."""

from __future__ import annotations

import json
import re
import secrets
import socket
import socketserver
import sys
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from itertools import chain, islice
from typing import Any
from urllib.parse import parse_qsl

from ..errors import QueryError, StoreError, TraceNotFound
from ..store import Lens
from ..views import assets
from ..views.page import BASE_POLICY
from .api import ENDPOINTS
from .visitors import can_tell_accounts, is_another_account

LOOPBACK = "127.0.0.1"

# Another site can point its own name at 127.0.0.1, but the browser then sends that name as the Host.
# Any port is good, so that an SSH tunnel may use another.
_OUR_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d+)?", re.IGNORECASE)
_MEDIA_TYPES = {
    **assets.MEDIA_TYPES,
    "csv": "text/csv",
    "xlsx": "application/octet-stream",
    "json": "application/json",
}
_LINES_PER_CHUNK = 1000
_HEADERS = {
    "Content-Security-Policy": (
        f"{BASE_POLICY}; frame-ancestors 'none'; "
        "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Connection": "close",
}


class LensServer(socketserver.ThreadingTCPServer):
    """Listens as soon as it is made. Port 0 takes any free one."""

    daemon_threads = True
    # On Windows, that option would let two servers share the port.
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = socket.SOMAXCONN

    def __init__(self, lens: Lens, port: int = 0) -> None:
        super().__init__((LOOPBACK, port), _Handler)
        self.lens = lens
        port = self.server_address[1]
        self.origin = f"http://{LOOPBACK}:{port}"
        # Where we cannot tell who is asking, only those who were given the address may.
        self.root = "/" if can_tell_accounts(port) else f"/{secrets.token_hex(16)}/"
        self.url = self.origin + self.root

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A browser hangs up whenever its user moves on.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: LensServer
    protocol_version = "HTTP/1.1"
    timeout = 60

    def do_GET(self) -> None:
        root = self.server.root
        path, _, query = self.path[len(root) :].partition("?")
        if not _OUR_HOST.fullmatch(self.headers.get("Host", "")):
            self._refuse(HTTPStatus.FORBIDDEN, f"This server answers only as {self.server.origin}/")
        elif not secrets.compare_digest(self.path[: len(root)].encode(), root.encode()):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the whole address that the ui command printed.")
        elif not path.startswith("api/"):
            self._send_file(path or "index.html")
        elif is_another_account(self.client_address[1], self.server.server_address[1]):
            self._refuse(
                HTTPStatus.FORBIDDEN, "Only the account that started this server can read through it."
            )
        else:
            self._answer(path.removeprefix("api/"), dict(parse_qsl(query, keep_blank_values=True)))

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Say nothing: addresses hold tenants' names and whatever was searched for."""

    def _send_file(self, name: str) -> None:
        try:
            text = assets.read(name)
        except OSError:
            self._refuse(HTTPStatus.NOT_FOUND, f"There is no such page. Open {self.server.url}")
        else:
            self._send(HTTPStatus.OK, name.rpartition(".")[2], text)

    def _answer(self, name: str, query: dict[str, str]) -> None:
        if name not in ENDPOINTS:
            self._refuse(HTTPStatus.NOT_FOUND, f"There is no such query. Use one of {', '.join(ENDPOINTS)}.")
            return
        try:
            answer = ENDPOINTS[name](self.server.lens, query)
            # The first row comes before the headers, since a wrong query fails by then.
            first = "".join(islice(answer, 2)) if isinstance(answer, Iterator) else ""
        except QueryError as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except TraceNotFound as error:
            self._refuse(HTTPStatus.NOT_FOUND, str(error))
        except StoreError as error:
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except Exception:
            self._refuse(
                HTTPStatus.INTERNAL_SERVER_ERROR, "The query failed. The server's terminal says why."
            )
            raise
        else:
            if isinstance(answer, dict):
                self._send(HTTPStatus.OK, "json", json.dumps(answer, separators=(",", ":")))
            elif isinstance(answer, Iterator):
                self._send_in_chunks(name.rpartition(".")[2], chain([first], answer))
            else:
                self._send(HTTPStatus.OK, name.rpartition(".")[2], answer)

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._send(status, "json", json.dumps({"error": reason}))

    def _send(self, status: HTTPStatus, extension: str, content: str | bytes) -> None:
        body = content.encode() if isinstance(content, str) else content
        if self._send_headers(status, extension, {"Content-Length": str(len(body))}):
            self.wfile.write(body)

    def _send_in_chunks(self, extension: str, lines: Iterator[str]) -> None:
        """A failure leaves out the last, empty chunk, so the browser does not save half a bill as whole."""
        if self._send_headers(HTTPStatus.OK, extension, {"Transfer-Encoding": "chunked"}):
            while chunk := "".join(islice(lines, _LINES_PER_CHUNK)).encode():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    def _send_headers(self, status: HTTPStatus, extension: str, framing: dict[str, str]) -> bool:
        """Returns whether a body should follow."""
        self.send_response(status)
        self.send_header("Content-Type", f"{_MEDIA_TYPES[extension]}; charset=utf-8")
        for name, value in {**framing, **_HEADERS}.items():
            self.send_header(name, value)
        self.end_headers()
        return self.command != "HEAD"
