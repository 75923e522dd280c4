"""Write a file in one step, so that no reader and no crash finds half of it."""

from __future__ import annotations

import os
from pathlib import Path


def replace_file(path: Path, content: bytes, drafts: Path | None = None) -> None:
    """``drafts`` is where to write first, if not beside ``path``. It must be on the same file system."""
    # Not mkstemp: other users could not read its file.
    draft = (drafts or path.parent) / f"{path.name}.{os.urandom(6).hex()}.tmp"
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
