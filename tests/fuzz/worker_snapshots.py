import cortex_telemetry as ct
from cortex_telemetry.metrics.formats.exposition import Format, render
from cortex_telemetry.metrics.multiprocess import merging
from cortex_telemetry.metrics.multiprocess.snapshots import DamagedSnapshot, Encoder, Entry, Snapshot, decode
from cortex_telemetry.testing.exposition import parse_metrics


def _seed(kind, write, **options):
    family = kind("m", "Help.", ["a"], registry=None, **options)
    write(family.labels("x"))
    return b"".join(Encoder().encode(Snapshot([Entry(0, False, *family._tables())], "1", [80])))


SEEDS = [
    _seed(ct.Counter, lambda series: series.inc(0.1, {"id": "1"}), max_series=1),
    _seed(ct.Gauge, lambda series: series.set(2)),
    _seed(ct.Gauge, lambda series: series.set(2), multiprocess_mode="mostrecent", unit="s"),
    _seed(ct.Histogram, lambda series: series.observe(1.5, {"id": "1"}), buckets=[1, 2]),
    _seed(ct.Histogram, lambda series: [*map(series.observe, (0, -3, 1.5))], buckets=[1], native=True),
    _seed(ct.Summary, lambda series: series.observe(1)),
    _seed(ct.Info, lambda series: series.info({"b": "c"})),
    _seed(ct.Enum, lambda series: series.state("on"), states=["off", "on"]),
]


def check(data):
    """A file is refused as damaged, or else it can be archived and merged into a valid scrape."""
    try:
        snapshot = decode(data)
    except DamagedSnapshot:
        return
    archive = decode(b"".join(Encoder().encode(Snapshot(merging.archive([snapshot, snapshot], [])))))
    registry = ct.CollectorRegistry()
    registry._merged = lambda: merging.merge(snapshot, [snapshot, snapshot], [archive], 0)
    render(registry, Format(protobuf=True))
    for openmetrics in (False, True):
        parse_metrics(ct.generate_latest(registry, "allow-utf-8", openmetrics=openmetrics))
