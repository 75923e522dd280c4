"""What the backend does with each kind of reply."""

import socket
import threading
import time
from email.utils import formatdate

import pytest

import cortex_telemetry as ct
from cortex_telemetry.backends.otlp import client
from cortex_telemetry.backends.otlp.backend import probe
from cortex_telemetry.config import loading
from cortex_telemetry.records import Score
from cortex_telemetry.usage import events
from tests.support import subjects
from tests.support.billing import acme_call
from tests.support.otlp import HANG_UP, JSON, PROTOBUF, SILENCE, Receiver, Reply, official_class
from tests.support.processes import free_port, run_script, wait_for
from tests.support.recording import dropped


def make_spans(count, **attributes):
    for number in range(count):
        ct.span(f"span-{number}", attributes).end()


def names(receiver):
    return [span["name"] for span in receiver.spans()]


def make_call():
    with ct.llm_call(provider="openai", model="gpt-4o") as call:
        call.record_usage(input=10, output=2)


def test_one_bad_value_spoils_nothing(otlp, receiver):
    """A lone surrogate and an object whose repr raises get stand-ins, and all 20 spans go."""

    class Broken:
        def __repr__(self):
            raise RuntimeError("no")

    otlp()
    make_spans(18)
    ct.span("surrogate", {"value": "cut \ud83c"}).end()
    ct.span("broken", {"value": Broken()}).end()
    assert ct.flush()
    assert len(receiver.spans()) == 20
    values = [span["attributes"]["value"] for span in receiver.spans()[18:]]
    assert values == ["cut \ufffd", "<unprintable Broken>"]


def test_retry_after_is_obeyed(otlp, receiver):
    """After 429 with Retry-After: 2, the second try comes 2 s later and nothing is lost."""
    receiver.script(Reply(429, headers={"Retry-After": "2"}))
    otlp()
    make_spans(3)
    assert ct.flush(30)
    first, second = receiver.requests
    assert second.time - first.time >= 2
    assert names(receiver) == ["span-0", "span-1", "span-2"]


def test_retry_after_may_be_a_date(receiver):
    """The header may also be a date."""
    receiver.script(Reply(503, headers={"Retry-After": formatdate(time.time() + 100, usegmt=True)}))
    with pytest.raises(ct.RetryLater) as caught:
        probe(loading.load(overrides={"otlp_endpoint": receiver.url}))
    assert 60 < caught.value.seconds <= 100


@pytest.mark.parametrize(
    "header", ["", "soon", "-5", "nan", "Mon, 01 Jan 1990 00:00:00 GMT", "1 Jan 99999 0:0"]
)
def test_a_useless_retry_after_is_ignored(header):
    assert client.retry_after(header) is None


def test_passing_failures_are_retried(otlp, receiver):
    """502, 503 and 504 are retried, and so is a connection that closes with no reply."""
    receiver.script(HANG_UP, 502, 503, 504)
    otlp()
    make_spans(2)
    assert ct.flush(30)
    assert [request.status for request in receiver.requests] == [HANG_UP.status, 502, 503, 504, 200]
    assert names(receiver) == ["span-0", "span-1"]


@pytest.mark.parametrize(
    ("status", "advice"),
    [(401, "otlpHeaders"), (404, "otlpEndpoint"), (408, "log"), (500, "log")],
)
def test_other_failures_are_final_for_spans(otlp, receiver, caplog, status, advice):
    """The loss is counted, and the log has the server's reason."""
    receiver.script(Reply(status, {"code": 3, "message": "not today"}))
    otlp()
    make_spans(4)
    assert not ct.flush()
    assert len(receiver.requests) == 1
    assert dropped("span", "rejected") == 4
    assert f"answered {status} (not today)" in caplog.text and advice in caplog.text


def test_spans_wait_for_a_collector_that_starts_late(otlp):
    port = free_port()
    otlp(otlp_endpoint=f"http://127.0.0.1:{port}")
    make_spans(5)
    assert not ct.flush(0.1)
    with Receiver(port=port) as late:
        assert ct.flush(30)
        assert len(late.spans()) == 5


def test_a_request_times_out_and_is_sent_again(otlp, receiver):
    receiver.script(SILENCE)
    otlp(otlp_timeout=0.1)
    make_spans(1)
    assert ct.flush(30)
    assert "span-0" in names(receiver)


def test_a_batch_that_is_too_large_is_split(otlp, receiver):
    """With a limit of 100 kB, 40 spans of 10 kB arrive once and one of 300 kB is counted."""
    receiver.answer = lambda request: 413 if len(request.body) > 100_000 else 200
    otlp()
    make_spans(40, text="word " * 2000)
    ct.span("huge", {f"part{number}": "word " * 12_000 for number in range(5)}).end()
    assert not ct.flush(30)
    assert names(receiver) == [f"span-{number}" for number in range(40)]
    assert dropped("span") == dropped("span", "too_large") == 1


def test_a_refusal_before_the_body_is_read_is_heard(otlp):
    """A server that answers 413 and hangs up at once breaks our write, which is no outage."""

    def refuse():
        with server.accept()[0] as connection:
            connection.recv(1024)
            connection.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=refuse, daemon=True).start()
        sender = client.Client(
            client.Endpoint("traces", f"http://127.0.0.1:{server.getsockname()[1]}", {}, *[None] * 7)
        )
        with pytest.raises(ct.TooLarge):
            sender.send([({"padding": "x" * 12_000_000}, [])])


def test_a_request_over_the_protocols_limit_is_never_sent(otlp, receiver, monkeypatch):
    monkeypatch.setattr(client, "MAX_REQUEST_BYTES", 5000)
    otlp()
    make_spans(8, text="word " * 300)
    assert ct.flush()
    assert len(receiver.spans()) == 8
    assert max(len(request.body) for request in receiver.requests) <= 5000


def test_refused_json_is_sent_as_protobuf(otlp, receiver):
    """A receiver that answers JSON with 415 gets all 5 spans as protobuf, and is not asked again."""
    receiver.answer = lambda request: 415 if request.headers["Content-Type"] == JSON else 200
    otlp()
    for _ in range(2):
        make_spans(5)
        assert ct.flush()
    assert [request.status for request in receiver.requests].count(415) == 1
    assert sum(each.body.count(b"span-") for each in receiver.requests if each.status == 200) == 10


def test_forced_json_that_is_refused_names_the_setting(otlp, receiver, caplog):
    """The user sees the status and the setting to change."""
    receiver.answer = lambda request: 415
    otlp(otlp_protocol="http/json")
    make_spans(5)
    assert not ct.flush()
    assert [request.headers["Content-Type"] for request in receiver.requests] == [JSON]
    assert "415" in caplog.text and "otlpProtocol" in caplog.text and "http/protobuf" in caplog.text


@pytest.mark.parametrize("count", [2, "2"])
def test_partial_success_is_counted_and_not_retried(otlp, receiver, caplog, count):
    receiver.script(Reply(200, {"partialSuccess": {"rejectedSpans": count, "errorMessage": "too old"}}))
    otlp()
    make_spans(5)
    assert not ct.flush()
    assert (len(receiver.requests), dropped("span")) == (1, 2)
    assert "too old" in caplog.text


def test_protobuf_replies_are_read(otlp, receiver, caplog):
    partial = official_class("traces", "Response")(partial_success={"rejected_spans": 300})
    status = subjects.package("google.rpc.status_pb2").Status(code=16, message="clé refusée")
    headers = {"Content-Type": PROTOBUF}
    receiver.script(Reply(401, status.SerializeToString(), headers))
    receiver.script(Reply(200, partial.SerializeToString(), headers))
    otlp(otlp_protocol="http/protobuf", batch_delay=60)
    for count in (1, 400):
        make_spans(count)
        assert not ct.flush()
    assert dropped("span") == 301
    assert "clé refusée" in caplog.text


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, {"partialSuccess": None}),
        Reply(200, {"partialSuccess": {"errorMessage": "only a warning"}}),
        Reply(200, {"partialSuccess": {"rejectedSpans": "many"}}),
        Reply(202, b"<html>thanks</html>", {"Content-Type": "text/html"}),
        Reply(204),
        Reply(200, b"\xff\xff\xff", {"Content-Type": PROTOBUF}),
        Reply(200, b"{", {"Content-Length": "50", "Connection": "close"}),
        Reply(200, b" " * (5 * 2**20)),
    ],
)
def test_any_2xx_is_a_delivery(otlp, receiver, reply):
    receiver.script(reply)
    otlp()
    for _ in range(2):
        make_spans(1)
        assert ct.flush()
    assert len(receiver.spans()) == 2


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed(otlp, receiver, caplog, status):
    with Receiver() as other:
        receiver.script(Reply(status, headers={"Location": f"{other.url}/v1/traces"}))
        otlp(otlp_headers={"x-api-key": "violet-key"})
        make_spans(1)
        assert not ct.flush()
        assert not other.connections
    assert dropped("span") == 1
    assert f"{other.url}/v1/traces" in caplog.text


def test_credentials_stay_out_of_the_log_when_the_server_repeats_them(otlp, receiver, caplog):
    def echo(request):
        said = f"{request.path} {request.headers['x-team']} {request.headers['Authorization']} otter \x1b[2J"
        return Reply(403, said.encode(), {"Content-Type": "text/plain"})

    receiver.answer = echo
    otlp(
        otlp_endpoint=f"http://me:otter@127.0.0.1:{receiver.port}?t=heron", otlp_headers={"X-Team": "violet"}
    )
    make_spans(1)
    assert not ct.flush()
    assert receiver.requests[0].headers["Authorization"] == "Basic bWU6b3R0ZXI="
    assert "answered 403" in caplog.text
    assert not any(secret in caplog.text for secret in ("otter", "heron", "violet", "bWU6", "\x1b"))


def test_the_connection_is_kept_and_quietly_replaced(otlp, receiver, caplog):
    otlp()
    for number in range(3):
        if number == 2:
            receiver.hang_up()
        make_spans(1)
        assert ct.flush()
    first, second, third = (request.client_port for request in receiver.requests)
    assert first == second != third
    assert not caplog.text


def test_gzip_is_off_until_asked_for(otlp, receiver):
    for compression in (None, "gzip"):
        otlp(otlp_compression=compression)
        make_spans(1)
        assert ct.flush()
    assert [request.headers["Content-Encoding"] for request in receiver.requests] == [None, "gzip"]
    assert receiver.requests[0].headers["User-Agent"].startswith(f"cortex-telemetry/{ct.__version__} Python/")
    assert len(receiver.spans()) == 2


def test_usage_that_a_receiver_has_no_path_for_is_counted(otlp, receiver, caplog):
    receiver.answer = lambda request: 200 if request.signal == "traces" else 404
    otlp()
    make_call()
    assert not ct.flush()
    assert names(receiver) == ["llm_call"]
    assert dropped("usage", "unsupported") == 1
    assert "otlpSignals" in caplog.text

    otlp(otlp_signals="traces")
    make_call()
    assert ct.flush()
    assert len(receiver.requests_for("logs")) == 1


def test_probe(receiver):
    settings = loading.load(overrides={"otlp_endpoint": f"{receiver.url}?key=otter"})
    assert probe(settings) == f"{receiver.url}/v1/traces"
    assert receiver.spans() == [] and len(receiver.requests) == 1
    receiver.script(401)
    with pytest.raises(ct.Rejected, match=r"401.*otlpHeaders"):
        probe(settings)
    with pytest.raises(ct.RetryLater, match=r"refused.*otlpEndpoint"):
        probe(settings._replace(otlp_endpoint=f"http://127.0.0.1:{free_port()}"))
    with pytest.raises(ct.Rejected, match="otlpSignals"):
        probe(settings._replace(otlp_signals=()))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_has_its_own_connection_and_instance_id(receiver, tmp_path, method):
    source = """
        import multiprocessing, sys
        import cortex_telemetry as ct

        def work(name):
            ct.span(name).end()
            assert ct.flush(30)

        if __name__ == "__main__":
            ct.configure(backend="otlp", otlp_endpoint=sys.argv[1], otlp_headers={"x-team": "a"})
            work("before")
            child = multiprocessing.get_context(sys.argv[2]).Process(target=work, args=("child",))
            child.start()
            child.join()
            work("after")
    """
    run_script(source, receiver.url, method, cwd=tmp_path)
    assert names(receiver) == ["before", "child", "after"]
    before, child, after = (span["resource"]["service.instance.id"] for span in receiver.spans())
    assert before == after != child
    before, child, after = receiver.requests_for("traces")
    assert before.client_port == after.client_port != child.client_port
    assert child.headers["x-team"] == "a"


def test_without_zlib_and_ssl_only_those_features_go(receiver, tmp_path):
    source = """
        import sys
        sys.modules.update(zlib=None, gzip=None, ssl=None, _ssl=None)
        import cortex_telemetry as ct

        ct.configure(backend="otlp", otlp_endpoint=sys.argv[1].replace("http", "https"))
        ct.configure(backend="otlp", otlp_endpoint=sys.argv[1], otlp_compression="gzip")
        ct.span("plain").end()
    """
    done = run_script(source, receiver.url, cwd=tmp_path)
    assert wait_for(lambda: names(receiver)) == ["plain"]
    assert done.stderr.count("no zlib") == 1 and "ssl" in done.stderr


@pytest.mark.parametrize("status", [401, 408, 500])
def test_usage_outlasts_an_answer_that_can_pass(otlp, receiver, status):
    receiver.script(status, signal="logs")
    otlp()
    acme_call()
    assert ct.flush(30)
    assert len(receiver.logs()) == 1


def test_a_batch_that_gets_400_is_split_around_the_culprit(otlp, receiver, caplog):
    receiver.answer = lambda request: 400 if b'"span-17"' in request.body else 200
    otlp(batch_delay=600)
    make_spans(40)
    assert not ct.flush(30)
    assert len(receiver.spans()) == 39 and dropped("span", "rejected") == 1
    assert "otlpProtocol" in caplog.text


def test_a_receiver_that_answers_400_to_everything_is_not_sent_each_span_alone(otlp, receiver):
    receiver.answer = lambda request: 400
    otlp(batch_delay=600)
    make_spans(500)
    assert not ct.flush(30)
    assert dropped("span", "rejected") == 500 and len(receiver.requests) < 50


def test_bodies_are_utf_8_under_4_mib_with_each_prompt_once(otlp, receiver):
    otlp(capture_content=True, batch_delay=600)
    for _ in range(100):
        acme_call(prompt="漢" * 16_000)
    assert ct.flush(60)
    bodies = [request.body for request in receiver.requests_for("traces")]
    assert max(map(len, bodies)) < 4 * 2**20
    assert sum(body.count("漢".encode()) for body in bodies) == 100 * 16_000


def test_one_span_over_4_mib_is_cut_to_fit(otlp, receiver):
    otlp()
    ct.span("huge", {f"part{number}": "漢" * 60_000 for number in range(25)}).end()
    ct.flush(60)
    [span] = receiver.spans()
    assert span["attributes"]["part24"] == "漢" * 8192
    assert dropped("attribute_value", "request_size") > 0


def test_a_score_is_an_evaluation_event(otlp, receiver):
    otlp()
    events.publish_score(Score("1" * 32, "helpful", 0.5, 10**18, "a" * 32))
    assert ct.flush(30)
    [record] = receiver.logs()
    assert (record["eventName"], record["traceId"]) == ("gen_ai.evaluation.result", "a" * 32)
    assert record["attributes"]["gen_ai.evaluation.score.value"] == 0.5
