"""OTLP receivers on loopback: a scriptable mock, and the real collector in front of one.

The mock needs only the standard library, until a test reads what arrived as protobuf.
"""

import base64
import contextlib
import gzip
import json
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple

from . import subjects
from .loopback import Handler, Server
from .processes import free_port, running, wait_for

JSON = "application/json"
PROTOBUF = "application/x-protobuf"
# By signal: the keys from a request down to its records, and the official schema's name for it.
_SIGNALS = {
    "traces": ("resourceSpans", "scopeSpans", "spans", "trace"),
    "metrics": ("resourceMetrics", "scopeMetrics", "metrics", "metrics"),
    "logs": ("resourceLogs", "scopeLogs", "logRecords", "logs"),
}
_IDS = ("traceId", "spanId", "parentSpanId")


class Reply(NamedTuple):
    status: int = 200
    body: object = b""  # bytes, or a dict to send as JSON
    headers: dict = {}


SILENCE = Reply(0)  # Reads the request and never answers.
HANG_UP = Reply(-1)  # Reads the request and closes the connection.


class Request:
    def __init__(self, path, headers, sent, client_port):
        self.path = path
        self.headers = headers  # in any letter case
        self.body = gzip.decompress(sent) if headers["Content-Encoding"] == "gzip" else sent
        self.client_port = client_port
        self.time = time.monotonic()
        self.status = None
        # A path of the user's own that names no signal is taken for traces.
        self.signal = next((name for name in _SIGNALS if name in path.rpartition("/")[2]), "traces")

    def document(self):
        """The body in OTLP's JSON form, whichever way it was encoded."""
        if self.headers["Content-Type"] == JSON:
            return json.loads(self.body)
        json_format = subjects.package("google.protobuf.json_format")
        message = official_class(self.signal).FromString(self.body)
        document = json_format.MessageToDict(message, use_integers_for_enums=True)
        return _convert_ids(document, lambda text: base64.b64decode(text).hex())

    def records(self):
        """Its spans, metrics or log records, each with "attributes" and "resource" as plain dicts."""
        outer, inner, leaf, _ = _SIGNALS[self.signal]
        return [
            {**record, "attributes": attributes_of(record), "resource": resource}
            for group in self.document().get(outer, ())
            for resource in [attributes_of(group.get("resource", {}))]
            for scope in group.get(inner, ())
            for record in scope.get(leaf, ())
        ]


class Receiver:
    """``with Receiver() as receiver:``, then ``ct.configure(backend="otlp", otlp_endpoint=receiver.url)``.

    It answers 200. To change that, queue replies with ``script``, or set ``answer`` to a function
    from a Request to a Reply, a status, or None for 200. ``tls`` is a server's SSLContext.
    """

    def __init__(self, answer=None, *, port=0, tls=None):
        self.answer = answer
        self.requests = []
        self.closed = threading.Event()
        self.connections = []
        self._scripts = {signal: [] for signal in _SIGNALS}
        self._server = Server(_Handler, port)
        self._server.receiver = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.stop()
        self.hang_up()

    def hang_up(self):
        """Close every open connection, as a server does to idle ones."""
        while self.connections:
            with contextlib.suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    def script(self, *replies, signal="traces"):
        """Answer the next requests for ``signal`` with these Replies or statuses."""
        self._scripts[signal].extend(replies)

    def reply_to(self, request):
        script = self._scripts[request.signal]
        reply = script.pop(0) if script else self.answer and self.answer(request)
        reply = reply if isinstance(reply, Reply) else Reply(reply or 200)
        request.status = reply.status
        self.requests.append(request)
        return reply

    def requests_for(self, signal):
        return [request for request in self.requests if request.signal == signal]

    def accepted(self, signal):
        """The records of the requests that were answered with 2xx."""
        requests = self.requests_for(signal)
        return [record for each in requests if 200 <= each.status < 300 for record in each.records()]

    def spans(self):
        return self.accepted("traces")

    def logs(self):
        return self.accepted("logs")

    def metrics(self):
        return self.accepted("metrics")

    def wait_for(self, signal, count):
        """The accepted records, once there are ``count`` or more."""
        return wait_for(lambda: records if len(records := self.accepted(signal)) >= count else None)


class _Handler(Handler):
    def setup(self):
        super().setup()
        self.server.receiver.connections.append(self.connection)

    def do_POST(self):
        receiver = self.server.receiver
        length = int(self.headers["Content-Length"] or 0)
        sent = self.rfile.read(length)
        if len(sent) < length:
            self.close_connection = True
            return
        reply = receiver.reply_to(Request(self.path, self.headers, sent, self.client_address[1]))
        if reply is SILENCE:
            receiver.closed.wait()
        if reply.status <= 0:
            self.close_connection = True
            return
        body, headers = reply.body, reply.headers
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), {"Content-Type": JSON, **headers}
        self.start_reply(reply.status, {"Content-Length": len(body), **headers})
        self.wfile.write(body)


class Collector(NamedTuple):
    url: str  # Send here.
    sink: Receiver  # What it forwards arrives here a little later: use ``sink.wait_for``.


@contextlib.contextmanager
def real_collector(folder):
    """The rotel collector, forwarding protobuf to a mock. It misreads metrics sent as JSON."""
    program = Path(subjects.package("rotel").__file__).with_name("rotel-agent")
    port = free_port()
    with Receiver() as sink:
        options = {
            "otlp-grpc-endpoint": f"127.0.0.1:{free_port()}",
            "otlp-http-endpoint": f"127.0.0.1:{port}",
            "exporter": "otlp",
            "otlp-exporter-protocol": "http",
            "otlp-exporter-endpoint": sink.url,
            "batch-timeout": "50ms",
        }
        command = [program, "start", *(f"--{name}={value}" for name, value in options.items())]
        with running(command, cwd=folder, port=port, stdout=subprocess.DEVNULL):
            yield Collector(f"http://127.0.0.1:{port}", sink)


def official_class(signal, kind="Request"):
    """The message class of opentelemetry-proto for a signal's Request or Response."""
    name = _SIGNALS[signal][3]
    module = subjects.package(f"opentelemetry.proto.collector.{name}.v1.{name}_service_pb2")
    return getattr(module, f"Export{name.title()}Service{kind}")


def official_message(signal, body, content_type):
    """A request body as the official schema reads it. An unknown JSON key is an error."""
    if content_type == PROTOBUF:
        return official_class(signal).FromString(body)
    document = _convert_ids(json.loads(body), lambda text: base64.b64encode(bytes.fromhex(text)).decode())
    return subjects.package("google.protobuf.json_format").ParseDict(document, official_class(signal)())


def _convert_ids(node, convert):
    """OTLP's JSON has ids in hex, where protobuf's own has base64."""
    if isinstance(node, dict):
        return {
            key: convert(item) if key in _IDS else _convert_ids(item, convert) for key, item in node.items()
        }
    return [_convert_ids(item, convert) for item in node] if isinstance(node, list) else node


def attributes_of(node, field="attributes"):
    """The attributes of an event, a link or a data point, as a plain dict."""
    return {pair.get("key", ""): _plain(pair.get("value", {})) for pair in node.get(field, ())}


def _plain(value):
    if "arrayValue" in value:
        return [_plain(item) for item in value["arrayValue"].get("values", ())]
    if "kvlistValue" in value:
        return attributes_of(value["kvlistValue"], "values")
    if "intValue" in value:
        return int(value["intValue"])
    return next(iter(value.values()), None)
