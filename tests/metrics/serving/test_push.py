import functools
import os
import stat
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.metrics import Collector, scrape_port
from tests.support.processes import free_port, running


def registry_with(**values):
    registry = ct.CollectorRegistry()
    for name, value in values.items():
        ct.Gauge(name, "Help.", registry=registry).set(value)
    return registry


def test_a_real_pushgateway_takes_pushes_and_deletes(tmp_path):
    port = free_port()
    gateway = f"127.0.0.1:{port}"
    key = {"path": "/a/b", "empty": "", "odd": "a+b é%2F?", "dots": "..", "plus": "1+1"}
    command = [
        subjects.program("prometheus-pushgateway"),
        f"--web.listen-address={gateway}",
        "--persistence.file=",
    ]

    def held():
        samples = [sample for name in "abc" for sample in scrape_port(port).samples(name)]
        assert all(sample.labels == {**key, "job": "night/ly", "instance": ""} for sample in samples)
        return {sample.name: sample.value for sample in samples}

    with running(command, cwd=tmp_path, port=port, stderr=subprocess.DEVNULL):
        ct.push_to_gateway(gateway, "night/ly", registry_with(a=1, b=2), key)
        ct.pushadd_to_gateway(f"http://{gateway}/", "night/ly", registry_with(b=3), key, compression="gzip")
        assert held() == {"a": 1, "b": 3}
        ct.push_to_gateway(gateway, "night/ly", registry_with(c=4), key)
        assert held() == {"c": 4}
        with pytest.raises(OSError, match=r"400.*inconsistent"):
            clash = ct.CollectorRegistry()
            ct.Summary("c", "Help.", registry=clash)
            ct.push_to_gateway(gateway, "other", clash)
        ct.delete_from_gateway(gateway, "night/ly", key)
        assert held() == {}
        ct.push_to_gateway(gateway, "defaults", ct.REGISTRY)
        assert scrape_port(port).value("uptime_seconds", job="defaults", instance="")


@pytest.fixture
def gateway():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            server.seen.append(self.headers["Authorization"])
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.status, server.address = [], 202, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_credentials_come_from_the_handler_or_the_address(gateway):
    handler = functools.partial(ct.basic_auth_handler, username="u", password="p@")
    ct.pushadd_to_gateway(gateway.address, "job", registry_with(a=1), handler=handler)
    ct.pushadd_to_gateway(f"http://u:p%40@{gateway.address}", "job", registry_with(a=1))
    assert gateway.seen == ["Basic dTpwQA=="] * 2


def test_a_redirect_is_not_taken_for_a_delivery(gateway):
    gateway.status = 302
    with pytest.raises(OSError, match="final address"):
        ct.pushadd_to_gateway(gateway.address, "job", registry_with(a=1))
    assert len(gateway.seen) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"job": ""}, "name of its job"),
        ({"gateway": "ftp://x"}, "http or https"),
        ({"compression": "lz4"}, "'gzip'"),
    ],
)
def test_a_wrong_push_is_refused_before_it_is_sent(options, message):
    with pytest.raises(ValueError, match=message):
        ct.push_to_gateway(**{"gateway": "localhost:1", "job": "a", "handler": pytest.fail, **options})


def test_a_text_file_is_replaced_whole_or_not_at_all(tmp_path):
    path = tmp_path / "job.prom"
    ct.write_to_textfile(path, registry_with(a=1))
    with path.open() as earlier_reader:
        ct.write_to_textfile(str(path), registry_with(a=2))
        assert earlier_reader.read().endswith("a 1.0\n")
    with pytest.raises(ZeroDivisionError):
        ct.write_to_textfile(path, Collector(lambda: 1 / 0))
    (tmp_path / "folder.prom").mkdir()
    with pytest.raises(OSError):
        ct.write_to_textfile(tmp_path / "folder.prom", registry_with(a=3))
    assert sorted(os.listdir(tmp_path)) == ["folder.prom", "job.prom"]
    assert path.read_text().endswith("a 2.0\n")
    (tmp_path / "plain").touch()
    assert stat.S_IMODE(path.stat().st_mode) == stat.S_IMODE((tmp_path / "plain").stat().st_mode)
