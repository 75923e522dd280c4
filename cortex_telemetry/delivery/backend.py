"""The interface of a backend, and the exceptions by which it steers its worker."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..records import Score, SpanRecord, UsageEvent


class Backend:
    """Subclass this and pass an instance as ``configure(backend=...)``. Every method is optional.

    One thread calls the methods, one at a time, so they may block. A write that returns has
    delivered its whole batch. An exception that is not listed in this module drops the batch.
    """

    name = "custom"
    # The most records in one write. The maxBatchSize setting overrides it.
    batch_size = 512
    # The kinds of record that it takes, of span, usage and score. No other kind is queued for it.
    kinds: tuple[str, ...] = ("span", "usage")

    def write_spans(self, spans: Sequence[SpanRecord]) -> None:
        """Deliver finished spans."""

    def write_usage(self, events: Sequence[UsageEvent]) -> None:
        """Deliver usage events, the incomplete ones too."""

    def write_scores(self, scores: Sequence[Score]) -> None:
        """Deliver scores. Name "score" in ``kinds`` to get them."""

    def write_drops(self, drops: Mapping[tuple[str, str], int]) -> None:
        """Note the records lost on the way to this backend since the last call, by kind and reason."""

    def tick(self, flushing: bool) -> None:
        """Do periodic work. Called about once a second, and at each flush with ``flushing`` true."""

    def after_fork(self) -> None:
        """In a forked child, let go of the parent's connections without using or closing them."""

    def close(self) -> None:
        """Release resources, at shutdown and at exit. An exit handler that runs later may still write."""


class RetryLater(Exception):
    """Nothing was delivered, and the same batch may succeed later: after ``seconds``, if given."""

    def __init__(self, detail: str, seconds: float | None = None) -> None:
        super().__init__(detail)
        self.seconds = seconds


class TooLarge(Exception):
    """Nothing was delivered, and a smaller batch may succeed."""


class Rejected(Exception):
    """``count`` records of the batch, or all of them, are lost for good. The rest were delivered.

    ``reason`` becomes a metric label, so take it from a small fixed set.
    """

    def __init__(self, detail: str, count: int | None = None, reason: str = "rejected") -> None:
        super().__init__(detail)
        self.count = count
        self.reason = reason
