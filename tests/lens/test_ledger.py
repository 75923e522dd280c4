"""The bill outlasts kills, moves, copies, upgrades and the forgetting of a user."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.db import connections, schema
from cortex_telemetry.records import Score
from tests.support.processes import run_script
from tests.support.stores import backend, call, command, command_json, price_file, span, store, trace_id

KILLED = """
import os, sys, cortex_telemetry as ct
ct.configure(prices="prices.json", batch_delay=60, service_name="shop", spool_dir=sys.argv[1] or True)
for number in range(30):
    with ct.llm_call("acme", "acme-1") as call:
        call.record_usage(input=5000, output=0)
    if number == int(sys.argv[2]):
        assert ct.flush(60)
os._exit(0)
"""


@pytest.mark.parametrize(("spool_dir", "flush_at"), [("", -1), ("", 9), ("elsewhere", 9)])
def test_a_report_has_the_calls_that_a_dead_process_left_in_its_spool(tmp_path, capsys, spool_dir, flush_at):
    price_file()
    run_script(KILLED, spool_dir, flush_at, cwd=tmp_path)
    [row] = command_json(capsys, "cost", "--by", "service.name")["rows"]
    assert (row["service.name"], row["calls"], row["cost_usd"]) == ("shop", 30, "0.3")
    assert len(list(ct.Lens().calls())) == 30
    ct.configure(spool_dir=spool_dir or True)
    assert ct.flush(60) and ct.Lens().count("usage") == 30
    assert command_json(capsys, "cost", "--by", "service.name")["rows"] == [row]


def copy_from_outside(target):
    """Closing the file in this process would release the writer's locks on it."""
    run_script("import shutil, sys; shutil.copy('lens.db', sys.argv[1])", target, cwd=Path.cwd())
    return target


def test_a_bare_copy_of_a_busy_store_says_that_it_may_lack_calls(capsys):
    writer = backend()
    for _ in range(2):
        writer.write_usage([call()])
    assert ct.Lens().cost().notes == []
    busy = copy_from_outside("busy.db")
    assert "may lack the latest calls" in command(capsys, "cost", "--db", busy)
    assert command_json(capsys, "cost", "--db", busy)["notes"]
    writer.tick(flushing=True)
    report = ct.Lens(copy_from_outside("flushed.db")).cost()
    assert (report.total.calls, report.notes) == (2, [])
    writer.close()


def test_moving_the_store_under_two_writers_loses_no_call():
    writers = [backend(), backend()]
    for moved in range(3):
        for writer in writers * 3:
            writer.write_usage([call()])
        os.rename("lens.db", f"moved-{moved}.db")
    for writer in writers:
        writer.close()
    for moved in range(3):
        lens = ct.Lens(f"moved-{moved}.db")
        assert (lens.count("usage"), lens.sql("PRAGMA integrity_check")) == (6, [("ok",)])


def test_no_commit_can_race_with_a_checkpoint():
    store([span(1)])
    outcomes = []

    def try_to_write(statement):
        with contextlib.closing(sqlite3.connect("lens.db", timeout=0)) as other:
            try:
                other.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                outcomes.append((statement, str(error)))

    with contextlib.closing(connections.Writing(os.path.realpath("lens.db"), 1)) as writing:
        assert writing.connection.execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
        writing.connection.set_trace_callback(try_to_write)
        assert writing.checkpoint()
    assert outcomes == [("PRAGMA wal_checkpoint(PASSIVE)", "database is locked")]


def test_a_result_completes_its_pending_call_for_the_tenant_that_asked():
    pending = call(tokens=None, incomplete="pending", context={"tenant_id": "north"}, session_id="s1")
    result = call(event_id=pending.event_id, context={"tenant_id": "poller"})
    for event in pending, result, pending, result._replace(tokens=None, incomplete="failed"):
        store(calls=[event])
    [stored] = ct.Lens().read_usage()
    assert stored.record == result._replace(context=pending.context, session_id="s1")
    both = ct.Lens(store(calls=[result], path="b.db"), store(calls=[pending], path="a.db")).cost().total
    assert (both.calls, both.incomplete_calls) == (1, 0)


def released_store():
    dump = Path(__file__).with_name("fixtures") / "store-v1.sql"
    with contextlib.closing(sqlite3.connect("lens.db")) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
    return ct.Lens(prices=price_file())


def test_a_reader_leaves_format_1_as_it_is_and_sees_the_same_after_a_writer_upgrades_it():
    lens = released_store()

    def answers():
        traces = lens.traces(tenant_id="north")
        return lens.cost("tenant_id,plan"), list(lens.calls()), lens.read_spans(), traces, lens.dropped()

    content, before = Path("lens.db").read_bytes(), answers()
    assert all(before) and Path("lens.db").read_bytes() == content
    assert (
        ct.Lens("lens.db", store(path="empty.db"), prices="prices.json").cost("tenant_id,plan") == before[0]
    )
    store()
    assert (lens.sql("PRAGMA user_version"), answers()) == ([(2,)], before)


def test_a_failed_upgrade_changes_nothing(monkeypatch):
    lens = released_store()
    monkeypatch.setattr(schema, "MIGRATIONS", [schema.MIGRATIONS[0], f"{schema.MIGRATIONS[1]}; not sql"])
    with pytest.raises(ct.RetryLater):
        store(calls=[call()])
    assert (lens.sql("PRAGMA user_version"), lens.cost().total.calls) == ([(1,)], 3)


def test_anonymizing_a_user_keeps_the_bill_and_leaves_nothing_of_them_in_the_file(capsys):
    writer = backend(prices=price_file())
    for number, user in enumerate(("alice", "bob"), 1):
        who = {"tenant_id": "north", "user_id": user, "request_id": f"{user}-1"}
        context = {**who, "attributes": {"email": f"{user}@example.com"}}
        writer.write_usage([call(trace=number, context=context, session_id=f"{user}-chat")])
        writer.write_spans([span(1, trace=number, name=f"GET /{user}", attributes=who)])
        writer.write_scores([Score(f"s{number}", "helpful", 1, 1, trace_id(number), comment=f"I am {user}")])
        writer.write_scores([Score(f"t{number}", "helpful", 1, 1, trace_id(9), context=who)])
    writer.close()
    lens = ct.Lens()
    before = lens.cost("tenant_id")
    assert lens.cost(where=["score.helpful>0.5"]).total.calls == 2
    assert "anonymized 1 call" in command(
        capsys, "prune", "--anonymize", "--tenant-id", "north", "--user-id", "alice"
    )
    assert lens.cost("tenant_id") == before
    content = b"".join(file.read_bytes() for file in Path().glob("lens.db*"))
    assert b"alice" not in content and b"I am bob" in content
    lens.prune(where={"tenant_id": "north"}, anonymize=True)
    assert lens.cost("tenant_id").rows == [((None,), before.total)]
    shutil.copy("lens.db", "after.db")
    assert b"north" not in Path("after.db").read_bytes()
