"""``traces``: list and filter traces."""

from __future__ import annotations

import argparse
import json
from datetime import tzinfo

from ..lens import times
from ..lens.queries.ranking import ORDERS
from ..lens.queries.summaries import TraceSummary
from ..lens.wording import clipped, duration, padded
from . import common, listing

EXAMPLE = """
cortex-telemetry traces --since 24h --status error
cortex-telemetry traces --tenant-id acme --min-duration 2s --order slowest
cortex-telemetry traces --where "score.helpful<0.5" --order cost
cortex-telemetry traces --follow
"""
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listing.add_arguments(parser)
    parser.add_argument("--order", choices=ORDERS, default="newest")
    parser.add_argument(
        "--by-calls", action="store_true", help="the period and --where choose model calls; list their traces"
    )
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing traces as they end")


def run(args: argparse.Namespace) -> int:
    lens = common.open_lens(args)
    chosen = {**listing.filters(args), "by_calls": args.by_calls}
    tz = times.zone(args.tz)
    header = [f"start ({args.tz})" if title == "start" else title for title in _WIDTHS]
    if args.follow:
        if args.after or args.order != "newest":
            raise common.CommandError("--follow prints traces as they end. Leave out --order and --after.", 2)
        summaries = lens.follow(args.limit or None, **chosen)
        common.note(f"Following {', '.join(lens.paths)}. Press Ctrl-C to stop.")
        if not args.json:
            print(_line(header), flush=True)
        for summary in summaries:
            print(json.dumps(summary.to_dict()) if args.json else _line(_cells(summary, tz)), flush=True)

    found = lens.traces(listing.rows_to_fetch(args), args.after, args.order, **chosen)
    listing.show(args, lens, "trace", found, header, lambda summary: _cells(summary, tz))
    return 0


def _cells(summary: TraceSummary, tz: tzinfo | None) -> list[str]:
    return [
        summary.trace_id,
        f"{times.from_ns(summary.start_ns, tz):%Y-%m-%d %H:%M:%S}",
        clipped(summary.name, listing.MAX_TEXT) + (" [gap]" if summary.missing_parent else ""),
        listing.who(summary.attribution, "tenant_id"),
        summary.status,
        duration(summary.end_ns - summary.start_ns),
        f"{summary.span_count:,}",
        *listing.spend_cells(summary.chosen or summary.spend),
    ]


def _line(cells: list[str]) -> str:
    columns = zip(cells, _WIDTHS.items())
    return "  ".join(
        padded(cell, width, title in listing.FIGURES) for cell, (title, width) in columns
    ).rstrip()
