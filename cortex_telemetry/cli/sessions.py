"""``sessions``: list conversations."""

from __future__ import annotations

import argparse
from datetime import tzinfo

from ..lens import times
from ..lens.queries.sessions import SessionSummary
from . import common, listing

EXAMPLE = """
cortex-telemetry sessions --tenant-id acme --since 7d
cortex-telemetry sessions --where "score.helpful<0.5"
cortex-telemetry trace --session-id s-101
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listing.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    lens, tz = common.open_lens(args), times.zone(args.tz)
    found = lens.sessions(listing.rows_to_fetch(args), args.after, **listing.filters(args))
    header = [
        "session",
        f"last turn ({args.tz})",
        "tenant",
        "user",
        "turns",
        "errors",
        "tokens in/out",
        "cost",
    ]
    listing.show(args, lens, "session", found, header, lambda summary: _cells(summary, tz))
    return 0


def _cells(summary: SessionSummary, tz: tzinfo | None) -> list[str]:
    return [
        summary.session_id,
        f"{times.from_ns(summary.last_ns, tz):%Y-%m-%d %H:%M:%S}",
        listing.who(summary.attribution, "tenant_id"),
        listing.who(summary.attribution, "user_id"),
        f"{summary.turns:,}",
        f"{summary.error_count:,}",
        *listing.spend_cells(summary.spend),
    ]
