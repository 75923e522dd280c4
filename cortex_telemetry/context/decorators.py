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
from types import FunctionType
from typing import Any, TypeVar, cast

from . import stacks

Function = TypeVar("Function", bound=Callable[..., Any])
Opener = Callable[[], AbstractContextManager[Any]]
_LAZY = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def wrap(function: Function, open_block: Opener) -> Function:
    """``function``, with each call inside a fresh ``open_block()``. Its kind and signature stay.

    The block must not swallow exceptions.
    """
    if isinstance(function, (staticmethod, classmethod)):
        return cast(Function, type(function)(wrap(function.__func__, open_block)))
    flags = _code_flags(function)
    if flags & inspect.CO_ASYNC_GENERATOR:
        wrapper: Any = _wrap_async_generator(function, open_block)
    elif flags & inspect.CO_GENERATOR:
        wrapper = _wrap_generator(function, open_block)
    elif flags & inspect.CO_COROUTINE:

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
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        consumer = stacks.capture()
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

    return wrapper


def _wrap_async_generator(function: Callable[..., Any], open_block: Opener) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        consumer = stacks.capture()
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

    return wrapper


def _first_step(generator: AsyncGenerator[Any, Any]) -> Any:
    """Start ``generator`` unknown to the event loop, which would close it at the same time as its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
