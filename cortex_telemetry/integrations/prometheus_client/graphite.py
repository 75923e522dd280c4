"""prometheus_client's bridge to Graphite: a line of text for each sample, over TCP."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ... import health
from ...lifecycle import threads
from ...metrics.registry import REGISTRY, as_pushed

_safe = partial(re.compile("[^A-Za-z0-9_-]").sub, "_")


class GraphiteBridge:
    def __init__(
        self,
        address: tuple[str, int],
        registry: Any = REGISTRY,
        timeout_seconds: float = 30,
        _timer: Callable[[], float] = time.time,
        tags: bool = False,
    ) -> None:
        self._connect = partial(socket.create_connection, address, timeout_seconds)
        self._registry, self._clock, self._tags = registry, _timer, tags

    def push(self, prefix: str = "") -> None:
        now, lines = int(self._clock()), []
        pattern = ";{}={}" if self._tags else ".{}.{}"
        for family in as_pushed(self._registry, lambda: list(self._registry.collect())):
            for name, labels, value, *_ in family.samples:
                # No tag may be empty.
                pairs = sorted(pair for pair in labels.items() if pair[1] or not self._tags)
                path = _safe(name) + "".join([pattern.format(*map(_safe, pair)) for pair in pairs])
                lines.append(f"{prefix and prefix + '.'}{path} {float(value)} {now}\n")
        with self._connect() as connection:
            connection.sendall("".join(lines).encode())

    def start(self, interval: float = 60.0, prefix: str = "") -> None:
        def loop() -> None:
            began = time.monotonic()
            while True:
                health.guarded("graphite", "push", partial(self.push, prefix))
                time.sleep(interval - (time.monotonic() - began) % interval)

        threads.start_thread(loop, "graphite")
