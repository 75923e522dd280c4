import decimal
from bisect import bisect
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortex_telemetry as ct
from cortex_telemetry.records import Tokens
from cortex_telemetry.usage.prices.rates import ALONE, shape_of
from cortex_telemetry.usage.prices.table import _MAX_REMEMBERED, PriceError, load_prices, use_file
from cortex_telemetry.usage.reading.replies import read_response
from tests.support.billing import bill, use_acme_prices
from tests.support.pricing import ACME, NOON, event, price_file, read_stream, table

MARCH = datetime(2026, 3, 1, tzinfo=timezone.utc)


def cost_of_body(body):
    return table(ACME).cost(event(read_response(body).tokens))


def billed():
    row = bill()["acme"]
    return row["cost_usd"], row["unpriced_calls"]


def test_cached_tokens_are_counted_once_in_either_style():
    """OpenAI's input holds the cache, and Anthropic's does not."""
    for usage in (
        {"prompt_tokens": 10_000, "prompt_tokens_details": {"cached_tokens": 8000}, "completion_tokens": 500},
        {"input_tokens": 2000, "cache_read_input_tokens": 8000, "output_tokens": 500},
    ):
        assert read_response({"usage": usage}).tokens.input == 10_000
        assert cost_of_body({"usage": usage}) == Decimal("0.0106")


def test_reasoning_tokens_are_counted_once_in_either_style():
    """OpenAI's output holds the reasoning, and Gemini's does not."""
    details = {"completion_tokens_details": {"reasoning_tokens": 700}}
    for body in (
        {"usage": {"prompt_tokens": 1000, "completion_tokens": 900, **details}},
        {"usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 200, "thoughtsTokenCount": 700}},
    ):
        assert read_response(body).tokens.output == 900
        assert cost_of_body(body) == Decimal("0.011")


def test_running_totals_are_not_added_up():
    """The last total stands."""
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 400, "output_tokens": 1}}}
    deltas = [{"type": "message_delta", "usage": {"output_tokens": count}} for count in (20, 45, 60)]
    tokens = read_stream([start, *deltas]).tokens
    assert tokens == Tokens(400, 60)
    assert table(ACME).cost(event(tokens)) == Decimal("0.0014")


@pytest.mark.parametrize("order", [1, -1])
def test_a_model_is_never_priced_as_a_relative(order):
    """Only a date, a version or a region comes off a name."""
    priced = table(*[ACME, {**ACME, "model": "acme-1-mini", "input": 1}][::order])
    for name in ("acme-1-mini-2026-02-10", "ACME-1-Mini", "acme-1-mini@20260210", "acme-1-mini-0210"):
        assert priced.cost(event(model=name)) == 1, name
    for name in "us.acme-1-20260210-v1:0 acme-1-002 models/acme-1 acme/acme-1 acme-1:latest".split():
        assert priced.cost(event(model=name)) == 2, name
    unknown = (
        "acme-1-ultra acme-10 acme-1-ultra-2026-02-10 acme-1-5 acme-1.5 acme-1-v2 acme-1-8192 acme-1:free"
    )
    for name in [
        *unknown.split(),
        "acme-1-preview",
        "acme-1-latest",
        "other/acme-1",
        "ft:acme-1:org::id",
        "acme",
        "a" * 10**6,
    ]:
        assert priced.cost(event(model=name, requested="acme-1")) is None, name[:30]


def test_unknown_is_not_free_and_free_is_not_unknown():
    """No price is None, and a listed price of zero is zero."""
    priced = table(ACME, {"provider": "acme", "model": "gift", "input": 0, "output": 0})
    assert priced.cost(event(Tokens(5000), model="mystery")) is None
    assert priced.cost(event(Tokens(5000), provider="other")) is None
    assert priced.cost(event(None)) is None
    assert priced.cost(event(Tokens(5000), model="gift")) == 0


def test_a_long_context_reprices_the_whole_call():
    """Cached tokens count toward the threshold, and the threshold itself is below it."""
    priced = table(ACME, {**ACME, "above_input_tokens": 200_000, "input": 4, "cache_read": 0.4, "output": 15})
    assert priced.cost(event(Tokens(250_000, 1000, cache_read=100_000))) == Decimal("0.655")
    assert priced.cost(event(Tokens(200_000))) == Decimal("0.40")


def test_cache_writes_are_priced_by_lifetime():
    """The total and its parts are not added together."""
    parts = {"ephemeral_5m_input_tokens": 10_000, "ephemeral_1h_input_tokens": 20_000}
    usage = {
        "input_tokens": 0,
        "output_tokens": 0,
        "cache_creation_input_tokens": 30_000,
        "cache_creation": parts,
    }
    assert cost_of_body({"usage": usage}) == Decimal("0.105")


def test_the_tier_in_the_reply_picks_the_row():
    """Flex is half price, and every spelling of the standard tier is the same."""
    priced = table(ACME, {**ACME, "service_tier": "Flex", "input": 1, "output": 5})
    body = {"usage": {"prompt_tokens": 10_000, "completion_tokens": 1000}}
    for tier, cost in {"flex": "0.015", "default": "0.03", "auto": "0.03", None: "0.03"}.items():
        reading = read_response({**body, "service_tier": tier})
        assert priced.cost(event(reading.tokens, tier=reading.service_tier)) == Decimal(cost)


def test_a_call_is_priced_as_of_its_own_time():
    """A new price starts at midnight UTC."""
    priced = table(ACME, {**ACME, "from": "2026-03-01", "input": 1})
    before = event(Tokens(100_000), time=MARCH - timedelta(seconds=1))
    assert priced.cost(before) == Decimal("0.20")
    assert priced.cost(before._replace(time=MARCH)) == Decimal("0.10")
    for at in (
        MARCH,
        date(2026, 3, 1),
        datetime(2026, 3, 1),
        MARCH.astimezone(timezone(timedelta(hours=-8))),
    ):
        assert priced.cost(before, at=at) == Decimal("0.10")


def test_precedence_is_tier_then_threshold_then_date():
    priced = table(
        {**ACME, "from": "2026-01-01", "input": 1},
        {**ACME, "above_input_tokens": 10, "input": 2},
        {**ACME, "service_tier": "flex", "input": 3},
    )
    assert priced.cost(event(tier="flex")) == 3
    assert priced.cost(event()) == 2
    assert priced.cost(event(Tokens(10))) == Decimal("0.00001")


def test_a_users_row_without_a_tier_fits_any_and_says_so(caplog):
    assert table(ACME).cost(event(tier="priority")) == 2
    assert "add a row with service_tier 'priority'" in caplog.text
    assert table({**ACME, "service_tier": "standard"}).cost(event(tier="priority")) is None


def test_the_users_rows_come_first_where_they_fit():
    priced = table({"provider": "OpenAI", "model": "gpt-5", "input": 7, "output": 7, "from": "2026-03-01"})
    for model in ("gpt-5", "gpt-5-2025-08-07", "gpt-5-codex"):
        assert priced.cost(event(model=model, provider="openai", time=MARCH)) == 7
        assert priced.cost(event(model=model, provider="openai")) == Decimal("1.25")


def test_a_missing_price_is_that_of_the_whole():
    tokens = Tokens(10**6, 10**6, 1000, 2000, 500, 300, input_audio=40, output_image=5)
    assert table({"provider": "acme", "model": "acme-1", "input": 2, "output": 10}).cost(event(tokens)) == 12


def test_media_and_requests_have_their_own_prices():
    row = {**ACME, "input_audio": 30, "cache_read_audio": 3, "output_image": 100}
    priced = table({**row, "per_web_search": 0.01, "per_file_search": 0.0025, "per_request": 1})
    tokens = Tokens(1000, 100, 300, input_audio=500, cache_read_audio=200, output_image=60)
    per_million = 400 * 2 + 100 * Decimal("0.2") + 300 * 30 + 200 * 3 + 40 * 10 + 60 * 100
    cost = priced.cost(event(tokens._replace(web_searches=2, file_searches=4)))
    assert cost == per_million / 10**6 + Decimal("1.03")


@pytest.mark.parametrize(
    ("count", "fee"),
    [
        ("web_searches", "per_web_search"),
        ("file_searches", "per_file_search"),
        ("tool_images", "per_tool_image"),
    ],
)
def test_a_tool_without_a_listed_fee_flags_only_its_own_call_and_bills_the_rest(count, fee):
    use_acme_prices()
    for uses in (0, 3):
        with ct.llm_call("acme", "acme-1") as call:
            call.record_usage(input=10**6, **{count: uses})
    assert billed() == (4, 1)
    price_file({**ACME, fee: 0.1})
    assert billed() == (Decimal("4.3"), 0)


def test_audio_of_unknown_price_flags_only_its_own_call_and_bills_the_rest():
    ct.configure(prices=price_file({**ACME, "input_audio": "unknown"}))
    for audio in (0, 3):
        with ct.llm_call("acme", "acme-1") as call:
            call.record_usage(input=10**6, input_audio=audio)
    assert billed() == (Decimal("3.999994"), 1)


def test_overlapping_parts_never_make_a_negative_count():
    assert table(ACME).cost(event(Tokens(2168, 0, 2161, 2161))) == 2161 * Decimal("2.7") / 10**6
    assert table(ACME).cost(event(Tokens(0, 10, reasoning=11))) == Decimal("0.0001")


def test_a_second_models_tokens_are_priced_at_its_rate():
    tokens = Tokens(3_000_000, other_models=(("big-20260101", Tokens(1_000_000)),))
    assert table(ACME, {**ACME, "model": "big", "input": 50}).cost(event(tokens)) == 54
    assert table(ACME).cost(event(tokens)) is None


def test_hours_may_run_past_midnight():
    priced = table(ACME, {**ACME, "hours": "16:30-00:30", "input": 1})
    costs = [priced.cost(event(), NOON.replace(hour=hour, minute=30)) for hour in (0, 15, 16, 23)]
    assert costs == [2, 2, 1, 1]


def test_the_applications_decimal_context_changes_nothing():
    with decimal.localcontext(decimal.Context(prec=1, traps=[decimal.Inexact, decimal.FloatOperation])):
        cost = table({**ACME, "input": "1.23456789"}).cost(event(Tokens(987_654_321, 1)))
    assert cost == Decimal("1219.32632112635269")


COUNTS = st.builds(
    lambda size, parts: Tokens(size, 30, *parts), st.integers(0, 300), st.tuples(*[st.integers(0, 9)] * 12)
)


def test_a_group_costs_what_its_calls_do():
    priced = table(
        {**ACME, "per_request": 0.5, "input_image": 9, "output_audio": "unknown", "per_count": "pages=0.1"},
        {**ACME, "above_input_tokens": 150, "input": 7},
        {**ACME, "hours": "01:00-04:00", "input": 5},
        {**ACME, "days": "sat", "input": 3},
    )
    sizes, _, clocks = priced.boundaries("acme", "acme-1")
    monday = datetime(2026, 2, 2, tzinfo=timezone.utc)
    plain = st.builds(Tokens, st.integers(100, 200), st.integers(1, 9), st.integers(0, 2))

    @settings(max_examples=25)
    @given(st.lists(st.tuples(COUNTS | plain, st.integers(0, 167)), max_size=30))
    def check(calls):
        groups = {}
        for tokens, hour in calls:
            call = event(tokens, time=monday + timedelta(hours=hour))._replace(unknown_counts=(("pages", 2),))
            assert priced.price(call).known >= 0
            if shape_of(tokens) != ALONE:
                band = bisect(sizes, tokens.input), bisect(clocks, hour * 3600)
                groups.setdefault((band, shape_of(tokens)), []).append(call)
        for group in groups.values():
            total = Tokens(*map(sum, zip(*(call.tokens[:-1] for call in group))))
            known, saved, gaps, _ = zip(*map(priced.price, group))
            assert len(set(gaps)) == 1
            assert priced.price_group(group[0], total, len(group), None)[:3] == (
                sum(known),
                sum(saved),
                gaps[0],
            )

    check()


def test_configure_swaps_the_prices_and_a_bad_file_changes_nothing():
    ct.configure(backend="none", prices=price_file(ACME))
    with pytest.raises(PriceError, match="row 1: output is missing"):
        use_file(price_file({"provider": "acme", "model": "acme-1", "input": 1}))
    assert ct.cost_of(event()) == 2
    ct.shutdown()
    assert ct.cost_of(event()) is None


def test_mistakes_in_code_say_the_fix():
    with pytest.raises(TypeError, match="from_dict"):
        ct.cost_of(event().to_dict())
    with pytest.raises(TypeError, match="at=datetime"):
        ct.cost_of(event(), at="2026-03-01")


def test_endless_model_names_do_not_grow_the_table():
    priced = load_prices()
    for number in range(_MAX_REMEMBERED + 10):
        priced.cost(event(model=f"m{number}"))
    assert len(priced._choices) <= _MAX_REMEMBERED
