"""Trace a function, and carry the current context to one that runs elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, overload

from ..context import stacks
from ..context.decorators import Function, is_lazy, wrap
from ..context.pools import Bound
from .span import span


@overload
def traced(name: Function, /) -> Function: ...
@overload
def traced(
    name: str | None = None, attributes: Mapping[str, Any] | None = None, kind: str = "internal"
) -> Callable[[Function], Function]: ...
def traced(name: Any = None, attributes: Mapping[str, Any] | None = None, kind: str = "internal") -> Any:
    """Decorate a function, coroutine or generator with a span. Arguments and results are not recorded."""

    def decorate(function: Function) -> Function:
        named = getattr(function, "__func__", function)
        default = getattr(named, "__qualname__", type(named).__qualname__).rpartition("<locals>.")[2]
        title = name or default
        return wrap(function, lambda: span(title, attributes, kind), where_called=True)

    if name is None or isinstance(name, str):
        return decorate
    return traced(None, attributes, kind)(name)


def bind(function: Function) -> Function:
    """``function``, run under the span and attribution that are current now.

    For a plain thread, a callback or a ``multiprocessing`` pool. The result pickles if ``function`` does.
    """
    tops = stacks.capture()
    if is_lazy(function):
        return wrap(function, partial(_Restored, tops))
    return Bound(function, tops)  # type: ignore[return-value]


class _Restored:
    def __init__(self, tops: stacks.Tops) -> None:
        self._tops = tops

    def __enter__(self) -> None:
        self._tops = stacks.swap(self._tops)

    def __exit__(self, *_: object) -> None:
        stacks.swap(self._tops)
