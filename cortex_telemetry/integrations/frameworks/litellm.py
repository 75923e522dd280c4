"""Hooks for LiteLLM, at the dispatcher behind its chat, Responses, Messages, embedding and OCR functions.

The wire sees most of its requests, and has the provider's own counts. This adapter bills those that
LiteLLM's native code sends, and stops a spent budget before LiteLLM can retry it or take it for an outage.
A ``CustomLogger`` could do neither in time, and goes when the application assigns ``litellm.callbacks``.
"""

from __future__ import annotations

import re
import sys
from functools import partial
from inspect import isawaitable
from types import ModuleType
from typing import Any

from ...calls import seen
from ...calls.bodies import AnyWatch
from ...calls.layers import COVERED
from ...calls.streams import Lease, wrapper_for
from ...context.stacks import swap
from ...redaction import exceptions
from ...usage.reading.bodies import Reading
from ...usage.reading.replies import read_response
from ..patching import patch, watched
from .steps import Method, ModelCall, spent_budget, within_budget

_SUBJECT = "litellm"
_INVENTED_ID = re.compile(r"chatcmpl-[0-9a-f]{8}-").match
# For these providers LiteLLM counts the tokens itself, with another model's tokenizer.
_ESTIMATED = frozenset(
    "a2a huggingface langflow langgraph petals predibase replicate sagemaker triton".split()
)
_within_budget = partial(within_budget, _SUBJECT)


def install(module: ModuleType) -> None:
    if module.__name__ == "litellm":
        dispatcher = module.rust_bridge.dispatch.PublicDispatch
        patch(_SUBJECT, dispatcher, "run", _dispatching)
        patch(_SUBJECT, dispatcher, "arun", _async_dispatching)
        # Every function calls this after its cache has missed, and outside the code that wraps errors.
        patch(_SUBJECT, module.utils, "clamp_max_tokens", _within_budget)
        for kind in vars(module.exceptions).values():
            is_error = isinstance(kind, type) and issubclass(kind, Exception)
            if is_error and kind.__module__ == "litellm.exceptions":
                patch(_SUBJECT, kind, "__init__", _withholding)
    else:  # A router would try each deployment in turn, and cool it down for every tenant.
        patch(_SUBJECT, module.RustCore, "_call_sync", _within_budget)
        patch(_SUBJECT, module.RustCore, "_drive", _within_budget)


def _withholding(original: Method) -> Method:
    """Errors repeat the provider's text, which may quote the prompt. Streams and routers raise some."""

    def init(error: BaseException, *args: Any, **kwargs: Any) -> None:
        original(error, *args, **kwargs)
        exceptions.withhold(error)
        cause = sys.exc_info()[1]
        if type(cause).__module__.startswith("litellm.llms."):  # Its whole message is the provider's.
            exceptions.withhold(cause, str(cause))

    return init


def _dispatching(original: Method) -> Method:
    def run(self: Any, args: Any, kwargs: Any, **options: Any) -> Any:
        if _SUBJECT not in watched:
            return original(self, args, kwargs, **options)
        options["native"] = _within_budget(options["native"])
        with _Request(self, args, kwargs) as request:
            return request.receive(original(self, args, kwargs, **options))

    return run


def _async_dispatching(original: Method) -> Method:
    async def arun(self: Any, args: Any, kwargs: Any, **options: Any) -> Any:
        if _SUBJECT not in watched:
            return await original(self, args, kwargs, **options)
        options["native"] = _within_budget(options["native"])
        with _Request(self, args, kwargs) as request:
            return request.receive(await original(self, args, kwargs, **options))

    return arun


class _Request:
    """A ``with`` block around one of LiteLLM's functions, with its retries and fallbacks."""

    def __init__(self, dispatcher: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        model = kwargs.get("model") or (args[0] if args else None)
        provider, _, name = model.partition("/") if isinstance(model, str) else ("", "", "")
        self._call = ModelCall(
            _SUBJECT,
            kwargs.get("custom_llm_provider") or (provider if name else None),
            name or provider or None,
            operation="embeddings" if dispatcher.route == "embeddings" else None,
        )
        self._is_mock = kwargs.get("mock_response") is not None or bool(kwargs.get("mock_tool_calls"))
        self._is_stream = kwargs.get("stream") is True and not kwargs.get("complete_response")

    def __enter__(self) -> _Request:
        self._outer = swap(self._call.tops)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        swap(self._outer)
        if error is None:
            return
        # Another task may have spent the budget since our check. LiteLLM calls that a connection error.
        spent = spent_budget(error)
        self._call.close(COVERED) if self._is_mock else self._call.failed(spent or error)
        if spent not in (None, error):
            raise spent from None

    def receive(self, result: Any) -> Any:
        call = self._call
        if isawaitable(result):  # The work has not begun.
            call.close(COVERED)
            return result
        if self._is_stream and not (self._is_mock or call.is_seen):
            result = self._watch(result)
        else:
            call.answered(partial(self._read, result))
        # LiteLLM renames replies and estimates the counts that they lack, so llm_call must not read this one.
        seen.mark_reply(result)
        return result

    def _read(self, result: Any) -> tuple[Reading, bool]:
        facts = getattr(result, "_hidden_params", None) or {}
        if type(result) is dict:
            facts = result.get("_hidden_params") or {}
        if provider := facts.get("custom_llm_provider"):
            self._call.values["provider"] = provider
        reading = _without_inventions(self._call.values.get("provider"), read_response(result))
        return reading, self._is_mock or facts.get("cache_hit") is True

    def _watch(self, stream: Any) -> Any:
        call, provider = self._call, getattr(stream, "custom_llm_provider", None)
        if provider == "cached_response" or _is_cached(stream):
            call.close(COVERED)
            return stream
        if provider:
            call.values["provider"] = provider
        if not hasattr(stream, "completion_stream"):
            return _tapped(call, stream)
        # The outer stream ends with an estimate if the provider's own has no usage.
        inner = stream.completion_stream
        if inner is None:
            call.close(COVERED)
            stream.make_call = partial(_open_late, call, stream.make_call)
        elif hasattr(inner, "__next__") or hasattr(inner, "__aiter__"):
            stream.completion_stream = _tapped(call, inner)
        else:  # a whole reply, which LiteLLM presents as a stream
            call.answered(partial(self._read, inner))
        return stream


def _is_cached(stream: Any) -> bool:
    details = getattr(getattr(stream, "logging_obj", None), "model_call_details", {})
    return details.get("cache_hit") is True or "Cached" in type(stream).__name__


def _open_late(asked: ModelCall, make_call: Method, **options: Any) -> Any:
    """Gemini's streams make their request for the first chunk. It belongs to whoever asked for the stream."""
    outer = swap(asked.around)
    try:
        call = ModelCall(_SUBJECT, **{"provider": None, "model": None, **asked.values})
        swap(call.tops)
        try:
            chunks = make_call(**options)
        except BaseException as error:
            call.failed(error)
            raise
        return _await_late(call, chunks) if isawaitable(chunks) else _tapped(call, chunks)
    finally:
        swap(outer)


async def _await_late(call: ModelCall, opening: Any) -> Any:
    outer = swap(call.tops)
    try:
        return _tapped(call, await opening)
    except BaseException as error:
        call.failed(error)
        raise
    finally:
        swap(outer)


def _tapped(call: ModelCall, chunks: Any) -> Any:
    if call.is_seen:
        call.close(COVERED)
        return chunks
    wrapper = wrapper_for(chunks)
    call.open_span()
    watch = _ProviderChunks(call)
    call.close()
    return wrapper(chunks, Lease(watch))


class _ProviderChunks(AnyWatch):
    def reading(self) -> Reading:
        return _without_inventions(self.witness.values.get("provider"), AnyWatch.reading(self))

    def abandon(self, error: BaseException | None = None) -> None:
        reading = self.reading()
        is_whole = reading.tokens and reading.finish_reasons  # LiteLLM stops reading at the final counts.
        self.end() if is_whole else AnyWatch.abandon(self, error)


def _without_inventions(provider: object, reading: Reading) -> Reading:
    if reading.response_id and _INVENTED_ID(reading.response_id):
        reading = reading._replace(response_id=None)
    # LiteLLM gives zeros for a reply that had no usage.
    if provider in _ESTIMATED or (
        reading.tokens and not any(reading.tokens[:2]) and not reading.unknown_counts
    ):
        reading = reading._replace(tokens=None)
    return reading
