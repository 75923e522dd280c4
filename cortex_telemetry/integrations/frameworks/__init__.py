"""Adapters that turn a framework's callbacks into agent spans and witnesses."""
