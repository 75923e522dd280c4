"""Hand one finished model call to everything that counts it: metrics, its span and the frames around it."""

from __future__ import annotations

from typing import Any

from .. import health
from ..metrics import builtin
from ..metrics.stripes import fold
from ..records import Tokens, UsageEvent
from ..usage.prices.table import cost_of
from .frames import Frame, Spend, total_of
from .turns import Turn

_FOLD_AT = 256
# Why a call's counts may fall short, and what to do about it.
INCOMPLETE_REASONS = {
    "no_usage": "the reply had no token counts. Pass it to call.record(), and ask streams for their usage",
    "abandoned": "its stream was not read to the end",
    "cancelled": "it was cancelled",
    "stream_error": "its stream ended with an error",
    "truncated": "its stream ended before the closing counts",
    "failed": "it failed after the provider may have done the work",
}


def bill(event: UsageEvent, attributes: dict[str, Any], outer: Frame | None) -> None:
    """Estimate the cost of ``event``, and count it. ``attributes`` are those of its span."""
    provider, model, tokens = event.provider, event.requested_model, event.tokens
    cost = None
    if tokens is not None:
        _describe(tokens, attributes)
        builtin.token_input_total.labels(provider, model).inc(tokens.input)
        builtin.token_output_total.labels(provider, model).inc(tokens.output)
        price = cost_of(event)
        if price is None:
            builtin.llm_unpriced_calls_total.labels(provider, model).inc()
            health.warn_once(
                "unpriced",
                f"No price is known for a call to {event.model!r} of provider {provider!r}, so cost totals "
                "leave it out. Add it to a price file, with configure(prices=...). Further calls "
                "with no price are only counted, in llm_unpriced_calls_total.",
            )
        else:
            cost = attributes["cost_usd"] = float(price)
            builtin.cost_usd_total.labels(provider, model).inc(cost)
    if event.incomplete is not None:
        attributes["incomplete"] = event.incomplete
        builtin.llm_incomplete_calls_total.labels(provider, model, event.incomplete).inc()
        health.warn_once(
            ("incomplete", event.incomplete),
            f"The usage of a call to {model!r} is incomplete: {INCOMPLETE_REASONS[event.incomplete]}. "
            "Further such calls are only counted, in llm_incomplete_calls_total.",
        )
    if outer is not None:
        _add_to_frames(outer, tokens, cost, event.incomplete is not None)


def _describe(tokens: Tokens, attributes: dict[str, Any]) -> None:
    attributes["tokens_in"] = tokens.input
    attributes["tokens_out"] = tokens.output
    if tokens.cache_read:
        attributes["tokens_cache_read"] = tokens.cache_read
    if tokens.cache_write:
        attributes["tokens_cache_write"] = tokens.cache_write
    if tokens.reasoning:
        attributes["tokens_reasoning"] = tokens.reasoning


def _add_to_frames(frame: Frame | None, tokens: Tokens | None, cost: float | None, incomplete: bool) -> None:
    spend: Spend = (
        (1, 0, 0, 0.0, 0, 1, 0)
        if tokens is None
        else (1, tokens.input, tokens.output, cost or 0.0, cost is None, incomplete, cost is not None)
    )
    has_turn = False
    while frame is not None:
        ledger = frame.ledger
        if type(frame) is Turn:
            ledger, has_turn = frame.inner_ledger if has_turn else ledger, True
        if ledger is not None:
            ledger.append(spend)
            if len(ledger) > _FOLD_AT:
                fold(ledger, total_of)
        frame = frame.outer
