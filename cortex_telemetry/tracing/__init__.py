"""Spans, their context, sampling and propagation."""
