"""Bill work whose usage comes with a later request: batches, background responses, runs and videos.

Each result has an event id that is derived from its own, so it is one row however often it is fetched.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ... import health
from ...calls.call import Witness
from ...calls.framing import JsonLines, ServerSentEvents, decoder_for, parsed
from ...calls.layers import WIRE
from ...calls.watches import Tap
from ...context.attribution import resolve
from ...context.scopes import merge
from ...context.stacks import capture
from ...usage.reading.bodies import Reading
from ...usage.reading.fields import text
from ...usage.reading.hosts import host_of
from ...usage.reading.replies import read_batch_job, read_response, with_headers
from .witnesses import Fetch, Options

_MAX_ORIGINS = 50_000
_JOBS = ("thread.run", "video")


class _Origin(NamedTuple):
    """What is known of work from the request that began it."""

    attribution: dict[str, Any] | None = None
    model: str | None = None  # The results of embeddings and images do not name it.


# By the id of a batch, of its output file or of a pending response.
_origins: dict[str, _Origin] = {}


def note_owner(name: object, attribution: dict[str, Any]) -> None:
    if type(name) is str and _id_in(name) not in _origins:
        _remember(name, _Origin(attribution))


def _remember(name: object, origin: _Origin) -> None:
    if len(_origins) >= _MAX_ORIGINS:
        for oldest in list(_origins)[: _MAX_ORIGINS // 2]:
            _origins.pop(oldest, None)
    _origins[_id_in(name)] = origin


def _id_in(name: object) -> str:
    return str(name).rpartition("/")[2]


class ResultFetch(Tap):
    """An exchange that is free itself, and the tap on its reply."""

    def __init__(self, options: Options, host: str, path: str, has_lines: bool) -> None:
        provider, route = host_of(host)
        self._values = {"provider": options.provider or provider, "route": route}
        self._context, self._path, self._has_lines = options.context, path, has_lines
        span, scope, frame = capture()
        self._tops = span, scope, frame.outer if type(frame) is Fetch else frame
        self._decoder: ServerSentEvents | None = JsonLines() if has_lines else None
        self._pieces: list[bytes] = []
        self._is_wanted = True
        self._origin = next(filter(None, map(_origins.get, path.replace(":", "/").split("/"))), _Origin())

    def failed(self, error: BaseException) -> None:
        pass

    def answered(self, status: int, headers: Any) -> Tap | None:
        self._headers = headers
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
            return self._read_line(body)
        listed = body.get("data") or body.get("operations")
        if type(listed) is not list:
            return self._read_job(body, self._origin)
        # A list also shows work from long ago, and that of other tenants.
        for job in listed:
            if type(job) is dict and (origin := _origins.get(_id_in(job.get("id") or job.get("name")))):
                self._read_job(job, origin)

    def _read_line(self, line: dict[str, Any]) -> None:
        reading = read_response(line)
        if not self.chunks:  # The first line tells a batch's output from its input and from other files.
            is_result = (reading.service_tier or "").startswith("batch") or (
                "key" in line and type(line.get("response")) is dict
            )
            self._is_wanted = is_result and "url" not in line
        self.chunks += 1
        if self._is_wanted:
            key = line.get("id") or line.get("custom_id") or line.get("key") or self.chunks
            self._bill_line(reading, self._path.rpartition("/v1")[2], key, self._origin)

    def _read_job(self, body: dict[str, Any], origin: _Origin) -> None:
        if "batch" in self._path.lower():
            return self._read_batch(body, origin)
        if "type" in body:  # an event of a resumed stream
            body = body.get("response") or body.get("interaction") or {}
        # An ordinary response was billed when it was made.
        if body.get("background") or body.get("id") in _origins or body.get("object") in _JOBS:
            self._bill(with_headers(read_response(body), self._headers), {"result_id": ""}, origin)

    def _read_batch(self, batch: dict[str, Any], origin: _Origin) -> None:
        if not text(batch.get("id") or batch.get("name")):
            return
        name = _id_in(batch.get("id") or batch.get("name"))
        model = text(next(_found(batch, "model"), None))
        origin = origin._replace(model=model.removeprefix("models/") if model else origin.model)
        if origin.attribution is None and name not in self._path:  # It has just been created.
            origin = origin._replace(attribution=resolve(self._context, self._tops[1], None))
            _remember(name, origin)
        for file in (*_found(batch, "output_file_id"), *_found(batch, "responsesFile")):
            _remember(file, origin)
        for position, reading in enumerate(read_batch_job(batch), 1):
            self._bill_line(reading, name, position, origin)

    def _bill_line(self, reading: Reading, source: str, key: object, origin: _Origin) -> None:
        values = {"service_tier": "batch", "result_source": source, "result_id": str(key)}
        self._bill(reading, values if reading.model else {**values, "model": origin.model}, origin)

    def _bill(self, reading: Reading, values: dict[str, Any], origin: _Origin) -> None:
        if reading.pending or reading.refused:
            return
        witness = Witness(WIRE, {**self._values, **values}, self._context, self._tops, joins=False)
        if owner := origin.attribution:
            # Whoever fetches may be serving another tenant, so it fills blanks only for work that had none.
            witness.fields = owner if "tenant_id" in owner else merge(witness.fields, owner)
            witness.scope = None
        witness.report(reading)
        witness.close()


def _found(value: Any, key: str, depth: int = 4) -> Iterator[Any]:
    """The values under ``key`` in nested mappings."""
    if type(value) is dict and depth:
        for name, item in value.items():
            if name == key and item:
                yield item
            yield from _found(item, key, depth - 1)
