import json
import os
import shutil
import socket
from datetime import date
from pathlib import Path

import pytest

from cortex_telemetry.usage.prices.table import PriceTable
from tests.support import subjects
from tests.support.otlp import Receiver
from tests.support.processes import run_script
from tests.support.stores import call, command, command_json, span, store


def problems(capsys, check, *options, code=1, **tracing):
    """The messages of one check that are not ok."""
    Path("settings.json").write_text(json.dumps({"tracing": tracing}))
    result = command_json(capsys, "doctor", "--config", "settings.json", *options, code=code)
    assert result["ok"] == (code == 0)
    return " ".join(
        each["message"] for each in result["checks"] if each["check"] == check and each["status"] != "ok"
    )


def test_a_fresh_folder_is_healthy_and_nothing_is_created_or_contacted(capsys, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    text = command(capsys, "doctor")
    assert "does not exist yet" in text
    assert "None is configured" in text
    assert os.listdir() == []


def test_a_wrong_setting_fails_and_a_wrong_variable_warns(capsys, monkeypatch):
    assert "Did you mean 'lens'" in problems(capsys, "settings", backend="lense")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "many")
    assert "OTEL_BSP_MAX_QUEUE_SIZE" in problems(capsys, "settings", code=0)


def test_a_wrong_endpoint_is_named(capsys):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        assert address in problems(capsys, "collector", otlpEndpoint=f"http://{address}")


@pytest.mark.parametrize(("status", "fix"), [(401, "otlpHeaders"), (404, "otlpEndpoint")])
def test_a_refused_key_and_a_wrong_path_are_named_without_showing_the_key(capsys, status, fix):
    with Receiver() as receiver:
        tracing = {"otlpEndpoint": receiver.url, "otlpHeaders": {"x-api-key": "fake-key-4471"}}
        assert problems(capsys, "collector", code=0, **tracing) == ""
        receiver.script(status)
        message = problems(capsys, "collector", **tracing)
    assert str(status) in message
    assert fix in message
    assert "fake-key-4471" not in message


def test_a_read_only_store_is_named(capsys):
    os.chmod(store([span(1)], path="kept.db"), 0o400)
    assert "kept.db is read-only" in problems(capsys, "store", lensPath="kept.db")


@pytest.mark.parametrize(("free", "code", "words"), [(0, 1, "disk is full"), (5 * 10**7, 0, "50 MB left")])
def test_a_full_disk_fails_and_a_nearly_full_one_warns(capsys, monkeypatch, free, code, words):
    usage = shutil.disk_usage(store([span(1)]))._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert words in problems(capsys, "store", code=code)


def test_a_foreign_a_damaged_and_an_impossible_store_are_named(capsys):
    Path("notes.db").write_text("notes " * 50)
    assert "not a lens store" in problems(capsys, "store", "--db", "notes.db")
    assert "is not a folder" in problems(capsys, "store", lensPath="notes.db/lens.db")
    with open(store([span(1)]), "r+b") as file:
        file.seek(-16_384, os.SEEK_END)
        file.write(b"\xff" * 16_384)
    assert "Move it aside" in problems(capsys, "store")


def test_drops_open_permissions_unpriced_models_and_old_prices_warn(capsys, monkeypatch):
    os.chmod(store(calls=[call(model="mystery")], drops={("span", "queue_full"): 7}), 0o644)
    monkeypatch.setattr(PriceTable, "as_of", date(2020, 1, 1))
    about_store, about_prices = (problems(capsys, check, code=0) for check in ("store", "prices"))
    assert all(words in about_store for words in ("7 span records", "maxQueueSize", "chmod 600"))
    assert all(words in about_prices for words in ("acme/mystery", "days old. Upgrade"))


def test_records_that_a_killed_process_left_are_shown(capsys, tmp_path):
    script = """
        import os, cortex_telemetry as ct
        from tests.support.billing import acme_call
        ct.configure(batch_delay=600)
        acme_call(), acme_call()
        os._exit(0)
    """
    assert "Nothing is waiting" in command(capsys, "doctor")
    run_script(script, cwd=tmp_path)
    assert "lens.db-spool: 2 usage records, from a process that has ended" in problems(
        capsys, "spool", code=0
    )


def test_a_spool_that_cannot_be_written_fails(capsys):
    Path("lens.db-spool").touch()
    assert "not a writable folder" in problems(capsys, "spool")


def test_the_libraries_that_are_found_are_listed(capsys):
    openai = subjects.package("openai")
    assert f"openai {openai.__version__} is watched by ct.instrument()" in command(capsys, "doctor")


def test_a_ledger_that_is_down_is_named_without_its_password(capsys):
    subjects.package("psycopg")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        ledger = f"postgresql://app:hunter2@127.0.0.1:{not_listening.getsockname()[1]}/bill"
        Path("settings.json").write_text(json.dumps({"usage": {"ledger": ledger}}))
        for options in ["settings.json"], ["--db", ledger]:
            text = command(capsys, "doctor", *options, code=1)
            assert "fail  ledger" in text and "hunter2" not in text
