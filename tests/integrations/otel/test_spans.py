import asyncio
import json
import logging
import threading
from urllib.parse import quote

import pytest

import cortex_telemetry as ct
from cortex_telemetry.context import stacks as stacks
from tests.support import subjects
from tests.support.processes import run_script
from tests.support.recording import Recorder
from tests.support.web import PARENT_ID, TRACE_ID, TRACEPARENT, call_asgi

trace = subjects.package("opentelemetry.trace")
context = subjects.package("opentelemetry.context")
baggage = subjects.package("opentelemetry.baggage")
propagate = subjects.package("opentelemetry.propagate")

# Made before the install, as a library's is.
tracer = trace.get_tracer("library")


@pytest.fixture(autouse=True)
def nothing_is_left_or_logged(caplog):
    yield
    assert stacks.capture() == (None, None, None)
    assert [record for record in caplog.get_records("call") if record.levelno >= logging.WARNING] == []


def parents(recorder):
    ct.flush()
    names = {span.span_id: span.name for span in recorder.spans}
    return {span.name: names.get(span.parent_id, span.parent_id) for span in recorder.spans}


def test_spans_nest_both_ways(recorder):
    with ct.usage_context(tenant_id="acme"), ct.span("a"):
        with tracer.start_as_current_span("b") as b:
            assert trace.get_current_span() is b
            with ct.span("c"), tracer.start_as_current_span("d"):
                pass
        tracer.start_span("e").end()
    assert parents(recorder) == {"a": None, "b": "a", "c": "b", "d": "c", "e": "a"}
    assert recorder.one("d").attributes == {"tenant_id": "acme", "otel.scope.name": "library"}


def test_each_api_sees_the_others_current_span(recorder):
    assert trace.get_current_span() is trace.INVALID_SPAN
    with ct.span("ours") as ours:
        assert trace.get_current_span().get_span_context().span_id == int(ours.span_id, 16)
        trace.get_current_span().set_attribute("by", "otel")
    with tracer.start_as_current_span("theirs"):
        ct.current_span().set("by", "ct")
    ct.flush()
    assert [span.attributes["by"] for span in recorder.spans] == ["otel", "ct"]


def test_use_span_and_attach_choose_the_parent(recorder):
    first, second = tracer.start_span("first"), tracer.start_span("second")
    with trace.use_span(first, end_on_exit=True):
        ct.span("in first").end()
        token = context.attach(trace.set_span_in_context(second))
        ct.span("in second").end()
        context.detach(token)
        tracer.start_span("given", trace.set_span_in_context(second)).end()
        tracer.start_span("root", context.Context()).end()
    second.end()
    assert parents(recorder) == {
        "first": None,
        "second": None,
        "in first": "first",
        "in second": "second",
        "given": "second",
        "root": None,
    }


def test_an_enclosing_span_leaves_though_an_attach_was_never_undone(recorder):
    with ct.span("outer"):
        context.attach(trace.set_span_in_context(tracer.start_span("forgotten")))
    ct.span("next").end()
    assert parents(recorder)["next"] is None
    context.attach(context.Context())


def test_a_block_undoes_an_attach_that_was_left_inside_it(recorder):
    with tracer.start_as_current_span("outer") as outer:
        with tracer.start_as_current_span("inner"):
            forgotten = trace.set_span_in_context(tracer.start_span("forgotten"))
            context.attach(baggage.set_baggage("plan", "pro", forgotten))
        assert (trace.get_current_span(), baggage.get_all()) == (outer, {})


def test_attached_values_last_through_spans_of_both_kinds(recorder):
    token = context.attach(context.set_value("key", 1))
    with tracer.start_as_current_span("theirs"):
        assert context.get_value("key") == 1
        with ct.span("ours"):
            assert context.get_value("key") == 1
    assert context.get_value("key") == 1
    context.detach(token)
    assert context.get_value("key") is None


def test_values_attached_before_the_install_last_until_they_are_detached(tmp_path):
    source = """
        from opentelemetry import context
        import cortex_telemetry as ct

        token = context.attach(context.set_value("key", 1))
        ct.install_otel_bridge()
        print(context.get_value("key"))
        context.detach(token)
        print(context.get_value("key"))
    """
    assert run_script(source, cwd=tmp_path).stdout.split() == ["1", "None"]


def test_a_context_is_reused_only_while_span_and_tenant_stay_the_same(recorder):
    with tracer.start_as_current_span("request"):
        before = context.get_current()
        assert context.get_current() is before
        with ct.usage_context(tenant_id="acme"):
            inside = context.get_current()
    for name, captured in (("before", before), ("inside", inside)):
        token = context.attach(captured)
        ct.span(name).end()
        context.detach(token)
    assert parents(recorder) == {"request": None, "before": "request", "inside": "request"}
    assert [span.attributes.get("tenant_id") for span in recorder.spans] == [None, None, "acme"]


def test_a_context_that_names_only_a_span_leaves_the_tenant_alone(recorder):
    made_earlier = trace.set_span_in_context(tracer.start_span("job"))
    with ct.usage_context(tenant_id="acme"):
        token = context.attach(made_earlier)
        ct.span("step").end()
        context.detach(token)
    ct.flush()
    assert recorder.one("step").attributes["tenant_id"] == "acme"


def test_a_context_carries_span_and_tenant_to_another_thread(recorder):
    def job(captured):
        token = context.attach(captured)
        ct.span("job").end()
        context.detach(token)
        ct.span("next job").end()

    with ct.usage_context(tenant_id="acme"), ct.span("request"):
        thread = threading.Thread(target=job, args=(context.get_current(),))
        thread.start()
        thread.join()
    assert parents(recorder) == {"request": None, "job": "request", "next job": None}
    assert "tenant_id" not in recorder.one("next job").attributes
    assert recorder.one("job").attributes["tenant_id"] == "acme"


def test_propagators_read_and_write_our_spans(recorder):
    claim = "cortex.attribution=" + quote(json.dumps({"tenant_id": "claimed"}))
    incoming = {"traceparent": TRACEPARENT, "tracestate": "a=1", "baggage": f"plan=pro,{claim}"}
    token = context.attach(propagate.extract(incoming))
    with ct.span("ours") as ours:
        theirs = {}
        propagate.inject(theirs)
        assert (
            theirs
            == ct.inject({})
            == {
                "traceparent": f"00-{TRACE_ID}-{ours.span_id}-01",
                "tracestate": "a=1",
                "baggage": "plan=pro",
            }
        )
    context.detach(token)
    with ct.span("extracted by us", parent=ct.extract(incoming)):
        assert baggage.get_all() == {"plan": "pro"}
    assert parents(recorder) == {"ours": PARENT_ID, "extracted by us": PARENT_ID}


def test_the_whole_span_api_reaches_the_record(recorder):
    other = tracer.start_span("other").get_span_context()
    links = [trace.Link(other, {"why": "retry"})]
    span = tracer.start_span("old", None, trace.SpanKind.PRODUCER, {"a": (1, 2)}, links, start_time=5)
    span.set_attributes({"b": True, "api_key": "fake-key-4471"})
    span.add_event("step", {"n": 1}, timestamp=6)
    span.update_name("new")
    span.set_status(trace.StatusCode.OK)
    span.set_status(trace.Status(trace.StatusCode.ERROR, "too late"))
    assert isinstance(span, trace.Span) and span.is_recording()
    span.end(7)
    assert not span.is_recording()
    ct.flush()
    record = recorder.one("new")
    assert (record.kind, record.status, record.start_ns, record.end_ns) == ("producer", "ok", 5, 7)
    assert record.attributes == {"otel.scope.name": "library", "a": [1, 2], "b": True, "api_key": "[masked]"}
    assert record.events[0][:3] == ("step", 6, {"n": 1})
    assert (record.links[0].span_id, record.links[0].attributes) == (
        f"{other.span_id:016x}",
        {"why": "retry"},
    )


@pytest.mark.parametrize("record", [True, False])
def test_an_exception_is_recorded_as_asked(provider, recorder, record):
    block = provider.get_tracer("library").start_as_current_span("work", record_exception=record)
    with pytest.raises(ValueError, match="bad"), block:
        raise ValueError("bad")
    ct.flush()
    span = recorder.one("work")
    assert (span.status, span.status_message, len(span.events)) == ("error", "ValueError: bad", record)


def test_use_span_quotes_no_more_of_an_exception_than_our_spans_do(recorder):
    """A validation error quotes the reply that failed."""
    pydantic = subjects.package("pydantic")
    with pytest.raises(ValueError, match="violet-otter"), trace.use_span(tracer.start_span("parse"), True):
        pydantic.TypeAdapter(int).validate_python("violet-otter")
    ct.flush()
    assert "int_parsing" in recorder.one("parse").status_message
    assert "violet-otter" not in repr(recorder.spans)


def test_start_as_current_span_decorates_a_coroutine(provider, recorder):
    @provider.get_tracer("library").start_as_current_span("work")
    async def work():
        await asyncio.sleep(0)
        ct.span("inside").end()

    asyncio.run(work())
    asyncio.run(work())
    assert (parents(recorder), len(recorder.spans)) == ({"work": None, "inside": "work"}, 4)


def test_a_generator_closed_in_another_task_logs_no_context_error(recorder):
    """The same holds for a span of the OpenTelemetry API."""

    async def chunks():
        with tracer.start_as_current_span("stream"):
            yield 1

    async def main():
        generator = chunks()
        await asyncio.ensure_future(generator.__anext__())
        with ct.span("closer") as closer:
            await generator.aclose()
            assert ct.current_span() is closer

    asyncio.run(main())
    assert parents(recorder) == {"stream": None, "closer": None}


def test_with_tracing_off_the_callers_trace_is_still_passed_on():
    with tracer.start_as_current_span("work", propagate.extract({"traceparent": TRACEPARENT})) as span:
        assert not span.is_recording()
        assert ct.inject({}) == {"traceparent": TRACEPARENT}


def test_a_backends_own_requests_make_no_spans():
    class Instrumented(Recorder):
        def write_spans(self, spans):
            with tracer.start_as_current_span("POST"):
                super().write_spans(spans)

    backend = Instrumented()
    ct.configure(backend=backend)
    ct.span("work").end()
    assert ct.flush() and trace.get_tracer_provider().force_flush()
    assert [span.name for span in backend.spans] == ["work"]


@pytest.mark.parametrize("ours_outside", [False, True])
def test_fastapis_own_spans_and_our_middleware_make_one_trace(recorder, ours_outside):
    app = subjects.package("fastapi").FastAPI()

    @app.get("/items/{item}")
    def item():
        ct.set_usage_context(tenant_id="acme")
        ct.span("work").end()

    if ours_outside:
        app = ct.ASGIMiddleware(app)
    else:
        app.add_middleware(ct.ASGIMiddleware)
    call_asgi(app, "/items/7?q=violet-otter")
    ct.flush()
    [root] = [span for span in recorder.spans if span.parent_id is None]
    assert [span for span in recorder.spans if span.kind == "server"] == [root]
    assert (root.name, root.attributes["tenant_id"]) == ("GET /items/{item}", "acme")
    assert recorder.one("work").trace_id == root.trace_id
    assert "violet-otter" not in repr(recorder.spans)


def test_installing_again_changes_nothing(provider):
    runtime_context = context._RUNTIME_CONTEXT
    assert ct.install_otel_bridge(metrics=False) is provider is trace.get_tracer_provider()
    assert context._RUNTIME_CONTEXT is runtime_context


def test_another_provider_is_refused_with_the_fix(tmp_path):
    source = """
        from opentelemetry import trace
        import cortex_telemetry as ct

        trace.set_tracer_provider(trace.NoOpTracerProvider())
        ct.install_otel_bridge()
    """
    assert "Remove its set_tracer_provider() call" in run_script(source, cwd=tmp_path, check=False).stderr
