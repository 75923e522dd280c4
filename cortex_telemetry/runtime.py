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
from .context import attribution, interpreter_fixes, stacks
from .delivery.backend import Backend
from .delivery.outbox import Kind
from .delivery.pipeline import Pipeline, Sinks
from .delivery.worker import Worker
from .lifecycle import children, stopping, watching
from .redaction import credentials
from .redaction.scrubbing import Scrubber
from .tracing import propagation, span, to_records
from .tracing.sampling import Sampler
from .usage import events

# By name, the module and what in it makes the backend from the settings.
_BACKENDS = {
    "lens": (".lens.db.backend", "LensBackend"),
    "otlp": (".backends.otlp.backend", "OtlpBackend"),
    "otlp_metrics": (".backends.otlp.metrics", "backend_for"),
    "stdout": (".backends.stdout", "StdoutBackend"),
}

_pipeline = Pipeline([])
_diversion: Sinks | None = None
_configured = False
# Serialises configure and shutdown. Re-entrant, because a signal handler may call either.
_lock = threading.RLock()


def configure(source: Source = None, **overrides: Any) -> None:
    """Start tracing. ``source`` is a mapping or the path of a JSON file; ``overrides`` win over it.

    A second call flushes, then replaces the first. One that raises changes nothing.
    """
    _apply(loading.load(source, overrides))


def flush(timeout: float = 5.0) -> bool:
    """Deliver what is queued, returning within ``timeout`` seconds.

    True only if nothing is still queued, and nothing was dropped since the last flush.
    """
    deadline = time.monotonic() + timeout
    _publish_metrics()
    return _pipeline.flush(deadline)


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
        _use_prices(None)
        return _replace(Settings(backend=()), []).close(deadline)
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
        chosen = chosen._replace(usage_context=attribution.checked(chosen.usage_context))
    except TypeError as error:
        raise SettingsError(f"Setting 'usageContext' is wrong. {error}") from None
    health.logger()  # Load logging now: a worker must not be importing it during a fork.
    with _lock:
        backends = [_build(name, chosen) if isinstance(name, str) else name for name in chosen.backend]
        has_metrics = find_spec(".metrics", __package__)  # A vendored copy may leave them out.
        if has_metrics and "otlp" in chosen.backend and backends[chosen.backend.index("otlp")]:
            backends.append(_build("otlp_metrics", chosen))
        _use_prices(chosen.prices)
        deadline = time.monotonic() + stopping.STOP_SECONDS
        _pipeline.flush(deadline)
        _replace(chosen, [backend for backend in backends if backend is not None]).close(deadline)
        _configured = True
        hooks.on_stop(_stop)
        watching.watch(chosen.flush_on_sigterm)
        # A backend of the user's own may not pickle, so a spawned child gets only the built-in ones.
        named = tuple(name for name in chosen.backend if isinstance(name, str))
        children.pass_to_children(partial(_inherit, chosen._replace(backend=named)))
        if has_metrics:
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


def _replace(chosen: Settings, backends: list[Backend]) -> Pipeline:
    """Point the producers at new workers, and return the old ones, which the caller closes."""
    global _pipeline
    settings.active = chosen
    redactor = credentials.active = credentials.Redactor(chosen.redact_keys, chosen.redact_patterns)
    attribution.set_defaults(chosen.usage_context)
    propagation.use_propagators(chosen.propagators)
    workers = [
        Worker(backend, kinds(chosen, redactor), batch_size=chosen.max_batch_size, delay=chosen.batch_delay)
        for backend in backends
    ]
    previous, _pipeline = _pipeline, Pipeline(workers)
    health.gauge_readers.update(
        queued=_pipeline.queued, last_success_timestamp_seconds=_pipeline.last_successes
    )
    _connect()
    return previous


def divert(sinks: Sinks | None) -> Sinks | None:
    """Send every span and usage event to ``sinks`` and not to the backends. Returns what was set."""
    global _diversion
    with _lock:
        previous, _diversion = _diversion, sinks
        _connect()
    return previous


def _connect() -> None:
    chosen = settings.active
    sampler = Sampler(chosen.sample_ratio, chosen.parent_based, chosen.keep_errors, chosen.keep_slower_than)
    if _diversion:
        sampler = Sampler(parent_based=False)
    sinks = _diversion or _pipeline.sinks
    put_span = sinks["span"]
    stacks.keep_out_of_new_threads()
    if put_span:
        interpreter_fixes.install()
    span.install(put_span, sampler, chosen)
    events.install(sinks["usage"], sinks["score"])


def kinds(chosen: Settings, redactor: credentials.Redactor) -> tuple[Kind, Kind, Kind]:
    """How spans and usage events are queued and made into records."""
    scrubber = Scrubber(redactor, chosen.max_value_length)
    spans = Kind(
        "span",
        max(min(chosen.max_queue_size, chosen.max_queue_bytes // span.SMALL_SPAN_BYTES), 1),
        chosen.max_queue_bytes,
        span.size_of,
        partial(to_records.to_records, scrubber=scrubber, defaults=chosen.usage_context),
        "its queue is full. Check that it is reachable, or raise maxQueueSize and maxQueueBytes.",
    )
    # The limits on spans do not apply: a short one must not cut a tenant's name or squeeze out the bill.
    standard = Settings()
    usage = Kind(
        "usage",
        chosen.max_usage_queue_size,
        max(chosen.max_queue_bytes, standard.max_queue_bytes),
        events.size_of,
        partial(events.scrubbed, scrubber=Scrubber(redactor, standard.max_value_length)),
        "its usage queue is full. Check that it is reachable, or raise maxUsageQueueSize.",
    )
    score = usage._replace(name="score", weigh=lambda _: 0, finish=list)
    return usage, score, spans


def _stop(deadline: float, exiting: bool) -> None:
    _pipeline.stop(deadline, exiting)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _pipeline.after_fork()


hooks.on_fork(child=_after_fork)
