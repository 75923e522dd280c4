"""Give pydantic-ai's runs turns, tools and calls, through the OpenTelemetry spans that it makes.

No global provider is set. An agent without instrumentation gets a tracer of ours. An agent that has a tracer
keeps it, and each of its spans gets a twin of ours.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from ...config import settings
from ...context.stacks import capture, swap
from ..otel.api import api
from ..otel.content import STRICT_LIBRARY
from ..otel.spans import BridgedSpan
from ..otel.tracer import Tracer
from ..patching import patch, watched

_SUBJECT = "pydantic-ai"
_WRITERS = frozenset(
    "add_event add_link end record_exception set_attribute set_attributes set_status update_name".split()
)
_ours = Tracer(STRICT_LIBRARY, renames=True)


def install(module: ModuleType) -> None:
    graph = import_module("pydantic_ai._agent_graph")
    _settings_for(False)  # A version that lacks one of these options raises before anything is hooked.
    for kind in (BridgedSpan, _TwinSpans):
        api.trace.Span.register(kind)
    patch(_SUBJECT, graph, "capture_current_context", _carrying_our_stacks)
    patch(_SUBJECT, module.Agent, "_resolve_instrumentation_settings", _with_a_default)
    # A property on the class also reaches the settings that were made earlier.
    module.InstrumentationSettings.tracer = property(_tracer_of, _keep_tracer)


def uninstall() -> None:
    del import_module("pydantic_ai").InstrumentationSettings.tracer


@lru_cache(maxsize=2)
def _settings_for(with_content: bool) -> Any:
    return import_module("pydantic_ai").InstrumentationSettings(
        tracer_provider=SimpleNamespace(get_tracer=lambda *_: _ours),
        meter_provider=api.metrics.NoOpMeterProvider(),
        include_content=with_content,
        include_message_history=with_content,
        include_binary_content=False,
        include_model_request_parameters=False,
    )


def _with_a_default(resolve: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def resolve_or_default(agent: Any) -> Any:
        own = resolve(agent)
        if own is None and agent.instrument is None and _SUBJECT in watched:
            return _settings_for(settings.active.capture_content)
        return own

    return resolve_or_default


def _carrying_our_stacks(capture_context: Callable[[], Any]) -> Callable[[], Any]:
    """A stream's request is sent by the task that reads it, and its span was opened by another."""

    def capture_both() -> Any:
        attach, (span, _, frame) = capture_context(), capture()

        @contextmanager
        def attach_both() -> Iterator[None]:
            outer = capture()
            with attach():
                swap((span, capture()[1], frame))
                try:
                    yield
                finally:
                    if capture()[2] is frame:  # The garbage collector may close a stream in another task.
                        swap((outer[0], capture()[1], outer[2]))

        return attach_both

    return capture_both


def _keep_tracer(instrumentation: Any, tracer: Any) -> None:
    vars(instrumentation)["tracer"] = tracer


def _tracer_of(instrumentation: Any) -> Any:
    tracer = vars(instrumentation)["tracer"]
    # A tracer that was made before any provider was set stands for the provider's.
    actual = tracer._tracer if isinstance(tracer, api.trace.ProxyTracer) else tracer
    return tracer if type(actual) in (Tracer, _TwinTracers) else _TwinTracers(tracer)


class _TwinTracers(NamedTuple):
    """OpenTelemetry's context holds only the application's span. Ours takes its parent from our stack."""

    theirs: Any

    def start_span(self, name: str, context: Any = None, **options: Any) -> _TwinSpans:
        return _TwinSpans(self.theirs.start_span(name, context, **options), _ours.start_span(name, **options))

    @contextmanager
    def start_as_current_span(self, name: str, context: Any = None, **options: Any) -> Iterator[_TwinSpans]:
        with (
            self.theirs.start_as_current_span(name, context, **options) as theirs,
            _ours.start_as_current_span(name, **options) as ours,
        ):
            yield _TwinSpans(theirs, ours)


class _TwinSpans:
    def __init__(self, theirs: Any, ours: BridgedSpan) -> None:
        self._theirs, self._ours = theirs, ours

    def is_recording(self) -> bool:
        return self._ours.is_recording() or self._theirs.is_recording()

    def __getattr__(self, name: str) -> Any:
        theirs = getattr(self._theirs, name)
        if name not in _WRITERS:
            return theirs

        def write_both(*arguments: Any, **options: Any) -> None:
            getattr(self._ours, name)(*arguments, **options)
            theirs(*arguments, **options)

        return write_both
