"""Reading and pricing a reply, beside genai-prices; and the first use of the price table."""

import statistics

import pytest

import cortex_telemetry as ct
from benchmarks.replies import SHAPES, event_of, peer_cost
from tests.support.processes import run_script

REPLIES = 500
LOAD_LIMIT_MS = 20


@pytest.mark.parametrize("shape", SHAPES)
def test_read_and_price(compare, shape):
    make, provider, flavor = SHAPES[shape]
    bodies = [make(n) for n in range(REPLIES)]

    def ours():
        return [ct.cost_of(event_of(body, provider)) for body in bodies]

    def peer():
        return [peer_cost(body, provider, flavor) for body in bodies]

    assert ours() == peer()
    compare(
        f"read and price a reply, {shape}", ours, peer, floor=12, against="genai-prices", operations=REPLIES
    )


def test_first_use_of_the_table(report, tmp_path):
    """In a new process, with the pricing modules' imports, for the provider with the most models."""
    script = """
        import datetime, time
        import cortex_telemetry as ct
        model, now = "openai/gpt-4o", datetime.datetime.now()
        event = ct.UsageEvent("e", "chat", "openrouter", model, model, ct.Tokens(9, 9), None, {}, False, now)
        started = time.process_time()
        assert ct.cost_of(event) > 0
        print((time.process_time() - started) * 1000)
    """
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": tmp_path / "bytecode"}
    _, *runs = [float(run_script(script, cwd=tmp_path, env=bytecode).stdout) for _ in range(6)]
    report(
        "first use of the price table",
        statistics.median(runs),
        LOAD_LIMIT_MS,
        floor=1,
        against="the limit",
        unit="ms",
    )
