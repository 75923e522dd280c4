"""Bill work whose usage comes with a later request: batches, background responses, runs and videos.

Each result has an event id that is derived from its own, so it is one row however often it is fetched.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ... import health
from ...calls.call import Witness
from ...calls.framing import JsonLines, ServerSentEvents, decoder_for, parsed
from ...calls.layers import WIRE
from ...calls.watches import Tap
from ...context.attribution import resolve
from ...context.stacks import capture
from ...usage.reading.bodies import Reading
from ...usage.reading.hosts import host_of
from ...usage.reading.replies import read_batch_job, read_response
from .witnesses import Options

_MAX_OWNERS = 50_000
# By the id of a batch, of its output file or of a pending response: the attribution under which it began.
_owners: dict[str, dict[str, Any]] = {}


def note_owner(name: object, attribution: dict[str, Any]) -> None:
    if type(name) is str:
        if len(_owners) >= _MAX_OWNERS:
            for oldest in list(_owners)[: _MAX_OWNERS // 2]:
                _owners.pop(oldest, None)
        _owners.setdefault(name.rpartition("/")[2], attribution)


class ResultFetch(Tap):
    """An exchange that is free itself, and the tap on its reply."""

    def __init__(self, options: Options, host: str, path: str, has_lines: bool) -> None:
        provider, route = host_of(host)
        self._values = {"provider": options.provider or provider, "route": route}
        self._context, self._path, self._has_lines = options.context, path, has_lines
        span, scope, fetch = capture()
        self._tops = span, scope, fetch.outer
        self._decoder: ServerSentEvents | None = JsonLines() if has_lines else None
        self._pieces: list[bytes] = []
        self._is_wanted = True

    def failed(self, error: BaseException) -> None:
        pass

    def answered(self, status: int, headers: Any) -> Tap | None:
        self._decoder = self._decoder or decoder_for(headers.get("content-type") or "")
        return self if 200 <= status < 300 else None

    def see(self, chunk: bytes) -> bytes:
        decoder = self._decoder
        if decoder is None:
            self._pieces.append(chunk)
        elif self._is_wanted:
            if self._has_lines and not (self.chunks or decoder.unfinished):  # Most files are no batch output.
                self._is_wanted = chunk.lstrip()[:1] in b"{"
            for event in decoder.cut(chunk) if self._is_wanted else ():
                self._take(decoder.decode(event))
        return chunk

    def end(self, ending: str | None = None, error: BaseException | None = None) -> None:
        decoder, pieces, self._pieces = self._decoder, self._pieces, []
        self._take(parsed(b"".join(pieces)) if decoder is None else decoder.decode(decoder.rest()))

    def _take(self, body: Any) -> None:
        if type(body) is dict and self._is_wanted:
            health.guarded("instrument", "result", self._read, body)

    def _read(self, body: dict[str, Any]) -> None:
        if self._has_lines:
            self._is_wanted = (
                "custom_id" in body or "key" in body or "response" in body
            ) and "url" not in body
            if self._is_wanted:
                self._bill_line(
                    read_response(body), body.get("id") or body.get("custom_id") or body.get("key")
                )
        elif "batch" in self._path.lower():
            self._read_batch(body)
        else:
            if "type" in body:  # an event of a resumed stream
                body = body.get("response") or body.get("interaction") or {}
            # An ordinary response was billed when it was made.
            if (
                body.get("background")
                or body.get("id") in _owners
                or body.get("object") in ("thread.run", "video")
            ):
                self._bill(read_response(body), {"result_id": ""})

    def _read_batch(self, batch: dict[str, Any]) -> None:
        name = str(batch.get("id") or batch.get("name")).rpartition("/")[2]
        if name not in self._path:  # It has just been created.
            note_owner(name, resolve(self._context, self._tops[1], None))
        for file in (*_found(batch, "output_file_id"), *_found(batch, "responsesFile")):
            if name in _owners:
                note_owner(file, _owners[name])
        model = next(_found(batch, "model"), None)
        for reading in read_batch_job(batch):
            self._bill_line(reading, None, model)

    def _bill_line(self, reading: Reading, key: object, model: object = None) -> None:
        self.chunks += 1
        values = {"service_tier": "batch", "result_id": str(key or self.chunks), "model": model}
        self._bill(reading, {**values, "result_source": self._path.rpartition("/v1")[2]})

    def _bill(self, reading: Reading, values: dict[str, Any]) -> None:
        if reading.pending or reading.refused:
            return
        witness = Witness(WIRE, {**self._values, **values}, self._context, self._tops, joins=False)
        owner = next(filter(None, map(_owners.get, self._path.replace(":", "/").split("/"))), None)
        if owner:
            witness.fields, witness.scope = owner, None
        witness.report(reading)
        witness.close()


def _found(value: Any, key: str, depth: int = 4) -> Iterator[Any]:
    """The values under ``key`` in nested mappings."""
    if type(value) is dict and depth:
        for name, item in value.items():
            if name == key and item:
                yield item
            yield from _found(item, key, depth - 1)
