"""The demo's agent: a support desk with two tenants. It needs no network, as its replies are canned."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple
from uuid import uuid4

from ..agent.collaboration import (
    actor_turn,
    delegation,
    mcp_call,
    record_context_pressure,
    record_discovery,
    record_recall,
    record_skill,
)
from ..agent.generation import generation, generation_attempt, record_output, record_validation_failure
from ..agent.llm_call import llm_call
from ..agent.optimizers import optimizer_run
from ..agent.recorders import record_consolidation, record_intent, record_job, set_mqm_weight, set_qm_accuracy
from ..agent.routing import routing
from ..agent.scores import record_score
from ..agent.turns import agent_turn, memory_retrieval, quartermaster_predict, reflection, tool_execution
from ..context.attribution import usage_context

# Marks all that the demo records, so that it can be told from real spend.
MARK = "demo"
_GPT, _MINI, _CLAUDE = ("openai", "gpt-4o"), ("openai", "gpt-4o-mini"), ("anthropic", "claude-sonnet-4-5")
# By round: each candidate prompt's accuracy and its length in tokens.
_ROUNDS = (
    {"baseline": (0.62, 310), "terse": (0.55, 120), "wordy": (0.60, 640)},
    {"examples": (0.78, 520), "checklist": (0.71, 260)},
    {"examples-short": (0.81, 380), "persona": (0.69, 450)},
    {"examples-long": (0.80, 700)},
)
# The first turns of one conversation: the question, the answer and the user's rating.
_OPENING = (
    ("My kettle arrived broken.", "I am sorry to hear that. What is the order number?", 0.8),
    ("It is order 1042.", "Have you tried turning it off and on again?", 0.1),
)


class Refund(NamedTuple):
    order_id: str
    amount: float


def run(release: Callable[[], Awaitable[str]]) -> str:
    """Run one of RELEASES. Returns the id of its last trace."""

    async def marked() -> str:
        with usage_context(attributes={MARK: True}):
            return await release()

    return asyncio.run(marked())


async def _first_release() -> str:
    """Tune a prompt, then start a conversation."""
    with usage_context(tenant_id="acme", feature="tuning"):
        await _tune_prompt()
    for number, (question, answer, helpful) in enumerate(_OPENING, 1):
        with agent_turn(
            "s-103", f"t{number}", *_GPT, tenant_id="acme", user_id="u-2", feature="refunds"
        ) as turn:
            await _ask(_GPT, 1100 * number, 70, cached=1024 * (number - 1), says=(question, answer))
        record_score("helpful", helpful, trace_id=turn.trace_id)
    return turn.trace_id


async def _second_release() -> str:
    """Serve three turns at once."""
    turns = await asyncio.gather(_answer_question(), _look_up_order(), _handle_refund())
    record_consolidation("episodic")
    set_qm_accuracy("history", 0.87)
    set_mqm_weight("history", 0.6)
    record_score("helpful", 0.9, trace_id=turns[-1])
    record_score("helpful", 0.3, trace_id=turns[1], comment="It would not cancel my order.")
    return turns[-1]


RELEASES = {"1.0": _first_release, "1.1": _second_release}


async def _ask(
    model: tuple[str, str],
    tokens_in: int,
    tokens_out: int,
    cached: int = 0,
    says: tuple[str, str] | None = None,
) -> None:
    """``says`` is a question and its answer."""
    with llm_call(*model, prompt=says and [{"role": "user", "content": says[0]}]) as call:
        await asyncio.sleep(tokens_out / 10_000)
        usage = {
            "prompt_tokens": tokens_in,
            "completion_tokens": tokens_out,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        choices = [{"message": {"role": "assistant", "content": says[1]}}] if says else []
        call.record(
            {"id": f"chatcmpl-{uuid4().hex[:12]}", "model": model[1], "choices": choices, "usage": usage}
        )


async def _claude_events(tokens_in: int, tokens_out: int) -> AsyncIterator[dict[str, Any]]:
    opening = {"model": _CLAUDE[1], "usage": {"input_tokens": tokens_in, "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    for word in ("Your ", "refund ", "is ", "approved."):
        await asyncio.sleep(0.01)
        yield {"type": "content_block_delta", "delta": {"type": "text_delta", "text": word}}
    yield {"type": "message_delta", "usage": {"output_tokens": tokens_out}}
    yield {"type": "message_stop"}


async def _tune_prompt() -> None:
    with optimizer_run("gepa", minimize=["prompt_tokens"]) as tuning:
        for candidates in _ROUNDS:
            with tuning.round() as this_round:
                for name, (accuracy, length) in candidates.items():
                    await _ask(_MINI, length * 10, 60)
                    this_round.candidate(name, scores={"accuracy": accuracy, "prompt_tokens": length})
        tuning.select("examples-short", artifact="prompts/refund-v7.json")
    record_job("completed")


async def _answer_question() -> str:
    with agent_turn("s-101", "t1", *_MINI, tenant_id="globex", user_id="u-7", feature="search") as turn:
        with memory_retrieval("semantic", result_count=5):
            await asyncio.sleep(0.015)
        await _ask(_MINI, 2400, 310, says=("Do you ship to Norway?", "Yes, in three to five days."))
    return turn.trace_id


async def _look_up_order() -> str:
    with agent_turn("s-102", "t1", *_GPT, tenant_id="globex", user_id="u-9", feature="orders") as turn:
        await _ask(_GPT, 900, 80)
        record_intent(approved=False)
        with tool_execution("cancel_order", approved=False):
            pass
        await _ask(
            _GPT, 1100, 140, cached=896, says=("Cancel order 2210.", "A colleague has to approve that.")
        )
    return turn.trace_id


async def _handle_refund() -> str:
    with agent_turn("s-103", "t3", *_GPT, tenant_id="acme", user_id="u-2", feature="refunds") as turn:
        with memory_retrieval("episodic") as retrieval:
            await asyncio.sleep(0.012)
            record_recall(["order-1042", "chat-88", "policy-3"])
            retrieval.set("result_count", 3)
        with quartermaster_predict(0.93, {"history": 0.95, "intent": 0.9}):
            record_skill("refunds")
        with actor_turn():
            await _ask(_GPT, 3200, 240, cached=2048)
            record_intent(approved=True)
            await _call_flaky_tool()
        await _delegate_policy_check()
        await _fill_in_refund()
        await _reply_with_fallback()
        with reflection(patterns_found=2):
            record_context_pressure(used=96_000, limit=128_000)
    return turn.trace_id


async def _call_flaky_tool() -> None:
    try:
        with tool_execution("payments_lookup"):
            await asyncio.sleep(0.03)
            raise ConnectionError("the payments service closed the connection")
    except ConnectionError:
        with tool_execution("payments_lookup"):
            await asyncio.sleep(0.02)


async def _delegate_policy_check() -> None:
    with delegation("policy_checker"), agent_turn("s-103", "t3-policy", *_MINI):
        record_discovery(["search_policies", "read_policy"])
        with mcp_call("policies", "tools/call", "search_policies") as call:
            call.inject({"name": "search_policies"})
            await asyncio.sleep(0.025)
        await _ask(_MINI, 5400, 180)


async def _fill_in_refund() -> None:
    with generation("refund"):
        with generation_attempt():
            await _ask(_GPT, 1500, 120)
            record_validation_failure("amount")
        with generation_attempt():
            await _ask(_GPT, 1680, 110, cached=1408)
        record_output(Refund("order-1042", 59.0))


async def _reply_with_fallback() -> None:
    route = routing(namespace="chat", slice="eu", logical_model="smart")
    route.ranked([{"route_key": "openai", "score": 0.9}, {"route_key": "anthropic", "score": 0.8}])
    route.selected("openai", attempt=1)
    route.fallback("openai", "anthropic", reason="status")
    route.selected("anthropic", attempt=2)
    with llm_call(*_CLAUDE, prompt=[{"role": "user", "content": "Please just refund it."}]) as call:
        async for _ in call.stream(_claude_events(2100, 260)):
            pass
    route.observation("anthropic", outcome="success", latency_ms=45, streamed=True)
