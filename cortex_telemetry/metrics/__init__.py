"""Instruments, the registry, the Prometheus formats, serving, and merging across processes."""
