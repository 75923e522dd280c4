"""Model requests that the application did not announce: an instrumented client's, and a foreign span's.

Several layers can see one request. It is billed by the one nearest the wire, on the span of the
``llm_call`` around it if that has no request yet.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from time import perf_counter
from typing import Any

from .. import health
from ..context.stacks import FRAME
from ..metrics import builtin
from ..tracing.span import Span
from ..usage.reading.replies import Reading, read_response
from .frames import outward
from .llm_call import FollowingCall, LlmCall, billed_by_spans, identity, seen_by_clients
from .step import given
from .streams import Watch


def _adopt(call: object, values: dict[str, Any], streaming: bool) -> bool:
    """Make a request the one of ``call``, if that is an open ``llm_call`` that has none yet."""
    if not isinstance(call, LlmCall) or isinstance(call, ForeignCall):
        return False
    if call.closed or call.reading.tokens is not None:
        return False
    # An embedding or an image made on the way to a chat is not the call that the block was opened for.
    if values.get("operation", "chat") != "chat" and call._values.get("model") != values.get("model"):
        return False
    # call.stream() may have been given a lazy source, which is making this very request.
    if call.streamed and not (streaming and _awaits_first_chunk(call)):
        return False
    claim = object()
    if vars(call).setdefault("adopted", claim) is not claim:  # Atomic, for requests from several threads.
        return False
    call.update({key: value for key, value in values.items() if call._values.get(key) is None})
    return True


class Request:
    """The ``with`` block around one request of an instrumented client, its retries included."""

    def __init__(self, values: dict[str, Any], context: Mapping[str, Any], streaming: bool) -> None:
        self._values = values
        self._context = context
        self._streaming = streaming

    def __enter__(self) -> Request:
        call = FRAME.get()
        self._is_adopted = _adopt(call, self._values, self._streaming)
        if self._is_adopted:
            call.hold()
            if call.watch is not None:
                call.watch.retire()
                call.watch = None
        else:
            call = LlmCall(self._values).__enter__()
            call.adopted = True
        call.client_context, call.requesting = self._context, True
        self.call: LlmCall = call
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        call = self.call
        call.requesting = False
        if not self._is_adopted:
            call.__exit__(kind, error, traceback)
            return
        if error is not None:
            call.record_exception(error)
        if call.ended:
            call.ended = perf_counter()
        call.release()

    def record(self, reply: Any) -> None:
        """Take a whole reply: an SDK object or the decoded body."""
        reading = read_response(reply)
        self.call.take(reading)
        self.call.capture_reply(reply)
        # For a copy, such as its model_dump(). Images and audio have no id, so their counts must do.
        if reading.tokens and (reading.response_id or self._values.get("operation") in ("image", "audio")):
            mark_as_seen(reply, identity(reading))

    def watch(self, watch: Watch) -> Watch:
        """Follow the reply as it is read. The call stays open until ``watch`` ends."""
        call = self.call
        call.begin_stream(watch, self._streaming)
        (call if self._is_adopted else call.enclosing_call or call).client_watch = watch
        return watch


def mark_as_seen(reply: object, key: Hashable = None) -> None:
    """Note that ``reply`` is taken care of, so that an ``llm_call`` that is handed it bills nothing more."""
    try:
        seen_by_clients[key or id(reply)] = reply
    except TypeError:
        pass  # Plain data takes no weak reference. Inside an llm_call, its counts still give it away.


def request_in_flight() -> LlmCall | None:
    """The call whose instrumented request is being made here."""
    call = next((frame for frame in outward(FRAME.get()) if not isinstance(frame, ForeignCall)), None)
    return call if isinstance(call, LlmCall) and call.requesting else None


def call_awaiting_stream() -> LlmCall | None:
    """The call whose ``call.stream()`` is asking its source for the first chunk here."""
    call = FRAME.get()
    return call if isinstance(call, LlmCall) and _awaits_first_chunk(call) else None


def _awaits_first_chunk(call: LlmCall) -> bool:
    return call.watch is not None and call.watch.pulling and not call.watch.chunks


def is_read_timeout(error: BaseException | None) -> bool:
    """Whether the client gave up on a request that the provider had taken, and may still charge for."""
    return any(type(each).__name__ == "ReadTimeout" for each in (error, error and error.__cause__))


def note_retry(facts: Mapping[str, Any], timed_out: bool) -> None:
    """Record that the SDK is trying the request in flight again."""
    call = request_in_flight()
    if call is not None:
        call.retries += 1
        builtin.llm_retries_total.labels(*call.labels()).inc()
        call._own_attributes()["retries"] = call.retries
        call.event("retry", {"attempt": call.retries + 1, **facts})
        if timed_out:
            with FollowingCall(call) as lost_try:
                lost_try.outcome, lost_try.incomplete = "cancelled", "failed"


class ForeignCall(LlmCall):
    """A model request that another library traces in ``span``.

    Keep it on the frame stack while that span is current, so that it learns of the requests inside.
    """

    def __init__(self, span: Span) -> None:
        super().__init__({})
        self.span = span
        self.started = perf_counter()
        self.outer = FRAME.get()
        self._note_surroundings()
        enclosing = self.enclosing_call
        self._is_inside_request = enclosing is not None and enclosing.requesting

    def settle(
        self,
        provider: str | None,
        model: str | None,
        reading: Reading,
        error: BaseException | bool | None = None,
        streamed: bool = False,
    ) -> None:
        """Bill the request unless another layer does. Call it before the span ends."""
        if self.closed:
            return
        self.closed, self.ended, self.streamed = True, perf_counter(), streamed
        self._values.update(given({"provider": provider, "model": model}, {}))
        try:
            self.take(reading)
            if error:
                self.outcome = "error"
                self.note_failure(error if isinstance(error, BaseException) else Exception())
            if self.inner_readings is None and not self._is_inside_request and not self._hand_outward():
                if reading.response_id and reading.tokens and self.enclosing_call is None:
                    billed_by_spans.append(identity(reading))
                self._close()
        except Exception as failure:
            health.fail("agent", "internal_error", f"Billing a foreign span raised {failure!r}.")

    def _hand_outward(self) -> bool:
        """Whether the ``llm_call`` around this span stands for the same request."""
        call, reading = self.enclosing_call, self.reading
        if call is None:
            return False
        if call.streamed and not call.adopted and not isinstance(call, ForeignCall):
            if call.closed or call.reading.tokens is not None:
                return call.reading.tokens is not None
        elif reading.tokens is None or not _adopt(call, self._values, False):
            return False
        call.streamed = call.streamed or self.streamed
        call.take(reading, call.incomplete)
        return reading.tokens is not None
