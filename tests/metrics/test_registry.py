import importlib
import sys

import pytest

import cortex_telemetry as ct
from tests.support.metrics import Collector, failures, scrape
from tests.support.recording import dropped


def test_a_reloaded_module_keeps_counting(tmp_path, monkeypatch, registry):
    """One series, of value 6."""
    (tmp_path / "reloaded.py").write_text(
        "import sys, cortex_telemetry as ct\n"
        "jobs = ct.Counter('jobs_total', 'Jobs.', ['queue'], registry=sys.test_registry)\n"
        "jobs.labels('a').inc(3)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "test_registry", registry, raising=False)
    module = importlib.import_module("reloaded")
    first = module.jobs
    assert importlib.reload(module).jobs is first
    assert [sample.value for sample in scrape(registry).samples("jobs_total")] == [6]


@pytest.mark.parametrize(
    "again",
    [
        lambda registry: ct.Gauge("m", "", ["a", "b"], registry=registry),
        lambda registry: ct.Gauge("m_count", "", registry=registry),
        lambda registry: ct.Histogram("m", "", ["b", "a"], buckets=[1], registry=registry),
        lambda registry: ct.Histogram("m", "", ["a", "b"], buckets=[2], registry=registry),
    ],
)
def test_a_different_declaration_is_refused_and_changes_nothing(registry, again):
    """The error says what the name already is."""
    ct.Histogram("m", "", ["a", "b"], buckets=[1], registry=registry).labels(1, 2).observe(1)
    before = ct.generate_latest(registry)
    with pytest.raises(
        ValueError, match=r"a histogram with labels \['a', 'b'\], buckets \[1.0\].*another name"
    ):
        again(registry)
    assert ct.generate_latest(registry) == before


def test_an_unregistered_name_is_free_again(registry):
    counter = ct.Counter("m", "", registry=registry)
    counter.inc()
    registry.unregister(counter)
    with pytest.raises(KeyError, match="not in this registry"):
        registry.unregister(counter)
    ct.Gauge("m", "", registry=registry)
    assert [family.type for family in scrape(registry)] == ["gauge"]


@pytest.mark.parametrize("openmetrics", [False, True])
def test_a_failing_collector_costs_only_its_own_output(registry, caplog, openmetrics):
    """The scrape is valid, and holds the other two in full."""

    def halfway():
        yield ct.GaugeMetricFamily("half", "", 1)
        raise RuntimeError("lost the database")

    registry.register(Collector(lambda: [ct.GaugeMetricFamily("first", "", 1)]))
    registry.register(Collector(halfway))
    registry.register(Collector(lambda: [ct.CounterMetricFamily("last", "", 2)]))
    assert [family.name for family in scrape(registry, openmetrics=openmetrics)] == ["first", "last"]
    assert [family.name for family in registry.collect()] == ["first", "last"]
    assert failures("collector") == 2
    assert ["lost the database" in record.message for record in caplog.records] == [True]


def unwritable():
    family = ct.GaugeMetricFamily("bad", "", labels=["a"])
    family.add_metric(["x"], 1)
    family.add_metric(["y"], None)
    return [family]


@pytest.mark.parametrize(
    "collect", [unwritable, lambda: None, lambda: ["text"], lambda: [ct.CounterMetricFamily("good", "", 5)]]
)
def test_a_collector_that_gives_rubbish_leaves_the_scrape_valid(registry, collect):
    """Bad values, things that are no family, and a name that is taken."""
    ct.Gauge("good", "", registry=registry).set(1)
    registry.register(Collector(collect))
    assert [(family.name, family.samples[0].value) for family in scrape(registry)] == [("good", 1)]
    assert failures("collector") == 1


def test_a_family_that_comes_in_parts_is_written_once(registry):
    def parts():
        for host in "aab":
            family = ct.GaugeMetricFamily("up", "", labels=["host"])
            family.add_metric([host], 1)
            yield family

    registry.register(Collector(parts))
    assert [sample.labels["host"] for sample in scrape(registry).samples("up")] == ["a", "b"]
    assert dropped("sample", "duplicate") == 1


def test_described_names_are_kept_apart():
    registry = ct.CollectorRegistry(auto_describe=True, target_info={"env": "test"})
    registry.register(Collector(lambda: [ct.CounterMetricFamily("jobs", "", 1)]))
    for name in ("jobs_total", "target_info"):
        with pytest.raises(ValueError, match="Duplicated"):
            ct.Gauge(name, "", registry=registry)
    assert scrape(registry).value("target_info", env="test") == 1


def test_a_restricted_registry_keeps_the_named_samples(registry):
    ct.Histogram("h", "", registry=registry).observe(1)
    ct.Counter("c", "", registry=registry).inc()
    ct.Gauge("unasked", "", registry=registry).set_function(lambda: pytest.fail("it was read"))
    registry.register(Collector(lambda: [ct.GaugeMetricFamily(name, "", 1) for name in "xy"]))
    restricted = registry.restricted_registry(["h_bucket", "c_total", "y", "none"])
    for families in (scrape(restricted), restricted.collect()):
        assert {sample.name for family in families for sample in family.samples} == {
            "h_bucket",
            "c_total",
            "y",
        }
