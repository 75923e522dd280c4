"""One provider request, and the witnesses that see it.

A witness opens before the request, reports what it reads, and closes. It joins the call of the witness
around it where that is the same request. A call settles once, when no better reading can come:

    OPEN -> BILLED | INCOMPLETE | REFUSED | COVERED
"""

from __future__ import annotations

import math
from _thread import RLock
from collections import deque
from collections.abc import Mapping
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
from ..tracing.span import OFF, Span
from ..usage import events
from ..usage.reading.bodies import Reading
from . import accounting, seen
from .frames import Frame, outward
from .ids import derived_id, new_id
from .layers import BRIDGED, COVERED, FRAMEWORK, OUTCOMES, REFUSED, SDK, USER, WIRE, Layer

OPEN, BILLED, INCOMPLETE = "open", "billed", "incomplete"
NOTHING = Reading()
# How a witness's reading relates to the others: it is the call's only one, it describes the same request,
# it repeats or adds up calls inside the witness, or it describes a request that no call has.
_ALONE, _SAME, _SUM, _ANOTHER = "alone", "same", "sum", "another"
_MAX_INNER_CALLS = 1024
_GAPS = ("model", "service_tier", "response_id", "provider_request_id", "finish_reasons")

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
    # success, error or cancelled, where the ending does not tell: a block can fail after a whole reply.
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
        _, self.scope, outer = tops or capture()
        Frame.__init__(self, values, outer)
        self.values: dict[str, Any] = values
        self.layer = layer
        self.fields = resolve(defaults, self.scope, None)
        with lock:
            if joins and isinstance(outer, Witness) and outer.call.admits(self):
                call = outer.call
                earlier_try = call.witnesses.get(layer)
            else:
                call, earlier_try = Call(self, opened or perf_counter()), None
            self.call: Call = call
            call.witnesses[layer] = self
            if layer is WIRE:
                seen.add_recent(call.sighting())
        if earlier_try is not None:
            self.earlier_try = earlier_try
            earlier_try.keep_lost_try()

    def show_in(self, span: Span) -> None:
        """Take over an ``llm_call`` span. The first one of a call carries its row, or else the user's."""
        self.span, self.owns_span = span, True
        if self.call.host is None or self.layer is USER:
            self.call.host = self

    def announce(self, reading: Reading = NOTHING, incomplete: str | None = "interrupted") -> None:
        """Have the spool keep the call with this reading, in case the process dies before it settles."""
        call = self.call
        if call.state is OPEN:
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
        if reading.tokens is None:
            self.reading = reading if earlier.tokens is None else earlier
            return
        ids = earlier.response_id, reading.response_id
        if earlier.tokens and all(ids) and ids[0] != ids[1] and self._weigh(earlier) in (_ALONE, _ANOTHER):
            self.bill_apart(earlier)
        self.reading, self._reported_at, self.call.is_answered = reading, perf_counter(), True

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
        other = Witness(
            self.layer, call.values(self), None, (None, self.scope, self.outer), call.opened, False
        )
        other.fields, other.late_fields = self.fields, self.late_fields
        other.call.shown_in = (call.host or self).span
        other.reading = reading
        other.close(ending)

    def _end_spans(self) -> None:
        """The process is ending, and the spool has the row. Deliver the call's span and its turn too."""
        for frame in outward(self):
            frame.span.end()

    def _close(self) -> None:
        call = self.call
        try:
            reading, ending = self.reading, self.ending
            if self.layer.distance >= USER.distance and reading is not NOTHING:
                verdict = self._weigh(reading)
                if verdict is _SUM or verdict is _ANOTHER:
                    self.reading, self.ending = NOTHING, COVERED
                if verdict is _ANOTHER:
                    call.layers.discard(self.layer)
                    self.bill_apart(reading, ending)
            with lock:
                is_settled = call.state is not OPEN
                settles = not is_settled and call.is_ready()
                if settles:
                    call.state = COVERED
            if settles:
                call.settle()
            elif is_settled and self.owns_span:
                self.span.end()
            elif self.layer is WIRE and USER in call.witnesses and self.reading.tokens is not None:
                # The application has its reply, and its block may go on for long.
                self.announce(self.reading, self.ending)
        finally:
            self.inner_calls = None

    def _weigh(self, reading: Reading) -> str:
        """Compare one of this witness's readings with those of its call and of the calls inside it."""
        call = self.call
        if call.state is OPEN:
            if len(call.witnesses) == 1 and not self.inner_calls:
                return _ALONE
            others = [each for each in list(call.witnesses.values()) if each is not self]
            beside = [each.reading for each in others if each.reading is not NOTHING]
        elif call.state == REFUSED and WIRE not in call.layers:
            return _ANOTHER
        else:
            others, beside = [], [call.reading]
        inside = [each.best_reading() for each in self._billed_inside()]
        counts, response_id = _counts(reading), reading.response_id
        known = [each for each in (*beside, *inside) if each.tokens is not None or each.response_id]
        ids = {each.response_id for each in known}
        if counts is None or not known or (response_id and response_id in ids):
            is_another = False
        elif counts in map(_counts, known) or counts == _sum_of(known):
            # A framework may give a reply an id of its own making. An application has the real one.
            is_renamed = WIRE in call.layers and (
                self.layer is not USER or any(each.distance == FRAMEWORK for each in call.layers)
            )
            is_another = bool(response_id) and None not in ids and not is_renamed
        else:
            # Around the other witnesses, other counts are a sum. Beside them, they are another request.
            is_another = bool(response_id) or (
                not inside and any(_has_counts(each) and _is_beside(self, each) for each in others)
            )
        if is_another:
            return _ANOTHER if beside else _ALONE
        if inside and not (response_id and any(response_id == each.response_id for each in beside)):
            return _SUM
        return _SAME if beside else _ALONE

    def _billed_inside(self) -> list[Call]:
        """The calls inside that this witness may be summing. An embedding on the way to a chat is not one."""
        if not self.inner_calls:
            return []
        operation = self.values.get("operation") or self.reading.operation or "chat"
        return [
            each
            for each in list(self.inner_calls)
            if each.state != REFUSED and each.operation == operation and each.opened < self._reported_at
        ]


class Call:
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
    _sighting: seen.Sighting | None = None

    def __init__(self, first: Witness, opened: float) -> None:
        self.witnesses: dict[Layer, Witness] = {}
        self.layers: set[Layer] = {first.layer}
        self.opened = opened
        self.outer = first.outer
        self.event_id = new_id()
        self.operation = first.values.get("operation") or "chat"
        self._first = first
        self._inherited: dict[str, Any] = {}
        if first.outer is not None:
            self.note_inside(first.outer)

    def note_inside(self, frame: Frame | None) -> None:
        """Tell the witnesses around this call of it, and take their session."""
        while frame is not None:
            values = frame.values
            if "session_id" in values and "session_id" not in self._inherited:
                self._inherited["session_id"] = values["session_id"]
            if isinstance(frame, Witness) and not frame.closed:
                if frame.inner_calls is None:
                    frame.inner_calls = deque(maxlen=_MAX_INNER_CALLS)
                frame.inner_calls.append(self)
                around = frame.call
                if around.is_announced and not around.is_answered and around.operation == self.operation:
                    around.is_announced = False  # It has turned out to be a wrapper.
                    events.withdraw(around.event_id)
                if frame.layer is USER and values.get("model") == self._first.values.get("model"):
                    self._inherited.setdefault("provider", values.get("provider"))
            frame = frame.outer

    def admits(self, witness: Witness) -> bool:
        """Whether ``witness``, which opens right inside one of ours, sees this same request."""
        layer, values = witness.layer, witness.values
        if self.state is not OPEN or (self.is_answered and layer.distance < BRIDGED):
            return False
        earlier = self.witnesses.get(layer)
        if earlier is not None and not (layer is WIRE and earlier.closed):  # A retry takes its try's place.
            return False
        operation = values.get("operation") or self.operation
        if operation != self.operation:
            # An embedding made on the way to a chat is not the call that the block was opened for.
            first = self._first.values
            if first.get("operation") or first.get("model") != values.get("model"):
                return False
            self.operation = operation
        self.layers.add(layer)
        return True

    def is_ready(self) -> bool:
        """A library's span or callback may close late or never, so a call waits only for its counts."""
        has_verdict, is_awaited = False, False
        for witness in self.witnesses.values():
            if witness.closed:
                has_verdict = has_verdict or witness.layer.distance <= SDK.distance or _has_counts(witness)
            elif witness.layer.distance < BRIDGED:
                return False
            else:
                is_awaited = True
        return has_verdict or not is_awaited

    def best_reading(self) -> Reading:
        return self._best()[0].reading if self.state is OPEN else self.reading

    def sighting(self) -> seen.Sighting:
        if self._sighting is None:
            nearest = self._nearest()
            self._sighting = seen.Sighting(self.layers, nearest.fields, nearest.values.get("model"))
        return self._sighting

    def values(self, *also: Witness) -> dict[str, Any]:
        """What the witnesses say of the request. The user's word wins, and then the one nearest the wire."""
        witnesses = (*also, *self.witnesses.values()) if also else self.witnesses.values()
        values: dict[str, Any] = {}
        for witness in sorted(witnesses, key=_distance, reverse=True) if len(witnesses) > 1 else witnesses:
            values.update(witness.values)
        user = self.witnesses.get(USER)
        for name, value in self._inherited.items():
            if value is not None and (name == "provider" or name not in values):
                values[name] = value
        if user is not None:
            values.update({name: value for name, value in user.values.items() if value is not None})
        return values

    def event(self, reading: Reading, incomplete: str | None) -> UsageEvent:
        nearest, user = self._nearest(), self.witnesses.get(USER)
        fields = nearest.fields if nearest.scope is None else filled(nearest.fields, nearest.scope)
        if user is not None and user.late_fields:
            fields = merge(fields, user.late_fields)
        elif nearest.late_fields:
            fields = merge(fields, nearest.late_fields)
        span = self.shown_in or (self.host or self._shown_by()).span
        return accounting.event_of(
            self.event_id, self.values(), reading, fields, self.is_streamed, span, incomplete
        )

    def settle(self) -> None:
        """Make the row, if the request needs one. This is the only place that does."""
        witnesses = list(self.witnesses.values())
        try:
            best, ending = self._best()
            reading = self.reading = _with_gaps_filled(best, witnesses)
            wire = self.witnesses.get(WIRE)
            if wire is not None and wire is not best:
                wire.keep_lost_try()
            counts = None if ending else _counts(reading)
            if ending != COVERED and (reading.pending or "result_id" in best.values):
                ending = self._name_after_result(best.values, ending)
            row_id = None if ending == COVERED else self._row_id(best, counts, ending)
            if row_id != self.event_id or ending == REFUSED:
                self._drop_announcement()
            if row_id is not None:
                completes_a_row, self.event_id = row_id != self.event_id, row_id
                self.state = REFUSED if ending == REFUSED else INCOMPLETE if ending else BILLED
                event = self.event(reading, ending)
                span = OFF if self.shown_in else (self.host or best).span
                if not completes_a_row:
                    outcome, seconds = _outcome(witnesses, ending), perf_counter() - self.opened
                    accounting.count_call(event, outcome, seconds, self.first_token_seconds, span)
                if ending != REFUSED:
                    accounting.bill(event, reading, span, self.outer, self.host is not None)
        finally:
            for witness in witnesses:
                if witness.owns_span and witness.closed:
                    witness.span.end()
            # A witness points to its call, and the garbage collector should not be needed to free them.
            self.witnesses, self.host = {}, None
            del self._first

    def _best(self) -> tuple[Witness, str | None]:
        """The witness whose counts stand, and how the request ended."""
        witnesses = sorted(self.witnesses.values(), key=_distance)
        nearest = witnesses[0]
        if nearest.reading.tokens is not None and nearest.ending is None:
            return nearest, None
        if nearest.layer is SDK and nearest.ending == COVERED:
            return nearest, COVERED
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
        best = next((each for each in witnesses if each.ending != COVERED), nearest)
        if best.layer.distance >= USER.distance and best.reading is NOTHING and self._wraps_calls(best):
            return best, COVERED
        return best, best.ending or "no_usage"

    def _wraps_calls(self, witness: Witness) -> bool:
        inner = list(witness.inner_calls or ())
        return bool(inner) and (
            witness.ending is None or any(each.operation == self.operation for each in inner)
        )

    def _row_id(self, best: Witness, counts: seen.Counts, ending: str | None) -> str | None:
        """The event id of this call's row, or None if a call that did not nest with it has billed it."""
        response_id, row_id = self.reading.response_id, self.event_id
        is_library = best.layer.distance >= BRIDGED
        with lock:
            own = self.sighting()
            own.counts, own.response_id, own.model = counts, response_id, best.values.get("model")
            if is_library and seen.match_time(own, self.opened):
                if response_id:
                    seen.match_id(response_id, counts, self.layers, self.opened, row_id)
                return None
            if response_id and ending != REFUSED:
                found = seen.match_id(response_id, counts, self.layers, self.opened, row_id)
                if found is None or (found != row_id and is_library):
                    return None
                row_id = found
            seen.add_recent(own)
        return row_id

    def _name_after_result(self, values: dict[str, Any], ending: str | None) -> str | None:
        """Give a result that can be fetched again the same event id each time. A repeat is covered."""
        key, response_id = values.get("result_id"), self.reading.response_id
        if not (response_id or key):
            return ending
        self._drop_announcement()
        self.event_id = derived_id(response_id or values["result_source"], key or "")
        with lock:
            return ending if seen.is_new_result(self.event_id, ending is None) else COVERED

    def _drop_announcement(self) -> None:
        if self.is_announced:
            self.is_announced = False
            events.withdraw(self.event_id)

    def _nearest(self) -> Witness:
        witnesses = self.witnesses
        return witnesses.get(WIRE) or min(list(witnesses.values()), key=_distance)

    def _shown_by(self) -> Witness:
        return self._best()[0]


def _distance(witness: Witness) -> int:
    return witness.layer.distance


def _has_counts(witness: Witness) -> bool:
    return witness.reading.tokens is not None


def _counts(reading: Reading) -> seen.Counts:
    return reading.tokens and reading.tokens[:2]


def _sum_of(readings: list[Reading]) -> seen.Counts:
    counted = [each.tokens for each in readings if each.tokens is not None]
    return sum(tokens.input for tokens in counted), sum(tokens.output for tokens in counted)


def _is_beside(witness: Witness, other: Witness) -> bool:
    return witness not in outward(other)


def _with_gaps_filled(best: Witness, witnesses: list[Witness]) -> Reading:
    reading = best.reading
    for witness in witnesses:
        other = witness.reading
        if other is not NOTHING and witness is not best:
            gaps = {name: getattr(other, name) for name in _GAPS if not getattr(reading, name)}
            reading = reading._replace(**gaps)
    return reading


def _outcome(witnesses: list[Witness], ending: str | None) -> str:
    for witness in witnesses:
        if witness.outcome == "error":
            return "error"
    return OUTCOMES.get(ending, "success") if ending else "success"


def _after_fork() -> None:
    global lock
    lock = RLock()


hooks.on_fork(child=_after_fork)
