"""Become OpenTelemetry's tracer provider and meter provider."""

from __future__ import annotations

from typing import Any

from ...calls.layers import Layer
from .api import api
from .current import SharedContext
from .spans import BridgedSpan
from .tracer import Tracer, TracerProvider

_provider = TracerProvider()


def install_otel_bridge(*, metrics: bool = True) -> Any:
    """Send OpenTelemetry's spans to our backends, nested with ours, and its metrics to our registry.

    Returns the tracer provider, and is safe to repeat. Only ``opentelemetry-api`` is needed. A meter provider
    that is already set stays. Pass ``metrics=False`` to set one later.
    """
    trace = api.trace
    Layer.has_libraries = True  # A span can turn out to be a model call only as it ends.
    installed = trace.get_tracer_provider()
    if isinstance(installed, trace.ProxyTracerProvider):
        # Registered and not subclassed, so that our modules import without OpenTelemetry.
        trace.Span.register(BridgedSpan)
        trace.Tracer.register(Tracer)
        trace.TracerProvider.register(TracerProvider)
        # The only public way to choose this is a variable that is read when OpenTelemetry is imported.
        api.context._RUNTIME_CONTEXT = SharedContext(api.context._RUNTIME_CONTEXT)
        trace.set_tracer_provider(_provider)
    elif installed is not _provider:
        kind = type(installed)
        raise RuntimeError(
            f"OpenTelemetry already has a tracer provider, {kind.__module__}.{kind.__name__}, and allows "
            "only one. Remove its set_tracer_provider() call, or call install_otel_bridge() before it."
        )
    if metrics and type(api.metrics.get_meter_provider()).__name__ == "_ProxyMeterProvider":
        from . import meters

        meters.install()
    return _provider
