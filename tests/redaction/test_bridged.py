from cortex_telemetry.integrations.otel.content import sift


def test_other_instrumentation_keeps_counts_and_shapes_and_loses_data():
    counts = {"llm.token_count.prompt": 10, "llm.token_count.completion": 2}
    given = {
        **counts,
        "db.statement": "SELECT 1 FROM t WHERE name = 'ann'",
        "db.query.parameter.0": "ann",
        "url.full": f"https://example.com/notify/{'a1B2' * 6}?to=ann",
    }
    assert sift(given, False)[0] == {
        **counts,
        "db.statement": "SELECT ? FROM t WHERE name = ?",
        "url.full": "https://example.com/notify/[masked]",
    }
