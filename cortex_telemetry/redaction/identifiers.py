"""Mask the values that a bill is grouped by, so that distinct ones stay distinct and can be found.

A tenant, user or key that is a credential becomes a fingerprint of the whole value. The fingerprint
depends on no setting or machine, so any reader can compute it from the original.
"""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import sha256
from operator import attrgetter
from typing import Any

from ..records import UsageEvent, frozen, thawed
from . import credentials
from .scrubbing import Scrubber

_TEXT_FIELDS = (
    "provider",
    "model",
    "requested_model",
    "service_tier",
    "session_id",
    "response_id",
    "provider_request_id",
)
_text_fields = attrgetter(*_TEXT_FIELDS)


def stored_forms(value: str) -> tuple[str, str]:
    """The two spellings under which a store may hold ``value``. A query matches either."""
    return value, fingerprint(value)


def fingerprint(value: str) -> str:
    return f"[masked:{sha256(value.encode('utf-8', 'replace')).hexdigest()[:16]}]"


def masked_id(value: str) -> str:
    """``value``, or its fingerprint if it holds a credential."""
    return value if credentials.active.text(value) == value else fingerprint(value)


def masked_event(event: UsageEvent) -> UsageEvent:
    """The event as a file or a backend may see it. Any thread may call this."""
    context: Mapping[str, Any] = Scrubber(credentials.active, 65_536).scrub(thawed(event.context))
    texts: Any = {name: text and masked_id(text) for name, text in zip(_TEXT_FIELDS, _text_fields(event))}
    return event._replace(context=frozen(context), **texts)
