"""However a process ends, what it recorded arrives once."""

import collections
import contextlib
import signal
import sqlite3
import subprocess
import sys
import textwrap

import pytest

from tests.support import subjects
from tests.support.otlp import SILENCE, Receiver
from tests.support.processes import run_script, running, wait_for, write_script

# With this delay, only a stop hook can deliver the spans.
SET_UP = """
import multiprocessing, os, signal, sys, time
import cortex_telemetry as ct

def configure(**settings):
    ct.configure(backend="otlp", otlp_endpoint=sys.argv[1], batch_delay=600, **settings)

def make(name, count=1):
    for _ in range(count):
        with ct.span(name):
            pass

def linger():
    # In short steps: Python takes a signal that arrives just as a sleep begins only once it is over.
    for _ in range(600):
        time.sleep(0.1)

"""


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def run(body, receiver, folder, *arguments, prelude="", **options):
    return run_script(
        prelude + SET_UP + textwrap.dedent(body), receiver.url, *arguments, cwd=folder, **options
    )


def arrived(receiver):
    spans = receiver.spans()
    assert len({span["spanId"] for span in spans}) == len(spans)
    return collections.Counter(span["name"] for span in spans)


def test_a_burst_then_exit_arrives_at_a_collector(receiver, tmp_path):
    run('ct.configure(backend="otlp", otlp_endpoint=sys.argv[1]); make("burst", 100_000)', receiver, tmp_path)
    assert arrived(receiver) == {"burst": 100_000}


def test_a_burst_then_exit_arrives_in_lens(receiver, tmp_path):
    run('ct.configure(); make("burst", 100_000)', receiver, tmp_path)
    with contextlib.closing(sqlite3.connect("lens.db")) as store:
        assert store.execute("SELECT count(*), count(DISTINCT span_id) FROM spans").fetchone() == (
            100_000,
            100_000,
        )


def test_an_exit_handler_that_runs_after_ours_is_delivered(receiver, tmp_path):
    run('import atexit; atexit.register(make, "late", 2); configure(); make("early", 3)', receiver, tmp_path)
    assert arrived(receiver) == {"early": 3, "late": 2}


def test_a_silent_receiver_cannot_hold_up_a_flush_or_the_exit(receiver, tmp_path):
    """Flush and shutdown report failure at their deadline, and exit is bounded too."""
    receiver.answer = lambda request: SILENCE
    body = """
        from cortex_telemetry.lifecycle import stopping
        stopping.STOP_SECONDS = 0.2
        configure(otlp_timeout=0)
        make("stuck", 2000)
        print(ct.flush(0.2), ct.shutdown(0.2))
        configure(otlp_timeout=0)
        make("stuck", 5)
    """
    done = run(body, receiver, tmp_path)  # With no time limit on a request, only a deadline lets this end.
    assert done.stdout.split() == ["False", "False"]
    assert "the next process with the same settings delivers them" in done.stderr


@pytest.mark.parametrize(
    "prelude", ["", "import gevent.monkey; gevent.monkey.patch_all()"], ids=["plain", "gevent"]
)
def test_sigterm_flushes_and_still_ends_the_process(receiver, tmp_path, prelude):
    if prelude:
        subjects.package("gevent")
    script = write_script(
        tmp_path, f'{prelude}{SET_UP}configure(); make("queued", 300); print(flush=True); linger()'
    )
    with running([sys.executable, script, receiver.url], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert arrived(receiver) == {"queued": 300}


def test_sigterm_goes_on_to_the_applications_handler_and_we_keep_working(receiver, tmp_path):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: make("handler"))
        configure()
        make("before", 2)
        os.kill(os.getpid(), signal.SIGTERM)
        make("after", 2)
        print(flush=True)
        time.sleep(60)
    """
    script = write_script(tmp_path, SET_UP + textwrap.dedent(body))
    with running([sys.executable, script, receiver.url], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        wait_for(lambda: arrived(receiver) == {"before": 2, "handler": 1, "after": 2})
        assert process.poll() is None


def test_sigterm_is_left_alone_on_request(receiver, tmp_path):
    body = """
        configure(flush_on_sigterm=False)
        make("first")
        print(signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
    """
    assert run(body, receiver, tmp_path).stdout.strip() == "True"


def test_a_forked_child_delivers_its_own_spans_only(receiver, tmp_path):
    """2 spans queued in the parent and 3 from a child that never flushes arrive once each."""
    body = """
        configure()
        make("warm")
        ct.flush()
        make("parent", 2)
        child = multiprocessing.get_context("fork").Process(target=make, args=("child", 3))
        child.start()
        child.join()
    """
    run(body, receiver, tmp_path)
    assert arrived(receiver) == {"warm": 1, "parent": 2, "child": 3}


def test_forks_in_the_middle_of_delivery_neither_hang_nor_repeat(receiver, tmp_path):
    body = """
        ct.configure(backend=["otlp", "lens"], otlp_endpoint=sys.argv[1], batch_delay=0.001)
        for _ in range(6):
            make("parent", 200)
            with ct.span("around the fork"):
                if os.fork() == 0:
                    make("child", 5)
                    sys.exit()
        for _ in range(6):
            assert os.wait()[1] == 0
    """
    run(body, receiver, tmp_path)
    assert arrived(receiver) == {"parent": 1200, "child": 30, "around the fork": 6}
    with contextlib.closing(sqlite3.connect("lens.db")) as store:
        assert store.execute("SELECT count(*) FROM spans").fetchone() == (1236,)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_left_through_with_delivers_every_finished_task(receiver, tmp_path, method):
    body = """
        if __name__ == "__main__":
            configure()
            make("parent")
            with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
                pool.map(make, ["task"] * 40)
    """
    run(body, receiver, tmp_path, method)
    assert arrived(receiver) == {"parent": 1, "task": 40}


def test_a_child_does_not_miss_a_sigterm_sent_as_it_is_forked(receiver, tmp_path):
    body = """
        from cortex_telemetry.lifecycle import stopping
        stopping.STOP_SECONDS = 0.2  # PyPy's fork hooks hold the import lock, so it waits this long.
        configure()
        for _ in range(10):
            child = os.fork()
            if child == 0:
                linger()
                os._exit(0)
            os.kill(child, signal.SIGTERM)
            assert os.waitpid(child, 0)[1] == signal.SIGTERM
        assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
    """
    run(body, receiver, tmp_path)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_ends_a_worker_that_is_stuck_outside_python(receiver, tmp_path, method):
    body = """
        import hashlib

        def stuck():
            make("finished")
            open("started", "w").close()
            hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

        if __name__ == "__main__":
            configure()
            with multiprocessing.get_context(sys.argv[2]).Pool(1) as pool:
                pool.apply_async(stuck)
                while not os.path.exists("started"):
                    time.sleep(0.05)
                time.sleep(0.05)
    """
    run(body, receiver, tmp_path, method)
    assert arrived(receiver) == {"finished": 1}


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("parent", ["configured", "bare"])
def test_a_child_may_call_configure_itself(receiver, tmp_path, method, parent):
    body = """
        if __name__ == "__main__":
            if sys.argv[3] == "configured":
                configure()
            with multiprocessing.get_context(sys.argv[2]).Pool(2, configure) as pool:
                pool.map(make, ["task"] * 10)
    """
    run(body, receiver, tmp_path, method, parent)
    assert arrived(receiver) == {"task": 10}


def test_sigterm_flushes_two_copies_and_still_ends_the_process(receiver, tmp_path):
    body = """
        configure()
        make("first")
        os.symlink(ct.__path__[0], "second_copy")
        import second_copy as ct
        configure()
        make("second")
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(30)
    """
    assert run(body, receiver, tmp_path, check=False).returncode == -signal.SIGTERM
    assert arrived(receiver) == {"first": 1, "second": 1}


def test_final_metrics_go_even_if_spans_are_stuck(receiver, tmp_path):
    receiver.answer = lambda request: SILENCE if request.signal == "traces" else 200
    body = """
        from cortex_telemetry.lifecycle import stopping
        stopping.STOP_SECONDS = 2
        configure(otlp_timeout=0)
        ct.Counter("jobs", "Jobs.").inc()
        make("stuck")
    """
    run(body, receiver, tmp_path)
    assert "jobs_total" in [metric["name"] for metric in receiver.metrics()]


def test_a_sigterm_that_the_waiting_main_thread_missed_is_sent_to_it_again(receiver, tmp_path):
    body = """
        import threading
        from cortex_telemetry.lifecycle import sigterm

        configure()
        sigterm.start_backstop()
        make("queued")
        threading.Timer(0.1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
        time.sleep(600)
    """
    assert run(body, receiver, tmp_path, check=False).returncode == -signal.SIGTERM
    assert arrived(receiver) == {"queued": 1}
