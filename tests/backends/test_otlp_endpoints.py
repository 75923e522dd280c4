"""Addresses and options. Nothing here is sent but to the test's own receiver."""

import pytest

import cortex_telemetry as ct
from cortex_telemetry.backends.otlp.endpoints import endpoints
from cortex_telemetry.config import loading

HOST = "https://collector.example.com"


@pytest.fixture
def resolve(monkeypatch):
    """Upper-case keywords are OTEL_EXPORTER_OTLP_* variables, and the others are settings."""

    def run(**given):
        for name in filter(str.isupper, given):
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", given[name])
        return endpoints(loading.load(overrides={name: given[name] for name in given if name.islower()}))

    return run


def urls(resolved):
    return {signal: endpoint.url for signal, endpoint in resolved.items()}


@pytest.mark.parametrize(
    ("variables", "in_code", "path"),
    [
        ({"ENDPOINT": "/otel"}, None, "/otel/v1/traces"),
        ({"ENDPOINT": "/otel/"}, None, "/otel/v1/traces"),
        ({"ENDPOINT": "/otel", "TRACES_ENDPOINT": "/in/spans/"}, None, "/in/spans/"),
        ({"TRACES_ENDPOINT": ""}, None, "/"),
        ({}, "", "/v1/traces"),
        ({}, "/", "/v1/traces"),
        ({}, "/otel/v1/traces", "/otel/v1/traces"),
        ({}, "/api/otel?project=7", "/api/otel/v1/traces?project=7"),
        ({}, "/é", "/%C3%A9/v1/traces"),
        ({"TRACES_ENDPOINT": "/variable"}, "/code", "/code/v1/traces"),
    ],
)
def test_endpoint_paths(otlp, receiver, monkeypatch, variables, in_code, path):
    """A base gets the signal's path, the traces variable is used as given, and code wins."""
    for name, tail in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", receiver.url + tail)
    otlp(otlp_endpoint=None if in_code is None else receiver.url + in_code)
    ct.span("work").end()
    assert ct.flush()
    assert [request.path for request in receiver.requests] == [path]


def test_localhost_is_only_for_when_no_address_is_named(resolve):
    assert urls(resolve())["logs"] == "http://localhost:4318/v1/logs"
    assert urls(resolve(TRACES_ENDPOINT=f"{HOST}/v2/spans")) == {"traces": f"{HOST}/v2/spans"}


def test_a_metrics_address_alone_gets_only_metrics(resolve):
    assert urls(resolve(METRICS_ENDPOINT=f"{HOST}/v1/metrics")) == {"metrics": f"{HOST}/v1/metrics"}


@pytest.mark.parametrize("name", ["otlp_endpoint", "TRACES_ENDPOINT"])
def test_a_standard_traces_address_gives_the_other_two(resolve, name):
    resolved = resolve(**{name: f"{HOST}/otel/v1/traces"})
    assert urls(resolved) == {signal: f"{HOST}/otel/v1/{signal}" for signal in ("traces", "metrics", "logs")}


def test_the_traces_key_goes_only_where_the_traces_go(resolve):
    resolved = resolve(
        TRACES_ENDPOINT=f"{HOST}/v1/traces", TRACES_HEADERS="key=t", LOGS_ENDPOINT="https://logs.example.com"
    )
    assert (resolved["metrics"].headers, resolved["logs"].headers) == ({"key": "t"}, {})


def test_code_wins_over_a_signals_variable_which_wins_over_the_general_one(resolve):
    resolved = resolve(
        HEADERS="Key=general,other=a%20b%3D",
        LOGS_HEADERS="key=logs,team=variable",
        otlp_headers={"Team": "code"},
        TIMEOUT="2500",
        LOGS_TIMEOUT="0",
        COMPRESSION="GZIP",
        LOGS_COMPRESSION="none",
        LOGS_PROTOCOL="http/protobuf",
        otlp_protocol="http/json",
    )
    traces, logs = resolved["traces"], resolved["logs"]
    assert traces.headers == {"key": "general", "other": "a b=", "team": "code"}
    assert logs.headers == {"key": "logs", "team": "code"}
    assert (traces.timeout, traces.gzip, logs.timeout, logs.gzip) == (2.5, True, None, False)
    assert logs.protocol == "http/json"


def test_bad_variables_are_logged_and_ignored(resolve, caplog):
    traces = resolve(PROTOCOL="grpc", TIMEOUT="soon", HEADERS="key=a%0Aotter", CERTIFICATE="no.pem")["traces"]
    assert (traces.protocol, traces.timeout, traces.headers, traces.certificate) == (None, 10, {}, None)
    assert caplog.text.count("Ignoring OTEL_EXPORTER_OTLP_") == 4
    assert "otter" not in caplog.text


def test_resource(otlp, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.name=old,region=eu%20west,tier=variable")
    otlp(service_name="shop", resource_attributes={"tier": 2, "api_key": "violet-4471", "zones": ("a", "b")})
    ct.span("work").end()
    assert ct.flush()
    [span] = receiver.spans()
    expected = {"service.name": "shop", "region": "eu west", "tier": 2, "api_key": "[masked]"}
    assert {**expected, "zones": ["a", "b"], "telemetry.sdk.language": "python"}.items() <= span[
        "resource"
    ].items()


def test_a_host_name_that_cannot_exist_is_a_settings_error():
    with pytest.raises(ct.SettingsError, match="not a host name"):
        ct.configure(backend="otlp", otlp_endpoint="http://a..invalid")
