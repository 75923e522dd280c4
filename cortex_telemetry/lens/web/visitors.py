"""Tell whose connection this is. The store is its owner's alone, but any local account can reach loopback."""

from __future__ import annotations

import os
import sys
from pathlib import Path

_LOOPBACK = f"{int.from_bytes(bytes((127, 0, 0, 1)), sys.byteorder):08X}"


def is_another_account(client_port: int, server_port: int) -> bool:
    """Whether Linux says that neither we nor root own the other end. Other systems do not say."""
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, _, _, _, _, owner, *_ = line.split()
            is_ours = local.endswith(f":{client_port:04X}") and remote.endswith(
                f"{_LOOPBACK}:{server_port:04X}"
            )
            if is_ours and int(owner) not in (0, os.geteuid()):
                return True
    return False
