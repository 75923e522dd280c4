"""The format of a spool file: lines of ``checksum verb number name payload``.

    header  FORMAT    -         JSON: the backends that the file is for, and who wrote it
    usage   position  event_id  JSON: a record. So are "score" and "span". Positions count from 1
    open    order     event_id  JSON: the row to keep if no "usage" line follows. The highest order wins
    closed  order     event_id  the call needs no row
    passed  count     backend   a stream's name: the backend's cursor in that stream
    sealed  0         -         the calls that were still open have been copied to the next file

Threads append without a lock, so no meaning depends on the order of lines. A damaged line spoils no other.
"""

from __future__ import annotations

import json
import re
from binascii import crc32
from typing import Any, NamedTuple

from . import payloads

FORMAT = 1
# By stream, its kind of record. "interrupted" holds the calls that were open when their process died.
STREAMS = {"usage": "usage", "interrupted": "usage", "score": "score", "span": "span"}
# Goes before an append that may follow half a line, so that the half does not count as damage.
AFTER_TEAR = b"\x18\n"
_TORN = re.compile(rb"[0-9a-f]{0,8}|[0-9a-f]{8} [ -\x7f]*")
_HOLDS_NO_RECORD = (b"header", b"closed", b"passed", b"sealed")
_MAX_POSITION = 2**17  # far more records than fit in one file


def line(text: str) -> bytes:
    body = text.encode()
    return b"%08x %b\n" % (crc32(body), body)


class Header(NamedTuple):
    backends: dict[str, list[str]]  # by key, the kinds that each backend takes
    resource: dict[str, Any]
    prices: str | None
    # In a folder that programs share, a process adopts the file only if it has one of these marks.
    marks: list[str]

    def takers(self) -> set[tuple[str, str]]:
        """Each backend's key with each kind that it takes."""
        return {(key, kind) for key, kinds in self.backends.items() for kind in kinds}

    def to_line(self) -> bytes:
        return line(f"header {FORMAT} - {payloads.to_json(self)}")


class Contents:
    """The state of one file, as far as it has been fed."""

    def __init__(self) -> None:
        self.header: Header | None = None
        self.is_newer = False  # from a later release, which alone can read it
        self.passed: dict[tuple[str, str], int] = {}
        self._payloads: dict[str, dict[int, bytes]] = {stream: {} for stream in STREAMS}
        self._open: dict[bytes, tuple[float, bytes]] = {}
        self._is_sealed = self._is_damaged = self._ends_in_damage = False
        self._tail = b""

    def feed(self, data: bytes) -> None:
        *complete, self._tail = (self._tail + data).split(b"\n")
        for each in complete:
            if each.endswith(AFTER_TEAR[:1]) and _TORN.fullmatch(each[:-1]):
                continue
            try:
                self._read(each)
            except (ValueError, TypeError, RecursionError):
                self._is_damaged = True
                self._ends_in_damage |= each[9:15] not in _HOLDS_NO_RECORD

    def _read(self, each: bytes) -> None:
        checksum, raw_verb, raw_number, name, payload = each.split(b" ", 4)
        verb, number = raw_verb.decode(), int(raw_number)
        if int(checksum, 16) != crc32(each[9:]) or number < 0:
            raise ValueError("bad checksum")
        if verb in self._payloads and 0 < number <= _MAX_POSITION:
            self._payloads[verb][number] = payload
            self._ends_in_damage = False
            if verb == "usage":
                self._open[name] = float("inf"), b""
        elif verb in ("open", "closed"):
            if number >= self._open.get(name, (0,))[0]:
                self._open[name] = number, payload
        elif verb == "passed":
            cursor = name.decode(), payload.decode()
            self.passed[cursor] = max(number, self.passed.get(cursor, 0))
        elif verb == "sealed":
            self._is_sealed = True
        elif verb == "header" and number > FORMAT:
            self.is_newer = True
        elif verb == "header":
            backends, resource, prices, marks = json.loads(payload)
            backends = {key: list(map(str, kinds)) for key, kinds in dict(backends).items()}
            self.header = Header(backends, dict(resource), prices and str(prices), list(map(str, marks)))
        else:
            raise ValueError("unknown verb")

    def streams(self, is_abandoned: bool) -> dict[str, list[bytes | None]]:
        """Each stream's payloads by position. An empty one was lost to damage.

        None marks a position that was taken and not written: that call had not returned.
        """
        ends_in_damage = is_abandoned and (self._ends_in_damage or not _TORN.fullmatch(self._tail))
        missing = b"" if self._is_damaged else None
        streams: dict[str, list[bytes | None]] = {
            stream: [found.get(position, missing) for position in range(1, max(found, default=0) + 1)]
            for stream, found in self._payloads.items()
        }
        if ends_in_damage:  # Nothing tells how many records were there, so one stands for them.
            streams["span" if streams["span"] else "usage"].append(b"")
        if is_abandoned and not self._is_sealed:
            streams["interrupted"] = [payload for _, payload in self._open.values() if payload]
        return streams


def decoded(stream: str, found: list[bytes | None]) -> tuple[list[Any], int]:
    """The records among ``found``, and how many more were lost to damage."""
    records = [payloads.from_json(STREAMS[stream], payload) for payload in found if payload is not None]
    intact = [record for record in records if record is not None]
    return intact, len(records) - len(intact)
