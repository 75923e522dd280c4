"""The store in a browser: the server behind ``ui``, and one trace as a page of its own."""
