"""Give the OpenAI Agents SDK's runs turns, agents, tools and handoffs.

The hooks are on the SDK's spans, and not in a ``TracingProcessor``: applications often replace the
processors, or turn tracing off because they have no OpenAI key. The SDK makes each span current in the
task that does its work, so our steps follow suit.
"""

from __future__ import annotations

import sys
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from ... import health
from ...agent.step import AgentSpan, given
from ...agent.turns import Delegation, tool_execution
from ...calls import budgets
from ...context.stacks import FRAME, capture, leave, push
from ...redaction import exceptions
from ...usage.reading.bodies import Reading
from ...usage.reading.hosts import host_of
from ...usage.reading.replies import read_response
from ..patching import patch, watched
from .steps import Method, ModelCall, Node, spent_budget, turn_for

_SUBJECT = "openai-agents"


class _Run:
    """What the spans of one run need to know of it."""

    def __init__(self, agent: Any, config: Any, is_delegated: bool) -> None:
        model = getattr(config, "model", None) or agent.model
        self.first_model = model if isinstance(model, str) else getattr(model, "model", None)
        # Whether the next agent takes over work from another, as a tool or after a handoff.
        self.is_delegated = is_delegated


class _Handoff(AgentSpan):
    _name = "handoff"


_run: ContextVar[_Run | None] = ContextVar("cortex_telemetry.openai_agents", default=None)
# By the id of each open span of the SDK, which takes neither attributes nor weak references.
_steps: dict[int, Any] = {}
_tracing: Any = None


def install(run: ModuleType) -> None:
    global _tracing
    _tracing = import_module("agents.tracing")
    hook = partial(patch, _SUBJECT)
    hook(run.AgentRunner, "run", _running)
    hook(run, "start_streaming", _streaming)
    for kind in (_tracing.spans.SpanImpl, _tracing.spans.NoOpSpan):
        hook(kind, "finish", _finishing)
        hook(kind, "set_error", _noting_error)
        hook(kind, "start", _starting)
    hook(import_module("agents.run_internal.model_retry"), "_evaluate_retry", _never_for_a_budget)
    executor = import_module("agents.run_internal.tool_execution")._FunctionToolBatchExecutor
    hook(executor, "_maybe_execute_tool_approval", _noting_approval)


def _running(original: Method) -> Method:
    async def run(self: Any, starting_agent: Any, *args: Any, **options: Any) -> Any:
        return await _as_a_turn(starting_agent, options, original(self, starting_agent, *args, **options))

    return run


def _streaming(original: Method) -> Method:
    async def start_streaming(**options: Any) -> Any:
        return await _as_a_turn(options["starting_agent"], options, original(**options))

    return start_streaming


async def _as_a_turn(agent: Any, options: dict[str, Any], work: Any) -> Any:
    if _SUBJECT not in watched:
        return await work
    config, around = options.get("run_config"), _tracing.get_current_span()
    session_id = (
        getattr(_tracing.get_current_trace(), "group_id", None)
        or (config.get("group_id") if isinstance(config, dict) else getattr(config, "group_id", None))
        or getattr(options.get("session"), "session_id", None)
        or options.get("conversation_id")
    )
    outer = _run.get()
    _run.set(_Run(agent, config, around is not None and around.span_data.type == "function"))
    try:
        with turn_for(agent.name, session_id) or nullcontext() as turn:
            try:
                result = await work
            except Exception as error:
                exceptions.withhold(error)  # Guardrails and hooks are given the prompt, and may quote it.
                # The SDK wraps what a tool raises in a UserError.
                if (spent := spent_budget(error)) in (None, error):
                    raise
                raise spent from None
            finally:  # A stream's reader raises a guardrail's error, and only cancels the run.
                stored = getattr(options.get("streamed_result"), "_stored_exception", None)
                if turn and stored is not None:
                    exceptions.withhold(stored)
                    turn.record_exception(stored)
            if turn and getattr(result or options.get("streamed_result"), "interruptions", None):
                turn.set("paused", True)
            return result
    finally:
        _run.set(outer)


def _starting(original: Method) -> Method:
    def start(span: Any, mark_as_current: bool = False) -> None:
        # A span that is not made current may end in another task.
        kind = span.span_data.type if mark_as_current and _SUBJECT in watched else None
        if kind in ("generation", "response"):
            budgets.check(capture()[2])
        original(span, mark_as_current)  # First, so that our step lies inside another processor's span.
        if kind in _MAKERS:
            health.guarded("instrument", _SUBJECT, _open, span, _MAKERS[kind])

    return start


def _open(span: Any, make: Method) -> None:
    step = _steps[id(span)] = make(span.span_data)
    push(FRAME, step) if type(step) is ModelCall else step.__enter__()


def _agent(data: Any) -> AgentSpan:
    run = _run.get()
    step = Delegation({"agent": data.name}) if run and run.is_delegated else Node("agent", data.name)
    if run is not None:
        run.is_delegated = True
    return step


def _generation(data: Any) -> ModelCall:
    host = urlsplit(str((data.model_config or {}).get("base_url") or "")).hostname
    return ModelCall(_SUBJECT, host and host_of(host).provider, data.model)


def _response(data: Any) -> ModelCall:
    run = _run.get()
    model = run and run.first_model  # The span names none, and a later agent may have another.
    if run is not None:
        run.first_model = None
    return ModelCall(_SUBJECT, "openai", model)


_MAKERS: dict[str, Method] = {
    "agent": _agent,
    "function": lambda data: tool_execution(data.name),
    "guardrail": lambda data: Node("guardrail", data.name),
    "handoff": lambda data: _Handoff(given({"from_agent": data.from_agent}, {})),
    "generation": _generation,
    "response": _response,
}


def _finishing(original: Method) -> Method:
    def finish(span: Any, *args: Any, **kwargs: Any) -> None:
        if (step := _steps.pop(id(span), None)) is not None:
            health.guarded("instrument", _SUBJECT, _close, step, span.span_data)
        original(span, *args, **kwargs)

    return finish


def _close(step: Any, data: Any) -> None:
    if type(step) is ModelCall:
        leave(FRAME, step)
        error = sys.exc_info()[1]
        if error is None or data.usage:
            step.answered(partial(_read, data))
        else:
            step.failed(error)
        return
    if data.type == "function":
        step.update(given({"arguments": data.input, "result": data.output}, {}))
    elif data.type == "handoff":
        step.set("to_agent", data.to_agent)
    elif data.type == "guardrail":
        step.set("triggered", data.triggered)
    step.__exit__(None, None, None)


def _read(data: Any) -> tuple[Reading, bool]:
    reading = read_response(getattr(data, "response", None) or {"usage": data.usage})
    # The SDK gives zeros for a reply that had no usage.
    return reading if reading.tokens and any(reading.tokens[:2]) else Reading(), False


def _noting_error(original: Method) -> Method:
    def set_error(span: Any, error: Any) -> None:
        step = _steps.get(id(span))
        if isinstance(step, AgentSpan):
            # The SDK's own message may quote content. It sets most errors while it handles an exception.
            raised = sys.exc_info()[1]
            if span.span_data.type == "function":
                step.set("arguments", span.span_data.input)
            elif raised is not None:
                exceptions.withhold(raised)
            step.set_status("error") if raised is None else step.record_exception(raised)
        original(span, error)

    return set_error


def _noting_approval(original: Method) -> Method:
    async def check_approval(self: Any, **options: Any) -> Any:
        instead = await original(self, **options)
        step = _steps.get(id(options["span_fn"]))
        if instead is not None and step is not None:
            if instead.run_item.type == "tool_approval_item":
                step.set("paused", True)
                step._outcome = "cancelled"  # The tool has a span again once a human has decided.
            else:
                step.set_status("unset")
                step.set("approved", False)
        return instead

    return check_approval


def _never_for_a_budget(evaluate: Method) -> Method:
    def evaluate_retry(**options: Any) -> Any:
        return evaluate(**{**options, "max_retries": 0} if spent_budget(options["error"]) else options)

    return evaluate_retry
