"""Configure, flush and shut down: the one place that wires the parts together."""

from __future__ import annotations

import sys
import threading
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from . import health, hooks
from .config import loading, settings
from .config.loading import SettingsError, Source
from .config.settings import Settings
from .context import attribution, interpreter_fixes, pools
from .context.scopes import merge
from .delivery.backend import Backend
from .delivery.outbox import Kind
from .delivery.pipeline import Pipeline, SpanSink
from .delivery.spool import destinations
from .lifecycle import children, observers, stopping, watching
from .records import UsageEvent
from .redaction import credentials
from .redaction.scrubbing import Scrubber
from .tracing import propagation, span, to_records
from .tracing.sampling import Sampler
from .usage import events

# By a backend's name, its module and its factory there, which takes the settings.
_BACKENDS = {
    "lens": (".lens.db.backend", "LensBackend"),
    "ledger": (".lens.db.postgres_backend", "PostgresBackend"),
    "otlp": (".backends.otlp.backend", "OtlpBackend"),
    "otlp_metrics": (".backends.otlp.metrics", "backend_for"),
    "stdout": (".backends.stdout", "StdoutBackend"),
}

# The spool bounds and masks these kinds, and a fault that can pass never costs one of their records.
_SPOOLED = [Kind(name, 0, 0, len, list, "", expires=False) for name in ("usage", "score")]
Diversion = tuple[SpanSink, events.Ledger]

_pipeline: Pipeline | None = None  # None before the first configure()
_diversion: Diversion | None = None
_configured = False
# From ``run --context``. It lies beneath the usage context of every configure() in this process.
_base_context: dict[str, Any] = {}
# Serialises configure and shutdown. Re-entrant, because a signal handler may call either.
_lock = threading.RLock()


def configure(source: Source = None, **overrides: Any) -> None:
    """Start tracing. ``source`` is a mapping or the path of a JSON file; ``overrides`` win over it.

    A second call flushes, then replaces the first. One that raises changes nothing.
    """
    _apply(loading.load(source, overrides))


def configure_provisionally(chosen: Settings, context: dict[str, Any]) -> None:
    """Configure for the ``run`` command. The program's own settings win, in a spawned child too."""
    global _base_context, _configured
    _base_context = attribution.checked(context)
    if not _configured:
        _apply(chosen)
        _configured = False


def flush(timeout: float = 5.0) -> bool:
    """Deliver the queued records, returning within ``timeout`` seconds.

    True only if no backend or observer is still owed anything, and nothing was dropped since the last flush.
    """
    deadline = time.monotonic() + timeout
    _publish_metrics()
    delivered = _pipeline is None or _pipeline.flush(deadline)
    return observers.wait_for_all(deadline) and delivered


def undelivered_usage(backend_name: str) -> list[UsageEvent]:
    """The masked events in this process's memory that the backend has yet to take."""
    return _pipeline.undelivered_usage(backend_name) if _pipeline else []


def shutdown(timeout: float = 5.0) -> bool:
    """Flush, then turn tracing off. Metrics and the usage observer keep working."""
    global _configured
    deadline = time.monotonic() + timeout
    if not _lock.acquire(timeout=min(max(timeout, 0), threading.TIMEOUT_MAX)):
        return False
    try:
        _configured = False
        _publish_metrics()
        children.pass_to_children(None)
        events.interrupt_open_calls()
        _use_prices(None)
        delivered = _replace(Settings(backend=()), [], deadline)
        return observers.wait_for_all(deadline) and delivered
    finally:
        _lock.release()


def _publish_metrics() -> None:
    multiprocess = sys.modules.get(f"{__package__}.metrics.multiprocess.membership")
    # Another thread may be halfway through importing it, and then there is nothing to publish.
    if hasattr(multiprocess, "publish"):
        multiprocess.publish()  # type: ignore[union-attr]


def _apply(chosen: Settings) -> None:
    global _configured
    try:
        chosen = chosen._replace(
            usage_context=merge(_base_context, attribution.checked(chosen.usage_context))
        )
    except TypeError as error:
        raise SettingsError(f"Setting 'usageContext' is wrong. {error}") from None
    health.logger()  # Load logging now: a worker must not be importing it during a fork.
    with _lock:
        backends = [_build(name, chosen) if isinstance(name, str) else name for name in chosen.backend]
        has_metrics = find_spec(".metrics", __package__)  # A vendored copy may leave them out.
        if has_metrics and "otlp" in chosen.backend and backends[chosen.backend.index("otlp")]:
            backends.append(_build("otlp_metrics", chosen))
        if chosen.ledger and not chosen.disabled:
            backends.append(_build("ledger", chosen))
        _use_prices(chosen.prices)
        deadline = time.monotonic() + stopping.STOP_SECONDS
        if _pipeline:
            _pipeline.flush(deadline)
        _replace(chosen, [backend for backend in backends if backend is not None], deadline)
        _configured = True
        hooks.on_stop(_stop)
        watching.watch(chosen.flush_on_sigterm)
        # A backend of the user's own may not pickle, so a spawned child gets only the built-in ones.
        named = tuple(name for name in chosen.backend if isinstance(name, str))
        children.pass_to_children(partial(_inherit, chosen._replace(backend=named)))
        if has_metrics:
            import_module(".metrics.builtin", __package__).use_native_histograms(chosen.native_histograms)
            import_module(".metrics.multiprocess.membership", __package__).start(chosen.multiprocess_dir)


def _inherit(chosen: Settings) -> None:
    if not _configured:
        _apply(chosen)


def _build(name: str, chosen: Settings) -> Backend | None:
    module, maker = _BACKENDS[name]
    try:
        backend: Backend | None = getattr(import_module(module, __package__), maker)(chosen)
    except ImportError as error:
        health.fail(name, "unavailable", f"The {name} backend is off: {error}. Choose another with backend=.")
        return None
    return backend


def _use_prices(path: str | None) -> None:
    if path is not None or settings.active.prices is not None:
        import_module(".usage.prices.table", __package__).use_file(path)


def _replace(chosen: Settings, backends: list[Backend], deadline: float) -> bool:
    """Point the producers at new workers. Returns whether the old ones delivered everything."""
    global _pipeline
    settings.active = chosen
    redactor = credentials.active = credentials.Redactor(chosen.redact_keys, chosen.redact_patterns)
    attribution.set_defaults(chosen.usage_context)
    propagation.use_propagators(chosen.propagators)
    by_key = destinations.by_key(backends)
    pipeline = Pipeline(
        by_key,
        (*_SPOOLED, span_kind(chosen, redactor)),
        destinations.spool_for(chosen, by_key),
        chosen.max_batch_size,
        chosen.batch_delay,
    )
    previous, _pipeline = _pipeline, pipeline
    health.gauge_readers.update(
        queued=pipeline.queued, last_success_timestamp_seconds=pipeline.last_successes
    )
    _connect()
    for kind, lost in events.hand_over_early_calls(chosen.usage_context).items():
        advice = f"only {events.MAX_EARLY_CALLS:,} calls are kept before configure(). Call it sooner."
        pipeline.count_loss(kind, "before_configure", lost, advice)
    delivered = previous is None or previous.close(deadline)
    pipeline.spool.adopt()  # Only now, so that it also finds the files that the old workers left.
    return delivered


def divert(diversion: Diversion | None) -> Diversion | None:
    """Send every span, usage event and score there and not to the backends. Returns the previous one."""
    global _diversion
    with _lock:
        previous, _diversion = _diversion, diversion
        _connect()
    return previous


def _connect() -> None:
    chosen = settings.active
    sampler = Sampler(chosen.sample_ratio, chosen.parent_based, chosen.keep_errors, chosen.keep_slower_than)
    if _diversion:
        sampler = Sampler(parent_based=False)
    put_span: SpanSink = None
    ledger: events.Ledger | None = events.early_calls
    if _diversion:
        put_span, ledger = _diversion
    elif _pipeline:
        put_span, ledger = _pipeline.put_span, _pipeline.spool if _pipeline.kinds - {"span"} else None
    pools.install()
    if put_span:
        interpreter_fixes.install()
    span.install(put_span, sampler, chosen)
    events.install(ledger)


def span_kind(chosen: Settings, redactor: credentials.Redactor) -> Kind:
    """How spans are queued and made into records."""
    scrubber = Scrubber(redactor, chosen.max_value_length)
    return Kind(
        "span",
        max(min(chosen.max_queue_size, chosen.max_queue_bytes // span.SMALL_SPAN_BYTES), 1),
        chosen.max_queue_bytes,
        span.size_of,
        partial(to_records.to_records, scrubber=scrubber, defaults=chosen.usage_context),
        "its queue is full. Check that it is reachable, or raise maxQueueSize and maxQueueBytes.",
    )


def _stop(deadline: float, exiting: bool) -> None:
    dying = stopping.is_dying()
    if dying:
        events.interrupt_open_calls()
    if _pipeline:
        _pipeline.stop(deadline, exiting, dying)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if _pipeline:
        _pipeline.after_fork()


hooks.on_fork(child=_after_fork)
