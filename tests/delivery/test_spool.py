import errno
import os
import socket
import stat
import threading
from decimal import Decimal
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry import health, runtime
from cortex_telemetry.config import settings
from cortex_telemetry.delivery import outbox
from cortex_telemetry.delivery.spool import folders, payloads, writer
from cortex_telemetry.delivery.spool.reader import SpoolReader, backlog
from cortex_telemetry.records import Score, Tokens, frozen
from cortex_telemetry.usage import events
from tests.support import subjects
from tests.support.billing import acme_call
from tests.support.otlp import Receiver
from tests.support.pricing import event
from tests.support.processes import free_port, run_script, wait_for
from tests.support.recording import Recorder, dropped

KEY = "sk-proj-" + "A1b2C3d4" * 5


class Outage(Recorder):
    """Named like the store, so that a SpoolReader sees what it is owed."""

    name = "lens"
    kinds = ("span", "usage", "score")

    def __init__(self, is_down=False):
        super().__init__()
        self.is_down, self.scores, self.drops = is_down, [], []

    def check(self):
        if self.is_down:
            raise ct.RetryLater("down")

    def write_spans(self, spans):
        self.check()
        super().write_spans(spans)

    def write_usage(self, events):
        self.check()
        super().write_usage(events)

    def write_scores(self, scores):
        self.check()
        self.scores += scores

    def write_drops(self, drops):
        self.drops.append(dict(drops))


def start(is_down=False, **more):
    backend = Outage(is_down)
    ct.configure(**{"backend": backend, "spool_dir": "spool", **more})
    return backend


def publish(count, first=0):
    for number in range(first, first + count):
        events.publish(event()._replace(event_id=f"{number:032x}"))


def numbers(usage):
    return sorted(int(each.event_id, 16) for each in usage)


def files():
    return sorted(Path("spool").rglob("*.spool"))


def left_behind(count):
    start(is_down=True)
    publish(count)
    assert not ct.shutdown(0)
    [file] = files()
    return file


def reader():
    return SpoolReader(folders.folder_for(settings.Settings(backend=(), spool_dir=os.path.abspath("spool"))))


def held_usage(spool_reader=None):
    return [each for held in (spool_reader or reader()).read() for each in held.usage]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tokens": None, "incomplete": "interrupted", "streamed": True, "service_tier": "flex"},
        {"tokens": Tokens(9, 8, 3, 2, 1, 4), "trace_id": "a" * 32, "span_id": "b" * 16, "session_id": ""},
        {"model": 'q"\n漢', "response_id": "r\\", "provider_request_id": "p"},
        {"context": frozen({"tenant_id": 42, "user_id": "é", "attributes": {"tags": ["a", None, 0.5]}})},
        {"tokens": Tokens(9, 8, web_searches=1, other_models=(("small", Tokens(1, 1)),))},
        {"charged_usd": Decimal("0.25"), "unknown_counts": (("beams", 2),), "endpoint": "POST /v1/x"},
    ],
)
def test_an_event_comes_back_from_its_line_unchanged(changes):
    original = event()._replace(**changes)
    original = original._replace(time=original.time.replace(microsecond=999_999))
    assert payloads.from_json("usage", payloads.usage_to_json(original).encode()) == original


def test_a_clean_run_leaves_no_file_and_an_idle_one_makes_none():
    ct.configure()
    assert ct.flush() and os.listdir() == []
    acme_call()
    assert ct.shutdown()
    assert not os.path.exists("lens.db-spool")


def test_the_next_configuration_delivers_usage_scores_and_spans_once():
    start(is_down=True)
    acme_call()
    events.publish_score(Score("1" * 32, "helpful", "yes", 1, "a" * 32, comment=f"key {KEY}"))
    assert not ct.shutdown(0)
    [folder] = Path("spool").iterdir()
    assert backlog(str(folder)) == {("lens", kind, False): 1 for kind in ("usage", "score", "span")}
    assert dropped("usage") == dropped("span") == 0

    backend = start()
    assert ct.shutdown()
    assert (len(backend.usage), [span.name for span in backend.spans]) == (1, ["llm_call"])
    assert [(score.value, score.comment) for score in backend.scores] == [("yes", "key [masked]")]
    assert files() == []


def test_each_backend_has_its_own_cursor():
    class Other(Outage):
        name = "other"

    healthy = Outage()
    start(backend=[healthy, Other(is_down=True)])
    publish(5)
    wait_for(lambda: len(healthy.usage) == 5)
    assert not ct.shutdown(0.1)

    alone = start()
    assert ct.shutdown() and alone.usage == [] and files()
    healthy, other = Outage(), Other()
    start(backend=[healthy, other])
    assert ct.shutdown()
    assert (healthy.usage, numbers(other.usage), files()) == ([], list(range(5)), [])


def test_the_spool_is_masked_and_for_its_owner_only():
    start(is_down=True)
    acme_call(context={"user_id": KEY, "attributes": {"password": "hunter2hunter2"}})
    events.announce(event()._replace(session_id=KEY))
    ct.shutdown(0)
    for file in files():
        assert KEY.encode() not in file.read_bytes() and b"hunter2" not in file.read_bytes()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert len(held_usage()) == 2


def test_a_reader_sees_each_waiting_row_once_and_no_call_that_is_still_open():
    backend, spool_reader = start(), reader()
    publish(2)
    assert ct.flush()
    backend.is_down = True
    events.announce(event()._replace(event_id="f" * 32, incomplete="interrupted"))
    publish(2, first=2)
    assert numbers(held_usage(spool_reader)) == numbers(runtime.undelivered_usage("lens")) == [2, 3]
    publish(1, first=4)
    assert numbers(held_usage(spool_reader)) == [4]
    backend.is_down = False


def test_calls_open_at_a_death_are_interrupted_however_many_files_ago_they_opened(tmp_path):
    script = """
        import os
        from tests.delivery.test_spool import *
        start(max_usage_queue_size=100)
        for name in "abc":
            events.announce(event()._replace(event_id=name * 32, incomplete="interrupted"))
        publish(50)
        assert ct.flush()
        events.withdraw("a" * 32)
        events.announce(event()._replace(event_id="b" * 32, tokens=Tokens(7, 7), incomplete="interrupted"))
        events.publish(event()._replace(event_id="c" * 32))
        assert ct.flush()
        os._exit(0)
    """
    run_script(script, cwd=tmp_path)
    expected = [("b" * 32, Tokens(7, 7), "interrupted")]
    assert [(each.event_id, each.tokens, each.incomplete) for each in held_usage()] == expected
    backend = start()
    assert ct.shutdown() and files() == []
    assert [(each.event_id, each.tokens, each.incomplete) for each in backend.usage] == expected


def test_an_open_call_moves_to_a_second_configuration():
    first = start()
    events.announce(event()._replace(incomplete="interrupted"))
    second = start()
    events.publish(event())
    assert ct.shutdown()
    assert (first.usage, [each.incomplete for each in second.usage], files()) == ([], [None], [])


def test_a_torn_last_record_is_no_loss():
    file = left_behind(3)
    whole = file.read_bytes()
    file.write_bytes(whole[: whole.rindex(b"usage 3") + 40])
    backend = start()
    assert ct.shutdown()
    assert numbers(backend.usage) == [0, 1] and files() == []


@pytest.mark.parametrize(
    ("victim", "kept"), [(b"header 1", [0, 1, 2]), (b"usage 2", [0, 2]), (b"usage 3", [0, 1])]
)
def test_damage_costs_only_its_own_line_and_is_counted(victim, kept):
    file = left_behind(3)
    file.write_bytes(file.read_bytes().replace(victim, victim[:-1] + b"\0"))
    lost = {("usage", "damaged"): 1} if len(kept) < 3 else {}
    [held] = reader().read()
    assert (numbers(held.usage), held.lost) == (kept, lost)
    backend = start()
    assert ct.shutdown() == (not lost)
    assert (numbers(backend.usage), backend.drops, files()) == (kept, [lost] if lost else [], [])


def test_of_several_that_adopt_at_once_one_gets_each_file():
    start(is_down=True, max_usage_queue_size=40)
    publish(100)
    chosen, header = settings.active, runtime._pipeline.spool._header
    ct.shutdown(0)
    count = len(files())
    spools = [writer.Spool(chosen, folders.folder_for(chosen), header) for _ in range(4)]
    threads = [threading.Thread(target=spool.adopt) for spool in spools]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sum(len(spool.segments) - 1 for spool in spools) == count > 4
    [spool.finish(closing=True) for spool in spools]


def test_a_backlog_beyond_memory_waits_on_disk_and_never_expires(monkeypatch):
    monkeypatch.setattr(outbox, "GIVE_UP_SECONDS", 0)
    backend = start(is_down=True, max_usage_queue_size=50)
    publish(500)
    assert not ct.flush(0.3)
    assert len(runtime.undelivered_usage("lens")) <= 60
    backend.is_down = False
    assert ct.flush(30)
    assert numbers(backend.usage) == list(range(500))


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"max_spool_bytes": 2**16}, "spool_full"),
        ({"spool_dir": False, "max_usage_queue_size": 200}, "queue_full"),
    ],
)
def test_past_the_limit_only_the_backend_that_lags_loses_rows_and_it_is_told(limit, reason):
    dead, healthy = Outage(is_down=True), Recorder()
    start(backend=[dead, healthy], batch_delay=0.001, **limit)
    for first in range(0, 600, 50):
        publish(50, first)
        wait_for(lambda: len(healthy.usage) == first + 50)  # noqa: B023
    assert sum(file.stat().st_size for file in files()) < 2**16 * 1.25
    dead.is_down = False
    assert not ct.flush(30)
    lost = sum(drops["usage", reason] for drops in dead.drops)
    assert lost > 0 and len(dead.usage) + lost == 600


def test_spans_give_way_before_usage():
    start(is_down=True, max_spool_bytes=2**16)
    for _ in range(300):
        ct.span("work").end()
    ct.shutdown(0)
    backend = start(is_down=True, max_spool_bytes=2**16)
    wait_for(lambda: health.gauge_readers["queued"]()["lens", "span"] == 300)
    publish(200)
    backend.is_down = False
    ct.flush(30)
    assert len(backend.usage) == 200 and dropped("span", "spool_full") == 300


def test_rows_from_a_spell_of_full_disk_reach_the_file_afterwards(monkeypatch, caplog):
    start(is_down=True)
    publish(2)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(writer, "_write", lambda descriptor, data: os.write(descriptor, data[:20]))
        patch.setattr(writer.Segment, "append", full)
        publish(3, first=2)
        ct.flush(0)
    assert not ct.shutdown(0)
    assert caplog.text.count("Cannot write the spool") == 1
    [held] = reader().read()
    assert (numbers(held.usage), held.lost) == (list(range(5)), {})


def test_where_nothing_is_writable_it_says_so_once_and_keeps_to_memory(caplog):
    Path("spool").touch()
    backend = start()
    publish(20)
    assert ct.shutdown() and len(backend.usage) == 20
    assert len(caplog.records) == 1 and "spoolDir" in caplog.text


def test_a_deleted_folder_is_made_again():
    backend = start(is_down=True)
    publish(2)
    os.rename("spool", "moved")
    wait_for(lambda: runtime._pipeline.spool._claim is None)
    publish(1, first=2)
    wait_for(lambda: 2 in numbers(held_usage()))
    backend.is_down = False
    assert ct.flush(30) and numbers(backend.usage) == [0, 1, 2]


def test_racing_threads_lose_and_repeat_nothing_across_files():
    backend = start(max_usage_queue_size=400)
    threads = [threading.Thread(target=publish, args=(400, first)) for first in range(0, 3200, 400)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert ct.shutdown(60)
    assert numbers(backend.usage) == list(range(3200))
    assert files() == [] and health.counts["failures_total"].totals() == {}


def test_a_collector_that_was_down_at_exit_gets_everything_from_the_next_process(tmp_path):
    script = """
        import sys, cortex_telemetry as ct
        from cortex_telemetry.lifecycle import stopping
        from tests.support.billing import acme_call
        stopping.STOP_SECONDS = 0.1
        ct.configure(backend="otlp", otlp_endpoint=sys.argv[1], otlp_signals="traces,logs",
                     otlp_headers={"x-api-key": "first-key"}, resource_attributes={"release": "old"})
        acme_call(), acme_call()
    """
    url = f"http://127.0.0.1:{(port := free_port())}"
    run_script(script, url, cwd=tmp_path)
    with Receiver(port=port) as receiver, Receiver() as stranger:
        (tmp_path / "elsewhere").mkdir()
        for folder, address in (("elsewhere", url), ("", stranger.url), ("", url)):
            assert receiver.requests == []
            os.chdir(tmp_path / folder)
            ct.configure(
                backend="otlp",
                otlp_endpoint=address,
                otlp_signals="traces,logs",
                otlp_headers={"x-api-key": "new"},
            )
            assert ct.shutdown(30)
        assert stranger.requests == []
        assert [each["resource"]["release"] for each in receiver.logs() + receiver.spans()] == ["old"] * 4
    assert os.listdir(folders.private_folder()) == []


def test_the_ledgers_password_is_in_no_log_or_file_and_may_change(caplog):
    subjects.package("psycopg")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{not_listening.getsockname()[1]}/bill"
        ct.configure(backend="none", spool_dir="spool", ledger=f"postgresql://app:hunter2@{place}")
        acme_call()
        assert not ct.flush(0) and wait_for(lambda: "will try again" in caplog.text)
        ct.shutdown(0)
        [file] = files()
        assert "hunter2" not in caplog.text + file.read_text()
        ct.configure(backend="none", spool_dir="spool", ledger=f"postgresql://app:corrected@{place}")
        wait_for(lambda: health.gauge_readers["queued"]()["ledger", "usage"] == 1)
        ct.shutdown(0)


@pytest.mark.parametrize("changes", [{}, {"context": frozen({"tenant_id": "late"})}, {"span_id": "c" * 16}])
def test_the_final_row_on_disk_has_what_changed_while_its_call_was_open(changes):
    start(is_down=True)
    events.announce(event()._replace(tokens=None, incomplete="interrupted"))
    events.publish(final := event()._replace(event_id=next(iter(events._open)), **changes))
    assert held_usage() == [final]
    ct.shutdown(0)
