"""The operator's questions, on 1,000,000 calls and 3,000,000 spans, and on a tenth of that.

Building the stores takes minutes. CONVERSATIONS names a folder in which to keep them between runs.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import cortex_telemetry as ct
from benchmarks.scale import conversations
from cortex_telemetry.lens.web.api import ENDPOINTS

TENTH = "the same on a tenth of the data"
DAY = {"since": "2026-02-12", "until": "2026-02-12"}
# By the query of a first page, the number of its rows.
FIRST_PAGES = [
    ("traces", {}, 50),
    ("traces", {"order": "slowest"}, 50),
    ("traces", {"order": "cost", "by_calls": "1", **DAY}, 50),
    ("traces", {"status": "error"}, 50),
    ("traces", {"min_duration": "1h"}, 0),
    ("traces", {"name": "absent"}, 0),
    ("traces", {"search": "tool-3"}, 50),
    ("traces", {"where.tenant_id": "tenant-7"}, 50),
    ("traces", {"where.tenant_id": "nobody"}, 0),
    ("traces", {"where.tenant_id!=": "tenant-7"}, 50),
    ("traces", {"where.session_id": "s-7"}, 4),
    ("traces", {"where.request_id": "absent"}, 0),
    ("traces", {"where.model": "gpt-4o"}, 50),
    ("traces", {"where.model": "absent"}, 0),
    ("traces", {"where.provider": "absent"}, 0),
    ("traces", {"where.plan": "absent"}, 0),
    ("traces", {"where.service.version": "1.0"}, 50),
    ("traces", {"where.score.helpful<": "0.5"}, 50),
    ("traces", {"where.score.helpful<": "0"}, 0),
    ("sessions", {}, 50),
    ("sessions", {"where.tenant_id": "tenant-7"}, 50),
    ("sessions", {"where.tenant_id": "nobody"}, 0),
]
# No index serves the first three, so their time grows with the store.
COMMANDS = [
    "traces --where time_to_first_token_ms<0",
    "traces --order cost",
    "traces --search absent",
    "traces --tenant-id tenant-7 --order slowest",
    "traces --tenant-id tenant-7 --order cost",
    "sessions",
    "trace --session-id s-7",
    "stats --by model",
    "stats --by request_id",
]
# By page, the queries that it sends at once.
PAGES = {
    "the overview of all time": ["store", "spend", "activity", "tools", "top?by=tenant_id", "top?by=model"],
    "the bill by request_id": ["spend", "cost?by=request_id"],
    "its CSV": ["cost.csv?by=request_id"],
}
SERVE_AND_ASK = """
import concurrent.futures, sys, threading, urllib.request
from cortex_telemetry.lens.store import Lens
from cortex_telemetry.lens.web.server import LensServer

server = LensServer(Lens(sys.argv[1]))
threading.Thread(target=server.serve_forever, daemon=True).start()

def ask(query):
    reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server.url}api/{query}")
    return sum(map(len, iter(lambda: reply.read(65_536), b"")))

assert all(concurrent.futures.ThreadPoolExecutor(6).map(ask, sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def lenses(tmp_path_factory):
    folder = Path(os.environ.get("CONVERSATIONS") or tmp_path_factory.mktemp("conversations"))
    sizes = {folder / "full.db": 1_000_000, folder / "tenth.db": 100_000}
    return [
        ct.Lens(path if path.exists() else conversations.build(path, turns)) for path, turns in sizes.items()
    ]


@pytest.mark.parametrize(("endpoint", "query", "rows"), FIRST_PAGES, ids=str)
def test_first_page(compare, lenses, endpoint, query, rows):
    def side(lens):
        def run():
            assert len(ENDPOINTS[endpoint](lens, query)["rows"]) == rows

        return run

    path = " ".join([f"first page of {endpoint}", *map("=".join, query.items())])
    compare(path, *map(side, lenses), floor=1 / 2, against=TENTH, rounds=3)


def test_overview_of_a_day(compare, lenses):
    def side(lens):
        def run():
            ENDPOINTS["store"](lens, DAY)
            assert ENDPOINTS["activity"](lens, DAY)["total"]["traces"] == 10_800
            assert sum(row["count"] for row in ENDPOINTS["tools"](lens, DAY)["rows"]) > 9000
            for endpoint, by in ("spend", ""), ("top", "tenant_id"), ("top", "model"):
                assert ENDPOINTS[endpoint](lens, {**DAY, "by": by})["total"]["calls"] == 10_800

        return run

    compare("the overview of a day", *map(side, lenses), floor=1 / 2, against=TENTH, rounds=3)


def memory_and_time(report, path, program, *arguments):
    # A child's resource usage starts at its parent's peak, so it asks the kernel for its own.
    program += (
        "\nimport time; peak = open('/proc/self/status').read().split('VmHWM:')[1].split()[0]"
        "\nprint(peak, time.process_time_ns(), file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, check=True)
    kilobytes, cpu_ns = map(int, done.stderr.split()[-2:])
    report(f"{path}, 3,000,000 spans", cpu_ns)
    report(f"memory of {path}", kilobytes / 1000, 150, unit="MB", floor=1, against="the limit")


@pytest.mark.parametrize("command", COMMANDS)
def test_memory_of_a_command(report, lenses, command):
    program = "import sys; from cortex_telemetry.cli.main import main; assert main() == 0"
    memory_and_time(report, command, program, *command.split(), "--db", lenses[0].paths[0])


@pytest.mark.parametrize("page", PAGES)
def test_memory_of_a_page(report, lenses, page):
    memory_and_time(report, page, SERVE_AND_ASK, lenses[0].paths[0], *PAGES[page])
