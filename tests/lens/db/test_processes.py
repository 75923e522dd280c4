"""The store under real processes: many writers, forks, kills, and disks that refuse."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.processes import run_script, running, write_script
from tests.support.stores import backend, call, span, store

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX")
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
PRELUDE = """
import os, sys, time, warnings
import cortex_telemetry as ct
from cortex_telemetry import health
warnings.simplefilter("ignore", DeprecationWarning)

def make_spans(count, **attributes):
    for _ in range(count):
        with ct.span("work", attributes):
            pass

def in_child(work):
    pid = os.fork()
    if pid == 0:
        work()
        os._exit(0 if ct.flush(60) else 1)
    return pid

def become_an_ordinary_user():
    # That user may not be able to read this checkout or this Python, so load everything first.
    ct.configure(lens_path=os.path.join(sys.argv[1], "warm-up.db"))
    make_spans(1)
    ct.flush()
    str(ct.Lens().trace())
    health.logger()
    ct.shutdown()
    if os.geteuid() == 0:
        os.setgid(65534)
        os.setuid(65534)
"""


def start(source, cwd):
    return running([sys.executable, write_script(cwd, PRELUDE + source)], cwd=cwd, **PIPES)


@pytest.fixture
def open_folder():
    """A folder that another user can reach, which pytest's own is not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_eight_processes_share_one_new_store_while_a_reader_queries(tmp_path):
    """4,000 rows, and no lock error reaches the application or the reader."""
    source = """
def write():
    os.read(go, 1)
    ct.configure(batch_delay=0.001, max_batch_size=50)
    make_spans(500)

ct.configure(backend="none")
import cortex_telemetry.lens.db.backend
go, start = os.pipe()
children = [in_child(write) for _ in range(8)]
os.write(start, b"." * 8)
sys.exit(any([os.waitpid(pid, 0)[1] for pid in children]))
"""
    lens, counts = ct.Lens("lens.db"), []
    with start(source, tmp_path) as writers:
        while writers.poll() is None:
            if os.path.exists("lens.db"):
                counts.append(lens.count("spans"))
                assert all(summary.span_count == 1 for summary in lens.traces(limit=3))
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    writers.wait(0.001)
        assert (writers.returncode, writers.stderr.read()) == (0, "")
    assert counts == sorted(counts)
    assert lens.sql("SELECT count(*), count(DISTINCT span_id) FROM spans") == [(4000, 4000)]


def test_after_sigkill_the_store_is_sound_and_holds_all_that_a_flush_confirmed(tmp_path):
    source = """
ct.configure(batch_delay=0.001)
for total in range(100, 10**9, 100):
    make_spans(100, text="x " * 200)
    if total % 300 == 0 and ct.flush(60):
        print(total, flush=True)
"""
    with start(source, tmp_path) as writer:
        confirmed = [int(writer.stdout.readline()) for _ in range(4)]
        writer.kill()
        confirmed += map(int, writer.stdout.read().split())
    lens = ct.Lens("lens.db")
    assert lens.sql("PRAGMA integrity_check") == [("ok",)]
    assert lens.count("spans") >= confirmed[-1]
    assert lens.sql("SELECT sum(span_count) FROM traces") == [(lens.count("spans"),)]


@pytest.mark.parametrize("ending", ["exit", "sigterm"])
def test_the_main_file_alone_holds_everything_once_the_process_has_ended(tmp_path, ending):
    source = """
import atexit, select
atexit.register(make_spans, 2)  # This runs after our own exit hook has closed the store.
ct.configure()
make_spans(300)
print(flush=True)
# A signal that lands just before a blocking call waits for that call to end, so keep the calls short.
while not select.select([sys.stdin], [], [], 0.05)[0]:
    pass
"""
    # Another open connection stops SQLite from tidying up by itself.
    neighbour = backend()
    neighbour.write_usage([call()])
    with start(source, tmp_path) as process:
        process.stdout.readline()
        process.stdin.close() if ending == "exit" else process.terminate()
        assert process.wait(60) == (0 if ending == "exit" else -signal.SIGTERM)
    assert ct.Lens(shutil.copy("lens.db", "copy.db")).count("spans") == (302 if ending == "exit" else 300)
    neighbour.close()


def test_children_forked_during_writes_and_reads_lose_nothing(tmp_path):
    source = """
import threading

def is_open():
    folder = "/proc/self/fd"
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return any("lens.db" in os.path.realpath(f"{folder}/{name}") for name in names)

def child():
    if is_open():
        os._exit(2)
    make_spans(10)
    ct.flush(60)
    time.sleep(0.1)  # The parent closes its connection meanwhile.
    make_spans(10)

def read():
    while not done:
        lens.count("spans")

ct.configure(batch_delay=0.001)
make_spans(1)
ct.flush()
lens, done, children = ct.Lens(), False, []
reader = threading.Thread(target=read)
reader.start()
for _ in range(6):
    make_spans(200)
    time.sleep(0.003)
    children.append(in_child(child))
done = True
reader.join()
ct.shutdown(60)
sys.exit(any([os.waitpid(pid, 0)[1] for pid in children]))
"""
    assert run_script(PRELUDE + source, cwd=tmp_path).stderr == ""
    lens = ct.Lens("lens.db")
    assert lens.sql("SELECT count(*), count(DISTINCT span_id) FROM spans") == [(1321, 1321)]
    assert lens.sql("PRAGMA integrity_check") == [("ok",)]


def test_a_stuck_write_delays_a_fork_only_briefly_and_the_child_says_what_it_loses(tmp_path):
    source = """
import threading
from cortex_telemetry.lens.db import forking
forking.MAX_FORK_DELAY_SECONDS = 0.05
stuck, release = threading.Event(), threading.Event()

def write():
    with forking.no_fork():
        stuck.set()
        release.wait()

ct.configure()
threading.Thread(target=write).start()
stuck.wait()
child = in_child(lambda: make_spans(2))
release.set()
make_spans(1)
assert os.waitpid(child, 0)[1] and ct.flush(60)
"""
    assert "forked_while_busy" in run_script(PRELUDE + source, cwd=tmp_path).stderr
    assert ct.Lens("lens.db").count("spans") == 1


@pytest.mark.parametrize("exists", [False, True])
def test_a_read_only_disk_never_hurts_the_application(tmp_path, open_folder, exists):
    path = open_folder / "lens.db"
    if exists:
        os.chmod(store([span(1)], path=path), 0o444)
    open_folder.chmod(0o555)
    source = """
become_an_ordinary_user()
sys.modules["cortex_telemetry.lens.db.backend"].SPAN_PATIENCE_SECONDS = 0
ct.configure(lens_path=sys.argv[2])
make_spans(5)
print(ct.flush(), health.counts["dropped_total"].totals())
"""
    done = run_script(PRELUDE + source, tmp_path, path, cwd=tmp_path)
    assert done.stdout == "False {('span', 'read_only'): 5}\n"
    assert done.stderr.count("Dropped telemetry") == 1
    assert "write access" in done.stderr
    assert os.listdir(open_folder) == ["lens.db"] * exists


def test_a_disk_that_fills_up_for_a_moment_loses_nothing(tmp_path):
    source = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
ct.configure()
make_spans(3)
assert ct.flush(60)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
make_spans(40)
assert not ct.flush(0.3)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
make_spans(4)
assert ct.flush(60)
"""
    assert "will try again" in run_script(PRELUDE + source, cwd=tmp_path).stderr
    lens = ct.Lens("lens.db")
    assert (lens.count("spans"), sum(lens.dropped().values())) == (47, 0)
    assert lens.sql("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("suffixes", [[""], ["", "-wal"], ["", "-wal", "-shm"]])
def test_a_read_only_copy_can_be_read_and_gains_no_file(tmp_path, open_folder, suffixes):
    writer = backend()
    writer.write_spans([span(1)])
    writer._last_checkpoint = float("inf")  # The next span stays in the log.
    writer.write_spans([span(2, 1)])
    for suffix in suffixes:
        os.chmod(shutil.copy(f"lens.db{suffix}", open_folder), 0o444)
    writer.close()
    open_folder.chmod(0o555)
    source = "become_an_ordinary_user()\nprint(len(ct.Lens(sys.argv[2]).trace().spans))"
    done = run_script(PRELUDE + source, tmp_path, open_folder / "lens.db", cwd=tmp_path)
    assert int(done.stdout) == (2 if "-wal" in suffixes else 1)
    assert len(os.listdir(open_folder)) == len(suffixes)


def test_a_store_on_a_full_disk_can_be_read_since_that_makes_no_file(monkeypatch):
    store([span(1)])
    full = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    assert ct.Lens().count("spans") == 1
    assert os.listdir() == ["lens.db"]


def test_a_prune_beside_a_writer_takes_only_what_was_asked(tmp_path):
    source = """
ct.configure(batch_delay=0.001)
for _ in range(30):
    for tenant in ("north", "south"):
        with ct.usage_context(tenant_id=tenant):
            make_spans(20)
    assert ct.flush(60)
"""
    lens, pruned = ct.Lens(store()), 0
    with start(source, tmp_path) as writer:
        while writer.poll() is None:
            pruned += lens.prune(where={"tenant_id": "north"}).spans
        assert (writer.returncode, writer.stderr.read()) == (0, "")
    assert pruned + lens.prune(where={"tenant_id": "north"}).spans == 600
    assert lens.sql("SELECT attribute(attributes, 'tenant_id'), count(*) FROM spans GROUP BY 1") == [
        ("south", 600)
    ]


def test_the_store_works_under_gevent_and_across_its_fork(tmp_path):
    subjects.package("gevent")
    source = """
import gevent
ct.configure()
gevent.joinall([gevent.spawn(make_spans, 50) for _ in range(10)])
assert ct.flush(60)
assert os.waitpid(in_child(lambda: make_spans(7)), 0)[1] == 0
make_spans(1)
"""
    run_script("from gevent import monkey; monkey.patch_all()" + PRELUDE + source, cwd=tmp_path)
    assert ct.Lens("lens.db").count("spans") == 508
