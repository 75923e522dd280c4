"""The figures in docs/performance.md. A table line there that starts with a row's name shows that row."""

import sys

from benchmarks import table
from benchmarks.harness import OURS
from tests.support.processes import ROOT

PAGE = ROOT / "docs" / "performance.md"
VERSION = "{}.{}".format(*sys.version_info)
# The version whose costs the page gives. Each version also has a column for its ratios.
MAIN_VERSION = "3.11"


def _cells(line):
    return [cell.strip() for cell in line.strip("|").split("|")]


def shows(row):
    return f"\n| {row.name} |" in PAGE.read_text(encoding="utf-8")


def _figures(result):
    """By the heading of its column, each cell that this interpreter fills."""
    row, ratio = result.row, table.times(result.ratio)
    figures = {VERSION: f"**{ratio}**" if result.missed == "floor" else ratio}
    if VERSION == MAIN_VERSION:
        figures["Ours"] = table.figure(result.costs[OURS], row.unit)
        figures["Peer"] = table.figure(result.costs.get(result.peer, row.limit), row.unit)
        figures["Floor"], figures["Goal"] = table.target(row.floor), table.target(row.goal)
    return figures


def rewrite(results):
    figures = {result.row.name: _figures(result) for result in results}
    lines, headings = PAGE.read_text(encoding="utf-8").split("\n"), []
    for number, cells in enumerate(map(_cells, lines)):
        if cells[0] == "Path":
            headings = cells
        elif new := figures.get(cells[0]):
            lines[number] = table.line(new.get(heading, old) for heading, old in zip(headings, cells))
    PAGE.write_text("\n".join(lines), encoding="utf-8")
