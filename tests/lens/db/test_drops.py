"""Counts of lost records reach the store, whatever kept them out at first."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lens.db import backend as backend_module
from cortex_telemetry.lifecycle import stopping
from tests.support.billing import acme_call
from tests.support.processes import wait_for
from tests.support.stores import backend, span, store

COUNTED = "SELECT kind, reason, sum(count) FROM drops GROUP BY 1, 2"


def bill(calls):
    for _ in range(calls):
        acme_call(1, 1)


@contextlib.contextmanager
def failing(message):
    def refuse(*_):
        raise sqlite3.OperationalError(message)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend_module, "Writing", refuse)
        yield


@pytest.mark.parametrize("message", ["database or disk is full", "unable to open database file"])
def test_drops_outlive_their_backend(message):
    store([span(1)])
    with failing(message):
        for calls in (2, 3):
            backend().write_drops({("usage", "queue_full"): calls})
    ct.configure()
    assert ct.flush()
    assert ct.Lens().sql(COUNTED) == [("usage", "queue_full", 5)]
    assert ct.Lens().cost().dropped_calls == 5


def test_drops_on_a_full_disk_show_before_the_next_write_and_count_once_after_it():
    lens = ct.Lens(store([span(1)]))
    with failing("database or disk is full"):
        backend().write_drops({("usage", "queue_full"): 6})
    assert lens.cost(since="1h").dropped_calls == 6
    assert lens.cost(until="1h").dropped_calls == 0
    assert [file.stat().st_size for file in Path().glob("lens.db-dropped*")] == [0]
    ct.configure()
    assert ct.flush()
    assert lens.sql(COUNTED) == [("usage", "queue_full", 6)]
    assert lens.cost().dropped_calls == 6
    assert not list(Path().glob("lens.db-dropped*"))


def test_what_a_second_configure_gives_up_on_is_counted_in_the_store(monkeypatch):
    monkeypatch.setattr(backend_module, "LOCK_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(stopping, "STOP_SECONDS", 0.05)
    lens = ct.Lens(store([span(1)]))
    with contextlib.closing(sqlite3.connect("lens.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        ct.configure(spool_dir=False)
        bill(4)
        ct.configure(spool_dir=False)
        wait_for(lambda: lens.dropped() == {("span", "shutdown"): 4, ("usage", "shutdown"): 4})
    wait_for(lambda: ct.flush() and len(lens.sql(COUNTED)) == 2)
    assert lens.cost().dropped_calls == 4


def test_a_batch_that_lands_after_the_deadline_is_no_drop_in_the_store(monkeypatch):
    closed = []
    monkeypatch.setattr(backend_module.LensBackend, "close", lambda self: closed.append(self))
    lens = ct.Lens(store([span(1)]))
    with contextlib.closing(sqlite3.connect("lens.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        ct.configure()
        bill(4)
        assert not ct.shutdown(0.2)
    wait_for(lambda: len(closed) == 2)
    assert lens.cost().total.calls + lens.cost().dropped_calls == 4
