"""Describe this process to the receiver."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from uuid import uuid4

from ...config.resource import resource_of
from ...config.settings import Settings
from ...otlp.schema import LIBRARY
from ...version import __version__

_INSTANCE = "service.instance.id"
_FIRST_PID = os.getpid()


@lru_cache(maxsize=1)
def _instance_id(pid: int) -> str:
    """New after a fork. It outlives a second configure(), so that the process's metric series go on."""
    return str(uuid4())


def of_service(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """``attributes``, with the defaults that every resource must have."""
    return {
        "service.name": f"unknown_service:{os.path.basename(sys.executable or 'python')}",
        "telemetry.sdk.name": LIBRARY,
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": __version__,
        **attributes,
    }


def of_process(settings: Settings) -> dict[str, Any]:
    chosen = resource_of(settings)
    pid = os.getpid()
    if pid != _FIRST_PID and _INSTANCE in chosen:
        # Under one id, a parent's totals and its child's would overwrite each other.
        chosen[_INSTANCE] = f"{chosen[_INSTANCE]}-{pid}"
    return of_service({_INSTANCE: _instance_id(pid), "process.pid": pid, **chosen})
