import time
from datetime import date, datetime, timedelta, timezone

import pytest

from cortex_telemetry.lens import times
from cortex_telemetry.lens.errors import QueryError
from tests.support.stores import require_zone


def period(when, tz="UTC"):
    ends = times.window(when, None, tz)[0], times.window(None, when, tz)[1]
    return tuple(times.iso(end).removesuffix("+00:00").removesuffix(":00.000000") for end in ends)


@pytest.mark.parametrize(
    "day",
    [
        *("2026-03-25", "2026-3-25", "2026/03/25", "2026.03.25", "20260325", " 25/03/2026 ", "3/25/2026"),
        *(
            "25.3.2026",
            "25 March 2026",
            "Mar 25, 2026",
            "25th of march 2026",
            "25-MAR-2026",
            date(2026, 3, 25),
        ),
    ],
)
def test_a_day_lasts_from_midnight_to_midnight(day):
    assert period(day) == ("2026-03-25T00:00", "2026-03-26T00:00")


@pytest.mark.parametrize(
    "moment",
    [
        *(
            "2026-03-25 14:30",
            "2026-03-25T14:30:00Z",
            "2026-03-25t16:30:00.000+02:00",
            "2026-03-25 09:30 -0500",
        ),
        *("March 25, 2026 at 2:30pm", "2026-03-25 14:30 UTC", "1774449000", datetime(2026, 3, 25, 14, 30)),
    ],
)
def test_a_time_is_an_instant(moment):
    assert period(moment) == ("2026-03-25T14:30",) * 2


def test_months_and_years_last_too():
    assert (
        period("2026-12")
        == period("Dec 2026")
        == period("12/2026")
        == ("2026-12-01T00:00", "2027-01-01T00:00")
    )
    assert period("2026") == ("2026-01-01T00:00", "2027-01-01T00:00")


def test_a_day_follows_its_zone_through_a_change_of_clocks():
    require_zone("Europe/Paris")
    assert period("2026-03-29", "Europe/Paris") == ("2026-03-28T23:00", "2026-03-29T22:00")


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("24h", 24),
        ("7d", 168),
        ("1h30m", 1.5),
        ("2 Weeks ago", 336),
        ("last 2 days", 48),
        ("now", 0),
        (timedelta(hours=2), 2),
    ],
)
def test_a_length_counts_back_from_now(text, hours):
    earliest = time.time() - 0.001
    assert earliest <= times.window(text, None)[0] / 1e9 + hours * 3600 <= time.time() + 0.001


def test_named_days_and_months_adjoin():
    assert period("yesterday")[1] == period("today")[0] == f"{datetime.now(timezone.utc):%Y-%m-%d}T00:00"
    for unit in ("week", "month", "year"):
        assert period(f"last {unit}")[1] == period(f"this {unit}")[0] <= period("today")[0]
    assert datetime.fromisoformat(period("last week")[0]).weekday() == 0


def test_an_ambiguous_date_gets_both_readings_and_no_guess():
    with pytest.raises(QueryError, match=r"ambiguous.*2026-01-02.*2026-02-01"):
        period("01/02/2026")
    assert period("02/02/2026")[0] == "2026-02-02T00:00"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "soon",
        "7",
        "7x",
        "01/02/26",
        "March 5",
        "2026-02-30",
        "2026-13",
        "2026-03 10:00",
        "13pm",
        "9" * 500 + "d",
    ],
)
def test_what_is_no_date_gets_examples(text):
    with pytest.raises(QueryError, match="Write it like 2026-03-01"):
        period(text)


def test_a_backward_period_and_an_unknown_zone_are_refused():
    with pytest.raises(QueryError, match="Swap them"):
        times.window("2026-03-02", "2026-03-01")
    with pytest.raises(QueryError, match="Unknown time zone"):
        times.window(None, None, "Mars/Olympus")


def test_durations():
    assert [times.duration_ns(each) for each in ("250ms", "0.25", 0.25, timedelta(seconds=0.25))] == [
        250_000_000
    ] * 4
    for wrong in ("fast", "-1", "nan", "inf", "2 parsecs"):
        with pytest.raises(QueryError, match="250ms"):
            times.duration_ns(wrong)
