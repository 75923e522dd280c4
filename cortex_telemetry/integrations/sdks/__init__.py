"""The hooks that ``instrument`` sets on the clients of each provider's SDK."""
