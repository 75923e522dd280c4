"""The built-in instruments. Each is an attribute of this module, made when it is first asked for."""

from __future__ import annotations

from .. import health
from .family import join_group_if_any
from .instruments import Counter, Gauge, Histogram
from .registry import REGISTRY, tables_safely

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Set
    from typing import Any

    from .model import Table

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600)
_TOKENS = tuple(4**power for power in range(2, 13))
_DOLLARS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 50)
_MODEL = "provider model"

# name: (label names, help)
_COUNTERS = {
    "agent_turns_total": (_MODEL, "Agent turns that ended."),
    "token_input_total": (_MODEL, "Input tokens, cached ones included."),
    "token_output_total": (_MODEL, "Output tokens, reasoning included."),
    "cost_usd_total": (_MODEL, "Estimated cost of priced model calls, in US dollars."),
    "tool_calls_total": ("tool status", "Tool calls."),
    "errors_total": ("type", "Errors that left a span, by class."),
    "validator_intents_total": ("status", "Intents that the validator approved or rejected."),
    "scheduler_jobs_total": ("status", "Scheduled jobs."),
    "memory_consolidations_total": ("tier", "Memory consolidations."),
    "qm_predictions_total": ("confidence_level", "Quartermaster predictions."),
    "llm_calls_total": ("provider model status", "Model calls."),
    "llm_retries_total": (_MODEL, "Model requests that were tried again."),
    "llm_unpriced_calls_total": (_MODEL, "Model calls whose price is unknown."),
    "llm_incomplete_calls_total": ("provider model reason", "Model calls whose usage is not fully known."),
    "generations_total": ("name status", "Generations."),
    "generation_attempts_total": ("status", "Attempts within generations."),
    "generation_outputs_total": ("type", "Outputs of generations."),
    "validation_failures_total": ("", "Outputs that failed validation."),
    "assertion_retries_total": ("", "Retries after a failed assertion."),
    "max_step_exits_total": ("", "Loops that stopped at their step limit."),
    "actor_turns_total": ("status", "Actor turns."),
    "delegations_total": ("agent status", "Tasks delegated to another agent."),
    "mcp_calls_total": ("server method status", "MCP calls."),
    "context_pressure_total": ("level", "Readings of how full the context window is."),
    "discoveries_total": ("", "Discoveries."),
    "recalls_total": ("", "Recalls."),
    "skills_loaded_total": ("skill", "Skills loaded."),
    "routing_events_total": ("namespace event", "Routing events."),
    "optimizer_runs_total": ("optimizer status", "Optimizer runs."),
    "optimizer_rounds_total": ("optimizer", "Optimizer rounds."),
    "optimizer_candidates_total": ("optimizer", "Candidates that an optimizer scored."),
    "http_server_requests_total": ("method route status", "HTTP requests served."),
    "celery_tasks_total": ("task status", "Celery tasks run."),
}
_GAUGES = {
    "qm_accuracy": ("signal", "Accuracy of each quartermaster signal."),
    "mqm_weights": ("signal", "Weight of each model quartermaster signal."),
    "optimizer_pareto_front_size": ("optimizer", "Candidates on the Pareto front."),
    "optimizer_best_score": ("optimizer objective", "Best score so far in the latest run."),
    "optimizer_stagnant_rounds": ("optimizer", "Rounds since the optimizer last improved."),
}
# name: (label names, help, buckets)
_HISTOGRAMS = {
    "agent_turn_duration_seconds": (_MODEL, "Duration of agent turns.", _SECONDS),
    "agent_turn_tokens": (_MODEL, "Input and output tokens per agent turn.", _TOKENS),
    "agent_turn_cost_usd": (_MODEL, "Estimated cost per agent turn, in US dollars.", _DOLLARS),
    "llm_call_duration_seconds": (_MODEL, "Duration of model calls.", _SECONDS),
    "llm_time_to_first_token_seconds": (_MODEL, "Wait for the first chunk of a stream.", _SECONDS),
    "tool_duration_seconds": ("tool", "Duration of tool calls.", _SECONDS),
    "generation_duration_seconds": ("name", "Duration of generations.", _SECONDS),
    "mcp_call_duration_seconds": ("server method", "Duration of MCP calls.", _SECONDS),
    "routing_latency_seconds": ("namespace outcome", "Latency of routed calls.", _SECONDS),
    "http_server_request_duration_seconds": ("method route", "Duration of HTTP requests.", _SECONDS),
    "celery_task_duration_seconds": ("task", "Duration of Celery tasks.", _SECONDS),
}
NAMES = (*_COUNTERS, *_GAUGES, *_HISTOGRAMS)
_declared: dict[str, Any] = {}
_displaced: set[str] = set()
_native = False
# Called for each model call while OTLP exports metrics. It is ``genai_metrics.record``.
on_model_call: Callable[..., None] | None = None


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(f"There is no built-in metric {name!r}.")
    family = globals()[name] = _instrument(name)
    join_group_if_any()
    return family


def _instrument(name: str) -> Any:
    if name in _declared:
        return _declared[name]
    family: Counter | Gauge | Histogram
    if name in _COUNTERS:
        labels, text = _COUNTERS[name]
        family = Counter(name, text, labels.split(), registry=None)
    elif name in _GAUGES:
        labels, text = _GAUGES[name]
        family = Gauge(name, text, labels.split(), registry=None, multiprocess_mode="mostrecent")
    else:
        labels, text, buckets = _HISTOGRAMS[name]
        family = Histogram(
            name,
            text,
            labels.split(),
            registry=None,
            buckets=buckets,
            native=_native and name.endswith("_seconds"),
        )
    family = REGISTRY._declare_built_in(family)
    # The application never chose to show these labels, and a server's name may be a URL with a password.
    family._masks_labels = True
    return _declared.setdefault(name, family)


def use_native_histograms(native: bool) -> None:
    """Apply the nativeHistograms setting to the latency histograms, but for the application's own."""
    global _native
    _native = native
    for name, family in _declared.copy().items():
        if name.endswith("_seconds") and family not in REGISTRY._collector_to_names:
            family._set_native(native)


def tables(left_out: Set[Any], taken: Set[str], wanted: Set[str] | None) -> list[Table]:
    """The families that ``REGISTRY`` has from the start, but for those that would use a ``taken`` name."""
    from .collectors.system import DEFAULT_COLLECTORS

    found: list[Table] = []
    for name in NAMES:
        family = _instrument(name)
        names = family._shape.names
        if family in left_out or family in REGISTRY._collector_to_names:
            continue
        if taken.isdisjoint(names):
            found += family._tables() if wanted is None or not wanted.isdisjoint(names) else ()
        elif family._is_used() and name not in _displaced:
            _displaced.add(name)
            detail = f"The application's own {name!r} hides the built-in one. Rename it to see both."
            health.drop("metric", "displaced", detail=detail)
    others = tables_safely([collector for collector in DEFAULT_COLLECTORS if collector not in left_out])
    return found + [table for table in others if taken.isdisjoint(table.shape.names)]
