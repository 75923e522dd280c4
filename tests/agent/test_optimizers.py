import math
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

import cortex_telemetry as ct
from tests.support.billing import acme_call

OBJECTIVES = ("accuracy", "brevity", "latency")
scores = st.dictionaries(st.sampled_from(OBJECTIVES), st.sampled_from([0, 1, 2, 3, math.nan]), min_size=1)


def brute_force(candidates):
    def point(scored):
        turned = [scored.get(name, math.nan) * (-1 if name == "latency" else 1) for name in OBJECTIVES]
        return [-math.inf if math.isnan(score) else score for score in turned]

    points = {name: point(scored) for name, scored in candidates}  # The latest scores count.
    return {
        name
        for name, own in points.items()
        if max(own) > -math.inf
        and not any(other != own and all(a >= b for a, b in zip(other, own)) for other in points.values())
    }


@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from("abcdefgh"), scores), max_size=20))
def test_the_front_matches_brute_force_after_every_candidate(candidates):
    with ct.optimizer_run("property", minimize=["latency"]) as run, run.round() as this_round:
        for count, (name, scored) in enumerate(candidates, 1):
            this_round.candidate(name, scores=scored)
            assert set(run.pareto_front) == brute_force(candidates[:count])


def test_a_run_shows_its_convergence_its_choice_and_its_cost(seen):
    rounds = [{"a": (0.5, 100), "b": (0.7, 300)}, {"c": (0.8, 200)}, {"d": (0.1, 900)}, {"e": (0.8, 200)}]
    with ct.optimizer_run("tuner", minimize="latency") as run:
        for candidates in rounds:
            with run.round() as this_round:
                for name, (accuracy, latency) in candidates.items():
                    acme_call()
                    this_round.candidate(name, scores={"accuracy": accuracy, "latency": latency})
        run.select("c", artifact="prompts/v7.json")

    ended = [span.attributes for span in seen.spans if span.name == "optimizer_round"]
    assert [(each["round"], each["pareto_front_size"], each["stagnant_rounds"]) for each in ended] == [
        (1, 2, 0),
        (2, 2, 0),
        (3, 2, 1),
        (4, 3, 2),
    ]
    assert ended[1]["best"] == {"accuracy": 0.8, "latency": 100}
    whole = seen.span("optimizer_run").attributes
    assert (whole["selected"], whole["artifact"], whole["rounds"]) == ("c", "prompts/v7.json", 4)
    assert (whole["pareto_front"], whole["cost_usd"]) == (["a", "c", "e"], 0.015)
    assert seen.metric("optimizer_pareto_front_size", optimizer="tuner") == 3
    assert seen.metric("optimizer_stagnant_rounds", optimizer="tuner") == 2
    assert seen.metric("optimizer_best_score", optimizer="tuner", objective="latency") == 100


def test_candidates_from_many_threads_all_land_in_their_round(seen):
    with ct.optimizer_run("parallel") as run, run.round() as this_round, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: this_round.candidate(n, scores={"x": n, "y": -n}), range(200)))
    assert len(run.pareto_front) == 200
    assert [span.parent_id for span in seen.spans[:-2]] == [this_round.span_id] * 200


def test_scores_that_are_no_numbers_never_raise(seen):
    with ct.optimizer_run("sloppy") as run, run.round() as this_round:
        this_round.candidate("a", scores=None)
        this_round.candidate("b", scores={"accuracy": None, "brevity": "short"})
    assert run.pareto_front == [] and seen.metric("optimizer_candidates_total") == 2
