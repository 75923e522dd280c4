"""The settings: their names and defaults, and how they are loaded."""
