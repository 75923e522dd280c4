"""By the first cell of a row in docs/from-prometheus-client.md: the peer's tests that the row explains."""

DIFFERENCES = {
    "the ASGI app": "ASGITest",
    "the words of an error": (
        "exemplar_too_long|TestHistogram::test_labels|duplicate_states|prefixed_name_does_not_overlap"
        "|empty_\\w*label|duplicate_labelnames|invalid_names_raise|invalid_compression"
    ),
    "NaN, to a counter, histogram or summary": "histogram_nan",
    "a label value": "non_string_labels_raises",
    "`enable_legacy_validation()`": "exemplar_invalid_\\w*label_name",
    "`name[]` and `restricted_registry`": "restricted_registry_(does_not_call_extra|ignore_no_names)",
    "a custom histogram": "bad_constructors|test_histogram_metric_families",
    "`Accept`": "non_numeric_version",
    "spelling": "test_roundtrip|filtered_openmetrics_preserves_unit",
}
