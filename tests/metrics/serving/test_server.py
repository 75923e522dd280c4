import contextlib
import http.client
import socket
import ssl

import pytest

import cortex_telemetry as ct
from cortex_telemetry.metrics.serving import server as serving
from tests.support import subjects
from tests.support.metrics import scrape_port
from tests.support.processes import http_get, wait_for
from tests.support.prometheus import scraping


@pytest.fixture
def serve(registry):
    ct.Counter("c", "", registry=registry).inc(3)
    with contextlib.ExitStack() as stack:

        def start(port=0, addr="127.0.0.1", **options):
            server, _ = ct.start_http_server(port, addr, registry, **options)
            stack.callback(server.shutdown)
            return server

        yield start


def test_shutdown_ends_the_thread_and_the_connections_and_frees_the_port(registry, serve):
    server, thread = ct.start_http_server(0, "127.0.0.1", registry)
    with socket.create_connection(server.server_address, 10) as idle:
        assert scrape_port(server.server_port).value("c_total") == 3
        server.shutdown()
        server.server_close()
        thread.join(10)
        assert not thread.is_alive() and idle.recv(1) == b""
    assert scrape_port(serve(server.server_port).server_port).value("c_total") == 3


def test_a_port_in_use_raises_with_the_fix(serve):
    port = serve().server_port
    with pytest.raises(OSError, match=f"port {port}.*Choose another"):
        serve(port)


def test_slow_clients_neither_stall_a_scrape_nor_pile_up(serve, monkeypatch):
    monkeypatch.setattr(serving, "MAX_CONNECTIONS", 8)
    server = serve()
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(socket.create_connection(server.server_address, 10)) for _ in range(12)]
        slow[-1].sendall(b"GET /metr")
        assert scrape_port(server.server_port).value("c_total") == 3
        assert slow[0].recv(1) == b""


def test_ipv6(serve):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    assert "c_total 3" in http_get(f"http://[::1]:{serve(addr='::1').server_port}/metrics")


def test_tls_with_client_certificates(serve, tmp_path):
    authority = subjects.package("trustme").CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    server = serve(
        certfile="server.pem", keyfile="server.pem", client_cafile="ca.pem", client_auth_required=True
    )
    context = ssl.create_default_context(cafile="ca.pem")

    def fetch():
        with contextlib.closing(
            http.client.HTTPSConnection(*server.server_address, context=context, timeout=10)
        ) as client:
            client.request("GET", "/metrics")
            return client.getresponse().read()

    with pytest.raises(OSError):
        fetch()
    authority.issue_cert("scraper").configure_cert(context)
    # This client never begins its handshake.
    with socket.create_connection(server.server_address):
        assert b"c_total 3" in fetch()


def test_half_of_the_tls_settings_never_serves_plain_http(serve):
    with pytest.raises(ValueError, match="certfile"):
        serve(client_auth_required=True)
    with pytest.raises(OSError, match=r"missing\.pem"):
        serve(certfile="missing.pem")


def test_prometheus_scrapes_openmetrics_and_returns_the_exemplar(registry, serve, recorder, tmp_path):
    histogram = ct.Histogram("turn.seconds", "Turns.", ["model"], buckets=[0.1, 1], registry=registry)
    ct.Enum("state", "State.", states=["up", "down"], registry=registry)
    ct.Info("build", "Build.", registry=registry).info({"version": "1"})
    with ct.span("turn") as span:
        histogram.labels('a "b"\n').observe(0.3)
    with scraping(serve().server_port, tmp_path) as prometheus:
        [(labels, total)] = wait_for(lambda: prometheus.query("turn_seconds_sum"))
        [found] = wait_for(lambda: prometheus.api("query_exemplars", query="turn_seconds_bucket"))
        assert [
            value for _, value in prometheus.query('c_total + on() state{state="up"} + on() build_info')
        ] == [5]
    assert (labels["model"], total) == ('a "b"\n', 0.3)
    assert (found["seriesLabels"]["le"], found["exemplars"][0]["labels"]) == (
        "1.0",
        {"trace_id": span.trace_id},
    )
