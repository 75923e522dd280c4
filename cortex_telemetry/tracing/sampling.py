"""Decide which traces are recorded.

The decision is made once, at a trace's first span in this process, and its other spans share it.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .remote import SpanContext

SAMPLED = 0x01
RANDOM = 0x02
MAX_HELD_SPANS = 10_000


class Trace:
    """One trace's sampling decision and headers. Traces that began here share a few instances."""

    __slots__ = ("baggage", "exported", "flags", "holdback", "recorded", "remote_parent", "state")

    def __init__(
        self, flags: int, exported: bool, state: str = "", baggage: str = "", holdback: Holdback | None = None
    ) -> None:
        self.flags = flags
        self.exported = exported  # sure to reach the backends
        self.recorded = exported or holdback is not None
        self.state = state  # these two as the headers carry them
        self.baggage = baggage
        self.holdback = holdback
        self.remote_parent = 0  # the id of the span in another process that it continues


KEPT = Trace(SAMPLED | RANDOM, True)
SKIPPED = Trace(RANDOM, False)


class Sampler:
    def __init__(
        self,
        ratio: float = 1.0,
        parent_based: bool = True,
        keep_errors: bool = False,
        keep_slower_than: float | None = None,
    ) -> None:
        # The OpenTelemetry SDK's rule, so that services on either library keep the same traces.
        self._bound = round(ratio * 2**64)
        self._parent_based = parent_based
        self.keep_errors = keep_errors
        self.slow_ns = None if keep_slower_than is None else keep_slower_than * 1e9
        self._holds_back = keep_errors or keep_slower_than is not None
        # The decision for every trace that starts here, where the id does not matter.
        self.constant = KEPT if ratio >= 1 else SKIPPED if ratio <= 0 and not self._holds_back else None

    def begin(self, trace_number: int) -> Trace:
        """Decide for a trace that starts here."""
        if trace_number & 0xFFFFFFFFFFFFFFFF < self._bound:
            return KEPT
        return Trace(RANDOM, False, holdback=Holdback(self)) if self._holds_back else SKIPPED

    def join(self, trace_number: int, caller: SpanContext) -> Trace:
        """Decide for a trace that arrived in headers, which may have named no parent."""
        has_parent = caller.trace_number != 0
        if has_parent and self._parent_based:
            sampled = caller.flags & SAMPLED != 0
        else:
            sampled = self.begin(trace_number) is KEPT
        flags = (caller.flags & RANDOM if has_parent else RANDOM) | sampled
        holdback = Holdback(self) if self._holds_back and not sampled else None
        trace = Trace(flags, sampled, caller.state, caller.baggage, holdback)
        trace.remote_parent = caller.span_number
        return trace


class Holdback:
    """The finished spans of a trace that was not sampled, kept in case it fails or runs slowly.

    Only the trace's own spans refer to this, so the garbage collector takes it with them.
    """

    __slots__ = ("_held", "_keeping", "_sampler")

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._held: list[Any] = []
        self._keeping = False

    def offer(self, span: Any) -> list[Any]:
        """Take a finished span, and return those to deliver now."""
        sampler, held = self._sampler, self._held
        held.append(span)
        if (
            (sampler.keep_errors and span.status == "error")
            or (sampler.slow_ns is not None and span.end_ns - span.start_ns >= sampler.slow_ns)
            # A trace too long to hold is delivered, as it may yet fail.
            or len(held) > MAX_HELD_SPANS
        ):
            self._keeping = True
        released = []
        try:
            while self._keeping:
                released.append(held.pop())
        except IndexError:  # Popping one at a time keeps two threads from releasing the same span.
            pass
        return released[::-1]
