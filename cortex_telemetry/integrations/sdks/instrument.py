"""``instrument``: record every model call that one SDK client makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from ...agent.llm_call import checked_context
from . import gemini, openai_anthropic
from .hooks import setup_of

Client = TypeVar("Client")


def instrument(
    client: Client,
    *,
    provider: str | None = None,
    context: Mapping[str, Any] | None = None,
    stream_usage: bool | None = None,
) -> Client:
    """Trace and bill the calls of an ``openai``, ``anthropic`` or ``google-genai`` client, and return it.

    Only this client and its later copies change. A second call only updates the options that it gives.
    ``provider`` names whose prices apply, where the client's host does not tell. ``context`` is default
    attribution. ``stream_usage`` says whether to ask chat streams for their usage; by default they are
    asked where the provider is known to accept that.
    """
    if provider is not None and not (isinstance(provider, str) and provider):
        raise TypeError(f"provider must be a name, such as 'openai', not {provider!r}.")
    fields = None if context is None else checked_context(context)
    if openai_anthropic.is_client(client):
        owner, install = client, openai_anthropic.install
    elif gemini.is_client(client):
        owner, install = gemini.owner_of(client), gemini.install
    else:
        raise TypeError(
            f"instrument() takes a client of openai, anthropic or google-genai, such as openai.OpenAI(), not "
            f"{getattr(client, '__name__', type(client).__name__)}. Wrap other calls in ct.llm_call()."
        )
    setup = setup_of(owner)
    if provider is not None:
        setup.provider = provider
    if fields is not None:
        setup.context = fields
    if stream_usage is not None:
        setup.stream_usage = stream_usage
    install(client, setup)
    return client
