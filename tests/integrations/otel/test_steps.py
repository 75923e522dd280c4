"""GenAI spans, written as their libraries write them, become calls, tools and turns."""

import gc
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.recording import Recorder

trace = subjects.package("opentelemetry.trace")

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4.1"}
USAGE = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
KIND = "openinference.span.kind"
OPENINFERENCE = {
    KIND: "LLM",
    "llm.system": "openai",
    "llm.model_name": "gpt-4.1",
    "llm.token_count.prompt": 10_000,
    "llm.token_count.prompt_details.cache_read": 9000,
    "llm.token_count.completion": 100,
}


def operation(name, **attributes):
    return {
        "gen_ai.operation.name": name,
        **{f"gen_ai.{key.replace('_', '.')}": value for key, value in attributes.items()},
    }


def rows(recorder):
    ct.flush()
    return [(row.tokens and row.tokens[:2], row.incomplete) for row in recorder.usage]


def steps(recorder):
    ct.flush()
    return {span.name: span.attributes.get("step") for span in recorder.spans}


@pytest.mark.parametrize("settings", [{}, {"sample_ratio": 0}, {"backend": "none"}], ids=str)
def test_a_tree_that_is_described_only_as_it_ends_is_one_turn(provider, settings):
    def finish(span, attributes):
        if span.is_recording():
            span.set_attributes({**attributes, "session.id": "talk"})
        span.end()

    recorder, events = Recorder(), []
    ct.configure(**{"backend": recorder, **settings})
    ct.set_usage_observer(events.append)
    labels = {"provider": "openai", "model": "gpt-4.1"}
    before = ct.REGISTRY.get_sample_value("agent_turn_tokens_sum", labels) or 0
    tracer = provider.get_tracer("openinference.instrumentation.any")
    with ct.usage_context(tenant_id="acme"):
        graph = tracer.start_span("graph")
        node = tracer.start_span("node", trace.set_span_in_context(graph))
        model = tracer.start_span("model", trace.set_span_in_context(node))
    with ct.usage_context(tenant_id="globex"):
        for span, attributes in ((model, OPENINFERENCE), (node, {KIND: "CHAIN"}), (graph, {KIND: "CHAIN"})):
            finish(span, attributes)
    [event] = events
    assert (event.context["tenant_id"], event.session_id, ct.cost_of(event)) == (
        "acme",
        "talk",
        Decimal("0.0073"),
    )
    assert ct.REGISTRY.get_sample_value("agent_turn_tokens_sum", labels) == before + 10_100
    assert steps(recorder) == ({} if settings else {"graph": "agent_turn", "node": None, "model": "llm_call"})


def test_the_current_conventions_give_each_kind_of_step(recorder, tracer):
    def start(name, attributes):
        return tracer.start_as_current_span(name, attributes=attributes)

    with start("run", operation("invoke_agent", conversation_id="talk")):
        with start("search", operation("retrieval")), start("inner run", operation("invoke_workflow")):
            pass
        with start("tool", operation("execute_tool", tool_name="ask")):
            tracer.start_span("same tool", attributes=operation("execute_tool", tool_name="ask")).end()
            with start("helper", operation("invoke_agent", agent_name="helper")), start("chat", CHAT) as call:
                call.set_attributes(USAGE)
    assert steps(recorder) == {
        "run": "agent_turn",
        "search": "memory_retrieval",
        "inner run": None,
        "tool": "tool_execution",
        "same tool": None,
        "helper": "delegation",
        "chat": "llm_call",
    }
    assert [row.session_id for row in recorder.usage] == ["talk"]
    assert recorder.one("run").attributes["cost_usd"] == recorder.one("chat").attributes["cost_usd"] == 0.0028


def test_audio_has_its_own_price(recorder, tracer):
    audio = {"gen_ai.usage.audio.input_tokens": 1000, "gen_ai.usage.audio.output_tokens": 100}
    tracer.start_span(
        "chat", attributes={**CHAT, **USAGE, **audio, "gen_ai.request.model": "gpt-audio"}
    ).end()
    assert ct.flush() and ct.cost_of(recorder.usage[0]) == Decimal("0.0384")


def test_a_cache_hit_is_free(recorder, tracer):
    for number, is_hit in enumerate((False, True, True)):
        with tracer.start_as_current_span("litellm_request", attributes=CHAT) as span:
            span.set_attributes(
                {**USAGE, "gen_ai.response.id": f"id-{number // 2}", "litellm.cache_hit": is_hit}
            )
    assert rows(recorder) == [((1000, 100), None)]


@pytest.mark.parametrize(
    ("attributes", "row"),
    [
        ({KIND: "LLM", "llm.token_count.of_tomorrow": 5}, (None, "no_usage")),
        ({**OPENINFERENCE, "llm.token_count.prompt": "many"}, (None, "no_usage")),
        ({"llm.request.type": "chat", "llm.usage.total_tokens": 9}, (None, "no_usage")),
        ({**CHAT, "gen_ai.usage.output_tokens": 5}, ((0, 5), "truncated")),
    ],
)
def test_a_model_span_that_cannot_be_read_is_flagged(recorder, tracer, attributes, row):
    tracer.start_span("model", attributes=attributes).end()
    assert rows(recorder) == [row]


def test_a_span_that_turns_out_to_be_an_agents_bills_no_sum(recorder, tracer):
    with tracer.start_as_current_span(
        "run", attributes={"gen_ai.system": "x", "gen_ai.request.model": "m"}
    ) as run:
        run.set_attributes({**USAGE, **operation("invoke_agent")})
    assert (rows(recorder), steps(recorder)) == ([], {"run": "agent_turn"})


def test_a_model_span_that_is_dropped_unended_is_flagged(recorder, tracer):
    tracer.start_span("chat", attributes=CHAT)
    gc.collect()
    assert rows(recorder) == [(None, "abandoned")]


def test_a_statement_keeps_its_shape_and_loses_its_literals(recorder, tracer):
    tracer.start_span("query", attributes={"db.statement": "SELECT a FROM t WHERE b = 'violet-otter'"}).end()
    assert ct.flush() and recorder.one("query").attributes["db.statement"] == "SELECT a FROM t WHERE b = ?"


def test_a_span_reads_as_the_sdks_does(recorder, provider):
    def readings(tracer):
        with tracer.start_as_current_span("outer") as outer:
            link = trace.Link(outer.get_span_context(), {"why": "retry"})
            span = tracer.start_span("work", None, trace.SpanKind.SERVER, {"a": 1}, [link], start_time=5)
        span.add_event("step", {"n": 1}, 6)
        span.set_status(trace.StatusCode.ERROR, "broke")
        while_open = span.end_time
        span.end(7)
        return (
            (span.name, span.kind, span.start_time, while_open, span.end_time, span.attributes["a"]),
            (
                span.context == span.get_span_context(),
                span.parent.span_id == outer.context.span_id,
                outer.parent,
            ),
            (span.status.status_code, span.status.description, span.instrumentation_scope.name),
            [(event.name, event.timestamp, dict(event.attributes)) for event in span.events],
            [(each.context.span_id == outer.context.span_id, dict(each.attributes)) for each in span.links],
            (
                span.dropped_attributes,
                span.dropped_events,
                span.dropped_links,
                bool(span.resource.attributes),
            ),
        )

    sdk = subjects.package("opentelemetry.sdk.trace").TracerProvider(shutdown_on_exit=False)
    assert readings(provider.get_tracer("library")) == readings(sdk.get_tracer("library"))


@pytest.mark.parametrize("settings", [{"sample_ratio": 0}, {"backend": "none"}], ids=str)
def test_a_span_that_is_not_recorded_can_be_read_too(tracer, settings):
    ct.configure(**{"backend": Recorder(), **settings})
    with tracer.start_as_current_span("work") as span:
        assert (span.start_time, span.end_time, dict(span.attributes), span.events) == (None, None, {}, ())
        assert (span.kind, span.status.is_unset, span.parent) == (trace.SpanKind.INTERNAL, True, None)


def test_a_part_that_ends_after_its_run_is_no_second_turn(provider, recorder):
    tracer = provider.get_tracer("openinference.instrumentation.langchain")
    run = tracer.start_span("run")
    part = tracer.start_span("part", trace.set_span_in_context(run))
    for span in (run, part):
        span.set_attribute(KIND, "CHAIN")
        span.end()
    assert steps(recorder) == {"run": "agent_turn", "part": None}


@pytest.mark.parametrize(
    "output",
    [
        '{"total_cost": 0}',
        '"total_cost": 0',
        '{"generations": [[{"message": {"kwargs": {"total_cost": 0}}}]]}',
    ],
)
def test_a_reply_that_only_mentions_a_cost_of_zero_is_billed(provider, recorder, output):
    tracer = provider.get_tracer("openinference.instrumentation.langchain")
    tracer.start_span("model", attributes={**OPENINFERENCE, "output.value": output}).end()
    assert rows(recorder) == [((10_000, 100), None)]
