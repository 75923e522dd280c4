"""A model provider on loopback that speaks the OpenAI, Anthropic and Gemini formats."""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple, Optional

from .loopback import Handler, Server


@dataclass
class Reply:
    """What to answer, in whichever format the request uses. The counts follow ``Tokens``."""

    text: str = "The answer is forty-two."
    input: int = 1000
    output: int = 100
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    reasoning: int = 0
    model: Optional[str] = None  # by default, the one asked for
    service_tier: Optional[str] = None
    finish_reason: str = "stop"
    tool_call: Optional[tuple] = None  # (name, arguments), for OpenAI chat and Gemini
    status: int = 200  # an error's message is ``text``
    pause: float = 0  # before a body, or before a stream's first word
    error_after: Optional[int] = None  # events of a stream
    hang_up: bool = False  # with no answer
    output_totals: tuple = ()  # earlier running totals, in an Anthropic stream
    headers: dict = field(default_factory=dict)
    has_id: bool = True
    # An answer in no format of the mock's own: JSON, bytes, or a list of a stream's events in a tuple.
    body: object = None


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict


class MockProvider:
    """``url`` is the base for Anthropic and Gemini; OpenAI's is ``url + "/v1"``."""

    def __init__(self):
        self.reply = Reply()
        self.requests = []
        self._scripted = []
        self._lock = threading.Lock()
        self._server = Server(_Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def script(self, *replies):
        """Answer the next requests with these, then with ``reply`` again."""
        self._scripted.extend(replies)

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            return self._scripted.pop(0) if self._scripted else self.reply, len(self.requests)

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()


class _Handler(Handler):
    def do_GET(self):
        if self.server.provider._scripted:
            self.do_POST()
        else:
            self._send_json(200, {"object": "list", "data": []}, {})

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = json.loads(data) if data.startswith(b"{") else {}
        path = self.path.partition("?")[0]
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply, number = self.server.provider.answer(Request(path, headers, body))
        headers = {"x-request-id": f"req_{number}", "request-id": f"req_{number}", **reply.headers}
        if isinstance(reply.body, tuple):
            return self._send_events(reply.body[0], reply, headers)
        if reply.body is not None:
            return self._send_json(reply.status, reply.body, headers)
        named = re.search(r"models/([^:]+):", path)
        model = reply.model or (named[1] if named else body.get("model"))
        whole, stream = next(makers for ending, makers in _FORMATS.items() if path.endswith(ending))
        if reply.hang_up:
            self.close_connection = True
        elif reply.status != 200:
            self._send_json(reply.status, _error(reply, path), {"retry-after-ms": "1", **headers})
        elif body.get("stream") or path.endswith("streamGenerateContent"):
            self._send_events(stream(reply, model, number, body), reply, headers)
        else:
            time.sleep(reply.pause)
            self._send_json(200, whole(reply, model, number), headers)

    def _send_json(self, status, body, headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.start_reply(status, {"Content-Type": "application/json", "Content-Length": len(data), **headers})
        self.wfile.write(data)

    def _send_events(self, events, reply, headers):
        self.start_reply(
            200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked", **headers}
        )
        if reply.error_after is not None:
            events = [*events[: reply.error_after], _error(reply, self.path)]
        for position, event in enumerate(events):
            time.sleep(reply.pause if position == 1 else 0)
            data = sse(event)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")


def sse(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _error(reply, path):
    code = reply.status if reply.status != 200 else 500
    error = {"error": {"message": reply.text, "type": "mock_error", "code": code}}
    return {**error, "type": "error"} if "/messages" in path else error


def _words(reply):
    return re.findall(r"\S+\s*", reply.text)


def chat_body(reply, model, number=1):
    message = {"role": "assistant", "content": reply.text}
    if reply.tool_call:
        function = {"name": reply.tool_call[0], "arguments": json.dumps(reply.tool_call[1])}
        calls = [{"id": f"call_{number}", "type": "function", "function": function}]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
    finish = "tool_calls" if reply.tool_call else reply.finish_reason
    return {
        "id": f"chatcmpl-{number}" if reply.has_id else None,
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "service_tier": reply.service_tier,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": reply.input,
            "completion_tokens": reply.output,
            "total_tokens": reply.input + reply.output,
            "prompt_tokens_details": {"cached_tokens": reply.cache_read},
            "completion_tokens_details": {"reasoning_tokens": reply.reasoning},
        },
    }


def chat_events(reply, model, number=1, request=None):
    """With no ``request``, as if it had asked for usage."""
    body = {**chat_body(reply, model, number), "object": "chat.completion.chunk"}
    [choice] = body["choices"]
    deltas = [{"content": word} for word in _words(reply)]
    if reply.tool_call:
        deltas = [{"tool_calls": [{"index": 0, **choice["message"]["tool_calls"][0]}]}]
    choices = [
        {"delta": delta, "finish_reason": None} for delta in [{"role": "assistant", "content": ""}, *deltas]
    ]
    choices.append({"delta": {}, "finish_reason": choice["finish_reason"]})
    events = [{**body, "choices": [{"index": 0, **each}], "usage": None} for each in choices]
    if request is None or (request.get("stream_options") or {}).get("include_usage"):
        events.append({**body, "choices": []})
    return [*events, "[DONE]"]


def _embeddings_body(reply, model, number):
    return {
        "object": "list",
        "model": model,
        "data": [{"object": "embedding", "index": 0, "embedding": [0.25, 0.5]}],
        "usage": {"prompt_tokens": reply.input, "total_tokens": reply.input},
    }


def _responses_body(reply, model, number):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": model,
        "service_tier": reply.service_tier,
        "output": [item],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.input,
            "output_tokens": reply.output,
            "total_tokens": reply.input + reply.output,
            "input_tokens_details": {"cached_tokens": reply.cache_read},
            "output_tokens_details": {"reasoning_tokens": reply.reasoning},
        },
    }


def _responses_events(reply, model, number, request):
    body = _responses_body(reply, model, number)
    [item] = body["output"]
    at = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": []}
    events = [
        {
            "type": "response.created",
            "response": {**body, "status": "in_progress", "output": [], "usage": None},
        },
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.content_part.added", **at, "part": {**item["content"][0], "text": ""}},
        *({"type": "response.output_text.delta", **at, "delta": word} for word in _words(reply)),
        {"type": "response.output_text.done", **at, "text": reply.text},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": body},
    ]
    return [{**event, "sequence_number": position} for position, event in enumerate(events)]


def messages_body(reply, model, number=1):
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": reply.text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input - reply.cache_read - reply.cache_write,
            "output_tokens": reply.output,
            "cache_read_input_tokens": reply.cache_read,
            "cache_creation_input_tokens": reply.cache_write,
            "cache_creation": {
                "ephemeral_5m_input_tokens": reply.cache_write - reply.cache_write_1h,
                "ephemeral_1h_input_tokens": reply.cache_write_1h,
            },
            "service_tier": reply.service_tier,
        },
    }


def messages_events(reply, model, number=1, request=None):
    body = messages_body(reply, model, number)
    opening = {**body, "content": [], "stop_reason": None, "usage": {**body["usage"], "output_tokens": 1}}
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
            for word in _words(reply)
        ),
        {"type": "content_block_stop", "index": 0},
        *(
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": total}}
            for total in (*reply.output_totals, reply.output)
        ),
        {"type": "message_stop"},
    ]


def _gemini_body(reply, model, number):
    part = {"text": reply.text}
    if reply.tool_call:
        part = {"functionCall": {"name": reply.tool_call[0], "args": reply.tool_call[1]}}
    return {
        "responseId": f"gemini-{number}",
        "modelVersion": model,
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": reply.input,
            "cachedContentTokenCount": reply.cache_read,
            "candidatesTokenCount": reply.output - reply.reasoning,
            "thoughtsTokenCount": reply.reasoning,
            "totalTokenCount": reply.input + reply.output,
        },
    }


def _gemini_events(reply, model, number, request):
    body = _gemini_body(reply, model, number)
    if reply.tool_call:
        return [body]
    so_far = {"promptTokenCount": reply.input, "totalTokenCount": reply.input}
    events = [
        {
            **body,
            "candidates": [{"content": {"role": "model", "parts": [{"text": word}]}}],
            "usageMetadata": so_far,
        }
        for word in _words(reply)
    ]
    events[-1]["candidates"][0]["finishReason"] = "STOP"
    events[-1]["usageMetadata"] = body["usageMetadata"]
    return events


def _gemini_embeddings_body(reply, model, number):
    return {"embeddings": [{"values": [0.25, 0.5]}], "usageMetadata": {"promptTokenCount": reply.input}}


def _image_body(reply, model, number):
    details = {"text_tokens": reply.input, "image_tokens": 0}
    usage = {"input_tokens": reply.input, "output_tokens": reply.output, "input_tokens_details": details}
    return {"created": number, "data": [{"b64_json": "b3R0ZXI="}], "usage": usage}


# By the end of the path: the makers of a body and of a stream's events.
_FORMATS = {
    "/chat/completions": (chat_body, chat_events),
    "/embeddings": (_embeddings_body, None),
    "/images/generations": (_image_body, None),
    "/audio/speech": (lambda *_: "sound", None),
    "/responses": (_responses_body, _responses_events),
    "/messages": (messages_body, messages_events),
    ":generateContent": (_gemini_body, None),
    ":streamGenerateContent": (None, _gemini_events),
    ":batchEmbedContents": (_gemini_embeddings_body, None),
}
