import os

import pytest

from tests.support.processes import run_script

FORKS = int(os.environ.get("RACING_FORKS", "6"))

RACE = """
    import os, signal, sys, threading, time, warnings
    import cortex_telemetry as ct

    def call():
        with ct.llm_call("openai", "gpt-4.1") as call:
            call.record_usage(input=1, output=1)

    def scrape():
        ct.Counter(f"jobs_{os.getpid()}", "Jobs.").inc()
        ct.generate_latest()

    def store():
        ct.configure(lens_path=f"{os.getpid()}.db")
        ct.start_span("work").end()
        assert ct.flush(30)

    def in_child(work):
        child = os.fork()
        if not child:
            signal.alarm(60)
            work()
            os._exit(0)
        return os.waitpid(child, 0)[1]

    def race(first_use, delay):
        thread = threading.Thread(target=first_use)
        thread.start()
        time.sleep(delay)
        assert in_child(first_use) == 0
        thread.join()

    warnings.simplefilter("ignore", DeprecationWarning)
    sys.setswitchinterval(0.0005)
    for number in range(int(sys.argv[1])):  # Each race has a process in which nothing is loaded yet.
        assert in_child(lambda: race([call, scrape, store][number % 3], number * 7 % 40 / 2000)) == 0, number
"""

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_a_fork_that_races_a_first_use_hangs_no_child(tmp_path):
    assert "Traceback" not in run_script(RACE, FORKS, cwd=tmp_path, timeout=600).stderr


def test_a_child_imports_afresh_what_another_thread_had_not_finished(tmp_path):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow/part.py").write_text("VALUE = 7")
    (tmp_path / "slow/__init__.py").write_text("from .part import *\nimport __main__\n__main__.pause()\npart")
    script = """
        import os, signal, threading
        import cortex_telemetry

        importing, forked = threading.Event(), threading.Event()
        pause = lambda: (importing.set(), forked.wait())
        threading.Thread(target=__import__, args=["slow"]).start()
        importing.wait()
        if not os.fork():
            signal.alarm(30)
            pause = int
            import slow
            os._exit(slow.part.VALUE)
        forked.set()
        print(os.WEXITSTATUS(os.wait()[1]))
    """
    assert run_script(script, cwd=tmp_path).stdout == "7\n"


def test_a_child_can_collect_garbage_though_another_thread_was_reading_a_file(tmp_path):
    script = """
        import gc, os, signal, threading, time, warnings
        import cortex_telemetry

        def read():
            while True:
                with open(os.__file__, "rb") as file:
                    file.read()

        warnings.simplefilter("ignore", DeprecationWarning)
        threading.Thread(target=read, daemon=True).start()
        for _ in range(15):
            time.sleep(0.003)
            if not (child := os.fork()):
                signal.alarm(20)
                gc.collect()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    assert "Traceback" not in run_script(script, cwd=tmp_path).stderr
