"""Carry finished records to the backends, each through its own queue and thread."""
