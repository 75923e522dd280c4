import pytest

import cortex_telemetry as ct
from tests.support.recording import Recorder


def take_a_turn():
    with ct.usage_context(tenant_id="acme"), ct.agent_turn(provider="openai", model="gpt-4o"):
        with ct.llm_call(provider="openai", model="gpt-4o") as call:
            call.set("api_key", "fake-key-4471")
            call.record_usage(input=10, output=2)
        ct.set_qm_accuracy("captured", 0.5)


def test_each_capture_sees_only_its_own_block():
    take_a_turn()
    for _ in range(2):
        with ct.testing.capture() as seen:
            take_a_turn()
            assert [span.name for span in seen.spans] == ["llm_call", "agent_turn"]
        take_a_turn()
        assert len(seen.spans) == 2
        assert seen.span("llm_call").attributes["api_key"] == "[masked]"
        assert [(event.tokens.input, event.context["tenant_id"]) for event in seen.usage] == [(10, "acme")]
        assert seen.metric("token_input_total", provider="openai", model="gpt-4o") == 10
        assert seen.metric("agent_turns_total") == 1
        assert seen.metric("qm_accuracy", signal="captured") == 0.5
        assert seen.metric("scheduler_jobs_total") == 0
    assert not ct.span("afterwards").recording


def test_a_capture_outranks_settings_and_keeps_records_from_the_backends():
    recorder = Recorder()
    with ct.testing.capture() as seen:
        ct.configure(backend=recorder, sample_ratio=0)
        take_a_turn()
    take_a_turn()
    ct.flush()
    assert (len(seen.spans), len(seen.usage)) == (2, 1)
    assert (len(recorder.spans), len(recorder.usage)) == (0, 1)


def test_a_call_without_counts_is_listed_apart():
    with ct.testing.capture() as seen, ct.llm_call(provider="openai", model="gpt-4o") as call:
        call.record({"id": "no usage"})
    assert (seen.usage, [event.tokens for event in seen.incomplete]) == ([], [None])


def test_a_wrong_name_is_an_error_and_not_a_zero():
    with ct.testing.capture() as seen:
        take_a_turn()
    with pytest.raises(LookupError, match="_total"):
        seen.metric("agent_turns")
    with pytest.raises(LookupError, match="no label 'modle'"):
        seen.metric("agent_turns_total", modle="x")
    with pytest.raises(LookupError, match="agent_turn"):
        seen.span("turn")
