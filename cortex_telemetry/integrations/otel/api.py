"""OpenTelemetry's modules, imported on first use."""

from __future__ import annotations

from functools import cached_property
from importlib import import_module
from typing import Any


class _Api:
    @cached_property
    def trace(self) -> Any:
        try:
            return import_module("opentelemetry.trace")
        except ImportError as error:
            raise ImportError(
                "The bridge needs the OpenTelemetry API: pip install opentelemetry-api"
            ) from error

    @cached_property
    def context(self) -> Any:
        return import_module("opentelemetry.context")

    @cached_property
    def metrics(self) -> Any:
        return import_module("opentelemetry.metrics")

    @cached_property
    def baggage(self) -> Any:
        return import_module("opentelemetry.baggage")

    @cached_property
    def baggage_propagator(self) -> Any:
        return import_module("opentelemetry.baggage.propagation").W3CBaggagePropagator()

    @cached_property
    def flags(self) -> tuple[Any, ...]:
        """Each ``TraceFlags`` that one of our traces can have, by its value."""
        return tuple(map(self.trace.TraceFlags, range(4)))

    # A context's keys are random, so see which one a setter uses.

    @cached_property
    def span_key(self) -> str:
        key: str = next(iter(self.trace.set_span_in_context(None, self.context.Context())))
        return key

    @cached_property
    def baggage_key(self) -> str:
        key: str = next(iter(self.baggage.clear(self.context.Context())))
        return key


api = _Api()
