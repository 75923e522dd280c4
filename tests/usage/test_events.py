import asyncio
import json
import os
import pickle
import queue
import threading
from datetime import datetime, timedelta, timezone

import pytest

import cortex_telemetry as ct
from cortex_telemetry.lifecycle import stopping
from tests.support.billing import acme_call
from tests.support.pricing import event
from tests.support.processes import run_script
from tests.support.recording import Recorder, dropped


def one_event(**options):
    events = []
    ct.set_usage_observer(events.append)
    acme_call(**options)
    [event] = events
    return event


def test_there_is_one_observer_and_none_clears_it():
    first, second = [], []
    for observer in (first.append, second.append, None):
        ct.set_usage_observer(observer)
        acme_call()
    assert len(first) == len(second) == 1
    with pytest.raises(TypeError, match="function or None"):
        ct.set_usage_observer("print")


def test_an_event_is_immutable_and_isolated_from_the_application():
    tags = ["a"]
    event = one_event(context={"attributes": {"tags": tags}})
    tags.append("b")
    event.to_dict()["context"]["attributes"]["tags"].append("c")

    assert event.context["attributes"]["tags"] == ("a",)
    assert abs(datetime.now(timezone.utc) - event.time) < timedelta(minutes=1)
    with pytest.raises(AttributeError):
        event.model = "other"
    with pytest.raises(TypeError):
        event.context["attributes"]["plan"] = "pro"


def test_an_event_survives_pickle_and_json():
    event = one_event(context={"tenant_id": "north", "attributes": {"tags": ["a"]}})
    assert pickle.loads(pickle.dumps(event)) == event
    assert ct.UsageEvent.from_dict(json.loads(json.dumps(event.to_dict()))) == event


def test_another_process_prices_an_event_the_same(tmp_path):
    with ct.testing.capture() as seen, ct.llm_call("anthropic", "claude-sonnet-4-5") as call:
        call.record_usage(input=9000, output=70, cache_read=4000, cache_write=3000, cache_write_1h=1000)
    script = """
        import json, sys
        import cortex_telemetry as ct
        print(ct.cost_of(ct.UsageEvent.from_dict(json.loads(sys.argv[1]))))
    """
    priced = run_script(script, json.dumps(seen.usage[0].to_dict()), cwd=tmp_path).stdout.strip()
    assert priced == str(ct.cost_of(seen.usage[0])) != "None"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_event_ids_differ_across_forks_and_fixed_seeds(tmp_path):
    script = """
        import os, random
        import cortex_telemetry as ct

        def call():
            random.seed(7)
            with ct.llm_call("openai", "gpt-4o") as call:
                call.record_usage(input=1, output=1)

        ct.set_usage_observer(lambda event: os.write(1, f"{event.event_id}\\n".encode()))
        call()
        child = os.fork()
        call()
        child and os.wait()
    """
    assert len(set(run_script(script, cwd=tmp_path).stdout.split())) == 3


def test_a_failing_observer_reaches_neither_the_caller_nor_the_ledger(recorder, caplog):
    ct.set_usage_observer(lambda event: 1 / 0)
    acme_call()
    acme_call()
    assert ct.flush() and len(recorder.usage) == 2
    assert sum("ZeroDivisionError" in record.getMessage() for record in caplog.records) == 1


def test_a_coroutine_observer_runs_on_the_loop_and_is_never_awaited():
    async def main():
        gate, received = asyncio.Event(), asyncio.Queue()

        async def observer(event):
            await gate.wait()
            received.put_nowait(event)

        ct.set_usage_observer(observer)
        acme_call()
        assert received.empty()
        gate.set()
        return await asyncio.wait_for(received.get(), 10)

    assert asyncio.run(main()).tokens.input == 1000


def test_a_coroutine_observer_without_a_loop_runs_on_another_thread():
    threads = queue.SimpleQueue()

    async def observer(event):
        threads.put(threading.current_thread())

    ct.set_usage_observer(observer)
    acme_call()
    assert threads.get(timeout=10) is not threading.current_thread()


def test_sampling_never_drops_usage_and_a_gap_reaches_only_the_ledger():
    backend, observed = Recorder(), []
    ct.configure(backend=backend, sample_ratio=0)
    ct.set_usage_observer(observed.append)
    acme_call()
    acme_call(None, None)
    assert ct.flush() and backend.spans == []
    assert [event.incomplete for event in backend.usage] == [None, "no_usage"]
    assert observed == backend.usage[:1]


def test_a_set_drops_a_redelivered_event():
    first = event()._replace(context={"attributes": {"plan": "pro"}})
    again = ct.UsageEvent.from_dict(first.to_dict())
    assert len({first, again, first._replace(event_id="e2")}) == 2


def test_an_observer_can_ask_for_incomplete_calls():
    observed = []
    ct.set_usage_observer(observed.append, incomplete=True)
    acme_call()
    acme_call(None, None)
    assert [event.incomplete for event in observed] == [None, "no_usage"]


def test_an_observer_still_at_work_when_its_loop_ends_gets_to_finish():
    done = []

    async def observer(event):
        await asyncio.sleep(0.05)
        done.append(event)

    async def main():
        for _ in range(50):
            acme_call()
        return ct.flush()

    ct.set_usage_observer(observer)
    assert asyncio.run(main()) is False
    assert len(done) == 50 and ct.flush()


def test_a_stuck_observer_lets_its_loop_end_and_makes_the_next_flush_false(monkeypatch):
    monkeypatch.setattr(stopping, "STOP_SECONDS", 0.01)

    async def main():
        acme_call()

    ct.set_usage_observer(lambda event: asyncio.sleep(600))
    asyncio.run(main())
    assert (ct.flush(), ct.flush()) == (False, True)
    assert dropped("usage_notification", "cancelled") == 1


def test_a_flush_waits_for_an_observer_on_another_thread():
    done = []

    async def observer(event):
        await asyncio.sleep(0.05)
        done.append(event)

    ct.set_usage_observer(observer)
    acme_call()
    assert ct.flush(30) and len(done) == 1


def test_calls_before_configure_are_kept_up_to_a_limit_and_the_rest_are_counted(tmp_path):
    script = """
        import cortex_telemetry as ct
        from cortex_telemetry.usage import events
        from tests.support.billing import acme_call
        events.MAX_EARLY_CALLS = 3
        for _ in range(5):
            acme_call()
        ct.configure(usage_context={"tenant_id": "north"})
    """
    run_script(script, cwd=tmp_path)
    report = ct.Lens("lens.db").cost("tenant_id")
    assert [(row.key, row.spend.calls) for row in report.rows] == [(("north",), 3)]
    assert report.dropped_calls == 2
