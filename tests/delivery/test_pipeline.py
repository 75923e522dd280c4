import asyncio
import threading
import time
from types import SimpleNamespace

import pytest

import cortex_telemetry as ct
from cortex_telemetry import health
from cortex_telemetry.delivery import outbox
from cortex_telemetry.tracing import to_records
from tests.support.processes import wait_for
from tests.support.recording import Recorder, dropped


def make_spans(count, **attributes):
    for number in range(count):
        with ct.span(str(number), attributes):
            pass


class Stuck(Recorder):
    name = "stuck"

    def __init__(self):
        super().__init__()
        self.released = threading.Event()
        self.drops = []

    def write_spans(self, spans):
        self.released.wait()
        super().write_spans(spans)

    def write_drops(self, drops):
        self.drops.append(dict(drops))


class Scripted(Recorder):
    """Raises what ``decide(spans)`` returns, if anything."""

    def __init__(self, decide):
        super().__init__()
        self.decide = decide

    def write_spans(self, spans):
        if error := self.decide(spans):
            raise error
        super().write_spans(spans)


@pytest.fixture
def stuck():
    backend = Stuck()
    yield backend
    backend.released.set()


def test_spans_arrive_without_a_flush(recorder):
    make_spans(3)
    wait_for(lambda: len(recorder.spans) == 3)
    make_spans(2)
    wait_for(lambda: len(recorder.spans) == 5)


def test_a_full_queue_counts_its_drops_and_warns_once(stuck, caplog):
    """250 spans into a queue of 100 give a readable count of 150, and one warning."""
    ct.configure(backend=stuck, max_queue_size=100)
    make_spans(60)
    assert not ct.flush(0.05)  # Now a batch is in flight.
    make_spans(190)
    labels = {"kind": "span", "reason": "queue_full"}
    assert ct.REGISTRY.get_sample_value("cortex_telemetry_dropped_total", labels) == 150
    assert (
        ct.REGISTRY.get_sample_value("cortex_telemetry_queued", {"backend": "stuck", "kind": "span"}) == 100
    )
    assert len(caplog.records) == 1 and "maxQueueSize" in caplog.text
    stuck.released.set()
    assert not ct.flush()
    assert ct.flush()
    assert len(stuck.spans) == 100
    assert stuck.drops == [{("span", "queue_full"): 150}]


def test_the_queue_is_bounded_in_bytes_and_frees_them(stuck):
    ct.configure(backend=stuck, max_queue_bytes=106_000)
    make_spans(30, text="x" * 10_000)
    assert dropped("span", "queue_full") == 20
    stuck.released.set()
    ct.flush()
    make_spans(10, text="x" * 10_000)
    assert ct.flush()
    assert len(stuck.spans) == 20


def test_an_attribute_that_is_set_again_is_weighed_once(recorder):
    text = "x" * 60_000
    with ct.span("streaming") as span:
        for _ in range(5000):
            span.set("text so far", text)
    assert ct.flush(60) and len(recorder.spans) == 1


def test_usage_is_not_dropped_to_make_room_for_spans(stuck):
    ct.configure(backend=stuck, max_queue_size=5)
    for _ in range(50):
        with ct.llm_call(provider="openai", model="gpt-4o") as call:
            call.record_usage(input=1, output=1)
    stuck.released.set()
    ct.flush()
    assert (len(stuck.spans), len(stuck.usage)) == (5, 50)


def test_a_dead_backend_does_not_stall_another(stuck):
    healthy = Recorder()
    ct.configure(backend=[stuck, healthy])
    make_spans(2000)
    assert not ct.flush(0.05)
    wait_for(lambda: len(healthy.spans) == 2000)


def test_shutdown_counts_what_it_could_not_deliver_or_spool(stuck):
    ct.configure(backend=stuck, spool_dir=False)
    make_spans(7)
    assert not ct.shutdown(0.05)
    assert dropped("span", "shutdown") == 7


def test_a_failing_backend_is_retried_in_order_until_it_recovers():
    failures = [ct.RetryLater("busy"), ct.RetryLater("busy")]
    backend = Scripted(lambda spans: failures and failures.pop())
    ct.configure(backend=backend)
    make_spans(1200)
    assert ct.flush()
    assert [span.name for span in backend.spans] == list(map(str, range(1200)))
    assert health.counts["retries_total"].totals() == {("recorder",): 2}
    assert health.counts["delivered_total"].totals()["recorder", "span"] == 1200
    assert health.gauge_readers["last_success_timestamp_seconds"]()[("recorder",)] > 0


def test_a_flush_does_not_cut_short_the_wait_that_a_server_asked_for():
    tries = []
    backend = Scripted(
        lambda _: tries.append(time.monotonic()) or (len(tries) == 1 and ct.RetryLater("", 0.4))
    )
    ct.configure(backend=backend)
    make_spans(1)
    assert ct.flush()
    assert tries[1] - tries[0] >= 0.4


def test_retries_come_to_an_end(monkeypatch):
    monkeypatch.setattr(outbox, "GIVE_UP_SECONDS", 0.05)
    ct.configure(backend=Scripted(lambda spans: ct.RetryLater("down")))
    make_spans(3)
    assert not ct.flush()
    assert dropped("span", "expired") == 3


def test_back_off_grows_with_jitter_up_to_a_cap():
    first, late = ([outbox.backoff_seconds(failures) for _ in range(20)] for failures in (0, 5000))
    assert max(first) <= 0.25 < 2.5 <= min(late) < max(late) <= 5


def test_a_batch_that_is_too_large_is_split_around_the_culprit():
    backend = Scripted(lambda spans: any(span.name == "17" for span in spans) and ct.TooLarge("413."))
    ct.configure(backend=backend)
    make_spans(41)
    assert not ct.flush()
    assert [int(span.name) for span in backend.spans] == [number for number in range(41) if number != 17]
    assert dropped("span", "too_large") == 1


@pytest.mark.parametrize(
    ("error", "reason", "lost"),
    [
        (ct.Rejected("no"), "rejected", 1),
        (ct.Rejected("hm", 0), "rejected", 0),
        (KeyError(), "backend_error", 1),
    ],
)
def test_what_a_backend_rejects_is_counted(error, reason, lost):
    ct.configure(backend=Scripted(lambda spans: error))
    make_spans(1)
    assert ct.flush() == (lost == 0)
    assert dropped("span", reason) == lost


def test_a_flush_waits_for_the_batch_in_flight():
    """The backend has the root and both children when the flush returns, call after call."""
    in_flight = threading.Event()
    backend = Scripted(lambda spans: in_flight.set() or time.sleep(0.05))
    ct.configure(backend=backend, batch_delay=0.001)

    @ct.traced
    def handler():
        make_spans(2)
        assert in_flight.wait(30)

    for call in (1, 2):
        in_flight.clear()
        handler()
        assert ct.flush()
        assert len(backend.spans) == 3 * call


def test_racing_threads_lose_and_repeat_nothing(recorder):
    threads = [threading.Thread(target=make_spans, args=(2000,)) for _ in range(8)]
    [thread.start() for thread in threads]
    while any(thread.is_alive() for thread in threads):
        assert ct.flush(60)
    assert ct.flush(60)
    assert len({span.span_id for span in recorder.spans}) == len(recorder.spans) == 16_000


def test_a_second_configure_flushes_the_first_and_a_bad_one_changes_nothing(recorder):
    second = Recorder()
    make_spans(2)
    with ct.span("straddling"):
        ct.configure(backend=second)
        assert len(recorder.spans) == 2
    with pytest.raises(ct.SettingsError):
        ct.configure(backend="nonsense")
    make_spans(1)
    assert ct.shutdown()
    assert [span.name for span in second.spans] == ["straddling", "0"]


def test_a_tight_loop_steps_aside_before_the_queue_is_full(recorder, monkeypatch):
    # How far the worker gets in a real pause depends on the machine.
    monkeypatch.setattr(outbox, "time", SimpleNamespace(**{**vars(time), "sleep": lambda _: ct.flush(60)}))
    monkeypatch.setattr(outbox.threads, "threads_are_greenlets", lambda: False)
    ct.configure(backend=recorder, max_queue_size=400)
    make_spans(10_000)
    assert ct.flush(60)
    assert len(recorder.spans) == 10_000


def pauses_of(box, monkeypatch):
    """A list that gets the length of the queue at each pause."""
    pauses = []
    clock = SimpleNamespace(**{**vars(time), "sleep": lambda _: pauses.append(len(box.items))})
    monkeypatch.setattr(outbox, "time", clock)
    monkeypatch.setattr(outbox.threads, "threads_are_greenlets", lambda: False)
    return pauses


def test_a_crowded_queue_pauses_at_the_same_length_after_each_batch(monkeypatch):
    kind = outbox.Kind("span", 400, 0, lambda _: 0, list, "")
    box = outbox.Outbox(kind, "test", lambda _: None, 100, lambda: None)
    pauses = pauses_of(box, monkeypatch)
    for _ in range(2):
        for number in range(350):
            box.put(number, 0)
        assert box.drain(True, lambda: True)
    assert pauses == [301, 333] * 2


def test_a_queue_that_is_crowded_by_bytes_pauses_too(monkeypatch):
    kind = outbox.Kind("span", 10_000, 100 * 2**16, lambda _: 2**15, list, "")
    box = outbox.Outbox(kind, "test", lambda _: None, 5000, lambda: None)
    pauses = pauses_of(box, monkeypatch)
    for number in range(158):
        box.put(number, 2**15)
    assert pauses == [152, 154, 156, 158]


def test_an_event_loop_never_pauses_for_a_backend_that_may_be_waiting(monkeypatch):
    box = outbox.Outbox(outbox.Kind("span", 400, 0, lambda _: 0, list, ""), "otlp", list, 100, lambda: None)
    pauses = pauses_of(box, monkeypatch)

    async def main():
        for number in range(1000):
            box.put(number, 0)

    asyncio.run(main())
    assert pauses == [] and len(box.items) == 400


def test_a_span_is_masked_once_and_no_backend_can_change_it_for_another(monkeypatch):
    finished, finish = [], to_records.to_records
    monkeypatch.setattr(
        to_records, "to_records", lambda spans, **rest: finished.extend(spans) or finish(spans, **rest)
    )
    vandal, plain = Scripted(lambda spans: spans[0].attributes.clear()), Recorder()
    ct.configure(backend=[vandal, plain], batch_delay=600)
    make_spans(5, password="hunter2hunter2")
    assert ct.flush()
    assert len(finished) == len(vandal.spans) == 5
    assert [span.attributes for span in plain.spans] == [{"password": "[masked]"}] * 5
