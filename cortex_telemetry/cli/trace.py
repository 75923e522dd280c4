"""``trace``: show one trace as a waterfall, or one session's turns."""

from __future__ import annotations

import argparse
import os
import shutil
import sys

from ..lens.views import sessions, waterfall
from . import common

EXAMPLE = """
cortex-telemetry trace last
cortex-telemetry trace 4bf92f35 --html trace.html
cortex-telemetry trace --session-id s-101
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="a trace id, the start of one, or last (default)")
    parser.add_argument("--session-id", metavar="ID", help="show that session's turns in order instead")
    common.add_db_option(parser)
    common.add_json_option(parser)
    common.add_prices_option(parser)
    parser.add_argument("--html", metavar="FILE", help="write the waterfall as one self-contained page")


def run(args: argparse.Namespace) -> int:
    lens = common.open_lens(args)
    if args.session_id is not None:
        if args.id or args.html:
            raise common.CommandError("--session-id shows several traces. Leave out the id and --html.", 2)
        session = lens.session(args.session_id)
        if args.json:
            common.print_json(session.to_dict())
        else:
            print(sessions.render(session, common.use_colour()))
        return 0
    trace = lens.trace("last" if args.id is None else args.id)
    if args.html:
        from ..lens.views.page import trace_page

        if os.path.realpath(args.html) in lens.paths:
            raise common.CommandError(f"{args.html} is the store itself. Name another file.", exit_code=2)
        common.write_for_owner(args.html, trace_page(trace).encode())
        common.note(f"Wrote {args.html}")
    if args.json:
        common.print_json(trace.to_dict())
    elif not args.html:
        width = shutil.get_terminal_size((120, 24)).columns
        ascii_only = not (sys.stdout.encoding or "utf").lower().startswith("utf")
        print(waterfall.render(trace, width, common.use_colour(), ascii_only))
    return 0
