"""The queries behind every command and view."""
