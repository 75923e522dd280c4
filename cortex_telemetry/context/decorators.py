"""Wrap a function of any kind in a context manager, for the whole of its work.

A coroutine is covered until it returns, and a generator until it finishes. While a generator is
suspended, its consumer gets its own span and attribution back.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

from . import stacks

Function = TypeVar("Function", bound=Callable[..., Any])
Opener = Callable[[], AbstractContextManager[Any]]
_LAZY = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def wrap(function: Function, open_block: Opener, where_called: bool = False) -> Function:
    """``function``, with each call inside a fresh ``open_block()``. Its kind and signature stay.

    The block must not swallow exceptions. With ``where_called``, a generator runs under the stacks of the
    code that called ``function``, and not those of its first consumer.
    """
    if isinstance(function, (staticmethod, classmethod)):
        return cast(Function, type(function)(wrap(function.__func__, open_block, where_called)))
    flags = _code_flags(function)
    if flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        isolate = _wrap_generator if flags & inspect.CO_GENERATOR else _wrap_async_generator
        generator = functools.wraps(function)(isolate(function, open_block))
        return cast(Function, _GeneratorFunction(generator, where_called))
    wrapper: Any
    if flags & inspect.CO_COROUTINE:

        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            with open_block():
                return await function(*args, **kwargs)
    else:

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Spelled out: a with statement makes these two calls through C, a tenth of a traced call's cost.
            block = open_block()
            block.__enter__()
            try:
                result = function(*args, **kwargs)
            except BaseException as error:
                block.__exit__(type(error), error, error.__traceback__)
                raise
            block.__exit__(None, None, None)
            return result

    return cast(Function, functools.wraps(function)(wrapper))


class _GeneratorFunction:
    """A generator function that can note the stacks as it is called, which a real one has no code to do.

    It passes for a real one, because frameworks ask ``inspect`` how to run a function.
    """

    def __init__(self, isolated: Callable[..., Any], where_called: bool) -> None:
        functools.update_wrapper(self, isolated)
        self.__wrapped__ = isolated.__wrapped__  # type: ignore[attr-defined]
        self._isolated, self._where_called = isolated, where_called
        self.__code__, self.__globals__, self.__closure__ = isolated.__code__, isolated.__globals__, None
        self.__defaults__ = self.__kwdefaults__ = None
        self.__annotations__ = getattr(isolated, "__annotations__", {})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return FunctionType

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._isolated(stacks.capture() if self._where_called else None, args, kwargs)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return repr(self._isolated)

    def __reduce__(self) -> str:
        return str(vars(self)["__qualname__"])


def is_lazy(function: Callable[..., Any]) -> bool:
    """Whether calling ``function`` only makes a coroutine or a generator, whose work comes later."""
    return _code_flags(function) & _LAZY != 0


def _code_flags(function: Any) -> int:
    if type(function) is FunctionType:
        return function.__code__.co_flags
    while isinstance(function, functools.partial):
        function = function.func
    # A callable object is of the kind that its __call__ is.
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code.co_flags if inspect.iscode(code) else 0


def _wrap_generator(function: Callable[..., Any], open_block: Opener) -> Callable[..., Any]:
    # ``generators`` knows these two wrappers by their name.
    def isolated_generator(tops: stacks.Tops | None, args: Any, kwargs: Any) -> Generator[Any, Any, Any]:
        consumer = stacks.swap(tops or stacks.capture())
        try:
            with open_block():
                generator = function(*args, **kwargs)
                advance, argument = generator.send, None
                while True:
                    try:
                        item = advance(argument)
                    except StopIteration as stop:
                        return stop.value
                    own = stacks.swap(consumer)
                    try:
                        try:
                            advance, argument = generator.send, (yield item)
                        finally:
                            consumer = stacks.swap(own)
                    except GeneratorExit:
                        generator.close()
                        raise
                    except BaseException as error:
                        advance, argument = generator.throw, error
        finally:
            stacks.swap(consumer)

    return isolated_generator


def _wrap_async_generator(function: Callable[..., Any], open_block: Opener) -> Callable[..., Any]:
    async def isolated_generator(
        tops: stacks.Tops | None, args: Any, kwargs: Any
    ) -> AsyncGenerator[Any, Any]:
        consumer = stacks.swap(tops or stacks.capture())
        try:
            with open_block():
                generator = function(*args, **kwargs)
                step = _first_step(generator)
                while True:
                    try:
                        item = await step
                    except StopAsyncIteration:
                        return
                    own = stacks.swap(consumer)
                    try:
                        try:
                            step = generator.asend((yield item))
                        finally:
                            consumer = stacks.swap(own)
                    except GeneratorExit:
                        await generator.aclose()
                        raise
                    except BaseException as error:
                        step = generator.athrow(error)
        finally:
            stacks.swap(consumer)

    return isolated_generator


def _first_step(generator: AsyncGenerator[Any, Any]) -> Any:
    """Start ``generator`` unknown to the event loop, which would close it at the same time as its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
