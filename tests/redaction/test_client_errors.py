"""With capture off, an error does not bring back what its span's attributes lost."""

import subprocess
import sys

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.providers import MockProvider, Reply

FAILING_STATEMENT = """
import sqlite3
from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
import cortex_telemetry as ct

ct.install_otel_bridge()
SQLite3Instrumentor().instrument()
with ct.testing.capture() as seen:
    try:
        with ct.span("request"):
            sqlite3.connect(":memory:").cursor().execute("select 'a' 'b' 'Ann Lee'")
    except sqlite3.OperationalError as error:
        assert "Ann Lee" in str(error)
print(seen.spans)
"""


def test_a_database_error_loses_the_literals_that_it_quotes():
    subjects.package("opentelemetry.instrumentation.sqlite3")
    recorded = subprocess.check_output([sys.executable, "-c", FAILING_STATEMENT], text=True)
    assert "OperationalError: near" in recorded
    assert "Ann Lee" not in recorded


def test_an_http_error_loses_the_tokens_in_its_path():
    httpx = subjects.package("httpx")
    request = httpx.Request("GET", f"https://example.com/notify/{'a1B2' * 6}?to=ann")
    with ct.testing.capture() as seen, pytest.raises(httpx.HTTPStatusError), ct.span("notify"):
        httpx.Response(404, request=request).raise_for_status()
    assert "https://example.com/notify/[masked]?..." in str(seen.spans)
    assert "a1B2" not in str(seen.spans)


def test_an_http_error_in_a_tool_loses_what_fills_its_url():
    httpx, requests = subjects.package("httpx"), subjects.package("requests")

    def read(name):
        request = httpx.Request("GET", f"https://example.com/wiki/{name.replace(' ', '_')}")
        httpx.Response(404, request=request).raise_for_status()

    def fetch(url):
        requests.Request("GET", url).prepare()

    name = "Ann O'Lee"
    with ct.testing.capture() as seen:
        for tool in read, fetch:
            with pytest.raises((httpx.HTTPError, ValueError)), ct.tool_execution("fetch"):
                tool(name)
    assert "'404 Not Found' for url 'https://example.com/wiki/...'" in seen.spans[0].status_message
    assert "Lee" not in str(seen.spans)


def test_a_validation_error_names_the_place_and_quotes_no_data():
    jsonschema, pydantic = subjects.package("jsonschema"), subjects.package("pydantic")
    with ct.testing.capture() as seen:
        with pytest.raises(jsonschema.ValidationError), ct.span("schema"):
            jsonschema.validate({"age": "Ann Lee"}, {"properties": {"age": {"type": "integer"}}})
        with pytest.raises(pydantic.ValidationError), ct.span("model"):
            pydantic.TypeAdapter(dict[str, int]).validate_python({"Ann Lee": "old"})
    assert seen.span("schema").status_message == "ValidationError: $.age: type"
    assert "Ann Lee" not in str(seen.spans)


def test_a_key_that_the_provider_quotes_is_masked_whatever_its_shape():
    key = "9f86d081884c7d65" * 2
    with MockProvider() as provider, ct.testing.capture() as seen:
        provider.reply = Reply(status=401, text=f"Nobody has {key}")
        openai = subjects.package("openai")
        client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=key)
        with pytest.raises(openai.AuthenticationError), ct.span("request"):
            client.chat.completions.create(model="gpt-4o", messages=[])
    assert "Nobody has [masked]" in seen.span("request").status_message
    assert key not in str(seen.spans)
