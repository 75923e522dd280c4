"""Show or search the price table, list the rows that it lacks, or convert a newer one."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

from ..files import replace_file
from ..lens.errors import StoreError
from ..lens.spreadsheets import csv_lines
from ..usage.prices.columns import COLUMNS, LIMITS
from ..usage.prices.names import provider_key, tier_key
from ..usage.prices.rates import EXACT, PRICES, UNKNOWN, Row, count_prices
from ..usage.prices.row_index import RowIndex
from ..usage.prices.table import PriceError, PriceTable
from .common import (
    CommandError,
    add_db_option,
    add_json_option,
    add_prices_option,
    db_paths,
    note,
    open_lens,
    price_table,
    print_json,
    print_table,
)

EXAMPLE = """\
cortex-telemetry prices                       the version, the providers, and the missing rows
cortex-telemetry prices openai gpt-4o         the rows that hold every word
cortex-telemetry prices missing > ours.csv    only the missing rows, as a price file to fill in
cortex-telemetry prices --prices ours.csv     check your own file, and show its rows
cortex-telemetry prices refresh               convert the installed genai-prices into prices.json"""

_DEFAULT_OUTPUT = "prices.json"
_CONVERTED = b'{"version":"genai-prices '
_Found = list[tuple[RowIndex, Row]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="WORD",
        help="parts of a provider's or a model's name, `missing` or `refresh`",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help=f"where `refresh` writes (default {_DEFAULT_OUTPUT})"
    )
    add_db_option(parser)
    add_prices_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.words[:1] == ["refresh"]:
        return _refresh(args)
    if args.output is not None:
        raise CommandError("--output goes with `prices refresh`.", 2)
    table = price_table(args)
    if args.words == ["missing"]:
        missing = _missing(args, table)
        print_json({"prices": list(map(_as_json, missing))}) if args.json else _print_csv(missing)
        return 0
    found = _search(table, [word.lower() for word in args.words])
    missing = []
    if len(args.words) == 2 and not found:
        missing = _rows_to_fill(table, [(args.words[0], args.words[1], None, "no_price")])
    elif not args.words and (args.db or os.path.exists(db_paths(args)[0])):
        try:
            missing = _missing(args, table)
        except StoreError as error:  # The prices are still worth showing.
            note(str(error))
    if args.json:
        rows = [{**_as_json(row), "source": source.version} for source, row in found]
        heading = {"version": table.version, "as_of": table.as_of.isoformat()}
        print_json({**heading, "prices": rows, "missing": list(map(_as_json, missing))})
    elif found and args.words:
        _print_rows(table, found)
    elif args.prices and not args.words:
        _print_rows(table, [(source, row) for source, row in found if source is table.sources[0]])
    elif found:
        _print_providers(table, found)
    if missing and not args.json:
        print(f"\nAdd these rows to your price file, with a price in place of each {UNKNOWN!r}:\n")
        _print_csv(missing)
    if found:
        return 0
    note(f"No price matches {' '.join(args.words)!r}. Try a shorter word, or add one with --prices FILE.")
    return 1


def _missing(args: argparse.Namespace, table: PriceTable) -> list[Row]:
    gaps = [gap for gap in open_lens(args).cost().gaps if gap.kind == "unpriced"]
    return _rows_to_fill(table, [(gap.provider, gap.model, gap.service_tier, gap.reason) for gap in gaps])


def _rows_to_fill(table: PriceTable, gaps: Iterable[tuple[str, str, str | None, str]]) -> list[Row]:
    """A user's row replaces the listed ones, so each model gets all its rows, with the known prices."""
    by_model: dict[tuple[str, str, str], dict[tuple[object, ...], Row]] = {}
    for provider, model, tier, reason in gaps:
        kind, _, name = reason.partition(":")
        if kind == "long_context":  # No price can settle this one.
            continue
        key = (provider, name if kind == "other_model" else model, tier_key(tier))
        rows = by_model.setdefault(key, {})
        blank = dict.fromkeys(("input", "output", "cache_read"), UNKNOWN)
        for row in () if rows else [row for _, row in table.rows_for(*key[:2], key[1], tier)] or [blank]:
            row = {**row, **dict(zip(("provider", "model", "service_tier"), key))}
            row.pop("aliases", None)
            if row.get("cache_write_1h") == UNKNOWN:  # Most models have no such writes.
                del row["cache_write_1h"]
            rows.setdefault(tuple(map(row.get, LIMITS)), row)
        for row in rows.values():
            if kind == "no_rate":
                row.setdefault(name, UNKNOWN)
            elif kind == "unknown_count" and name not in count_prices(row):
                row["per_count"] = f"{row.get('per_count', '')} {name}={UNKNOWN}".lstrip()
    return [row for rows in by_model.values() for row in rows.values()]


def _print_csv(rows: list[Row]) -> None:
    used = {"provider", "model", "input", "output"}.union(*rows)
    columns = [column for column in COLUMNS if column in used]
    sys.stdout.writelines(
        csv_lines([columns, *[[_shown(row.get(name, "")) for name in columns] for row in rows]])
    )


def _search(table: PriceTable, words: list[str]) -> _Found:
    """The rows that hold every word, or else those that would price the last word as a model's name."""
    providers = list(dict.fromkeys(provider for source in table.sources for provider in source.providers()))
    found: _Found = []
    named: _Found = []
    for provider in providers:
        rest = [word for word in words if provider_key(word) != provider]
        if len(rest) == len(words) and any(provider_key(word) in providers for word in words[:-1]):
            continue
        for source in table.sources:
            rows = source.rows_of(provider)
            models = {row["model"] for row in rows if _holds(row, rest)}
            found += [(source, row) for row in rows if row["model"] in models]
        if len(rest) == 1:
            named += [(source, row) for source, row, _ in table.matches(provider, rest[0])]
    return found or named


def _holds(row: Row, words: list[str]) -> bool:
    names = " ".join((row["provider"], row["model"], *row.get("aliases", ()))).lower()
    return all(word in names for word in words)


def _as_json(row: Row) -> Row:
    """Prices become decimal strings, which a price file may hold too."""
    return {column: _shown(value) if column in PRICES else value for column, value in row.items()}


def _shown(value: object) -> str:
    return format(EXACT.normalize(value), "f") if isinstance(value, Decimal) else str(value)


def _print_rows(table: PriceTable, found: _Found) -> None:
    used = {column for _, row in found for column in row}
    columns = ["provider", "model", *[column for column in (*LIMITS, *PRICES, "per_count") if column in used]]
    lines = [[_shown(row.get(column, "")) for column in columns] for _, row in found]
    if len({source for source, _ in found}) > 1:
        columns.append("source")
        lines = [[*line, source.version] for line, (source, _) in zip(lines, found)]
    print_table(columns, lines, right=(*PRICES, "above_input_tokens"))
    _print_version(table, "Dollars per million tokens; each per_ fee is for one request.")


def _print_providers(table: PriceTable, found: _Found) -> None:
    models: dict[str, set[str]] = {}
    for _, row in found:
        models.setdefault(row["provider"], set()).add(row["model"])
    print_table(
        ("provider", "models"), [(name, len(each)) for name, each in models.items()], right=["models"]
    )
    _print_version(table, "To see prices, name a provider or a model: cortex-telemetry prices gpt-4o")


def _print_version(table: PriceTable, hint: str) -> None:
    print()
    print_table(("prices", "as of"), [(table.version, table.as_of)])
    print(f"\n{hint}")


def _refresh(args: argparse.Namespace) -> int:
    from ..usage.prices.conversion import convert_installed
    from ..usage.prices.price_files import parse

    destinations = [*args.words[1:], *filter(None, [args.output])] or [_DEFAULT_OUTPUT]
    if len(destinations) > 1 or args.prices:
        raise CommandError("`prices refresh` takes only the file to write: prices refresh --output FILE", 2)
    path = Path(destinations[0])
    try:
        content = convert_installed().encode()
        source = parse(content, str(path))
        _require_replaceable(path)
        replace_file(path, content)
    except PriceError as error:
        raise CommandError(str(error)) from None
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}. Choose another with --output.") from None
    rows = sum(len(source.rows_of(provider)) for provider in source.providers())
    if args.json:
        print_json({"path": str(path), "version": source.version, "as_of": str(source.as_of), "rows": rows})
    else:
        print_table(("wrote", "prices", "as of", "rows"), [(path, source.version, source.as_of, rows)])
        print("\nUse it with ct.configure(prices=FILE), and in reports with --prices FILE.")
    return 0


def _require_replaceable(path: Path) -> None:
    """Never write over the user's own prices."""
    if path.exists() and not (path.is_file() and path.read_bytes()[: len(_CONVERTED)] in (b"", _CONVERTED)):
        raise CommandError(f"{path} exists, and `refresh` did not write it. Choose another with --output.")
