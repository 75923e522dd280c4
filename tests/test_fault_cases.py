"""Known faults of other telemetry libraries, and the tests that show that we do not have them.

A test claims a case by starting its docstring with the case's id. Run one case's tests with
``python -m tests.test_fault_cases B07``.
"""

import ast
import collections
import functools
import re
import sys

import pytest

from tests.support.processes import ROOT

CASES = {
    "B01": "re-entry from a signal handler or finalizer loses nothing",
    "B02": "a reloaded module keeps its metric",
    "B03": "timers cover coroutines and generators",
    "B04": "UTF-8 names are quoted or escaped for the scraper",
    "B05": "an exemplar sits on its bucket, in OpenMetrics only",
    "B06": "series can be removed by some of their labels",
    "B07": "too many series add into one",
    "B08": "a failing collector spoils no other",
    "B09": "NaN spoils no total",
    "B10": "dead workers are compacted",
    "B11": "a damaged snapshot is reported and skipped",
    "B12": "a reused PID overwrites nothing",
    "B13": "a child's spans arrive once",
    "B14": "a generator's span holds only its own children",
    "B15": "thread pools keep requests apart",
    "B16": "a fixed seed does not fix the ids",
    "B17": "the attribute limit spares model, tokens, cost and attribution",
    "B18": "flush and exit keep their deadlines",
    "B19": "drops are counted, with one warning",
    "B20": "a flush before a freeze delivers everything",
    "B21": "one bad value spoils no batch",
    "B22": "throttling is obeyed",
    "B23": "a batch that is too large is split",
    "B24": "endpoint paths follow the specification",
    "B25": "a backend that refuses JSON gets protobuf",
    "B26": "secrets are masked everywhere",
    "B27": "content stays out unless captured",
    "B28": "cached tokens count once",
    "B29": "reasoning tokens count once",
    "B30": "a stream's running totals are not added up",
    "B31": "an abandoned stream ends one incomplete span",
    "B32": "a wrapped stream behaves as before",
    "B33": "a parent's total is not added to its children",
    "B34": "a model is not priced as its relative",
    "B35": "an unknown model is never free",
    "B36": "long context changes the whole call's price",
    "B37": "cache writes are priced by lifetime",
    "B38": "the reply's service tier sets the price",
    "B39": "a call is priced as of its own time",
    "B40": "attribution reaches nested tasks and no other request",
    "B41": "many processes share one new store",
    "B42": "a trace with a missing parent shows whole",
}


@functools.cache
def claims():
    """By case id, the tests that claim it."""
    found = collections.defaultdict(list)
    for path in sorted((ROOT / "tests").rglob("test_*.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
                for case in re.findall(r"\bB\d\d\b", (ast.get_docstring(node) or "").partition(":")[0]):
                    found[case].append(f"{path.relative_to(ROOT)}::{node.name}")
    return found


@pytest.mark.parametrize("case", CASES, ids=[f"{case} {behaviour}" for case, behaviour in CASES.items()])
def test_the_case_has_a_test(case):
    assert claims()[case]


if __name__ == "__main__":
    sys.exit(pytest.main(["-v", *(test for case in sys.argv[1:] or CASES for test in claims()[case])]))
