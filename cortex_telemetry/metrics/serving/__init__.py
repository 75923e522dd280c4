"""Serve metrics to a scraper, or push them."""
