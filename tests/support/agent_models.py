"""A provider that plays an agent's model, in Bedrock's formats too. Its log is the right bill.

It calls the first tool until the request has a tool's result. Each request has an input count of its own,
and names its tenant in the prompt.
"""

import base64
import json
import re
import struct
import zlib
from dataclasses import replace

import cortex_telemetry as ct

from . import providers
from .loopback import Server

SECRET = "otters hold hands"
TOOL, ARGUMENTS = "weather", {"city": SECRET}
_TOOL_RESULTS = ('"role": "tool"', "function_call_output", "toolResult")


def prompt(tenant):
    return f"I am tenant-{tenant}, and {SECRET}."


class AgentModel(providers.MockProvider):
    never_stops = False

    def __init__(self):
        super().__init__()
        self._server.server_close()
        self._server = Server(_Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.served = []

    def answer(self, request):
        reply, number = super().answer(request)
        text = json.dumps(request.body)
        has_tools = request.body.get("tools") or request.body.get("toolConfig")
        calls = has_tools and (self.never_stops or not any(result in text for result in _TOOL_RESULTS))
        reply = replace(reply, input=1000 + number, tool_call=(TOOL, ARGUMENTS) if calls else None)
        if reply.status == 200:
            tenant = re.search(r"tenant-(\w+)", text)
            self.served.append((tenant and tenant[1], reply.input, reply.output))
        return reply, number

    def assert_billed(self, recorder):
        """Each request is one complete row with one span, and nothing holds a prompt."""
        assert ct.flush()
        rows = [(row.context.get("tenant_id"), *(row.tokens or (0, 0))[:2]) for row in recorder.usage]
        assert sorted(rows, key=str) == sorted(self.served, key=str) != [], (rows, self.served)
        assert [row.incomplete for row in recorder.usage if row.incomplete] == [], recorder.usage
        assert {row.span_id for row in recorder.usage} <= {span.span_id for span in recorder.spans}
        assert SECRET not in repr((recorder.spans, recorder.usage))


def paths(recorder, tenant=None):
    """The names from each leaf span up to its root, root first, in the order in which the leaves began."""
    assert ct.flush()
    by_id = {span.span_id: span for span in recorder.spans}
    parents = {span.parent_id for span in recorder.spans}

    def path(span):
        return span.name if span.parent_id is None else f"{path(by_id[span.parent_id])} > {span.name}"

    leaves = [span for span in recorder.spans if span.span_id not in parents]
    leaves.sort(key=lambda span: span.start_ns)
    return [path(span) for span in leaves if tenant in (None, span.attributes.get("tenant_id"))]


class _Handler(providers._Handler):
    def do_POST(self):
        if not (self.path.startswith("/model/") or self.path.endswith("/responses")):
            return super().do_POST()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply, number = self.server.provider.answer(providers.Request(self.path, {}, body))
        if self.path.endswith("/responses"):
            return self._respond(reply, number, body)
        headers = {"x-amzn-RequestId": f"req_{number}"}
        if reply.status != 200:
            error = {
                "x-amzn-ErrorType": "ThrottlingException" if reply.status == 429 else "ModelTimeoutException"
            }
            return self._send_json(reply.status, {"message": "No."}, {**headers, **error})
        content = _BEDROCK[self.path.rpartition("/")[2]](reply, number)
        if type(content) is dict:
            if self.path.endswith("/invoke"):
                headers["x-amzn-bedrock-input-token-count"] = reply.input - reply.cache_write
                headers["x-amzn-bedrock-output-token-count"] = reply.output
            return self._send_json(200, content, headers)
        kind = {"Content-Type": "application/vnd.amazon.eventstream", "Transfer-Encoding": "chunked"}
        self.start_reply(200, {**kind, **headers})
        for name, payload in content:
            message = _aws_message(name, payload)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(message), message))
        self.wfile.write(b"0\r\n\r\n")

    def _respond(self, reply, number, request):
        events = responses_events(reply, number, request)
        if request.get("stream"):
            return self._send_events(events, reply, {})
        return self._send_json(200, events[-1]["response"], {})


def responses_events(reply, number, request):
    events = providers._responses_events(reply, request["model"], number, request)
    if reply.tool_call:
        call = {"name": TOOL, "arguments": json.dumps(ARGUMENTS), "call_id": f"call_{number}"}
        events[-1]["response"]["output"] = [{"type": "function_call", "id": f"fc_{number}", **call}]
        events = [events[0], events[-1]]
    return events


def _converse(reply, number):
    use = {"toolUse": {"toolUseId": f"use_{number}", "name": TOOL, "input": ARGUMENTS}}
    counts = {"inputTokens": reply.input, "outputTokens": reply.output}
    return {
        "output": {
            "message": {"role": "assistant", "content": [use if reply.tool_call else {"text": reply.text}]}
        },
        "stopReason": "tool_use" if reply.tool_call else "end_turn",
        "usage": {**counts, "totalTokens": reply.input + reply.output},
        "metrics": {"latencyMs": 1},
    }


def _converse_stream(reply, number):
    whole = _converse(reply, number)
    return [
        ("messageStart", {"role": "assistant"}),
        ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": reply.text}}),
        ("contentBlockStop", {"contentBlockIndex": 0}),
        ("messageStop", {"stopReason": whole["stopReason"]}),
        ("metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}),
    ]


def _invoke(reply, number):
    return providers.messages_body(reply, "claude-sonnet-4-5-20250929", number)


def _invoke_stream(reply, number):
    events = providers.messages_events(reply, "claude-sonnet-4-5-20250929", number)
    counts = {"inputTokenCount": reply.input, "outputTokenCount": reply.output}
    events[-1]["amazon-bedrock-invocationMetrics"] = counts
    return [("chunk", {"bytes": base64.b64encode(json.dumps(each).encode()).decode()}) for each in events]


def _aws_message(name, payload):
    fields = {":message-type": "event", ":event-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + b"\x07" + struct.pack(">H", len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


_BEDROCK = {
    "converse": _converse,
    "converse-stream": _converse_stream,
    "invoke": _invoke,
    "invoke-with-response-stream": _invoke_stream,
}
