"""One provider request, and the witnesses that see it.

A witness opens before the request, reports what it reads, and closes. It joins the call of the witness
around it where that is the same request. A call settles once, when no better reading can come:

    OPEN -> BILLED | INCOMPLETE | REFUSED | COVERED
"""

from __future__ import annotations

import math
from _thread import RLock
from collections import deque
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from .. import hooks
from ..context.attribution import filled, resolve
from ..context.scopes import merge
from ..context.stacks import capture
from ..records import UsageEvent
from ..redaction import exceptions
from ..redaction.content import admitted
from ..redaction.messages import Reply
from ..tracing.span import Span
from ..usage import events
from ..usage.reading.bodies import Reading
from . import accounting, seen
from .frames import Frame, outward
from .ids import derived_id, new_id
from .layers import BRIDGED, COVERED, FRAMEWORK, OUTCOMES, REFUSED, SDK, USER, WIRE, Layer
from .weighing import NOTHING as NOTHING
from .weighing import is_another_request, with_gaps_filled

OPEN, BILLED, INCOMPLETE = "open", "billed", "incomplete"
# How a witness's reading stands to the others: it is its call's only one, it describes the same request as
# they do, it repeats or adds up the calls inside the witness, or it describes a further request.
_ALONE, _SAME, _SUM, _FURTHER = "alone", "same", "sum", "further"
_MAX_INNER_CALLS = 1024
_UNSHARED: dict[str, Any] = {}

# Guards joining, the decision to settle, and the tables of ``seen``. Nothing waits while it is held. It is
# re-entrant, because the garbage collector can close a stream in the middle of any other call.
lock = RLock()


class Witness(Frame):
    """One layer's view of a request. Make it the current frame while the request is being made.

    ``values`` holds ``provider`` and ``model``, and may hold ``operation``, ``service_tier``, ``route``,
    ``session_id`` and ``endpoint``. They may change until it closes. A result that can be fetched again has a
    ``result_id``, which tells it from others of one response id or, with none, of one ``result_source``.
    """

    reading = NOTHING
    ending: str | None = None
    # "error" where the ending does not tell: a block can fail after a whole reply.
    outcome: str | None = None
    # Whether ``span`` is an llm_call span, which ends when the call has settled.
    owns_span = False
    # Attribution that was set on this witness after it opened.
    late_fields: dict[str, Any] | None = None
    # The calls made inside this witness, other than its own.
    inner_calls: deque[Call] | None = None
    earlier_try: Witness | None = None
    # The prompt, so that an exception that quotes it can be told.
    content: Any = None
    _reported_at = math.inf
    _failed_by = 0  # the id of the last exception: the exception itself would keep its frames alive

    def __init__(
        self,
        layer: Layer,
        values: dict[str, Any],
        defaults: Mapping[str, Any] | None = None,
        tops: tuple[Any, Any, Any] | None = None,
        opened: float = 0.0,
        joins: bool = True,
    ) -> None:
        """``defaults`` is a client's attribution. A layer that only learns later that it sees a model call
        gives the ``tops`` of the stacks and the ``perf_counter`` time at which its work began.
        """
        _, scope, outer = tops or capture()
        self.values: dict[str, Any] = values
        self.outer, self._holds, self.scope, self.layer = outer, [True], scope, layer
        self.fields = resolve(defaults, scope, None)
        if not (joins and isinstance(outer, Witness) and outer.call.admit(self)):
            self.call: Call = Call(self, opened or perf_counter())
        elif self.earlier_try is not None:
            self.earlier_try.keep_lost_try()
        if layer is WIRE:
            seen.add_recent(self.call)

    def show_in(self, span: Span) -> None:
        """Take over an ``llm_call`` span. The first one of a call carries its row, or else the user's."""
        self.span, self.owns_span = span, True
        if self.call.host is None or self.layer is USER:
            self.call.host = self

    def announce(self, reading: Reading = NOTHING, incomplete: str | None = "interrupted") -> None:
        """Have the spool keep the call with this reading, in case the process dies before it settles."""
        call = self.call
        if call.state is OPEN and events.keeps_open_calls:
            call.is_announced = True
            events.announce(call.event(reading, incomplete), self._end_spans)

    def fail(self, error: BaseException) -> None:
        """Show an exception on this witness's span, once."""
        if id(error) == self._failed_by and accounting.is_counted(error):  # A new one can reuse the id.
            return
        self._failed_by = id(error)
        exceptions.withhold(error, self.content)
        self.span.record_exception(error)
        if exceptions.is_failure(error):
            self.outcome = "error"
            accounting.count_error(error, self.call.opened)

    def keep_completion(self, reply: Reply) -> None:
        if completion := reply.value():
            self.span.update(admitted({"completion": completion}))

    def report(self, reading: Reading) -> None:
        """The last reading with counts wins, unless it has another response id: that is another request."""
        earlier = self.reading
        if earlier.tokens is not None:
            if reading.tokens is None:
                return
            ids = earlier.response_id, reading.response_id
            if all(ids) and ids[0] != ids[1] and self._weigh(earlier) in (_ALONE, _FURTHER):
                self.bill_apart(earlier)
        self.reading = reading
        if reading.tokens is not None:
            self._reported_at, self.call.is_answered = perf_counter(), True

    def close(self, ending: str | None = None) -> None:
        """Call it once. A stream inside can hold the witness open for longer."""
        self.ending = ending
        self.release()

    def keep_lost_try(self) -> None:
        """Give a try that failed, and that the provider may still charge for, a row of its own."""
        if self.ending == "failed":
            self.bill_apart(NOTHING, "failed")

    def bill_apart(self, reading: Reading, ending: str | None = None) -> None:
        """Settle a further request that this witness saw, as a call of its own."""
        call = self.call
        values = {**self.values, **call.values()}
        other = Witness(self.layer, values, None, (None, self.scope, self.outer), call.opened, False)
        other.fields = other.call.attribution = self.fields
        other.late_fields = self.late_fields
        other.call.shown_in = (call.host or self).span
        other.reading = reading
        other.close(ending)

    def _end_spans(self) -> None:
        """The process is ending, and the spool has the row. Deliver the call's span and its turn too."""
        for frame in outward(self):
            frame.span.end()

    def _close(self) -> None:
        call = self.call
        if self.layer.distance >= USER.distance and (self.inner_calls or len(call.witnesses) != 1):
            self._keep_what_is_own()
        with lock:
            was_open = call.state is OPEN
            settles = was_open and (len(call.witnesses) == 1 or call.is_ready())
            if settles:
                call.state = COVERED
        if settles:
            call.settle()
        elif not was_open and self.owns_span:
            self.span.end()
        elif self.layer is WIRE and USER in call.witnesses and self.reading.tokens is not None:
            # The application has its reply, and its block may go on for long.
            self.announce(self.reading, self.ending)

    def _calls_inside(self) -> Sequence[Call]:
        """A copy, as other threads add to them. Without the GIL, ``list()`` of a deque is not atomic."""
        calls = self.inner_calls
        return calls.copy() if calls else ()

    def _keep_what_is_own(self) -> None:
        """Give up a reading that only repeats the calls inside, or that belongs to a further request."""
        reading, ending = self.reading, self.ending
        if reading is NOTHING:
            inner = self._calls_inside()
            if inner and (ending is None or any(each.operation == self.call.operation for each in inner)):
                self.ending = COVERED
        else:
            verdict = self._weigh(reading)
            if verdict in (_SUM, _FURTHER):
                self.reading, self.ending = NOTHING, COVERED
            if verdict is _FURTHER:
                self.call.layers.discard(self.layer)
                self.bill_apart(reading, ending)
        self.inner_calls = None

    def _weigh(self, reading: Reading) -> str:
        """Compare one of this witness's readings with those of its call and of the calls inside it."""
        call = self.call
        if call.state is OPEN:
            others = [
                each
                for each in list(call.witnesses.values())
                if each is not self and each.reading is not NOTHING
            ]
            beside = [each.reading for each in others]
        elif call.state == REFUSED and WIRE not in call.layers:
            return _FURTHER
        else:
            others, beside = [], [call.reading]
        # An embedding on the way to a chat is no part of its sum, and nor is a request that began later.
        operation = self.values.get("operation") or reading.operation or "chat"
        inside = [
            each.best_reading()
            for each in self._calls_inside()
            if each.state != REFUSED and each.operation == operation and each.opened < self._reported_at
        ]
        encloses_them = bool(inside) or all(self in outward(each) for each in others)
        has_framework = self.layer is not USER or any(each.distance == FRAMEWORK for each in call.layers)
        if is_another_request(reading, beside + inside, encloses_them, has_framework and WIRE in call.layers):
            return _FURTHER if beside else _ALONE
        if inside and not any(reading.response_id == each.response_id is not None for each in beside):
            return _SUM
        return _SAME if beside else _ALONE


class Call(seen.Sighting):
    state = OPEN
    # The witness whose llm_call span shows the row. A call that has none may name the span that it was in.
    host: Witness | None = None
    shown_in: Span | None = None
    # Whether a reply has begun to arrive. A request that starts after that is another one.
    is_answered = False
    is_announced = False
    is_streamed = False
    retries = 0
    first_token_seconds: float | None = None
    reading = NOTHING  # the best one, once settled
    # From the frames around the call.
    _session_id: object = None
    _provider: object = None

    def __init__(self, first: Witness, opened: float) -> None:
        values = first.values
        self.witnesses, self.layers = {first.layer: first}, {first.layer}
        self.opened, self.outer, self.event_id = opened, first.outer, new_id()
        self.operation, self.model = values.get("operation") or "chat", values.get("model")
        self.attribution = first.fields
        # The witness that is nearest the wire, and the values of all if they share them.
        self._nearest, self._shared_values = first, values
        frame = first.outer
        while frame is not None:
            if self._session_id is None:
                self._session_id = frame.values.get("session_id")
            if isinstance(frame, Witness) and not frame.closed:
                self._note_inside(frame)
            frame = frame.outer

    def admit(self, witness: Witness) -> bool:
        """Let ``witness``, which opens right inside one of ours, join if it sees this same request."""
        layer, values = witness.layer, witness.values
        with lock:
            earlier = self.witnesses.get(layer)
            if self.state is not OPEN or (self.is_answered and layer.distance < BRIDGED):
                return False
            if earlier is not None and not (
                layer is WIRE and earlier.closed
            ):  # A retry takes its try's place.
                return False
            if values is not self._shared_values:
                operation = values.get("operation") or self.operation
                # An embedding made on the way to a chat is not the call that the block was opened for.
                is_stated = any(each.values.get("operation") for each in self.witnesses.values())
                if operation != self.operation and (is_stated or self.model != values.get("model")):
                    return False
                self.operation, self._shared_values = operation, _UNSHARED
            if layer.distance <= self._nearest.layer.distance:
                self._nearest, self.attribution = witness, witness.fields
                self.model = values.get("model")
            witness.call, witness.earlier_try = self, earlier
            self.witnesses[layer] = witness
            self.layers.add(layer)
        return True

    def is_ready(self) -> bool:
        """A library's span or callback may close late or never, so a call waits only for its counts."""
        has_verdict, is_awaited = False, False
        for witness in self.witnesses.values():
            if witness.closed:
                has_verdict |= witness.layer.distance <= SDK.distance or witness.reading.tokens is not None
            elif witness.layer.distance < BRIDGED:
                return False
            else:
                is_awaited = True
        return has_verdict or not is_awaited

    def best_reading(self) -> Reading:
        with lock:
            return self._best()[0].reading if self.state is OPEN else self.reading

    def values(self) -> dict[str, Any]:
        """What the witnesses say of the request. The user's word wins, and then the one nearest the wire."""
        values = self._shared_values
        if values is _UNSHARED:
            values = {}
            for witness in sorted(self.witnesses.values(), key=_authority):
                values.update({name: value for name, value in witness.values.items() if value is not None})
        return (
            values
            if self._provider is None or USER in self.layers
            else {**values, "provider": self._provider}
        )

    def event(self, reading: Reading, incomplete: str | None, span: Span | None = None) -> UsageEvent:
        nearest = self._nearest
        fields = filled(nearest.fields, nearest.scope)
        late_fields = self.witnesses.get(USER, nearest).late_fields
        if late_fields:
            fields = merge(fields, late_fields)
        span = span or self.shown_in or (self.host or nearest).span
        return accounting.event_of(
            self.event_id,
            self.values(),
            reading,
            fields,
            self.is_streamed,
            span,
            self._session_id,
            incomplete,
        )

    def settle(self) -> None:
        """Make the row, if the request needs one. This is the only place that does."""
        witnesses = self.witnesses.values()
        try:
            best, ending = self._best()
            reading, outcome = best.reading, OUTCOMES.get(ending, "success")
            for witness in witnesses:
                outcome = witness.outcome or outcome
                if witness is not best and witness.layer is WIRE:
                    witness.keep_lost_try()
                if witness is not best and witness.reading is not NOTHING:
                    reading = with_gaps_filled(reading, witness.reading)
            self.reading = reading
            nearest = self._nearest
            if ending is not COVERED and (
                "result_id" in nearest.values
                or nearest.reading.pending
                or reading.pending
                or reading.result_id is not None
            ):
                ending = self._name_after_result(nearest.values, ending)
            row_id = None if ending is COVERED else self._row_id(best, ending)
            completes_a_row = row_id != self.event_id
            if completes_a_row or ending is REFUSED:
                self._drop_announcement()
            if row_id is not None:
                self.event_id = row_id
                self.state = REFUSED if ending is REFUSED else INCOMPLETE if ending else BILLED
                span = (self.host or best).span
                event = self.event(reading, ending, self.shown_in or span)
                if not completes_a_row:
                    seconds = perf_counter() - self.opened
                    accounting.count_call(event, outcome, seconds, self.first_token_seconds, span)
                if ending is not REFUSED:
                    accounting.bill(event, reading, span, self.outer, self.host is not None)
        finally:
            for witness in witnesses:
                if witness.owns_span and witness.closed:
                    witness.span.end()
            # The table of recent calls keeps this one, and must not keep its spans and its turn too.
            self.witnesses, self.host, self.outer, self.shown_in = {}, None, None, None
            del self._nearest

    def _note_inside(self, witness: Witness) -> None:
        with lock:  # Two threads could each make the deque, and the forgotten call would be billed again.
            calls = witness.inner_calls = witness.inner_calls or deque(maxlen=_MAX_INNER_CALLS)
            calls.append(self)
        if not witness.call.is_answered and witness.call.operation == self.operation:
            witness.call._drop_announcement()  # It has turned out to be a wrapper.
        if witness.layer is USER and self._provider is None and witness.values.get("model") == self.model:
            self._provider = witness.values.get("provider")

    def _best(self) -> tuple[Witness, str | None]:
        """The witness whose counts stand, and how the request ended."""
        nearest = self._nearest
        if nearest.reading.tokens is not None and nearest.ending is None:
            return nearest, None
        if nearest.layer is SDK and nearest.ending is COVERED:
            return nearest, COVERED
        witnesses = sorted(self.witnesses.values(), key=lambda each: each.layer.distance)
        # Counts that a library gives for a reply in which the wire saw none are its own estimate.
        counted = [
            each
            for each in witnesses
            if each.reading.tokens is not None
            and (nearest.layer is not WIRE or each.layer.distance < BRIDGED)
        ]
        if counted:
            best = next((each for each in counted if each.layer is USER and each.ending is None), counted[0])
            return best, best.ending
        best = next((each for each in witnesses if each.ending is not COVERED), nearest)
        return best, best.ending or "no_usage"

    def _row_id(self, best: Witness, ending: str | None) -> str | None:
        """The event id of this call's row, or None if a call that did not nest with it has billed it."""
        tokens, row_id = self.reading.tokens, self.event_id
        self.counts, self.response_id = None if ending else tokens and tokens[:2], self.reading.response_id
        is_library = best.layer.distance >= BRIDGED
        with lock:
            if is_library:
                self.model = best.values.get("model")
            is_covered = is_library and seen.match_time(self, self.opened)
            found = (
                seen.match_id(self, self.opened, row_id)
                if self.response_id and ending is not REFUSED
                else row_id
            )
            if is_covered or found is None or (is_library and found != row_id):
                return None
            seen.add_recent(self)
        return found

    def _name_after_result(self, values: dict[str, Any], ending: str | None) -> str | None:
        """Give a result that can be fetched again the same event id each time. A repeat is covered."""
        key, response_id = values.get("result_id", self.reading.result_id), self.reading.response_id
        if not (response_id or "result_source" in values):
            return ending
        self._drop_announcement()
        self.event_id = derived_id(response_id or values["result_source"], key or "")
        with lock:
            return ending if seen.is_new_result(self.event_id, ending is None) else COVERED

    def _drop_announcement(self) -> None:
        if self.is_announced:
            self.is_announced = False
            events.withdraw(self.event_id)


def _authority(witness: Witness) -> int:
    return 1 if witness.layer is USER else -witness.layer.distance


def _after_fork() -> None:
    global lock
    lock = RLock()


hooks.on_fork(child=_after_fork)
