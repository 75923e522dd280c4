import pytest

from cortex_telemetry.metrics.formats.negotiation import accepts_gzip, choose_format

OLD_TEXT = "text/plain; version=0.0.4; charset=utf-8"
NEW_TEXT = "text/plain; version=1.0.0; charset=utf-8; escaping="
OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8; escaping="
PROTOBUF = (
    "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited; escaping="
)
PROMETHEUS_3 = (
    "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited;q=0.7,"
    "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.6,"
    "application/openmetrics-text;version=0.0.1;q=0.5,text/plain;version=1.0.0;escaping=allow-utf-8;q=0.4,"
    "text/plain;version=0.0.4;q=0.3,*/*;q=0.2"
)


@pytest.mark.parametrize(
    ("accept", "content_type"),
    [
        ("", OLD_TEXT),
        ("text/html,application/xml;q=0.9,*/*;q=0.8", OLD_TEXT),
        (PROMETHEUS_3, PROTOBUF + "allow-utf-8"),
        (PROMETHEUS_3.partition(",")[0], PROTOBUF + "underscores"),
        (PROMETHEUS_3.replace("delimited", "text"), OPENMETRICS + "allow-utf-8"),
        ("Application/OpenMetrics-Text", OPENMETRICS + "underscores"),
        ("application/openmetrics-text;q=0.2, text/plain;q=0.9", OLD_TEXT),
        ("application/openmetrics-text;q=0", OLD_TEXT),
        ("application/openmetrics-text;q=nan, application/openmetrics-text;q=high", OLD_TEXT),
        (
            'application/openmetrics-text;version=2.0.0, text/plain; version="1.0.0";escaping=dots;q=.1',
            NEW_TEXT + "dots",
        ),
        ("text/plain;version=1.0.0;escaping=other", NEW_TEXT + "underscores"),
        ("text/plain;version=0.0.4;escaping=allow-utf-8", OLD_TEXT),
    ],
)
def test_the_best_supported_format_is_chosen(accept, content_type):
    style, chosen = choose_format(accept)
    assert chosen == content_type
    assert style == (
        "openmetrics" in chosen,
        chosen.partition("escaping=")[2] or "underscores",
        "protobuf" in chosen,
    )


def test_gzip_only_when_it_is_listed():
    assert all(map(accepts_gzip, ["gzip", "br, GZIP;q=0.1"]))
    assert not any(map(accepts_gzip, ["", "identity", "gzip;q=0", "gzip; q=0.0, br", "notgzip"]))
