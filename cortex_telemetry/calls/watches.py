"""Follow a reply as its consumer reads it, and report to its witness when it ends."""

from __future__ import annotations

from time import perf_counter, time_ns
from typing import Any

from .. import hooks
from ..config import settings
from ..metrics import builtin
from ..redaction import exceptions
from ..redaction.messages import Reply, reply_text
from ..usage.reading.bodies import Reading
from ..usage.reading.fields import fields_of
from ..usage.reading.streams import StreamReader
from .accounting import label
from .call import Witness
from .frames import Frame, outward
from .layers import COVERED, WIRE, ending_of_reply

HIDDEN: Any = object()
# With no text in this many chunks, the stream has a shape that we do not know.
_MAX_CHUNKS_BEFORE_TEXT = 32
# Taking a watch out of this set is what ends it, so that happens once, and never in a forked child.
_open: set[Watch] = set()


class Tap:
    """Is shown each chunk on its way to the consumer, and told how the chunks ended."""

    # Whether the source is producing a chunk. An HTTP client closes its response then too, on its way to
    # the end or to an error, and that is no abandonment.
    is_pulling = False
    # A class of chunk that says nothing new unless it has usage. The wrappers only count such chunks: an SDK
    # can parse a chunk so fast that a call to see() would add 4%.
    quiet_type: Any = None
    chunks = 0

    def see(self, chunk: Any) -> Any:
        """Take note of a chunk. Returns what the consumer should get, or ``HIDDEN``."""
        return chunk

    def finish(self, last_chunk: Any) -> Any:
        """End for a source that is exhausted. Returns anything that was held back, or ``HIDDEN``."""
        self.end()
        return HIDDEN

    def end(self, ending: str | None = None, error: BaseException | None = None) -> None:
        """Only the first ending counts."""

    def interrupt(self, error: BaseException) -> None:
        """End for an exception from the source."""
        if type(error) is GeneratorExit:
            self.abandon()
        else:
            self.end("stream_error" if exceptions.is_failure(error) else "cancelled", error)

    def abandon(self, error: BaseException | None = None) -> None:
        """End because the consumer stopped reading, with the exception that made it stop, if any."""
        is_cancelled = not (error is None or exceptions.is_failure(error) or type(error) is GeneratorExit)
        self.end("cancelled" if is_cancelled else "abandoned")


class Watch(Tap):
    """Holds a witness, and the frames around it, open until its reply has been read."""

    def __init__(self, witness: Witness) -> None:
        self.witness = witness
        witness.call.is_answered = True
        held: list[Frame] = []
        self._held = held
        frame: Any = witness
        while frame is not None:
            frame.hold()
            held.append(frame)
            frame = frame.outer
        _open.add(self)

    @property
    def is_open(self) -> bool:
        return self in _open

    def end(self, ending: str | None = None, error: BaseException | None = None) -> None:
        try:
            _open.remove(self)
        except KeyError:
            return
        try:
            self._report(ending, error)
        finally:
            held, self._held = self._held, []
            for frame in held:
                frame.release()

    def _report(self, ending: str | None, error: BaseException | None) -> None:
        raise NotImplementedError


class StreamWatch(Watch):
    """A watch on decoded chunks: an SDK's objects, or JSON."""

    first_token_at = 0.0
    # Chunks of chat completions have usage only at the end, so all but the first and last can be skipped.
    is_chat = False
    wants_text = True
    _has_token = False

    def __init__(self, witness: Witness) -> None:
        Watch.__init__(self, witness)
        witness.call.is_streamed = True
        self.reader = StreamReader()
        self.reply = Reply() if settings.active.capture_content else None

    def see(self, chunk: Any) -> Any:
        self.chunks += 1
        self.read(chunk)
        if self.is_chat and not self.wants_text and type(chunk).__name__ == "ChatCompletionChunk":
            self.quiet_type = type(chunk)
        return chunk

    def read(self, chunk: Any) -> None:
        self.reader.feed(chunk)
        if self.wants_text:
            self._read_text(chunk)
        # At chunks 1, 2, 4 and so on, so that a crash leaves most of the counts at little cost.
        if not (self.is_chat or self.chunks & (self.chunks - 1)):
            reading = self.reading()
            if reading.tokens is not None and self.witness.reading.tokens is None:
                self.witness.announce(reading)

    def reading(self) -> Reading:
        return self.reader.reading()

    def finish(self, last_chunk: Any) -> Any:
        if type(last_chunk) is self.quiet_type and last_chunk.usage is None:
            self.reader.feed(last_chunk)  # It has the finish reason, and may have usage under another name.
        return Watch.finish(self, last_chunk)

    def _read_text(self, chunk: Any) -> None:
        if not self._has_token:
            # The first chunks often hold only a role or an id. They count until a token shows.
            self._has_token = bool(reply_text(chunk))
            if not self.first_token_at:
                self.first_token_at, self.is_chat = (
                    perf_counter(),
                    fields_of(chunk).get("choices") is not None,
                )
            elif self._has_token:
                self.first_token_at = perf_counter()
        if self.reply is not None:
            self.reply.add(chunk)
        else:
            self.wants_text = not self._has_token and self.chunks < _MAX_CHUNKS_BEFORE_TEXT

    def _report(self, ending: str | None, error: BaseException | None) -> None:
        witness = self.witness
        for earlier in self.reader.take_earlier():  # A stream can carry several requests.
            witness.bill_apart(earlier, ending_of_reply(earlier))
        reading = self.reading()
        # A consumer that stops at the closing event has read it all. So has one that stops at the final
        # counts just before that event, as LiteLLM does, and as an SDK's fallback does at a refusal.
        is_whole = reading.tokens and reading.finish_reasons and not reading.truncated
        if self.reader.finished or (ending == "abandoned" and is_whole and witness.layer is WIRE):
            ending = None
        if reading.refused:
            ending = COVERED
        elif reading.failed:  # An error can come with the final counts.
            witness.outcome = "error"
            ending = "stream_error" if reading.truncated or reading.tokens is None else ending
        elif ending is None and reading.truncated:
            ending = "truncated"
        if witness.reading.tokens is None:  # Counts that the user has recorded meanwhile stand.
            witness.report(reading)
            witness.ending = ending
        call = witness.call
        if error is not None:
            (call.host or witness).fail(error)
        if call.host is not None and (witness.layer is WIRE or WIRE not in call.layers):
            self._describe(call.host, ending)

    def _describe(self, host: Witness, ending: str | None) -> None:
        span = host.span
        if self.first_token_at:
            values = host.call.values()
            seconds = host.call.first_token_seconds = self.first_token_at - host.call.opened
            labels = label(values.get("provider")), label(values.get("model") or self.witness.reading.model)
            builtin.llm_time_to_first_token_seconds.labels(*labels).observe(seconds)
            if not span.end_ns:
                span.attributes["time_to_first_token_ms"] = round(seconds * 1e3, 3)
                span.event("first_token", None, wall_ns(self.first_token_at))
        span.event("stream_end", {"chunks": self.chunks, "outcome": ending or "complete"})
        if self.reply is not None:
            host.keep_completion(self.reply)


def wall_ns(moment: float) -> int:
    """A past moment on the perf_counter clock, as a span's time."""
    return time_ns() - int((perf_counter() - moment) * 1e9)


def open_watches_inside(frame: Frame) -> list[Watch]:
    return [watch for watch in _open.copy() if frame in outward(watch.witness.outer)]


def _abandon_all(deadline: float, exiting: bool) -> None:
    if exiting:
        for watch in _open.copy():
            watch.abandon()


hooks.on_stop(_abandon_all)
hooks.on_fork(child=_open.clear)
