"""Rows, and how one is measured: each side in a process of its own, the sides taking turns.

A row is a generator function of ``(side, count)``, where ``side`` is OURS, EMPTY or a peer's name. It sets
that side up. Then, for as long as it is asked, it does ``count`` operations, checks their result and yields
their cost. Sides are forked from the command's process, so a module of rows imports a peer only inside a row.
"""

import contextlib
import gc
import os
import statistics
import sys
import tempfile
import time
import traceback
from typing import Callable, NamedTuple, Optional

from benchmarks import references

OURS = "ours"
EMPTY = "empty calls"  # Our side's calls, on methods that do nothing.
HEADLINE, MAIN, WIDE = "headline", "main", "wide"
FLOOR, GOAL = 2, 3  # For a row with a peer that names none of its own.
LEAST_ROUNDS = 3


class Row(NamedTuple):
    name: str
    rounds: Callable
    peers: tuple
    count: int
    suite: str
    floor: Optional[float]
    goal: Optional[float]
    limit: Optional[float]
    unit: str
    empty: bool
    guard: int
    like: Callable
    seconds: float


class Result(NamedTuple):
    row: Row
    costs: dict  # By side, the median cost of one operation.
    peer: Optional[str]  # The lightest.
    ratio: Optional[float]

    @property
    def at_its_limit(self):
        return EMPTY in self.costs and self.costs[OURS] <= 2 * self.costs[EMPTY]

    @property
    def missed(self):
        """The lowest target that the ratio is under: "floor", "goal" or None."""
        targets = {} if self.at_its_limit else {"floor": self.row.floor, "goal": self.row.goal}
        return next((name for name, target in targets.items() if target and self.ratio < target), None)


ROWS = {}


def add(name, rounds, *peers, count=1, suite=WIDE, floor=FLOOR, goal=GOAL, limit=None, unit="s", **measuring):
    """Add a row. With no peer its cost is only shown, or is held to ``limit``.

    ``empty=True`` also measures the side EMPTY. ``guard`` is the ``count`` at which the guard counts our
    side's instructions, and ``like`` is its reference loop. ``seconds`` is how long the rounds go on; with 0,
    the first round is the only one.
    """
    assert name not in ROWS, f"two rows are named {name!r}"
    if not peers or floor is None:
        floor, goal = (1 if limit else None), None
    elif suite != HEADLINE:
        if sys.version_info[:2] != (3, 11):  # The higher floors are for 3.11.
            floor = min(floor, FLOOR)
        goal = goal if 1 < floor < goal else None
    measuring = {
        "empty": False,
        "guard": 0,
        "like": references.calls,
        "seconds": {HEADLINE: 3, MAIN: 0.7, WIDE: 0.2}[suite],
        **measuring,
    }
    ROWS[name] = Row(name, rounds, peers, count, suite, floor, goal, limit, unit, **measuring)
    return ROWS[name]


def row(name, *peers, **options):
    """``add``, as a decorator."""
    return lambda rounds: add(name, rounds, *peers, **options).rounds


class SideFailed(Exception):
    """A side raised an exception, and has printed it."""


@contextlib.contextmanager
def own_process(rounds, side, count):
    """Fork a process for ``rounds(side, count)`` in an empty folder. Gives a function that runs a round."""
    (orders, to_side), (from_side, answers) = os.pipe(), os.pipe()
    with tempfile.TemporaryDirectory() as folder:
        sys.stdout.flush()
        if not (child := os.fork()):
            os.close(to_side)
            _serve(rounds, side, count, folder, orders, answers)
        os.close(orders)
        os.close(answers)

        def next_round():
            os.write(to_side, b"+")
            if not (answer := os.read(from_side, 100)):
                raise SideFailed(side)
            return float(answer)

        try:
            yield next_round
        finally:
            os.close(to_side)
            os.waitpid(child, 0)
            os.close(from_side)


def _serve(rounds, side, count, folder, orders, answers):
    try:
        os.dup2(2, 1)  # Standard output is for the table.
        os.chdir(folder)
        os.environ["XDG_STATE_HOME"] = folder  # The spool goes here when there is no lens.db.
        with contextlib.closing(rounds(side, count)) as costs:
            while os.read(orders, 1):
                gc.collect()
                os.write(answers, repr(next(costs)).encode())
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def measure(row, effort=1):
    """Run the row's sides in turn. The ratio is the median, over the rounds, of the peer's cost to ours."""
    names = [OURS, *row.peers, *[EMPTY] * row.empty]
    with contextlib.ExitStack() as stack:
        sides = {name: stack.enter_context(own_process(row.rounds, name, row.count)) for name in names}

        def one_round():
            return {name: next_round() / row.count for name, next_round in sides.items()}

        rounds = [one_round()]
        if row.seconds:  # The first round was a warm-up.
            rounds, deadline = [], time.monotonic() + row.seconds * effort
            while len(rounds) < LEAST_ROUNDS or time.monotonic() < deadline:
                rounds.append(one_round())
    costs = {name: statistics.median(each[name] for each in rounds) for name in names}
    if not row.peers:
        return Result(row, costs, None, row.limit and row.limit / costs[OURS])
    peer = min(row.peers, key=costs.get)
    # A cost that is the difference of two timings can be zero or less in a noisy round, so it is no divisor.
    return Result(row, costs, peer, 1 / statistics.median(each[OURS] / each[peer] for each in rounds))
