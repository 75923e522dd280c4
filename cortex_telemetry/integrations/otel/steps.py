"""Make another library's GenAI span a model call, a tool, a turn or a delegation of ours.

Some libraries set a span's attributes only as it ends, and never make it current. So a step keeps the stacks
and the time of its start, and its role is final only at the end.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from ...agent import turns
from ...calls.accounting import count_error, label, optional_text
from ...calls.call import Witness
from ...calls.frames import Frame, outward
from ...calls.layers import BRIDGED, COVERED, REFUSED, ending_of_error, ending_of_status, library_layer
from ...context.stacks import capture
from ...metrics import builtin
from ...redaction import exceptions
from ...tracing.span import Span
from ...usage.reading import genai
from ...usage.reading.bodies import Reading
from ..patching import watched
from ..sessions import running_session
from .content import STRICT_LIBRARY

_RUNS = ("agent", "workflow")
# By the end of an instrumentation's name: the adapter of ours that sees the same runs, tools and calls.
_ADAPTERS = {"langchain": "langchain", "openai_agents": "openai-agents"}
# pydantic-ai's span is for all the tries of a request, and each failed try has a span of its own.
_EVERY_TRY_FAILED = "FallbackExceptionGroup"
# The providers of pydantic-ai's TestModel and FunctionModel, which make no request and estimate their counts.
_MODELS_FOR_TESTS = ("test", "function")
_OPENINFERENCE_LANGCHAIN = "openinference.instrumentation.langchain"


class Step(Frame):
    """One GenAI span. It keeps the attributes of a span that is not recorded: the bill is never sampled."""

    facts: genai.Facts = {}
    role: str | None = None
    witness: Witness | None = None
    error: BaseException | None = None
    failed = False
    end_ns: int | None = None
    _is_turn = _is_host = _is_cache_hit = False
    _ended = 0.0  # on the clock of _started
    _first_session: str | None = None  # Not in ``values``, from which later calls would inherit it.
    _pid = 0  # of the process that opened the witness
    # Whether the span takes the name of our span for the same step. Otherwise that name goes in "step".
    renames = False
    values: dict[str, Any]

    def __init__(self, span: Span, library: str, parent: Step | None, age: float) -> None:
        """``parent`` is the step that the library named as parent. The span began ``age`` seconds ago."""
        self._around, self._scope, self._current = capture()
        outer = self._current
        if parent is not None and (outer is None or outer is parent._current):
            outer = parent.frame
        Frame.__init__(self, {}, outer)
        self.ledger = []
        self.span = span
        self.attributes: dict[str, Any] = {"otel.scope.name": library}
        self.library = library
        self._started = perf_counter() - age

    @property
    def frame(self) -> Frame:
        """The frame to make current with the span."""
        return self.witness or self

    def note(self, attributes: Mapping[str, Any], harmless: dict[str, Any]) -> None:
        self.attributes.update(harmless)
        if self.library == _OPENINFERENCE_LANGCHAIN and "output.value" in attributes:
            self._is_cache_hit = _is_cached_reply(attributes["output.value"])
        read = genai.READ_KEYS.intersection(attributes)
        if not read:
            return
        for key in read.difference(harmless):  # These are never recorded, but they tell how to bill.
            self.attributes[key] = attributes[key]
        facts = self.facts = genai.facts_of(self.attributes)
        self.role, session = genai.role_of(facts), facts.get("session_id")
        if session is not None and "session_id" not in self.values:
            # A library makes up an id where it is given none, so the session around it wins.
            around = (frame.values.get("session_id") for frame in outward(self.outer))
            self.values["session_id"] = next(filter(None, around), None) or optional_text(session)
        if self.role == "call" and self.witness is None and self._counts():
            self._open_call()
        elif self.role in _RUNS and self.inner_ledger is None and self._counts() and not self._enclosing():
            self.inner_ledger = []

    def end(self, at_ns: int) -> None:
        """Count the step, and end its span once no stream inside is still being read."""
        error, self.error, self.end_ns = self.error, None, at_ns
        self._ended = perf_counter()
        seconds = self._ended - self._started
        is_cancelled = error is not None and not exceptions.is_failure(error)
        outcome = "success" if not self.failed else "cancelled" if is_cancelled else "error"
        try:
            if self.witness is not None:
                self._close_call(self.witness, outcome, error)
            if self.role is not None and outcome == "error" and error is not None:
                count_error(error, self._started)
            if self.role != "call" and self._counts():
                self._count(outcome, seconds)
        finally:
            self.release()

    def _counts(self) -> bool:
        """Whether this library's steps count. They do not where an adapter of ours sees them too."""
        return _ADAPTERS.get(self.library.rpartition(".")[2]) not in watched

    def _open_call(self) -> None:
        is_try, tops = "earlier_try" in self.facts, (None, self._scope, self.outer)
        has_session = any(frame.values.get("session_id") for frame in outward(self))
        # The span that names the session may not be current, or may name it only as it ends.
        if not has_session and (session := optional_text(running_session())):
            self.values["session_id"] = session
        layer = library_layer(f"{self.library} try" if is_try else self.library, BRIDGED)
        witness = self.witness = Witness(layer, self.values, None, tops, self._started, joins=not is_try)
        self._pid = os.getpid()
        self._describe_request(witness)
        witness.show_in(self.span)
        witness.owns_span, self._is_host = False, witness.call.host is witness
        # A watched SDK announces the same request, and a replayed request's span is never ended.
        if not watched and self.library != STRICT_LIBRARY:
            witness.announce()

    def _describe_request(self, witness: Witness) -> None:
        values, streamed = genai.request_of(self.facts)
        self.values.update(values)
        witness.call.is_streamed = witness.call.is_streamed or streamed

    def _close_call(self, witness: Witness, outcome: str, error: BaseException | None) -> None:
        facts = self.facts
        is_free = self._is_cache_hit or facts.get("cache_hit") is True
        is_free = is_free or (self.library == STRICT_LIBRARY and facts.get("provider") in _MODELS_FOR_TESTS)
        if self.role != "call" or is_free or type(error).__name__ == _EVERY_TRY_FAILED:
            witness.close(COVERED)
            return
        self._describe_request(witness)
        reading = genai.read_usage(facts)
        witness.report(reading)
        witness.close(_ending(reading, outcome, error, facts.get("http_status"), witness.call.is_streamed))
        for frame in outward(self.outer):
            if type(frame) is Step and frame.role != "call":  # A turn is labelled by its first call.
                frame.values.setdefault("provider", self.values.get("provider"))
                frame._first_session = frame._first_session or self.values.get("session_id")
                frame.values.setdefault("model", self.values.get("model") or reading.model)
        if not self.span.end_ns and "streamed" in self.span.attributes:  # The call is shown on this span.
            self._show("llm_call", session_id=self.values.get("session_id"))
        elif self._is_host and witness.call.state == REFUSED:
            self._show("llm_call", **self.values)

    def _count(self, outcome: str, seconds: float) -> None:
        facts, role, milliseconds = self.facts, self.role, round(seconds * 1e3, 3)
        if role == "tool":
            name = self._tool_name()
            if not self._repeats_tool(name):
                status = None if outcome == "cancelled" else outcome
                if status:
                    turns.count_tool(name, status, seconds)
                self._show("tool_execution", tool_name=name, status=status, duration_ms=milliseconds)
        elif role == "retrieval":
            self._show("memory_retrieval", tier=facts.get("data_source"), duration_ms=milliseconds)
        elif role in _RUNS:
            enclosing, agent = self._enclosing(), optional_text(facts.get("agent"))
            if enclosing is None:
                self._is_turn = True
                self.inner_ledger = self.inner_ledger or []
                turns.count_turn(label(self.values.get("provider")), label(self.values.get("model")), seconds)
                self._show("agent_turn", agent=agent, **{"session_id": self._first_session, **self.values})
            elif role == "agent" and type(enclosing) is Step and enclosing.role == "tool":
                builtin.delegations_total.labels(label(agent), outcome).inc()
                self._show("delegation", agent=agent)

    def _enclosing(self) -> Frame | None:
        """The nearest open turn around this step, or the nearest tool inside that turn.

        A span of the same library that has not yet named its operation may still turn out to be the turn.
        """
        tool = None
        for frame in outward(self.outer):
            # The parts of a stream that was left early can end after the run that they began in.
            if frame.closed and not (type(frame) is Step and frame._ended > self._started):
                continue
            if frame.inner_ledger is not None:
                return tool or frame
            if type(frame) is Step:
                is_silent = frame.library == self.library and "operation" not in frame.facts
                if frame.role in _RUNS or is_silent:
                    return tool or frame
                if frame.role == "tool":
                    tool = tool or frame
        return None

    def _tool_name(self) -> str:
        return label(self.facts.get("tool_name") or self.span.name)

    def _repeats_tool(self, name: str) -> bool:
        """A framework's span for a tool may hold the span of the MCP client that calls it."""
        outer, around = self.outer, self._around
        if type(outer) is Step and outer.role == "tool" and outer._tool_name() == name:
            return True
        return around is not None and not around.end_ns and around.attributes.get("tool_name") == name

    def _show(self, step: str, **attributes: Any) -> None:
        span = self.span
        if span.end_ns:
            return
        # Our attributes go past the limit, so that a full span still has them.
        span.attributes.update({name: value for name, value in attributes.items() if value is not None})
        if self.renames:
            span.name = step
        else:
            span.attributes["step"] = step

    def _close(self) -> None:
        try:
            if self._is_turn:
                provider, model = label(self.values.get("provider")), label(self.values.get("model"))
                turns.close_turn(self, self.span, provider, model)
        finally:
            self.span.end(self.end_ns)
            # Some libraries leave a span attached for good. Later calls are not part of its session.
            self.values, self._around, self._current = {}, None, None

    def __del__(self) -> None:
        """A library may drop the span of a stream that was not read to its end. So does a forked child."""
        if self.witness is not None and self.end_ns is None and self._pid == os.getpid():
            self.witness.close(COVERED if self.library == STRICT_LIBRARY else "abandoned")


def _is_cached_reply(output: object) -> bool:
    """LangChain gives a reply from its cache a cost of zero. OpenInference shows that only in the output."""
    if type(output) is not str or '"total_cost"' not in output:
        return False
    try:
        message = json.loads(output)["generations"][0][0]["message"]
        return bool(message["kwargs"]["usage_metadata"]["total_cost"] == 0)
    except (LookupError, RecursionError, TypeError, ValueError):
        return False


def _ending(
    reading: Reading, outcome: str, error: BaseException | None, status: object, streamed: bool
) -> str | None:
    if reading.tokens is not None and reading.finish_reasons and not reading.truncated:
        return None  # The reply was whole, whatever came after it.
    if outcome == "cancelled":
        return outcome
    if outcome == "error" and reading.tokens is None:
        if type(status) is int and status >= 400:
            return ending_of_status(status)
        return "failed" if error is None else ending_of_error(error)
    if outcome == "error" and (reading.truncated or streamed):
        return "stream_error"
    if reading.truncated:
        return "abandoned" if streamed else "truncated"
    return None
