"""FOLDER is prometheus_client's unpacked source package. Only its tests are used.

A test counts if it uses only public names. At least 85% of those must pass, and each of the others must
belong to a difference that docs/from-prometheus-client.md lists.
"""

import ast
import re
import shutil
import socket
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest

import cortex_telemetry as ct
from tests.peer.differences import DIFFERENCES
from tests.support.processes import ROOT

FLOOR = 0.85
# The peer's modules that its manual does not mention.
PRIVATE_MODULES = ("values", "mmap_dict", "decorator")
# Its private functions and classes that a test module imports, by their modules.
PRIVATE_IMPORTS = {
    "metrics": "_get_use_created",
    "exposition": "_bake_output",
    "bridge.graphite": "_RegularPush",
}


def private_tests(path):
    """The tests that use a private name, or whose set-up or helpers do, as "Class.test" or "test"."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    hidden = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("prometheus_client"):
            for name in (alias.name for alias in node.names):
                if name[0] == "_" or {name, node.module.rpartition(".")[2]} & set(PRIVATE_MODULES):
                    hidden.add(name)

    def is_private(function, helpers):
        for node in ast.walk(function):
            if isinstance(node, ast.Name) and node.id in hidden:
                return True
            if isinstance(node, ast.Attribute):
                if node.attr in helpers:
                    if is_private(helpers[node.attr], {**helpers, node.attr: ast.Pass()}):
                        return True
                elif re.match("_[a-z]", node.attr) and getattr(node.value, "id", "") != "self":
                    return True
            # A patch of a module's internals, as in patch("prometheus_client.exposition.make_server").
            if isinstance(node, ast.Call) and re.match(
                r"\S*(patch|setattr)\('prometheus_client", ast.unparse(node)
            ):
                return True
        return False

    found = set()
    for owner in (tree, *[node for node in tree.body if isinstance(node, ast.ClassDef)]):
        members = {
            node.name: node
            for node in owner.body
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
        }
        around = [members[name] for name in ("setUp", "tearDown") if name in members]
        for name, function in members.items():
            if any(is_private(each, members) for each in (function, *around)):
                found.add(f"{owner.name}.{name}" if owner is not tree else name)
    return found


class Tally:
    def __init__(self):
        self.private = 0
        self.outcomes = {}

    def pytest_collection_modifyitems(self, items):
        private = {path: private_tests(path) for path in {item.path for item in items}}
        public = [
            item
            for item in items
            if ".".join(item.nodeid.partition("[")[0].split("::")[1:]) not in private[item.path]
        ]
        self.private, items[:] = len(items) - len(public), public

    def pytest_collectreport(self, report):
        if report.failed:
            self.outcomes[report.nodeid] = "failed"

    def pytest_runtest_logreport(self, report):
        if self.outcomes.get(report.nodeid, "passed") == "passed":
            self.outcomes[report.nodeid] = report.outcome


def stub_private_imports():
    """Let the test modules load. The tests that use these stubs are left out."""
    for name in PRIVATE_MODULES:
        sys.modules[f"prometheus_client.{name}"] = mock.Mock()
    for module, name in PRIVATE_IMPORTS.items():
        setattr(__import__(f"prometheus_client.{module}", fromlist=["_"]), name, None)


def keep_to_loopback():
    """Some of the tests would listen on every interface, and one would look up the host's name."""
    bind = socket.socket.bind
    socket.socket.bind = lambda self, address: bind(
        self, ("127.0.0.1", address[1]) if address[0] in ("", "0.0.0.0") else address
    )
    socket.gethostname = lambda: "localhost"


def main(source, *options):
    ct.replace_prometheus_client()
    stub_private_imports()
    keep_to_loopback()
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(Path(source, "tests"), Path(folder, "peer_tests"))
        quiet = ["-q", "--tb=no", "-rN", "--disable-warnings", "--benchmark-disable", "--timeout=20"]
        pytest.main([str(copy), f"--rootdir={copy}", *quiet, *options], [tally])
    if not tally.outcomes:
        return f"pytest ran no test in {source}. Its output above says why."
    counts = Counter(tally.outcomes.values())
    share = counts["passed"] / (counts["passed"] + counts["failed"])
    print(f"{dict(counts)}: {share:.1%} pass. {tally.private} more use private names.")
    page = (ROOT / "docs" / "from-prometheus-client.md").read_text(encoding="utf-8")
    unexplained = {test for test, outcome in tally.outcomes.items() if outcome == "failed"}
    for case, pattern in DIFFERENCES.items():
        explained = {test for test in unexplained if re.search(pattern, test) and f"| {case} |" in page}
        unexplained -= explained
        print(f"{len(explained):3} {case}")
    for test in sorted(unexplained):
        print(f"No documented difference explains {test}")
    return share < FLOOR or bool(unexplained)


sys.exit(main(*sys.argv[1:]))
