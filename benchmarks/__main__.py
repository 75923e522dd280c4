"""Measure rows beside their peers, or guard the hot paths. A missed floor or goal is only reported."""

import argparse
import compileall
import os
import platform
import re
import sys
import tempfile

from benchmarks import guard, harness, page, rows, table
from benchmarks.harness import HEADLINE, MAIN, WIDE
from tests.support.processes import ROOT, environment

# By command, what it does and which rows it takes.
COMMANDS = {
    "headline": ("time the paths that users run most", lambda row: row.suite == HEADLINE),
    "main": ("time those and the other main paths", lambda row: row.suite != WIDE),
    "wide": ("time the rest of the API", lambda row: row.suite == WIDE),
    "guard": ("fail if a hot path runs more instructions than at the baseline", lambda row: row.guard),
    "baseline": ("rewrite the baseline for this Python version", lambda row: row.guard),
    "page": ("time the rows of docs/performance.md, and rewrite its figures", page.shows),
}


def measure(chosen, effort):
    """Print a table, and return the results of the rows that ran without an error."""
    print(f"{platform.python_implementation()} {platform.python_version()}\n")
    print(table.heading(table.HEADINGS))
    results = []
    for row in chosen:
        try:
            results.append(harness.measure(row, effort))
            print(table.line(table.cells(results[-1])))
        except harness.SideFailed as side:
            print(table.line([row.name, f"FAILED: {side}"]))
    floors, goals = (sum(result.missed == target for result in results) for target in ("floor", "goal"))
    print(f"\nOf {len(chosen)} rows, {floors} miss their floor, and {goals} more miss their goal.")
    return results


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    explained = "; ".join(f"{name}: {text}" for name, (text, _) in COMMANDS.items())
    parser.add_argument("command", choices=COMMANDS, help=explained)
    parser.add_argument("-k", default="", metavar="PATTERN", help="only rows whose names match")
    parser.add_argument("--effort", type=float, default=1, help="multiply the time spent on each row")
    options = parser.parse_args()

    # Logfire's plug-in would otherwise load into every side that uses pydantic.
    defaults = environment(TMPDIR=tempfile.tempdir, PYDANTIC_DISABLE_PLUGINS=1)
    os.environ.clear()
    os.environ.update(defaults)
    for folder in "cortex_telemetry", "benchmarks":
        compileall.compile_dir(ROOT / folder, quiet=1)
    _, takes = COMMANDS[options.command]
    chosen = [row for row in rows.load().values() if takes(row) and re.search(options.k, row.name)]
    chosen.sort(key=lambda row: (HEADLINE, MAIN, WIDE).index(row.suite))
    if not chosen:
        parser.error(f"no row of {options.command} matches {options.k!r}")

    if options.command == "guard":
        return not guard.check(chosen)
    if options.command == "baseline":
        return guard.rewrite(chosen, replace=not options.k)
    results = measure(chosen, options.effort)
    if options.command == "page":
        page.rewrite(results)
    return len(results) < len(chosen)


with tempfile.TemporaryDirectory() as tempfile.tempdir:
    sys.exit(main())
