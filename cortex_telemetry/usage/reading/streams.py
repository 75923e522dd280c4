"""Gather the usage of a stream into the body that the provider would have sent without streaming."""

from __future__ import annotations

import json
from typing import Any

from . import anthropic, gemini
from .bodies import Reading, read_body, report_unreadable, summed
from .counted import CHAT, EMBEDDINGS, added
from .fields import Fields, each_of, fields_of, has_count, text
from .other_providers import INVOCATION_METRICS

# The fields that hold another event or a whole body: in OpenAI's responses and Cohere's v1, Mistral's SDK
# and Assistants, OpenAI's stream helper and Bedrock's InvokeModel, xAI's SDK, and Gemini's interactions.
_ENVELOPES = ("response", "data", "chunk", "proto", "interaction")
_ERRORS = (
    "error",
    "internalServerException",
    "modelStreamErrorException",
    "modelTimeoutException",
    "serviceUnavailableException",
    "throttlingException",
    "validationException",
)
# A chunk with none of these fields, and of none of these types, is only content.
_NEWS = (
    *"usage x_groq usageMetadata usage_metadata metadata done messageStop custom_id model_usage".split(),
    *("candidates", "response_metadata", "chunk_position", "serverContent", "server_content"),
    *(INVOCATION_METRICS, *_ENVELOPES, *_ERRORS),
)
_NEWS_UNTIL_NAMED = (*_NEWS, "model", "id", "modelVersion", "model_version")
_CLOSING_TYPES = ("message_stop", "message-end", "stream-end", "response.completed", "response.incomplete")
_ANTHROPIC_TYPES = ("message_start", "content_block_start", "message_delta", "message_stop")
_NEWS_TYPES = ("error", *_ANTHROPIC_TYPES, *_CLOSING_TYPES)
_CONTENT_TYPES = ("content_block_delta", "response.output_text.delta", "content_block_stop", "ping")
# An event whose type ends so closes the stream if it brings the usage, as speech.audio.done does.
_CLOSING_ENDINGS = (".done", ".completed", ".incomplete", ".failed", ".cancelled", ".expired", ".closed")
# A chunk of OpenAI's chat has none of these.
_BEYOND_CHAT = frozenset(("type", "event_type", *_NEWS)) - {"usage"}
_KEPT = frozenset(
    "id model service_tier serviceTier output tool_usage meta done done_reason prompt_eval_count eval_count "
    "modelVersion model_version responseId response_id status incomplete_details prompt_cache_options agent "
    f"stop_reason finish_reason object tools performanceConfig {INVOCATION_METRICS}".split()
)
_PARTS_OF_A_RUN = ("thread.run.step", "thread.run.step.delta", "thread.message", "thread.message.delta")
_MAX_DEPTH = 3


class StreamReader:
    """The usage of one stream. A request's counts are running totals, and the last ones stand."""

    __slots__ = (
        "_body",
        "_earlier",
        "_ended",
        "_failed",
        "_has_several",
        "_increments",
        "_named",
        "_reasons",
        "finished",
    )

    def __init__(self) -> None:
        # The readings of the requests before the current one, in a stream that carries several.
        self._earlier: list[Reading] = []
        self._has_several = False
        self._start_request()

    def _put_by(self, reading: Reading) -> None:
        self._earlier.append(reading)
        self._has_several = True
        self._start_request()

    def _start_request(self) -> None:
        self._body: dict[str, Any] = {}
        self._reasons: tuple[str, ...] = ()
        self._increments: Reading | None = None  # LangChain's chunks, whose counts do add up
        self._named = self._failed = False
        # Whether the provider has said that the reply is whole.
        self._ended = False
        # Whether the provider's closing event has come, after which there is nothing to read.
        self.finished = False

    def feed(self, chunk: Any) -> None:
        """Take a decoded event, an SDK's chunk, or the text "[DONE]". It never raises."""
        try:
            fields = chunk if type(chunk) is dict else fields_of(chunk)
            get = fields.get
            choices = get("choices")
            if choices is not None and self._named:  # OpenAI's chat, the commonest by far
                if type(choices) is list and len(choices) == 1:
                    choice = choices[0]
                    choice = choice if type(choice) is dict else fields_of(choice)
                    choices = choice.get("finish_reason") or choice.get("usage")
                is_news = choices or get("usage") or get("x_groq") or get("error")
            elif (kind := get("type")) in _CONTENT_TYPES:
                return
            elif type(chunk) is tuple:  # xAI's SDK yields the reply so far, and the chunk
                self._take(fields_of(chunk[0]), _MAX_DEPTH)
                self._ended = self._body.get("finish_reason") != "REASON_INVALID"
                return
            elif type(chunk) is str and chunk == "[DONE]":
                self.finished, self._ended = True, self._ended or not self._failed
                return
            else:
                names = _NEWS if self._named else _NEWS_UNTIL_NAMED
                is_news = any(map(get, names)) or kind in _NEWS_TYPES
            if is_news:
                self._take(fields, _MAX_DEPTH)
        except Exception as error:
            report_unreadable(error)

    def take_earlier(self) -> list[Reading]:
        """Remove and return the finished requests of a stream that carries several, such as batch results."""
        earlier, self._earlier = self._earlier, []
        return earlier

    def reading(self) -> Reading:
        """The usage so far. It includes any earlier requests that ``take_earlier`` has not removed.

        Where those were all that the stream carried, the reading is ``refused``: it needs no row.
        """
        try:
            reading = self._current()
            if not self._has_several:
                return reading
            is_open = bool(self._body) and not self._ended
            if self._earlier:
                operation = "batch" if self._earlier[0].service_tier == "batch" else "agent"
                reading = summed(
                    [*self._earlier, reading] if is_open or reading.tokens else self._earlier, operation
                )
            return reading._replace(truncated=is_open, refused=reading.tokens is None and not is_open)
        except Exception as error:
            report_unreadable(error)
            return Reading()

    def _current(self) -> Reading:
        reading = self._increments or read_body(self._body)
        tokens, operation = reading.tokens, reading.operation
        return Reading(
            *reading[:5],
            CHAT if operation == EMBEDDINGS else operation,
            self._failed,
            not self._ended and (tokens is not None or self._failed),
            self._reasons or reading.finish_reasons,
            reading.unknown_counts,
            reading.charged_usd,
        )

    def _take(self, fields: Fields, depth: int) -> None:
        get = fields.get
        if get("object") in _PARTS_OF_A_RUN:  # A step's usage is also in that of its run.
            return
        is_chat = type(fields) is dict and _BEYOND_CHAT.isdisjoint(fields)
        if not is_chat and self._take_whole_request(fields):
            return
        body = self._body
        for name in _KEPT.intersection(fields) if type(fields) is dict else _KEPT:
            if value := get(name):
                body[name] = value
        self._named = "model" in body or "modelVersion" in body or "model_version" in body
        usage, choices = get("usage"), get("choices")
        for choice in each_of(choices) if choices else ():
            usage = usage or choice.get("usage")  # as Moonshot sends it
            if reason := text(choice.get("finish_reason")):
                self._end(reason)
        if not is_chat:
            self._take_event(fields, usage, depth)
        elif usage and self._take_usage(usage) and not choices and (choices == [] or depth == _MAX_DEPTH):
            self._ended = self.finished = True  # OpenAI's chat closes with a chunk that holds only the usage.

    def _take_whole_request(self, fields: Fields) -> bool:
        """Take a chunk that is a request of its own: a batch line, or a model request of a session."""
        get = fields.get
        if type(get("custom_id")) is str or get("type") == "span.model_request_end":
            self._put_by(read_body(fields))
            self._ended = True
            return True
        # A realtime connection carries one response after another.
        if self.finished and (inner := get("response")):
            response_id = text(fields_of(inner).get("id"))
            if response_id not in (None, self._body.get("id")):
                self._put_by(self._current())
        return text(get("type")) == "session.usage"  # the session's total since long before this stream

    def _take_event(self, fields: Fields, usage: object, depth: int) -> None:
        get, body = fields.get, self._body
        kind = text(get("type") or get("event_type") or get("event")) or ""
        if kind in _ANTHROPIC_TYPES and not get(INVOCATION_METRICS):
            return self._take_anthropic(fields, kind)
        groq = fields_of(get("x_groq"))
        if request_id := groq.get("id"):
            body["_request_id"] = request_id
        before = body.get("usage")
        if usage := usage or groq.get("usage"):
            self._take_usage(usage)
        if type(get("response_metadata")) is dict or has_count(
            fields_of(get("usage_metadata")), "input_tokens"
        ):
            self._take_langchain(fields)
        elif not kind:
            self._take_gemini(fields)
        if stop := get("messageStop"):  # Bedrock
            body["stop_reason"] = fields_of(stop).get("stopReason")
        if depth:
            for inner in _enclosed(fields, kind):
                self._take(inner, depth - 1)
        has_usage = body.get("usage") is not before or bool(usage)
        if kind in ("error", "response.failed") or groq.get("error") or any(map(get, _ERRORS)):
            # Counts from before an error may be running totals. Those that come with it are final.
            self._failed, self._ended = True, has_usage
        elif (
            kind in _CLOSING_TYPES
            or get("done") is True
            or get(INVOCATION_METRICS)
            or (has_usage and get("choices") == [])
            or (has_usage and kind.endswith(_CLOSING_ENDINGS))
            or has_count(fields_of(fields_of(get("metadata")).get("usage")), "inputTokens")
        ):
            self._ended = self.finished = True
        if has_usage and kind.startswith(("thread.run.", "agent.session.")):
            body["object"], body["status"] = "thread.run", body.get("status", "completed")
        elif has_usage and kind.startswith("image_"):
            body["data"] = [{"b64_json": get("b64_json")}]

    def _take_usage(self, usage: object) -> bool:
        counts = fields_of(usage)
        if counts.get("prompt_tokens") == 0 and not counts.get("completion_tokens"):
            return False  # a placeholder, which some servers put on every chunk
        self._body["usage"] = usage
        return True

    def _take_gemini(self, fields: Fields) -> None:
        for spelling in gemini.SPELLINGS:
            usage = fields_of(fields.get(spelling.usage))
            # Counts can fall or vanish, so the last object stands whole. Vertex AI's first have none.
            if any(map(usage.get, spelling.counts)):
                self._body[spelling.usage] = usage
            for position, candidate in enumerate(each_of(fields.get("candidates"))):
                if grounding := candidate.get(spelling.grounding):  # Its parts can come in separate chunks.
                    kept = self._body.setdefault("candidates", [])
                    kept += [{} for _ in range(position + 1 - len(kept))]
                    parts = {name: value for name, value in _given(fields_of(grounding)).items() if value}
                    kept[position].setdefault(spelling.grounding, {}).update(parts)
            for reason in spelling.finish_reasons(fields):
                self._end(reason)
        live = fields_of(fields.get("serverContent") or fields.get("server_content"))
        if live.get("turnComplete") is True or live.get("turn_complete") is True:
            self._ended = True
            self._put_by(self._current())

    def _take_langchain(self, chunk: Fields) -> None:
        usage = chunk.get("usage_metadata") or {"input_tokens": 0}
        about = {name: chunk.get(name) for name in ("id", "response_metadata")}
        new, old = read_body({**about, "usage_metadata": usage}), self._increments or Reading()
        parts = [tokens for tokens in (old.tokens, new.tokens) if tokens and any(tokens)]
        merged = Reading(*[later or earlier for earlier, later in zip(old, new)])  # type: ignore[arg-type]
        self._increments = merged._replace(tokens=added(parts) if parts else None)
        self._ended = self._ended or bool(new.finish_reasons) or chunk.get("chunk_position") == "last"

    def _take_anthropic(self, event: Fields, kind: str) -> None:
        body = self._body
        if kind == "message_start":
            message = fields_of(event.get("message"))
            body.update(id=message.get("id"), model=message.get("model"), usage=message.get("usage"))
            self._named = True
        elif kind == "content_block_start":
            block = fields_of(event.get("content_block"))
            if block.get("type") in ("fallback", "server_tool_use"):
                body.setdefault("content", []).append(block)
                body["model"] = fields_of(block.get("to")).get("model") or body.get("model")
        elif kind == "message_delta":  # Its counts overwrite the earlier ones field by field.
            body["usage"] = {**_given(fields_of(body.get("usage"))), **_given(fields_of(event.get("usage")))}
            delta = fields_of(event.get("delta"))
            if reason := text(delta.get("stop_reason")):
                body.update(stop_reason=reason, stop_details=delta.get("stop_details"))
                self._ended = True
        else:
            self._ended = self.finished = True

    def _end(self, reason: str) -> None:
        self._ended = True
        if reason not in self._reasons:
            self._reasons += (reason,)


def _given(fields: Fields) -> dict[str, Any]:
    """The fields that are not None. An object that cannot list them is asked for those that matter."""
    names = fields if type(fields) is dict else (*anthropic.USAGE, "webSearchQueries", "web_search_queries")
    return {name: value for name in names if (value := fields.get(name)) is not None}


def _enclosed(event: Fields, kind: str) -> list[Fields]:
    """The events and bodies inside ``event`` that may hold usage."""
    if kind == "message-end":  # Cohere
        return [fields_of(event.get("delta"))]
    found = [
        _opened(fields_of(inner)) for inner in map(event.get, _ENVELOPES) if inner and type(inner) is not str
    ]
    # Bedrock's usage is under this name, but OpenAI's metadata is the caller's own text.
    metadata = fields_of(event.get("metadata"))
    return [*found, metadata] if has_count(fields_of(metadata.get("usage")), "inputTokens") else found


def _opened(envelope: Fields) -> Fields:
    """Bedrock's InvokeModel passes on each of the model's own events as JSON bytes."""
    payload = envelope.get("bytes")
    if type(payload) is not bytes or payload.startswith(b'{"type":"content_block_delta"'):
        return envelope
    return fields_of(json.loads(payload))
