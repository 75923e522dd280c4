"""The peers with which ``instrument(trust_attribution=...)`` lets this process exchange attribution."""

from __future__ import annotations

from collections.abc import Iterable

EVERYONE = object()
# EVERYONE, or the names of MCP servers.
trusted: set[object] = set()


def trust(peers: bool | Iterable[str]) -> None:
    if isinstance(peers, bool):
        names: list[object] = [EVERYONE] if peers else []
    else:
        names = [peers] if isinstance(peers, str) or not isinstance(peers, Iterable) else list(peers)
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"trust_attribution must be True, False or names of MCP servers, not {peers!r}.")
    trusted.clear()
    trusted.update(names)
