"""The ASGI and WSGI middleware."""
