"""Count the instructions of the named rows. The guard runs this under valgrind, and reads its JSON lines."""

import ctypes
import json
import os
import statistics
import sys
from pathlib import Path

import cortex_telemetry as ct
from benchmarks import clocks, harness, rows

ROUNDS = 3
REFERENCE_STEPS = 2000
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


class _Step:
    def __init__(self, name, attributes):
        self.name, self.attributes = name, dict(attributes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.attributes["done"] = True


def reference(_, count):
    """Ordinary Python work. A build that runs the rows in more instructions runs this in more too."""

    def work():
        done = []
        for number in range(count):
            with _Step("work", {"number": number, "share": number / 7}) as step:
                if isinstance(step.attributes.get("number"), int):
                    done.append(f"{step.name}-{number:x}".upper())
        return len(",".join(sorted(done)))

    return clocks.repeat(work)


def count_of(rounds, count):
    with harness.own_process(rounds, harness.OURS, count) as next_round:
        next_round()
        return statistics.median(next_round() for _ in range(ROUNDS)) / count


if __name__ == "__main__":
    clocks.process = clocks.thread = instructions
    clocks.other_threads = lambda: 0
    # Time passes differently under valgrind, so timers must not decide how batches are cut or threads switch.
    os.environ["OTEL_BSP_SCHEDULE_DELAY"] = os.environ["OTEL_METRIC_EXPORT_INTERVAL"] = "3600000"
    sys.setswitchinterval(3600)
    for name in ct.__all__:  # Imports are slow here, so the rows share them.
        getattr(ct, name)
    known, unit = rows.load(), count_of(reference, REFERENCE_STEPS)
    for name in sys.argv[2:]:
        count = count_of(known[name].rounds, known[name].guard)
        print(json.dumps([name, count, count / unit]), flush=True)
