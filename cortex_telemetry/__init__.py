"""Metrics, traces and cost for LLM applications, with no dependency.

Importing starts nothing. Each name loads its module on first use; ``__init__.pyi`` lists the same
names for type checkers.
"""

from . import hooks as _hooks  # noqa: F401  Its fork guard must be in place before the first lazy import.

_NAMES_BY_MODULE = {
    "agent.llm_call": "llm_call",
    "agent.collaboration": (
        "actor_turn delegation mcp_call record_context_pressure record_discovery record_recall record_skill"
    ),
    "agent.generation": (
        "generation generation_attempt record_validation_failure record_assertion_retry record_max_steps "
        "record_output"
    ),
    "agent.optimizers": "optimizer_run",
    "agent.recorders": "record_intent record_job record_consolidation set_qm_accuracy set_mqm_weight",
    "agent.routing": "routing set_routing_observer RoutingEvent",
    "agent.scores": "record_score",
    "agent.turns": "agent_turn memory_retrieval tool_execution reflection quartermaster_predict",
    "calls.budgets": "budget BudgetExceeded",
    "config.loading": "SettingsError",
    "delivery.backend": "Backend Rejected RetryLater TooLarge",
    "integrations.web.asgi": "ASGIMiddleware",
    "integrations.celery": "instrument_celery",
    "integrations.logs": "instrument_logging",
    "integrations.prometheus_client": "replace_prometheus_client",
    "integrations.otel.install": "install_otel_bridge",
    "integrations.auto": "instrument uninstrument",
    "integrations.web.wsgi": "WSGIMiddleware",
    "lens.store": "Lens",
    "metrics.serving.apps": "make_wsgi_app make_asgi_app",
    "metrics.formats.exposition": (
        "generate_latest CONTENT_TYPE_LATEST CONTENT_TYPE_PLAIN_0_0_4 CONTENT_TYPE_PLAIN_1_0_0 "
        "CONTENT_TYPE_OPENMETRICS"
    ),
    "metrics.custom": (
        "Metric Sample Exemplar CounterMetricFamily GaugeMetricFamily HistogramMetricFamily "
        "GaugeHistogramMetricFamily SummaryMetricFamily InfoMetricFamily StateSetMetricFamily "
        "UnknownMetricFamily UntypedMetricFamily"
    ),
    "metrics.family": "enable_created_metrics disable_created_metrics",
    "metrics.instruments": "Counter Gauge Histogram Summary Info Enum linear_buckets exponential_buckets",
    "metrics.serving.push": (
        "push_to_gateway pushadd_to_gateway delete_from_gateway write_to_textfile default_handler "
        "basic_auth_handler tls_auth_handler instance_ip_grouping_key"
    ),
    "metrics.registry": "CollectorRegistry REGISTRY",
    "metrics.serving.server": "start_http_server start_wsgi_server MetricsHandler",
    "metrics.collectors.system": (
        "ProcessCollector PlatformCollector GCCollector PROCESS_COLLECTOR PLATFORM_COLLECTOR GC_COLLECTOR"
    ),
    "records": "SpanRecord Tokens UsageEvent",
    "runtime": "configure flush shutdown",
    "spending": "spent",
    "tracing.decorators": "traced bind",
    "tracing.propagation": "inject extract current_baggage",
    "tracing.remote": "SpanContext",
    "tracing.span": "Span span start_span current_span",
    "context.attribution": "usage_context set_usage_context",
    "usage.events": "set_usage_observer",
    "usage.prices.table": "cost_of load_prices PriceError",
    "version": "__version__",
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES and name != "testing":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        # importlib would double the cost of importing this package.
        module = __import__(_MODULES.get(name, name), globals(), None, ["__name__"], 1)
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith(f"{__name__}."):
            raise
        raise AttributeError(
            f"{__name__}.{name} is not in this vendored copy. Run the vendor command again without --only"
        ) from None
    value = globals()[name] = getattr(module, name) if name in _MODULES else module
    return value


def __dir__() -> "list[str]":
    return [*__all__, "testing"]
