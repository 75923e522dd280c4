"""The package's structure: its layers, its imports and its public names."""

import ast
import sys

import pytest

import cortex_telemetry as ct
from tests.support.processes import ROOT, run_script

PACKAGE = ROOT / "cortex_telemetry"
# Every other top-level file is in layer 1.
LAYERS = {
    **dict.fromkeys(["config", "context", "lifecycle", "redaction"], 1),
    **dict.fromkeys(["metrics", "tracing", "usage", "delivery"], 2),
    "otlp": 3,
    **dict.fromkeys(["agent", "backends", "lens"], 4),
    "runtime": 5,
    **dict.fromkeys(["integrations", "testing"], 6),
    **dict.fromkeys(["cli", "__init__", "__main__"], 7),
}


def imports(kind):
    """For each import statement of that kind: the importing file's parts, and the statement."""
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, kind):
                yield path.relative_to(PACKAGE).with_suffix("").parts, node


def test_a_module_imports_only_its_own_package_and_earlier_layers():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(LAYERS)
    wrong = []
    for parts, node in imports(ast.ImportFrom):
        for alias in node.names if node.level else ():
            target = [*parts[: -node.level], *filter(None, (node.module or "").split(".")), alias.name][0]
            own, other = LAYERS.get(parts[0], 1), LAYERS.get(target, 1)
            if not (target == parts[0] or other < own or (own == other and own in (1, 7))):
                wrong.append(("/".join(parts), target))
    assert wrong == []


@pytest.mark.skipif(sys.version_info < (3, 10), reason="the list of standard modules came with 3.10")
def test_only_the_standard_library_is_imported():
    names = {alias.name for _, node in imports(ast.Import) for alias in node.names}
    names |= {node.module for _, node in imports(ast.ImportFrom) if not node.level}
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == set()


def test_every_public_name_loads_and_is_in_the_type_stub():
    stub = ast.parse((PACKAGE / "__init__.pyi").read_text())
    typed = {alias.name: node.module for node in stub.body for alias in node.names}
    assert typed == {**ct._MODULES, "testing": None}
    assert all(getattr(ct, name) is not None for name in typed)


def test_importing_starts_nothing(tmp_path):
    script = """
        import os, signal, sys, threading
        def state():
            handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)]
            return threading.active_count(), sorted(os.listdir("/dev/fd")), handlers, sorted(os.listdir())
        before = state()
        import cortex_telemetry as ct
        for name in ct.__all__:
            getattr(ct, name)
        assert state() == before, (before, state())
    """
    run_script(script, cwd=tmp_path)


def test_a_counter_and_a_span_load_no_heavy_module(tmp_path):
    script = """
        import sys
        before = set(sys.modules)
        import cortex_telemetry as ct
        ct.Counter("jobs", "Jobs.").inc()
        with ct.span("job"):
            pass
        print(*set(sys.modules) - before)
    """
    loaded = set(run_script(script, cwd=tmp_path).stdout.split())
    assert not loaded & {"typing", "logging", "dataclasses", "json", "re", "sqlite3", "socket", "decimal"}
