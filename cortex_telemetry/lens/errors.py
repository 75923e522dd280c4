"""What the store and its queries raise. Each message names the cause and the fix."""

from __future__ import annotations


class StoreError(Exception):
    """The store cannot be used. ``reason`` is one of a few fixed words, such as ``locked``."""

    def __init__(self, detail: str, reason: str = "unusable") -> None:
        super().__init__(detail)
        self.reason = reason


class TraceNotFound(StoreError, LookupError):
    """No trace has that id, or several share that prefix."""


class QueryError(ValueError):
    """A filter, a date or a field to group by is wrong."""
