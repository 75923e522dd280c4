"""Fixtures and helpers for the tests of the framework adapters."""

import asyncio
import inspect
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import cortex_telemetry as ct

from .agent_models import AgentModel
from .metrics import failures

# The libraries read these when they are imported, and would otherwise reach for the network.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LANGSMITH_TRACING="false",
    AWS_EC2_METADATA_DISABLED="true",
)
TENANTS = ("acme", "globex")
MODEL = "gpt-4o-mini"


@pytest.fixture
def model(recorder):
    """The provider, with everything instrumented. A request costs about $0.003."""
    rows = [{"provider": name, "model": MODEL, "input": 2, "output": 10} for name in ("127.0.0.1", "aws")]
    with open("prices.json", "w", encoding="utf-8") as file:
        json.dump({"version": "test", "prices": rows}, file)
    ct.configure(backend=recorder, prices="prices.json")
    ct.instrument()
    with AgentModel() as provider:
        yield provider
    assert failures("instrument") == failures("agent") == 0


def for_both_tenants(run):
    """Call ``run(tenant)`` for two tenants at once: in tasks if it is async, and else in threads."""

    def in_thread(tenant):
        with ct.usage_context(tenant_id=tenant):
            run(tenant)
            assert not ct.current_span().trace_number

    async def in_task(tenant):
        with ct.usage_context(tenant_id=tenant):
            await run(tenant)
            assert not ct.current_span().trace_number

    async def both():
        for error in await asyncio.gather(*map(in_task, TENANTS), return_exceptions=True):
            if error is not None:
                raise error

    if inspect.iscoroutinefunction(run):
        asyncio.run(both())
    else:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(in_thread, TENANTS))


def named(recorder, name):
    assert ct.flush()
    return [span for span in recorder.spans if span.name == name]


def failed(recorder):
    assert ct.flush()
    return sorted(span.name for span in recorder.spans if span.status == "error")
