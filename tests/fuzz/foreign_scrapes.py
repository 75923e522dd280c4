import contextlib

from cortex_telemetry.integrations.prometheus_client.parser import text_string_to_metric_families
from cortex_telemetry.testing.exposition import ExpositionError

SEEDS = [
    b'#\tTYPE a counter\n# HELP a x\\y\na { b = "c\\z", } 1 5\n\n{"d.e",f="}"}NaN\n',
    b"# TYPE h histogram\nh_sum 1",
]


def check(data):
    """Text is read, or refused with the line at fault."""
    with contextlib.suppress(ExpositionError):
        for family in text_string_to_metric_families(data.decode("latin-1")):
            assert all(type(sample.value) is float for sample in family.samples)
