import collections
import contextlib

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.recording import Recorder


def configured(**settings):
    recorder = Recorder()
    ct.configure(backend=recorder, **settings)
    return recorder


def test_a_ratio_keeps_whole_traces_by_their_id():
    recorder = configured(sample_ratio=0.25)
    sent = []
    for _ in range(1000):
        with ct.span("root"), ct.span("child"):
            sent.append(ct.inject({})["traceparent"].split("-"))
    ct.flush()
    expected = {trace for _, trace, _, _ in sent if int(trace[16:], 16) < 2**62}
    assert 150 < len(expected) < 350
    assert collections.Counter(span.trace_id for span in recorder.spans) == dict.fromkeys(expected, 2)
    assert all(flags == ("03" if trace in expected else "02") for _, trace, _, flags in sent)


def test_the_ratio_agrees_with_the_opentelemetry_sdk():
    peer = subjects.package("opentelemetry.sdk.trace.sampling").TraceIdRatioBased(0.3)
    configured(sample_ratio=0.3)
    for _ in range(500):
        with ct.span("root") as span:
            assert (
                span.recording
                == peer.should_sample(None, int(span.trace_id, 16), "root").decision.is_sampled()
            )


def test_a_parents_decision_beats_the_ratio_unless_told_otherwise():
    parent = ct.extract({"traceparent": f"00-{'f' * 32}-{'1' * 16}-01"})
    configured(sample_ratio=0)
    assert ct.start_span("server", parent=parent).recording
    configured(sample_ratio=0, parent_based=False)
    assert not ct.start_span("server", parent=parent).recording


def test_failed_and_slow_traces_are_kept_whole():
    recorder = configured(sample_ratio=0, keep_errors=True, keep_slower_than=60)
    for outcome in ("fine", "failed", "slow"):
        with ct.span(outcome):
            with ct.span(f"{outcome} before"):
                pass
            with contextlib.suppress(OSError), ct.span(f"{outcome} step") as step:
                if outcome == "failed":
                    raise OSError
                if outcome == "slow":
                    step.end(step.start_ns + 61 * 10**9)
    ct.flush()
    assert [span.name for span in recorder.spans] == [
        "failed before", "failed step", "failed", "slow before", "slow step", "slow",
    ]  # fmt: skip


def test_usage_is_never_sampled():
    recorder = configured(sample_ratio=0)
    with ct.llm_call(provider="openai", model="gpt-4o") as call:
        call.record_usage(input=10, output=2)
    ct.flush()
    assert (recorder.spans, [event.tokens.input for event in recorder.usage]) == ([], [10])
