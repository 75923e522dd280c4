import json
import signal
import subprocess
import sys

import pytest

from tests.support.processes import running
from tests.support.stores import (
    HOSTILE_NAMES,
    call,
    command,
    command_json,
    days_ago,
    price_file,
    span,
    store,
    trace_id,
)


@pytest.fixture
def two_traces():
    old = span(1, name="old", ms=(0, 2500), status="error", attributes={"tenant_id": "north", "q": "a=b"})
    store([old, span(2, 9, trace=2, name="new", at=days_ago(0.5))], [call(), call(model="mystery")])


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("", ["new", "old"]),
        ("--since 24h", ["new"]),
        ("--until 2026-02-10", ["old"]),
        ("--status ERROR --min-duration 2s --model acme-1", ["old"]),
        ("--tenant-id north --attr q=a=b", ["old"]),
        ("--name NE --max-duration 1s", ["new"]),
        ("--order slowest -n 1", ["old"]),
        ("--search nowhere", []),
    ],
)
def test_options_filter_the_list(two_traces, capsys, options, names):
    assert [each["name"] for each in command_json(capsys, "traces", *options.split())["traces"]] == names


def test_the_table_shows_gaps_and_caveats_and_how_to_go_on(two_traces, capsys):
    store(drops={("span", "queue_full"): 3})
    text = command(capsys, "traces", "--prices", price_file())
    for words in ("start (UTC)", "new [gap]", "$0.010000 (1 unpriced)", "3 spans from around this time"):
        assert words in text
    cursor = command_json(capsys, "traces", "-n", 1)["next"]
    assert f"--after {cursor}" in command(capsys, "traces", "-n", 1)
    last_page = command_json(capsys, "traces", "-n", 1, "--after", cursor)
    assert (last_page["traces"][0]["trace_id"], last_page["next"]) == (trace_id(1), None)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--since 01/02/2026", "ambiguous"),
        ("--where plan", "KEY=VALUE"),
        ("--feature a --feature b", "two values"),
        ("--min-duration soon --follow", "250ms"),
        ("--limit -3", "not -3"),
    ],
)
def test_a_wrong_option_says_the_fix(two_traces, capsys, options, words):
    assert words in command(capsys, "traces", *options.split(), code=2)


@pytest.mark.parametrize("name", [*HOSTILE_NAMES, "=1+1", "\x7f"])
def test_hostile_text_stays_text_in_every_command(name, capsys):
    who = {"tenant_id": name}
    store([span(1, name=name, attributes=who)], [call(context=who, model=name)])
    for arguments in (["traces"], ["trace"], ["cost", "--by", "tenant_id"], ["doctor"]):
        for text in (command(capsys, *arguments), command(capsys, *arguments, "--json")):
            assert text.replace("\n", "").isprintable()
            assert not name.isprintable() or name in text
    assert command_json(capsys, "traces")["traces"][0]["name"] == name


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_follow_waits_for_the_store_and_prints_each_new_trace(tmp_path):
    arguments = [sys.executable, "-m", "cortex_telemetry", "traces", "--follow", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell may have started the tests with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with running(arguments, cwd=tmp_path, **pipes) as process:
        signal.signal(signal.SIGINT, previous)
        assert "Following" in process.stderr.readline()
        for number in (1, 2):
            store([span(1, trace=number)])
            assert json.loads(process.stdout.readline())["trace_id"] == trace_id(number)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("", "")
        assert process.returncode == 130
