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

    from .model import Key

_FINDER = """
def generated({values}/, *extra, **named):
    try:
        if not (named or extra):
            return {by_position}
        if v0 is missing and len(named) == {count}:
            return {by_name}
    except Exception:
        pass
    if v{last} is not missing and not (named or extra):
        return fetch(({values}))
    return check([value for value in ({values}*extra,) if value is not missing], named)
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
# Each inner dict of a tree takes about 200 bytes.
_MAX_BRANCHES = 32


class Finder:
    """One family's ``labels`` function. It leaves a miss to ``fetch(values)``, and the rest to ``check``.

    At first it looks in a tree of dicts, with a level for each label, which saves a third of the time
    that a tuple takes to hash and compare. Once that tree would grow large or out of date, it looks in
    the family's own ``series`` for good.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        series: dict[Key, Any],
        fetch: Callable[[tuple[Any, ...]], Any],
        check: Callable[[list[Any], dict[str, Any]], Any],
    ) -> None:
        self._count = len(names)
        self._tree: dict[str, Any] = {}
        self._spare_branches = _MAX_BRANCHES
        self.uses_tree = True
        known: dict[str, Any] = {f"n{index}": name for index, name in enumerate(names)}
        namespace = dict(known, tree=self._tree, series=series, fetch=fetch, check=check, missing=_MISSING)
        namespace["__builtins__"] = builtins
        self.labels: Any = FunctionType(self._code(_tree_source), namespace, None, (_MISSING,) * len(names))

    def add_to_tree(self, key: Key, series: Any) -> None:
        branch = self._tree
        for value in key[:-1]:
            self._spare_branches -= value not in branch
            branch = branch.setdefault(value, {})
        branch[key[-1]] = series
        if self._spare_branches < 0:
            self.drop_tree()

    def drop_tree(self) -> None:
        self.labels.__code__ = self._code(_flat_source)
        self.uses_tree = False
        self._tree.clear()

    def _code(self, write: Callable[[int], str]) -> CodeType:
        # A copy, since the interpreter tunes each to the globals that it sees.
        return _code(write, self._count).replace(co_name="labels")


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


def _tree_source(count: int) -> str:
    return _finder_source(count, "tree{}", '[f"{VALUE!s}"]')


def _flat_source(count: int) -> str:
    return _finder_source(count, "series[{}]", 'f"{VALUE!s}", ')


def _finder_source(count: int, look_up: str, step: str) -> str:
    return _FINDER.format(
        values=_each("v#, ", count),
        by_position=look_up.format(_each(step.replace("VALUE", "v#"), count)),
        by_name=look_up.format(_each(step.replace("VALUE", "named[n#]"), count)),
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
