"""What the rows on metrics share: one load, written once, and run on us and on prometheus_client."""

import importlib
import itertools
import random

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import EMPTY, OURS

PROMETHEUS = "prometheus_client"
LABELS = {"provider": "openai", "model": "gpt-4o"}


def library(side):
    if side == OURS:
        return ct
    peer = importlib.import_module("prometheus_client")
    peer.disable_created_metrics()  # We expose no _created samples, so the peer is spared them too.
    return peer


def latencies(count, seed=1):
    """Distinct values that fall all over the default buckets."""
    generator = random.Random(seed)
    return [generator.lognormvariate(-1.5, 1.8) for _ in range(count)]


def declare(kind, labels=(), **options):
    return lambda library, registry: getattr(library, kind)(
        "m", "Help.", labels, registry=registry, **options
    )


def openmetrics(library, registry):
    if library is ct:
        return ct.generate_latest(registry, openmetrics=True)
    return library.openmetrics.exposition.generate_latest(registry)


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


def writes(make_metric, statement, sample, labels=None, counts=False, library=library, **names):
    """A row that runs ``statement`` on ``metric`` with distinct VALUEs, then scrapes.

    The scrape pays for deferred folding. ``sample`` must have moved, and by one for each write if it
    ``counts``. The statement is written ten times into the loop, so that the loop's own cost hides
    neither side's.
    """

    def rounds(side, count):
        source = f"def run(metric):\n for {', '.join(f'v{index}' for index in range(10))} in values:\n"
        source += "".join(f"  {statement.replace('VALUE', f'v{index}')}\n" for index in range(10))
        namespace = {"values": list(zip(*[iter(latencies(count))] * 10)), **names}
        exec(source, namespace)
        run = namespace["run"]
        if side == EMPTY:
            yield from clocks.repeat(lambda: run(Empty()))
        metrics = library(side)
        registry, written = metrics.CollectorRegistry(), 0
        metric = make_metric(metrics, registry)
        for cost in clocks.repeat(lambda: (run(metric), metrics.generate_latest(registry))):
            written += count
            value = registry.get_sample_value(sample, labels or {})
            assert value == written if counts else value
            yield cost

    return rounds


def rendering(render):
    """A row that renders 4,000 counter samples, 900 of gauges and 5,100 of histograms, all just changed."""

    def rounds(side, _):
        metrics = library(side)
        registry, texts = metrics.CollectorRegistry(), [b""]
        counter, gauge, histogram = (
            getattr(metrics, kind)(kind.lower(), "Help.", list(LABELS), registry=registry)
            for kind in ("Counter", "Gauge", "Histogram")
        )
        for seed in itertools.count():
            for number, value in enumerate(latencies(4000, seed)):
                counter.labels("openai", f"model-{number}").inc(number + 1)
                if number < 900:
                    gauge.labels("openai", f"model-{number}").set(value)
                if number < 300:
                    histogram.labels("openai", f"model-{number}").observe(value)
            cost = clocks.cpu(lambda: texts.append(render(metrics, registry)))
            assert texts.pop(0) != texts[0] and texts[0].count(b"\n") in (10_006, 10_007)
            yield cost

    return rounds
