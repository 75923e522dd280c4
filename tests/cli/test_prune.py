import random
from pathlib import Path

import pytest

import cortex_telemetry as ct
from tests.support.stores import call, command, command_json, days_ago, span, store


@pytest.fixture
def left():
    """Makes a store with an old trace and a recent one, and tells how many spans and calls it has."""
    ages = {1: days_ago(40), 2: days_ago(1)}
    store(
        [span(1, trace=n, at=at) for n, at in ages.items()], [call(trace=n, at=at) for n, at in ages.items()]
    )
    return lambda: (ct.Lens().count("spans"), ct.Lens().count("usage"))


@pytest.mark.parametrize(
    "options",
    [
        *("", "--usage", "--usage --vacuum", "--older-than 3650", "--older-than 3M", "--before 01/02/2026"),
        *("--where tenant!=acme", "--where tenant!=acme --usage", "--where name!=span-1 --usage"),
    ],
)
def test_without_a_clear_request_nothing_is_deleted(left, capsys, options):
    command(capsys, "prune", *options.split(), code=2)
    assert left() == (2, 2)


def test_the_ledger_goes_only_on_request(left, capsys):
    assert "would delete 1 trace" in command(capsys, "prune", "--older-than", "30d", "--dry-run")
    command(capsys, "prune", "--vacuum")
    command(capsys, "prune", "--tenant-id", "nobody", "--usage")
    assert left() == (2, 2)
    assert "The ledger stays" in command(capsys, "prune", "--older-than", "30d")
    assert left() == (1, 2)
    pruned = command_json(capsys, "prune", "--before", "30d", "--usage", "--vacuum")
    assert (pruned, left()) == ({"traces": 0, "spans": 0, "calls": 1, "dry_run": False}, (1, 1))


def test_a_filter_spares_the_others_in_any_form():
    store([span(1, trace=n, attributes={"plan": plan}) for n, plan in enumerate(["free", "pro", "team"], 1)])
    assert ct.Lens().prune(where=iter(["plan=free"])).traces == 1
    assert ct.Lens().prune(where="plan!=pro").traces == 1
    assert ct.Lens().prune(where="attributes.keep!=true").traces == 1


def test_no_copy_of_an_erased_id_stays_in_the_file():
    users, choices = [f"user-{number:02}-of-many" for number in range(30)], random.Random(1)
    store(calls=[call(context={"user_id": choices.choice(users)}) for _ in range(5000)])
    for user in users[::2]:
        ct.Lens().prune(where={"user_id": user}, anonymize=True)
        assert not Path("lens.db").read_bytes().count(user.encode())
