"""The options of one SDK client, which ``instrument(client)`` sets and its copies inherit."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ...agent.llm_call import checked_context
from ..patching import standing_alone, watched, when_imported
from ..wire import httpx_hooks
from ..wire.witnesses import Options

# Named for this module, so that two vendored copies keep apart.
OPTIONS = f"_{__name__}.options"
# By the module of a class that every client of an SDK has among its bases: the subject, and our adapter.
_SDKS = {
    "openai._base_client": ("openai", ".openai_anthropic"),
    "anthropic._base_client": ("anthropic", ".openai_anthropic"),
    "google.genai.client": ("google-genai", ".gemini"),
}
_DEFAULTS = Options()


def options_of(owner: object, subject: str) -> Options | None:
    """None for a client that is not watched."""
    options: Options | None = owner.__dict__.get(OPTIONS)
    if subject in watched:
        return options or _DEFAULTS
    return options if options is not None and options.stands_alone else None


def watch_the_wire() -> None:
    for name in ("httpx", "httpx2"):
        when_imported(name, httpx_hooks.install)


def instrument(
    client: Any,
    *,
    provider: str | None = None,
    context: Mapping[str, Any] | None = None,
    stream_usage: bool | None = None,
) -> None:
    if provider is not None and not (isinstance(provider, str) and provider):
        raise TypeError(f"provider must be a name, such as 'openai', not {provider!r}.")
    fields = None if context is None else checked_context(context)
    module = next((kind.__module__ for kind in type(client).__mro__ if kind.__module__ in _SDKS), None)
    if module is None or not hasattr(client, "models" if "genai" in module else "request"):
        raise TypeError(
            f"instrument() takes a client of openai, anthropic or google-genai, such as openai.OpenAI(), not "
            f"{getattr(client, '__name__', type(client).__name__)}. Wrap other calls in ct.llm_call()."
        )
    subject, adapter_name = _SDKS[module]
    adapter = import_module(adapter_name, __package__)
    adapter.install(sys.modules[module])
    owner = adapter.owner_of(client)
    earlier = vars(owner).get(OPTIONS, _DEFAULTS)
    if subject not in watched:
        standing_alone.add(subject)
    vars(owner)[OPTIONS] = Options(
        provider or earlier.provider,
        earlier.context if fields is None else fields,
        earlier.stream_usage if stream_usage is None else stream_usage,
        earlier.stands_alone or subject not in watched,
    )
