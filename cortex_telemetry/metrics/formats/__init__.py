"""The exposition formats, and choosing one for a scraper."""
