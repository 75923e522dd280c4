"""``instrument`` and ``uninstrument``: watch every supported library in the process, or one client."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar, overload

from ..config.settings import did_you_mean
from ..lifecycle.children import pass_to_children
from .patching import forget_import, standing_alone, unpatch, watched, when_imported
from .trust import trust

Client = TypeVar("Client")

# By the name that only= and skip= take: our adapter, and the library's modules that it hooks. An adapter
# has install(module), which runs once each of those has loaded. It may have uninstall(), for what
# ``unpatch`` does not undo.
SUBJECTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "openai": (".sdks.openai_anthropic", ("openai._base_client",)),
    "anthropic": (".sdks.openai_anthropic", ("anthropic._base_client",)),
    "google-genai": (".sdks.gemini", ("google.genai.client",)),
    "langchain": (
        ".frameworks.langchain",
        (
            "langchain_core.callbacks.manager",
            "langchain_core.language_models.chat_models",
            "langchain_core.language_models.llms",
            "langchain_core.retrievers",
            "langchain_core.runnables.base",
            "langchain_core.runnables.config",
            "langchain_core.runnables.retry",
            "langchain.agents.middleware.model_retry",
            "langchain.agents.middleware.tool_retry",
            "langgraph._internal._runnable",
            "langgraph.pregel._retry",
        ),
    ),
    "openai-agents": (".frameworks.openai_agents", ("agents.run",)),
    "litellm": (".frameworks.litellm", ("litellm", "litellm.router_rust.core")),
    "boto3": (".frameworks.bedrock", ("botocore.endpoint",)),
    "mcp": (".frameworks.mcp", ("mcp.client.session", "mcp.server.runner")),
    "pydantic-ai": (".frameworks.pydantic_ai", ("pydantic_ai",)),
    "httpx": (".wire.httpx_hooks", ("httpx", "httpx2")),
    "requests": (".wire.requests_hooks", ("requests",)),
    "websockets": (".wire.sockets", ("websockets.asyncio.client", "websockets.sync.client")),
    "uvicorn": (
        ".web.connections",
        ("uvicorn.protocols.http.h11_impl", "uvicorn.protocols.http.httptools_impl"),
    ),
}
_OTHER_NAMES = {
    "gemini": "google-genai",
    "langgraph": "langchain",
    "botocore": "boto3",
    "bedrock": "boto3",
    "agents": "openai-agents",
}
_DISTRIBUTIONS = {"langchain": "langchain-core", "boto3": "botocore", "pydantic-ai": "pydantic-ai-slim"}
_NO_CLIENT: Any = object()
_installers: dict[str, Callable[[ModuleType], None]] = {}
_adapters: dict[str, ModuleType] = {}


@overload
def instrument(
    *,
    only: Iterable[str] | None = None,
    skip: Iterable[str] = (),
    trust_attribution: bool | Iterable[str] | None = None,
) -> None: ...
@overload
def instrument(
    client: Client,
    *,
    provider: str | None = None,
    context: Mapping[str, Any] | None = None,
    stream_usage: bool | None = None,
) -> Client: ...
def instrument(
    client: Any = _NO_CLIENT,
    *,
    only: Iterable[str] | None = None,
    skip: Iterable[str] = (),
    trust_attribution: bool | Iterable[str] | None = None,
    **options: Any,
) -> Any:
    """Trace and bill the model calls of every supported library, whether imported before or after.

    ``only`` and ``skip`` choose among the libraries. Calling it again is harmless. With
    ``trust_attribution=True``, MCP clients send attribution and MCP servers bill whom their callers name.
    Names of servers limit it to sending, and to those servers.

    Given an ``openai``, ``anthropic`` or ``google-genai`` client, it watches that client and its later
    copies, sets their options, and returns the client. ``provider`` names whose prices apply, where the
    host does not tell. ``context`` is default attribution. ``stream_usage`` says whether to ask chat
    streams for their usage.
    """
    if client is not _NO_CLIENT:
        if only is not None or skip or trust_attribution is not None:
            raise TypeError(
                "only=, skip= and trust_attribution= are for the process. Use them without a client."
            )
        import_module(".sdks.clients", __package__).instrument(client, **options)
        return client
    if options:
        raise TypeError(
            f"{', '.join(options)} is an option of one client, as in ct.instrument(client, ...). "
            "For attribution throughout the process, use ct.configure(usage_context=...)."
        )
    chosen = set(SUBJECTS) if only is None else _subjects_named(only)
    chosen -= _subjects_named(skip)
    if trust_attribution is not None:
        trust(trust_attribution)
    for name in sorted(chosen - watched):
        watched.add(name)
        installer = _installers[name] = partial(_install, name)
        for module in SUBJECTS[name][1]:
            when_imported(module, installer)
    pass_to_children(partial(instrument, only=sorted(watched)), key="instrument")
    return None


def uninstrument() -> None:
    """Undo ``instrument()``. A client that was instrumented by itself before that stays watched."""
    watched.clear()
    trust(False)
    pass_to_children(None, key="instrument")
    while _installers:
        name, installer = _installers.popitem()
        for module in SUBJECTS[name][1]:
            forget_import(module, installer)
        getattr(_adapters.pop(name, None), "uninstall", lambda: None)()
        if name not in standing_alone:
            unpatch(name)
    if not standing_alone:
        unpatch("wire")


def libraries() -> list[tuple[str, str | None, str | None]]:
    """Each subject that is installed, its version, and how it is watched. It imports none of them."""
    from importlib.metadata import PackageNotFoundError, version

    found = []
    for name in SUBJECTS:
        try:
            found.append((name, version(_DISTRIBUTIONS.get(name, name)), "ct.instrument()"))
        except PackageNotFoundError:
            pass
    return found  # type: ignore[return-value]


def _install(name: str, module: ModuleType) -> None:
    adapter = import_module(SUBJECTS[name][0], __package__)
    adapter.install(module)
    _adapters[name] = adapter


def _subjects_named(names: Iterable[str]) -> set[str]:
    subjects = set()
    for given in names.split(",") if isinstance(names, str) else names:
        name = str(given).strip().lower().replace("_", "-").replace(".", "-")
        name = _OTHER_NAMES.get(name, name)
        if name not in SUBJECTS:
            known = list(SUBJECTS)
            raise ValueError(
                f"instrument() knows no library {given!r}.{did_you_mean(name, known)} "
                f"It knows {', '.join(known)}."
            )
        subjects.add(name)
    return subjects
