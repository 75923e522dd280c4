"""The collectors that are read at each scrape."""
