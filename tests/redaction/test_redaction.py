import collections
import contextlib
import json
import logging
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortex_telemetry as ct
from cortex_telemetry import health
from cortex_telemetry.redaction.credentials import Redactor, printable
from cortex_telemetry.redaction.scrubbing import Scrubber
from tests.support import subjects
from tests.support.recording import Recorder

# Assembled, so that no scanner takes this file for a leak.
BODY = "a1B2" * 8
SHAPES = [
    *(
        prefix + BODY
        for prefix in "sk- sk-proj- sk-ant-api03- sk_live_ gsk_ xai- hf_ AIza ghp_ xoxb-".split()
    ),
    "AKIA" + "A1B2" * 4,
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    f"-----BEGIN RSA {'PRIVATE'} KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----",
]
TEXTS = {
    **{f"using {shape} now": "using [masked] now" for shape in SHAPES},
    "sent Bearer abc.def-1 today": "sent Bearer [masked] today",
    "authorization: Basic dXNlcjpwdw== next": "authorization: [masked] next",
    "postgres://app:p@ss:w0rd@db/x": "postgres://app:[masked]@db/x",
    "redis://:hunter2@cache": "redis://:[masked]@cache",
    "GET /v1?key=abc123&page=2": "GET /v1?key=[masked]&page=2",
    "/cb?access_token=abc&max_tokens=5": "/cb?access_token=[masked]&max_tokens=5",
    "Client(api_key='two words', n=1)": "Client(api_key='[masked]', n=1)",
    '{"x-api-key": "abc", "n": 1}': '{"x-api-key": "[masked]", "n": 1}',
    '{\\"password\\":\\"abc\\"}': '{\\"password\\":\\"[masked]\\"}',
    '{"password": "ab\\"c", "n": 1}': '{"password": "[masked]", "n": 1}',
    "[(b'authorization', b'Basic abc')]": "[(b'authorization', b'[masked]')]",
    "Cookie: a=1; b=2\nHost: x": "Cookie: [masked]\nHost: x",
    "DB_PASSWORD = 1234": "DB_PASSWORD = [masked]",
    "Incorrect API key provided: fake-key-4471.": "Incorrect API key provided: [masked].",
    "Invalid API key: fake-key-4471": "Invalid API key: [masked]",
    "Authorization: Bearer abc": "Authorization: Bearer [masked]",
    "sent Basic dXNlcjpwYXNzd29yZA== today": "sent Basic [masked] today",
    "postgres://app:pa/ss@db/x": "postgres://app:[masked]@db/x",
    "smtp://me@example.com:hunter2@mail": "smtp://me@example.com:[masked]@mail",
    "Command '['mysql', '--password', 'abc']'": "Command '['mysql', '--password', '[masked]']'",
    "curl --api-key abc -v": "curl --api-key [masked] -v",
    "api_key => 'abc'": "api_key => '[masked]'",
    "token: abc123": "token: [masked]",
}
HARMLESS = [
    "max_tokens=256, token: 12, tokens_in: 7",
    "the bearer of bad news took a risk-free-and-very-long-winded task-oriented-approach-to-it",
    "api_key=None",
    "Missing Bearer token. Basic authentication is off.",
    "time_to_first_token: 120ms, pass=0.9",
    "Unexpected token: end, second pass: done.",
    '{"url":"http://host:80","mail":"a@b"} http://host:8080?mail=a@b http://[::1]:80?a@b',
    "https://example.com:8443/a@b",
    "route_key=eu-1 if token == other",
    "Missing API key: set it in the environment",
    "550e8400-e29b-41d4-a716-446655440000",
]


@pytest.mark.parametrize(("text", "masked"), TEXTS.items())
def test_credentials_inside_text_are_masked(text, masked):
    assert Redactor().text(text) == masked
    assert Redactor().text(masked) == masked


@pytest.mark.parametrize("text", HARMLESS)
def test_ordinary_text_is_left_alone(text):
    assert Redactor().text(text) == text


@pytest.mark.parametrize(
    "key",
    "api_key apiKey X-API-Key OPENAI_API_KEY Authorization http.request.header.authorization "
    "password db.passwd client_secret access_token sessionToken token Set-Cookie credentials private_key "
    "aws_secret_access_key Ocp-Apim-Subscription-Key auth".split(),
)
def test_credential_keys(key):
    assert Redactor().is_secret(key, "value")


@pytest.mark.parametrize(
    "key",
    "max_tokens tokens_in token_count gen_ai.usage.input_tokens gen_ai.token.type route_key key author "
    "time_to_first_token_ms session_id app.key_3 monkey bypass secretary secret_count eos_token".split(),
)
def test_harmless_keys(key):
    assert not Redactor().is_secret(key, "value")


def test_no_secret_leaves_by_any_route(recorder, caplog):
    """Not in attributes, events, error text or our logs, while token counts stay readable."""
    headers = {"Authorization": "Bearer other-secret-9", "Accept": "*/*"}
    attributes = {"api_key": "fake-key-4471", "request": {"headers": headers}, "max_tokens": 256}
    with pytest.raises(RuntimeError), ct.span("call", attributes) as span:
        span.event("sent", {"headers": list(headers.items()), "note": "with fake-key-4471"})
        with ct.span("child"):
            raise RuntimeError("rejected fake-key-4471 and other-secret-9")
    ct.flush()
    with caplog.at_level(logging.WARNING):
        health.fail("test", "quoted", "the server said fake-key-4471")
    everything = repr(recorder.spans) + caplog.text
    assert "fake-key-4471" not in everything and "other-secret-9" not in everything
    assert recorder.one("child").status_message == "RuntimeError: rejected [masked] and [masked]"
    assert recorder.one("call").attributes["max_tokens"] == 256
    assert recorder.one("call").attributes["request"]["headers"]["Accept"] == "*/*"
    assert "the server said [masked]" in caplog.text


def test_each_of_many_tenants_keys_is_masked_in_its_own_error(recorder):
    for number in range(100):
        key = f"own-key-{number:03}"
        with (
            contextlib.suppress(OSError),
            ct.span("call", {"url": f"/{key}", "token": key}),
            ct.span("child"),
        ):
            raise OSError(f"refused {key}")
    ct.flush()
    assert len(recorder.spans) == 200 and "own-key" not in repr(recorder.spans)


def test_an_error_is_masked_for_a_credential_on_a_span_that_is_still_open(recorder):
    with ct.span("turn", {"client": {"api_key": "fake-key-4471"}}), ct.span("step"):
        with contextlib.suppress(OSError), ct.span("call"):
            raise OSError("refused fake-key-4471")
        with ct.span("note") as note:
            note.event("sent", {"url": "/fake-key-4471"})
        assert ct.flush(60)
        assert len(recorder.spans) == 2 and "fake-key" not in repr(recorder.spans)


def test_two_words_are_no_header_and_a_score_is_no_password():
    data = {"tags": ["auth", "login"], "pass": 18, "first_pass": 0.9}
    assert Scrubber(Redactor(), 99).scrub(data) == data
    assert Scrubber(Redactor(), 99).scrub([["auth", "login"]]) == [["auth", "[masked]"]]


def test_a_named_tuple_is_masked_by_its_names(recorder):
    login = collections.namedtuple("Login", "user password")("bob", "hunter2")
    ct.span("connect", {"login": login}).end()
    ct.flush()
    assert recorder.one("connect").attributes == {"login": {"user": "bob", "password": "[masked]"}}


def test_validation_and_retry_errors_quote_no_content():
    """Nor the name of an extra field, which the model wrote."""
    pydantic, pydantic_ai, fastapi = map(subjects.package, ("pydantic", "pydantic_ai", "fastapi"))
    with pytest.raises(ValueError) as invalid:
        pydantic.create_model("Out", __config__={"extra": "forbid"}, n=(int, ...))(**{"violet-otter": 1})
    errors = [
        invalid.value,
        fastapi.exceptions.ResponseValidationError(invalid.value.errors()),
        pydantic_ai.ModelRetry("violet-otter"),
    ]
    with ct.testing.capture() as seen:
        for error in errors:
            with contextlib.suppress(Exception), ct.span("run"):
                raise RuntimeError("gave up") from error
    assert "n: missing" in repr(seen.spans[1]) and "violet-otter" not in repr(seen.spans)


def test_names_keys_and_the_ledger_are_masked_too(recorder):
    scope = ct.usage_context(tenant_id="north", attributes={"password": "hunter2"})
    with scope, ct.span(f"GET {SHAPES[0]}", {SHAPES[1]: 1}), ct.llm_call(provider="acme", model="m") as call:
        call.record_usage(input=1, output=1)
    ct.flush()
    assert recorder.one("GET [masked]").attributes == {
        "[masked]": 1,
        "tenant_id": "north",
        "password": "[masked]",
    }
    assert recorder.usage[0].to_dict()["context"] == {
        "tenant_id": "north",
        "attributes": {"password": "[masked]"},
    }


def test_a_secret_cut_by_the_length_limit_is_still_masked():
    recorder = Recorder()
    ct.configure(backend=recorder, max_value_length=16)
    with ct.span("cut", {"note": f"key is {SHAPES[0]}"}):
        pass
    ct.flush()
    assert recorder.one("cut").attributes == {"note": "key is [masked]"}


def test_users_add_rules():
    recorder = Recorder()
    ct.configure(backend=recorder, redact_keys=["card number"], redact_patterns=[r"^ACME-\d+$"])
    with ct.span("custom", {"user.cardNumber": 4111, "other": "text", "ticket": "ACME-12", "note": "ssn: 1"}):
        pass
    ct.flush()
    assert list(recorder.one("custom").attributes.values()) == ["[masked]", "text", "[masked]", "ssn: 1"]


@pytest.mark.parametrize(
    "unit",
    [
        "eyJ",
        "eyJ-",
        "sk-",
        "://",
        "://a:",
        "a",
        "token=",
        'token="',
        "Bearer ",
        "?key",
        "cookie:",
        "Basic ",
        "--token ",
        "API key ",
        "-----BEGIN ",
    ],
)
def test_repetitive_text_finishes(unit):
    # A quadratic rule would take hours on this much, and hit the suite's timeout.
    text = unit * (300_000 // len(unit)) + f" @ PRIVATE KEY = {SHAPES[0]}"
    assert BODY not in Redactor().text(text)


fragments = st.sampled_from([*TEXTS, *HARMLESS, "password", "\ud83c", "\n", "=", " ", "Bearer ", '"'])
texts = st.lists(fragments | st.text(max_size=4), max_size=3).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(values, max_size=3))
def test_the_batch_check_never_passes_what_scrubbing_would_change(batch):
    passed = Scrubber(Redactor(), 200).is_clean(batch)
    scrubbed = [Scrubber(Redactor(), 200).scrub(value) for value in batch]
    assert not passed or scrubbed == batch
    assert Scrubber(Redactor(), 200).scrub_all(batch)[0] == scrubbed
    json.dumps(scrubbed, allow_nan=False, ensure_ascii=False).encode()


def test_printable_text_cannot_steer_a_terminal():
    assert printable("é\x1b[2J\n\x9b\u202e") == "é\\x1b[2J\\n\\x9b\\u202e"


@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize("tool", ["command", "request"])
def test_a_failed_command_or_request_quotes_its_arguments_only_on_request(tool, capture):
    def command():
        subprocess.run([sys.executable, "-c", "exit(3)", "violet-otter"], check=True)

    def request():
        httpx = subjects.package("httpx2")
        httpx.Response(
            500, request=httpx.Request("GET", "http://127.0.0.1/s?q=it's-a-violet-otter")
        ).raise_for_status()

    ct.configure(backend="none", capture_content=capture)
    with ct.testing.capture() as seen, contextlib.suppress(Exception), ct.tool_execution("search"):
        command() if tool == "command" else request()
    span = seen.span("tool_execution")
    assert ("exit status 3" if tool == "command" else "127.0.0.1/s?") in span.status_message
    assert ("violet-otter" in repr(span)) == capture
