"""Describe this process to the receiver."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from uuid import uuid4

from ...redaction import Redactor
from ...scrubbing import Scrubber
from ...settings import Settings
from ...values import Copier
from ...version import __version__
from .schema import LIBRARY

_INSTANCE = "service.instance.id"
_FIRST_PID = os.getpid()


@lru_cache(maxsize=1)
def _instance_id(pid: int) -> str:
    """New after a fork. It outlives a second configure(), so that the process's metric series go on."""
    return str(uuid4())


def scrubber_for(settings: Settings) -> Scrubber:
    """For what does not arrive scrubbed. The limit on a span's values does not apply to it."""
    return Scrubber(Redactor(settings.redact_keys, settings.redact_patterns), Settings().max_value_length)


def of_service(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """``attributes``, with what every resource must have."""
    return {
        "service.name": f"unknown_service:{os.path.basename(sys.executable or 'python')}",
        "telemetry.sdk.name": LIBRARY,
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": __version__,
        **attributes,
    }


def of_process(settings: Settings) -> dict[str, Any]:
    chosen = Copier().copy(settings.resource_attributes)
    if settings.service_name:
        chosen["service.name"] = settings.service_name
    pid = os.getpid()
    if pid != _FIRST_PID and _INSTANCE in chosen:
        # Under one id, a parent's totals and its child's would overwrite each other.
        chosen[_INSTANCE] = f"{chosen[_INSTANCE]}-{pid}"
    own = {_INSTANCE: _instance_id(pid), "host.name": socket.gethostname(), "process.pid": pid}
    scrubbed: dict[str, Any] = scrubber_for(settings).scrub(of_service({**own, **chosen}))
    return scrubbed
