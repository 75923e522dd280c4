"""The commands. Each is a module with ``add_arguments``, ``run`` and ``EXAMPLE``."""
