"""``cost``: the bill, grouped by any fields, or call by call."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence

from ..lens import spreadsheets, times
from ..lens.queries.calls import Call
from ..lens.queries.costs import FIELDS
from ..lens.queries.periods import TIME_FORMATS
from ..lens.queries.report import CostReport
from ..lens.queries.spend import Spend
from ..lens.wording import dollars, key_text
from ..redaction.credentials import printable
from . import common, selection

EXAMPLE = """
cortex-telemetry cost --by tenant_id,model --since 7d
cortex-telemetry cost --by week --where "plan!=free" --xlsx bill.xlsx
cortex-telemetry cost --calls --provider openai --since 2026-03 --until 2026-03 --csv
cortex-telemetry cost --by service.version --db postgresql://billing@db/ledger
"""
# By field of Spend, its title in the table. The optional columns show only if their total is not zero.
_TITLES = {
    "calls": "calls",
    "tokens_in": "tokens in",
    "tokens_cache_read": "cache read",
    "tokens_cache_write": "cache write",
    "tokens_out": "tokens out",
    "tokens_reasoning": "reasoning",
    "cost_usd": "cost",
    "cache_saved_usd": "cache saved",
    "unpriced_calls": "unpriced",
    "incomplete_calls": "incomplete",
}
_OPTIONAL = ("tokens_cache_read", "tokens_cache_write", "tokens_reasoning", "cache_saved_usd")
_MOST_FOOTNOTES = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    grouping = parser.add_mutually_exclusive_group()
    grouping.add_argument(
        "--by",
        action="extend",
        nargs="+",
        metavar="FIELDS",
        help=f"comma-separated, from {', '.join(FIELDS)} and your attributes (default provider,model)",
    )
    grouping.add_argument(
        "--calls", action="store_true", help="one row for each call, with the provider's ids"
    )
    common.add_db_option(parser)
    formats = parser.add_mutually_exclusive_group()
    common.add_json_option(formats)
    formats.add_argument("--csv", action="store_true", help="print CSV, for programs")
    formats.add_argument("--xlsx", metavar="FILE", help="write a workbook, for spreadsheets")
    common.add_prices_option(parser)
    selection.add_period_options(parser)
    selection.add_field_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.xlsx is not None and not args.xlsx.lower().endswith(".xlsx"):  # A slip could overwrite the store.
        raise common.CommandError(f"--xlsx takes a name that ends in .xlsx, not {args.xlsx}.", 2)
    lens = common.open_lens(args)
    chosen = args.since, args.until, selection.chosen_fields(args), args.tz
    report = lens.cost(() if args.calls else ",".join(args.by or ["provider", "model"]), *chosen)
    calls = lens.calls(*chosen)
    cells = Call.table(calls) if args.calls else report.cells()
    notes = report.footnotes()
    if args.since or args.until or set(report.by) & set(TIME_FORMATS):
        notes[0] += f" Dates are in {args.tz} time."
    if args.json:
        name, lines = ("calls", map(Call.to_dict, calls)) if args.calls else ("rows", report.lines())
        common.print_json_rows(report.heading(), name, lines)
    elif args.csv or args.xlsx:
        if args.csv:
            sys.stdout.writelines(spreadsheets.csv_lines(cells))
            notes.insert(
                0, "A spreadsheet may change the ids and accents in a CSV. For one, use --xlsx FILE."
            )
        else:
            common.write_for_owner(args.xlsx, spreadsheets.workbook(cells, notes))
        for footnote in _shortened(notes):
            common.note(footnote)
    else:
        _print_calls(calls, report.total, args.tz) if args.calls else _print_report(report)
        print("", *map(printable, _shortened(notes)), sep="\n")
    return 0


def _print_report(report: CostReport) -> None:
    columns = [field for field in _TITLES if field not in _OPTIONAL or getattr(report.total, field)]
    titles = [_TITLES[field] for field in columns]
    lines = (
        [*map(key_text, key), *_figures(spend, columns)] for key, spend in (report.rows if report.by else ())
    )
    label = ["total", *[""] * len(report.by)][: len(report.by)]
    common.print_table([*report.by, *titles], lines, titles, [*label, *_figures(report.total, columns)])


def _print_calls(calls: Iterator[Call], total: Spend, tz: str) -> None:
    zone = times.zone(tz)
    columns = [field for field in _TITLES if field not in (*_OPTIONAL, "calls")]
    titles = [_TITLES[field] for field in columns]
    lines = (
        [
            f"{event.time.astimezone(zone):%Y-%m-%d %H:%M:%S}",
            key_text(event.context.get("tenant_id")),
            event.model,
            event.provider_request_id or event.response_id or "",
            *_figures(spend, columns),
        ]
        for event, spend, _ in calls
    )
    header = [f"time ({tz})", "tenant_id", "model", "provider's id", *titles]
    common.print_table(header, lines, titles, ["total", "", "", "", *_figures(total, columns)])


def _figures(spend: Spend, columns: Sequence[str]) -> list[str]:
    saved = spend.cache_saved_usd
    amounts = {
        "cost_usd": spend.describe_amount(),
        "cache_saved_usd": f"{'-' if saved < 0 else ''}{dollars(saved.copy_abs())}",
    }
    return [amounts.get(field) or f"{getattr(spend, field):,}" for field in columns]


def _shortened(notes: list[str]) -> list[str]:
    more = len(notes) - _MOST_FOOTNOTES
    return notes if more <= 0 else [*notes[:_MOST_FOOTNOTES], f"--json gives {more:,} more reasons."]
