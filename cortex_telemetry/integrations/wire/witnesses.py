"""The witnesses of a model request that the application did not announce with ``llm_call``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...calls import budgets
from ...calls.call import Witness
from ...calls.frames import Frame
from ...calls.layers import SDK, Layer
from ...config import settings
from ...context.stacks import FRAME, SPAN, capture, leave, push
from ...redaction.content import admitted
from ...tracing.span import OFF, span
from ...usage.reading.hosts import host_of
from . import endpoints

_PROMPT_FIELDS = ("system", "systemInstruction", "instructions", "messages", "contents", "input", "prompt")
# By its name in a request, our attribute for a parameter.
_PARAMETERS = {
    **{name: name for name in "temperature top_p top_k seed frequency_penalty presence_penalty".split()},
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"), "max_tokens"
    ),
    **dict.fromkeys(("n", "candidateCount"), "choice_count"),
    **dict.fromkeys(("stop", "stop_sequences", "stopSequences"), "stop_sequences"),
    "topP": "top_p",
    "topK": "top_k",
}
_FRACTIONS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_PLAIN = (int, float, str, list)


class Options(NamedTuple):
    """How one client's requests are recorded."""

    provider: str | None = None
    context: Mapping[str, Any] | None = None
    stream_usage: bool | None = None
    # Whether the client was instrumented by itself, and so stays watched without ct.instrument().
    stands_alone: bool = False


class Request(Witness):
    """A ``with`` block around a request. It has an ``llm_call`` span, unless its call has one already."""

    # Whether we asked a chat stream for its usage, so that the caller must not get that chunk.
    hides_usage = False
    # Whether the SDK's middleware may change the request, so that each exchange must be read for itself.
    may_change = False
    uses_aiohttp = False

    def __init__(
        self,
        layer: Layer,
        options: Options,
        kind: str | None,
        host: str,
        path: str,
        body: Mapping[str, Any],
        is_limited: bool = True,
    ) -> None:
        """``kind`` is from ``endpoints.listed_as``. With ``is_limited``, a budget can raise."""
        self.options, self.host, self.path, self.body = options, host, path, body
        provider, route = host_of(host)
        model, tier = body.get("model"), body.get("service_tier") or body.get("serviceTier")
        values: dict[str, Any] = {
            "provider": options.provider or provider,
            "model": model if type(model) is str else endpoints.model_in(path),
            "operation": kind,
        }
        if values["model"] is None:
            del values["model"]
        if not endpoints.is_read(kind):
            values.update(operation="other", endpoint=path)
        if type(tier) is str:
            values["service_tier"] = tier
        attributes = {**values, "server.address": host, **_parameters(body)}
        if route is not None:
            values["route"] = route
        if body.get("background") is True or kind in ("agent", "video"):
            values["result_id"] = ""
        tops = capture()
        if is_limited:
            budgets.check(tops[2])
        Witness.__init__(self, layer, values, options.context, tops)
        self.content = body
        if settings.active.capture_content:
            attributes.update(_prompt(body))
        shown_by = self.call.host
        if shown_by is None:
            self.show_in(span("llm_call", attributes, "client"))
        elif shown_by.span.recording:
            shown = shown_by.span.attributes
            shown_by.span.update({key: value for key, value in attributes.items() if key not in shown})

    def __enter__(self) -> Request:
        if self.span is not OFF:
            push(SPAN, self.span)
        push(FRAME, self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        leave(FRAME, self)
        try:
            if error is not None:
                self.fail(error)
            self.release()  # While the span is current, so that it becomes the exemplar of what is observed.
        finally:
            if self.span is not OFF:
                leave(SPAN, self.span)


class Fetch(Frame):
    """A ``with`` block around an SDK's request that may fetch the result of earlier work."""

    uses_aiohttp = False

    def __init__(self, options: Options) -> None:
        Frame.__init__(self, {}, capture()[2])
        self.options = options

    def __enter__(self) -> Fetch:
        push(FRAME, self)
        return self

    def __exit__(self, *_: object) -> None:
        leave(FRAME, self)


def sdk_request(frame: Frame | None) -> Request | Fetch | None:
    """The request of a watched client that is being made at ``frame``."""
    while isinstance(frame, Witness):
        if frame.layer is SDK:
            return frame  # type: ignore[return-value]
        frame = frame.outer
    return frame if type(frame) is Fetch else None


def _parameters(body: Mapping[str, Any]) -> dict[str, Any]:
    nested = body.get("generationConfig")
    given = nested if type(nested) is dict else body
    parameters = {}
    for name in _PARAMETERS.keys() & given:
        attribute, value = _PARAMETERS[name], given[name]
        if type(value) in _PLAIN:  # An SDK marks an argument that was not given with an object of its own.
            is_whole = type(value) is int and attribute in _FRACTIONS
            parameters[attribute] = [value] if type(value) is str else float(value) if is_whole else value
    return parameters


def _prompt(body: Mapping[str, Any]) -> Mapping[str, Any]:
    parts = {
        name: body[name] for name in _PROMPT_FIELDS if isinstance(body.get(name), (str, list, tuple, dict))
    }
    return admitted({"prompt": next(iter(parts.values())) if len(parts) == 1 else parts}) if parts else {}
