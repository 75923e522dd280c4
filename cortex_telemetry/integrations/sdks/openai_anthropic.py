"""Hooks for the ``openai`` and ``anthropic`` clients, which one generator made alike.

Every resource, helper and raw form ends in one retry loop. The hook sits on that loop, below
``client.request``, which other instrumentation wraps.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from ...calls import seen
from ...calls.budgets import BudgetExceeded
from ...calls.layers import COVERED, REFUSED, SDK, WIRE, ending_of_error, http_status
from ...tracing.decorators import bind
from ...usage.reading.hosts import NEED_ASKING_FOR_USAGE, host_of
from ...usage.reading.replies import read_response
from ..patching import patch, report_unknown_version
from ..wire import endpoints
from ..wire.httpx_hooks import RELAY, Method
from ..wire.witnesses import Fetch, Options, Request
from . import openai_sockets
from .clients import OPTIONS, options_of, watch_the_wire

_RETRY_LOOPS = ("_request_with_retries", "_request", "request")
_MAPPINGS = dict, Mapping  # The first is much quicker to test.
# Azure refuses stream_options before this API version, and beside data_sources.
_AZURE_USAGE_SINCE = "2024-09"
# An error with one of these codes is about the caller's own part of the request.
_OTHER_CAUSES = ("content_filter", "content_policy_violation", "context_length_exceeded", "invalid_prompt")
# Each host and model that has refused stream_options.
_not_to_ask: set[tuple[str, object]] = set()


def install(base_client: ModuleType) -> None:
    subject = base_client.__name__.partition(".")[0]
    for owner, hook in (
        (base_client.SyncAPIClient, _requesting),
        (base_client.AsyncAPIClient, _async_requesting),
    ):
        patch(
            subject,
            owner,
            next(name for name in _RETRY_LOOPS if hasattr(owner, name)),
            partial(hook, subject),
        )
    watch_the_wire()
    if subject == "openai":
        openai_sockets.install()


def owner_of(client: Any) -> Any:
    """The object that holds a client's options. Its copies will inherit them."""
    for name in ("copy", "with_options"):
        patch("copies", type(client), name, _passing_options_on)
    return client


def _passing_options_on(original: Method) -> Method:
    def make_copy(self: Any, *args: Any, **kwargs: Any) -> Any:
        clone, options = original(self, *args, **kwargs), vars(self).get(OPTIONS)
        if options is not None:
            # What was said about one host does not hold for another.
            is_same = clone.base_url.host == self.base_url.host
            clone.__dict__[OPTIONS] = (
                options if is_same else options._replace(provider=None, stream_usage=None)
            )
        return clone

    return make_copy


def _requesting(subject: str, original: Method) -> Method:
    def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        send = partial(original, self, cast_to=cast_to, **kwargs)
        block = _block(self, subject, options)
        if block is None or args:
            return original(self, cast_to, options, *args, **kwargs) if args else send(options=options)
        with block:
            if not isinstance(block, _SdkRequest):
                return send(options=options)
            if block.hides_usage:
                try:
                    return block.receive(send(options=block.asking_for_usage(options)))
                except Exception as error:
                    if not block.stop_asking(error):
                        raise
            return block.receive(send(options=options))

    return request


def _async_requesting(subject: str, original: Method) -> Method:
    async def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        send = partial(original, self, cast_to=cast_to, **kwargs)
        block = _block(self, subject, options)
        if block is None or args:
            return await (
                original(self, cast_to, options, *args, **kwargs) if args else send(options=options)
            )
        with block:
            if not isinstance(block, _SdkRequest):
                return await send(options=options)
            if block.hides_usage:
                try:
                    return block.receive(await send(options=block.asking_for_usage(options)))
                except Exception as error:
                    if not block.stop_asking(error):
                        raise
            return block.receive(await send(options=options))

    return request


def _block(client: Any, subject: str, request: Any) -> _SdkRequest | Fetch | None:
    """None for a client that is not watched, and for a free request."""
    options = options_of(client, subject)
    if options is None:
        return None
    try:
        path = request.url.partition("?")[0]
        kind = endpoints.listed_as(request.method.upper(), path)
        if kind is endpoints.FREE:
            return None
        if kind is endpoints.RESULT or kind is endpoints.RESULT_LINES:
            return Fetch(options)
        return _SdkRequest(client, options, kind, path, request)
    except BudgetExceeded:
        raise
    except Exception as error:
        report_unknown_version(subject, error)
        return None


class _SdkRequest(Request):
    _was_refused_for_asking = False

    def __init__(self, client: Any, options: Options, kind: str | None, path: str, request: Any) -> None:
        body = request.json_data if isinstance(request.json_data, _MAPPINGS) else {}
        if request.extra_json:
            body = {**body, **request.extra_json}
        host = client.base_url.host
        Request.__init__(self, SDK, options, kind, host, path, body)
        self.may_change = bool(client.__dict__.get("_middleware"))
        if body.get("stream") is True and path.endswith("/completions"):
            self.hides_usage = "include_usage" not in self._stream_options() and self._may_ask(client)

    def asking_for_usage(self, request: Any) -> Any:
        asking = copy.copy(request)
        stream_options = {**self._stream_options(), "include_usage": True}
        asking.extra_json = {**(request.extra_json or {}), "stream_options": stream_options}
        return asking

    def stop_asking(self, error: Exception) -> bool:
        """Whether ``error`` may be a refusal of what we added, so that the request must go again."""
        if http_status(error) not in (400, 422):
            return False
        is_named = "stream_options" in str(error) or "include_usage" in str(error)
        if not is_named and (getattr(error, "param", None) or getattr(error, "code", None) in _OTHER_CAUSES):
            return False
        self.hides_usage, self._was_refused_for_asking = False, True
        return True

    def receive(self, returned: Any) -> Any:
        result = returned[0] if type(returned) is tuple else returned
        if self._was_refused_for_asking and len(_not_to_ask) < 1000:
            _not_to_ask.add((self.host, self.values.get("model")))
        seen.mark_reply(result)
        wire = self.call.witnesses.get(WIRE)
        if wire is None and self.may_change:
            self.ending = COVERED  # The middleware answered by itself, as a cache does.
        elif wire is None:
            self.report(read_response(result))  # The HTTP client is not one that we can see into.
        elif self.values["operation"] in ("embeddings", "image", "audio") and wire.reading.tokens:
            seen.mark_reply(result, seen.key_of(wire.reading))
        if self.may_change:
            # Middleware can make a further request while its stream is read, long after this block.
            response = vars(result).get("http_response") or vars(result).get("response")
            if response is not None and not response.is_closed:
                vars(response)[RELAY] = partial(_relayed, bind(_relay), bind(_async_relay))
        return returned

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and WIRE not in self.call.layers:
            self.ending = ending_of_error(error) if hasattr(error, "request") else REFUSED
        Request.__exit__(self, kind, error, traceback)

    def _stream_options(self) -> Mapping[str, Any]:
        given = self.body.get("stream_options")
        return given if isinstance(given, _MAPPINGS) else {}

    def _may_ask(self, client: Any) -> bool:
        if "data_sources" in self.body or (self.host, self.values.get("model")) in _not_to_ask:
            return False
        if self.options.stream_usage is not None:
            return self.options.stream_usage
        if (getattr(client, "_api_version", None) or _AZURE_USAGE_SINCE) < _AZURE_USAGE_SINCE:
            return False
        # A program under ct.instrument() has no way to say stream_usage=True for its gateway.
        is_unknown = host_of(self.host).provider == self.values["provider"] == self.host
        return self.values["provider"] in NEED_ASKING_FOR_USAGE or (
            is_unknown and not self.options.stands_alone
        )


def _relayed(relay: Method, async_relay: Method, pieces: Any) -> Any:
    return (async_relay if hasattr(pieces, "__aiter__") else relay)(pieces)


def _relay(pieces: Iterator[bytes]) -> Iterator[bytes]:
    yield from pieces


async def _async_relay(pieces: Any) -> AsyncIterator[bytes]:
    try:
        async for piece in pieces:
            yield piece
    finally:
        await pieces.aclose()
