"""The prometheus_client switch, native histograms and the protobuf format."""

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation, View

import cortex_telemetry as ct
from benchmarks.metric_loads import PEER, both, latencies, prometheus_client, writes
from cortex_telemetry.integrations.prometheus_client import instruments as switched
from cortex_telemetry.metrics.formats.exposition import Format, render
from tests.support import prometheus_protobuf

WRITES = 50_000


@pytest.mark.parametrize(
    ("kind", "statement", "sample"),
    [("Counter", "metric.inc()", "load_total"), ("Histogram", "metric.observe(VALUE)", "load_count")],
)
def test_write_through_the_switch(compare, kind, statement, sample):
    """These are the classes that ``prometheus_client`` has after the switch. The floor allows for noise."""

    def side(module):
        load = writes(
            lambda _, registry: getattr(module, kind)("load", "", registry=registry),
            statement,
            WRITES,
            (sample, {}),
        )
        return load(ct, ct.CollectorRegistry())

    path = f"{statement.replace('metric', kind.lower()).replace('VALUE', 'v')} through the switch"
    compare(path, side(switched), side(ct), floor=0.9, against="no switch", operations=WRITES)


def histogram(library, registry):
    return library.Histogram("load", "", registry=registry, **{"native": True} if library is ct else {})


def native_observations():
    return writes(histogram, "metric.observe(VALUE)", WRITES, ("load_count", {}))


def test_native_observe_against_a_plain_one(compare):
    compare("native observe(v)", *both(native_observations()), floor=2.5, against=PEER, operations=WRITES)


def test_native_observe_against_an_exponential_histogram(compare):
    reader, values = InMemoryMetricReader(), latencies(WRITES)
    view = View(instrument_name="load", aggregation=ExponentialBucketHistogramAggregation())
    record = (
        MeterProvider([reader], views=[view], shutdown_on_exit=False)
        .get_meter("b")
        .create_histogram("load")
        .record
    )

    def sdk():
        for value in values:
            record(value)
        [point] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0].data.data_points
        assert point.count % WRITES == 0 and point.positive.bucket_counts

    ours = native_observations()(ct, ct.CollectorRegistry())
    compare(
        "native observe(v), exponential",
        ours,
        sdk,
        floor=10,
        against="OpenTelemetry SDK",
        operations=WRITES,
        rounds=3,
    )


def filled(module, registry):
    counter, waits = (
        getattr(module, kind)(kind, "", ["handler", "method"], registry=registry)
        for kind in ("Counter", "Histogram")
    )
    for number, value in enumerate(latencies(2300)):
        counter.labels(number, "GET").inc(number)
        waits.labels(number % 300, "GET").observe(value)
    return registry


def test_rendering_with_created_samples(compare):
    ours, theirs = (
        filled(switched, ct.CollectorRegistry()),
        filled(prometheus_client, prometheus_client.CollectorRegistry()),
    )

    def side(library, registry):
        def scrape():
            assert library.generate_latest(registry).count(b"\n") == 10_008

        return scrape

    prometheus_client.enable_created_metrics()
    try:
        compare(
            "render 10,000 samples through the switch",
            side(ct, ours),
            side(prometheus_client, theirs),
            floor=15,
            against=PEER,
        )
    finally:
        prometheus_client.disable_created_metrics()


def test_rendering_protobuf(compare):
    """The peer has no protobuf, so it writes the same samples as text."""
    ours, theirs = both(filled)
    assert len(prometheus_protobuf.samples(b"".join(render(ours, Format(protobuf=True))))) == 7400
    sides = lambda: render(ours, Format(protobuf=True)), lambda: prometheus_client.generate_latest(theirs)
    compare("render 7,400 samples as protobuf", *sides, floor=3, against=PEER)
