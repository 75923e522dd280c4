import http.client
import json
import os
import re
import sys
from urllib.parse import urlsplit

import pytest

from cortex_telemetry.lens.views import assets
from cortex_telemetry.lens.web import api, visitors
from tests.support.browsing import Story, serving, trace_id
from tests.support.processes import run_script


def get(url, path, host=None, method="GET"):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request(method, path, headers={} if host is None else {"Host": host})
        reply = connection.getresponse()
        return reply.status, reply.headers, reply.read().decode(errors="replace")
    finally:
        connection.close()


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:4319"])
def test_loopback_names_are_served_on_any_port(url, host):
    assert get(url, "/api/traces", host)[0] == 200


@pytest.mark.parametrize(
    "host", ["", "site.invalid", "localhost.site.invalid", "127.0.0.1.invalid:80", "a@localhost"]
)
@pytest.mark.parametrize("path", ["/", "/api/traces"])
def test_any_other_host_is_refused(url, host, path):
    status, _, body = get(url, path, host)
    assert (status, json.loads(body)) == (403, {"error": f"This server answers only as {url}"})


@pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root can become another account"
)
def test_another_account_cannot_read_the_store(url, tmp_path):
    script = f"""
        import encodings.idna, http.client, os
        os.setuid(65534)
        connection = http.client.HTTPConnection({urlsplit(url).netloc!r})
        connection.request("GET", "/api/traces")
        print(connection.getresponse().status)
    """
    assert run_script(script, cwd=tmp_path).stdout == "403\n"


def test_where_the_system_names_no_accounts_only_the_printed_address_works(sample, monkeypatch, tmp_path):
    monkeypatch.setattr(visitors, "_TABLES", tmp_path)
    with serving(sample) as url, serving(sample) as other:
        secret = urlsplit(url).path
        assert secret != urlsplit(other).path
        assert [get(url, secret + path)[0] for path in ("", "app.js", "api/traces")] == [200] * 3
        refusals = [get(url, "/api/traces"), get(url, "/"), get(url, secret, "site.invalid")]
        assert [(status, secret in body) for status, _, body in refusals] == [(403, False)] * 3


@pytest.mark.parametrize("path", ["/", "/app.js", "/api/store", "/api/trace.html", "/absent"])
def test_every_reply_carries_a_strict_policy(url, path):
    _, headers, _ = get(url, path)
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize("path", ["/../server.py", "/views/../app.js", "/views", "/absent.js", "/api/absent"])
def test_only_the_static_files_are_served(url, path):
    assert get(url, path)[0] == 404


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("spend?since=soon", 400, "Cannot read the date"),
        ("activity?since=2026-03-02&until=2025-01-01", 400, "Swap them"),
        ("traces?after=1", 400, "no cursor"),
        ("traces?min_duration=long", 400, "250ms"),
        ("cost?by=tenent_id", 400, "tenant_id"),
        ("cost?by=model&sort=colour", 400, "Sort by one of"),
        ("trace?id=abc", 404, "starts with 'abc'"),
        (f"optimizer?trace={trace_id(1)}", 404, "no such optimizer run"),
    ],
)
def test_a_bad_query_is_told_its_fault(url, path, status, words):
    answered, _, body = get(url, f"/api/{path}")
    assert answered == status
    assert words in json.loads(body)["error"]


def test_no_request_changes_the_store(url, sample):
    with open(sample.paths[0], "rb") as file:
        before = file.read()
        statuses = {name: get(url, f"/api/{name}?trace={trace_id(5)}")[0] for name in api.ENDPOINTS}
        assert statuses == {**dict.fromkeys(api.ENDPOINTS, 200), "session": 404}
        assert get(url, "/api/traces", method="POST")[0] == 501
        file.seek(0)
        assert file.read() == before


def test_a_store_that_vanishes_is_reported_and_not_made_again(tmp_path):
    with serving(Story().store(tmp_path, drops={("span", "queue_full"): 1})) as address:
        (tmp_path / "lens.db").unlink()
        status, _, body = get(address, "/api/store")
    assert status == 503 and "lens.db" in body
    assert not (tmp_path / "lens.db").exists()


def test_the_modules_of_the_single_page_share_no_name_and_fetch_nothing():
    script = assets.joined_modules("page.js")
    names = re.findall(r"^(?:const|function|class) (\w+)", script, re.MULTILINE)
    assert "Waterfall" in names and len(names) == len(set(names))
    assert not re.search(r"^(import|export) |https?:|fetch\(|</script", script, re.MULTILINE)
