"""``run -- COMMAND``: become a program whose Python processes configure and instrument themselves."""

from __future__ import annotations

import argparse
import json
import os
import signal
import socket
from pathlib import Path
from typing import Any

from ..config import loading
from ..config.settings import did_you_mean
from ..context.scopes import ATTRIBUTION_FIELDS
from ..integrations.unedited import PLAN_VARIABLE, STARTUP_FOLDER
from ..usage.prices.table import PriceError, load_prices
from .common import CommandError

EXAMPLE = """
cortex-telemetry run -- python agent.py
cortex-telemetry run --context tenant_id=acme --metrics-port 9464 -- gunicorn app:app --workers 4
"""
# As a shell reports a command that it cannot run, and one that it cannot find.
_CANNOT_RUN, _NOT_FOUND = 126, 127


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.add_argument("--config", metavar="FILE", help="a JSON file of settings")
    parser.add_argument(
        "--context",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="default attribution, such as tenant_id=acme or attributes.plan=pro; may be repeated",
    )
    parser.add_argument(
        "--metrics-port",
        metavar="[HOST:]PORT",
        help="serve /metrics, on every interface unless HOST is given",
    )
    parser.add_argument(
        "--replace-prometheus-client", action="store_true", help="have `import prometheus_client` give ours"
    )
    parser.add_argument(
        "--trust-attribution",
        action="append",
        default=[],
        metavar="SERVER",
        help="send attribution to this MCP server; may be repeated. 'all' also bills whom callers name",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise CommandError("Name the program, as in: run -- python agent.py", exit_code=2)
    try:
        prices = loading.load(args.config).prices
        if prices is not None:
            load_prices(prices)
    except (loading.SettingsError, PriceError) as error:
        raise CommandError(str(error), exit_code=2) from None
    package, here = __name__.rsplit(".", 2)[0], Path(os.path.abspath(__file__))
    plan = {
        "package": package,
        "root": str(here.parents[__name__.count(".")]),
        "folder": os.getcwd(),
        "config": args.config,
        "context": _context(args.context),
        "metrics": args.metrics_port and _free_address(args.metrics_port),
        "replace_prometheus_client": args.replace_prometheus_client,
        "trust_attribution": "all" in args.trust_attribution or args.trust_attribution,
    }
    paths = filter(None, [STARTUP_FOLDER, os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), PLAN_VARIABLE: json.dumps(plan)}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        fix = f" Try: run -- python {command[0]}" if command[0].endswith(".py") else ""
        code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        raise CommandError(f"Cannot run {command[0]!r}: {error.strerror}.{fix}", code) from None


def _context(pairs: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not value:
            raise CommandError(f"--context takes KEY=VALUE, such as tenant_id=acme, not {pair!r}.", 2)
        if key in ATTRIBUTION_FIELDS:
            fields[key] = value
        elif key.startswith("attributes."):
            fields.setdefault("attributes", {})[key.partition(".")[2]] = value
        else:
            raise CommandError(
                f"--context knows no field {key!r}.{did_you_mean(key, list(ATTRIBUTION_FIELDS))} "
                f"Use one of {', '.join(ATTRIBUTION_FIELDS)}, or attributes.{key}.",
                exit_code=2,
            )
    return fields


def _free_address(text: str) -> tuple[str, int]:
    """The port is tried now, because the program will not stop for a failure of ours."""
    host, _, port = text.rpartition(":")
    host = host.strip("[]") or "0.0.0.0"
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise CommandError(f"--metrics-port takes a port from 1 to 65535, not {text!r}.", exit_code=2)
    try:
        socket.create_server(
            (host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        raise CommandError(f"Cannot serve metrics on {text}: {error.strerror}. Choose another.") from None
    return host, int(port)
