"""``prune``: delete traces. The ledger's calls are deleted or anonymized only on request."""

from __future__ import annotations

import argparse

from ..delivery.spool.folders import has_files
from ..lens.db.pruning import Pruned
from ..lens.store import Lens
from ..lens.wording import counted
from ..redaction.credentials import printable
from . import common, selection

EXAMPLE = """
cortex-telemetry prune --older-than 30d --dry-run
cortex-telemetry prune --before 2026-01-01 --usage --vacuum
cortex-telemetry prune --user-id u-7 --anonymize
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cutoff = parser.add_mutually_exclusive_group()
    cutoff.add_argument("--before", metavar="WHEN", help="traces that ended before this, such as 2026-01-01")
    cutoff.add_argument("--older-than", dest="before", type=_age, metavar="AGE", help="likewise, such as 30d")
    selection.add_zone_option(parser)
    selection.add_field_options(parser)
    calls = parser.add_mutually_exclusive_group()
    calls.add_argument(
        "--usage", "--ledger", action="store_true", help="delete the matching calls from the bill too"
    )
    calls.add_argument(
        "--anonymize",
        action="store_true",
        help="keep those calls' tokens, tenant and feature, and erase the rest",
    )
    parser.add_argument("--dry-run", action="store_true", help="count, and delete nothing")
    parser.add_argument("--vacuum", action="store_true", help="then give the free space back to the disk")
    common.add_db_option(parser)
    common.add_json_option(parser)


def _age(text: str) -> str:
    """As a date, 3650 is a year that is still to come, and would delete everything."""
    if text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"give a unit, such as {text.strip()}d for days")
    return text


def run(args: argparse.Namespace) -> int:
    where = selection.chosen_fields(args)
    if args.before is None and not where and (args.usage or args.anonymize or not args.vacuum):
        raise common.CommandError(
            "Say what to delete, such as --older-than 30d. Nothing was deleted.", exit_code=2
        )
    stores = [Lens(path) for path in common.db_paths(args)]
    total = Pruned()
    for lens in stores:
        pruned = Pruned()
        if args.before is not None or where:
            with common.Progress("Deleting") as progress:
                pruned = lens.prune(
                    args.before,
                    where=where,
                    usage=args.usage,
                    anonymize=args.anonymize,
                    dry_run=args.dry_run,
                    tz=args.tz,
                    progress=progress.update,
                )
        if (args.usage or args.anonymize) and not args.dry_run and has_files(lens.paths[0]):
            common.note(
                "The spool keeps its copy of a call until every backend has it. None returns to this store."
            )
        if args.vacuum and not args.dry_run:
            lens.vacuum()
        total = total.plus(pruned)
        if not args.json:
            print(f"{printable(lens.paths[0])}: {_describe(pruned, args)}")
    if args.json:
        common.print_json({**total._asdict(), "dry_run": args.dry_run})
    return 0


def _describe(pruned: Pruned, args: argparse.Namespace) -> str:
    calls = counted(pruned.calls, "call")
    ledger = f", and {calls} from the ledger." if args.usage else ". The ledger stays."
    if args.anonymize:
        ledger = f", and {'would anonymize' if args.dry_run else 'anonymized'} {calls}."
    verb = "would delete" if args.dry_run else "deleted"
    return f"{verb} {counted(pruned.traces, 'trace')} with {counted(pruned.spans, 'span')}{ledger}"
