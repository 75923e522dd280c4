"""A span in another process, as headers describe it."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Identified:
    """Ids are kept as numbers, and written as hex only when someone asks."""

    __slots__ = ("span_number", "trace_number")
    trace_number: int
    span_number: int

    @property
    def trace_id(self) -> str:
        return f"{self.trace_number:032x}"

    @property
    def span_id(self) -> str:
        return f"{self.span_number:016x}"


class SpanContext(Identified):
    """A remote parent, for ``parent=`` and ``links=``. It is false if it names no span.

    ``attribution`` is the caller's claim. Nothing uses it unless you pass it to ``usage_context``.
    """

    __slots__ = ("attribution", "baggage", "flags", "state")

    def __init__(
        self,
        trace_number: int = 0,
        span_number: int = 0,
        flags: int = 0,
        state: str = "",
        baggage: str = "",
        attribution: dict[str, Any] | None = None,
    ) -> None:
        self.trace_number = trace_number
        self.span_number = span_number
        self.flags = flags & 0x03  # the W3C flags that we know
        self.state = state  # these two as the headers carry them
        self.baggage = baggage
        self.attribution = attribution or {}

    def __bool__(self) -> bool:
        return self.trace_number != 0

    def __repr__(self) -> str:
        return f"<SpanContext {self.trace_id}-{self.span_id}-{self.flags:02x}>"


def unwrap(target: Any, role: str) -> Any:
    """``target`` as a Span or a SpanContext. An agent span gives the Span that it wraps."""
    inner = getattr(target, "_span", target)
    if not isinstance(inner, Identified):
        raise TypeError(
            f"{role} must be a span or the result of ct.extract(headers), not {type(target).__name__}."
        )
    return inner


# As a parent, this starts a new trace whatever span is current.
NO_PARENT = SpanContext()
