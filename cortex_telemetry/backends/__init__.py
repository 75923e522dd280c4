"""The backends that send records out of the process: to standard output and to a collector."""
