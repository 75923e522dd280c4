"""Query results as terminal text, JSON and CSV."""
