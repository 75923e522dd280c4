"""Watch model requests in HTTP clients and WebSockets, below any SDK, retry loop or middleware."""
