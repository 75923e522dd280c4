"""``ui``: browse the store."""

from __future__ import annotations

import argparse
import sys
import threading
import webbrowser

from ..lens.store import Lens
from ..lens.web.server import LensServer
from .common import CommandError, add_db_option, add_json_option, add_prices_option, open_lens, print_json

EXAMPLE = """
cortex-telemetry ui --open
cortex-telemetry ui --port 9000 --db web.db --db worker.db
"""
DEFAULT_PORT = 4319


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        type=int,
        help=f"the port on 127.0.0.1 (default {DEFAULT_PORT}, or a free one if that is taken)",
    )
    parser.add_argument("--open", action="store_true", help="open the page in your browser")
    add_db_option(parser)
    add_prices_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    lens = open_lens(args)
    lens.dropped()  # Refuses a missing or foreign file now, and not at the first click.
    with _listen(lens, args.port) as server:
        try:
            if args.json:
                print_json({"url": server.url})
            else:
                print(f"Lens is at {server.url} (Ctrl-C stops it)")
            sys.stdout.flush()
            if args.open:
                # A browser in the terminal returns only when it is closed.
                threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
            server.serve_forever()
        except KeyboardInterrupt:
            pass
    return 0


def _listen(lens: Lens, port: int | None) -> LensServer:
    try:
        return LensServer(lens, DEFAULT_PORT if port is None else port)
    except (OSError, OverflowError) as error:
        if port is None:
            return LensServer(lens)
        raise CommandError(
            f"Cannot listen on port {port} ({error}). Name another, or use --port 0."
        ) from None
