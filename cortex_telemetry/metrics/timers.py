"""Measure a ``with`` block, or every call of a decorated function."""

from __future__ import annotations

from time import perf_counter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..context.decorators import Function

    Exceptions = type[BaseException] | tuple[type[BaseException], ...]


class _Block:
    """A series makes these and fills them in. An ``__init__`` would add a quarter to a short block's cost."""

    __slots__ = ("_series",)
    _series: Any

    def __call__(self, f: Function) -> Function:
        """Cover each call of ``f``: a coroutine until it returns, a generator until it finishes."""
        from ..context.decorators import wrap

        return wrap(f, self._opener())

    def _opener(self) -> Callable[[], Any]:
        return lambda: self


class Timer(_Block):
    """Observes the seconds that a block took. Afterwards they are also in ``duration``."""

    __slots__ = ("_start", "duration")

    duration: float | None

    def labels(self, *labelvalues: object, **labelkwargs: object) -> None:
        """Choose the series inside the block, for labels that are known only then."""
        self._series = self._series.labels(*labelvalues, **labelkwargs)

    def __enter__(self) -> Timer:
        self._start = perf_counter()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.duration = seconds = perf_counter() - self._start
        self._series.observe(seconds)

    def _opener(self) -> Callable[[], Any]:
        opener: Callable[[], Timer] = self._series.time
        return opener


class GaugeTimer(Timer):
    __slots__ = ()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.duration = seconds = perf_counter() - self._start
        self._series.set(seconds)


class InProgress(_Block):
    __slots__ = ()

    def __enter__(self) -> None:
        self._series.inc()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._series.dec()


class ExceptionCounter(_Block):
    __slots__ = ("_exceptions",)
    _exceptions: Exceptions

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None and isinstance(error, self._exceptions):
            self._series.inc()
