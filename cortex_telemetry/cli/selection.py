"""The options with which ``traces``, ``cost`` and ``prune`` choose what to work on."""

from __future__ import annotations

import argparse

from ..context.scopes import ATTRIBUTION_FIELDS
from .common import CommandError


def add_period_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", metavar="WHEN", help="such as 24h, 7d, yesterday or 2026-03-01")
    parser.add_argument("--until", metavar="WHEN", help="likewise; a day or a month is included whole")
    add_zone_option(parser)


def add_zone_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tz",
        default="UTC",
        metavar="ZONE",
        help="the time zone of dates: UTC (default), local, Europe/Paris",
    )


def add_field_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        "--attr",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="only where a field or an attribute has this value; may be repeated",
    )
    for field in (*ATTRIBUTION_FIELDS, "session_id", "provider"):
        parser.add_argument(
            f"--{field.replace('_', '-')}",
            dest="where",
            action="append",
            type=f"{field}=".__add__,
            metavar="VALUE",
            help=f"short for --where {field}=VALUE",
        )


def chosen_fields(args: argparse.Namespace) -> dict[str, str]:
    fields: dict[str, str] = {}
    for pair in args.where:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise CommandError(f"--where takes KEY=VALUE, such as tenant_id=acme, not {pair!r}.", exit_code=2)
        if fields.setdefault(key, value) != value:
            raise CommandError(f"{key} is given two values. Run the command once for each.", exit_code=2)
    return fields
