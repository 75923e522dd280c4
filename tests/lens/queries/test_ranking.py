import random
from collections import Counter

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.errors import QueryError
from cortex_telemetry.lens.queries import ranking
from tests.support.stores import TIERS, call, command, price_file, random_call, span, store, trace_id


@pytest.mark.parametrize("chosen", [{}, {"tenant_id": "a"}, {"where": "plan=pro"}], ids=str)
def test_the_order_by_cost_is_that_of_each_call_priced_alone(monkeypatch, chosen):
    monkeypatch.setattr(ranking, "_FEW", 20)
    choices = random.Random(4)
    calls = [random_call(choices)._replace(trace_id=trace_id(choices.randrange(150))) for _ in range(400)]
    lens = ct.Lens(store([span(1, trace=n) for n in range(160)], calls), prices=price_file(*TIERS))
    sums = Counter()
    for event, spend, _ in lens.calls():
        sums[event.trace_id] += spend.cost_usd
    seen = []
    while page := lens.traces(25, seen[-1].cursor if seen else None, "cost", **chosen):
        seen += page
    expected = {each.trace_id for each in lens.traces(None, **chosen)}
    assert sorted(each.trace_id for each in seen) == sorted(expected)
    for each in seen:
        assert ranking.place_of(each.cursor)[0] == pytest.approx(float(sums[each.trace_id]) * 1e9, abs=1)
    places = [ranking.place_of(each.cursor) for each in seen]
    assert places == sorted(places, reverse=True)


@pytest.mark.parametrize("order", ranking.ORDERS)
def test_a_rare_match_is_found_among_old_traces(monkeypatch, order):
    monkeypatch.setattr(ranking, "_FEW", 5)
    notes = {1: "100%_off!", 2: "100 off", 3: "ÉCOLE", 4: 7, 7: "-2.5", 8: {"note": 9}}
    spans = [
        span(1, trace=n, ms=(n, n + 1), attributes={"note": notes.get(n, "usual")}) for n in range(1, 60)
    ]
    lens = ct.Lens(store(spans, [call(trace=5, context={"attributes": {"note": "only billed"}})]))
    for chosen, numbers in [
        ({"search": "0%_OFF!"}, [1]),
        ({"search": "100_off"}, []),
        ({"search": "école"}, [3]),
        ({"search": "00060"}, [6]),
        ({"search": "x" * 60_000}, []),
        ({"where": "note>=7"}, [4]),
        ({"where": "note<0"}, [7]),
        ({"where": "note=only billed"}, [5]),
        ({"where": ["note=100 off", "plan!=pro"], "search": "span-1"}, [2]),
    ]:
        assert [each.trace_id for each in lens.traces(order=order, **chosen)] == [*map(trace_id, numbers)]


def test_an_attribute_is_compared_though_an_earlier_one_holds_the_same_key():
    lens = ct.Lens(store([span(1, attributes={"limits": [{"seats": 1}, "x", {}], "seats": 20})]))
    assert [len(lens.traces(where=where)) for where in ("seats>10", "seats<10")] == [1, 0]


def test_versions_are_ordered_part_by_part():
    versions = ["0.12", "1.2", "1.9", "1.9.1", "1.9.10", "1.10", "1.10.0", "2", "10.0"]
    for number, version in enumerate(versions):
        calls = [call(trace=number, context={"attributes": {"release": f"v{version}"}})]
        store([span(1, trace=number)], calls, resource_attributes={"service.version": version})
    lens = ct.Lens("lens.db")
    for place, version in enumerate(versions):
        for where in f"service.version>={version}", f"release>=v{version}":
            assert {key[0] for key, _ in lens.cost("service.version", where=where).rows} == {
                *versions[place:]
            }
        assert len(lens.traces(where=f"service.version<{version}")) == place


def test_a_bill_is_filtered_by_token_counts_and_a_value_may_start_with_an_equals_sign():
    calls = [call(size, context={"tenant_id": name}) for size, name in [(900, "a"), (6000, "b"), (1, "=a")]]
    lens = ct.Lens(store(calls=calls))
    filters = "tokens_in>=5000", "tenant_id==a", "tenant_id<>a"
    assert [lens.cost(where=each).total.tokens_in for each in filters] == [6000, 1, 6001]


def test_stats_refuses_a_filter_on_an_attribute_that_no_span_has():
    with pytest.raises(QueryError, match="tenant_id"):
        ct.Lens(store([span(1, attributes={"tenant_id": "a"})])).stats(where="tenat_id=a")


def test_no_tenant_passes_for_another_or_for_the_total_in_the_terminal(capsys):
    tenants = ["(none)", "", " a", "a", '" a"', "total"]
    store(calls=[call(), *(call(context={"tenant_id": each}) for each in tenants)])
    table = command(capsys, "cost", "--by", "tenant_id").split("\n\n")[0].splitlines()
    assert len({line[:10].strip() for line in table[1:]}) == len(tenants) + 2
