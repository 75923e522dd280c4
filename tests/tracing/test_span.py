import asyncio
import collections
import datetime
import decimal
import enum
import gc
import signal
import sys
import threading
import weakref

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.processes import run_script
from tests.support.recording import Recorder, dropped


def test_a_span_records_all_of_its_parts(recorder):
    with ct.span("other") as other:
        pass
    with ct.span("outer", {"a": 1}, kind="server", links=[(other, {"why": "retry"})]) as outer:
        with ct.span("inner") as inner:
            assert ct.current_span() is inner
        outer.set("b", [1.5, None, {"c": True}])
        outer.event("step", {"n": 2})
        outer.set_status("error", "why")
    assert ct.flush()

    record = recorder.one("outer")
    assert (record.trace_id, record.span_id, record.parent_id) == (outer.trace_id, outer.span_id, None)
    assert (len(record.trace_id), len(record.span_id)) == (32, 16)
    assert record.attributes == {"a": 1, "b": [1.5, None, {"c": True}]}
    assert (record.kind, record.status, record.status_message) == ("server", "error", "why")
    assert [(event.name, event.attributes) for event in record.events] == [("step", {"n": 2})]
    assert [link[:3] for link in record.links] == [(other.trace_id, other.span_id, {"why": "retry"})]
    child = recorder.one("inner")
    assert (child.trace_id, child.parent_id) == (outer.trace_id, outer.span_id)
    assert record.start_ns <= child.start_ns <= child.end_ns <= record.end_ns


def test_tracing_is_off_before_configure():
    with ct.span("ignored", {"a": 1}) as span:
        span.set("b", 2)
        span.event("e")
        assert not span.recording
        assert ct.inject({}) == {}
    assert ct.flush()


def test_start_span_is_not_current_and_ends_once(recorder):
    span = ct.start_span("manual")
    with ct.span("unrelated"), ct.span("child", parent=span):
        pass
    span.end()
    span.set("late", 1)
    span.end()
    ct.flush()
    assert recorder.one("unrelated").parent_id is None
    assert recorder.one("child").parent_id == span.span_id
    assert recorder.one("manual").attributes == {}


def test_an_exception_marks_the_span_and_goes_on_unchanged(recorder):
    error = KeyError("gone")
    with pytest.raises(KeyError) as caught, ct.span("failing"):
        raise error from OSError("the cause")
    assert caught.value is error
    ct.flush()
    record = recorder.one("failing")
    assert (record.status, record.status_message) == ("error", "KeyError: 'gone'")
    [event] = record.events
    assert (event.name, event.attributes["exception.type"]) == ("exception", "KeyError")
    assert "OSError: the cause" in event.attributes["exception.stacktrace"]
    assert "in test_an_exception_marks" in event.attributes["exception.stacktrace"]
    assert "raise error" not in event.attributes["exception.stacktrace"]


def test_cancellation_is_not_an_error(recorder):
    with pytest.raises(asyncio.CancelledError), ct.span("cancelled"):
        raise asyncio.CancelledError
    ct.flush()
    assert (recorder.one("cancelled").status, recorder.one("cancelled").attributes) == (
        "unset",
        {"cancelled": True},
    )


def test_a_validation_error_does_not_quote_the_data(recorder):
    pydantic = subjects.package("pydantic")
    with pytest.raises(pydantic.ValidationError), ct.span("parse"):
        pydantic.create_model("Reply", age=(int, ...))(age="violet-otter")
    ct.flush()
    assert "violet-otter" not in repr(recorder.spans)
    assert recorder.one("parse").status_message == "ValidationError: age: int_parsing"


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: ct.span("x", kind="SERVER!"), "internal, server"),
        (lambda: ct.span("x").set_status("failed"), "unset, ok, error"),
        (lambda: ct.span("x", parent={"traceparent": "..."}), r"ct.extract\(headers\)"),
    ],
)
def test_a_mistake_in_code_says_the_fix(mistake, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        mistake()


def test_tasks_and_threads_keep_their_own_stacks(recorder):
    async def request(number):
        with ct.span(f"root {number}"):
            await asyncio.sleep(0)
            with ct.span(f"child {number}"):
                await asyncio.sleep(0)

    async def serve(first):
        await asyncio.gather(*(request(first + number) for number in range(20)))

    if "gevent.monkey" in sys.modules:  # Its threads share one event loop slot.
        asyncio.run(serve(0))
    else:
        threads = [threading.Thread(target=asyncio.run, args=(serve(first),)) for first in (0, 20, 40)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    ct.flush()
    assert len(recorder.spans) >= 40
    for number in range(len(recorder.spans) // 2):
        assert recorder.one(f"child {number}").parent_id == recorder.one(f"root {number}").span_id


def test_an_abandoned_generator_does_not_disturb_later_spans(recorder):
    def chunks():
        with ct.span("stream"):
            yield 1

    with ct.span("first"):
        abandoned = chunks()
        next(abandoned)
    with ct.span("second") as second:
        abandoned.close()
        assert ct.current_span() is second
    ct.flush()
    assert recorder.one("second").parent_id is None


def test_a_generator_closed_by_another_task_leaves_both_stacks_right(recorder):
    async def chunks():
        with ct.span("stream"):
            yield 1

    async def main():
        with ct.span("request"):
            stream = chunks()
            await stream.__anext__()
            await asyncio.ensure_future(stream.aclose())
        with ct.span("next request"):
            pass

    asyncio.run(main())
    ct.flush()
    assert recorder.one("next request").parent_id is None


@pytest.mark.skipif(sys.implementation.name != "cpython", reason="PyPy frees finished tasks at its own pace")
def test_a_task_that_respawns_itself_does_not_keep_its_ancestors(recorder):
    class Name(str):
        pass

    names = weakref.WeakValueDictionary()

    async def step(left, done):
        names[left] = name = Name("step")
        with ct.span(name):
            if left:
                asyncio.get_running_loop().create_task(step(left - 1, done))
                return
            ct.flush()
            gc.collect()
            done.set_result(len(names))

    async def main():
        done = asyncio.get_running_loop().create_future()
        await step(200, done)
        return await done

    assert asyncio.run(main()) < 10


def test_a_value_is_recorded_as_it_was_when_set(recorder):
    given = {"list": [1], "nested": {"inner": [2]}}
    with ct.span("snapshot", given) as span:
        span.set("set", given["list"])
        span.event("event", given)
        given["list"].append("later")
        given["nested"]["inner"].clear()
        given["new"] = 1
    ct.flush()
    record = recorder.one("snapshot")
    assert record.attributes == {"list": [1], "nested": {"inner": [2]}, "set": [1]}
    assert record.events[0].attributes == {"list": [1], "nested": {"inner": [2]}}


class Colour(str, enum.Enum):
    RED = "red"


class Loud(str):
    def __str__(self):
        return self


@pytest.mark.parametrize(
    ("value", "recorded"),
    [
        (Colour.RED, "red"),
        (Loud("text"), "text"),
        (decimal.Decimal("1.5"), 1.5),
        (datetime.date(2026, 3, 1), "2026-03-01"),
        (b"caf\xc3\xa9\xff", "café\ufffd"),
        ((1, {2}), [1, [2]]),
        (collections.OrderedDict({1: 2}), {"1": 2}),
        (float("nan"), "NaN"),
        (-float("inf"), "-Infinity"),
        (2**63 - 1, 2**63 - 1),
        (2**63, "9223372036854775808"),
        pytest.param(10**5000, "<16610-bit int>", id="huge"),
    ],
)
def test_any_value_becomes_plain_data(recorder, value, recorded):
    with ct.span("value", {"value": value}):
        pass
    ct.flush()
    found = recorder.one("value").attributes["value"]
    assert (found, type(found)) == (recorded, type(recorded))


def test_one_bad_value_spoils_nothing(recorder):
    """A lone surrogate and a repr that raises get stand-ins, and all 20 spans arrive."""

    class Broken:
        def __repr__(self):
            raise RuntimeError("no")

    for value in ["cut \ud83c", Broken(), *range(18)]:
        with ct.span("batch", {"value": value, value: "as a key"}) as span:
            span.event(value)
    assert ct.flush()
    values = [span.attributes["value"] for span in recorder.spans]
    assert values == ["cut \ufffd", "<unprintable Broken>", *range(18)]
    assert [span.events[0].name for span in recorder.spans] == list(map(str, values))
    assert all(span.attributes[str(value)] == "as a key" for span, value in zip(recorder.spans, values))


def test_a_full_span_keeps_what_says_who_spent_what(recorder):
    with ct.usage_context(tenant_id="north"), ct.span("call", {"model": "m"}) as span:
        span.update({f"key {number}": number for number in range(300)})
        span.set("tokens_in", 7)
        span.set("key 0", "replaced")
    ct.flush()
    record = recorder.one("call")
    assert [record.attributes[key] for key in ("model", "tokens_in", "tenant_id", "key 0")] == [
        "m", 7, "north", "replaced",
    ]  # fmt: skip
    assert record.dropped_attributes == dropped("attribute") == 300 - 127


def test_limits_cut_and_count():
    recorder = Recorder()
    ct.configure(
        backend=recorder, max_attributes=3, max_events=2, max_links=1, max_value_length=8, max_depth=2,
        max_event_attributes=1,
    )  # fmt: skip
    cycle = []
    cycle.append(cycle)
    attributes = {"text": "x" * 9, "cycle": cycle, "wide": [0] * 5000, "over": 1}
    with ct.span("other") as other:
        pass
    with pytest.raises(ZeroDivisionError), ct.span("busy", attributes, links=[other] * 3) as span:
        for number in range(5):
            span.event(f"event {number}", {"a": 1, "b": 2})
        raise ZeroDivisionError
    ct.flush()
    record = recorder.one("busy")
    assert (record.attributes["text"], record.attributes["cycle"]) == ("x" * 8, [["[cut]"]])
    assert record.attributes["wide"] == [0] * 4096 + ["[cut]"]
    assert [event.name for event in record.events] == ["event 0", "exception"]
    assert record.events[0][2:] == ({"a": 1}, 1)
    assert (record.dropped_attributes, record.dropped_events, record.dropped_links) == (1, 4, 2)
    assert dropped("value", "too_deep") == dropped("value", "too_many_items") == 1
    assert dropped("value", "too_long") >= 1


def test_attribution_labels_every_span_even_when_learned_late():
    recorder = Recorder()
    ct.configure(backend=recorder, usage_context={"feature": "default", "attributes": {"region": "eu"}})
    with ct.span("outside"):
        pass
    with ct.usage_context(attributes={"plan": "pro"}), ct.span("request"):
        ct.set_usage_context(tenant_id="late")
    ct.flush()
    assert recorder.one("outside").attributes == {"feature": "default", "region": "eu"}
    assert recorder.one("request").attributes == {
        "feature": "default", "region": "eu", "plan": "pro", "tenant_id": "late",
    }  # fmt: skip


def test_a_fixed_seed_does_not_fix_the_ids(tmp_path):
    """Ids differ between seeded runs, and the program's own random numbers are untouched."""
    script = """
        import random
        import cortex_telemetry as ct
        ct.configure(backend=ct.Backend())
        random.seed(7)
        with ct.span("seeded") as span:
            pass
        ct.flush()
        print(span.trace_id, span.span_id, random.random() == random.Random(7).random())
    """
    first, second = (run_script(script, cwd=tmp_path).stdout.split() for _ in range(2))
    assert first[0] != second[0] and first[1] != second[1]
    assert first[2] == second[2] == "True"


def test_spans_made_by_the_garbage_collector_do_not_crash_the_interpreter(tmp_path):
    """A collection inside every allocation, each making a span, under an allocator that shows reuse."""
    script = """
        import contextvars, gc
        import cortex_telemetry as ct

        def nested(*_):
            with ct.usage_context(feature="nested"), ct.span("nested"):
                pass

        ct.configure(backend=ct.Backend())
        theirs = contextvars.ContextVar("theirs")
        getattr(gc, "callbacks", []).append(nested)
        kept = []
        for number in range(600):
            getattr(gc, "set_threshold", int)(1 + number % 7)
            with ct.span("outer") as outer, ct.usage_context(tenant_id="a"):
                kept.append(theirs.set(number))
                assert ct.current_span() is outer
            assert not ct.current_span().trace_number
        getattr(gc, "callbacks", []).clear()
        print(theirs.get())
    """
    assert run_script(script, cwd=tmp_path, env={"PYTHONMALLOC": "debug"}).stdout == "599\n"


def test_spans_made_in_a_signal_handler_or_finalizer_do_not_hang(recorder):
    """Spans made while the same thread is making or flushing one all arrive."""
    made = []

    def nested(*_):
        with ct.span("nested", {"list": [1]}):
            made.append(1)

    class Garbage:
        __del__ = nested

    previous = signal.signal(signal.SIGVTALRM, nested)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        for number in range(10_000):
            with ct.span("normal"):
                if number % 200 == 0:
                    garbage = Garbage()
                    garbage.cycle = garbage
                    del garbage
                    ct.flush()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    gc.collect()
    assert ct.flush(30)
    assert len(made) >= 50
    assert collections.Counter(span.name for span in recorder.spans) == {
        "normal": 10_000,
        "nested": len(made),
    }


def test_async_with(recorder):
    async def main():
        async with ct.usage_context(tenant_id="acme"), ct.span("outer"), ct.span("inner"):
            raise KeyError

    with pytest.raises(KeyError):
        asyncio.run(main())
    ct.flush()
    inner, outer = recorder.spans
    assert (inner.parent_id, outer.status, outer.attributes["tenant_id"]) == (outer.span_id, "error", "acme")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs ExceptionGroup")
def test_an_exception_group_shows_its_members(recorder):
    with pytest.raises(Exception, match="tasks"), ct.span("gather"):
        raise ExceptionGroup("tasks", [ExceptionGroup("inner", [KeyError("cause")])])  # noqa: F821
    ct.flush()
    assert "KeyError: 'cause'" in recorder.one("gather").events[0].attributes["exception.stacktrace"]


@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize(
    "message",
    [
        "Failed to parse response as JSON. Raw response: violet-otter",
        "Unable to parse tool parameter JSON from model. Please retry. Error: bad. JSON: violet-otter",
        "Failed to invoke function f with converted arguments {'a': 'violet-otter'} from model",
        "Failed to parse parameter a for function f because argument value violet-otter",
    ],
)
def test_an_sdks_complaint_quotes_content_only_on_request(message, capture):
    """These come from the SDKs' own parsers, and not from a provider's error reply."""
    ct.configure(backend="none", capture_content=capture)
    with ct.testing.capture() as seen, pytest.raises(ValueError), ct.span("call"):
        raise ValueError(message)
    assert ("violet-otter" in repr(seen.spans)) == capture
