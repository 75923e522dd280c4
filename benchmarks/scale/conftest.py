"""The checks at size. Each is a test that calls ``compare``, or ``report`` for a figure of its own.

Memory is steady, so a missed floor on memory fails. A missed floor on time is only reported.
"""

import gc
import statistics
import time

import pytest

from benchmarks import table

_lines = []


@pytest.fixture
def report():
    def add(path, ours, peer=None, *, floor=None, against="", unit="ns", ratio=None):
        ratio = ratio or (peer and peer / ours)
        missed = floor is not None and ratio < floor
        figures = [
            table.figure(each and each / 1e9) if unit == "ns" else table.figure(each, unit)
            for each in (ours, peer)
        ]
        _lines.append(
            [path, *figures, table.times(ratio), table.target(floor), "", "floor" * missed, against]
        )
        assert not (missed and unit.endswith("B")), table.line(_lines[-1])

    return add


def _cost(side):
    gc.collect()
    started = time.process_time()
    own = side()
    return own if isinstance(own, float) else time.process_time() - started


@pytest.fixture
def measure():
    """Time two functions in turn, and return each one's median and the median ratio.

    The cost is the CPU time of the whole process. A function that returns a float has timed itself.
    """

    def run(ours, other, rounds):
        _, *pairs = [(_cost(ours), _cost(other)) for _ in range(rounds + 1)]
        return *map(statistics.median, zip(*pairs)), statistics.median(
            theirs / mine for mine, theirs in pairs
        )

    return run


@pytest.fixture
def compare(measure, report):
    """Measure two functions that each do ``operations`` operations, and report the cost of one."""

    def run(path, ours, other, *, floor, against, operations=1, rounds=7):
        mine, theirs, ratio = measure(ours, other, rounds)
        report(
            path,
            mine * 1e9 / operations,
            theirs * 1e9 / operations,
            floor=floor,
            against=against,
            ratio=ratio,
        )

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("\n".join(["", table.heading(table.HEADINGS), *map(table.line, _lines)]))
