import gc
import time

import cortex_telemetry as ct


def test_a_million_series_render_in_linear_time(report):
    def cost_of_one(count):
        registry = ct.CollectorRegistry()
        counter = ct.Counter("load", "Help.", ["user"], registry=registry, max_series=count)
        for number in range(count):
            counter.labels(number).inc()
        started = time.process_time()
        assert ct.generate_latest(registry).count(b"\n") == count + 2
        return (time.process_time() - started) * 1e9 / count

    gc.disable()
    try:
        large, small = cost_of_one(1_000_000), cost_of_one(50_000)
    finally:
        gc.enable()
    report("first render of 1,000,000 series, each", large, small, floor=0.5, against="each of 50,000")
