"""Find the command, run it, and turn its failures into a message and an exit code."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile

from ..config.loading import SettingsError
from ..config.settings import did_you_mean
from ..lens.errors import QueryError, StoreError
from ..version import __version__
from .common import CommandError, note

PROGRAM = "cortex-telemetry"
SUMMARIES = {
    "demo": "Run a small offline agent, then show its waterfall, cost and metrics.",
    "traces": "List and filter traces.",
    "trace": "Show one trace as a waterfall, or one session's turns.",
    "sessions": "List conversations.",
    "stats": "Show how many, how slow and how often failing, by model, tool or any field.",
    "cost": "Show spend, by tenant, model, day or any other field.",
    "ui": "Browse the store, on loopback.",
    "export": "Replay the store to an OpenTelemetry collector.",
    "prune": "Delete old traces from the store.",
    "prices": "Show the price table.",
    "doctor": "Check the set-up, and give the fix for each problem.",
    "vendor": "Copy this package into your own source tree.",
    "run": "Run an unedited program, with its traces, metrics and bill.",
}
# As a shell reports a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The result is 0 on success, 1 on failure and 2 for a wrong argument."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _dispatch(_command_first(list(sys.argv[1:] if argv is None else argv)))
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout once more at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (CommandError, QueryError, SettingsError, StoreError, OSError) as error:
        note(f"error: {error}")
        return 2 if isinstance(error, (QueryError, SettingsError)) else getattr(error, "exit_code", 1)
    except ImportError as error:
        note(f"error: This Python lacks a module that the command needs ({error}). Use a full build.")
        return 1


def _command_first(arguments: list[str]) -> list[str]:
    """Options may stand before the command too, as in ``--db web.db cost``."""
    if arguments[:1] == ["help"]:
        return [*arguments[1:], "--help"]
    if arguments and arguments[0].startswith("-"):
        for place, word in enumerate(takewhile("--".__ne__, arguments)):
            if word in SUMMARIES and arguments[place - 1] not in ("--db", "--prices"):
                return [word, *arguments[:place], *arguments[place + 1 :]]
    return arguments


def _dispatch(arguments: list[str]) -> int:
    try:
        if not arguments or arguments[0].startswith("-"):
            parser = _overview()
            parser.parse_args(arguments)
            parser.print_help()
            return 0
        name = arguments[0]
        if name not in SUMMARIES:
            hint = did_you_mean(name, list(SUMMARIES)) or f" The commands are {', '.join(SUMMARIES)}."
            raise CommandError(f"There is no command {name!r}.{hint}", exit_code=2)
        command = import_module(f".{name}", __package__)
        examples = "".join(f"\n  {line.strip()}" for line in command.EXAMPLE.strip().splitlines())
        parser = _parser(f"{PROGRAM} {name}", SUMMARIES[name], f"examples:{examples}")
        command.add_arguments(parser)
        args = parser.parse_args(arguments[1:])
    except SystemExit as stop:  # How argparse ends, after --help or a wrong argument.
        return int(stop.code or 0)
    code: int = command.run(args)
    return code


def _overview() -> argparse.ArgumentParser:
    commands = "".join(f"\n  {name:<10}{summary}" for name, summary in SUMMARIES.items())
    parser = _parser(
        PROGRAM,
        f"Metrics, traces and cost for LLM applications.\n\ncommands:{commands}",
        f"examples:\n  {PROGRAM} demo\n  {PROGRAM} trace last\n  {PROGRAM} cost --help",
    )
    parser.usage = "%(prog)s COMMAND [options]"
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def _parser(program: str, description: str, epilog: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=program,
        description=description,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
