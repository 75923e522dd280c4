"""``cost``: the bill, grouped by any fields."""

from __future__ import annotations

import argparse

from ..lens.queries.costs import FIELDS, TIME_FORMATS
from ..lens.queries.spend import Spend, describe_drops
from ..lens.views.report import CostReport
from ..redaction.credentials import printable
from . import common, selection

EXAMPLE = """
cortex-telemetry cost --by tenant_id,model --since 7d
cortex-telemetry cost --by day --since 2026-03-01 --until 2026-03-31 --csv
cortex-telemetry cost --by feature --db web.db --db worker.db
"""
_FIGURES = ("calls", "tokens in", "tokens out", "cost", "unpriced", "incomplete")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        action="extend",
        nargs="+",
        metavar="FIELDS",
        help=f"comma-separated, from {', '.join(FIELDS)} and your attributes (default provider,model)",
    )
    common.add_db_option(parser)
    formats = parser.add_mutually_exclusive_group()
    common.add_json_option(formats)
    formats.add_argument("--csv", action="store_true", help="print CSV")
    common.add_prices_option(parser)
    selection.add_period_options(parser)
    selection.add_field_options(parser)


def run(args: argparse.Namespace) -> int:
    by = ",".join(args.by or ["provider", "model"])
    report = common.open_lens(args).cost(by, args.since, args.until, selection.chosen_fields(args), args.tz)
    tz = args.tz if args.since or args.until or set(report.by) & set(TIME_FORMATS) else None
    if args.json:
        common.print_json(report.to_dict())
    elif args.csv:
        print(report.to_csv(), end="")
        for footnote in _footnotes(report, tz):
            common.note(footnote)
    else:
        print_report(report, tz)
    return 0


def print_report(report: CostReport, tz: str | None = None) -> None:
    lines = [
        [*("(none)" if value is None else value for value in row.key), *_figures(row.spend)]
        for row in report.rows
    ]
    if report.by:
        lines.append(["total", *[""] * (len(report.by) - 1), *_figures(report.total)])
    common.print_table([*report.by, *_FIGURES], lines or [_figures(report.total)], _FIGURES)
    print("", *_footnotes(report, tz), sep="\n")


def _figures(spend: Spend) -> list[str]:
    calls, tokens_in, tokens_out, _, unpriced, incomplete = (f"{figure:,}" for figure in spend)
    return [calls, tokens_in, tokens_out, spend.describe_amount(), unpriced, incomplete]


def _footnotes(report: CostReport, tz: str | None) -> list[str]:
    dates = f" Dates are in {tz} time." if tz else ""
    notes = [printable(f"US dollars, by price table {report.prices}.{dates}")]
    if report.total.unpriced_calls:
        notes.append("The cost leaves out the unpriced calls. Give their models' prices with --prices FILE.")
    if report.total.incomplete_calls:
        notes.append("An incomplete call counts only the tokens that its provider reported.")
    if report.dropped_calls:
        notes.append(describe_drops({"usage": report.dropped_calls}))
    return notes
