"""Two hot functions, written out for each size as ``namedtuple`` does.

With loops in their place, ``labels().inc()`` and ``observe()`` miss their floors in the benchmarks.
Only numbers go into the source, never anything of the user's.
"""

from __future__ import annotations

import builtins
from types import CodeType, FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .tables import Key

_FINDER = """
def generated({values}/, *extra, **named):
    key = None
    try:
        if not (named or extra):
            return known[(key := ({by_position}))]
        if v0 is missing and len(named) == {count}:
            return known[(key := ({by_name}))]
    except Exception:
        pass
    if key and (named or v{last} is not missing):
        return add(key)
    return mend([value for value in ({values}*extra,) if value is not missing], named)
"""
# b is a bucket's bound, c its cumulative count so far, and n the number of new values in it.
_COMBINER = """
def generated(cells, {bounds}):
    {counts}count, total = cells.pop(0)
    {zeroes}below = 0
{search}
    return {new_counts}count + len(cells), sum(cells, total)
"""
_compiled: dict[tuple[object, int], CodeType] = {}
_MISSING = object()


def finder(
    names: tuple[str, ...],
    known: dict[Key, Any],
    add: Callable[[Key], Any],
    mend: Callable[[list[Any], dict[str, Any]], Any],
) -> Any:
    """A ``labels`` function, which leaves every unusual call to ``mend(values, named)``."""
    namespace = {f"n{index}": name for index, name in enumerate(names)}
    own = {**namespace, "known": known, "add": add, "mend": mend, "missing": _MISSING}
    # A copy of the code, since the interpreter tunes each to the globals that it sees.
    code = _code(_finder_source, len(names)).replace(co_name="labels")
    return FunctionType(code, {**own, "__builtins__": builtins}, None, (_MISSING,) * len(names))


def combiner(bounds: tuple[float, ...]) -> Callable[[list[Any]], tuple[Any, ...]]:
    """A function that adds a histogram's observations to its row. It takes ``[row, *observations]``."""
    return FunctionType(_code(_combiner_source, len(bounds)), globals(), "combine", bounds)


def _code(write: Callable[[int], str], count: int) -> CodeType:
    if (write, count) not in _compiled:
        defined: dict[str, Any] = {}
        exec(write(count), defined)
        _compiled[write, count] = defined["generated"].__code__
    return _compiled[write, count]


def _each(pattern: str, count: int) -> str:
    return "".join([pattern.replace("#", str(index)) for index in range(count)])


def _finder_source(count: int) -> str:
    return _FINDER.format(
        values=_each("v#, ", count),
        by_position=_each('f"{v#!s}", ', count),
        by_name=_each('f"{named[n#]!s}", ', count),
        count=count,
        last=count - 1,
    )


def _combiner_source(count: int) -> str:
    def search(low: int, high: int, indent: str) -> str:
        """A binary search among the buckets from ``low`` to ``high``. The last, +Inf, needs no count."""
        if low == high:
            return f"{indent}{f'n{low} += 1' if low < count else 'pass'}\n"
        middle, deeper = (low + high) // 2, indent + "    "
        below, above = search(low, middle, deeper), search(middle + 1, high, deeper)
        return f"{indent}if value <= b{middle}:\n{below}{indent}else:\n{above}"

    return _COMBINER.format(
        bounds=_each("b#, ", count),
        counts=_each("c#, ", count),
        zeroes=_each("n# = ", count),
        search=f"    for value in cells:\n{search(0, count, ' ' * 8)}" if count else "",
        new_counts=_each("c# + (below := below + n#), ", count),
    )
