"""Measure rows beside their peers. A missed floor or goal is reported; only a wrong result fails."""

import argparse
import compileall
import importlib
import os
import pkgutil
import platform
import re
import sys

from benchmarks import harness, rows, table
from tests.support.processes import ROOT, environment

SUITES = {
    "headline": [harness.HEADLINE],
    "main": [harness.HEADLINE, harness.MAIN],
    "wide": [harness.WIDE],
    "all": [harness.HEADLINE, harness.MAIN, harness.WIDE],
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("-k", default="", metavar="PATTERN", help="only rows whose names match")
    parser.add_argument("--effort", type=float, default=1, help="multiply the time spent on each row")
    options = parser.parse_args()

    defaults = environment()
    os.environ.clear()
    os.environ.update(defaults)
    compileall.compile_dir(ROOT / "cortex_telemetry", quiet=1)
    for module in pkgutil.iter_modules(rows.__path__, f"{rows.__name__}."):
        importlib.import_module(module.name)
    chosen = [
        row
        for suite in SUITES[options.suite]
        for row in harness.ROWS.values()
        if row.suite == suite and re.search(options.k, row.name)
    ]
    if not chosen:
        parser.error(f"no row of {options.suite} matches {options.k!r}")

    print(
        f"{platform.python_implementation()} {platform.python_version()}\n\n{table.heading(table.HEADINGS)}"
    )
    results = []
    for row in chosen:
        try:
            results.append(harness.measure(row, options.effort))
            print(table.line(table.cells(results[-1])))
        except harness.SideFailed as side:
            print(table.line([row.name, f"FAILED: {side}"]))
    floors, goals = (sum(result.missed == target for result in results) for target in ("floor", "goal"))
    print(f"\nOf {len(chosen)} rows, {floors} miss their floor, and {goals} more miss their goal.")
    return len(results) < len(chosen)


sys.exit(main())
