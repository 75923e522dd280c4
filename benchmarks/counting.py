"""Count the instructions of the named rows. The guard runs this under valgrind, and reads its JSON lines."""

import ctypes
import json
import os
import statistics
import sys
import time
from pathlib import Path

import cortex_telemetry as ct
from benchmarks import clocks, harness, references, rows

ROUNDS = 3
# A worker looks at its queues once more 0.1 s after a flush, which would cut the next round's batch in two.
PAUSE_SECONDS = 0.12
_libc = ctypes.PyDLL(None)


def instructions():
    """How many instructions all of this process's threads have run.

    Cachegrind writes its count only at exit, so a copy of the process exits. ``os.fork`` would run the
    library's fork hooks.
    """
    if not (copy := _libc.fork()):
        os._exit(0)
    os.waitpid(copy, 0)
    with open(Path(sys.argv[1], str(copy)), "rb") as counts:
        counts.seek(-40, os.SEEK_END)
        os.remove(counts.name)
        return int(counts.read().split()[-1])


def count_of(rounds, count):
    with harness.own_process(rounds, harness.OURS, count) as next_round:
        counts = []
        for _ in range(1 + ROUNDS):
            time.sleep(PAUSE_SECONDS)
            counts.append(next_round())
    return statistics.median(counts[1:]) / count


if __name__ == "__main__":
    clocks.process = clocks.thread = instructions
    clocks.other_threads = lambda: 0
    # Time passes differently under valgrind, so no timer may cut a batch, switch threads or close the store.
    os.environ["OTEL_BSP_SCHEDULE_DELAY"] = os.environ["OTEL_METRIC_EXPORT_INTERVAL"] = "3600000"
    sys.setswitchinterval(3600)
    time.monotonic = lambda real=time.monotonic: real() / 1000
    for name in ct.__all__:  # Imports are slow here, so the rows share them.
        getattr(ct, name)
    units = {loop: count_of(lambda *_, loop=loop: clocks.repeat(loop), 1000) for loop in references.LOOPS}
    for row in map(rows.load().get, sys.argv[2:]):
        count = count_of(row.rounds, row.guard)
        print(json.dumps([row.name, count, count / units[row.like]]), flush=True)
