"""One model call: gather what is learnt about it, and bill it once when it closes."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Mapping
from datetime import datetime, timezone
from time import perf_counter
from types import MappingProxyType
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from .. import health
from ..config import settings
from ..context.attribution import checked, resolve
from ..context.scopes import Scope, flattened, merge
from ..context.stacks import SCOPE
from ..metrics import builtin
from ..records import Tokens, UsageEvent, as_count, frozen
from ..redaction import exceptions
from ..redaction.content import reply_text
from ..usage.events import publish
from ..usage.reading.replies import Reading, read_response
from .billing import bill
from .frames import Frame
from .ids import new_id
from .step import debug, given, http_status, label, log, optional_text, wall_ns
from .streams import Watch, wrapper_for

Chunks = TypeVar("Chunks")

# By id and by identity(), the live replies and streams that an instrumented client has taken care of.
seen_by_clients: WeakValueDictionary[object, Any] = WeakValueDictionary()
# The id and totals of the latest replies that a bridged span billed with no llm_call around it.
billed_by_spans: deque[tuple[object, ...]] = deque(maxlen=256)
NOTHING = Reading()
# A gateway that gave up says nothing about the work behind it. Any other error status is a refusal.
_UNCERTAIN_STATUSES = frozenset((408, 499, 502, 504, 524))
# These ask the provider to choose, so they name no price.
_OPEN_TIERS = ("auto", "standard_only")
_MAX_INNER_READINGS = 1024
_now, _current_scope, _new_tuple = datetime.now, SCOPE.get, tuple.__new__


class LlmCall(Frame):
    name = "llm_call"
    kind = "client"
    reading = NOTHING
    # Why the reading may fall short, or why there is none.
    incomplete: str | None = None
    streamed = False
    retries = 0
    request_id: str | None = None  # from the reply's headers, which a chunk does not carry
    # The call around this one, and the readings of those inside it: None until one starts.
    enclosing_call: LlmCall | None = None
    inner_readings: deque[Reading] | None = None
    # Set for an instrumented client: its attribution, whether this call is its request, whether that is in
    # flight, was tried and timed out, and the latest stream that it opened in this call or in one inside it.
    client_context: Mapping[str, Any] | None = None
    adopted = False
    requesting = False
    was_sent = False
    timed_out = False
    client_watch: Watch | None = None
    watch: Watch | None = None
    _bills_others = False
    _enclosing_scope: Scope | None = None
    _late_context: dict[str, Any] | None = None
    _recorded = False  # by the user, since any stream began
    _refused = False

    def record(self, response: Any) -> None:
        """Read the usage of a reply: an SDK object or the decoded JSON body. The last one wins."""
        if type(response) is not dict and seen_by_clients.get(id(response), self) is response:
            self.expect_inner_call()
        else:
            self._record(read_response(response))
            self.capture_reply(response)

    def record_usage(
        self,
        input: object = None,
        output: object = None,
        *,
        model: str | None = None,
        service_tier: str | None = None,
        response_id: str | None = None,
        provider_request_id: str | None = None,
        **parts: object,
    ) -> None:
        """Give the counts themselves. ``parts`` are the other fields of ``Tokens``, such as ``cache_read``.

        ``input`` includes the cached tokens, and ``output`` the reasoning.
        """
        for name in parts:
            if name not in Tokens._fields[:-1]:
                known = ", ".join(Tokens._fields[:-1])
                raise TypeError(f"record_usage() has no count {name!r}. Use one of {known}.")
        self._record(
            Reading(
                tokens=_counted({"input": input, "output": output, **parts}),
                model=optional_text(model),
                service_tier=optional_text(service_tier),
                response_id=optional_text(response_id),
                provider_request_id=optional_text(provider_request_id),
            )
        )

    def stream(self, chunks: Chunks) -> Chunks:
        """Wrap a stream, sync or async. The call stays open until it is consumed, closed or collected."""
        wrapper = wrapper_for(chunks)
        if not self.started:
            raise RuntimeError(
                "call.stream() needs an open call. Use it inside `with ct.llm_call(...) as call:`."
            )
        watched, self.client_watch = self.client_watch, None
        if (watched is not None and watched.is_open) or seen_by_clients.get(id(chunks)) is chunks:
            self.expect_inner_call()
            return chunks
        if self.streamed or self.adopted or self.closed:
            with FollowingCall(self) as following:
                return following.stream(chunks)
        return cast(Chunks, wrapper(chunks, self.begin_stream(Watch(self))))

    def record_exception(self, error: BaseException) -> None:
        super().record_exception(error)
        self.note_failure(error)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and self.watch is not None:
            # Nobody is left to read it, and the traceback may keep it alive for long.
            self.watch.abandon(error)
        Frame.__exit__(self, kind, error, traceback)

    # What follows is for the watches and requests of this package.

    def take(self, reading: Reading, incomplete: str | None = None) -> None:
        """Use this reading, unless it has no counts and an earlier one had."""
        if reading.tokens is not None:
            self.reading, self.incomplete, self._refused = reading, incomplete, False
        elif self.reading.tokens is None:
            self.reading = reading

    def note_failure(self, error: BaseException) -> None:
        """With no reply, decide whether tokens may have been spent. A stream reports for itself."""
        if self.watch is None and self.reading.tokens is None and self.incomplete is None:
            self.incomplete = "failed" if exceptions.is_failure(error) else "cancelled"
            status = http_status(error)
            self._refused = status is not None and status >= 400 and status not in _UNCERTAIN_STATUSES

    def capture_reply(self, reply: Any) -> None:
        if settings.active.capture_content and self.recording:
            text = reply_text(reply)
            if text:
                self.set("completion", text)

    def expect_inner_call(self) -> None:
        if self.inner_readings is None:
            self.inner_readings = deque(maxlen=_MAX_INNER_READINGS)

    def begin_stream(self, watch: Watch, streamed: bool = True) -> Watch:
        self.watch, self.streamed, self._recorded = watch, streamed, False
        return watch

    def end_stream(self, watch: Watch, incomplete: str | None, error: BaseException | None) -> None:
        reading = watch.reader.reading()
        if error is not None:
            self.record_exception(error)
        elif reading.failed:
            self.set_status("error", "The stream ended with an error event.")
            # An error can come with the final counts.
            incomplete = "stream_error" if reading.truncated or reading.tokens is None else incomplete
        elif incomplete is None:
            incomplete = "truncated" if reading.truncated else None
        elif self.outcome == "success" and not self._recorded:
            self.outcome = "cancelled"
        self.watch = self.client_watch = None
        if not self._recorded:
            if self.adopted or not self._was_billed_inside(reading):
                self.take(reading)
            self.incomplete = incomplete
        if self.ended:
            self.ended = perf_counter()
        if watch.text:
            self.set("completion", "".join(watch.text))
        if watch.chunks:
            seconds = watch.first_token_at - self.started
            builtin.llm_time_to_first_token_seconds.labels(*self.labels()).observe(seconds)
            self._own_attributes()["time_to_first_token_ms"] = round(seconds * 1e3, 3)
            self.span.event("first_token", None, wall_ns(watch.first_token_at))
        if self.streamed:
            facts = {"chunks": watch.chunks, "outcome": incomplete or "complete"}
            self.span.event("stream_end", facts)

    def labels(self) -> tuple[str, str]:
        """The provider, and the model that was asked for."""
        provider, model = self._values.get("provider"), self._values.get("model")
        if type(provider) is str and type(model) is str:
            return provider, model
        return label(provider), label(self.reading.model if model is None else model)

    def attribution(self) -> dict[str, Any]:
        return resolve(self.client_context, self._enclosing_scope, self._late_context)

    def _record(self, reading: Reading) -> None:
        if self.closed:
            health.drop("usage", "recorded_late", detail="Record a reply inside its llm_call block.")
        elif _was_billed_outside(reading):
            self.expect_inner_call()
        elif not (self.inner_readings and self._was_billed_inside(reading)):
            self.take(reading)
            self._recorded = self._recorded or reading.tokens is not None

    def _was_billed_inside(self, reading: Reading) -> bool:
        counts = reading.tokens and reading.tokens[:2]
        return any(
            (inner.tokens and inner.tokens[:2]) == counts
            and (inner.response_id == reading.response_id or not (inner.response_id and reading.response_id))
            for inner in tuple(self.inner_readings or ())
        )

    def _attribute_to(self, fields: dict[str, Any]) -> None:
        self._late_context = merge(self._late_context or {}, fields)

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        Frame._start(self, parent, links)
        self._note_surroundings()

    def _note_surroundings(self) -> None:
        self._enclosing_scope = _current_scope()
        frame = self.outer
        while frame is not None and not isinstance(frame, LlmCall):
            frame = frame.outer
        if frame is not None and not frame.closed:
            self.enclosing_call = frame
            frame.expect_inner_call()

    def _close(self) -> None:
        values, reading = self._values, self.reading
        tokens = reading.tokens
        if tokens is None:
            tokens = _counted({"input": values.get("tokens_in"), "output": values.get("tokens_out")})
            if tokens is not None:
                self.incomplete, self._refused = None, False
            elif (
                self.inner_readings is not None and not self.adopted and (self.streamed or reading == NOTHING)
            ):
                return  # It only wraps calls that are billed themselves.
        provider, model = self.labels()
        builtin.llm_calls_total.labels(provider, model, self.outcome).inc()
        if self.outcome != "cancelled":
            builtin.llm_call_duration_seconds.labels(provider, model).observe(self.ended - self.started)
        if self._refused:
            return
        event = self._event(provider, model, tokens)
        attributes = self._own_attributes()
        self._describe(event, attributes)
        enclosing = self.enclosing_call
        while enclosing is not None and enclosing.inner_readings is not None:
            enclosing.inner_readings.append(reading._replace(tokens=tokens))
            enclosing = enclosing.enclosing_call
        try:
            bill(event, attributes, self.outer)
        finally:
            publish(event)
        if log.isEnabledFor(logging.DEBUG):
            shown = ("tokens_in", "tokens_out", "cost_usd", "incomplete")
            debug("usage", self.span, {"model": event.model, **{key: attributes.get(key) for key in shown}})

    def _event(self, provider: str, model: str, tokens: Tokens | None) -> UsageEvent:
        values, reading, span = self._values, self.reading, self.span
        operation, tier = reading.operation or "chat", reading.service_tier
        if "operation" in values:
            operation = optional_text(values["operation"]) or operation
            if operation == "image" and tokens and not tokens.output_image:  # The reply may not itemise them.
                tokens = tokens._replace(output_image=tokens.output)
        if tier is None and "service_tier" in values:
            asked = optional_text(values["service_tier"])
            tier = None if asked in _OPEN_TIERS else asked
        traced = span.trace_number
        return UsageEvent(
            *(
                new_id(),
                operation,
                provider,
                reading.model or model,
                model,
                tokens,
                tier,
                _read_only(self.attribution()),
                self.streamed,
                _now(timezone.utc),
                traced.to_bytes(16, "big").hex() if traced else None,
                span.span_number.to_bytes(8, "big").hex() if traced else None,
                self._session_id(),
                reading.response_id,
                reading.provider_request_id or self.request_id,
                self.incomplete or ("no_usage" if tokens is None else None),
            ),
        )

    def _session_id(self) -> str | None:
        """The call's own, or else that of the nearest turn or other frame that has one."""
        frame: Frame | None = self
        while frame is not None:
            session_id = frame._values.get("session_id")
            if session_id is not None:
                return label(session_id)
            frame = frame.outer
        return None

    def _describe(self, event: UsageEvent, attributes: dict[str, Any]) -> None:
        attributes["operation"] = event.operation
        attributes["streamed"] = event.streamed
        if self.reading.model:
            attributes["response_model"] = event.model
        if event.response_id:
            attributes["response_id"] = event.response_id
        if event.service_tier:
            attributes["service_tier"] = event.service_tier
        if self.client_context:
            for key, value in flattened(self.attribution()).items():
                attributes.setdefault(key, value)


class FollowingCall(LlmCall):
    """A further stream or try in one block. It is a further request, so it is billed on its own."""

    def __init__(self, first: LlmCall) -> None:
        provider, model = first.labels()
        inherited = {name: first._values.get(name) for name in ("operation", "service_tier")}
        super().__init__(
            given({"provider": provider, "model": model, "session_id": first._session_id(), **inherited}, {})
        )
        self._scope = Scope(first.attribution())
        self._first = first

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        super()._start(self._first.span)


def llm_call(
    provider: object = None,
    model: object = None,
    *,
    context: Mapping[str, Any] | None = None,
    **attributes: Any,
) -> LlmCall:
    """One request to a model. Give it the reply with ``record``, ``stream`` or ``record_usage``.

    ``context`` is attribution for this call alone. ``service_tier`` is the tier that was asked for.
    ``prompt`` is recorded only with content capture on.
    """
    if context is not None:
        attributes.update(checked_context(context))
    return LlmCall(given({"provider": provider, "model": model}, attributes))


def checked_context(context: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(context, Mapping):
        raise TypeError(
            f"context must be a mapping, such as {{'feature': 'draft'}}, not {type(context).__name__}."
        )
    return checked(context)


def identity(reading: Reading) -> tuple[object, ...]:
    return reading.response_id, reading.tokens and reading.tokens[:2]


def _was_billed_outside(reading: Reading) -> bool:
    if not (seen_by_clients.data or billed_by_spans):  # type: ignore[attr-defined]
        return False
    key = identity(reading)
    return key in seen_by_clients or key in billed_by_spans.copy()


def _read_only(fields: dict[str, Any]) -> Mapping[str, Any]:
    """Attribution is replaced and never changed, so a view is enough where nothing is nested."""
    for value in fields.values():
        if type(value) is not str:
            return cast("Mapping[str, Any]", frozen(fields))
    return MappingProxyType(fields)


def _counted(counts: dict[str, object]) -> Tokens | None:
    """None if no total was given, or if anything given is no count: a guess would be a wrong bill."""
    if counts["input"] is None and counts["output"] is None:
        return None
    whole: dict[str, Any] = {name: as_count(count) for name, count in counts.items() if count is not None}
    return None if None in whole.values() else Tokens(**whole)
