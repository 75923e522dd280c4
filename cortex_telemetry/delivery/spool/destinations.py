"""Say where a spool's records are bound, so that only a process with the same destinations adopts them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ...config.resource import resource_of
from ...config.settings import Settings
from ..backend import Backend
from . import folders
from .lines import Header
from .writer import Spool


def by_key(backends: Sequence[Backend]) -> dict[str, Backend]:
    """The backends by the names of their cursors. A key holds no secret, and outlasts a new password."""
    keyed: dict[str, Backend] = {}
    for backend in backends:
        name = re.sub(r"\W", "_", backend.name, flags=re.ASCII)
        destination = folders.digest(type(backend).__qualname__, getattr(backend, "spool_address", ""))
        key = name if name == "lens" else f"{name}-{destination}"  # A folder serves only one store.
        while key in keyed:
            key += "+"
        keyed[key] = backend
    return keyed


def spool_for(settings: Settings, backends: Mapping[str, Backend]) -> Spool:
    kinds: dict[str, list[str]] = {
        key: [kind for kind in ("usage", "score", "span") if kind in backend.kinds]
        for key, backend in backends.items()
        if backend.kinds
    }
    if not kinds:
        return Spool(settings, None, Header({}, {}, None, []))
    marks = []
    if settings.spool_dir is True and "lens" not in settings.backend:
        # All the user's programs share this folder, and one collector may serve several accounts. A file is
        # for a process that has the same credentials, or that runs in the same place with corrected ones.
        with suppress(OSError):
            marks.append(folders.digest(os.getcwd()))
        accounts = [getattr(backend, "spool_account", None) for backend in backends.values() if backend.kinds]
        if any(accounts) or settings.ledger:
            marks.append(folders.digest(accounts))
    return Spool(
        settings, folders.folder_for(settings), Header(kinds, resource_of(settings), settings.prices, marks)
    )
