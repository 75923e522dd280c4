"""OpenTelemetry's ``TracerProvider`` and ``Tracer``, which start our spans."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from time import time_ns
from typing import Any

from ... import runtime
from ...context.decorators import Function, wrap
from ...context.stacks import EXPORTING, FRAME, SPAN, leave, push, settle, unsettled
from ...redaction.content import chosen
from ...tracing.span import KINDS, OFF, span
from ..patching import watched
from ..web.serving import REQUEST
from . import content
from .api import api
from .content import plain_keys
from .current import parent_in
from .spans import ACTIVE, BridgedSpan, view_of
from .steps import Step

# Bound once: Python would build a bound method for each call on an imported name.
_is_exporting, _span, _active, _set_active = EXPORTING.get, SPAN.get, ACTIVE.get, ACTIVE.set

# The spans of these libraries are steps from the start. Some set no attribute on a span that is not
# recording, and the bill must not depend on sampling.
_GENAI_LIBRARY = re.compile(
    "openinference|traceloop|pydantic-ai|gen(?:erative)?_?ai|llm|llama|langchain|openai|anthropic|bedrock"
    "|vertex|mistral|cohere|groq|together|watsonx|crewai|agno|haystack"
)
_MCP_LIBRARY = "mcp-python-sdk"

# Later versions of the API may pass more keywords, so each method takes any.


class TracerProvider:
    def get_tracer(self, instrumenting_module_name: str, *_: object, **__: object) -> Tracer:
        return Tracer(instrumenting_module_name or "")

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        return runtime.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        """Only flush: tracing belongs to ``configure`` and ``shutdown``."""
        runtime.flush()


class Tracer:
    """With ``renames``, the spans of turns, tools and model calls take the names of ours."""

    def __init__(self, library: str, renames: bool = False) -> None:
        self._library, self._renames = library, renames
        self._attributes = {"otel.scope.name": library}
        self._is_genai = bool(_GENAI_LIBRARY.search(library))

    def start_span(
        self,
        name: str,
        context: Any = None,
        kind: Any = None,
        attributes: Mapping[str, Any] | None = None,
        links: Any = None,
        start_time: int | None = None,
        *_: object,
        **__: object,
    ) -> BridgedSpan:
        if _is_exporting():
            return view_of(OFF)
        parent = None if context is None else parent_in(context)
        # OpenTelemetry numbers the kinds in our order. An enum's value is a slow property; _value_ is not.
        role = "internal" if kind is None else KINDS[kind._value_]
        if role == "server":
            request = REQUEST.get()
            if request is not None and request.is_outermost and not request.is_finished:
                # Our middleware has continued the caller's trace. Reading the headers again would fork it.
                parent, role = request.span, "internal"
            if self._library == _MCP_LIBRARY and "mcp" in watched:
                parent, role = None, "internal"  # Likewise inside our MCP adapter's spans.
        bridged = BridgedSpan()
        bridged.library = self._library
        if self._is_genai or (attributes and not plain_keys.issuperset(attributes)):
            attributes = attributes or {}
            harmless, any_genai = content.sift(attributes, self._library == content.STRICT_LIBRARY)
            bridged.span = span(
                name, {**self._attributes, **chosen(attributes, harmless)}, role, None, parent
            )
            if any_genai or self._is_genai:
                around = getattr(context and context.get(api.span_key), "step", None)
                age = max(time_ns() - start_time, 0) / 1e9 if start_time else 0.0
                step = bridged.step = Step(bridged.span, self._library, around, age)
                step.renames = self._renames
                step.note(attributes, harmless)
        else:
            admitted = {**self._attributes, **attributes} if attributes else self._attributes
            bridged.span = span(name, admitted, role, None, parent)
        if start_time is not None and bridged.span.recording:
            bridged.span.start_ns = int(start_time)
        if links:
            for link in links:
                bridged.add_link(link.context, link.attributes)
        return bridged

    def start_as_current_span(
        self,
        name: str,
        context: Any = None,
        kind: Any = None,
        attributes: Mapping[str, Any] | None = None,
        links: Any = None,
        start_time: int | None = None,
        record_exception: bool = True,
        set_status_on_exception: bool = True,
        end_on_exit: bool = True,
        **_: object,
    ) -> _Block:
        block = _Block()
        block.start = self, name, context, kind, attributes, links, start_time
        block.finish = record_exception, set_status_on_exception, end_on_exit
        return block


class _Block:
    """A ``with`` block, or a decorator, in which a new span is current. No __init__, to save a call."""

    __slots__ = ("_bridged", "_outer", "finish", "start")
    # The tracer and the arguments of its start_as_current_span, in order, split by when they are needed.
    start: tuple[Any, ...]
    finish: tuple[bool, bool, bool]

    def __call__(self, function: Function) -> Function:
        tracer, *arguments = self.start
        return wrap(function, partial(tracer.start_as_current_span, *arguments, *self.finish))

    def __enter__(self) -> BridgedSpan:
        tracer, name, context, kind, attributes, links, start_time = self.start
        bridged: BridgedSpan = tracer.start_span(name, context, kind, attributes, links, start_time)
        self._bridged = bridged
        bridged.was_current = True
        bridged.span.__enter__()
        if bridged.step is not None:
            push(FRAME, bridged.step.frame)
        outer = self._outer = _active()
        _set_active([bridged, _span(), outer[2], None])
        return bridged

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if unsettled:
            settle()
        bridged, top = self._bridged, _span()
        if error is None and top is bridged.span and bridged.step is None and self.finish[2]:
            _set_active(self._outer)  # The rest of this method, for a plain span on top.
            bridged.library = None
            top.__exit__(None, None, None)
            return
        leave(SPAN, bridged.span)
        # A generator may be closed in a context that never held its span.
        if _span() is not top or _active()[0] is bridged:
            _set_active(self._outer)
        if (step := bridged.step) is not None:
            leave(FRAME, step.frame)
            leave(FRAME, step)
        record_exception, set_status, ends = self.finish
        if error is not None:
            bridged.fail(error, record_exception, set_status)
        if ends:
            bridged.end()
