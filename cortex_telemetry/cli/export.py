"""Replay a store's spans and usage to a collector, and resume where the last run stopped.

With the address of a PostgreSQL database, load the bill into it.
"""

from __future__ import annotations

import argparse
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from ..backends.otlp import resource
from ..backends.otlp.client import Client
from ..backends.otlp.endpoints import endpoints
from ..config import loading
from ..config.settings import CHECKS, Settings
from ..delivery.backend import Rejected, RetryLater, TooLarge
from ..delivery.outbox import Kind, Outbox
from ..delivery.spool.folders import private_folder
from ..lens.db import postgres
from ..lens.store import Lens
from ..lens.wording import counted
from .common import CommandError, Progress, add_db_option, add_json_option, db_paths, note, print_json
from .export_bookmark import Bookmark

EXAMPLE = """cortex-telemetry export --to http://localhost:4318
cortex-telemetry export --db copy.db --to https://otlp.example.com --header x-api-key=KEY --gzip
cortex-telemetry export --to postgresql://billing@db/ledger"""

_Table = Literal["spans", "usage"]
# By table: its OTLP signal, and what one row is called.
_TABLES: dict[_Table, tuple[str, str]] = {"spans": ("traces", "span"), "usage": ("logs", "usage event")}
# The client's advice names settings, and this command has options for them.
_OPTIONS = {"otlpEndpoint": "--to", "otlpHeaders": "--header", "otlpProtocol": "--protocol"}
_BATCH_SIZE = 512
_POLL_SECONDS = 0.05
# A batch is read only when the last is settled, so this queue is never full.
_ROWS = Kind("replayed", sys.maxsize, sys.maxsize, lambda row: 0, lambda rows: rows, "")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("--to", required=True, metavar="URL", help="a collector's OTLP/HTTP address, or postgresql://...")
    add_db_option(parser)
    option("--header", action="append", default=[], metavar="NAME=VALUE", help="may be repeated")
    option("--protocol", choices=("http/json", "http/protobuf"), help="default: JSON, unless it is refused")
    option("--gzip", action="store_true", help="compress the requests")
    option("--config", metavar="FILE", help="a settings file, for certificates, a proxy and the like")
    option("--only", choices=list(_TABLES), help="send just these")
    option("--restart", action="store_true", help="send everything, even what this address has had")
    option(
        "--retry-for", type=float, default=10, metavar="SECONDS", help="patience with outages (default 10)"
    )
    option("--state", type=Path, default=private_folder(), metavar="DIR", help="where to keep the place")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    if postgres.is_address(args.to):
        return _load_ledger(args)
    settings = _settings(args)
    stores = [Lens(path) for path in db_paths(args)]
    tallies = {table: _Tally() for table in _TABLES if args.only in (None, table)}
    problem = None
    with _stop_requests() as signals:
        # Spans go first: many receivers take nothing else.
        for table, tally in tallies.items():
            for store in stores:
                replay = _Replay(store, table, tally, settings, args)
                try:
                    if problem is None:
                        replay.run(lambda: not signals)
                except CommandError as error:
                    problem = str(error)
    if signals and any(tally.remaining for tally in tallies.values()):
        problem = problem or "Interrupted."
    _report(tallies, problem, args)
    if problem:
        raise CommandError(f"{problem} Run the command again to go on.", 128 + signals[0] if signals else 1)
    return 1 if any(tally.rejected for tally in tallies.values()) else 0


def _load_ledger(args: argparse.Namespace) -> int:
    """The database ignores the calls that it has, so this keeps no place and may be run again."""
    if args.only == "spans":
        raise CommandError("A ledger in PostgreSQL holds only usage. Leave out --only.", 2)
    tally = _Tally()
    for store in map(Lens, db_paths(args)):
        with store.billing() as bill:
            total, notes = bill.count(), bill.notes
        with Progress("Loading usage") as progress:
            added, known = store.load_into(args.to, partial(progress.update, total=total))
        tally.sent, tally.sent_before = tally.sent + added, tally.sent_before + known
        for doubt in notes:
            note(doubt)
    if args.json:
        print_json({"complete": True, "usage": vars(tally)})
    else:
        print(f"Loaded {counted(tally.sent, 'call')}; the ledger had {tally.sent_before:,} already.")
    return 0


def _settings(args: argparse.Namespace) -> Settings:
    if not args.retry_for >= 0:
        raise CommandError("--retry-for must be a number of seconds, 0 or more.", 2)
    pairs = [re.split("[=:]", header, maxsplit=1) for header in args.header]
    if any(len(pair) != 2 for pair in pairs):
        raise CommandError("--header must look like NAME=VALUE.", 2)
    endpoint = _checked("--to", "otlp_endpoint", args.to)
    headers = _checked("--header", "otlp_headers", {name.strip(): value for name, value in pairs})
    settings = loading.load(args.config)
    return settings._replace(
        otlp_endpoint=endpoint,
        otlp_headers={**(settings.otlp_headers or {}), **headers},
        otlp_protocol=args.protocol or settings.otlp_protocol,
        otlp_compression="gzip" if args.gzip else settings.otlp_compression,
        otlp_signals=("traces", "logs"),
    )


def _checked(option: str, setting: str, value: object) -> Any:
    try:
        return CHECKS[setting](value)
    except ValueError as error:
        raise CommandError(f"{option} {error}", 2) from None


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the batch in flight is settled and not sent twice."""
    received: list[int] = []

    def receive(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, receive) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Tally:
    def __init__(self) -> None:
        self.sent = self.rejected = self.sent_before = self.remaining = 0


class _StoppingOutbox(Outbox):
    def drop(self, reason: str, count: int, detail: str) -> None:
        """The rows are safe in the store, so stop in front of them."""
        if reason == "unsupported":
            detail = "The collector takes no log records, so usage was not sent. --only spans leaves it out."
        for setting, option in _OPTIONS.items():
            detail = detail.replace(setting, option)
        raise CommandError(detail)


class _Replay:
    """One table of one store. The outbox does the retrying and the splitting."""

    def __init__(
        self, store: Lens, table: _Table, tally: _Tally, settings: Settings, args: argparse.Namespace
    ) -> None:
        endpoint = endpoints(settings)[_TABLES[table][0]]
        self._client = Client(endpoint)
        self._read: Callable[[int, int], Sequence[Any]] = getattr(store, f"read_{table}")
        self._table, self._tally, self._settings = table, tally, settings
        self._patience: float = args.retry_for
        self._give_up_at: float | None = None
        self._bookmark = Bookmark(args.state, store.store_id, endpoint.url)
        self._cursor = 0 if args.restart else self._bookmark.cursor(self._read)
        # Rows that arrive from now on wait for the next run, so that a busy store cannot keep this one going.
        self._due = store.count(table, self._cursor)
        tally.remaining += self._due
        tally.sent_before += max(store.count(table) - self._due, 0) if self._cursor else 0

    def run(self, keep_going: Callable[[], bool]) -> None:
        batch_size = self._settings.max_batch_size or _BATCH_SIZE
        outbox = _StoppingOutbox(_ROWS, "export", self._write, batch_size, lambda: None)
        total = self._due
        with closing(self._client.connection), Progress(f"Sending {self._table}") as progress:
            while (
                keep_going() and self._due and (rows := self._read(self._cursor, min(batch_size, self._due)))
            ):
                for row in rows:
                    outbox.put(row, 0)
                while not outbox.drain(False, keep_going) and keep_going():
                    time.sleep(_POLL_SECONDS)
                progress.update(total - self._due, total)

    def _write(self, rows: Sequence[Any]) -> None:
        rejected = self._send(rows)
        self._bookmark.move_past(rows[-1])
        self._cursor, self._give_up_at = rows[-1].cursor, None
        self._due -= len(rows)
        self._tally.remaining -= len(rows)
        self._tally.sent += len(rows) - rejected
        self._tally.rejected += rejected

    def _send(self, rows: Sequence[Any]) -> int:
        """Returns how many rows the collector refused for what they hold, which no later run would cure."""
        groups = [
            (resource.of_service(stored), [row.record for row in group])
            for stored, group in groupby(rows, lambda row: row.resource)
        ]
        try:
            self._client.send(groups)
        except RetryLater as error:
            self._give_up_at = self._give_up_at or time.monotonic() + self._patience
            raise (error if time.monotonic() < self._give_up_at else Rejected(str(error))) from None
        except TooLarge as error:
            if len(rows) > 1:
                raise
            note(f"Skipped a record of trace {rows[0].record.trace_id} as too large: {error}")
            return 1
        except Rejected as error:
            if error.count is None:
                raise
            note(str(error))
            return min(error.count, len(rows))
        return 0


def _report(tallies: dict[_Table, _Tally], problem: str | None, args: argparse.Namespace) -> None:
    if args.json:
        counts: dict[str, object] = {table: vars(tally) for table, tally in tallies.items()}
        print_json({"complete": problem is None, **counts})
        return
    for table, tally in tallies.items():
        remarks = (
            (tally.rejected, "refused by the collector"),
            (tally.remaining, "still to send"),
            (tally.sent_before, "sent before (--restart sends them again)"),
        )
        parts = [f"{count:,} {remark}" for count, remark in remarks if count]
        print("; ".join([f"Sent {counted(tally.sent, _TABLES[table][1])}", *parts]) + ".")
