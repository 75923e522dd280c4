"""The same calls give the same samples as prometheus_client, and the two work side by side."""

import inspect

import attrs
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import cortex_telemetry as ct
from cortex_telemetry.testing.exposition import parse_metrics
from tests.support import subjects
from tests.support.metrics import Collector, scrape
from tests.support.processes import ROOT

peer = subjects.package("prometheus_client")
core = subjects.package("prometheus_client.core")

FAMILIES = [name for name in dir(core) if name.endswith("MetricFamily")]
SHARED = [name for name in peer.__all__ if callable(getattr(peer, name))] + FAMILIES
# Each of these is a row of docs/from-prometheus-client.md.
OTHER_DEFAULTS = {("write_to_textfile", "escaping")}


def parameters(function):
    every = inspect.signature(function).parameters.values()
    return {each.name: each for each in every if not each.name.startswith("_") and each.name != "self"}


@pytest.mark.parametrize("name", SHARED)
def test_our_methods_and_parameters_cover_the_peers(name):
    ours, theirs = getattr(ct, name), getattr(peer, name, None) or getattr(core, name)
    pairs = [(ours, theirs)]
    if inspect.isclass(theirs):
        members = [each for each in dir(theirs) if not each.startswith("_")]
        assert set(members) <= set(dir(ours))
        pairs += [
            (getattr(ours, each), getattr(theirs, each))
            for each in members
            if inspect.isfunction(getattr(theirs, each))
        ]
    for mine, other in pairs:
        mine, other = parameters(mine), parameters(other)
        assert list(mine)[: len(other)] == list(other)
        for key, each in other.items():
            if each.default is None or type(each.default) in (str, int, bool, tuple):
                assert (mine[key].default == each.default) != ((name, key) in OTHER_DEFAULTS)


def test_constants_and_the_page_of_differences():
    assert all(
        getattr(ct, name) == getattr(peer, name) for name in peer.__all__ if name.startswith("CONTENT")
    )
    assert set(peer.__all__) <= set(dir(ct))
    page = (ROOT / "docs" / "from-prometheus-client.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in page for name, _ in OTHER_DEFAULTS)


def values(families):
    samples = [
        sample for family in families for sample in family.samples if not sample.name.endswith("_created")
    ]
    return {(sample.name, *sorted(sample.labels.items())): sample.value for sample in samples}


def custom_families(module):
    buckets = [("0.5", 1, module.Exemplar({"id": "1"}, 0.25, 5.0)), ("+Inf", 3)]
    labelled = module.CounterMetricFamily("labelled_total", "Help.", labels=["a"])
    labelled.add_metric([1], 2, created=5, timestamp=1.5)
    return [
        labelled,
        module.GaugeMetricFamily("g", "Help.", 1.5, unit="bytes"),
        module.UnknownMetricFamily("u", "Help.", -1),
        module.SummaryMetricFamily("s", "Help.", 2, 3.5),
        module.HistogramMetricFamily("h", "Help.", buckets, 4),
        module.GaugeHistogramMetricFamily("gh", "Help.", [("1.0", 1), ("+Inf", 2)], 3),
        module.InfoMetricFamily("i", "Help.", {"version": 1}),
        module.StateSetMetricFamily("e", "Help.", {"b": True, "a": False}),
    ]


def test_custom_families_are_the_peers_and_either_library_writes_them():
    assert custom_families(ct) == custom_families(core)
    openmetrics = subjects.package("prometheus_client.openmetrics.exposition")
    for module in (ct, core):
        collector = Collector(lambda module=module: custom_families(module))
        assert ct.generate_latest(collector) == peer.generate_latest(collector)
        assert scrape(collector, openmetrics=True) == parse_metrics(openmetrics.generate_latest(collector))


@attrs.define
class Model:
    """What one set of labels has been told, kept in the plainest way."""

    total: float = 0
    level: float = 0
    observed: list = attrs.Factory(list)

    def samples(self, labels):
        found = {("c_total", *labels): self.total, ("g", *labels): self.level}
        for name in "hs":
            found[(f"{name}_count", *labels)] = len(self.observed)
            found[(f"{name}_sum", *labels)] = sum(self.observed)
        for le in ("1.0", "5.0", "+Inf"):
            found[("h_bucket", *labels, ("le", le))] = sum(value <= float(le) for value in self.observed)
        return found


keys = st.tuples(st.sampled_from(["x", 'y"\n', 1, True]), st.sampled_from(["", "é"]))
# Quarters add up exactly in any order.
amounts = st.integers(0, 40).map(lambda quarters: quarters / 4)


class SideBySide(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.models = {}
        self.registries = [ct.CollectorRegistry(), peer.CollectorRegistry()]
        self.sides = [
            [
                library.Counter("c", "", ["a", "b"], registry=registry),
                library.Gauge("g", "", ["a", "b"], registry=registry),
                library.Histogram("h", "", ["a", "b"], registry=registry, buckets=[1, 5]),
                library.Summary("s", "", ["a", "b"], registry=registry),
            ]
            for library, registry in zip((ct, peer), self.registries)
        ]

    def series(self, key):
        model = self.models.setdefault((("a", str(key[0])), ("b", key[1])), Model())
        return model, [[family.labels(*key) for family in side] for side in self.sides]

    @rule(key=keys, amount=amounts, times=st.sampled_from([1, 3, 70, 300]))
    def write(self, key, amount, times):
        model, sides = self.series(key)
        for counter, gauge, histogram, summary in sides * times:
            counter.inc(), counter.inc(amount), gauge.dec(amount), gauge.inc()
            histogram.observe(amount), summary.observe(amount)
        model.total += times * (1 + amount)
        model.level += times * (1 - amount)
        model.observed += [amount] * times

    @rule(key=keys, amount=amounts)
    def start_again(self, key, amount):
        model, sides = self.series(key)
        for counter, gauge, *_ in sides:
            counter.reset(), gauge.set(amount)
        model.total, model.level = 0, amount

    @rule(key=keys, how=st.sampled_from(["remove", "remove_by_labels", "clear"]))
    def forget(self, key, how):
        arguments, matched = {"remove": (key, 2), "remove_by_labels": ([{"a": key[0]}], 1), "clear": ((), 0)}[
            how
        ]
        for family in [*self.sides[0], *self.sides[1]]:
            getattr(family, how)(*arguments)
        gone = (("a", str(key[0])), ("b", key[1]))[:matched]
        self.models = {labels: model for labels, model in self.models.items() if labels[:matched] != gone}

    @invariant()
    def all_three_agree(self):
        expected = {
            name: value
            for labels, model in self.models.items()
            for name, value in model.samples(labels).items()
        }
        assert values(scrape(self.registries[0])) == values(self.registries[1].collect()) == expected


TestSideBySide = SideBySide.TestCase
TestSideBySide.settings = settings(max_examples=30, stateful_step_count=20)


@pytest.mark.parametrize(
    "link",
    [
        "ct.REGISTRY.register(peer.REGISTRY); shown = [ct]",
        "peer.REGISTRY.register(ct.REGISTRY); shown = [peer]",
        "peer.REGISTRY.register(ct.REGISTRY); ct.REGISTRY.register(peer.REGISTRY); shown = [ct, peer]",
    ],
)
def test_either_default_registry_can_expose_the_other(console, link):
    app = console("import prometheus_client as peer")
    app.run("ct.Counter('ours', '').inc(); peer.Counter('theirs', '').inc(2)")
    app.run(link)
    app.run(
        "peer.Counter('errors_total', 'Later, and named as a built-in.').inc(3); ct.Gauge('late', '').set(4)"
    )
    for text in app.value("[library.generate_latest() for library in shown]"):
        seen = parse_metrics(text)
        assert [seen.value(name) for name in ("ours_total", "theirs_total", "errors_total", "late")] == [
            1,
            2,
            3,
            4,
        ]
        assert seen.value("uptime_seconds") and len(seen.samples("process_cpu_seconds_total")) == 1


@pytest.mark.parametrize(("maker", "holder"), [(ct, peer), (peer, ct)])
def test_an_instrument_can_live_in_the_other_registry(maker, holder):
    registry = holder.CollectorRegistry()
    maker.Histogram("h", "", ["a"], registry=registry).labels("x").observe(2)
    seen = parse_metrics(holder.generate_latest(registry))
    assert seen.value("h_sum", a="x") == registry.get_sample_value("h_sum", {"a": "x"}) == 2
    assert values(registry.restricted_registry(["h_count"]).collect()) == {("h_count", ("a", "x")): 1}
    with pytest.raises(ValueError, match="Duplicated"):
        holder.Gauge("h_sum", "", registry=registry)
