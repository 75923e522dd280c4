"""Watches on the bytes of an HTTP body, whole or streamed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..config import settings
from ..redaction.messages import Reply
from ..usage.reading.bodies import Reading
from ..usage.reading.replies import read_response
from .call import Witness
from .framing import DONE, SSE_FIELDS, JsonLines, ServerSentEvents, parsed
from .layers import ending_of_reply
from .watches import HIDDEN, StreamWatch, Watch

# Completes a reading with what the request and the reply's headers say.
Amend = Callable[[Reading], Reading]

# Of a chat stream's skipped pieces, those from the last usage on are read, and so many before them.
_TAIL_EVENTS = 2
_MAX_SKIPPED_PIECES, _KEPT_PIECES = 128, 32
_EDGE_BYTES = 1024
_NEWS = (b'_tokens"', b'_reason":"', b'_reason": "', b'"error"', b"[DONE]")
# The events of other streams that hold only content.
_CONTENT_EVENTS = (b"event: content_block_delta", b"event: response.output_text.delta", b"event: ping")


def report_body(witness: Witness, body: Any, amend: Amend) -> None:
    """Report a whole reply, decoded."""
    reading = amend(read_response(body))
    witness.report(reading)
    witness.ending = ending_of_reply(reading)
    if settings.active.capture_content and witness.call.host is not None:
        reply = Reply()
        reply.add(body)
        witness.call.host.keep_completion(reply)


class BodyWatch(Watch):
    """A JSON body that is not a stream."""

    def __init__(self, witness: Witness, amend: Amend) -> None:
        Watch.__init__(self, witness)
        self._amend = amend
        self._pieces: list[bytes] = []

    def see(self, chunk: bytes) -> bytes:
        self._pieces.append(chunk)
        return chunk

    def _report(self, ending: str | None, error: BaseException | None) -> None:
        witness, body = self.witness, parsed(b"".join(self._pieces))
        self._pieces = []
        if type(body) is list and body:  # A stream that was sent as one array has its totals at the end.
            body = body[-1]
        report_body(witness, body, self._amend)
        if body is None:
            witness.ending = "failed" if ending == "stream_error" else ending or "unreadable"


class EventWatch(StreamWatch):
    """A stream of events, in pieces that are split anywhere.

    With ``hides_usage``, the consumer does not get the chunk that holds only the usage. We asked for that
    chunk, and its empty ``choices`` would break ``choices[0]``.
    """

    _is_done = False

    def __init__(
        self,
        witness: Witness,
        decoder: ServerSentEvents,
        amend: Amend | None = None,
        hides_usage: bool = False,
    ) -> None:
        StreamWatch.__init__(self, witness)
        self._decoder, self._amend, self._hides_usage = decoder, amend, hides_usage
        # Whole events of a chat stream that have passed undecoded. None until the stream allows that.
        self._skipped: list[bytes] | None = None

    def see(self, chunk: bytes, may_split: bool = True) -> Any:
        skipped = self._skipped
        if (
            skipped is not None
            and chunk.endswith(b"\n\n")
            and not (self._hides_usage and chunk.find(b'_tokens"') >= 0)
        ):
            skipped.append(chunk)
            if len(skipped) > _MAX_SKIPPED_PIECES:
                self.chunks += b"".join(skipped[:-_KEPT_PIECES]).count(b"\n") // 2
                del skipped[:-_KEPT_PIECES]
            return chunk
        if may_split and len(chunk) > 4 * _EDGE_BYTES:  # The events in its middle may be skipped.
            start, end = chunk.find(b"\n\n", _EDGE_BYTES) + 2, chunk.rfind(b"\n\n", 0, -_EDGE_BYTES) + 2
            if 2 <= start < end:
                parts = chunk[:start], chunk[start:end], chunk[end:]
                shown = [EventWatch.see(self, part, False) for part in parts]
                return b"".join([part for part in shown if part is not HIDDEN]) or HIDDEN
        return self._see_events(chunk)

    def _see_events(self, piece: bytes) -> Any:
        self._catch_up()
        decoder = self._decoder
        shown = [event for event in decoder.cut(piece) if self._see_event(event)]
        can_skip = self.is_chat and not (self.wants_text or decoder.unfinished)
        self._skipped = [] if can_skip and type(decoder) is ServerSentEvents else None
        return (b"".join(shown) or HIDDEN) if self._hides_usage else piece

    def _see_event(self, event: bytes) -> bool:
        """Read an event, and say whether the consumer should get it."""
        if not self.wants_text and (
            event.startswith(_CONTENT_EVENTS) or (self.is_chat and _is_content(event))
        ):
            self.chunks += 1
            return True
        chunk = self._decoder.decode(event)
        if chunk is DONE:
            self.reader.feed(DONE)
            self._is_done = True
        elif type(chunk) is dict:
            self.chunks += 1
            self.read(chunk)
            return not (self._hides_usage and chunk.get("usage") and not chunk.get("choices"))
        return True

    def _catch_up(self) -> None:
        if self._skipped:
            passed = b"".join(self._skipped)
            self._skipped.clear()
            usage_at = passed.rfind(b'_tokens"')
            kept = _TAIL_EVENTS + (passed.count(b"\n\n", usage_at) if usage_at >= 0 else 0)
            events = passed.rsplit(b"\n\n", kept + 1)[:-1]
            if len(events) > kept:
                self.chunks += events.pop(0).count(b"\n") // 2 + 1
            for event in events:
                self._see_event(event)

    def reading(self) -> Reading:
        reading = self.reader.reading()
        return reading if self._amend is None else self._amend(reading)

    def finish(self, last_chunk: Any) -> Any:
        rest = self._decoder.rest()
        is_shown = bool(rest) and self._see_event(rest) and self._hides_usage
        self.end()
        return rest if is_shown else HIDDEN

    def _report(self, ending: str | None, error: BaseException | None) -> None:
        self._catch_up()
        # Readers stop at [DONE], and never ask for the end of the body.
        StreamWatch._report(self, None if self._is_done else ending, error)


class AnyWatch(EventWatch):
    """For ``call.stream``, whose chunks may be decoded, or the bytes, text or lines of an HTTP body."""

    def __init__(self, witness: Witness) -> None:
        EventWatch.__init__(self, witness, ServerSentEvents())
        self._is_decoded: bool | None = None
        self._has_newlines = False

    def see(self, chunk: Any, may_split: bool = True) -> Any:
        if self._is_decoded is None:
            if type(chunk) in (str, bytes) and not chunk:
                return chunk
            self._choose_by(chunk)
        if self._is_decoded or not isinstance(chunk, (str, bytes, bytearray)):
            return StreamWatch.see(self, chunk)
        piece = chunk.encode("utf-8", "replace") if isinstance(chunk, str) else bytes(chunk)
        self._has_newlines = self._has_newlines or b"\n" in piece
        # iter_lines() leaves the line endings out.
        starts = b"{" if type(self._decoder) is JsonLines else SSE_FIELDS
        if not self._has_newlines and self._decoder.unfinished and piece.startswith(starts):
            self._see_events(b"\n\n")
        EventWatch.see(self, piece)
        return chunk

    def _choose_by(self, first: Any) -> None:
        if isinstance(first, str):  # It may be the model's own words.
            is_json_line = first.startswith('{"model"') and '"done"' in first
            self._is_decoded = not (first.startswith(("data:", "event:", ": ")) or is_json_line)
        else:
            self._is_decoded = not isinstance(first, (bytes, bytearray))
        if not self._is_decoded and first[:1] in ("{", b"{"):
            self._decoder = JsonLines()

    def finish(self, last_chunk: Any) -> Any:
        return (
            StreamWatch.finish(self, last_chunk) if self._is_decoded else EventWatch.finish(self, last_chunk)
        )

    def _report(self, ending: str | None, error: BaseException | None) -> None:
        if rest := self._decoder.rest():  # The last line, for a reader that stopped at it.
            self._see_event(rest)
        EventWatch._report(self, ending, error)


def _is_content(event: bytes) -> bool:
    """Whether a chat chunk plainly has no usage, finish reason or error."""
    return max(map(event.find, _NEWS)) < 0
