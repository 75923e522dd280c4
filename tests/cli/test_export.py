import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.cli.main import main
from tests.support.otlp import JSON, Receiver, Reply, real_collector
from tests.support.processes import environment, free_port


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "10")
    return tmp_path / "state"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def export(receiver, capsys):
    """Run the command, and return its exit code, its report and its messages."""

    def run(*arguments, to=receiver.url):
        code = main(["export", "--to", to, "--json", *arguments])
        output = capsys.readouterr()
        return code, output.out and json.loads(output.out), output.err

    return run


def store(spans, calls=0, *, prefix="span", **settings):
    """Add to a store, and return the names of the spans."""
    ct.configure(backend="lens", **settings)
    names = [f"{prefix}-{number}" for number in range(spans)]
    for name in names:
        ct.span(name).end()
    for _ in range(calls):
        with ct.usage_context(tenant_id="acme"), ct.llm_call(provider="openai", model="gpt-4o") as call:
            call.record_usage(input=10, output=2)
    assert ct.shutdown(30)
    return names + ["llm_call"] * calls


def names(receiver):
    return [span["name"] for span in receiver.spans()]


def test_a_replay_is_what_the_backend_would_have_sent(receiver, export):
    with Receiver() as live:
        ct.configure(backend=["lens", "otlp"], otlp_endpoint=live.url, otlp_signals="traces,logs")
        with ct.usage_context(tenant_id="acme", attributes={"n": 1}), ct.span("root", kind="server") as root:
            root.event("step", {"tags": ["a", 1.5]})
            with pytest.raises(KeyError), ct.span("child", links=[root]):
                raise KeyError("gone")
            with ct.llm_call(provider="openai", model="gpt-4o") as call:
                call.record_usage(input=10, output=2)
        assert ct.shutdown(30)
    code, report, _ = export()
    assert (code, report["complete"], report["spans"]["sent"], report["usage"]["sent"]) == (0, True, 3, 1)
    for kind in ("traces", "logs"):
        replayed, sent = (
            [{**each, "resource": 0} for each in side.accepted(kind)] for side in (receiver, live)
        )
        assert replayed == sent


def test_each_span_keeps_its_service(receiver, export):
    store(2, service_name="shop")
    store(1, service_name="mail")
    export()
    assert [span["resource"]["service.name"] for span in receiver.spans()] == ["shop", "shop", "mail"]


def test_a_second_run_sends_only_what_is_new(receiver, export):
    expected = store(25, 2)
    export()
    expected += store(3, prefix="later")
    _, report, _ = export(to=f"{receiver.url}/v1/traces")
    assert report["spans"] == {"sent": 3, "rejected": 0, "sent_before": 27, "remaining": 0}
    assert (names(receiver), len(receiver.logs())) == (expected, 2)
    assert export("--restart")[1]["spans"]["sent"] == 30
    with Receiver() as other:
        export(to=other.url)
        assert names(other) == expected


def test_a_later_copy_goes_on_and_is_left_untouched(receiver, export, tmp_path):
    expected = []
    for week in ("first", "second"):
        expected += store(4, prefix=week)
        copy = tmp_path / week / "copy.db"
        copy.parent.mkdir()
        shutil.copy("lens.db", copy)
        copy.chmod(0o400)
        before = copy.read_bytes()
        assert export("--db", str(copy))[0] == 0
        assert copy.read_bytes() == before
    assert names(receiver) == expected


@pytest.mark.parametrize("own_spans", [1, 8])
def test_copies_that_grew_apart_lose_nothing(receiver, export, own_spans):
    store(2)
    shutil.copy("lens.db", "twin.db")
    expected = store(4, prefix="here") + store(own_spans, prefix="there", lens_path="twin.db")
    export()
    export("--db", "twin.db")
    assert set(expected) <= set(names(receiver))


def test_several_stores_and_a_new_store_in_an_old_place(receiver, export):
    expected = store(3) + store(2, prefix="other", lens_path="other.db")
    export("--db", "lens.db", "--db", "other.db")
    os.remove("lens.db")
    expected += store(1, prefix="new")
    export()
    assert names(receiver) == expected


@pytest.mark.parametrize(("status", "advice"), [(401, "answered 401"), (503, "answered 503")])
def test_a_failure_stops_in_front_of_the_batch(receiver, export, status, advice):
    expected = store(35, 1)
    receiver.script(200, status)
    code, report, messages = export("--retry-for", "0")
    assert (code, report["complete"]) == (1, False)
    assert (report["spans"]["sent"], report["spans"]["remaining"], report["usage"]["remaining"]) == (
        10,
        26,
        1,
    )
    assert advice in messages and "again" in messages
    assert export()[0] == 0
    assert (names(receiver), len(receiver.logs())) == (expected, 1)


def test_it_retries_splits_and_falls_back_on_protobuf(receiver, export):
    expected = store(12)
    receiver.script(503, 413)
    assert export()[0] == 0
    assert names(receiver) == expected
    receiver.answer = lambda request: 415 if request.headers["Content-Type"] == JSON else 200
    assert export("--restart")[1]["spans"]["sent"] == 12


def test_what_the_collector_will_never_take_is_reported_and_passed(receiver, export):
    store(12)
    receiver.script(Reply(200, {"partialSuccess": {"rejectedSpans": 3, "errorMessage": "too old"}}))
    receiver.answer = lambda request: 413 if b"span-11" in request.body else 200
    code, report, messages = export()
    assert (code, report["spans"]["sent"], report["spans"]["rejected"]) == (1, 8, 4)
    assert "too old" in messages and "too large" in messages
    assert export()[0] == 0


def test_a_receiver_of_traces_alone_gets_every_span(receiver, export):
    expected = store(2, 1)
    receiver.answer = lambda request: 404 if request.signal == "logs" else 200
    code, _, messages = export()
    assert (code, names(receiver)) == (1, expected)
    assert "--only spans" in messages and "otlpSignals" not in messages
    assert export("--only", "spans")[0] == 0


def test_headers_and_options(receiver, export, state, monkeypatch):
    store(1)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=variable,x-key=old")
    Path("settings.json").write_text(json.dumps({"tracing": {"otlpHeaders": {"x-file": "yes"}}}))
    export(
        "--header",
        "X-Key=a=b",
        "--header",
        "Authorization: Bearer violet",
        "--gzip",
        "--config=settings.json",
    )
    sent = map(
        receiver.requests[0].headers.get, ("x-team", "x-key", "authorization", "x-file", "content-encoding")
    )
    assert list(sent) == ["variable", "a=b", "Bearer violet", "yes", "gzip"]
    assert not any("violet" in path.read_text() for path in state.rglob("*.json"))


def test_the_report_in_words(receiver, capsys):
    store(2, 1)
    for _ in range(2):
        assert main(["export", "--to", receiver.url, "--only", "spans"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Sent 3 spans.",
        "Sent 0 spans; 3 sent before (--restart sends them again).",
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--to", "collector:4318"], 2, "--to must be an http"),
        (["--header", "violet"], 2, "NAME=VALUE"),
        (["--header", "a b=violet"], 2, "--header has a name"),
        (["--retry-for", "nan"], 2, "--retry-for"),
        (["--config", "missing.json"], 2, "missing.json"),
        (["--db", "missing.db"], 1, "missing.db"),
        (["--state", "lens.db"], 1, "--state"),
    ],
)
def test_bad_arguments_send_nothing(receiver, export, arguments, code, message):
    store(1)
    result, _, messages = export(*arguments)
    assert (result, receiver.requests) == (code, [])
    assert message in messages and "violet" not in messages


def test_an_unreachable_collector_is_named(export):
    store(1)
    address = f"http://127.0.0.1:{free_port()}"
    code, _, messages = export("--retry-for", "0", to=address)
    assert code == 1 and address in messages and "--to" in messages


def test_a_damaged_bookmark_starts_again(receiver, export, state):
    expected = store(2)
    export()
    for path in state.rglob("*.json"):
        path.write_text("{")
    assert "damaged" in export()[2]
    assert names(receiver) == expected * 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_and_run_again_it_gets_every_span_to_the_real_collector(receiver, export, tmp_path, stop):
    expected = store(95, 5)
    started = threading.Event()

    def relay(request):
        """Pass each request on, and stop the command while it waits for its third reply."""
        forwarded = urllib.request.Request(collector.url + request.path, request.body, {"Content-Type": JSON})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(forwarded) as reply:
            if len(receiver.requests) == 2 and started.wait():
                process.send_signal(stop)
            return reply.status

    with real_collector(tmp_path) as collector:
        receiver.answer = relay
        command = [sys.executable, "-m", "cortex_telemetry", "export", "--to", receiver.url]
        env = environment(OTEL_BSP_MAX_EXPORT_BATCH_SIZE=10)
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        started.set()
        assert process.wait(60) == (-stop if stop == signal.SIGKILL else 128 + stop)
        assert export()[1]["spans"]["sent_before"] == (20 if stop == signal.SIGKILL else 30)
        # Only a kill can repeat anything, and then only the batch in flight.
        expected += expected[20:30] if stop == signal.SIGKILL else []
        collector.sink.wait_for("traces", len(expected))
        assert len(collector.sink.wait_for("logs", 5)) == 5
    assert sorted(names(collector.sink)) == sorted(expected)
