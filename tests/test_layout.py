"""The package's structure: its layers, its imports and its public names."""

import ast
import graphlib
import sys

import pytest

import cortex_telemetry as ct
from tests.support.processes import ROOT, run_script

PACKAGE = ROOT / "cortex_telemetry"
LAYERS = {
    **dict.fromkeys(["files", "hooks", "protobuf", "records", "text", "transport", "version"], 0),
    **dict.fromkeys(["config", "context", "health", "lifecycle", "redaction"], 1),
    **dict.fromkeys(["delivery", "metrics", "tracing", "usage"], 2),
    **dict.fromkeys(["calls", "otlp"], 3),
    **dict.fromkeys(["agent", "backends", "lens"], 4),
    "runtime": 5,
    **dict.fromkeys(["integrations", "spending", "testing"], 6),
    **dict.fromkeys(["cli", "__init__", "__main__"], 7),
}
# The registry declares the built-in metrics when they are first needed, and they are made of its parts.
LAZY_BUILT_INS = ("metrics.registry", "metrics.builtin")


def imports(kind):
    """For each import statement of that kind: the importing file's parts, and the statement."""
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, kind):
                yield path.relative_to(PACKAGE).with_suffix("").parts, node


def import_graph(package):
    """By module, the package's modules that it imports: lazily and for type checking too."""
    paths = {
        ".".join(path.relative_to(package).with_suffix("").parts): path for path in package.rglob("*.py")
    }
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            for alias in node.names if isinstance(node, ast.ImportFrom) and node.level else ():
                base = [*name.split(".")[: -node.level], *filter(None, (node.module or "").split("."))]
                candidates = (".".join(each) for each in ([*base, alias.name], base, [*base, "__init__"]))
                graph[name].add(next(filter(paths.__contains__, candidates)))
    return graph


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return sorted(set(error.args[1]))
    return None


def test_no_module_imports_a_later_layer():
    graph = import_graph(PACKAGE)
    layer = {name: LAYERS[name.partition(".")[0]] for name in graph}
    assert [(name, target) for name in graph for target in graph[name] if layer[target] > layer[name]] == []


def test_there_is_no_import_circle():
    graph = import_graph(PACKAGE)
    graph[LAZY_BUILT_INS[0]].remove(LAZY_BUILT_INS[1])
    assert circle_in(graph) is None


@pytest.mark.parametrize("opening", ["def lazy():", "if TYPE_CHECKING:"])
def test_a_circle_is_found_however_it_hides(tmp_path, opening):
    (tmp_path / "inner").mkdir()
    (tmp_path / "first.py").write_text("from .inner import second")
    (tmp_path / "inner" / "second.py").write_text(f"{opening}\n    from ..first import name")
    assert circle_in(import_graph(tmp_path)) == ["first", "inner.second"]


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
