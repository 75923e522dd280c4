"""Fuzz targets: one module for each parser of outside input."""

from pathlib import Path


def targets():
    return sorted(path.stem for path in Path(__file__).parent.glob("[!_]*.py"))
