"""Fail when a hot path runs more instructions than it did at the baseline.

Times move by a fifth on a shared machine, and counts of instructions hardly move at all. Each count is
divided by that of a reference loop, so that a baseline holds for other builds of the same Python version.
"""

import json
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import table
from tests.support.processes import ROOT

BASELINE = Path(__file__).with_name("baseline.json")
# Such as cpython-311-x86_64-linux-gnu.
PLATFORM = sysconfig.get_config_var("SOABI")
# Other builds differ by -8% to +12%, so this passes them all and still catches a path that is 30% slower.
TOLERANCE = 0.18
LANES = 2


def _count(names):
    with tempfile.TemporaryDirectory() as folder:
        valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={folder}/%p"]
        command = [*valgrind, f"--log-file={folder}/log", sys.executable, "-m", "benchmarks.counting", folder]
        done = subprocess.run([*command, *names], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return {name: figures for name, *figures in map(json.loads, done.stdout.splitlines())}


def count(rows):
    """By name, a row's instructions for one operation, and the same in thousandths of its reference loop."""
    names = [row.name for row in rows]
    with ThreadPoolExecutor(LANES) as pool:
        lanes = pool.map(_count, filter(None, (names[lane::LANES] for lane in range(LANES))))
        found = {name: figures for lane in lanes for name, figures in lane.items()}
    return {name: found[name] for name in names}


def rewrite(rows, replace):
    """Store today's counts for this Python version. Without ``replace``, other rows keep theirs."""
    baseline = json.loads(BASELINE.read_text())
    counted = {name: float(f"{share:.4g}") for name, (_, share) in count(rows).items()}
    baseline[PLATFORM] = counted if replace else {**baseline.get(PLATFORM, {}), **counted}
    BASELINE.write_text(json.dumps(baseline, indent=2) + "\n")


def check(rows):
    """Print each row's change since the baseline, and return whether none is a regression."""
    baseline = json.loads(BASELINE.read_text()).get(PLATFORM, {})
    if not baseline:
        print(f"Nothing is guarded on {PLATFORM}, which has no baseline. Run `make bench-baseline`.")
        return True
    if unknown := [row.name for row in rows if row.name not in baseline]:
        sys.exit(f"{PLATFORM} has no baseline for {unknown[0]!r}. Run `make bench-baseline`.")
    print(table.heading(["guarded path", "instructions", "since the baseline", ""]))
    verdicts = []
    for name, (instructions, share) in count(rows).items():
        change = share / baseline[name] - 1
        verdicts.append("SLOWER" if change > TOLERANCE else "faster" if change < -TOLERANCE else "")
        print(table.line([name, f"{instructions:,.0f}", f"{change:+.1%}", verdicts[-1]]))
    if any(verdicts):
        print(f"\nA path moved by over {TOLERANCE:.0%}. If that is meant, run `make bench-baseline`.")
    return "SLOWER" not in verdicts
