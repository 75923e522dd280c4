"""The resource attributes of this process: its host, its service name and the user's own."""

from __future__ import annotations

import platform
from typing import Any

from ..redaction.copying import Copier
from ..redaction.credentials import Redactor
from ..redaction.scrubbing import Scrubber
from .settings import Settings


def scrubber_for(settings: Settings) -> Scrubber:
    """A scrubber for resource attributes and metric labels. The limit on a span's values does not apply."""
    return Scrubber(Redactor(settings.redact_keys, settings.redact_patterns), Settings().max_value_length)


def resource_of(settings: Settings) -> dict[str, Any]:
    resource = {"host.name": platform.node(), **settings.resource_attributes}
    if settings.service_name:
        resource["service.name"] = settings.service_name
    scrubbed: dict[str, Any] = scrubber_for(settings).scrub(Copier().copy(resource))
    return scrubbed
