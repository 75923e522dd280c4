import asyncio
import enum
import functools
import inspect
import math
import sys
import time
from decimal import Decimal
from fractions import Fraction

import pytest

import cortex_telemetry as ct
from cortex_telemetry.metrics.names import MAX_VALUE_LENGTH
from tests.support import subjects
from tests.support.metrics import failures, scrape
from tests.support.recording import dropped

WRITES = [
    (ct.Counter, "inc", "m_total"),
    (ct.Gauge, "inc", "m"),
    (ct.Gauge, "set", "m"),
    (ct.Histogram, "observe", "m_sum"),
    (ct.Summary, "observe", "m_sum"),
]


@pytest.mark.parametrize(("kind", "method", "sample"), WRITES)
@pytest.mark.parametrize("value", [3, 2.5, True, Decimal("0.25"), Fraction(1, 8), "7.5", math.inf])
def test_any_number_is_recorded_as_a_float(registry, kind, method, sample, value):
    getattr(kind("m", "", registry=registry), method)(value)
    recorded = registry.get_sample_value(sample)
    assert (type(recorded), recorded) == (float, float(value))


@pytest.mark.parametrize(("kind", "method", "sample"), WRITES)
def test_numpy_scalars_are_recorded(registry, kind, method, sample):
    numpy = subjects.package("numpy")
    for number, value in enumerate([numpy.float32(1.5), numpy.int8(100), numpy.float64(0.1)]):
        getattr(kind("m", "", ["n"], registry=registry).labels(number), method)(value)
        assert scrape(registry).value(sample, n=str(number)) == float(value)


@pytest.mark.parametrize(("kind", "method", "sample"), WRITES)
@pytest.mark.parametrize(
    ("value", "error"), [(None, TypeError), ("many", ValueError), (10**400, OverflowError)]
)
def test_what_is_no_number_raises_and_spoils_nothing(registry, kind, method, sample, value, error):
    write = getattr(kind("m", "", registry=registry), method)
    write(2)
    with pytest.raises(error, match=r"'m' cannot record.*Pass a number"):
        write(value)
    assert scrape(registry).value(sample) == 2


def test_a_counter_refuses_to_fall(registry):
    with pytest.raises(ValueError, match="Use a Gauge"):
        ct.Counter("m", "", registry=registry).inc(-1)
    assert registry.get_sample_value("m_total") == 0


def test_nan_is_ignored_and_counted(registry):
    """NaN reaches no count or sum. A gauge holds it."""
    for kind in (ct.Histogram, ct.Summary):
        metric = kind(kind.__name__, "", registry=registry)
        for value in (1, math.nan, 2):
            metric.observe(value)
    counter = ct.Counter("c", "", registry=registry)
    counter.inc(4)
    counter.inc(Decimal("nan"))
    ct.Gauge("g", "", registry=registry).set(math.nan)
    seen = scrape(registry)
    assert [
        seen.value(f"{name}_{part}") for name in ("Histogram", "Summary") for part in ("count", "sum")
    ] == [2, 3] * 2
    assert (seen.value("Histogram_bucket", le="+Inf"), seen.value("c_total")) == (2, 4)
    assert math.isnan(seen.value("g"))
    assert dropped("observation", "nan") == 3


@pytest.mark.parametrize("count", [1, 2, 3, 14, 200])
def test_bounds_are_inclusive_however_many(registry, count):
    histogram = ct.Histogram("h", "", buckets=range(count), registry=registry)
    values = [half / 2 for half in range(-2, 2 * count + 2)] * 3
    for value in values:
        histogram.observe(value)
    counts = [sample.value for sample in scrape(registry).samples("h_bucket")]
    assert counts == [sum(value <= bound for value in values) for bound in (*range(count), math.inf)]


class Method(str, enum.Enum):
    GET = "get"


class Unprintable:
    def __str__(self):
        raise KeyError("no")


def test_label_values_are_filed_by_their_text(registry):
    counter = ct.Counter("c", "", ["a"], registry=registry)
    for value in [1, 1.0, True, "1", "get", Method.GET, None, [1], Unprintable(), "\ud83c", "\udc00"] * 2:
        counter.labels(value).inc()
        counter.labels(a=value).inc()
    totals = {sample.labels["a"]: sample.value for sample in scrape(registry).samples("c_total")}
    once = ["1.0", "True", "get", "Method.GET", "None", "[1]", "<unprintable Unprintable>"]
    assert totals == {"1": 8, "\ufffd": 8, **dict.fromkeys(once, 4)}


def test_any_label_name_can_be_a_keyword(registry):
    names = ["self", "v0", "named", "class", "a.b"]
    counter = ct.Counter("c", "", names, registry=registry)
    for _ in range(2):
        assert counter.labels(**{name: name for name in reversed(names)}) is counter.labels(*names)


def test_long_label_values_are_cut_and_stay_apart(registry):
    gauge = ct.Gauge("g", "", ["a"], registry=registry)
    for number in (1, 2, 1):
        gauge.labels("x" * 100_000 + str(number)).inc()
    samples = scrape(registry).samples("g")
    assert [(len(sample.labels["a"]), sample.value) for sample in samples] == [
        (MAX_VALUE_LENGTH, 2),
        (MAX_VALUE_LENGTH, 1),
    ]
    assert dropped("label", "too_long") == 3
    gauge.remove("x" * 100_000 + "1")
    assert len(scrape(registry).samples("g")) == 1


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    ("values", "named"),
    [
        ((), {}),
        ("a", {}),
        ("abc", {}),
        ("", {"x": 1}),
        ("", {"x": 1, "z": 2}),
        ("a", {"y": 1}),
        ("ab", {"x": 1, "y": 2}),
    ],
)
def test_wrong_labels_name_the_metric_and_the_call(registry, warm, values, named):
    counter = ct.Counter("jobs", "", ["x", "y"], registry=registry)
    if warm:
        counter.labels("a", "b")
    with pytest.raises(ValueError, match=r"'jobs' needs labels \['x', 'y'\].*labels\(x=..., y=...\)"):
        counter.labels(*values, **named)
    assert len(scrape(registry).samples("jobs_total")) == warm


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ct.Counter("", "", registry=None), "not empty"),
        (lambda: ct.Counter("\ud83c", "", registry=None), "valid text"),
        (lambda: ct.Counter("c", "", "method", registry=None), r"Pass \['method'\]"),
        (lambda: ct.Counter("c", "", ["a", "a"], registry=None), "twice"),
        (lambda: ct.Counter("c", "", ["__a"], registry=None), "reserved"),
        (lambda: ct.Counter("c", "", max_series=0, registry=None), "max_series"),
        (lambda: ct.Counter("c", "", ["a"], registry=None).inc(), r"Call .labels\(a=...\) first"),
        (lambda: ct.Gauge("g", "", ["a"], registry=None).set(1), "missing label values"),
        (lambda: ct.Counter("c", "", registry=None).labels("a"), "has no labels"),
        (lambda: ct.Counter("c", "", ["a"], registry=None).labels(1).labels(2), "labels already"),
        (lambda: ct.Counter("c", "", ["a"], registry=None).remove_by_labels({"b": 1}), r"Use \['a'\]"),
        (lambda: ct.Counter("c", "", registry=None).inc(exemplar={"a": "x" * 128}), "129 characters"),
        (lambda: ct.Gauge("g", "", multiprocess_mode="mean", registry=None), "livesum"),
        (lambda: ct.Histogram("h", "", ["le"], registry=None), "reserved"),
        (lambda: ct.Histogram("h", "", buckets=[2, 1], registry=None), "increasing"),
        (lambda: ct.Histogram("h", "", buckets=[math.nan], registry=None), "finite"),
        (lambda: ct.Histogram("h", "", buckets=[math.inf], registry=None), "at least one"),
        (lambda: ct.Summary("s", "", ["quantile"], registry=None), "reserved"),
        (lambda: ct.Info("i", "", unit="bytes", registry=None), "unit"),
        (lambda: ct.Info("i", "", registry=None).info({"a": None}), "got None"),
        (lambda: ct.Info("i", "", ["a"], registry=None).labels(1).info({"a": "2"}), "reserved"),
        (lambda: ct.Enum("e", "", states=["a", "a"], registry=None), "distinct"),
        (lambda: ct.Enum("e", "", ["e"], states=["a"], registry=None), "reserved"),
        (lambda: ct.Enum("e", "", states=["a"], registry=None).state("b"), r"one of \['a'\]"),
        (lambda: ct.linear_buckets(0, 0, 3), "width > 0"),
        (lambda: ct.exponential_buckets(1, 1, 3), "factor > 1"),
    ],
)
def test_mistakes_raise_with_their_fix(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_bucket_helpers_give_round_bounds():
    assert ct.linear_buckets(-0.3, 0.1, 7) == [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]
    assert ct.exponential_buckets(0.001, 10, 4) == [0.001, 0.01, 0.1, 1]
    assert ct.exponential_buckets(1, 2, 60)[-1] == 2**59


def test_removal_by_some_labels(registry):
    """Three series go and three stay."""
    gauge = ct.Gauge("g", "", ["tenant", "model"], registry=registry)
    for tenant in "ab":
        for model in range(3):
            gauge.labels(tenant, model).set(model)
    scrape(registry)
    for labels in ({"tenant": "a"}, {"tenant": "c"}, {"tenant": "b", "model": 9}, {}):
        gauge.remove_by_labels(labels)
    left = [(*sample.labels.values(), sample.value) for sample in scrape(registry).samples("g")]
    assert left == [("0", "b", 0), ("1", "b", 1), ("2", "b", 2)]


def test_series_past_the_limit_add_into_one(registry, caplog):
    """100 series and the overflow, an exact sum, flat memory and one warning."""
    counter = ct.Counter("c", "", ["provider", "model"], registry=registry, max_series=100)
    for number in range(5000):
        counter.labels("acme", f"model-{number}").inc()
    seen = scrape(registry)
    assert len(seen.samples("c_total")) == len(counter._series) == 101
    assert seen.value("c_total", provider="__overflow__", model="__overflow__") == 4900
    assert sum(sample.value for sample in seen.samples("c_total")) == 5000
    assert dropped("series", "limit") == 4900
    assert [("max_series" in record.message) for record in caplog.records] == [True]


def test_a_gauge_drops_series_past_the_limit_until_there_is_room(registry):
    gauge = ct.Gauge("g", "", ["a"], registry=registry, max_series=2)
    for number in range(4):
        gauge.labels(number).set(number)
    gauge.remove(0)
    gauge.labels(9).set(9)
    assert [sample.value for sample in scrape(registry).samples("g")] == [1, 9]
    assert dropped("series", "limit") == 2


def test_buffers_stay_short_without_a_scrape(registry):
    counter, gauge = ct.Counter("c", "", registry=registry), ct.Gauge("g", "", registry=registry)
    histogram, summary = ct.Histogram("h", "", registry=registry), ct.Summary("s", "", registry=registry)
    for value in range(5000):
        counter.inc(value), gauge.dec(value), histogram.observe(value), summary.observe(value)
    assert max(len(each._cells) for each in (counter, gauge, histogram, summary)) <= 256
    assert scrape(registry).value("g") == -sum(range(5000))


def test_timers_cover_all_the_work_of_any_function(registry):
    """A coroutine is timed until it returns, and a generator until it finishes."""
    histogram = ct.Histogram("h", "", ["kind"], registry=registry)

    @histogram.labels("coroutine").time()
    async def wait(seconds):
        await asyncio.sleep(seconds)

    @histogram.labels("generator").time()
    def produce():
        yield 1
        time.sleep(0.02)

    @histogram.labels("async generator").time()
    async def stream():
        yield 1
        await asyncio.sleep(0.02)

    async def main():
        await wait(0.2)
        return [item async for item in stream()]

    assert inspect.iscoroutinefunction(wait) and list(inspect.signature(wait).parameters) == ["seconds"]
    assert asyncio.run(main()) == list(produce()) == [1]
    seen = scrape(registry)
    for kind, least in {"coroutine": 0.2, "generator": 0.02, "async generator": 0.02}.items():
        assert seen.value("h_count", kind=kind) == 1 and seen.value("h_sum", kind=kind) >= least - 0.001


def test_a_timer_can_learn_its_labels_late(registry):
    with ct.Gauge("g", "", ["status"], registry=registry).time() as timer:
        timer.labels(status="ok")
    assert scrape(registry).value("g", status="ok") == timer.duration > 0


def test_progress_and_exceptions_follow_coroutines(registry):
    busy, failed = ct.Gauge("busy", "", registry=registry), ct.Counter("failed", "", registry=registry)

    @busy.track_inprogress()
    @failed.count_exceptions(KeyError)
    async def work(error):
        await asyncio.sleep(0)
        seen.append(registry.get_sample_value("busy"))
        raise error

    async def main():
        await asyncio.gather(work(KeyError()), work(OSError()), return_exceptions=True)

    seen = []
    asyncio.run(main())
    assert (seen, registry.get_sample_value("busy"), registry.get_sample_value("failed_total")) == (
        [2, 1],
        0,
        1,
    )


def test_a_failing_gauge_function_costs_only_its_series(registry):
    gauge = ct.Gauge("g", "", ["a"], registry=registry)
    gauge.labels("bad").set_function(lambda: 1 / 0)
    gauge.labels("good").set_function(lambda: 4)
    gauge.labels("good").set(1)
    gauge.labels("plain").set(2)
    assert [(sample.labels["a"], sample.value) for sample in scrape(registry).samples("g")] == [
        ("good", 4),
        ("plain", 2),
    ]
    assert failures("collector", "gauge_function") == 1


def test_an_observation_in_a_recorded_span_carries_its_trace(registry, recorder):
    histogram = ct.Histogram("h", "", buckets=[1, 2, 3], registry=registry)
    histogram.observe(0.5)
    with ct.span("kept") as span:
        histogram.observe(1.5)
    ct.configure(backend=recorder, sample_ratio=0)
    with ct.span("skipped"):
        histogram.observe(2.5)
    exemplars = [sample.exemplar for sample in scrape(registry, openmetrics=True).samples("h_bucket")]
    assert [each and each[:2] for each in exemplars] == [None, ({"trace_id": span.trace_id}, 1.5), None, None]
    assert exemplars[1].timestamp == pytest.approx(time.time(), abs=60)


def test_a_subclass_can_override_and_be_declared_twice(registry):
    class Doubling(ct.Counter):
        def __init__(self, name):
            super().__init__(f"app_{name}", "", registry=registry)

        def inc(self, amount=1):
            super().inc(2 * amount)

    Doubling("jobs").inc()
    Doubling("jobs").inc(2)
    assert scrape(registry).value("app_jobs_total") == 6


def test_a_subclass_may_give_its_arguments_another_meaning(registry):
    class Prefixed(ct.Counter):
        def __init__(self, number, name):
            super().__init__(f"{name}{number}", "", registry=registry)

    Prefixed(1, name="c").inc()
    assert registry.get_sample_value("c1_total") == 1


@pytest.mark.parametrize(
    "forget", [lambda each: each.clear(), lambda each: each.remove_by_labels({"a": "x"})], ids=["all", "some"]
)
def test_forgotten_series_make_room_for_as_many_new_ones(registry, forget):
    counter = ct.Counter("c", "", ["a", "b"], registry=registry, max_series=2)
    counter.labels("x", 1), counter.labels("x", 2)
    forget(counter)
    for number in range(3):
        counter.labels("y", number).inc()
    assert [each.labels["b"] for each in counter.collect()[0].samples] == ["0", "1", "__overflow__"]


@pytest.mark.parametrize("forget", ["remove", "remove_by_labels", "clear"])
def test_a_series_in_frequent_use_starts_afresh_once_it_is_forgotten(registry, forget):
    counter = ct.Counter("jobs", "Jobs.", ["queue", "kind"], registry=registry)
    counter.labels("a", "b").inc()
    labels = counter.labels
    for _ in range(3):
        labels("a", "b").inc()
    getattr(counter, forget)(
        *{"remove": ["a", "b"], "remove_by_labels": [{"queue": "a"}], "clear": []}[forget]
    )
    for _ in range(3):
        labels("a", "b").inc()
    assert registry.get_sample_value("jobs_total", {"queue": "a", "kind": "b"}) == 3


def test_series_stay_apart_while_their_first_label_takes_ever_more_values(registry):
    counter = ct.Counter("jobs", "Jobs.", ["user", "kind"], registry=registry)
    for _ in range(4):
        for user in range(100):
            counter.labels(user, "b").inc(user)
            counter.labels(kind="c", user=user).inc()
    values = {(each.labels["user"], each.labels["kind"]): each.value for each in counter.collect()[0].samples}
    assert values == {
        (str(user), kind): 4 * user if kind == "b" else 4 for user in range(100) for kind in "bc"
    }


@pytest.mark.skipif(sys.implementation.name != "cpython", reason="counts CPython's blocks of memory")
def test_using_a_series_again_takes_no_memory_for_each_of_its_labels(registry):
    counter = ct.Counter("jobs", "Jobs.", list("abcdefgh"), registry=registry)

    def use_all():
        for user in range(2000):
            counter.labels(user, *"bcdefgh").inc()
        return sys.getallocatedblocks()

    before = use_all()
    assert use_all() - before < 2000


def test_a_wrapper_around_labels_stays_in_place(registry):
    counter = ct.Counter("jobs", "Jobs.", ["stage", "kind"], registry=registry)
    counter.labels = functools.partial(counter.labels, "live")
    for _ in range(3):
        counter.labels("mail").inc()
    assert registry.get_sample_value("jobs_total", {"stage": "live", "kind": "mail"}) == 3
