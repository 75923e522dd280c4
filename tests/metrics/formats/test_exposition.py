import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortex_telemetry as ct
from cortex_telemetry.metrics.formats import escaping
from cortex_telemetry.testing.exposition import parse_metrics
from tests.support import subjects
from tests.support.metrics import Collector, scrape
from tests.support.recording import dropped

TRICKY = [
    '"',
    "\\",
    "\n",
    "\\n",
    "%s",
    "%",
    "{0}",
    "}",
    ",",
    " # ",
    "=",
    " ",
    "é",
    ".",
    "a",
    "1",
    ":",
    "_",
    "😀",
]
names = st.lists(
    st.sampled_from(TRICKY) | st.characters(exclude_categories=["Cs"]), min_size=1, max_size=3
).map("".join)
texts = st.lists(
    st.sampled_from([*TRICKY, "\ud83c", "\r"]) | st.characters(exclude_categories=["Cs"]), max_size=4
).map("".join)
floats = st.floats() | st.sampled_from([-0.0, 5e-324, 2.0**53, 1e16, 1e22, 3.0, -3.0])


@st.composite
def recordings(draw):
    """A registry, the help of its one family, and the samples that a parser should find."""
    registry = ct.CollectorRegistry()
    kind = draw(st.sampled_from([ct.Counter, ct.Gauge, ct.Histogram, ct.Summary, ct.Info, ct.Enum]))
    name, text = draw(names), draw(texts)
    labelnames = draw(
        st.lists(names.filter(lambda each: each != name and each[:2] != "__"), max_size=3, unique=True)
    )
    options = {ct.Histogram: {"buckets": [1]}, ct.Enum: {"states": ["off", '"on"']}}.get(kind, {})
    if kind is ct.Enum and name.startswith("__"):
        name = "e"
    family = kind(name, text, labelnames, registry=registry, **options)
    keys = st.tuples(*[texts] * len(labelnames))
    expected = []
    for key in draw(st.lists(keys, min_size=1, max_size=3, unique_by=lambda key: tuple(map(mended, key)))):
        series = family.labels(*key) if key else family
        labels = dict(zip(labelnames, map(mended, key)))
        if kind is ct.Gauge:
            series.set(value := draw(floats))
            expected.append((name, labels, value))
        elif kind is ct.Info:
            series.info({"fact": (fact := draw(texts))})
            expected.append((f"{name}_info", {**labels, "fact": mended(fact)}, 1))
        elif kind is ct.Enum:
            series.state('"on"')
            expected += [(name, {**labels, name: state}, on) for on, state in enumerate(options["states"])]
        elif kind is ct.Counter:
            series.inc(value := draw(floats.filter(lambda each: each == each).map(abs)))
            expected.append((f"{name}_total", labels, value))
        else:
            series.observe(value := draw(floats.filter(lambda each: each == each).map(abs)))
            if kind is ct.Histogram:
                expected += [
                    (f"{name}_bucket", {**labels, "le": le}, value <= float(le)) for le in ("1.0", "+Inf")
                ]
            expected += [(f"{name}_count", labels, 1), (f"{name}_sum", labels, value)]
    return registry, mended(text), comparable(expected)


def mended(text):
    return text.replace("\ud83c", "\ufffd")


def comparable(samples):
    """repr tells -0.0 from 0.0, and makes NaN equal itself."""
    return [(name, labels, repr(float(value))) for name, labels, value, *_ in samples]


@settings(max_examples=120)
@given(recordings())
def test_anything_recorded_parses_back(recording):
    registry, text, expected = recording
    assert comparable(next(registry.collect()).samples) == expected
    # A custom collector's families are written by other code than our own instruments.
    for source in (registry, Collector(registry.collect)):
        for openmetrics in (False, True):
            [family] = scrape(source, escaping="allow-utf-8", openmetrics=openmetrics)
            assert (family.documentation, comparable(family.samples)) == (text, expected)
            for scheme in ("underscores", "dots", "values"):
                body = ct.generate_latest(source, scheme, openmetrics=openmetrics)
                [family] = parse_metrics(body, None if openmetrics else ct.CONTENT_TYPE_PLAIN_0_0_4)
                found = [(sorted(labels.values()), value) for _, labels, value in comparable(family.samples)]
                assert found == [(sorted(labels.values()), value) for _, labels, value in expected]


@settings(max_examples=200)
@given(recordings())
def test_the_peers_parsers_read_the_same(recording):
    registry, text, expected = recording
    for openmetrics, module in enumerate(
        ["prometheus_client.parser", "prometheus_client.openmetrics.parser"]
    ):
        parse = subjects.package(module).text_string_to_metric_families
        [family] = parse(ct.generate_latest(registry, "allow-utf-8", openmetrics=bool(openmetrics)).decode())
        assert comparable(family.samples) == expected
        assert family.documentation.strip() == text.strip()
        [family] = parse(ct.generate_latest(registry, openmetrics=bool(openmetrics)).decode())
        assert [value for *_, value in comparable(family.samples)] == [value for *_, value in expected]


def test_utf8_names_are_quoted_or_escaped(registry):
    """Both spellings, read by our parser and by the peer's."""
    ct.Counter("agent.steps", "Steps.", ["région"], registry=registry).labels("sud").inc()
    spellings = {
        "allow-utf-8": '{"agent.steps_total","région"="sud"} 1.0',
        "underscores": 'agent_steps_total{r_gion="sud"} 1.0',
    }
    for scheme, line in spellings.items():
        text = ct.generate_latest(registry, scheme).decode()
        assert text.splitlines()[-1] == line
        [ours] = parse_metrics(text)
        [theirs] = subjects.package("prometheus_client.parser").text_string_to_metric_families(text)
        assert comparable(ours.samples) == comparable(theirs.samples)


@pytest.mark.parametrize(
    ("scheme", "spelled"), [("underscores", "a_b_c"), ("dots", "a_dot_b__c"), ("values", "U__a_2e_b__c")]
)
def test_escaping_schemes(registry, scheme, spelled):
    ct.Summary("a.b_c", "", ["a.b_c"], registry=registry).labels("x").observe(2)
    assert scrape(registry, escaping=scheme).value(f"{spelled}_sum", {spelled: "x"}) == 2


def test_names_that_would_escape_alike_stay_apart(registry):
    for number, name in enumerate(["a.b", "a_b", "a-b"]):
        ct.Gauge(name, "", ["x.y", "x_y", "éé"], registry=registry).labels(1, 2, 3).set(number)
    labels = {"U__x_2e_y": "1", "x_y": "2", "U___e9__e9_": "3"}
    assert [scrape(registry).value(name, labels) for name in ("U__a_2e_b", "a_b", "U__a_2d_b")] == [0, 1, 2]


def test_a_label_that_must_make_way_does_not_take_the_reserved_prefix(registry):
    ct.Enum("é", "", ["_"], states=["on"], registry=registry).labels("x").state("on")
    assert scrape(registry).value("_", {"_0": "x", "_": "on"}) == 1


def test_bounds_are_spelled_as_go_spells_them():
    spellings = (
        "1e-05 0.0001 0.25 1.0 100000.0 1e+06 1.048576e+06 1.2345675e+06 1e+15 1e+16 -2.0 +Inf".split()
    )
    assert [escaping.bound_text(float(text)) for text in spellings] == spellings


def test_openmetrics_has_units_exemplars_and_an_end(registry):
    ct.Counter("sent_total", 'A "b".', namespace="app", subsystem="net", unit="bytes", registry=registry).inc(
        2, {"id": "7"}
    )
    lines = ct.generate_latest(registry, openmetrics=True).decode().splitlines()
    assert lines[:3] == [
        "# TYPE app_net_sent_bytes counter",
        "# UNIT app_net_sent_bytes bytes",
        r"# HELP app_net_sent_bytes A \"b\".",
    ]
    assert lines[3].startswith('app_net_sent_bytes_total 2.0 # {id="7"} 2.0 1')
    assert lines[4:] == ["# EOF"]


def test_openmetrics_leaves_out_the_sums_that_it_forbids(registry):
    summary = ct.Summary("s", "", ["sign"], registry=registry)
    summary.labels("-").observe(-1), summary.labels("+").observe(1)
    ct.Histogram("below", "", buckets=[-1, 1], registry=registry).observe(5)
    undefined = ct.Histogram("undefined", "", buckets=[1], registry=registry)
    undefined.observe(math.inf), undefined.observe(-math.inf)

    def totals(seen):
        return [sample.name for family in seen for sample in family.samples if "le" not in sample.labels]

    assert len(totals(scrape(registry))) == 8
    assert totals(scrape(registry, openmetrics=True)) == ["s_count", "s_count", "s_sum"]
    assert dropped("sample", "negative_sum") == 3


def test_created_samples_are_off_until_asked_for(registry):
    ct.Counter("c", "", registry=registry), ct.Histogram("h", "", registry=registry)
    assert b"_created" not in ct.generate_latest(registry, openmetrics=True)
    ct.enable_created_metrics()
    try:
        assert [family.name for family in scrape(registry)] == ["c", "c_created", "h", "h_created"]
        assert scrape(registry, openmetrics=True).value("h_created") > 1e9
    finally:
        ct.disable_created_metrics()


def test_later_scrapes_follow_additions_and_removals(registry):
    counter = ct.Counter("c", "", ["n"], registry=registry)
    expected = {}
    for added, removed in [
        (range(1500), []),
        (range(1400, 2600), []),
        ([5, 9000], [5, 1024]),
        ([], range(2000)),
    ]:
        for number in removed:
            counter.remove(number)
            expected.pop(str(number), None)
        for number in added:
            counter.labels(number).inc(number)
            expected[str(number)] = expected.get(str(number), 0) + number
        assert {
            sample.labels["n"]: sample.value for sample in scrape(registry).samples("c_total")
        } == expected


def test_an_unknown_escaping_is_refused(registry):
    with pytest.raises(ValueError, match="allow-utf-8"):
        ct.generate_latest(registry, "utf8")


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("openmetrics", [False, True])
def test_percent_signs_and_infinities_are_written_in_small_and_large_families(registry, count, openmetrics):
    gauge = ct.Gauge("load", "In %s or %%.", ["unit"], registry=registry)
    histogram = ct.Histogram("size", "In %d.", ["unit"], buckets=[1], registry=registry)
    for number in range(count):
        gauge.labels(f"{number}%d").set(float("-inf") if number == 0 else number)
        histogram.labels(f"{number}%").observe(float("inf"))
    text = ct.generate_latest(registry, openmetrics=openmetrics).decode()
    assert "# HELP load In %s or %%.\n" in text and 'load{unit="0%d"} -Inf\n' in text
    assert 'size_sum{unit="0%"} +Inf\n' in text and 'size_count{unit="0%"} 1.0\n' in text


@pytest.mark.parametrize("openmetrics", [False, True])
def test_labels_are_sorted_with_le_among_them(registry, openmetrics):
    histogram = ct.Histogram("h", "", ["path", "handler"], buckets=[1], registry=registry)
    histogram.labels('%s\n"', "a").observe(2)
    text = ct.generate_latest(registry, openmetrics=openmetrics)
    assert b'h_bucket{handler="a",le="1.0",path="%s\\n\\""} 0.0\n' in text
    assert b'h_count{handler="a",path="%s\\n\\""} 1.0\n' in text


@pytest.mark.parametrize("openmetrics", [False, True])
def test_created_samples_follow_their_series_until_they_are_turned_off(registry, openmetrics):
    counter, summary = ct.Counter("c", "", ["a"], registry=registry), ct.Summary("s", "", registry=registry)
    summary.observe(float("inf"))
    ct.enable_created_metrics()
    try:
        for label in "xyx":
            counter.labels(label).reset()
            written = [
                sample for each in scrape(registry, openmetrics=openmetrics) for sample in each.samples
            ]
            collected = [sample for family in registry.collect() for sample in family.samples]
            assert sorted(map(repr, written)) == sorted(map(repr, collected))
            assert collected[-1].name == "s_created"
    finally:
        ct.disable_created_metrics()
    assert b"_created" not in ct.generate_latest(registry, openmetrics=openmetrics)
