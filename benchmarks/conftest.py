"""The benchmark harness: both sides interleaved in one run, and one table of ratios.

A benchmark is a test that calls ``compare`` (or ``report``, for a figure that it measured itself).
It fails when the peer's cost divided by ours is under the row's floor.
"""

import gc
import statistics
import sys
import time

import pytest

_rows = []


def pytest_addoption(parser):
    parser.addoption("--floor-scale", type=float, default=1.0, help="multiply every floor, for a noisy host")


def pytest_collection_modifyitems(items):
    """The shortest paths go first. The million series and spans of the others leave a scattered heap."""
    items.sort(key=lambda item: {"test_tracing.py": 0, "test_metrics.py": 1}.get(item.path.name, 2))


@pytest.fixture
def report(request):
    """Add a row to the table and hold it to ``floor``. With no peer, the figure is only shown."""

    def add(path, ours, peer=None, *, floor=None, against="", unit="ns", ratio=None):
        if ratio is None and peer is not None:
            ratio = peer / ours
        if floor is not None and sys.version_info[:2] != (3, 11):
            floor = min(floor, 2)  # The higher floors are for 3.11.
        missed = floor is not None and ratio < floor * request.config.getoption("--floor-scale")
        _rows.append((path, ours, peer, unit, ratio, floor, against, missed))
        assert not missed, f"{path}: {ratio:.2f}x {against}, under the floor of {floor}x"

    return add


def _cost(side):
    gc.collect()
    started = time.process_time()
    own = side()
    return own if isinstance(own, float) else time.process_time() - started


@pytest.fixture
def measure(benchmark):
    """Time ``ours()`` and ``peer()`` in turn, and return each side's median and the median ratio.

    A side's cost is the CPU time of the whole process, so background threads count. A side that
    returns a float has timed itself, in seconds. pytest-benchmark drives the rounds, once per test.
    """

    def run(ours, peer, rounds):
        pairs = []
        benchmark.pedantic(lambda: pairs.append((_cost(ours), _cost(peer))), rounds=rounds, warmup_rounds=1)
        timed = pairs[-rounds:]
        return (
            statistics.median(mine for mine, _ in timed),
            statistics.median(theirs for _, theirs in timed),
            statistics.median(theirs / mine for mine, theirs in timed),
        )

    return run


@pytest.fixture
def compare(measure, report):
    """Measure two sides that each do ``operations`` operations, and report the cost of one.

    ``empty`` makes our side's calls on methods that do nothing. Within twice its cost, a row needs no floor.
    """

    def run(path, ours, peer, *, floor, against, operations=1, rounds=7, empty=None):
        mine, theirs, ratio = measure(ours, peer, rounds)
        if empty and ratio < 2:
            overhead = statistics.median(_cost(ours) / _cost(empty) for _ in range(rounds))
            floor = None if overhead <= 2 else floor
            against += f"; {overhead:.1f}x empty calls"
        scale = 1e9 / operations
        report(path, mine * scale, theirs * scale, floor=floor, against=against, ratio=ratio)

    return run


def _figure(value, unit):
    if value is None:
        return ""
    if unit == "ns" and value >= 1e3:
        value, unit = (value / 1e6, "ms") if value >= 1e6 else (value / 1e3, "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def pytest_terminal_summary(terminalreporter):
    table = [("path", "ours", "peer", "ratio", "floor", "against")]
    for path, ours, peer, unit, ratio, floor, against, missed in _rows:
        shown = "" if ratio is None else f"{ratio:.2f}x" if ratio < 1 else f"{ratio:.1f}x"
        least = "" if floor is None else f"{floor:.3g}x{' MISSED' if missed else ''}"
        table.append((path, _figure(ours, unit), _figure(peer, unit), shown, least, against))
    widths = [max(map(len, column)) for column in zip(*table)]
    table.insert(1, tuple("-" * width for width in widths))
    terminalreporter.write_line("")
    for row in table:
        terminalreporter.write_line("| " + " | ".join(map(str.ljust, row, widths)) + " |")
