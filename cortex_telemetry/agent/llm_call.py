"""``llm_call``: the application's own witness of a model request."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

from .. import health
from ..calls import budgets, seen
from ..calls.accounting import optional_text
from ..calls.bodies import AnyWatch
from ..calls.call import NOTHING, Witness
from ..calls.layers import (
    COVERED,
    USER,
    WIRE,
    Layer,
    ending_of_error,
    ending_of_reply,
    ending_of_status,
    http_status,
)
from ..calls.streams import Lease, wrapper_for
from ..config import settings
from ..context.attribution import checked
from ..context.scopes import merge
from ..context.stacks import FRAME, capture, leave, push, swap
from ..records import Tokens, as_count
from ..redaction.messages import Reply
from ..usage.reading.bodies import Reading
from ..usage.reading.replies import read_response
from .step import AgentSpan, given

Chunks = TypeVar("Chunks")


class LlmCall(AgentSpan):
    _name = "llm_call"
    _kind = "client"
    _layer: Layer = USER
    _witness: Witness
    _watch: AnyWatch | None = None

    def record(self, response: Any) -> None:
        """Read the usage of a reply: an SDK object, the decoded JSON body, or an HTTP response."""
        if not self._takes_records():
            return
        witness = self._witness
        reading = read_response(response)
        if seen.is_marked(response, reading):
            self._note_covered()
        elif reading.tokens is None and (status := http_status(response) or 0) >= 400:
            self._note_failed_try(ending_of_status(status))
        else:
            self._report(reading)
            if settings.active.capture_content and self.recording:
                reply = Reply()
                reply.add(response)
                witness.keep_completion(reply)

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
        if self._takes_records():
            tokens = _counted({"input": input, "output": output, **parts})
            texts: Any = map(optional_text, (model, service_tier, response_id, provider_request_id))
            self._report(Reading(tokens, *texts))

    def stream(self, chunks: Chunks) -> Chunks:
        """Wrap a stream, sync or async. The call stays open until it is consumed, closed or collected."""
        wrapper = wrapper_for(chunks)
        self._require_start("stream")
        witness = self._witness
        if seen.is_marked(chunks, NOTHING):
            self._note_covered()  # A watched client has this stream.
            return chunks
        if self._watch is not None or witness.closed:
            return self._stream_apart(chunks)
        watch = self._watch = AnyWatch(witness)
        opening = partial(_opening, witness, (self._span, witness.scope, witness))
        return cast(Chunks, wrapper(chunks, Lease(watch), opening))

    def record_exception(self, error: BaseException) -> None:
        if not self._started:
            return
        witness = self._witness
        witness.content = self._content
        witness.fail(error)
        self._outcome = witness.outcome or "cancelled"
        # A stream reports for itself.
        if self._watch is None and witness.reading.tokens is None and witness.ending is None:
            witness.ending = ending_of_error(error)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and self._watch is not None:
            # Nobody is left to read it, and the traceback may keep it alive for long.
            self._watch.abandon(error)
        AgentSpan.__exit__(self, kind, error, traceback)

    def _open(self, parent: Any) -> None:
        if self._layer is USER:
            budgets.check(capture()[2])
        AgentSpan._open(self, parent)

    def _start(self, parent: Any = None, links: list[Any] | None = None) -> None:
        AgentSpan._start(self, parent, links)
        witness = self._witness = Witness(self._layer, self._values)
        witness.show_in(self._span)
        push(FRAME, witness)
        if self._layer is USER:
            witness.announce()

    def _finish(self) -> None:
        witness, values = self._witness, self._values
        leave(FRAME, witness)
        if "tokens_in" in values or "tokens_out" in values:
            tokens = _counted({"input": values.get("tokens_in"), "output": values.get("tokens_out")})
            if tokens is not None and witness.reading.tokens is None:
                self._report(witness.reading._replace(tokens=tokens))
        if self._outcome == "error":
            witness.outcome = "error"
        witness.release()

    def _attribute_to(self, fields: dict[str, Any]) -> None:
        self._witness.late_fields = merge(self._witness.late_fields or {}, fields)

    def _require_start(self, method: str) -> None:
        if not self._started:
            raise RuntimeError(
                f"call.{method}() needs an open call. Use it inside `with ct.llm_call(...) as call:`."
            )

    def _takes_records(self) -> bool:
        self._require_start("record")
        if self._witness.closed:
            health.drop("usage", "recorded_late", detail="Record a reply inside its llm_call block.")
        return not self._witness.closed

    def _report(self, reading: Reading) -> None:
        witness = self._witness
        if reading.tokens is not None and witness.ending is not None:
            witness.keep_lost_try()
            witness.ending = witness.outcome = None
        witness.report(reading)
        if witness.reading is reading and (reading.pending or reading.refused):
            witness.ending = ending_of_reply(reading)

    def _note_covered(self) -> None:
        if self._witness.reading.tokens is None:
            self._witness.ending = COVERED

    def _note_failed_try(self, ending: str) -> None:
        witness = self._witness
        if WIRE in witness.call.layers:
            return  # The wire saw that response too.
        if witness.reading.tokens is None:
            witness.keep_lost_try()
            witness.ending = ending
        elif ending == "failed":
            witness.bill_apart(NOTHING, ending)

    def _stream_apart(self, chunks: Chunks) -> Chunks:
        """A further stream in one block is a further request, with a span of its own under this one."""
        witness = self._witness
        names = ("provider", "model", "operation", "service_tier", "session_id")
        following = LlmCall(given({name: self._values.get(name) for name in names}, {}))
        outer = swap((self._span, witness.scope, witness.outer))
        try:
            with following:
                following._witness.late_fields = witness.late_fields
                return following.stream(chunks)
        finally:
            swap(outer)


@contextmanager
def _opening(witness: Witness, tops: tuple[Any, Any, Any]) -> Iterator[None]:
    """A lazy source makes its request only now, maybe after the call's block. It is still that call's."""
    call, outer = witness.call, swap(tops)
    call.is_answered = WIRE in call.layers
    try:
        yield
    finally:
        call.is_answered = True
        swap(outer)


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


def _counted(counts: dict[str, object]) -> Tokens | None:
    """None if no total was given, or if anything given is no count: a guess would be a wrong bill."""
    if counts["input"] is None and counts["output"] is None:
        return None
    whole: dict[str, Any] = {name: as_count(count) for name, count in counts.items() if count is not None}
    return None if None in whole.values() else Tokens(**whole)
