"""Trace a function, and carry the current context to one that runs elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, overload

from ..context import stacks
from ..context.decorators import Function, is_lazy, wrap
from ..context.scopes import Scope
from .remote import SpanContext
from .span import Span, continued, span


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
        return wrap(function, lambda: span(title, attributes, kind))

    if name is None or isinstance(name, str):
        return decorate
    return traced(None, attributes, kind)(name)


def bind(function: Function) -> Function:
    """``function``, run under the span and attribution that are current now.

    The result can go to a thread pool, and to a process pool if ``function`` can.
    """
    tops = stacks.capture()
    if is_lazy(function):
        return wrap(function, partial(_Restored, tops))
    return _Bound(function, tops)  # type: ignore[return-value]


class _Restored:
    def __init__(self, tops: stacks.Tops) -> None:
        self._tops = tops

    def __enter__(self) -> None:
        self._tops = stacks.swap(self._tops)

    def __exit__(self, *_: object) -> None:
        stacks.swap(self._tops)


class _Bound:
    """An object and not a closure, so that it can say how it pickles."""

    __slots__ = ("__wrapped__", "_tops")

    def __init__(self, function: Callable[..., Any], tops: stacks.Tops) -> None:
        self.__wrapped__ = function
        self._tops = tops

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outer = stacks.swap(self._tops)
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            stacks.swap(outer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        parent: Span | None = self._tops[0]
        scope: Scope | None = self._tops[1]
        return _rebind, (self.__wrapped__, parent and parent.context, scope and scope.fields)


def _rebind(
    function: Callable[..., Any], parent: SpanContext | None, fields: dict[str, Any] | None
) -> _Bound:
    return _Bound(
        function,
        (None if parent is None else continued(parent), Scope(fields) if fields else None, None),
    )
