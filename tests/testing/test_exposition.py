import math
import pickle

import pytest

import cortex_telemetry as ct
from cortex_telemetry.testing.exposition import ExpositionError, parse_metrics

HISTOGRAM = "# TYPE h histogram\n"
END = "# EOF\n"


def test_the_text_format():
    seen = parse_metrics(
        b'# a comment\n\n# HELP jobs_total Jobs "done"\\n.\n# TYPE jobs_total counter\n'
        b'jobs_total{a="x\\"\\\\n",b=""} 3 1500\nloose -Inf\n{"a.b","c.d"="}"} 1e3\n'
    )
    assert [(family.name, family.type) for family in seen] == [
        ("jobs", "counter"),
        ("loose", "unknown"),
        ("a.b", "unknown"),
    ]
    assert seen[0].documentation == 'Jobs "done"\n.'
    assert seen.samples("jobs_total") == [ct.Sample("jobs_total", {"a": 'x"\\n', "b": ""}, 3, 1.5)]
    assert (seen.value("loose"), seen.value("a.b", {"c.d": "}"}), seen.value("a.b")) == (
        -math.inf,
        1000,
        None,
    )


def test_openmetrics():
    [family] = parse_metrics(
        "# TYPE t_seconds counter\n# UNIT t_seconds seconds\nt_seconds_total 2 1.5 # {} 1 9\n" + END
    )
    assert (family.name, family.unit) == ("t_seconds", "seconds")
    assert family.samples == [ct.Sample("t_seconds_total", {}, 2, 1.5, ct.Exemplar({}, 1, 9))]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a 1\nb 2", 2, "newline"),
        (b"a 1\n\xff 1\n", 2, "UTF-8"),
        ("1a 1\n", 1, "metric name"),
        ("a  1\n", 1, "one space"),
        ("a 1_0\n", 1, "not a number"),
        ("a 1 1.5\n", 1, "milliseconds"),
        ('a{b="1" 1\n', 1, "closing brace"),
        ("a{b=1} 1\n", 1, "Column 2"),
        ('a{b="1",b="2"} 1\n', 1, "twice"),
        ('a{b="\\t"} 1\n', 1, "not an escape"),
        ('a{b=""} 1\na 2\n', 2, "same name and labels"),
        ("a 1\nb 1\na 2\n", 3, "earlier family"),
        ("a 1\n# TYPE a gauge\n", 2, "after its samples"),
        ("# HELP a x\n# HELP a y\n", 2, "second HELP"),
        ("# TYPE a info\n", 1, "not one of"),
        ("a 1 # {} 1\n", 1, "Only OpenMetrics"),
        (HISTOGRAM + "h 1\n", 2, "suffix"),
        (HISTOGRAM + "h_bucket 1\n", 2, "label 'le'"),
        (HISTOGRAM + 'h_bucket{le="1"} 1\n', 2, r"no \+Inf"),
        (HISTOGRAM + 'h_bucket{le="1"} 2\nh_bucket{le="+Inf"} 1\n', 3, "cumulative"),
        (HISTOGRAM + 'h_bucket{le="+Inf"} 1\nh_bucket{le="1"} 1\n', 3, "must rise"),
        (HISTOGRAM + 'h_bucket{le="+Inf"} 1\nh_count 2\nh_sum 1\n', 4, "differs"),
        (HISTOGRAM + 'h_bucket{le="+Inf"} 1\nh_count 1\n', 3, "both sum and count"),
        (HISTOGRAM + 'h_bucket{le="+Inf"} 0.5\n', 2, "whole number"),
        ('# TYPE s summary\ns{quantile="2"} 1\n', 2, "quantile"),
        (END + "a 1\n", 2, "after # EOF"),
        ("\n" + END, 1, "blank line"),
        ("# UNIT a seconds\n" + END, 1, "end in its unit"),
        ("# TYPE a counter\na_total -1\n" + END, 2, "negative"),
        ("# TYPE a counter\n# TYPE a_created gauge\n" + END, 2, "earlier family"),
        ("# TYPE a gauge\na 1 # {} 1\n" + END, 2, "no exemplar"),
        (f'# TYPE a counter\na_total 1 # {{b="{"x" * 128}"}} 1\n' + END, 2, "128"),
        ("# TYPE a info\na_info 2\n" + END, 2, "no value for info"),
        ('# TYPE s summary\ns_sum{a="1"} 1\ns_sum{a="2"} 1\ns_count{a="1"} 1\n' + END, 4, "apart"),
        (HISTOGRAM + 'h_bucket{le="1"} 1 # {} 2\nh_bucket{le="+Inf"} 1\n' + END, 2, "outside its bucket"),
        (
            HISTOGRAM + 'h_bucket{le="-1"} 0\nh_bucket{le="+Inf"} 0\nh_count 0\nh_sum 0\n' + END,
            5,
            "negative bound",
        ),
    ],
)
def test_a_fault_is_reported_with_its_line_and_cause(text, line, cause):
    with pytest.raises(ExpositionError, match=f"^Line {line}: .*{cause}") as caught:
        parse_metrics(text)
    assert pickle.loads(pickle.dumps(caught.value)).line == line


@pytest.mark.parametrize(
    ("text", "content_type", "cause"),
    [
        ('{"a.b"} 1\n', ct.CONTENT_TYPE_PLAIN_0_0_4, "no quoted names"),
        ("a 1\n", ct.CONTENT_TYPE_OPENMETRICS, "must end in # EOF"),
        ("a 1\n", "text/html", "content type"),
    ],
)
def test_the_content_type_sets_the_rules(text, content_type, cause):
    with pytest.raises(ExpositionError, match=cause):
        parse_metrics(text, content_type)
