"""The local store of spans and usage: its backend, its queries and its views."""
