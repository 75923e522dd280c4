"""The ``ledger`` backend: add usage to a PostgreSQL database that many machines share."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ...config.settings import Settings
from ...delivery.backend import Backend, RetryLater
from ...records import UsageEvent
from ..errors import StoreError
from . import appending, erasures, rows
from .pending_drops import QUEUE_TIME_NS
from .postgres import Postgres, destination
from .writers import Writer, own_writer, writer_for

# The connections of parent processes. Closing one in a child would end the parent's session.
_inherited: list[Postgres] = []


class PostgresBackend(Backend):
    """Every failure may pass, a wrong password too, so no call is given up."""

    name = "ledger"
    batch_size = 4096
    kinds = ("usage",)

    def __init__(self, settings: Settings) -> None:
        self._address = str(settings.ledger)
        self.spool_address = destination(self._address)
        self._writer = self._own_writer = own_writer(settings)
        self._ledger: Postgres | None = None
        self.after_fork()

    def after_fork(self) -> None:
        if self._ledger is not None:
            _inherited.append(self._ledger)
        self._ledger = None
        self._introduced: Writer | None = None  # the writer that the database knows
        self._failing = False
        self._drops_noted_ns = time.time_ns()

    def write_as(self, resource: Mapping[str, Any] | None, prices: str | None) -> None:
        """Store the next rows as another process's, which left them in the spool. None ends that."""
        self._writer = self._own_writer if resource is None else writer_for(resource, prices)

    def write_usage(self, events: Sequence[UsageEvent]) -> None:
        calls, tariffs = rows.from_usage(events, self._writer.resource, self._writer.price_table)
        with self._writing() as ledger:
            if self._introduced != self._writer:
                appending.add_writer(ledger, self._writer)
            ledger.add_rows("tariffs", tariffs)
            with erasures.repeated(ledger, calls):
                ledger.add_usage(calls)
        self._introduced = self._writer

    def write_drops(self, drops: Mapping[tuple[str, str], int]) -> None:
        period = (self._drops_noted_ns - QUEUE_TIME_NS, time.time_ns(), os.getpid())
        with self._writing() as ledger:
            ledger.add_rows("drops", [(*period, *key, count) for key, count in drops.items()])

    def tick(self, flushing: bool) -> None:
        if not self._failing:
            self._drops_noted_ns = time.time_ns()

    def close(self) -> None:
        if self._ledger is not None:
            self._ledger.close()

    @contextmanager
    def _writing(self) -> Iterator[Postgres]:
        self._failing = True
        try:
            self._ledger = self._ledger or Postgres(self._address)
            with self._ledger.transaction(writing=True) as ledger:
                yield ledger
        except StoreError as error:
            self._introduced = None
            raise RetryLater(str(error)) from None
        self._failing = False
