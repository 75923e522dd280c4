import cortex_telemetry as ct
from tests.support.stores import NOON, call, command, command_json, span, store


def tool(trace, ms, **fields):
    return span(1, trace=trace, name="tool_execution", ms=ms, attributes={"tool_name": "sql"}, **fields)


def test_the_table_has_the_period_before_under_each_row(capsys):
    store([tool(1, (-50, -40)), tool(2, (0, 30), status="error"), tool(3, (5, 2005))])
    printed = command(capsys, "stats", "--by", "tool_name", "--since", NOON, "--until", "2026-02-10 13:00")
    assert [" ".join(line.split()) for line in printed.splitlines()[:3]] == [
        "tool_name count errors p50 p95 p99",
        "sql 2 1 30.0 ms 2.00 s 2.00 s",
        "before 1 0 10.0 ms 10.0 ms 10.0 ms",
    ]


def test_it_says_when_sampling_or_drops_affect_it(capsys):
    store([tool(1, (0, 1))], [call()])
    assert command_json(capsys, "stats")["notes"] == []
    store(calls=[call(trace=2), call(trace_id=None)], drops={("span", "queue_full"): 3})
    sampled, dropped = command_json(capsys, "stats")["notes"]
    assert "2 of the first 3 model calls" in sampled
    assert dropped.startswith("3 spans")
    store([tool(1, (0, 1))], path="tools.db", sample_ratio=0.25)
    assert "at a ratio of 0.25" in command(capsys, "stats", "--db", "tools.db")


def test_a_wrong_field_is_refused(capsys):
    store([tool(1, (0, 1))])
    for field, words in ("tool_nmae", "tool_name"), ("day", "Give a period"), ("count", "attributes.count"):
        assert words in command(capsys, "stats", "--by", field, code=2)


def test_a_wrapper_around_several_requests_is_no_model_call(capsys):
    def model_call(number, parent, **more):
        return span(number, parent, name="llm_call", attributes={"model": "m", **more})

    store([model_call(1, None), model_call(2, 1, streamed=False), model_call(3, 1, streamed=True)])
    assert [row["count"] for row in command_json(capsys, "stats", "--by", "model")["rows"]] == [2]


def test_the_fields_of_the_bill_choose_the_same_calls_in_stats_and_traces(capsys):
    ct.configure()
    for cached in 0, 0, 50:
        with ct.llm_call("openai", "gpt-4o") as made:
            made.record_usage(input=100, output=1, cache_read=cached)
    assert ct.flush()
    for chosen, calls in {
        "tokens_cache_read=0": 2,
        "tokens_cache_read!=0": 1,
        "tokens_reasoning<1": 3,
    }.items():
        [row] = command_json(capsys, "stats", "--by", "requested_model", "--where", chosen)["rows"]
        assert (row["requested_model"], row["count"]) == ("gpt-4o", calls)
        assert len(ct.Lens().traces(where=chosen)) == ct.Lens().cost(where=chosen).total.calls == calls
    for name in "cost", "stats", "traces":
        assert "a number" in command(capsys, name, "--where", "tokens_in>5k", code=2)
