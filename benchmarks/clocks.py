"""The clocks that rows read, in seconds of CPU. The guard replaces both with a count of instructions."""

import time

process = time.process_time
thread = time.thread_time


def other_threads():
    return process() - thread()


def cpu(work):
    """The CPU that every thread of this process spends during ``work()``."""
    started = process()
    work()
    return process() - started


def repeat(work):
    """The rounds of a side that needs nothing done between them."""
    while True:
        yield cpu(work)
