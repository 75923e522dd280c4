"""Install the OpenTelemetry bridge for a while, though OpenTelemetry allows one provider for good."""

import contextlib
import gc

import pytest

import cortex_telemetry as ct

from . import subjects


@contextlib.contextmanager
def installed_bridge():
    trace, context = subjects.package("opentelemetry.trace"), subjects.package("opentelemetry.context")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace, "_TRACER_PROVIDER", None)
        patch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", trace.Once())
        patch.setattr(context, "_RUNTIME_CONTEXT", context._RUNTIME_CONTEXT)
        try:
            yield ct.install_otel_bridge(metrics=False)
        finally:
            # A tracer that a library made at import remembers the provider that it first met.
            for tracer in gc.get_objects():
                if type(tracer) is trace.ProxyTracer:
                    tracer._real_tracer = None
