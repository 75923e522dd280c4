"""The options with which the commands choose their traces and calls."""

from __future__ import annotations

import argparse

from ..context.scopes import ATTRIBUTION_FIELDS
from ..lens.db.conditions import Filter, parse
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
        help="a field, an attribute or score.NAME, with =, !=, <, <=, > or >=; may be repeated",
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


def add_limit_option(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument(
        "-n", "--limit", type=int, default=default, help=f"how many to show (default {default}); 0 for all"
    )


def chosen_fields(args: argparse.Namespace) -> list[Filter]:
    chosen = list(map(parse, args.where))
    equal: dict[str, str | None] = {}
    for field, operator, value in chosen:
        if operator == "=" and equal.setdefault(field, value) != value:
            raise CommandError(f"{field} is given two values. Run the command once for each.", exit_code=2)
    return chosen
