"""What the metric benchmarks share: one load, written once, and run on us and on the peer."""

import functools
import random
import time

import prometheus_client

import cortex_telemetry as ct

PEER = "prometheus_client"
LIBRARIES = (ct, prometheus_client)

# We expose no _created samples, so the peer is spared them too.
prometheus_client.disable_created_metrics()


def latencies(count, seed=1):
    """Distinct values that fall all over the default buckets."""
    generator = random.Random(seed)
    return [generator.lognormvariate(-1.5, 1.8) for _ in range(count)]


def both(load):
    """``load(library, registry)`` sets one side up, and returns the function to time."""
    return [load(library, library.CollectorRegistry()) for library in LIBRARIES]


def timed(work):
    """CPU seconds of ``work`` alone, for a side whose preparation does not count."""
    started = time.process_time()
    work()
    return time.process_time() - started


def openmetrics(library, registry):
    if library is ct:
        return ct.generate_latest(registry, openmetrics=True)
    return prometheus_client.openmetrics.exposition.generate_latest(registry)


class Empty:
    """Takes the calls that a metric takes, and does nothing."""

    def labels(self, *values, **named):
        return self

    def time(self):
        return self

    def inc(self, amount=1, exemplar=None):
        pass

    def set(self, value):
        pass

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        pass

    observe, dec, info, state = inc, set, set, set
    reset, set_to_current_time, track_inprogress, count_exceptions = __enter__, __enter__, time, time


def writes(declare, statement, count, sample, **names):
    """A load that runs ``statement`` on ``metric`` with ``count`` distinct VALUEs, then scrapes.

    ``sample`` is (name, labels), and its value must have moved. The statement is written ten times
    into the loop, so that the loop's own cost hides neither side's.
    """
    flat = latencies(count)
    values = list(zip(*[iter(flat)] * 10))
    source = f"def run(metric):\n for {', '.join(f'v{index}' for index in range(10))} in values:\n"
    source += "".join(f"  {statement.replace('VALUE', f'v{index}')}\n" for index in range(10))

    def runner(metric):
        namespace = {"values": values, **names}
        exec(source, namespace)
        return functools.partial(namespace["run"], metric)

    def load(library, registry):
        run = runner(declare(library, registry))

        def side():
            run()
            assert sample[0].encode() in library.generate_latest(registry)

        side()
        assert registry.get_sample_value(*sample)
        return side

    load.empty = runner(Empty())
    return load
