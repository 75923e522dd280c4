"""``trace``: show one trace as a waterfall."""

from __future__ import annotations

import argparse
import os
import shutil
import sys

from ..lens.views import waterfall
from . import common

EXAMPLE = """
cortex-telemetry trace last
cortex-telemetry trace 4bf92f35 --html trace.html
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "id", nargs="?", default="last", help="a trace id, the start of one, or last (default)"
    )
    common.add_db_option(parser)
    common.add_json_option(parser)
    common.add_prices_option(parser)
    parser.add_argument("--html", metavar="FILE", help="write the waterfall as one self-contained page")


def run(args: argparse.Namespace) -> int:
    lens = common.open_lens(args)
    trace = lens.trace(args.id)
    if args.html:
        from ..lens.web.page import trace_page

        if os.path.realpath(args.html) in lens.paths:
            raise common.CommandError(f"{args.html} is the store itself. Name another file.", exit_code=2)
        page = trace_page(trace)
        with open(args.html, "w", encoding="utf-8") as file:
            file.write(page)
        common.note(f"Wrote {args.html}")
    if args.json:
        common.print_json(trace.to_dict())
    elif not args.html:
        width = shutil.get_terminal_size((120, 24)).columns
        ascii_only = not (sys.stdout.encoding or "utf").lower().startswith("utf")
        print(waterfall.render(trace, width, common.use_colour(), ascii_only))
    return 0
