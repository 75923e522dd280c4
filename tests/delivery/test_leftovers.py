"""What dead processes leave in a spool, when the settings change or the ledger is pruned meanwhile."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.delivery.spool import writer
from cortex_telemetry.lens.db.postgres import destination
from tests.support import postgres
from tests.support.processes import run_script
from tests.support.recording import Recorder, dropped

KEY = "sk-proj-" + "A1b2C3d4" * 5
KILLED = """
import os, sys
import cortex_telemetry as ct

ct.configure(batch_delay=60, spool_dir=sys.argv[1] or True)
for user in "forgotten-user", "forgotten-user", "other":
    with ct.usage_context(user_id=user), ct.llm_call(provider="openai", model="gpt-4o") as call:
        call.record_usage(input=1000, output=100)
        ct.record_score("helpful", 1)
os._exit(0)
"""


class Down(Recorder):
    def write_usage(self, events):
        raise ct.RetryLater("down")


def call(**fields):
    with ct.usage_context(**fields), ct.llm_call(provider="openai", model="gpt-4o") as made:
        made.record_usage(input=1000, output=100)


def calls_by_user(db="lens.db"):
    return {user: spend.calls for (user,), spend in ct.Lens(db).cost(by="user_id").rows}


def spool_files():
    return list(Path().rglob("*.spool"))


@pytest.mark.parametrize(("before", "after"), [("a", True), ("", "b"), ("a", "b")])
def test_a_spool_in_any_folder_is_in_reports_at_once_and_reaches_the_store(tmp_path, before, after):
    run_script(KILLED, before, cwd=tmp_path)
    assert not os.path.exists("lens.db") and calls_by_user() == {"forgotten-user": 2, "other": 1}
    ct.configure(spool_dir=after)
    assert ct.shutdown()
    assert (ct.Lens().count("usage"), ct.Lens().count("scores"), spool_files()) == (3, 3, [])


def test_a_copy_of_the_stores_folder_leaves_the_originals_spool_alone(tmp_path):
    os.mkdir("app")
    run_script(KILLED, tmp_path / "spool", cwd=tmp_path / "app")
    shutil.copytree("app", "copy")
    ct.configure(lens_path="copy/lens.db")
    call(user_id="new")
    assert ct.shutdown()
    assert calls_by_user("copy/lens.db") == {"new": 1} and sum(calls_by_user("app/lens.db").values()) == 3


@pytest.mark.parametrize(("spool_dir", "how", "left"), [("", "usage", {}), ("a", "anonymize", {None: 2})])
def test_prune_erases_what_a_dead_process_left(tmp_path, spool_dir, how, left):
    run_script(KILLED, spool_dir, cwd=tmp_path)
    options = {"where": {"user_id": "forgotten-user"}, how: True}
    assert ct.Lens().prune(**options, dry_run=True).calls == 2 and spool_files()
    assert ct.Lens().prune(**options).calls == 2
    assert calls_by_user() == {"other": 1, **left}
    os.unlink("script.py")
    assert not [file for file in Path().rglob("*") if file.is_file() and b"forgotten" in file.read_bytes()]


@pytest.mark.parametrize("where", [{"user_id": "u-7"}, {"feature": KEY}, ["plan=pro", "seats>10"]])
def test_a_pruned_call_that_arrives_late_stays_out_and_a_new_one_does_not(where):
    ct.configure(batch_delay=60)
    call(user_id="stored")
    assert ct.flush()
    fields = {"user_id": "u-7", "feature": KEY, "attributes": {"plan": "pro", "seats": 11}}
    call(**fields)
    call(user_id="waiting")
    ct.Lens().prune(where=where, usage=True)
    assert calls_by_user() == {"stored": 1, "waiting": 1}
    call(**fields)
    assert ct.shutdown()
    assert calls_by_user() == {"stored": 1, "waiting": 1, "u-7": 1}
    with closing(sqlite3.connect("lens.db")) as store:
        [(filters,)] = store.execute("SELECT filters FROM erasures")
    assert not any(value in filters for value in ("u-7", KEY, "pro"))


def test_postgres_anonymizes_a_call_that_waited_for_a_corrected_address():
    with postgres.server() as server:
        address = server.new_database()
        ct.configure(backend="none", spool_dir="first", ledger=address)
        call(user_id="stored")
        assert ct.shutdown()
        wrong = address.replace(f"billing:{postgres.PASSWORD}", "biling") + "?password=old"
        ct.configure(backend="none", spool_dir="second", ledger=wrong)
        call(user_id="u-7")
        call(user_id="waiting")
        assert not ct.shutdown(0)
        ct.Lens(address).prune(where={"user_id": "u-7"}, anonymize=True)
        ct.configure(backend="none", spool_dir="second", ledger=f"{address}?sslmode=prefer")
        assert ct.shutdown(30)
        assert calls_by_user(address) == {"stored": 1, "waiting": 1, None: 1}


def test_only_the_server_and_the_database_tell_ledgers_apart():
    same = ["postgresql://a:x@h/db", "postgres://b@h:5432/db?sslmode=require", "postgresql://h/db?password=y"]
    assert len(set(map(destination, same))) == 1
    others = ["h/db", "h/db2", "h:5433/db", "a@h", "b@h", "h?user=c", "/db?host=/run/a", "/db?host=/run/b"]
    assert len({destination(f"postgresql://{each}") for each in others}) == len(others)


def test_files_for_a_destination_that_is_gone_get_a_warning_and_then_expire(caplog):
    ct.configure(backend=["lens", Down()])
    call(user_id="u")
    ct.shutdown(1)
    for days, is_kept in (2, True), (writer.UNCLAIMED_DAYS + 1, False):
        os.utime(*spool_files(), (time.time() - days * 86_400,) * 2)
        ct.configure()
        ct.shutdown()
        assert bool(spool_files()) == is_kept and "no longer configured" in caplog.text
    assert dropped("usage", "unclaimed") == 1 and calls_by_user() == {"u": 1}
