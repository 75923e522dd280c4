"""Carry finished records to the backends, through the spool and one thread for each backend."""
