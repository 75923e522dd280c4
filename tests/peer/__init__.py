"""Run prometheus_client's own tests through the switch: ``python -m tests.peer FOLDER``."""
