"""Cut a streamed body into its events: server-sent events, lines of JSON, or AWS event-stream messages.

A decoder takes the body in pieces that are split anywhere. Nothing here raises.
"""

from __future__ import annotations

import json
import re
from binascii import a2b_base64
from typing import Any

from .. import health

# The last event of a stream can repeat a whole reply, with its images.
MAX_EVENT_BYTES = 64 * 2**20
DONE = "[DONE]"
SSE_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_END_OF_EVENT = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_AWS_EVENT_NAME = re.compile(rb":(?:event|exception)-type\x07\0(.)", re.S)
_AWS_PRELUDE_BYTES, _AWS_CHECKSUM_BYTES = 12, 4
_BEFORE_JSON = "\ufeff \t\r\n"
_decode = json.JSONDecoder().raw_decode


def parsed(data: bytes | str) -> Any:
    """The JSON value that ``data`` begins with, or None."""
    try:
        return _decode(
            (data if isinstance(data, str) else data.decode("utf-8", "replace")).lstrip(_BEFORE_JSON)
        )[0]
    except (ValueError, RecursionError):
        return None


class ServerSentEvents:
    _has_returns = False

    def __init__(self) -> None:
        self.unfinished = bytearray()

    def cut(self, piece: bytes) -> list[bytes]:
        """The events that ``piece`` completes, each with its ending."""
        unfinished = self.unfinished
        start, searched = 0, max(len(unfinished) - 3, 0)
        unfinished += piece
        self._has_returns = self._has_returns or piece.find(b"\r") >= 0
        events = []
        while (end := self._end_after(start, searched)) is not None:
            events.append(bytes(unfinished[start:end]))
            start = searched = end
        del unfinished[:start]
        if len(unfinished) > MAX_EVENT_BYTES:
            health.drop("stream_event", "too_large", detail="An event of over 64 MiB was not read.")
            events.append(self.rest())
        return events

    def rest(self) -> bytes:
        """What is left at the end of the body: an event with no ending, or nothing."""
        rest = bytes(self.unfinished)
        self.unfinished.clear()
        return rest

    def decode(self, event: bytes) -> Any:
        """An event's JSON, ``DONE``, or None."""
        if event.startswith(b"data: [DONE]"):
            return DONE
        if event.startswith(b"data: {") and (chunk := parsed(event[6:])) is not None:
            return chunk
        data = b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")])
        return DONE if data.strip() == b"[DONE]" else parsed(data) if data else None

    def _end_after(self, start: int, searched: int) -> int | None:
        if self._has_returns:  # The pattern is ten times as slow as a search for text.
            found = _END_OF_EVENT.search(self.unfinished, searched)
            return found and found.end()
        at = self.unfinished.find(b"\n\n", searched)
        return None if at < 0 else at + 2


class JsonLines(ServerSentEvents):
    def decode(self, event: bytes) -> Any:
        return parsed(event)

    def _end_after(self, start: int, searched: int) -> int | None:
        return self.unfinished.find(b"\n", searched) + 1 or None


class AwsEvents(ServerSentEvents):
    """Each message starts with its own length and that of its headers."""

    def decode(self, event: bytes) -> Any:
        body_at = _AWS_PRELUDE_BYTES + int.from_bytes(event[4:8], "big")
        name = _AWS_EVENT_NAME.search(event, _AWS_PRELUDE_BYTES, body_at)
        payload = parsed(event[body_at:-_AWS_CHECKSUM_BYTES])
        if name is None or type(payload) is not dict:
            return None
        try:
            if "bytes" in payload:  # InvokeModel wraps each of the model's own events.
                return parsed(a2b_base64(payload["bytes"]))
        except (ValueError, TypeError):
            return None
        return {event[name.end() : name.end() + name[1][0]].decode("latin-1"): payload}

    def _end_after(self, start: int, searched: int) -> int | None:
        end = start + max(int.from_bytes(self.unfinished[start : start + 4], "big"), _AWS_PRELUDE_BYTES)
        return end if end <= len(self.unfinished) else None


def decoder_for(content_type: str) -> ServerSentEvents | None:
    """None for a body that is no stream."""
    if "event-stream" in content_type:
        return ServerSentEvents()
    if "eventstream" in content_type:
        return AwsEvents()
    return JsonLines() if "ndjson" in content_type or "jsonl" in content_type else None
