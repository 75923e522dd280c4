"""What the metric benchmarks share: one load, written once, and run on us and on the peer."""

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


def writes(declare, statement, count, sample, **names):
    """A load that runs ``statement`` on ``metric`` with ``count`` distinct VALUEs, then scrapes.

    ``sample`` is (name, labels), and its value must have moved. The statement is written ten times
    into the loop, so that the loop's own cost hides neither side's.
    """
    flat = latencies(count)
    values = list(zip(*[iter(flat)] * 10))
    source = f"def run(metric):\n for {', '.join(f'v{index}' for index in range(10))} in values:\n"
    source += "".join(f"  {statement.replace('VALUE', f'v{index}')}\n" for index in range(10))

    def load(library, registry):
        metric = declare(library, registry)
        namespace = {"values": values, **names}
        exec(source, namespace)

        def side():
            namespace["run"](metric)
            assert sample[0].encode() in library.generate_latest(registry)

        side()
        assert registry.get_sample_value(*sample)
        return side

    return load
