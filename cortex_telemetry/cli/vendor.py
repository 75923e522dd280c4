"""``vendor DIR``: copy the package, or some of its parts, into another source tree."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

from ..config.settings import did_you_mean
from ..redaction.credentials import printable
from ..version import __version__
from .common import CommandError, add_json_option, print_json

EXAMPLE = """
cortex-telemetry vendor src/myapp/_vendor
cortex-telemetry vendor src --only metrics,tracing
"""
FOLDER = "cortex_telemetry"
NOTE = "VENDORED.txt"
# A name stands for a module, or for everything in a folder.
_SHARED = "config context lifecycle redaction"  # beside the top-level modules
_PARTS = {
    "metrics": f"{_SHARED} metrics testing",
    "tracing": (
        f"{_SHARED} runtime tracing delivery backends otlp usage "
        # The half of lens that writes, so that the default backend works.
        "lens/__init__ lens/db lens/errors lens/times"
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help=f"the copy goes to DIR/{FOLDER}")
    parser.add_argument("--only", metavar="PARTS", help="metrics, tracing, or both with a comma")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    parts = None if args.only is None else _chosen_parts(args.only)
    target = Path(args.directory, FOLDER)
    if target.exists() and not (target / NOTE).is_file():
        raise CommandError(
            f"{target} exists and is not a vendored copy. Move it away, or choose another folder."
        )
    package = files(__name__.rsplit(".", 2)[0])
    contents = {
        path: file.read_bytes() for path, file in _walk(package) if parts is None or _is_in(path, parts)
    }
    described = "the whole package" if parts is None else f"only {' and '.join(parts)}"
    contents[PurePosixPath(NOTE)] = (
        f"cortex_telemetry {__version__}, {described}.\n"
        "The vendor command replaces this whole folder, so keep nothing of your own in it.\n"
    ).encode()
    _replace(target, contents)
    if args.json:
        print_json({"path": str(target), "version": __version__, "only": parts, "files": len(contents)})
    else:
        print(printable(f"Copied version {__version__}, {described}, to {target}."))
    return 0


def _chosen_parts(text: str) -> list[str]:
    parts = sorted({part.strip().lower() for part in text.split(",")})
    for part in parts:
        if part not in _PARTS:
            hint = did_you_mean(part, list(_PARTS)) or " The parts are metrics and tracing."
            raise CommandError(f"There is no part {part!r}.{hint}", exit_code=2)
    return parts


def _walk(folder: Any, *above: str) -> Iterator[tuple[PurePosixPath, Any]]:
    """The package's files, whether it lies in a folder or a zip."""
    for entry in folder.iterdir():
        if entry.is_file():
            yield PurePosixPath(*above, entry.name), entry
        elif entry.name != "__pycache__":
            yield from _walk(entry, *above, entry.name)


def _is_in(path: PurePosixPath, parts: list[str]) -> bool:
    if len(path.parts) == 1 and path.stem not in ("runtime", "__main__"):
        return True
    names = {name for part in parts for name in _PARTS[part].split()}
    return not names.isdisjoint(map(str, (path.with_suffix(""), *path.parents)))


def _replace(target: Path, contents: dict[PurePosixPath, bytes]) -> None:
    """Write beside the target first, so that a full disk leaves the old copy whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        for path, content in contents.items():
            file = Path(scratch, "new", path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        if target.exists():
            target.rename(Path(scratch, "old"))
        Path(scratch, "new").rename(target)
