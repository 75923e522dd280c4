import importlib
import pkgutil

from benchmarks.harness import ROWS


def load():
    """Every row, by name."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return ROWS
