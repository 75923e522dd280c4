"""Start, fill and end a span.

The caller's thread only copies values and reads the clock. Ids stay numbers, and masking and
encoding wait for the worker. This module does no I/O: finished spans go to a sink.
"""

from __future__ import annotations

import os
from _random import Random
from contextvars import Token
from time import time_ns

from .. import health, hooks
from ..context.stacks import LOAN, SCOPE, SPAN, leave, nodes, push, settle, unsettled
from .remote import Identified, SpanContext, unwrap
from .sampling import Trace
from .sizes import ATTRIBUTE_BYTES, SCALARS, SHORT, SPAN_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

    from ..config.settings import Settings
    from .events import Details
    from .sampling import Sampler

    Sink = Callable[["Span", int], object]

KINDS = ("internal", "server", "client", "producer", "consumer")
STATUSES = ("unset", "ok", "error")
# A full span still takes these: they say who spent what.
PROTECTED_KEYS = frozenset(
    "provider model tokens_in tokens_out cost_usd session_id turn_id tool_name approved duration_ms "
    "tenant_id user_id request_id run_id parent_run_id feature error.type gen_ai.provider.name "
    "gen_ai.request.model gen_ai.response.model gen_ai.usage.input_tokens gen_ai.usage.output_tokens".split()
)
_FEW = 8
# The most that a small span holds. Such spans are not weighed: the limit on their number bounds them.
SMALL_SPAN_BYTES = SPAN_BYTES + _FEW * ATTRIBUTE_BYTES


def _too_late(span: Span, size: int) -> None:
    health.drop("span", "shutdown", 1, "A span ended after tracing was shut down.")


# Module globals, because they are the fastest thing that the hot path can read. See install().
_off = True
_sink: Sink = _too_late
_sampler: Sampler
_every_root: Trace | None
_new_details: Callable[[], Details]
_max_attributes: int
_short: int

# Our own generator: random.seed() cannot repeat our ids, and we never advance the application's.
_generator = Random()
random_bits = _generator.getrandbits
# Bound once: Python would build a bound method for each call on an imported name.
_current, _make_current, _restore, _current_scope = SPAN.get, SPAN.set, SPAN.reset, SCOPE.get
_loan = LOAN.get
_UNSET = Token.MISSING
# The number of the latest span that was made outside every generator that holds a block. That span enters
# with no second search of the call stack.
_made_outside = -1


def _reseed() -> None:
    _generator.seed(int.from_bytes(os.urandom(32), "big"))


def _after_fork() -> None:
    _reseed()
    # A child may leave the parent's with blocks too. Only the parent delivers those spans.
    for inherited in nodes(SPAN):
        inherited.end_ns = -1


_reseed()
hooks.on_fork(child=_after_fork)


def install(sink: Sink | None, sampler: Sampler, limits: Settings) -> None:
    """Send each finished span and its size to ``sink``; None turns tracing off."""
    from .events import Details  # A program that never configures tracing should not pay for this import.

    global _off, _sink, _sampler, _every_root, _new_details, _max_attributes, _short
    _sampler, _every_root, _new_details = sampler, sampler.constant, lambda: Details(limits)
    _max_attributes, _short = limits.max_attributes, min(SHORT, limits.max_value_length)
    _sink, _off = sink or _too_late, sink is None


class Span(Identified):
    """One timed operation. ``with`` makes it current and ends it; otherwise call ``end``.

    A span that is not recorded, or has ended, ignores changes.
    """

    __slots__ = (
        "_token",
        "attributes",
        "attribution",
        "details",
        "end_ns",
        "kind",
        "name",
        "parent_number",
        "start_ns",
        "trace",
    )
    name: str
    kind: str
    trace: Trace
    parent_number: int
    attributes: dict[str, Any]
    details: Details | None
    start_ns: int
    # 0 while the span takes changes, and -1 if it never did. Once it is set, a worker may be reading.
    end_ns: int
    attribution: Any  # None, or the Scope until the span ends and then that scope's fields
    _token: Token[Any] | None

    @property
    def recording(self) -> bool:
        """Whether changes are kept. Check it before computing a costly attribute."""
        return not self.end_ns

    @property
    def status(self) -> str:
        return self.details.status if self.details else "unset"

    @property
    def context(self) -> SpanContext:
        """This span as another process would see it. It pickles."""
        trace = self.trace
        return SpanContext(self.trace_number, self.span_number, trace.flags, trace.state, trace.baggage)

    def set(self, key: str, value: Any) -> None:
        """Record ``value`` as it is now."""
        if self.end_ns:
            return
        attributes = self.attributes
        if len(attributes) >= _max_attributes and key not in attributes and key not in PROTECTED_KEYS:
            self._details().drop_attribute()
        elif type(value) in SCALARS or (type(value) is str and len(value) <= _short):
            attributes[key] = value
        else:
            attributes[key] = self._details().copy_attribute(key, value)

    def update(self, attributes: Mapping[str, Any]) -> None:
        """``set`` each item."""
        if not self.end_ns:
            for key, value in list(attributes.items()):
                self.set(key, value)

    def event(self, name: str, attributes: Mapping[str, Any] | None = None, at_ns: int | None = None) -> None:
        if not self.end_ns:
            at_ns = time_ns() if at_ns is None else _checked_time(at_ns)
            (self.details or self._details()).add_event(name, at_ns, attributes)

    def link(self, target: Any, attributes: Mapping[str, Any] | None = None) -> None:
        """Point to a related span: one of ours, or a result of ``extract``."""
        if not self.end_ns:
            self._details().add_links([(target, attributes)])
        else:
            unwrap(target, "A link")  # A mistake shows whether or not this trace is recorded.

    def set_status(self, status: str, message: str = "") -> None:
        if status not in STATUSES:
            raise ValueError(f"Unknown span status {status!r}. Use one of {', '.join(STATUSES)}.")
        if not self.end_ns:
            self._details().set_status(status, message)

    def record_exception(self, error: BaseException) -> None:
        """Mark the span as failed by ``error``, as leaving its ``with`` block would."""
        if not self.end_ns and not isinstance(error, (GeneratorExit, SystemExit)):
            self.attributes.update(self._details().add_exception(error))

    def end(self, at_ns: int | None = None) -> None:
        """Finish the span. A second call does nothing."""
        if self.end_ns:
            return
        self.end_ns = time_ns() if at_ns is None else _checked_time(at_ns)
        if self.attribution is not None:
            # Read now and not at the start, for a request that learns its tenant late.
            self.attribution = self.attribution.fields
        if self.trace.holdback is not None:
            for released in self.trace.holdback.offer(self):
                _sink(released, size_of(released))
        elif self.details is None and len(self.attributes) <= _FEW:
            _sink(self, 0)
        else:
            _sink(self, size_of(self))

    def __enter__(self) -> Span:
        if unsettled and (self.span_number != _made_outside or _loan()):
            push(SPAN, self)
        else:
            self._token = _make_current(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        token = self._token
        if (unsettled and _loan()) or token is None or _current() is not self or token.old_value is _UNSET:
            leave(SPAN, self)
        else:
            try:  # leave(), spelled out for the span on top
                _restore(token)
                self._token = None
            except (ValueError, RuntimeError):
                leave(SPAN, self)
        if error is not None:
            self.record_exception(error)
        if self.end_ns:
            return
        if self.details is None and self.trace.holdback is None and len(self.attributes) <= _FEW:
            self.end_ns = time_ns()  # end(), spelled out for a plain span
            if (scope := self.attribution) is not None:
                self.attribution = scope.fields if scope.late else scope.first
            _sink(self, 0)
        else:
            self.end()

    async def __aenter__(self) -> Span:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __repr__(self) -> str:
        return f"<Span {self.name!r} {self.trace_id}-{self.span_id}>"

    def _as_remote(self) -> Span:
        return continued(self.context)

    def _details(self) -> Details:
        if self.details is None:
            self.details = _new_details()
        return self.details


class _Off(Span):
    """The one span that stands for all of them while tracing is off."""

    __slots__ = ()

    def __enter__(self) -> Span:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass


class _StandIn(Span):
    """A span in another process. A class of its own, so that ``span`` joins its trace as a remote one."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return continued, (self.context,)


def unrecorded(context: SpanContext, kind: type[Span] = Span) -> Span:
    """A span that records nothing, and stands for ``context`` in headers."""
    self = kind()
    self.name, self.kind, self.attributes, self.details, self._token = "", "internal", {}, None, None
    self.trace_number, self.span_number, self.parent_number = context.trace_number, context.span_number, 0
    self.trace = Trace(context.flags, False, context.state, context.baggage)
    self.start_ns, self.end_ns = 0, -1
    return self


OFF = unrecorded(SpanContext(), _Off)


def span(
    name: str,
    attributes: Mapping[str, Any] | None = None,
    kind: str = "internal",
    links: Iterable[Any] | None = None,
    parent: Any = None,
) -> Span:
    """Start a span under ``parent``, or else under the current span.

    ``links`` holds spans, results of ``extract``, or pairs of one and its attributes.
    """
    global _made_outside
    if kind != "internal" and kind not in KINDS:
        raise ValueError(f"Unknown span kind {kind!r}. Use one of {', '.join(KINDS)}.")
    if parent is None:
        if _off:
            return OFF
    else:
        if type(parent) is not SpanContext:
            parent = unwrap(parent, "parent=")
        if _off:
            return continued(parent if type(parent) is SpanContext else parent.context)

    self = Span()
    self.name = name
    self.kind = kind
    self.details = self._token = None
    self.span_number = random_bits(64) or 1
    if unsettled:
        settle()
        _made_outside = -1 if _loan() else self.span_number
    if parent is None and (parent := _current()) is None:
        self.trace_number = number = random_bits(128)
        self.parent_number = 0
        self.trace = trace = _every_root or _sampler.begin(number)
    elif type(parent) is Span and parent.trace_number:
        self.trace_number = parent.trace_number
        self.parent_number = parent.span_number
        self.trace = trace = parent.trace
    else:
        trace = _join(self, parent if type(parent) is SpanContext else parent.context)
    if not trace.recorded:
        self.end_ns = -1
        return self

    self.end_ns = 0
    self.attribution = _current_scope()
    if attributes is None:
        self.attributes = {}
    elif type(attributes) is dict and len(attributes) <= _max_attributes:
        self.attributes = copied = attributes.copy()
        for value in copied.values():
            if len(value) > _short if type(value) is str else type(value) not in SCALARS:
                self._details().copy_large_values(copied)
                break
    else:
        self.attributes = {}
        self.update(attributes)
    if links:
        self._details().add_links(links)
    self.start_ns = time_ns()
    return self


# Outside a with block, a span is not made current and lasts until end().
start_span = span


def _join(self: Span, parent: SpanContext) -> Trace:
    """Continue a trace from another process, or start one that only inherits its baggage."""
    self.trace_number = parent.trace_number or random_bits(128)
    self.parent_number = parent.span_number
    self.trace = _sampler.join(self.trace_number, parent)
    return self.trace


def size_of(span: Span) -> int:
    """An estimate of the bytes that a finished span holds, or 0 for a small one."""
    count = len(span.attributes)
    if span.details is None:
        return 0 if count <= _FEW else SPAN_BYTES + ATTRIBUTE_BYTES * count
    return SPAN_BYTES + ATTRIBUTE_BYTES * count + span.details.size


def _checked_time(at_ns: float) -> int:
    if not 1 <= at_ns < 2**63:
        raise ValueError(f"at_ns must be nanoseconds since 1970, as from time.time_ns(), not {at_ns!r}.")
    return int(at_ns)


def current_span() -> Span:
    """The innermost open span. With none, one that ignores everything, so no check is needed."""
    if unsettled:
        settle()
    return _current() or OFF


def continued(context: SpanContext) -> Span:
    """A stand-in for a span in another process, to make current. Its children continue that trace."""
    return unrecorded(context, _StandIn)
