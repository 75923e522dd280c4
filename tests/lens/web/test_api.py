"""The figures that the browser is given."""

import math
import random
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.web import api
from tests.support.browsing import HOUR_MS, START_NS, Story, sample_story, trace_id


def ask(lens, endpoint, **query):
    return api.ENDPOINTS[endpoint](lens, query)


@pytest.mark.parametrize(
    "period",
    [
        {},
        {"since": "2026-03-02 09:00", "until": "2026-03-02 13:01"},
        {"since": "2026-03-01", "until": "2026-03-09"},
        {"until": "2026"},
        {"since": "2026-01-01"},
        {"since": "1000", "until": "9000"},
    ],
)
def test_the_buckets_add_up_to_the_totals_in_any_period(sample, period):
    spend, activity = ask(sample, "spend", **period), ask(sample, "activity", **period)
    assert sum(Decimal(each["cost_usd"]) for each in spend["buckets"]) == Decimal("0.202")
    assert spend["total"]["cost_usd"] == "0.202"
    assert sum(each["traces"] for each in activity["buckets"]) == activity["total"]["traces"] == 5
    for figures, name in (spend, "calls"), (activity, "traces"):
        assert len(figures["buckets"]) <= 73
        first = next(each for each in figures["buckets"] if each[name])
        assert 0 <= START_NS // 10**6 - first["start_ms"] < figures["step_ms"]


@pytest.mark.parametrize(
    "period", [{"since": "2200"}, {"until": "1700"}, {"since": "9000"}, {"until": "1000"}]
)
def test_a_period_with_nothing_in_it_has_empty_buckets(sample, period):
    assert {each["calls"] for each in ask(sample, "spend", **period)["buckets"]} == {0}
    assert ask(sample, "activity", **period)["total"] == {"traces": 0, "failed": 0, "spans": 0}
    assert ask(sample, "tools", **period)["rows"] == []


def test_percentiles_are_of_all_traces_and_right_to_three_digits(tmp_path):
    story, chance = Story(), random.Random(7)
    lengths = [chance.lognormvariate(6, 2) for _ in range(777)]
    for number, length in enumerate(lengths, 1):
        story.span("job", number, chance.random() * 30 * HOUR_MS, length)
    total = ask(story.store(tmp_path), "activity")["total"]
    for percentile in 50, 95, 99:
        exact = sorted(lengths)[math.ceil(777 * percentile / 100) - 1]
        assert total[f"p{percentile}_ms"] == pytest.approx(float(f"{exact:.3g}"))


def test_two_stores_with_the_same_records_count_them_once(sample, tmp_path):
    both = ct.Lens(*sample.paths, *sample_story().store(tmp_path).paths, prices=sample.prices)
    for endpoint in "spend", "activity", "tools", "optimizers", "traces":
        assert ask(both, endpoint) == ask(sample, endpoint)


def test_rows_past_the_limit_stay_in_the_total_and_the_csv(tmp_path):
    story = Story()
    for number in range(1, 503):
        story.call(story.span("job", number, 0, 1, {"tenant_id": f"t{number}"}), 0, 1, (1000, 0))
    lens = story.store(tmp_path)
    bill = ask(lens, "cost", by="tenant_id")
    assert (len(bill["rows"]), bill["groups"], bill["total"]["cost_usd"]) == (500, 502, "1.004")
    assert len("".join(ask(lens, "cost.csv", by="tenant_id")).splitlines()) == 503


def test_times_inside_a_trace_keep_their_nanoseconds(tmp_path):
    story = Story()
    story.span("child", story.span("root", 1, 0, 1), 0.000003, 0.000002)
    child = ask(story.store(tmp_path), "trace")["spans"][1]
    assert (child["offset_ms"], child["duration_ms"]) == (0.000003, 0.000002)


def test_spans_that_lack_one_parent_share_one_gap(tmp_path):
    story = Story()
    story.span("a", 1, 0, 10, parent_id="a" * 16)
    story.span("b", 1, 5, 10, parent_id="a" * 16)
    story.span("c", 1, 20, 10, parent_id="b" * 16)
    story.span("continued", 1, 30, 10, parent_id="c" * 16, flags=0x301)
    rows = ask(story.store(tmp_path), "trace")["spans"]
    assert [(row["name"], row["depth"], row["duration_ms"]) for row in rows] == [
        ("missing parent", 0, 15),
        ("a", 1, 10),
        ("b", 1, 10),
        ("missing parent", 0, 10),
        ("c", 1, 10),
        ("continued", 0, 10),
    ]


def test_a_real_optimizer_run_reads_back_without_the_run_inside_it():
    ct.configure()
    with ct.optimizer_run("outer", minimize=["cost"]) as run:
        with run.round() as first:
            first.candidate("a", scores={"accuracy": 0.9, "cost": 1})
            with ct.optimizer_run("inner") as inner, inner.round() as inner_round:
                inner_round.candidate("x", scores={"speed": 1})
            first.candidate("b", scores={"accuracy": 0.5, "cost": math.nan})
        with run.round() as second:
            second.candidate("a", scores={"accuracy": 0.7, "cost": 2})
        run.select("a")
    assert ct.flush()
    lens = ct.Lens()
    listed = {each["optimizer"]: each for each in ask(lens, "optimizers")["runs"]}
    shown = ask(lens, "optimizer", trace="last", span=listed["outer"]["span_id"])
    assert set(listed) == {"outer", "inner"}
    assert shown["objectives"] == [
        {"name": "accuracy", "minimize": False},
        {"name": "cost", "minimize": True},
    ]
    assert [each["best"] for each in shown["rounds"]] == [[0.9, 1], [0.9, 1]]
    assert [
        (each["id"], each["round"], each["scores"], each["on_front"]) for each in shown["candidates"]
    ] == [
        ("b", 1, [0.5, None], False),
        ("a", 2, [0.7, 2], True),
    ]


def test_foreign_spans_with_an_optimizers_names_do_no_harm(tmp_path):
    story = Story()
    run = story.span("optimizer_run", 1, 0, 9, {"minimize": 3, "pareto_front": "all", "optimizer": ["x"]})
    this_round = story.span("optimizer_round", run, 0, 9, {"round": "first", "best": [1]})
    story.span("optimizer_candidate", this_round, 0, 1, {"scores": {"accuracy": "high"}})
    shown = ask(story.store(tmp_path), "optimizer", trace=trace_id(1))
    assert shown["rounds"] == [{"round": 1, "front_size": None, "best": [None]}]
    assert shown["candidates"][0]["scores"] == [None]
