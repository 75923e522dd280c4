"""The options, the error and the output that the commands share."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

from ..lens.wording import padded, paint, width_of
from ..redaction.credentials import printable

if TYPE_CHECKING:
    from ..lens.store import Lens
    from ..usage.prices.table import PriceTable

DEFAULT_STORE = "./lens.db"
# One very long value overflows its own row, and does not widen all the others.
_MOST_PADDING = 120
_ROWS_TO_MEASURE = 5000


class CommandError(Exception):
    """Ends the command with this message, which names the cause and the fix."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def add_db_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        action="append",
        metavar="PATH",
        help=f"the store (default {DEFAULT_STORE}), or for the bill postgresql://...; may be repeated",
    )


def add_json_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_prices_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prices", metavar="FILE", help="a price file, CSV or JSON, over the stored prices")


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
    return Lens(*db_paths(args), prices=prices)


def write_for_owner(path: str, content: bytes) -> None:
    """What comes out of the store gets the store's mode, even where the file exists."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if os.path.isfile(path):  # Not a pipe or a terminal, such as /dev/stdout.
            os.chmod(path, 0o600)
        file.write(content)


def use_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def note(message: str) -> None:
    """Print one line to stderr, where it cannot spoil JSON or CSV."""
    print(printable(message), file=sys.stderr)


def print_json(value: object) -> None:
    """Indented on a terminal, and one line in a pipe. Only ASCII, so no terminal acts on it."""
    print(_to_json(value, 2 if sys.stdout.isatty() else None))


def print_json_rows(heading: Mapping[str, object], name: str, rows: Iterable[object]) -> None:
    """As ``print_json`` of ``heading`` with the rows under ``name``, without holding them all."""
    separator = "\n  " if sys.stdout.isatty() else ""
    sys.stdout.write(_to_json({**heading, name: []}).removesuffix("]}"))
    sys.stdout.writelines(f"{', ' if n else ''}{separator}{_to_json(row)}" for n, row in enumerate(rows))
    print("]}")


def _to_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent).replace("\x7f", "\\u007f")


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    right: Collection[str] = (),
    footer: Sequence[str] = (),
) -> None:
    """Print aligned columns of plain text. ``right`` names those that hold figures."""
    footers = [footer] if footer else []
    lines = ([printable(str(cell)) for cell in row] for row in chain([header], rows, footers))
    first = list(islice(lines, _ROWS_TO_MEASURE))
    widths = [min(max(map(width_of, column)), _MOST_PADDING) for column in zip(*first, *footers)]
    to_the_right = [title in right for title in header]
    texts = ("  ".join(map(padded, row, widths, to_the_right)).rstrip() + "\n" for row in chain(first, lines))
    print(paint(next(texts).rstrip(), "bold", use_colour()))
    sys.stdout.writelines(texts)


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
