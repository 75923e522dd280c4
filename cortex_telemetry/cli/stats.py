"""``stats``: how many, how slow and how often failing, by any fields."""

from __future__ import annotations

import argparse

from ..lens.queries.stats import FIGURES, Figures
from ..lens.wording import duration, key_text
from . import common, selection

EXAMPLE = """
cortex-telemetry stats --by model --since 7d
cortex-telemetry stats --by tool_name --where tenant_id=acme
cortex-telemetry stats --by service.version --name agent_turn
"""
_TITLES = {name: name.removesuffix("_ms").replace("_", " ") for name in FIGURES}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        action="extend",
        nargs="+",
        metavar="FIELDS",
        help="comma-separated: model, tool_name, name (the default), or any attribute or score.NAME",
    )
    parser.add_argument("--name", help="count only the spans of this name")
    common.add_db_option(parser)
    common.add_json_option(parser)
    selection.add_period_options(parser)
    selection.add_field_options(parser)
    selection.add_limit_option(parser, 1000)


def run(args: argparse.Namespace) -> int:
    by, where = ",".join(args.by or ["name"]), selection.chosen_fields(args)
    report = common.open_lens(args).stats(
        by, args.since, args.until, where, args.tz, args.name, args.limit or None
    )
    if args.json:
        common.print_json(report.to_dict())
        return 0
    shown = [name for name in FIGURES if any(row.figures.get(name) is not None for row in report.rows)]
    lines = []
    for key, figures, previous in report.rows:
        lines.append([*map(key_text, key or ["all"]), *_cells(figures, shown)])
        if previous:
            lines.append(["  before", *[""] * (len(key) - 1), *_cells(previous, shown)])
    titles = [_TITLES[name] for name in shown]
    if lines:
        common.print_table([*(report.by or [""]), *titles], lines, titles)
    else:
        print("No span matches.")
    if report.groups > len(report.rows):
        print(f"\n{report.groups - len(report.rows):,} rarer rows are left out. Raise --limit.")
    print("", report.describe(), *report.notes, sep="\n")
    return 0


def _cells(figures: Figures, names: list[str]) -> list[str]:
    def cell(name: str, value: float | None) -> str:
        return "" if value is None else duration(round(value * 1e6)) if name.endswith("_ms") else f"{value:,}"

    return [cell(name, figures.get(name)) for name in names]
