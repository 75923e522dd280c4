import contextlib
import os
import shutil
import sqlite3
import stat
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.db import appending, rows
from cortex_telemetry.lens.db import backend as backend_module
from cortex_telemetry.lens.errors import StoreError
from cortex_telemetry.records import SpanEvent, SpanLink, Tokens
from tests.support.recording import dropped
from tests.support.stores import backend, call, days_ago, span, store, trace_id


def run_sql(script, path="lens.db"):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def make_spans(count):
    for _ in range(count):
        with ct.span("work"):
            pass


def folder_contents():
    return {path.name: (path.read_bytes(), path.stat().st_mode) for path in Path().iterdir()}


def test_every_field_of_a_record_comes_back_as_it_was():
    spans = [
        span(1),
        span(
            2,
            1,
            name="naïve \0 名前",
            attributes={"text": "a,\nNaN,\nb\0", "nested": {"list": [1, 2.5, None, True]}, "big": 2**63 - 1},
            kind="client",
            status="error",
            status_message="why",
            events=(SpanEvent("retry", 5, {"n": 1}, 2),),
            links=(SpanLink(trace_id(9), "ab" * 8, {"why": "x"}, "a=1", 1, 3),),
            trace_state="k=v",
            flags=0x301,
            dropped_attributes=4,
            dropped_events=5,
            dropped_links=6,
        ),
    ]
    counts = Tokens(*range(100, 100 + len(rows.COUNTS)), other_models=(("acme-2", Tokens(3, 4)),))
    calls = [
        call(tokens=None, incomplete="abandoned", trace_id=None, span_id=None),
        call(
            tokens=counts,
            context={"tenant_id": 42, "user_id": "42", "feature": ["a"], "attributes": {"plan": {"x": [1]}}},
            streamed=True,
            service_tier="flex",
            session_id="s",
            response_id="r",
            provider_request_id="p",
        ),
    ]
    lens = ct.Lens(store(spans, calls))
    assert [stored.record for stored in lens.read_spans()] == spans
    assert [stored.record for stored in lens.read_usage()] == calls


def test_an_old_sqlite_with_999_variables_gets_every_row(monkeypatch):
    monkeypatch.setattr(appending, "MAX_VARIABLES", 999)
    writer = backend()
    writer.write_spans([span(1, trace=999)])
    if hasattr(writer._writing.connection, "setlimit"):
        writer._writing.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    writer.write_spans([span(number, trace=number % 600) for number in range(1, 1202)])
    writer.write_usage([call() for _ in range(77)])
    writer.close()
    lens = ct.Lens()
    assert lens.sql("SELECT count(*), sum(span_count) FROM traces") == [(601, 1202)]
    assert (lens.count("spans"), lens.count("usage")) == (1202, 77)


def test_an_sqlite_that_is_too_old_says_so(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    with pytest.raises(ct.Rejected, match=r"needs SQLite 3\.24"):
        backend().write_spans([span(1)])


def test_a_batch_takes_few_statements():
    writer = backend()
    writer.write_spans([span(1)])
    statements = []
    writer._writing.connection.set_trace_callback(lambda text: statements.append(text[:20]))
    writer.write_spans([span(number, trace=number) for number in range(2, 60)])
    writer.close()
    assert 0 < len(statements) < 12


def test_traces_whose_index_keys_collide_stay_apart():
    ids = [f"abcdef{middle:022x}1234" for middle in (1, 2)]
    for number in (1, 2):
        store([span(number)._replace(trace_id=each) for each in ids])
    assert [(found.trace_id, len(found.spans)) for found in map(ct.Lens().trace, ids)] == [
        (ids[0], 2),
        (ids[1], 2),
    ]


def test_the_store_is_private_in_wal_mode_and_stays_where_configure_put_it(tmp_path):
    mask = os.umask(0)
    try:
        ct.configure(lens_path="new folder/a?b#%41.db")
        os.chdir(tmp_path.parent)
        make_spans(1)
        assert ct.flush()
        lens = ct.Lens()
        assert lens.sql("PRAGMA journal_mode") == [("wal",)]
    finally:
        os.umask(mask)
    assert lens.paths == (str(tmp_path / "new folder" / "a?b#%41.db"),)
    assert {stat.S_IMODE(file.stat().st_mode) for file in (tmp_path / "new folder").iterdir()} == {0o600}


def test_an_empty_file_becomes_a_private_store():
    Path("lens.db").touch(0o644)
    assert ct.Lens().traces() == []
    assert ct.Lens(store([span(1)])).count("spans") == 1
    assert stat.S_IMODE(os.stat("lens.db").st_mode) == 0o600


def newer_store():
    store([span(1)])
    run_sql("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("make", "reason", "words"),
    [
        (lambda: Path("lens.db").write_text("my notes\n" * 50), "foreign_file", "not a lens store"),
        (lambda: Path("lens.db").write_text("\n"), "foreign_file", "not a lens store"),
        (lambda: run_sql("CREATE TABLE spans (mine)"), "foreign_file", "not a lens store"),
        (
            lambda: run_sql("PRAGMA journal_mode = WAL; CREATE TABLE t (x)"),
            "foreign_file",
            "not a lens store",
        ),
        (newer_store, "newer_store", "Upgrade cortex-telemetry"),
    ],
)
def test_a_newer_or_foreign_file_is_refused_and_left_untouched(make, reason, words, caplog):
    make()
    before = folder_contents()
    ct.configure(retention_days=1)
    make_spans(3)
    assert not ct.flush()
    assert dropped("span", reason) == 3
    assert words in caplog.text
    assert folder_contents() == before
    for action in (ct.Lens().traces, lambda: ct.Lens().prune("now"), ct.Lens().vacuum):
        with pytest.raises(StoreError, match=words):
            action()
    assert folder_contents() == before


def test_a_locked_store_asks_for_a_retry_and_then_takes_the_batch(monkeypatch):
    monkeypatch.setattr(backend_module, "LOCK_PATIENCE_SECONDS", 0.05)
    store([span(1)])
    writer = backend()
    with contextlib.closing(sqlite3.connect("lens.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(ct.RetryLater, match="locked"):
            writer.write_spans([span(2)])
        assert ct.Lens().count("spans") == 1
    writer.write_spans([span(2)])
    writer.close()
    assert ct.Lens().count("spans") == 2


def test_a_full_store_asks_for_a_retry_and_gives_up_on_spans_but_never_on_usage(monkeypatch):
    writer = backend()
    large = {"attributes": {"text": "x" * 9000}}
    spans, calls = [span(number, **large) for number in range(2, 9)], [call(context=large) for _ in range(7)]

    def when_full(write, records):
        writer.write_spans([span(1)])
        writer._writing.connection.execute("PRAGMA max_page_count = 1").fetchall()
        write(records)

    with pytest.raises(ct.RetryLater, match="Free some space"):
        when_full(writer.write_spans, spans)
    monkeypatch.setattr(backend_module, "SPAN_PATIENCE_SECONDS", 0)
    with pytest.raises(ct.Rejected, match="Free some space"):
        when_full(writer.write_spans, spans)
    with pytest.raises(ct.RetryLater, match="Free some space"):
        when_full(writer.write_usage, calls)
    writer.write_usage(calls)
    writer.close()
    assert (ct.Lens().count("spans"), ct.Lens().count("usage")) == (3, 7)


def test_one_record_that_sqlite_cannot_hold_is_split_off():
    with pytest.raises(ct.TooLarge):
        store([span(1), span(2)._replace(end_ns=2**70)])


def test_the_store_keeps_its_own_count_of_drops():
    ct.configure(max_queue_size=1)
    make_spans(500)
    assert not ct.flush()
    lens = ct.Lens()
    assert lens.dropped() == {("span", "queue_full"): 500 - lens.count("spans")}
    assert lens.trace().dropped == {"span": dropped("span")}
    assert lens.dropped(until="1h") == {}


def test_a_redelivered_event_is_stored_once():
    event = call()
    assert ct.Lens(store(calls=[event, event, call()])).count("usage") == 2


def test_a_store_that_is_deleted_while_open_is_made_again():
    writer = backend()
    writer.write_spans([span(1)])
    for file in Path().iterdir():
        file.unlink()
    writer.write_spans([span(2)])
    writer.close()
    assert [stored.record.name for stored in ct.Lens().read_spans()] == ["span-2"]


def test_a_log_that_comes_and_goes_does_not_make_the_store_look_read_only(monkeypatch):
    neighbour = backend()
    neighbour.write_spans([span(1)])
    # As if the neighbour closed just before each look at these files, and opened again just after.
    monkeypatch.setattr(os, "access", lambda path, *_, **__: not path.endswith(("-wal", "-shm")))
    assert ct.Lens(store([span(2)])).count("spans") == 2
    neighbour.close()


def test_closing_does_not_bring_back_a_deleted_store():
    writer = backend("gone/lens.db")
    writer.write_spans([span(1)])
    shutil.rmtree("gone")
    writer.close()
    assert os.listdir() == []


def test_each_flush_leaves_everything_in_the_main_file():
    ct.configure()
    for total in (3, 6, 9):
        make_spans(3)
        assert ct.flush()
        assert ct.Lens(shutil.copy("lens.db", f"copy-{total}.db")).count("spans") == total


@pytest.mark.parametrize(("retention_days", "kept"), [(None, 3), (7, 2), (1e300, 3)])
def test_retention_deletes_old_traces_only_when_set_and_keeps_the_ledger(retention_days, kept):
    still_running = span(1, trace=3, at=days_ago(9), ms=(0, 3 * 86_400_000))
    store([span(1, at=days_ago(8)), span(1, trace=2, at=days_ago(6)), still_running], [call(at=days_ago(8))])
    ct.configure(retention_days=retention_days)
    assert ct.flush()
    assert (len(ct.Lens().traces()), ct.Lens().count("usage")) == (kept, 1)


def test_a_span_keeps_its_service_but_no_credential_of_the_resource():
    store([span(1)], service_name="shop", resource_attributes={"region": "eu", "api_key": "fake-key-4471"})
    [stored] = ct.Lens().read_spans()
    assert (stored.resource["service.name"], stored.resource["region"]) == ("shop", "eu")
    assert b"fake-key-4471" not in Path("lens.db").read_bytes()
