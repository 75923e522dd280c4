"""The filters, the paging and the output that ``traces`` and ``sessions`` share."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from ..lens.queries import scores
from ..lens.queries.ranking import STATUSES
from ..lens.queries.spend import Spend, by_kind, describe_drops
from ..lens.queries.tree import Attribution
from ..lens.store import Lens
from ..lens.wording import clipped
from ..redaction.credentials import printable
from . import common, selection

FIGURES = ("duration", "spans", "turns", "errors", "tokens in/out")
MAX_TEXT = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_db_option(parser)
    common.add_json_option(parser)
    common.add_prices_option(parser)
    selection.add_period_options(parser)
    parser.add_argument("--status", type=str.lower, choices=STATUSES, help="error means that any span failed")
    parser.add_argument("--name", metavar="TEXT", help="part of the name of any span")
    parser.add_argument("--min-duration", metavar="TIME", help="such as 250ms or 2s")
    parser.add_argument("--max-duration", metavar="TIME")
    parser.add_argument("--model", help="a model that was asked for, or that answered")
    parser.add_argument("--search", metavar="TEXT", help="part of any name, attribute or event")
    selection.add_field_options(parser)
    selection.add_limit_option(parser, 50)
    parser.add_argument("--after", metavar="CURSOR", help="continue from the page before")


def filters(args: argparse.Namespace) -> dict[str, Any]:
    names = ("since", "until", "tz", "status", "name", "min_duration", "max_duration", "model", "search")
    return {"where": selection.chosen_fields(args), **{name: getattr(args, name) for name in names}}


def rows_to_fetch(args: argparse.Namespace) -> int | None:
    """One more than is shown tells whether another page follows."""
    return int(args.limit + 1) if args.limit > 0 else args.limit or None


def show(
    args: argparse.Namespace,
    lens: Lens,
    noun: str,
    found: Sequence[Any],
    header: list[str],
    cells_of: Callable[[Any], list[str]],
) -> None:
    shown = found[: args.limit or None]
    following = shown[-1].cursor if len(found) > len(shown) else None
    dropped = by_kind(lens.dropped(args.since, args.until, args.tz))
    prices = lens.price_version()
    if args.json:
        listed = [summary.to_dict() for summary in shown]
        common.print_json({"prices": prices, f"{noun}s": listed, "next": following, "dropped": dropped})
        return
    if shown:
        scored = ["scores"] if any(summary.scores for summary in shown) else []
        common.print_table(
            header + scored, [[*cells_of(each), _scores(each.scores)] for each in shown], FIGURES
        )
        if any(summary.spend.calls for summary in shown):
            print(f"\nUS dollars, by price table {printable(prices)}.")
    else:
        print(f"No {noun} matches.")
    if following:
        print(f"\nMore {noun}s match. Raise --limit, or add --after {printable(shlex.quote(following))}")
    if dropped:
        print(f"\n{describe_drops(dropped)}")


def who(attribution: Attribution, field: str) -> str:
    return clipped(", ".join(attribution.get(field, ())), MAX_TEXT)


def spend_cells(spend: Spend) -> list[str]:
    return [f"{spend.tokens_in:,}/{spend.tokens_out:,}", spend.describe_cost()] if spend.calls else ["", ""]


def _scores(values: dict[str, scores.Value]) -> str:
    return clipped(" ".join(f"{name}={scores.shown(value)}" for name, value in values.items()), MAX_TEXT)
