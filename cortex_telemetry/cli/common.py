"""The options, the error and the output that the commands share."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..lens.errors import StoreError
from ..lens.views.text import padded, paint, width_of
from ..redaction.credentials import printable

if TYPE_CHECKING:
    from ..lens.store import Lens
    from ..usage.prices.table import PriceTable

DEFAULT_STORE = "./lens.db"
# One very long value overflows its own row, and does not widen all the others.
_MOST_PADDING = 120


class CommandError(Exception):
    """Ends the command with this message, which names the cause and the fix."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def add_db_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--db", action="append", metavar="PATH", help=f"the store (default {DEFAULT_STORE}); may be repeated"
    )


def add_json_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_prices_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prices", metavar="FILE", help="your own price file, CSV or JSON")


def db_paths(args: argparse.Namespace) -> list[str]:
    return args.db or [DEFAULT_STORE]


def price_table(args: argparse.Namespace) -> PriceTable:
    """The bundled prices, under those of ``--prices``."""
    from ..usage.prices.table import PriceError, load_prices

    try:
        return load_prices(args.prices)
    except PriceError as error:
        raise CommandError(str(error)) from None


def open_lens(args: argparse.Namespace) -> Lens:
    """The stores of ``--db``, priced by ``--prices`` where the command has that option."""
    from ..lens.store import Lens

    prices = price_table(args) if getattr(args, "prices", None) else None
    lens = Lens(*db_paths(args), prices=prices)
    if prices is None and "prices" in args:
        with suppress(StoreError):  # The command itself says what is wrong, or waits for the store.
            for path in lens.price_files():
                note(f"This leaves out the application's own prices. Add --prices {shlex.quote(path)}")
    return lens


def use_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def note(message: str) -> None:
    """Print one line to stderr, where it cannot spoil JSON or CSV."""
    print(printable(message), file=sys.stderr)


def print_json(value: object) -> None:
    """Indented on a terminal, and one line in a pipe. Only ASCII, so no terminal acts on it."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None).replace("\x7f", "\\u007f"))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()) -> None:
    """Print aligned columns of plain text. ``right`` names those that hold figures."""
    table = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(width_of, column)), _MOST_PADDING) for column in zip(*table)]
    to_the_right = [title in right for title in header]
    titles, *lines = ["  ".join(map(padded, row, widths, to_the_right)).rstrip() for row in table]
    print("\n".join([paint(titles, "bold", use_colour()), *lines]))


class Progress:
    """A line on stderr that follows long work. It shows only on a terminal, and goes when all is done."""

    _QUIET_SECONDS = 0.25

    def __init__(self, label: str) -> None:
        self._label = label
        self._next_draw = time.monotonic() + self._QUIET_SECONDS
        self._drawn = False

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()

    def update(self, done: int, total: int) -> None:
        if done >= total:
            self._clear()
        elif time.monotonic() >= self._next_draw and sys.stderr.isatty():
            print(f"\r{self._label}: {done:,} of {total:,}\x1b[K", end="", file=sys.stderr, flush=True)
            self._next_draw = time.monotonic() + self._QUIET_SECONDS
            self._drawn = True

    def _clear(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = False
