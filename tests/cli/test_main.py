import os
import subprocess
import sys

import pytest

from cortex_telemetry.cli import common
from cortex_telemetry.cli.main import SUMMARIES
from tests.support.processes import environment, run_cli, run_script
from tests.support.stores import command, span, store


@pytest.mark.parametrize("name", SUMMARIES)
def test_each_command_has_help_with_an_example_and_json(name, capsys):
    text = command(capsys, name, "--help")
    assert f"examples:\n  cortex-telemetry {name}" in text
    assert ("--json" in text) == (name != "run")  # Its output is the program's own.
    assert SUMMARIES[name] in command(capsys)


def test_a_wrong_command_or_option_exits_with_2(capsys):
    assert "Did you mean 'cost'" in command(capsys, "costs", code=2)
    assert "--nope" in command(capsys, "cost", "--nope", code=2)
    assert command(capsys, "--version").startswith("cortex-telemetry ")


def test_options_may_stand_before_the_command(capsys):
    store([span(1)], path="cost")
    expected = command(capsys, "trace", "last", "--db", "cost", "--json")
    assert command(capsys, "--db", "cost", "--json", "trace", "last") == expected
    assert command(capsys, "help", "cost") == command(capsys, "cost", "--help")


@pytest.mark.parametrize("arguments", [["traces"], ["trace", "last"], ["cost"], ["prune", "--vacuum"]])
def test_a_missing_store_is_one_line_and_is_not_created(arguments, capsys):
    message = command(capsys, *arguments, code=1)
    assert message.startswith("error: There is no store at")
    assert message.count("\n") == 1
    assert os.listdir() == []


def test_a_closed_pipe_ends_the_command_quietly():
    store([span(1)])
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "cortex_telemetry", "traces"]
    done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, env=environment(), timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_that_takes_only_ascii_still_gets_the_waterfall(tmp_path):
    store([span(1, name="café"), span(2, 1)])
    text = run_cli("trace", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "caf\\xe9" in text
    assert "`-span-2" in text


def test_a_python_without_sqlite_says_so(tmp_path):
    source = """
    import sys
    sys.modules["sqlite3"] = None
    from cortex_telemetry.cli.main import main
    print([main([name]) for name in ("traces", "cost", "doctor")])
    """
    done = run_script(source, cwd=tmp_path)
    assert done.stdout.endswith("[1, 1, 1]\n")
    assert done.stderr.count("lacks a module") == 2
    assert "Use a Python with sqlite3" in done.stdout


def test_colour_and_progress_show_only_on_a_terminal(capsys, monkeypatch):
    store([span(1, status="error")])
    monkeypatch.setattr(common.Progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)

    def progress():
        with common.Progress("Working") as line:
            line.update(1, 2000)
        return capsys.readouterr().err

    assert "\x1b" not in command(capsys, "trace") + progress()
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert "\x1b[31m" in command(capsys, "trace")
    assert progress() == "\rWorking: 1 of 2,000\x1b[K\r\x1b[K"
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in command(capsys, "trace")
