"""Ids for usage events and runs."""

from __future__ import annotations

from random import Random
from time import time_ns

from .. import lifecycle

# Our own generator, which random.seed() cannot repeat. Asking the system each time costs far more.
_generator = Random()
lifecycle.on_fork(child=_generator.seed)


def new_id() -> str:
    """32 hex digits. The time keeps ids apart even in two machines restored from one snapshot."""
    return (time_ns() << 64 | _generator.getrandbits(64)).to_bytes(16, "big").hex()
