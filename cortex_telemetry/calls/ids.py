"""Ids for usage events and runs."""

from __future__ import annotations

from time import time_ns

from ..tracing.span import random_bits


def new_id() -> str:
    """32 hex digits. The time keeps ids apart even in two machines restored from one snapshot."""
    return (time_ns() << 64 | random_bits(64)).to_bytes(16, "big").hex()


def derived_id(*names: str) -> str:
    """The same event id in every process, for a result that can be fetched many times."""
    from hashlib import blake2b

    return blake2b(ascii(names).encode(), digest_size=16).hexdigest()
