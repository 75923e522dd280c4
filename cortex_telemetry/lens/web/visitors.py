"""Tell whose connection this is. The store is its owner's alone, but any local account can reach loopback."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path

_LOOPBACK = f"{int.from_bytes(bytes((127, 0, 0, 1)), sys.byteorder):08X}"
_TABLES = Path("/proc/net")


def can_tell_accounts(server_port: int) -> bool:
    """Whether the system lists sockets with their owners, as Linux does. The server's own is the test."""
    return any(local.endswith(f"{_LOOPBACK}:{server_port:04X}") for local, _, _ in _sockets())


def is_another_account(client_port: int, server_port: int) -> bool:
    """Whether the system says that neither we nor root own the other end."""
    client, server = f":{client_port:04X}", f"{_LOOPBACK}:{server_port:04X}"
    return any(
        local.endswith(client) and remote.endswith(server) and owner not in (0, os.geteuid())
        for local, remote, owner in _sockets()
    )


def _sockets() -> Iterator[tuple[str, str, int]]:
    for table in _TABLES.glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, _, _, _, _, owner, *_ = line.split()
            yield local, remote, int(owner)
