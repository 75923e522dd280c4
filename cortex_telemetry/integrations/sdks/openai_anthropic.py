"""Hooks for the ``openai`` and ``anthropic`` clients, which one generator made alike.

Every resource, helper and raw form ends in ``client.request``, so that is the one place to stand.
"""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

from ... import health
from ...agent.requests import Request, is_read_timeout, mark_as_seen, note_retry
from .hooks import Setup, hook, setup_of
from .hosts import NEED_ASKING_FOR_USAGE
from .replies import Reply

_CHAT = "/chat/completions"
_OPERATIONS = {
    _CHAT: "chat",
    "/completions": "chat",
    "/responses": "chat",
    "/responses/compact": "chat",
    "/embeddings": "embeddings",
    "/v1/messages": "chat",
    **dict.fromkeys(("/images/generations", "/images/edits", "/images/variations"), "image"),
    **dict.fromkeys(("/audio/speech", "/audio/transcriptions", "/audio/translations"), "audio"),
}
_PROMPT_FIELDS = ("system", "instructions", "messages", "input", "prompt")
_MAPPINGS = dict, Mapping  # The first is much quicker to test.
_RAW_HEADER = "X-Stainless-Raw-Response"
# Azure refuses stream_options before this API version.
_AZURE_USAGE_SINCE = "2024-09"


def is_client(client: object) -> bool:
    return any(
        kind.__module__ in ("openai._base_client", "anthropic._base_client") and kind.__name__ == "BaseClient"
        for kind in type(client).__mro__
    )


def install(client: Any, setup: Setup) -> None:
    is_async = inspect.iscoroutinefunction(type(client).request)
    hook(client, "request", partial(_async_request if is_async else _request, client, setup))
    hook(client, "_sleep_for_retry", _noting_retries)
    for name in ("copy", "with_options"):
        hook(client, name, partial(_instrumenting_copies, client, setup))


def _request(client: Any, setup: Setup, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def request(cast_to: Any, options: Any, **kwargs: Any) -> Any:
        exchange = _prepare(client, setup, options, kwargs)
        if exchange is None:
            return original(cast_to, options, **kwargs)
        with exchange.request:
            return exchange.receive(original(cast_to, exchange.options, **kwargs))

    return request


def _async_request(client: Any, setup: Setup, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    async def request(cast_to: Any, options: Any, **kwargs: Any) -> Any:
        exchange = _prepare(client, setup, options, kwargs)
        if exchange is None:
            return await original(cast_to, options, **kwargs)
        with exchange.request:
            return exchange.receive(await original(cast_to, exchange.options, **kwargs))

    return request


def _noting_retries(original: Callable[..., Any]) -> Callable[..., Any]:
    def sleep_for_retry(*args: Any, **kwargs: Any) -> Any:
        status = getattr(kwargs.get("response"), "status_code", None)
        answered = status is not None or kwargs.get("reason") == "http"
        facts = {"reason": "status" if answered else "network", **({"status": status} if status else {})}
        note_retry(facts, not answered and is_read_timeout(sys.exc_info()[1]))
        return original(*args, **kwargs)

    return sleep_for_retry


def _instrumenting_copies(client: Any, setup: Setup, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def make_copy(*args: Any, **kwargs: Any) -> Any:
        clone = original(*args, **kwargs)
        inherited = setup_of(clone)
        inherited.context = setup.context
        # What was said about one host does not hold for another.
        if clone.base_url.host == client.base_url.host:
            inherited.provider, inherited.stream_usage = setup.provider, setup.stream_usage
        install(clone, inherited)
        return clone

    return make_copy


def _prepare(client: Any, setup: Setup, options: Any, kwargs: dict[str, Any]) -> _Exchange | None:
    """None for a request that is no model call, such as a file upload."""
    try:
        path = options.url.partition("?")[0]
        if path not in _OPERATIONS or options.method.lower() != "post":
            return None
        return _Exchange(client, setup, path, options, bool(kwargs.get("stream")))
    except Exception as error:
        _report_unknown_sdk(error)
        return None


def _report_unknown_sdk(error: Exception) -> None:
    health.fail(
        "instrument",
        "unknown_sdk",
        f"instrument() could not follow a request ({error!r}), so it is not billed. "
        "Upgrade this library or the SDK, or wrap the call in ct.llm_call().",
    )


class _Exchange:
    """One model request, and the way to its reply's usage."""

    def __init__(self, client: Any, setup: Setup, path: str, options: Any, streaming: bool) -> None:
        sent = _of_type(_MAPPINGS, options.json_data) or {}
        body = {**sent, **(options.extra_json or {})}
        host = client.base_url.host
        self.request: Request = setup.request(
            host,
            _OPERATIONS[path],
            _of_type(str, body.get("model")),
            streaming,
            {name: body[name] for name in _PROMPT_FIELDS if isinstance(body.get(name), (str, list, tuple))},
            service_tier=_of_type(str, body.get("service_tier")),
        )
        self.options = options
        self._streaming = streaming
        self._is_speech = path == "/audio/speech"
        self._is_raw = _RAW_HEADER in (_of_type(_MAPPINGS, options.headers) or ())
        self._parser = options.post_parser if callable(options.post_parser) else None
        self._reply: Reply | None = None
        stream_options = _of_type(_MAPPINGS, body.get("stream_options")) or {}
        self._hides_usage = (
            streaming
            and path in (_CHAT, "/completions")
            and "include_usage" not in stream_options
            and _asks_for_usage(client, setup, host)
        )
        if self._hides_usage or self._is_raw or self._parser:
            self.options = copy.copy(options)
            self.options.post_parser = self._after_parsing
        if self._hides_usage:
            asked = {"stream_options": {**stream_options, "include_usage": True}}
            self.options.extra_json = {**(options.extra_json or {}), **asked}

    def _after_parsing(self, parsed: Any) -> Any:
        """The SDK calls this at once, or for a raw response whenever the caller parses it."""
        try:
            if self._reply is not None:
                self._reply.follow_parsed(parsed)
            elif not self._streaming and not self._is_raw:
                # parse() raises for a reply that does not fit its schema. The tokens are spent all the same.
                self.request.record(parsed)
            mark_as_seen(parsed)
        except Exception as error:
            _report_unknown_sdk(error)
        return parsed if self._parser is None else self._parser(parsed)

    def receive(self, result: Any) -> Any:
        try:
            if self._is_speech:
                pass  # It has no counts, and following it would hold the whole sound in memory.
            elif self._is_raw:
                self._reply = Reply(self.request, result.http_response, self._streaming, self._hides_usage)
                self._reply.follow_bytes()
                mark_as_seen(result.http_response)
            elif self._streaming:
                Reply(self.request, result.response, True, self._hides_usage).follow_parsed(result)
            else:
                self.request.record(result)
            mark_as_seen(result)
        except Exception as error:
            _report_unknown_sdk(error)
        return result


def _asks_for_usage(client: Any, setup: Setup, host: str) -> bool:
    if setup.stream_usage is not None:
        return setup.stream_usage
    is_old_azure = (getattr(client, "_api_version", None) or _AZURE_USAGE_SINCE) < _AZURE_USAGE_SINCE
    return setup.provider_for(host) in NEED_ASKING_FOR_USAGE and not is_old_azure


def _of_type(kind: Any, value: Any) -> Any:
    """The SDKs mark an argument that was not given with an object of their own."""
    return value if value and isinstance(value, kind) else None
