"""Hooks for the WebSocket sessions of the ``openai`` client: realtime, responses and live."""

from __future__ import annotations

import inspect
from functools import partial
from types import ModuleType
from typing import Any

from ..patching import patch, report_unknown_version, when_imported
from ..wire.httpx_hooks import Method
from ..wire.sockets import Session
from .clients import options_of

# By module: the session's path, and whether its events have counts. A sideband joins another's session.
_SESSIONS = {
    "realtime.realtime": ("/realtime", True),
    "beta.realtime.realtime": ("/realtime", True),
    "responses.responses": ("/responses", True),
    "beta.responses.responses": ("/responses", True),
    "realtime.translations.translations": ("/realtime/translations", False),
    "live.live": ("/live/sessions", False),
    "live.forks": ("/live/sessions/fork", False),
}


def install() -> None:
    for name in _SESSIONS:
        when_imported(f"openai.resources.{name}", _hook_managers)


def _hook_managers(module: ModuleType) -> None:
    path, has_counts = _SESSIONS[module.__name__.removeprefix("openai.resources.")]
    for name, manager in list(vars(module).items()):
        if name.endswith("ConnectionManager") and manager.__module__ == module.__name__:
            # _connect_ws also makes each reconnection. An older manager connects only as it is entered.
            methods = (
                ("_connect_ws",) if hasattr(manager, "_connect_ws") else ("__enter__", "__aenter__", "enter")
            )
            for method in filter(partial(hasattr, manager), methods):
                patch("openai", manager, method, partial(_connecting, path, has_counts))


def _connecting(path: str, has_counts: bool, original: Method) -> Method:
    def watched(manager: Any, connection: Any) -> Any:
        try:
            fields = {name.rpartition("__")[2]: value for name, value in vars(manager).items()}
            client, model = fields["client"], fields.get("model")
            options = options_of(client, "openai")
            if options is not None:
                session = Session(options, client.base_url.host, path, model if type(model) is str else None)
                if has_counts:
                    session.attach(getattr(connection, "_connection", connection))
                else:
                    session.note_unread()
        except Exception as error:
            report_unknown_version("openai", error)
        return connection

    async def connect_async(self: Any, *args: Any, **kwargs: Any) -> Any:
        return watched(self, await original(self, *args, **kwargs))

    def connect(self: Any, *args: Any, **kwargs: Any) -> Any:
        return watched(self, original(self, *args, **kwargs))

    return connect_async if inspect.iscoroutinefunction(original) else connect
