"""Counts are exact under threads, signals, the garbage collector and gevent."""

import gc
import os
import sys
import threading

import pytest

import cortex_telemetry as ct
from cortex_telemetry.metrics import stripes
from tests.support import subjects
from tests.support.metrics import scrape
from tests.support.processes import run_script


def race(workers, watcher):
    """Run ``workers`` at once, and ``watcher`` over and over until they end."""
    threads = [threading.Thread(target=worker) for worker in workers]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.0002)
    try:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            watcher()
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_racing_a_scraper_give_exact_totals(registry):
    counter = ct.Counter("c", "", ["kind"], registry=registry)
    gauge = ct.Gauge("g", "", registry=registry)
    histogram = ct.Histogram("h", "", buckets=[1, 2], registry=registry)
    totals = []

    def write():
        bare, weighted = counter.labels("bare"), counter.labels("weighted")
        for _ in range(50_000):
            bare.inc(), bare.inc(), weighted.inc(2), weighted.inc(0.5), gauge.inc()
            histogram.observe(1), histogram.observe(2)

    def watch():
        seen = scrape(registry)
        ones, count = seen.value("h_bucket", le="1.0"), seen.value("h_count")
        assert seen.value("h_sum") == ones + 2 * (count - ones)
        totals.append(
            [seen.value("c_total", kind=kind) or 0 for kind in ("bare", "weighted")]
            + [seen.value("g"), count]
        )

    race([write] * 8, watch)
    watch()
    assert totals[-1] == [800_000, 1_000_000, 400_000, 800_000]
    assert all(list(column) == sorted(column) for column in zip(*totals))


def test_threads_that_declare_and_fill_one_family_keep_its_limit(registry):
    def write():
        counter = ct.Counter("c", "", ["n"], registry=registry, max_series=100)
        for number in range(1000):
            counter.labels(number).inc()

    race([write] * 8, lambda: scrape(registry))
    samples = scrape(registry).samples("c_total")
    assert len(samples) <= 101 and sum(sample.value for sample in samples) == 8000


def test_a_write_from_inside_any_line_of_a_write_or_scrape_is_kept(registry):
    """A tracer stands in for a signal that arrives before each line of our code."""
    counter, histogram = (
        ct.Counter("c", "", ["a"], registry=registry),
        ct.Histogram("h", "", registry=registry),
    )
    nested = 0

    def write():
        counter.labels("x").inc(2), counter.labels("x").inc(), histogram.observe(1)

    def interrupt(frame, event, argument):
        nonlocal nested
        nested += 1
        write()
        return interrupt

    sys.settrace(interrupt)
    try:
        for _ in range(100):
            write()
        ct.generate_latest(registry)
    finally:
        sys.settrace(None)
    seen = scrape(registry)
    assert nested > 1000
    assert (seen.value("c_total", a="x"), seen.value("h_count"), seen.value("h_sum")) == (
        3 * (100 + nested),
        100 + nested,
        100 + nested,
    )


def test_finalizers_that_write_lose_nothing(registry):
    """10,000 normal and 50 nested additions give 10,050."""
    counter = ct.Counter("c", "", registry=registry)

    class Litter:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            counter.inc(1.0)
            ct.generate_latest(registry)

    for number in range(10_000):
        counter.inc(1.0)
        if number % 200 == 0:
            Litter()
            ct.generate_latest(registry)
    gc.collect()
    assert registry.get_sample_value("c_total") == 10_050


@pytest.mark.skipif(os.name != "posix", reason="needs setitimer")
def test_real_signals_lose_nothing(tmp_path):
    """A handler writes and scrapes while the same thread does."""
    source = """
        import signal
        import cortex_telemetry as ct

        registry = ct.CollectorRegistry()
        counter, histogram = ct.Counter("c", "", registry=registry), ct.Histogram("h", "", registry=registry)
        handled = []

        def handle(*_):
            handled.append(counter.inc(1.0) or histogram.observe(1))
            ct.generate_latest(registry)
            signal.setitimer(signal.ITIMER_REAL, 0.0001 * (len(handled) < 500))

        ct.generate_latest(registry)
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.0001)
        writes = 0
        while len(handled) < 500:
            writes += 1
            counter.inc(1.0), histogram.observe(1)
            writes % 500 or ct.generate_latest(registry)
        assert registry.get_sample_value("c_total") == registry.get_sample_value("h_sum") == writes + 500
    """
    run_script(source, cwd=tmp_path)


def test_an_interrupted_fold_changes_nothing():
    def interrupted(cells):
        raise KeyboardInterrupt

    cells = [1.0, 2.0]
    with pytest.raises(KeyboardInterrupt):
        stripes.fold(cells, interrupted)
    assert (stripes.fold(cells, sum), cells) == (3, [3])


@pytest.mark.skipif(os.name != "posix", reason="needs setitimer")
def test_keyboard_interrupts_leave_no_buffer_growing(tmp_path):
    source = """
        import signal
        import cortex_telemetry as ct

        gauge = ct.Gauge("g", "")
        armed = []

        def interrupt(*_):
            if armed:
                raise armed.pop()

        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        for _ in range(500):
            try:
                armed.append(KeyboardInterrupt)
                while armed:
                    gauge.inc()
            except KeyboardInterrupt:
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        for _ in range(1000):
            gauge.inc()
        assert len(gauge._cells) < 200
    """
    run_script(source, cwd=tmp_path)


def test_a_fold_that_lost_its_lock_does_not_undo_a_later_one():
    cells = [1.0, 2.0]

    def overtaken(taken):
        stripes._unlock()
        cells.append(4.0), stripes.fold(cells, sum), cells.append(8.0)
        return sum(taken)

    stripes.fold(cells, overtaken)
    assert sum(cells) == 15


def test_writes_and_scrapes_go_on_while_every_stripe_is_held(registry):
    histogram = ct.Histogram("h", "", registry=registry)
    for lock in stripes._locks:
        lock.acquire()
    try:
        for _ in range(1000):
            histogram.observe(1)
        assert scrape(registry).value("h_count") == 1000
    finally:
        for lock in stripes._locks:
            lock.release()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_fold_though_the_stripes_were_held_at_the_fork(tmp_path):
    source = """
        import os
        import cortex_telemetry as ct
        from cortex_telemetry.metrics import stripes

        counter = ct.Counter("c", "")
        counter.inc(5)
        [lock.acquire() for lock in stripes._locks]
        if not os.fork():
            [counter.inc(1.0) for _ in range(1000)]
            print(ct.REGISTRY.get_sample_value("c_total"), len(counter._cells) < 200)
        else:
            os.wait()
    """
    assert run_script(source, cwd=tmp_path).stdout == "1005.0 True\n"


def test_greenlets_give_exact_totals(tmp_path):
    subjects.package("gevent")
    source = """
        from gevent import monkey; monkey.patch_all()
        import gevent, subprocess, urllib.request
        import cortex_telemetry as ct

        ct.configure(backend="none", multiprocess_dir="group")
        server, _ = ct.start_http_server(0, "127.0.0.1")
        histogram = ct.Histogram("h", "")
        ct.Gauge("slow", "").set_function(lambda: gevent.sleep(0.001) or 1)

        def write():
            for number in range(2000):
                histogram.observe(1)
                number % 500 or urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}").read()
            subprocess.run(["true"])

        gevent.joinall([gevent.spawn(write) for _ in range(10)], raise_error=True)
        print(ct.REGISTRY.get_sample_value("h_count"))
        server.shutdown()
    """
    done = run_script(source, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("20000.0\n", "")
