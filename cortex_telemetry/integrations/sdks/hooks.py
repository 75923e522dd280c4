"""What the hooks for each SDK share. They are set on one client object, never on a class."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...agent.requests import Request
from ...agent.step import given
from ...config import settings
from .hosts import provider_at

# Named for this module, so that two vendored copies keep apart.
_SETUP = f"_{__name__}.setup"
_HOOKED = f"_{__name__}.hooked"


class Setup:
    """The options that ``instrument`` was given for one client."""

    provider: str | None = None
    context: Mapping[str, Any] = {}
    stream_usage: bool | None = None

    def provider_for(self, host: str) -> str:
        return self.provider or provider_at(host)

    def request(
        self, host: str, operation: str, model: Any, streaming: bool, prompt: Mapping[str, Any], **facts: Any
    ) -> Request:
        """``prompt`` holds the request's content, by the SDK's own names."""
        values = {
            "provider": self.provider_for(host),
            "model": model,
            "operation": operation,
            "server.address": host,
            **facts,
        }
        if settings.active.capture_content:
            values["prompt"] = next(iter(prompt.values())) if len(prompt) == 1 else prompt
        return Request(given(values, {}), self.context, streaming)


def setup_of(owner: object) -> Setup:
    setup: Setup = vars(owner).setdefault(_SETUP, Setup())
    return setup


def hook(target: object, name: str, wrap: Callable[[Any], Any]) -> None:
    """Replace the method ``name`` of ``target`` by ``wrap(method)``, unless that was done before."""
    hooked = vars(target).setdefault(_HOOKED, set())
    if name not in hooked and hasattr(target, name):
        hooked.add(name)
        setattr(target, name, wrap(getattr(target, name)))
