"""Every call that had returned is in the bill exactly once, however its process ended.

CRASH_KILLS=500 runs the random test at its full size.
"""

import contextlib
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

import cortex_telemetry as ct
from tests.support.otlp import Receiver
from tests.support.processes import environment, run_script, wait_for, write_script

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

KILLS = int(os.environ.get("CRASH_KILLS", 6))
SET_UP = """
import os, signal, sys, time
import cortex_telemetry as ct
from cortex_telemetry.lifecycle import stopping

def call(name="r"):
    with ct.llm_call("openai", "gpt-4o", context={"request_id": name}) as made:
        made.record_usage(input=10, output=1)

"""
CALLER = """
ct.configure(backend=["lens", "otlp"], otlp_endpoint=sys.argv[1], otlp_signals="logs", batch_delay=0.01,
             max_usage_queue_size=400)
log = os.open(f"returned-{sys.argv[2]}", os.O_WRONLY | os.O_CREAT)
for number in range(10**6):
    call(f"{sys.argv[2]}-{number}")
    os.write(log, f"{sys.argv[2]}-{number}\\n".encode())
    if number % 4 == 0:
        time.sleep(0.01)
"""


def adopt(**settings):
    ct.configure(**settings)
    assert ct.shutdown(300)


def stored(columns):
    with contextlib.closing(sqlite3.connect("lens.db")) as store:
        return store.execute(f"SELECT {columns} FROM usage").fetchall()


@pytest.mark.timeout(180 + 2 * KILLS)
def test_processes_killed_at_random_between_locks_and_outages(tmp_path):
    choices = random.Random(14)
    script = write_script(tmp_path, SET_UP + CALLER)
    ct.configure()
    ct.span("creates the store").end()
    assert ct.shutdown(60)
    with (
        Receiver() as receiver,
        contextlib.closing(sqlite3.connect("lens.db", timeout=60, isolation_level=None)) as other,
    ):

        def spawn(name):
            command = [sys.executable, script, receiver.url, str(name)]
            return name, subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL)

        processes = [spawn(name) for name in range(4)]
        try:
            for kill in range(KILLS):
                slot = choices.randrange(4)
                name, process = processes[slot]
                if choices.random() < 0.8:  # The others die as they start, or as they adopt.
                    wait_for(Path(f"returned-{name}").exists)
                time.sleep(choices.random() * 0.1)
                assert process.poll() is None
                process.kill()
                process.wait()
                processes[slot] = spawn(4 + kill)
                if choices.random() < 0.3:
                    other.execute("ROLLBACK" if other.in_transaction else "BEGIN IMMEDIATE")
                if choices.random() < 0.3:
                    receiver.answer = None if receiver.answer else lambda request: 500
        finally:
            for _, process in processes:
                process.kill()
                process.wait()
        other.rollback()
        receiver.answer = None
        reported = ct.Lens("lens.db").cost()
        adopt(backend=["lens", "otlp"], otlp_endpoint=receiver.url, otlp_signals="logs")
        collected = {record["attributes"]["request_id"] for record in receiver.logs()}

    returned = [name for log in Path().glob("returned-*") for name in log.read_text().split("\n")[:-1]]
    rows = stored("request_id, incomplete")
    billed = Counter(name for name, _ in rows)
    print(
        f"{KILLS} kills, {len(returned)} calls returned, {len(rows)} rows, {Counter(why for _, why in rows)}"
    )
    assert returned and set(returned) <= {name for name, incomplete in rows if incomplete is None}
    assert set(billed.values()) == {1} and len(rows) - len(returned) <= KILLS + 4
    assert collected == set(billed)
    assert reported.total == ct.Lens("lens.db").cost().total and reported.dropped_calls == 0
    assert not os.path.exists("lens.db-spool")


@pytest.mark.parametrize("ending", ["sys.exit()", "os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)"])
@pytest.mark.parametrize("spool", [True, False])
def test_an_end_while_the_store_is_locked_loses_nothing_or_says_so(tmp_path, ending, spool):
    body = f"""
import sqlite3
from cortex_telemetry.lens.db import backend
stopping.STOP_SECONDS, backend.LOCK_PATIENCE_SECONDS = {0.1 if spool else 1}, 0.02
ct.configure(spool_dir={spool})
call()
assert ct.flush(60)
other = sqlite3.connect("lens.db", isolation_level=None)
other.execute("BEGIN IMMEDIATE")
call(), call()
{ending}
"""
    run_script(SET_UP + body, cwd=tmp_path, check=False)
    adopt()
    lens = ct.Lens("lens.db")
    assert (lens.cost().total.calls, lens.cost().dropped_calls) == ((3, 0) if spool else (1, 2))
    assert lens.count("spans") == (3 if spool else 1)


def test_sigterm_keeps_the_counts_that_an_open_call_had_reported(tmp_path):
    body = """
from cortex_telemetry.usage import events
from tests.support.pricing import event
ct.configure()
events.announce(event()._replace(tokens=ct.Tokens(150_000, 3), incomplete="interrupted"))
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(60)
"""
    assert run_script(SET_UP + body, cwd=tmp_path, check=False).returncode == -signal.SIGTERM
    assert stored("input, incomplete") == [(150_000, "interrupted")]


def test_a_forked_child_has_a_spool_of_its_own(tmp_path):
    body = """
ct.configure(batch_delay=600)
call("parent")
if os.fork() == 0:
    call("child")
    os._exit(0)
os.wait()
call("parent again")
"""
    run_script(SET_UP + body, cwd=tmp_path)
    assert sorted(stored("request_id")) == [("child",), ("parent",), ("parent again",)]
    assert not os.path.exists("lens.db-spool")
