import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.billing import acme_call
from tests.support.processes import run_script
from tests.support.providers import MockProvider


def test_a_job_runs_under_the_turn_and_tenant_that_submitted_it():
    async def main(pool):
        for tenant in ("north", "south"):
            with ct.agent_turn(tenant_id=tenant):
                list(pool.map(acme_call, [1, 2]))
                await asyncio.get_running_loop().run_in_executor(pool, acme_call)
        pool.submit(acme_call).result()

    with ct.testing.capture() as seen, ThreadPoolExecutor(1) as pool:
        asyncio.run(main(pool))
    assert [event.context.get("tenant_id") for event in seen.usage] == ["north"] * 3 + ["south"] * 3 + [None]
    turns = [span for span in seen.spans if span.name == "agent_turn"]
    assert [turn.attributes["llm_calls"] for turn in turns] == [3, 3]
    parents = [span.parent_id for span in seen.spans if span.name == "llm_call"]
    assert parents == [turns[0].span_id] * 3 + [turns[1].span_id] * 3 + [None]


def test_a_plain_thread_inherits_nothing():
    with ct.testing.capture() as seen, ct.usage_context(tenant_id="north"), ct.span("request"):
        thread = threading.Thread(target=acme_call)
        thread.start()
        thread.join()
    assert (dict(seen.usage[0].context), seen.span("llm_call").parent_id) == ({}, None)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pools_job_gets_its_submitters_trace_and_tenant(tmp_path, method):
    if method == "spawn" and sys.implementation.name == "pypy":
        pytest.skip("PyPy's own pool fails to spawn")
    script = f"""
        import multiprocessing
        import cortex_telemetry as ct

        def job():
            return ct.extract(ct.inject({{}}, attribution=True))

        if __name__ == "__main__":
            ct.configure(backend="stdout")
            from concurrent.futures import ProcessPoolExecutor

            with ProcessPoolExecutor(1, multiprocessing.get_context({method!r})) as pool:
                with ct.usage_context(tenant_id="north"), ct.span("request") as request:
                    inside = pool.submit(job).result()
                outside = pool.submit(job).result()
            assert (inside.span_id, inside.attribution) == (request.span_id, {{"tenant_id": "north"}})
            assert not outside and not outside.attribution
    """
    run_script(script, cwd=tmp_path)


def test_a_forked_pools_worker_does_not_keep_the_tenant_that_started_it(tmp_path):
    script = """
        import multiprocessing
        import cortex_telemetry as ct

        def job():
            return ct.extract(ct.inject({}, attribution=True))

        ct.configure(backend="stdout")
        with ct.usage_context(tenant_id="north"), ct.span("first request"):
            pool = multiprocessing.get_context("fork").Pool(1)
        with pool, ct.usage_context(tenant_id="south"):
            plain, bound = pool.apply(job), pool.apply(ct.bind(job))
        assert not plain and not plain.attribution
        assert bound.attribution == {"tenant_id": "south"}
    """
    run_script(script, cwd=tmp_path)


@pytest.mark.skipif(sys.implementation.name == "pypy", reason="PyPy's own pool fails to spawn")
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_child_that_is_not_forked_bills_its_requests_too(tmp_path, method):
    subjects.package("requests")
    script = """
        import sys
        import cortex_telemetry as ct

        def job(url):
            import requests

            requests.post(f"{url}/v1/chat/completions", json={"model": "gpt-4o"})

        if __name__ == "__main__":
            ct.instrument()
            ct.configure()
            from concurrent.futures import ProcessPoolExecutor
            from multiprocessing import get_context

            pool = ProcessPoolExecutor(1, get_context(sys.argv[1]))
            with pool, ct.usage_context(tenant_id="north"):
                pool.submit(job, sys.argv[2]).result()
    """
    with MockProvider() as provider:
        run_script(script, method, provider.url, cwd=tmp_path)
    assert [event.context for event, _, _ in ct.Lens(tmp_path / "lens.db").calls()] == [
        {"tenant_id": "north"}
    ]
