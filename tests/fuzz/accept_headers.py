from cortex_telemetry.metrics.formats import escaping, exposition
from cortex_telemetry.metrics.formats.negotiation import accepts_gzip, choose_format

SEEDS = [
    b"application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.6,text/plain;version=0.0.4;q=0.3,*/*",
    b'text/plain; version="1.0.0"; escaping=dots',
    b"application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited;q=0.7",
    b"gzip;q=0.5, br",
]
_TYPES = (
    exposition.CONTENT_TYPE_PLAIN_1_0_0,
    exposition.CONTENT_TYPE_OPENMETRICS,
    exposition.CONTENT_TYPE_PROTOBUF,
)
KNOWN = {f"{kind}; escaping={scheme}" for kind in _TYPES for scheme in escaping.SCHEMES}


def check(data):
    """Any header gives one of our own content types."""
    header = data.decode("latin-1")
    assert choose_format(header)[1] in {*KNOWN, exposition.CONTENT_TYPE_PLAIN_0_0_4}
    assert "gzip" in header.lower() or not accepts_gzip(header)
