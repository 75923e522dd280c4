"""TLS and proxies."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading

import pytest

import cortex_telemetry as ct
from cortex_telemetry.backends.otlp.backend import probe
from cortex_telemetry.config import loading
from tests.support import subjects
from tests.support.otlp import Receiver


@pytest.fixture
def authority(tmp_path):
    authority = subjects.package("trustme").CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


def secure_receiver(authority, name="127.0.0.1", mutual=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    if mutual:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return Receiver(tls=context)


def try_with(receiver, **settings):
    return probe(loading.load(overrides={"otlp_endpoint": receiver.url, **settings}))


def test_a_private_authority_must_be_named(authority, otlp):
    with secure_receiver(authority) as secure:
        with pytest.raises(ct.RetryLater, match="otlpCertificate"):
            try_with(secure)
        assert not secure.requests
        otlp(otlp_endpoint=secure.url, otlp_certificate="ca.pem")
        for _ in range(2):
            ct.span("work").end()
            assert ct.flush()
            secure.hang_up()
        assert len(secure.spans()) == 2


def test_the_host_name_is_checked(authority):
    with (
        secure_receiver(authority, "other.example.com") as secure,
        pytest.raises(ct.RetryLater, match="match"),
    ):
        try_with(secure, otlp_certificate="ca.pem")


def test_client_certificate(authority, monkeypatch):
    identity = authority.issue_cert("client.example.com")
    identity.cert_chain_pems[0].write_to_path("client.pem")
    identity.private_key_pem.write_to_path("client.key")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem")
    with secure_receiver(authority, mutual=True) as secure:
        with pytest.raises(ct.RetryLater):
            try_with(secure)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE", "client.pem")
        try_with(secure, otlp_client_key="client.key")
        assert len(secure.requests) == 1


@pytest.mark.parametrize("setting", ["otlpCertificate", "otlpClientCertificate"])
@pytest.mark.parametrize("name", ["missing.pem", "empty.pem"])
def test_a_bad_certificate_file_names_its_setting(otlp, receiver, tmp_path, setting, name):
    (tmp_path / "empty.pem").touch()
    with pytest.raises(ct.SettingsError, match=f"{setting}.*{name}"):
        otlp(otlp_endpoint=f"https://127.0.0.1:{receiver.port}", **{setting: name})


def test_plain_http_goes_through_the_proxy_unless_exempt(receiver, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", f"me:otter@127.0.0.1:{proxy.port}")
        try_with(receiver)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try_with(receiver)
    [proxied], [direct] = proxy.requests, receiver.requests
    assert proxied.path == f"{receiver.url}/v1/traces"
    assert proxied.headers["Host"] == f"127.0.0.1:{receiver.port}"
    assert proxied.headers["Proxy-Authorization"] == "Basic bWU6b3R0ZXI="
    assert direct.headers["Proxy-Authorization"] is None


@contextlib.contextmanager
def tunnel_to(port):
    """A CONNECT proxy that leads to one loopback port. Yields its own port and the requests it saw."""
    seen = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            seen.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            with socket.create_connection(("127.0.0.1", port)) as upstream, contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                opposite = {upstream: self.connection, self.connection: upstream}
                while data := (source := select.select(list(opposite), [], [])[0][0]).recv(65536):
                    opposite[source].sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield server.server_address[1], seen


def test_https_is_tunnelled_and_each_side_sees_only_its_own_key(authority):
    with secure_receiver(authority) as secure, tunnel_to(secure.port) as (port, seen):
        proxy = f"http://me:otter@127.0.0.1:{port}"
        try_with(secure, otlp_certificate="ca.pem", otlp_proxy=proxy, otlp_headers={"x-key": "violet"})
    [connect], [request] = seen, secure.requests
    assert connect.startswith(f"CONNECT 127.0.0.1:{secure.port} ")
    assert "bWU6b3R0ZXI=" in connect and "violet" not in connect
    assert (request.headers["x-key"], request.headers["Proxy-Authorization"]) == ("violet", None)


def test_a_proxy_that_we_cannot_speak_to_is_named(receiver, monkeypatch, caplog):
    with pytest.raises(ct.SettingsError, match="otlpProxy"):
        try_with(receiver, otlp_proxy=f"https://127.0.0.1:{receiver.port}")
    monkeypatch.setenv("http_proxy", f"socks5://127.0.0.1:{receiver.port}")
    try_with(receiver)
    assert "Ignoring HTTP_PROXY" in caplog.text
