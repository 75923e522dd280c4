"""What the adapters share: a run's turn, its nodes, and a framework's witness of a model request."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...agent.step import Summing, given, nearest
from ...agent.turns import Turn
from ...calls import budgets, seen
from ...calls.budgets import BudgetExceeded
from ...calls.call import NOTHING, OPEN, Witness
from ...calls.frames import outward
from ...calls.layers import COVERED, FRAMEWORK, REFUSED, SDK, WIRE, ending_of_error, library_layer
from ...calls.watches import wall_ns
from ...context.stacks import Tops, capture, swap
from ...tracing.span import span
from ...usage.reading.bodies import Reading
from ..patching import report_unknown_version, watched

Method = Callable[..., Any]
_MAX_CAUSES = 8
# A framework raises these for a mistake in the arguments, before it sends anything.
_MISTAKES = (ImportError, LookupError, NotImplementedError, TypeError, ValueError)


class Node(Summing):
    """A part of a run, such as a graph's node or one agent. Its span is named ``<kind> <name>``."""

    def __init__(self, kind: str, name: object) -> None:
        Summing.__init__(self, {kind: name})
        self._name = f"{kind} {name}"


def turn_for(agent: object, session_id: object) -> Turn | None:
    """The turn of a run that starts here. None inside an open turn, which the run is then a part of."""
    around = nearest(Turn)
    if around is None or around._ended:
        return Turn(given({"agent": agent, "session_id": session_id}, {}))
    if session_id is not None and "session_id" not in around._values:
        around.set("session_id", session_id)
    return None


def within_budget(subject: str, original: Method) -> Method:
    """Have a spent budget raise in ``original``, which a framework calls on its way to a request."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        if subject in watched:
            budgets.check(capture()[2])
        return original(*args, **kwargs)

    return checked


def spent_budget(error: BaseException | None) -> BudgetExceeded | None:
    """The budget's own exception, if ``error`` is that or a library has wrapped that in ``error``."""
    for _ in range(_MAX_CAUSES):
        if error is None or isinstance(error, BudgetExceeded):
            return error
        error = error.__cause__ or error.__context__
    return None


class ModelCall(Witness):
    """A framework's witness. Make ``tops`` current for the request, so that nearer layers join it.

    Where none did, as with gRPC or a library that is not watched, it bills from the framework's own counts.
    """

    _has_inner_witness = False

    def __init__(self, subject: str, provider: object, model: object, **values: Any) -> None:
        self.around = around = capture()
        values = given({"provider": provider, "model": model, **values}, {})
        Witness.__init__(self, library_layer(subject, FRAMEWORK), values, None, around)
        for frame in outward(self.outer):
            if type(frame) is ModelCall:
                frame._has_inner_witness = True
        turn = nearest(Turn)
        if turn is not None and model is not None and "model" not in turn._values:
            turn.update(given({"provider": provider, "model": model}, {}))  # Its first call labels it.

    @property
    def tops(self) -> Tops:
        return self.around[0], self.around[1], self

    @property
    def is_seen(self) -> bool:
        """Whether a layer nearer the wire answers for the request."""
        call = self.call
        if self._has_inner_witness or call.state is not OPEN or WIRE in call.layers or SDK in call.layers:
            return True
        # A semantic cache makes an embedding on the way to a chat.
        return any(
            inner.operation != "embeddings" or call.operation == "embeddings"
            for inner in self._calls_inside()
        )

    def answered(self, read: Callable[[], tuple[Reading, bool]]) -> None:
        """Close after a reply. ``read`` gives its reading, and whether it came with no request."""
        if self.is_seen:
            self.close(COVERED)
            return
        try:
            reading, is_free = read()
        except Exception as error:
            report_unknown_version(self.layer.name, error)
            reading, is_free = NOTHING, False
        if is_free:
            self._note_free(reading)
        else:
            self.open_span()
            self.report(reading)
        self.close(COVERED if is_free else None)

    def failed(self, error: BaseException) -> None:
        if self.is_seen or isinstance(error, BudgetExceeded):
            self.close(COVERED)
            return
        self.open_span()
        self.fail(error)
        ending = "abandoned" if type(error) is GeneratorExit else ending_of_error(error)
        self.close(REFUSED if isinstance(error, _MISTAKES) else ending)

    def open_span(self) -> None:
        """Give the call an ``llm_call`` span, now that no other layer will."""
        if self.call.host is None:
            outer = swap(self.around)
            shown = span("llm_call", self.values, "client")
            swap(outer)
            shown.start_ns = wall_ns(self.call.opened)
            self.show_in(shown)

    def _note_free(self, reading: Reading) -> None:
        """Another library's span for a cached reply repeats its counts, and must not bill them."""
        self.call.counts = reading.tokens and reading.tokens[:2]
        seen.add_recent(self.call)
