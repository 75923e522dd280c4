import functools
import json
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from cortex_telemetry.cli import ui
from cortex_telemetry.cli.main import main
from tests.support.browsing import sample_story
from tests.support.processes import ROOT, http_get, running


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_it_serves_from_a_zip_under_another_name_until_ctrl_c(tmp_path):
    sample_story().store(tmp_path)
    shutil.copytree(
        ROOT / "cortex_telemetry", tmp_path / "copy/renamed", ignore=shutil.ignore_patterns("*.pyc")
    )
    archive = shutil.make_archive(str(tmp_path / "app"), "zip", tmp_path / "copy")
    command = [sys.executable, "-m", "renamed", "ui", "--port", "0", "--json", "--prices", "prices.json"]
    # A test run that a shell put in the background would hand down an ignored SIGINT.
    hear_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": hear_ctrl_c}
    with running(command, cwd=tmp_path, env={"PYTHONPATH": archive}, **options) as server:
        url = json.loads(server.stdout.readline())["url"]
        assert url.startswith("http://127.0.0.1:")
        assert "<title>Lens</title>" in http_get(url)
        assert "overviewView" in http_get(f"{url}views/overview.js")
        assert json.loads(http_get(f"{url}api/cost"))["total"]["cost_usd"] == "0.202"
        server.send_signal(signal.SIGINT)
        assert server.communicate(timeout=30) == (b"", b"")
        assert server.returncode == 0


def test_a_missing_store_is_refused_and_not_made(tmp_path, capsys):
    assert main(["ui", "--port", "0"]) == 1
    assert "lens.db" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_port_that_cannot_be_had_is_named(tmp_path, capsys, taken_port):
    sample_story().store(tmp_path)
    for port in taken_port, 70_000:
        assert main(["ui", "--port", str(port)]) == 1
        assert f"Cannot listen on port {port}" in capsys.readouterr().err


def test_another_port_stands_in_for_a_taken_default(tmp_path, capsys, monkeypatch, taken_port):
    sample_story().store(tmp_path)
    monkeypatch.setattr(ui, "DEFAULT_PORT", taken_port)
    monkeypatch.setattr(ui.LensServer, "serve_forever", lambda server: None)
    assert main(["ui"]) == 0
    printed = capsys.readouterr().out
    assert "http://127.0.0.1:" in printed and f":{taken_port}/" not in printed
