"""Make a settled call's usage event, and count it in the metrics, its span and the frames around it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from datetime import datetime, timezone
from time import perf_counter
from types import MappingProxyType
from typing import Any

from .. import health
from ..context.scopes import Scope
from ..metrics import builtin
from ..records import UsageEvent, frozen, thawed
from ..redaction import credentials
from ..redaction.copying import text_of
from ..tracing.span import Span
from ..usage.events import publish
from ..usage.prices.table import active_table
from ..usage.reading.bodies import Reading
from ..usage.reading.hosts import billed_tier
from ..usage.reasons import explain
from .frames import Frame, add_to

# These ask the provider to choose, so they name no price.
_OPEN_TIERS = ("auto", "standard_only")
# A reply that says no more than these leaves the operation to whoever made the request.
_PLAIN_OPERATIONS = (None, "chat", "embeddings")
_COUNTED_AT = "__cortex_telemetry_counted_at__"
_now, _UTC, _new_tuple = datetime.now, timezone.utc, tuple.__new__
log = health.logger().getChild("agent")


def label(value: object) -> str:
    """Any value as a metric's label."""
    return value if type(value) is str else "unknown" if value is None else text_of(value)


def optional_text(value: object) -> str | None:
    return value if type(value) is str or value is None else text_of(value)


def event_of(
    event_id: str,
    values: dict[str, Any],
    reading: Reading,
    attribution: dict[str, Any],
    streamed: bool,
    span: Span,
    session_id: object,
    incomplete: str | None,
) -> UsageEvent:
    """``values`` describes the request, and ``reading`` the reply."""
    get = values.get
    tokens, served_model, tier, response_id, request_id, operation = reading[:6]
    provider, model, session_id = get("provider"), get("model"), get("session_id") or session_id
    if type(provider) is not str or type(model) is not str:
        provider, model = label(provider), label(served_model if model is None else model)
    if operation in _PLAIN_OPERATIONS:
        operation = (
            optional_text(get("operation") or operation or "chat") if "operation" in values else operation
        )
    if operation == "image" and tokens and not tokens.output_image:  # The reply may not itemise them.
        tokens = tokens._replace(output_image=tokens.output)
    if "service_tier" in values or "route" in values:
        asked = optional_text(get("service_tier"))
        tier = billed_tier(None if asked in _OPEN_TIERS else asked, tier, get("route"))
    # Attribution is replaced and never changed, so a view is enough where nothing is nested.
    context = MappingProxyType(attribution)
    for value in attribution.values():
        if type(value) is not str:
            context = frozen(attribution)
            break
    trace_number = span.trace_number
    fields = (
        event_id,
        operation or "chat",
        provider,
        served_model or model,
        model,
        tokens,
        tier,
        context,
        streamed,
        _now(_UTC),
        trace_number.to_bytes(16, "big").hex() if trace_number else None,
        span.span_number.to_bytes(8, "big").hex() if trace_number else None,
        session_id if session_id is None or type(session_id) is str else text_of(session_id),
        response_id,
        request_id,
        incomplete,
        reading.unknown_counts,
        reading.charged_usd,
        get("endpoint"),
    )
    return _new_tuple(UsageEvent, fields)


def count_call(
    event: UsageEvent, outcome: str, seconds: float, first_token: float | None, span: Span
) -> None:
    """Count a request, whether or not the provider took it."""
    provider, model = event.provider, event.requested_model
    builtin.llm_calls_total.labels(provider, model, outcome).inc()
    if outcome != "cancelled":
        builtin.llm_call_duration_seconds.labels(provider, model).observe(seconds)
    if outcome == "error" and span.status == "unset":
        span.set_status("error", "The provider answered with an error.")
    if builtin.on_model_call is not None:
        error = (
            str(span.attributes.get("error.type", "_OTHER"))
            if outcome == "error" and span.recording
            else None
        )
        builtin.on_model_call(
            event.operation, provider, model, event.model, error, seconds, first_token, event.tokens
        )


def bill(event: UsageEvent, reading: Reading, span: Span, outer: Frame | None, is_own_span: bool) -> None:
    """Publish ``event``, estimate its cost, and show it."""
    try:
        provider, model, tokens = event.provider, event.requested_model, event.tokens
        # The library's own attributes go past the limit, so that a full span still has them.
        attributes = {} if span.end_ns else span.attributes
        _describe(event, reading, attributes)
        if is_own_span and not span.end_ns:
            attributes["provider"], attributes["model"] = provider, model
            if event.context != (span.attribution.fields if span.attribution else {}):
                span.attribution = Scope(thawed(event.context))
        cost, is_unpriced, is_priced = 0.0, False, False
        if tokens is not None:
            builtin.token_input_total.labels(provider, model).inc(tokens.input)
            builtin.token_output_total.labels(provider, model).inc(tokens.output)
        if tokens is not None or event.charged_usd is not None:
            price = active_table().price(event)
            cost, is_unpriced = float(price.known), bool(price.gaps)
            is_priced = cost > 0 or not is_unpriced
            if is_priced:
                attributes["cost_usd"] = cost
                builtin.cost_usd_total.labels(provider, model).inc(cost)
            if is_unpriced:
                attributes["unpriced"] = price.gaps[0]
                _count_unpriced(event, price.gaps[0])
        if event.incomplete is not None:
            attributes["incomplete"] = event.incomplete
            _count_incomplete(event, event.incomplete)
        if outer is not None:
            tokens_in, tokens_out = tokens[:2] if tokens else (0, 0)
            add_to(outer, (1, tokens_in, tokens_out, cost, is_unpriced, bool(event.incomplete), is_priced))
    finally:
        publish(event)
    if log.isEnabledFor(logging.DEBUG):
        shown = ("tokens_in", "tokens_out", "cost_usd", "incomplete")
        debug("usage", span, {"model": event.model, **{key: attributes.get(key) for key in shown}})


def count_error(error: BaseException, started: float) -> None:
    """Count ``error`` in ``errors_total``, unless it was counted inside the step that began at ``started``.

    The note is kept on the exception, as only that travels with it between tasks and threads.
    """
    notes = vars(error)
    if notes.get(_COUNTED_AT, 0.0) >= started > 0:
        return
    notes[_COUNTED_AT] = perf_counter()
    if type(error).__name__ == "ExceptionGroup":  # A task group only carries its tasks' errors.
        for member in getattr(error, "exceptions", ()):
            count_error(member, started)
    else:
        builtin.errors_total.labels(type(error).__name__).inc()


def is_counted(error: BaseException) -> bool:
    return _COUNTED_AT in vars(error)


def debug(name: str, source: Span, facts: Mapping[str, Any]) -> None:
    """Log one line of facts. They must hold no content, which stays out of logs even with capture on."""
    redactor = credentials.active
    line = " ".join(
        f"{key}={credentials.MASK if redactor.is_secret(key, value) else text_of(value)}"
        for key, value in facts.items()
    )
    if source.trace_number:
        line += f" trace_id={source.trace_id} span_id={source.span_id}"
    log.debug("%s %s", name, credentials.printable(redactor.error_text(line)))


def _describe(event: UsageEvent, reading: Reading, attributes: dict[str, Any]) -> None:
    attributes["operation"] = event.operation
    attributes["streamed"] = event.streamed
    if reading.model:
        attributes["response_model"] = event.model
    if event.response_id:
        attributes["response_id"] = event.response_id
    if event.service_tier:
        attributes["service_tier"] = event.service_tier
    if reading.finish_reasons:
        attributes["finish_reasons"] = [*reading.finish_reasons]
    tokens = event.tokens
    if tokens is not None:
        attributes["tokens_in"] = tokens.input
        attributes["tokens_out"] = tokens.output
        if tokens.cache_read:
            attributes["tokens_cache_read"] = tokens.cache_read
        if tokens.cache_write:
            attributes["tokens_cache_write"] = tokens.cache_write
        if tokens.reasoning:
            attributes["tokens_reasoning"] = tokens.reasoning


def _count_unpriced(event: UsageEvent, reason: str) -> None:
    builtin.llm_unpriced_calls_total.labels(event.provider, event.requested_model).inc()
    health.warn_once(
        "unpriced",
        f"A call to {event.model!r} of provider {event.provider!r} is not fully priced, so cost totals fall "
        f"short. {explain(reason)} Add the price to a price file, with configure(prices=...). Further such "
        "calls are only counted, in llm_unpriced_calls_total.",
    )


def _count_incomplete(event: UsageEvent, reason: str) -> None:
    builtin.llm_incomplete_calls_total.labels(event.provider, event.requested_model, reason).inc()
    health.warn_once(
        ("incomplete", reason),
        f"The usage of a call to {event.endpoint or event.requested_model!r} is incomplete. "
        f"{explain(reason)} Further such calls are only counted, in llm_incomplete_calls_total.",
    )
