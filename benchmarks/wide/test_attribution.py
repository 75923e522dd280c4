"""What it costs to carry the span and the tenant into pools and generators."""

import time
from concurrent.futures import ThreadPoolExecutor

import cortex_telemetry as ct
from benchmarks.tracers import SPANS, Tracers


def test_pool_job(measure, report):
    def jobs(submit, expected):
        def run():
            with ThreadPoolExecutor(1) as pool, ct.agent_turn(tenant_id="acme"):
                started = time.process_time()
                futures = [submit(pool, ct.current_span) for _ in range(SPANS)]
                pool.shutdown()
                elapsed = time.process_time() - started
            assert {future.result().name for future in futures} == {expected}
            return elapsed

        return run

    with Tracers():
        submit = ThreadPoolExecutor.submit
        carried, bare, _ = measure(jobs(submit, "agent_turn"), jobs(submit.__wrapped__, ""), 21)
    report("what carrying the context adds to a pool job", (carried - bare) / SPANS * 1e9)


def test_span_in_a_generator_that_holds_a_scope(measure, report):
    def steps():
        with ct.usage_context(tenant_id="acme"):
            for _ in range(SPANS):
                with ct.span("step"):
                    pass
                yield

    with Tracers() as tracers:
        side, _ = tracers.sides(lambda: list(steps()), None, SPANS)
        cost, _, _ = measure(side, side, 11)
    report("a span in a generator that holds a scope", cost / SPANS * 1e9)
