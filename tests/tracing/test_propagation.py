import http.server
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.processes import http_get
from tests.support.recording import dropped

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
GOOD = f"00-{TRACE}-{PARENT}-01"


def hop(headers, **options):
    """The headers that a service sends on, given those that it received."""
    with ct.span("server", parent=ct.extract(headers)):
        return ct.inject({}, **options)


@pytest.mark.parametrize(
    "headers",
    [
        {"traceparent": GOOD},
        {"TraceParent": f" \t{GOOD}\t "},
        [(b"TRACEPARENT", GOOD.encode())],
        {"traceparent": [GOOD]},
        {"traceparent": f"cc-{TRACE}-{PARENT}-01"},
        {"traceparent": f"cc-{TRACE}-{PARENT}-01-what-the-future-holds"},
        {"traceparent": f"00-{TRACE}-{PARENT}-fd"},
    ],
)
def test_a_good_header_continues_the_trace(recorder, headers):
    sent = hop(headers)
    ct.flush()
    span = recorder.one("server")
    assert (span.trace_id, span.parent_id, span.flags) == (TRACE, PARENT, 0x301)
    assert sent == {"traceparent": f"00-{TRACE}-{span.span_id}-01"}


@pytest.mark.parametrize(
    "headers",
    [
        {"traceparent": GOOD.upper()},
        {"traceparent": f"00-{'0' * 32}-{PARENT}-01"},
        {"traceparent": f"00-{TRACE}-{'0' * 16}-01"},
        {"traceparent": f"ff-{TRACE}-{PARENT}-01"},
        {"traceparent": f"{GOOD}-more"},
        {"traceparent": f"{GOOD}\n"},
        {"traceparent": f"cc-{TRACE}-{PARENT}-01.more"},
        {"traceparent": GOOD[:-1]},
        [("traceparent", GOOD), ("Traceparent", GOOD)],
        [("traceparent", f"cc-{TRACE}-{PARENT}-01-x")] * 2,
        {"traceparent": None},
        {7: 7},
        None,
        "text",
    ],
)
def test_a_bad_header_starts_a_new_trace_without_its_state(recorder, headers):
    if isinstance(headers, dict):
        headers = {**headers, "tracestate": "a=1"}
    with ct.span("enclosing") as enclosing:
        sent = hop(headers)
    ct.flush()
    span = recorder.one("server")
    assert span.parent_id is None and span.trace_id not in (TRACE, enclosing.trace_id)
    assert sent == {"traceparent": f"00-{span.trace_id}-{span.span_id}-03"}


@pytest.mark.parametrize("flags", ["00", "01", "02", "03"])
def test_the_callers_flags_are_passed_on_and_obeyed(recorder, flags):
    assert hop({"traceparent": f"00-{TRACE}-{PARENT}-{flags}"})["traceparent"][-2:] == flags
    ct.flush()
    assert len(recorder.spans) == int(flags) % 2


@pytest.mark.parametrize(
    ("received", "sent"),
    [
        (["a=1 , ,\tb= 2 ", "", "c@d=3"], "a=1,b= 2,c@d=3"),
        (["a=1,a=2"], "a=1"),
        *[(["ok=1", bad], None) for bad in ("BAD=1", "@x=1", "a=", "b=x=y", f"{'k' * 257}=1")],
        ([",".join(f"k{n}=v" for n in range(32))], ",".join(f"k{n}=v" for n in range(32))),
        ([",".join(f"k{n}=v" for n in range(33))], None),
        ([""], None),
    ],
)
def test_tracestate(recorder, received, sent):
    headers = hop([("traceparent", GOOD), *(("TraceState", value) for value in received)])
    assert headers.get("tracestate") == sent
    assert TRACE in headers["traceparent"]


def test_baggage_stands_without_a_parent_and_keeps_its_properties(recorder):
    received = [("baggage", "a = 1+1 ; p ; q = 2 , bad key=1, empty="), ("Baggage", "b=x=%C3%A9%FF,novalue")]
    with ct.span("server", parent=ct.extract(received)), ct.span("child"):
        assert ct.current_baggage() == {"a": "1+1", "empty": "", "b": "x=é\ufffd"}
        assert ct.inject({})["baggage"] == "a=1+1;p;q=2,empty=,b=x=%C3%A9%FF"
        assert ct.inject({}, baggage={"a": 'x, "y"'})["baggage"].startswith("a=x%2C%20%22y%22,empty=")


def test_baggage_past_its_limits_loses_whole_members(recorder):
    members = [f"k{number}=v" for number in range(70)]
    assert hop({"baggage": ",".join(members)})["baggage"] == ",".join(members[:64])
    assert dropped("baggage") == 6
    fits = f"a={'x' * 8190}"
    assert hop({"baggage": f"{fits},b=1"})["baggage"] == fits


@given(st.text(max_size=200))
def test_any_baggage_value_survives_a_hop(value):
    with ct.span("server", parent=ct.extract(ct.inject({}, baggage={"key": value}))):
        assert ct.current_baggage() == {"key": value}


def test_attribution_is_neither_sent_nor_trusted_unless_asked(recorder):
    with ct.usage_context(tenant_id="north", attributes={"plan": "pro"}), ct.span("client"):
        assert list(ct.inject({})) == ["traceparent"]
        headers = ct.inject({}, attribution=True)
    assert list(hop(headers)) == ["traceparent"]
    parent = ct.extract(headers)
    with ct.usage_context(**parent.attribution), ct.span("trusting", parent=parent):
        pass
    ct.flush()
    assert recorder.one("server").attributes == {}
    assert recorder.one("trusting").attributes == {"tenant_id": "north", "plan": "pro"}


def test_forwarded_headers_do_not_keep_the_callers_parent(recorder):
    with ct.span("client"):
        headers = ct.inject({"TraceParent": GOOD, "tracestate": "old=1", "Accept": "*/*"})
    assert sorted(headers) == ["Accept", "traceparent"]


def test_a_service_with_tracing_off_passes_the_trace_on():
    received = {"traceparent": GOOD, "tracestate": "a=1", "baggage": "b=2"}
    assert hop(received) == received


def test_propagators_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("OTEL_PROPAGATORS", "none")
    ct.configure(backend=ct.Backend())
    assert hop({"traceparent": GOOD, "baggage": "a=1"}) == {}


def test_a_trace_goes_both_ways_with_the_opentelemetry_sdk(recorder):
    sdk = subjects.package("opentelemetry.sdk.trace")
    propagate = subjects.package("opentelemetry.propagate")
    baggage = subjects.package("opentelemetry.baggage")
    tracer = sdk.TracerProvider().get_tracer("peer")
    peer = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/peer":
                context = propagate.extract(self.headers)
                with tracer.start_as_current_span("peer", context) as span:
                    peer.update(span=span, baggage=dict(baggage.get_all(context)))
                    headers = {}
                    propagate.inject(headers)
                    http_get(f"{url}/ours", headers)
            else:
                with ct.span("callback", parent=ct.extract(self.headers)):
                    pass
            self.send_response(200)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with ct.span("client", parent=ct.extract({"traceparent": GOOD, "tracestate": "a=1"})) as client:
            http_get(f"{url}/peer", ct.inject({}, baggage={"city": "São Paulo"}))
        server.shutdown()
    ct.flush()
    callback = recorder.one("callback")
    assert f"{peer['span'].parent.span_id:016x}" == client.span_id
    assert peer["baggage"] == {"city": "São Paulo"}
    assert (callback.trace_id, callback.trace_state) == (TRACE, "a=1")
    assert callback.parent_id == f"{peer['span'].context.span_id:016x}"
