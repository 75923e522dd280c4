"""Give LangChain's and LangGraph's runs turns, nodes, tools and retrievals.

A callback handler starts and ends the steps, but cannot make one current: it runs in the context of a
stream's consumer, and an async run ends in another task. So a step becomes current only in the context
that LangChain copies for the run's work, or inside a method that we wrap.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, iscoroutinefunction
from types import ModuleType
from typing import Any

from ... import health
from ...agent.step import AgentSpan
from ...agent.turns import Turn, memory_retrieval, tool_execution
from ...calls import budgets, seen
from ...calls.frames import Frame
from ...context.stacks import Tops, begin, capture, swap, unsettled
from ...redaction import exceptions
from ..patching import patch, watched
from ..sessions import langchain_session
from .langchain_usage import read_result
from .steps import Method, ModelCall, Node, turn_for, within_budget

_SUBJECT = "langchain"
_TASK_KEY = "langgraph_checkpoint_ns"
_MAX_OPEN_RUNS = 100_000


class _Run:
    """A run that has a step or a model call of its own. ``tops`` are the stacks for its work."""

    __slots__ = ("run_id", "step", "task", "tops")

    def __init__(self, run_id: object, step: AgentSpan | ModelCall | None, tops: Tops, task: object) -> None:
        self.run_id, self.step, self.tops = run_id, step, tops
        self.task = task  # LangGraph's name for the one execution of a node that this run is in

    def is_current(self) -> bool:
        """If it is, a block that the application opened inside the run stays in force."""
        frame = capture()[2]
        while frame is not None and frame is not self.tops[2]:
            frame = frame.outer
        return frame is not None


# By run id. A plain chain inside another run has no step, and maps to that run.
_runs: dict[object, _Run] = {}
# Set while a wrapped method has yet to start its run, which then becomes current until the method returns.
_entering: ContextVar[_Entering | None] = ContextVar("cortex_telemetry.langchain", default=None)


class _Handler:
    """Mixed into ``BaseCallbackHandler``."""

    run_inline = ignore_custom_event = ignore_retry = True

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: Any, parent_run_id: Any = None, **run: Any
    ) -> None:
        parent, name, metadata = _runs.get(parent_run_id), run.get("name"), run.get("metadata") or {}
        if parent is None:
            if run.get("run_type") not in ("prompt", "parser"):
                _start(
                    run_id, None, lambda: turn_for(name, langchain_session(metadata)) or Node("chain", name)
                )
        elif _is_node(run, parent):
            _start(run_id, parent, partial(Node, "node", name)).task = metadata.get(_TASK_KEY)
        else:
            _runs[run_id] = parent

    def on_tool_start(
        self, serialized: Any, text: str, *, run_id: Any, parent_run_id: Any = None, **run: Any
    ) -> None:
        name = (serialized or {}).get("name") or run.get("name")
        make = partial(tool_execution, name, arguments=run.get("inputs") or text)
        _start(run_id, _runs.get(parent_run_id), make)

    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: Any, parent_run_id: Any = None, **run: Any
    ) -> None:
        _enter(_start(run_id, _runs.get(parent_run_id), partial(memory_retrieval, run.get("name"))))

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: Any, parent_run_id: Any = None, **run: Any
    ) -> None:
        metadata = run.get("metadata") or {}
        names = metadata.get("ls_provider"), metadata.get("ls_model_name")
        parent = _runs.get(parent_run_id)
        make = partial(
            ModelCall, _SUBJECT, *names, session_id=None if parent else langchain_session(metadata)
        )
        _enter(_start(run_id, parent, make))

    def on_llm_start(self, serialized: Any, prompts: Any, **run: Any) -> None:
        entering = _entering.get()
        if entering and not entering.run:  # A batch of prompts is one request, and has one run for each.
            self.on_chat_model_start(serialized, prompts, **run)

    def on_chain_end(self, outputs: Any, *, run_id: Any, **_: Any) -> None:
        if step := _take(run_id):
            step.end()

    def on_tool_end(self, output: Any, *, run_id: Any, **_: Any) -> None:
        if step := _take(run_id):
            step.set("result", getattr(output, "content", output))
            if getattr(output, "status", None) == "error":  # The tool handled its own exception.
                step.set_status("error")
            step.end()

    def on_retriever_end(self, documents: Any, *, run_id: Any, **_: Any) -> None:
        if step := _take(run_id):
            step.set("result_count", len(documents))
            step.end()

    def on_llm_end(self, response: Any, *, run_id: Any, **_: Any) -> None:
        if call := _take(run_id):
            call.answered(lambda: read_result(response.generations[0], response.llm_output, call.values))

    def on_chain_error(self, error: BaseException, *, run_id: Any, **_: Any) -> None:
        _fail(run_id, error)

    on_tool_error = on_retriever_error = on_llm_error = on_chain_error


def _is_node(run: dict[str, Any], parent: _Run) -> bool:
    """A node's metadata reaches every run inside it, and one of those may have the node's name."""
    metadata = run.get("metadata") or {}
    return (
        metadata.get(_TASK_KEY) != parent.task
        and run.get("name") == metadata.get("langgraph_node")
        and "langsmith:hidden" not in (run.get("tags") or ())
    )


def _start(run_id: object, parent: _Run | None, make: Any) -> _Run:
    outer = None if parent is None or parent.is_current() else swap(parent.tops)
    try:
        step = make()
        if type(step) is ModelCall:
            tops = step.tops
        else:
            span, scope, frame = step.start()._tops
            # A frame tells whether the run is current. A span cannot, since tracing may be off.
            tops = span, scope, frame if isinstance(step, (Node, Turn)) else Frame({}, frame)
    finally:
        if outer is not None:
            swap(outer)
    if len(_runs) >= _MAX_OPEN_RUNS:
        health.drop("span", "never_ended", detail="LangChain did not report the end of a run.")
        _runs.pop(next(iter(_runs)), None)
    run = _runs[run_id] = _Run(run_id, step, tops, parent and parent.task)
    return run


def _take(run_id: object) -> Any:
    run = _runs.pop(run_id, None)
    return run.step if run is not None and run.run_id == run_id else None


def _fail(run_id: object, error: BaseException) -> None:
    step = _take(run_id)
    if type(step) is ModelCall:
        step.failed(error)
    elif step is not None:
        exceptions.withhold(error)  # A parser quotes the model's reply, and a node its state.
        name = type(error).__name__
        if name in exceptions.PAUSES:
            step.set("paused", True)
        # A tool that pauses runs again from its start, so only that run counts.
        is_done = name == "ParentCommand" or (name in exceptions.PAUSES and isinstance(step, (Node, Turn)))
        step.end(None if is_done else error)


def _enter(run: _Run) -> None:
    entering = _entering.get()
    if entering is not None:
        _entering.set(None)
        entering.run = run
        swap(run.tops)


class _Entering:
    """A ``with`` block around a method's work. Its run is that of ``run_manager``, or the next to start."""

    def __init__(self, run_manager: Any, checks_budget: bool = False) -> None:
        self._checks_budget = checks_budget and _SUBJECT in watched
        self.run = run_manager and _runs.get(run_manager.run_id)

    def __enter__(self) -> None:
        self._outer = capture()
        if self._checks_budget:
            self._checks_budget = False  # A stream enters again for each chunk.
            budgets.check((self.run.tops if self.run else self._outer)[2])
        if self.run:
            swap(self.run.tops)
        self._waiting = _entering.get()
        if self._waiting or not self.run:
            _entering.set(None if self.run else self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if _entering.get() is not self._waiting:
            _entering.set(self._waiting)
        swap(self._outer)
        if self.run and error is not None and not exceptions.is_failure(error):
            _fail(self.run.run_id, error)  # A retriever does not report that it was cancelled.


class _Generating:
    """A chat model's request, which ends with this block.

    Another tracer's ``on_llm_end`` could bill a cache hit before ours ran. So our handler has no more to do
    in this run, and leaving it spares LangChain a callback for each token and its slow checks on handlers.
    """

    def __init__(self, run_manager: Any) -> None:
        self.run = None
        if run_manager is not None and _handler in run_manager.handlers:
            self.run = _runs.get(run_manager.run_id)
            run_manager.handlers = [each for each in run_manager.handlers if each is not _handler]

    def receive(self, result: Any) -> Any:
        if self.run and (call := _take(self.run.run_id)):
            call.answered(lambda: read_result(result.generations, result.llm_output, call.values))
            for each in result.generations:  # A message may lack the id by which llm_call would find its row.
                seen.mark_reply(each.message)
        return result

    def __enter__(self) -> _Generating:
        self._outer = swap(self.run.tops) if self.run else capture()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        swap(self._outer)
        if self.run and error is not None:
            _fail(self.run.run_id, error)


def _generating(original: Method) -> Method:
    def generate(*args: Any, **kwargs: Any) -> Any:
        with _Generating(kwargs.get("run_manager")) as block:
            return block.receive(original(*args, **kwargs))

    return generate


def _async_generating(original: Method) -> Method:
    async def generate(*args: Any, **kwargs: Any) -> Any:
        with _Generating(kwargs.get("run_manager")) as block:
            return block.receive(await original(*args, **kwargs))

    return generate


def _calling(original: Method) -> Method:
    def call(*args: Any, **kwargs: Any) -> Any:
        with _Entering(None):
            return original(*args, **kwargs)

    return call


def _async_calling(original: Method) -> Method:
    async def call(*args: Any, **kwargs: Any) -> Any:
        with _Entering(None):
            return await original(*args, **kwargs)

    return call


def _async_completing(original: Method) -> Method:
    """``agenerate`` starts its runs in tasks of their own, so it has not made one current."""

    async def call(self: Any, prompts: Any, stop: Any, run_managers: Any, *args: Any, **kwargs: Any) -> Any:
        with _Entering(run_managers[0] if run_managers else None):
            return await original(self, prompts, stop, run_managers, *args, **kwargs)

    return call


def _streaming(original: Method) -> Method:
    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        chunks, block = original(*args, **kwargs), _Entering(kwargs.get("run_manager"), True)
        try:
            while True:
                with block:  # A model may yield before it makes its request.
                    chunk = next(chunks)
                yield chunk
        except StopIteration:
            pass
        finally:
            chunks.close()

    return stream


def _async_streaming(original: Method) -> Method:
    async def stream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        chunks, block = original(*args, **kwargs), _Entering(kwargs.get("run_manager"), True)
        try:
            while True:
                with block:
                    chunk = await chunks.__anext__()
                yield chunk
        except StopAsyncIteration:
            pass
        finally:
            await chunks.aclose()

    return stream


def _making_the_run_current(original: Method) -> Method:
    """``original`` runs in the copy of the context that a run's work will get, so nothing needs undoing."""

    def set_config(config: Any, *args: Any, **kwargs: Any) -> Any:
        run = _run_of(config)
        if run is not None and not run.is_current():
            # A coroutine gives the copy to a new task, which leaves any generator around it behind.
            is_for_task = unsettled and sys._getframe(3).f_code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR)
            begin(run.tops) if is_for_task else swap(run.tops)
            _note_session(run, config)
        return original(config, *args, **kwargs)

    return set_config


def _noting_sessions(original: Method) -> Method:
    """A batch hands its configs from step to step, and sets no context for a model."""

    def get_config_list(*args: Any, **kwargs: Any) -> Any:
        configs = original(*args, **kwargs)
        for config in configs:
            _note_session(_run_of(config), config)
        return configs

    return get_config_list


def _run_of(config: Any) -> _Run | None:
    return _runs.get(getattr(config.get("callbacks"), "parent_run_id", None))


def _note_session(run: _Run | None, config: Any) -> None:
    """Outside a graph, a callback is not told of a session in ``configurable``."""
    if run and type(run.step) is Turn and (session := langchain_session(config.get("configurable"))):
        run.step.set("session_id", session)


def _checking_misses(look_up: Method) -> Method:
    """A completion model looks its prompts up in the cache, if it has one, and then sends the others."""

    def check(found: Any) -> Any:
        cached, *_, missed = found
        if (missed or not cached) and _SUBJECT in watched:
            budgets.check(capture()[2])
        return found

    async def async_look_up(*args: Any, **kwargs: Any) -> Any:
        return check(await look_up(*args, **kwargs))

    return (
        async_look_up
        if iscoroutinefunction(look_up)
        else lambda *args, **kwargs: check(look_up(*args, **kwargs))
    )


def _never_for_a_budget(should_retry: Method) -> Method:
    def decide(*args: Any) -> Any:
        return not any(isinstance(each, budgets.BudgetExceeded) for each in args) and should_retry(*args)

    return decide


def _retrying_within_budget(original: Method) -> Method:
    def retrying(*args: Any, **kwargs: Any) -> Any:
        loop = original(*args, **kwargs)
        loop.retry &= import_module("tenacity").retry_if_not_exception_type(budgets.BudgetExceeded)
        return loop

    return retrying


_STREAMS = {"stream": _streaming, "astream": _async_streaming}
# By module: the class in it, if any, and the wrapper for each function.
_HOOKS: dict[str, tuple[str | None, dict[str, Any]]] = {
    "langchain_core.runnables.config": (None, {"_set_config_context": _making_the_run_current}),
    "langchain_core.runnables.base": (None, {"get_config_list": _noting_sessions}),
    "langgraph._internal._runnable": (None, {"_set_config_context": _making_the_run_current}),
    "langchain_core.language_models.chat_models": (
        "BaseChatModel",
        {
            **_STREAMS,
            "_generate_with_cache": _generating,
            "_agenerate_with_cache": _async_generating,
            "_should_stream": partial(within_budget, _SUBJECT),  # A model asks once its cache has missed.
            "_iter_v2_events": _streaming,
            "_aiter_v2_events": _async_streaming,
        },
    ),
    "langchain_core.language_models.llms": (
        "BaseLLM",
        {
            **_STREAMS,
            "generate": _calling,
            "agenerate": _async_calling,
            "_agenerate_helper": _async_completing,
        },
    ),
    "langchain_core.retrievers": (
        "BaseRetriever",
        {"invoke": _calling, "ainvoke": _async_calling},
    ),
    "langchain_core.runnables.retry": (
        "RunnableRetry",
        dict.fromkeys(("_sync_retrying", "_async_retrying"), _retrying_within_budget),
    ),
    "langgraph.pregel._retry": (None, {"_should_retry_on": _never_for_a_budget}),
    "langchain.agents.middleware.model_retry": (None, {"should_retry_exception": _never_for_a_budget}),
    "langchain.agents.middleware.tool_retry": (None, {"should_retry_exception": _never_for_a_budget}),
}
_handler: Any = None


def install(module: ModuleType) -> None:
    if module.__name__ in _HOOKS:
        owner, wrappers = _HOOKS[module.__name__]
        for name, wrap in wrappers.items():
            patch(_SUBJECT, getattr(module, owner) if owner else module, name, wrap)
        if owner == "BaseLLM":
            for name in ("get_prompts", "aget_prompts"):
                patch(_SUBJECT, module, name, _checking_misses)
            patch(_SUBJECT, module, "get_config_list", _noting_sessions)
        return
    global _handler
    _handler = _handler or type("CortexTelemetryHandler", (_Handler, module.BaseCallbackHandler), {})()
    patch(_SUBJECT, module, "_configure", _adding_our_handler)


def _adding_our_handler(configure: Method) -> Method:
    """LangChain's own ``register_configure_hook`` cannot be undone, and imports LangSmith's client."""

    def configure_with_ours(*args: Any, **kwargs: Any) -> Any:
        manager = configure(*args, **kwargs)
        if _handler not in manager.handlers and _SUBJECT in watched:
            manager.add_handler(_handler)
        return manager

    return configure_with_ours
