"""The bill at size. LEDGER_CALLS sets the number of calls."""

import contextlib
import os
import random
import statistics
import time
from datetime import datetime, timedelta, timezone

import pytest

import cortex_telemetry as ct
from benchmarks import stores
from cortex_telemetry.config.settings import Settings
from cortex_telemetry.lens.db.postgres_backend import PostgresBackend
from cortex_telemetry.records import Tokens
from tests.support import postgres, subjects
from tests.support.processes import run_script
from tests.support.stores import backend, call

CALLS = int(os.environ.get("LEDGER_CALLS", 200_000))
pytestmark = pytest.mark.timeout(3600)  # Millions of calls take minutes to write.
BATCH = 2500
PLAIN = "SELECT tenant_id, count(*), sum(input), sum(output) FROM {} GROUP BY tenant_id"
COMMAND = """
import os, sys
from cortex_telemetry.cli.main import main
sys.stdout = open(os.devnull, "w")
assert main(sys.argv[1:]) == 0
# Unlike ru_maxrss, this leaves out the parent's memory.
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
"""


def batches(count):
    """Calls of 200 tenants and six models over the last 28 days, half of them with a cached prompt."""
    choices, start = random.Random(1), datetime.now(timezone.utc) - timedelta(days=28)

    def one(number):
        (provider, model), size = choices.choice(stores.MODELS), choices.randrange(200, 20_000)
        return call(
            tokens=Tokens(size, size % 2000, cache_read=size // 2 * (size % 2)),
            at=start + timedelta(days=28 * number / count),
            context={"tenant_id": f"tenant-{choices.randrange(200)}", "request_id": os.urandom(16).hex()},
            event_id=f"{time.time_ns():016x}{os.urandom(8).hex()}",  # Real ids also start with the time.
            trace_id=os.urandom(16).hex(),
            provider=provider,
            model=model,
        )

    return ([one(first + offset) for offset in range(BATCH)] for first in range(0, count, BATCH))


def fill(writer, count):
    """Returns the seconds of wall time and of this process's CPU that the writes took."""
    wall = cpu = 0
    with contextlib.closing(writer):
        for batch in batches(count):
            wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
            writer.write_usage(batch)
            wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
    return wall, cpu


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    path = tmp_path_factory.mktemp("ledger") / "lens.db"
    return str(path), fill(backend(path), CALLS)


@pytest.fixture(scope="module")
def shared():
    with postgres.server() as server:
        address = server.new_database()
        seconds = fill(PostgresBackend(Settings(ledger=address)), CALLS)
        with subjects.package("psycopg").connect(address, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
        yield address, seconds


def peak_megabytes(folder, *arguments):
    if not os.path.exists("/proc/self/status"):
        pytest.skip("needs /proc")
    return int(run_script(COMMAND, *arguments, cwd=folder, timeout=1200).stderr) / 1000


def test_writing_a_call_to_the_store(report, local):
    report(f"CPU to write a call to lens.db, up to {CALLS:,}", local[1][1] / CALLS * 1e9)


def test_writing_a_call_to_postgresql(report, shared):
    report(
        "a call delivered to PostgreSQL",
        shared[1][0] / CALLS * 1e9,
        50_000,
        floor=1,
        against="20,000 a second",
    )


def test_cost_by_tenant_in_the_store(compare, local):
    lens, answers = ct.Lens(local[0]), {}
    compare(
        f"cost --by tenant_id, over {CALLS:,} calls",
        lambda: answers.update(ours=lens.cost("tenant_id")),
        lambda: answers.update(plain=stores.plain_sql(local[0], PLAIN.format("usage"))),
        floor=1 / 2,
        against="one plain GROUP BY",
        rounds=3,
    )
    assert {(*key, *spend[:3]) for key, spend in answers["ours"].rows} == set(answers["plain"])


def test_cost_by_tenant_in_postgresql(compare, report, shared, tmp_path):
    lens, answers = ct.Lens(shared[0]), {}

    def timed(name, work):
        def run():
            started = time.perf_counter()  # The server does the work.
            answers[name] = work()
            return time.perf_counter() - started

        return run

    def plain():
        with subjects.package("psycopg").connect(shared[0]) as connection:
            return connection.execute(PLAIN.format("cortex_telemetry.usage")).fetchall()

    path = f"cost --by tenant_id, over {CALLS:,} calls in PostgreSQL"
    sides = timed("ours", lambda: lens.cost("tenant_id")), timed("plain", plain)
    peak = peak_megabytes(tmp_path, "cost", "--by", "tenant_id", "--db", shared[0])
    report(f"{path}, memory", peak, 100, floor=1, against="the limit", unit="MB")
    compare(path, *sides, floor=1 / 2, against="one plain GROUP BY", rounds=3)
    assert {(*key, *spend[:3]) for key, spend in answers["ours"].rows} == set(answers["plain"])


def test_memory_of_a_row_for_each_call(report, local, tmp_path):
    peak = peak_megabytes(tmp_path, "cost", "--by", "request_id", "--db", local[0])
    report(f"cost --by request_id, over {CALLS:,} calls", peak, 150, floor=1, against="the limit", unit="MB")


@pytest.mark.parametrize("since", ["this year", "7d"])
@pytest.mark.parametrize("where", ["local", "shared"])
def test_spent(report, request, tmp_path, where, since):
    """Each question follows a new call, as a check before each request does. This adds to the ledgers."""
    ledger, _ = request.getfixturevalue(where)
    ct.configure(
        **{"lens_path": ledger} if where == "local" else {"lens_path": tmp_path / "lens.db", "ledger": ledger}
    )
    seconds = []
    for _ in range(300):
        with ct.usage_context(tenant_id="tenant-7"), ct.llm_call("openai", "gpt-4o") as recorded:
            recorded.record_usage(input=1000, output=100)
        started = time.perf_counter()
        total = ct.spent(since, tenant_id="tenant-7")
        seconds.append(time.perf_counter() - started)
    assert ct.shutdown(60)
    expected = ct.Lens(ledger).cost(since=since, where={"tenant_id": "tenant-7"}).total.cost_usd
    assert total == pytest.approx(expected, abs=1 if since == "7d" else 0)
    path = f"spent({since!r}), over {CALLS:,} calls in {'lens.db' if where == 'local' else 'PostgreSQL'}"
    report(f"{path}, the first time", seconds[0] * 1e9)
    report(path, statistics.median(seconds) * 1e9, 1e6, floor=1, against="1 ms")
