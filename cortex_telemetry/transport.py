"""What our HTTP clients and servers share: gzip, Basic authentication and a client's TLS.

zlib and ssl load only when they are used, because some builds of Python lack them.
"""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, unquote

if TYPE_CHECKING:
    import ssl


def gzipped(pieces: Iterable[bytes]) -> bytes:
    import zlib

    # Higher levels take several times as long, and save little on such regular text.
    compressor = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS)
    return b"".join([*map(compressor.compress, pieces), compressor.flush()])


def basic_auth(username: str, password: str) -> str:
    """The value of an Authorization header."""
    return f"Basic {b64encode(f'{username}:{password}'.encode()).decode()}"


def login_of(url: SplitResult, header: str) -> dict[str, str]:
    """The header that carries the URL's ``user:password@``, if it has one."""
    if not (url.username or url.password):
        return {}
    return {header: basic_auth(unquote(url.username or ""), unquote(url.password or ""))}


def client_tls(cafile: str | None, certfile: str | None = None, keyfile: str | None = None) -> ssl.SSLContext:
    import ssl

    context = ssl.create_default_context(cafile=cafile)
    if certfile:
        # With no password given, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(certfile, keyfile, password="")
    return context
