"""OpenTelemetry's metrics API on our registry, against the same calls on its SDK."""

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import cortex_telemetry as ct
from cortex_telemetry.integrations.otel import meters

WRITES = 20_000
ROUTES = 20


@pytest.mark.parametrize(
    ("kind", "method", "sample", "labelled"),
    [
        ("counter", "add", "_total", True),
        ("counter", "add", "_total", False),
        ("histogram", "record", "_sum", True),
    ],
)
def test_bridged_write(compare, kind, method, sample, labelled):
    """Each side also collects once a round, since that is where it may have put off work."""
    name, reader, rounds = f"bridged_{kind}_{labelled}", InMemoryMetricReader(), []
    sdk = MeterProvider([reader], shutdown_on_exit=False)
    attributes = [
        {"http.route": f"/items/{n % ROUTES}", "method": "GET", "status": 200} if labelled else None
        for n in range(WRITES)
    ]

    def side(provider, collect):
        write = getattr(getattr(provider.get_meter("benchmark"), f"create_{kind}")(name), method)

        def run():
            for each in attributes:
                write(1, each)
            rounds.append(collect())

        return run

    ours = side(
        meters.MeterProvider(), lambda: list(ct.REGISTRY.restricted_registry([name + sample]).collect())
    )
    path = f"a bridged {kind}'s {method}, {3 * labelled} attributes"
    compare(
        path,
        ours,
        side(sdk, reader.get_metrics_data),
        floor=5,
        against="OpenTelemetry SDK",
        operations=WRITES,
    )
    [family], data = rounds[-2:]
    points = data.resource_metrics[0].scope_metrics[0].metrics[0].data.data_points
    totals = (
        sum(each.value for each in family.samples),
        sum(getattr(each, "sum", 0) or each.value for each in points),
    )
    assert totals == (WRITES * len(rounds) / 2,) * 2
