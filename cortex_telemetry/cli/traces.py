"""``traces``: list and filter traces."""

from __future__ import annotations

import argparse
import json
from datetime import tzinfo

from ..lens import times
from ..lens.db.rows import as_text
from ..lens.queries.ranking import ORDERS, STATUSES
from ..lens.queries.spend import by_kind, describe_drops
from ..lens.queries.summaries import TraceSummary
from ..lens.wording import clipped, duration, padded
from ..redaction.credentials import printable
from . import common, selection

EXAMPLE = """
cortex-telemetry traces --since 24h --status error
cortex-telemetry traces --tenant-id acme --min-duration 2s --order slowest
cortex-telemetry traces --follow
"""
_FIGURES = ("duration", "spans", "tokens in/out")
# The widths serve --follow, which cannot see its rows in advance.
_WIDTHS = {
    "trace": 32,
    "start": 19,
    "name": 24,
    "tenant": 12,
    "status": 6,
    "duration": 9,
    "spans": 5,
    "tokens in/out": 15,
    "cost": 0,
}
_MAX_TEXT = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_db_option(parser)
    common.add_json_option(parser)
    common.add_prices_option(parser)
    selection.add_period_options(parser)
    parser.add_argument("--status", type=str.lower, choices=STATUSES, help="error means that any span failed")
    parser.add_argument("--name", metavar="TEXT", help="part of the name of any span")
    parser.add_argument("--min-duration", metavar="TIME", help="such as 250ms or 2s")
    parser.add_argument("--max-duration", metavar="TIME")
    parser.add_argument("--model", help="a model that was asked for, or that answered")
    parser.add_argument("--search", metavar="TEXT", help="part of any name, attribute or event")
    selection.add_field_options(parser)
    parser.add_argument("--order", choices=ORDERS, default="newest")
    parser.add_argument(
        "-n", "--limit", type=int, default=50, help="how many to show (default 50); 0 for all"
    )
    parser.add_argument("--after", metavar="CURSOR", help="continue from the page before")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing traces as they end")


def run(args: argparse.Namespace) -> int:
    lens = common.open_lens(args)
    names = ("since", "until", "tz", "status", "name", "min_duration", "max_duration", "model", "search")
    chosen = {"where": selection.chosen_fields(args), **{name: getattr(args, name) for name in names}}
    tz = times.zone(args.tz)
    header = [f"start ({args.tz})" if title == "start" else title for title in _WIDTHS]
    limit = args.limit or None
    if args.follow:
        if args.after or args.order != "newest":
            raise common.CommandError("--follow prints traces as they end. Leave out --order and --after.", 2)
        summaries = lens.follow(limit, **chosen)
        common.note(f"Following {', '.join(lens.paths)}. Press Ctrl-C to stop.")
        if not args.json:
            print(_line(header), flush=True)
        for summary in summaries:
            print(json.dumps(summary.to_dict()) if args.json else _line(_cells(summary, tz)), flush=True)

    # One more than is shown tells whether another page follows.
    found = lens.traces(limit + 1 if limit and limit > 0 else limit, args.after, args.order, **chosen)
    shown = found[:limit]
    following = shown[-1].cursor if len(found) > len(shown) else None
    dropped = by_kind(lens.dropped(args.since, args.until, args.tz))
    if args.json:
        listed = [summary.to_dict() for summary in shown]
        common.print_json(
            {"prices": lens.prices.version, "traces": listed, "next": following, "dropped": dropped}
        )
        return 0
    if shown:
        common.print_table(header, [_cells(summary, tz) for summary in shown], _FIGURES)
        if any(summary.spend.calls for summary in shown):
            print(f"\nUS dollars, by price table {printable(lens.prices.version)}.")
    else:
        print("No trace matches.")
    if following:
        print(f"\nMore traces match. Raise --limit, or add --after {following}")
    if dropped:
        print(f"\n{describe_drops(dropped)}")
    return 0


def _cells(summary: TraceSummary, tz: tzinfo | None) -> list[str]:
    spend = summary.spend
    return [
        summary.trace_id,
        f"{times.from_ns(summary.start_ns, tz):%Y-%m-%d %H:%M:%S}",
        clipped(summary.name, _MAX_TEXT) + (" [gap]" if summary.missing_parent else ""),
        clipped(as_text(summary.attributes.get("tenant_id")) or "", _MAX_TEXT),
        summary.status,
        duration(summary.end_ns - summary.start_ns),
        f"{summary.span_count:,}",
        f"{spend.tokens_in:,}/{spend.tokens_out:,}" if spend.calls else "",
        spend.describe_cost() if spend.calls else "",
    ]


def _line(cells: list[str]) -> str:
    columns = zip(cells, _WIDTHS.items())
    return "  ".join(padded(cell, width, title in _FIGURES) for cell, (title, width) in columns).rstrip()
