import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from tests.support.billing import acme_call, billed
from tests.support.clients import acme_client, ask


def spend_all(call=acme_call):
    """Make calls of $0.003 until one is stopped. Returns how many were made, and the error."""
    for count in range(100):
        try:
            call()
        except ct.BudgetExceeded as error:
            return count, error
    pytest.fail("No budget stopped the loop.")


@pytest.mark.parametrize(
    ("usd", "calls"), [(0, 0), (-1, 0), (0.009, 3), ("0.0091", 4), (Decimal("0.03"), 10)]
)
def test_a_request_is_stopped_once_the_amount_is_spent(seen, usd, calls):
    with ct.budget(usd=usd) as budget:
        count, error = spend_all()
    acme_call()
    assert count == calls == len(billed(seen)) - 1 == len(seen.spans) - 1
    assert pickle.loads(pickle.dumps(error)).spent == budget.spent == Decimal("0.003") * calls


@pytest.mark.parametrize("usd", [None, "lots", float("nan"), True])
def test_what_is_no_amount_is_refused(usd):
    with pytest.raises(TypeError, match="usd=2"):
        ct.budget(usd=usd)


def test_budgets_nest(seen):
    with ct.budget(usd=0.015):
        with ct.budget(usd=0.006):
            assert spend_all()[0] == 2
        with ct.agent_turn(), ct.budget(usd=1):
            count, error = spend_all()
    assert (count, error.limit) == (3, Decimal("0.015"))


def test_tasks_and_pool_jobs_share_the_budget_even_after_its_block(seen):
    async def later(gate):
        await gate.wait()
        return spend_all()[0]

    async def main():
        gate = asyncio.Event()
        with ct.budget(usd=0.009), ThreadPoolExecutor(1) as pool:
            pool.submit(acme_call).result()
            task = asyncio.create_task(later(gate))
        gate.set()
        return await task

    assert asyncio.run(main()) == 2


def test_a_generators_budget_leaves_its_consumer_alone(seen):
    def limited():
        with ct.budget(usd=0):
            yield
            yield spend_all()[0]

    steps = limited()
    next(steps)
    acme_call()
    assert next(steps) == 0


@pytest.mark.parametrize("sdk", ["openai", "anthropic", "gemini"])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_client_sends_nothing_past_the_budget(mock, seen, sdk, asynchronous):
    with ct.budget(usd=0.006), ct.llm_call("acme", "acme-1"):
        count, _ = spend_all(
            lambda: ask(sdk, acme_client(sdk, mock, asynchronous, retries=2), True, asynchronous)
        )
    assert count == len(mock.requests) == len(billed(seen)) == 2
