import contextlib
import io
import json
import os
import subprocess
import sys

import pytest

import cortex_telemetry as ct
from tests.support.processes import environment, run_script, write_script
from tests.support.recording import dropped

PRELUDE = """
        import os, signal, sys
        import cortex_telemetry as ct
        ct.configure(backend="stdout")
"""


def start(folder, source, stdout=subprocess.PIPE):
    command = [sys.executable, write_script(folder, PRELUDE + source)]
    env = environment(PYTHONUNBUFFERED="")
    return subprocess.Popen(command, cwd=folder, env=env, stdout=stdout, stderr=subprocess.PIPE)


def test_json_lines_go_to_wherever_stdout_points():
    ct.configure(backend="stdout")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        attributes = {"text": "two\nlines é", "api_key": "violet-4471"}
        with ct.span("outer", attributes) as outer, ct.span("inner", links=[outer]) as inner:
            inner.event("step", {"n": 1})
            inner.set_status("error", "why")
        assert ct.flush()
    first, second = map(json.loads, output.getvalue().splitlines())
    assert (first["name"], first["parent_id"], first["status"]) == ("inner", outer.span_id, "error")
    assert (first["events"][0]["attributes"], first["links"][0]["span_id"]) == ({"n": 1}, outer.span_id)
    assert second["attributes"] == {"text": "two\nlines é", "api_key": "[masked]"}


def test_a_terminal_gets_readable_lines_in_which_text_stays_text(tmp_path):
    source = r"""
        with ct.span("wipe\x1b[2J", {"city\n": "Zürich\x9b", "long": "x " * 500}) as span:
            span.event("step", {"n": 1})
            span.set_status("error", "bell\a")
    """
    ours, theirs = pytest.importorskip("pty").openpty()
    with start(tmp_path, source, stdout=theirs) as process:
        assert process.wait() == 0
    span, event = os.read(ours, 65536).decode().splitlines()
    os.close(ours)
    os.close(theirs)
    assert r' ms  wipe\x1b[2J  ERROR bell\x07  city\n="Zürich\x9b"  long="x x ' in span
    assert span.endswith("...") and span.isprintable()
    assert event.endswith(" ms    step  n=1")


@pytest.mark.parametrize("sigpipe", ["SIG_IGN", "SIG_DFL"])
def test_a_closed_pipe_does_not_hurt_the_application(tmp_path, sigpipe):
    source = f"""
        signal.signal(signal.SIGPIPE, signal.{sigpipe})
        for _ in range(2):
            ct.span("work").end()
            assert not ct.flush()
    """
    reader, writer = os.pipe()
    os.close(reader)
    with start(tmp_path, source, stdout=writer) as process:
        os.close(writer)
        [warning] = process.communicate()[1].decode().splitlines()
    assert process.returncode == 0
    assert "standard output is closed" in warning


def test_a_missing_or_closed_stream_is_counted(monkeypatch):
    closed = io.StringIO()
    closed.close()
    ct.configure(backend="stdout")
    for stream in (None, closed):
        monkeypatch.setattr(sys, "stdout", stream)
        ct.span("work").end()
        assert not ct.flush()
    assert dropped("span", "unwritable") == 2


@pytest.mark.parametrize("blocking", [True, False])
def test_long_lines_from_forked_processes_stay_whole_and_come_once(tmp_path, blocking):
    source = f"""
        os.set_blocking(1, {blocking})
        ct.span("parent").end()
        for child in range(3):
            if not os.fork():
                for number in range(40):
                    ct.span(f"{{child}}-{{number}}", {{"text": "word " * 500 * (number % 20)}}).end()
                os._exit(0 if ct.flush(60) else 1)
        assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
    """
    names = [
        json.loads(line)["name"] for line in run_script(PRELUDE + source, cwd=tmp_path).stdout.splitlines()
    ]
    assert len(names) == len(set(names)) == 121


def test_a_span_does_not_land_inside_the_applications_line(tmp_path):
    source = """
        print("x" * 20_000)  # The text leaves at once, and its newline stays in the buffer.
        ct.span("work").end()
        ct.flush()
    """
    with start(tmp_path, source) as process:
        own, span = process.communicate()[0].splitlines()
    assert (own, json.loads(span)["name"]) == (b"x" * 20_000, "work")
