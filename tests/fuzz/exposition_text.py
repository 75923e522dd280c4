from cortex_telemetry.testing.exposition import ExpositionError, parse_metrics

SEEDS = [
    b'# HELP a_total A\\n.\n# TYPE a_total counter\na_total{b="c\\""} 1 1500\n{"d.e","f.g"="h"} NaN\n',
    b'# TYPE h_s histogram\n# UNIT h_s s\nh_s_bucket{le="1"} 1 # {a="b"} 0.5 1\nh_s_bucket{le="+Inf"} 2\n'
    b'h_s_count 2\nh_s_sum 3\n# TYPE e stateset\ne{e="on"} 1\n# TYPE s summary\ns{quantile="0.5"} 1\n# EOF\n',
]


def check(data):
    """Any bytes give families, or an error that names one of their lines."""
    try:
        parse_metrics(data)
    except ExpositionError as error:
        assert 1 <= error.line <= data.count(b"\n") + 1
