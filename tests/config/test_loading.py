import json
import os

import pytest

import cortex_telemetry as ct
from cortex_telemetry.config import settings
from cortex_telemetry.config.loading import load

CLEAN = {
    "tracing": {"backend": "otlp", "otlpEndpoint": "https://c.example:4318/v1/traces", "sampleRatio": 0.5}
}


def test_the_defaults_are_the_designs():
    chosen = load()
    assert (chosen.backend, chosen.lens_path) == (("lens",), os.path.abspath("lens.db"))
    assert (chosen.sample_ratio, chosen.max_queue_size, chosen.max_attributes) == (1, 131_072, 128)
    assert (chosen.capture_content, chosen.flush_on_sigterm) == (False, True)
    assert set(settings.CHECKS) == set(chosen._fields)


def test_overrides_beat_the_source_which_beats_the_environment(monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "environment")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "a=1, b=x%2Cy")
    source = {"tracing": {"serviceName": "source", "resourceAttributes": {"a": 2}}, "database": {"pool": 5}}
    assert load().service_name == "environment"
    assert load(source).service_name == "source"
    assert load(source, {"service_name": "override"}).service_name == "override"
    assert load(source).resource_attributes == {"a": 2, "b": "x,y"}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(CLEAN, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(CLEAN).encode("utf-16"),
        b'{"Tracing": {"BACKEND": " OTLP ", "otlp_endpoint": "https://c.example:4318/v1/traces",'
        b' "sample-ratio": "0.5", "serviceName": null}, "usage": null}\n\n',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "app.json").write_bytes(content)
    assert load(tmp_path / "app.json") == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            '{"tracing": {"otlpEndpont": "x"}}',
            r"'tracing.otlpEndpont' in app.json. Did you mean 'otlpEndpoint'",
        ),
        ('{"tracing": {"backend": "otpl"}}', r"lens, stdout, otlp, none, not 'otpl'. Did you mean 'otlp'"),
        ('{"tracing": {"prices": "p.csv"}}', r"wrong section. Move it to 'usage'"),
        (
            '{"tracing": {"sampleRatio": 50}}',
            r"sampleRatio' in app.json must be a number from 0 to 1, not 50",
        ),
        ('{"tracing": {"maxQueueSize": "1,000"}}', "must be a whole number"),
        ('{"tracing": {"captureContent": "maybe"}}', "true, false"),
        ('{"tracing": {"otlpEndpoint": "collector:4318"}}', "http or https address"),
        ('{"tracing": {"backend": "lens", "backend": "none"}}', "given twice"),
        ('{"tracing": {"backend": "lens"}, "tracing": {"backend": "none"}}', "given twice"),
        ('{"tracing": {"redactPatterns": ["("]}}', "regular expressions"),
        ('{"usage": {"usageContext": {"tenant": "a"}}}', "Use one of tenant_id"),
        ('{"tracing": "otlp"}', "must be an object"),
        ('{"tracing": {},\n}', "not valid JSON: .* line [12]"),
        ("", "not valid JSON"),
        ("[]", "must hold an object"),
    ],
)
def test_a_wrong_file_names_the_cause_and_the_fix(tmp_path, content, message):
    (tmp_path / "app.json").write_text(content)
    with pytest.raises(ct.SettingsError, match=message):
        ct.configure("app.json")


def test_a_missing_file_and_a_wrong_argument_are_named():
    with pytest.raises(ct.SettingsError, match=r"absent\.json: No such file"):
        ct.configure("absent.json")
    with pytest.raises(ct.SettingsError, match="Did you mean 'sample_ratio'"):
        ct.configure(sample_rate=0.1)


@pytest.mark.parametrize(
    "override",
    [{"otlp_headers": {"x-key": "hunter2\r\nEvil: 1"}}, {"otlp_endpoint": "ftp://user:hunter2@host"}],
)
def test_an_error_does_not_quote_a_credential(override):
    with pytest.raises(ct.SettingsError) as caught:
        load(None, override)
    assert "hunter2" not in str(caught.value)


def test_a_misspelt_section_is_pointed_out(caplog):
    assert load({"tracng": {"backend": "none"}}).backend == ("lens",)
    assert "Did you mean 'tracing'" in caplog.text


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"EXPORTER_OTLP_ENDPOINT": "http://c.example"}, {"backend": ("lens", "otlp")}),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://c.example"}, {"backend": ("lens", "otlp")}),
        ({"EXPORTER_OTLP_ENDPOINT": ""}, {"backend": ("lens",)}),
        (
            {"TRACES_EXPORTER": "Console"},
            {"backend": ("lens", "stdout"), "otlp_signals": ("metrics", "logs")},
        ),
        ({"SDK_DISABLED": "TRUE"}, {"backend": ()}),
        ({"SDK_DISABLED": "1"}, {"backend": ("lens",)}),
        ({"TRACES_SAMPLER": "parentbased_traceidratio", "TRACES_SAMPLER_ARG": "0.2"}, {"sample_ratio": 0.2}),
        ({"TRACES_SAMPLER": "ALWAYS_OFF"}, {"sample_ratio": 0, "parent_based": False}),
        ({"TRACES_SAMPLER_ARG": "0.2"}, {"sample_ratio": 1}),
        ({"ATTRIBUTE_COUNT_LIMIT": "5", "SPAN_ATTRIBUTE_COUNT_LIMIT": "0"}, {"max_attributes": 0}),
        ({"ATTRIBUTE_COUNT_LIMIT": "5"}, {"max_attributes": 5, "max_event_attributes": 5}),
        (
            {"BSP_SCHEDULE_DELAY": "50", "METRIC_EXPORT_INTERVAL": "2000"},
            {"batch_delay": 0.05, "export_interval": 2},
        ),
    ],
)
def test_standard_variables(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert {name: getattr(load(), name) for name in expected} == expected


@pytest.mark.parametrize(
    "name",
    ["BSP_MAX_QUEUE_SIZE", "TRACES_SAMPLER", "RESOURCE_ATTRIBUTES", "EXPORTER_OTLP_ENDPOINT", "PROPAGATORS"],
)
def test_a_bad_variable_is_logged_and_ignored(monkeypatch, caplog, name):
    default = load()
    monkeypatch.setenv(f"OTEL_{name}", "a=1,nonsense")
    assert load() == default
    assert f"OTEL_{name}" in caplog.text


def test_an_endpoint_adds_otlp_only_when_no_backend_is_named():
    endpoint = {"otlp_endpoint": "http://c.example"}
    assert load(None, endpoint).backend == ("lens", "otlp")
    assert load(None, {**endpoint, "backend": ["stdout", "lens", "stdout"]}).backend == ("stdout", "lens")


def test_the_ledgers_password_is_in_no_repr_or_error():
    assert "hunter2" not in repr(load({"usage": {"ledger": "postgresql://app:hunter2@db/bill"}}))
    with pytest.raises(ct.SettingsError, match="PostgreSQL address") as caught:
        ct.configure(ledger="mysql://app:hunter2@db/bill")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("off", [False, "false", " FALSE "])
def test_the_spool_is_turned_off_in_any_spelling(off):
    assert load({"usage": {"spoolDir": off}}).spool_dir is False
