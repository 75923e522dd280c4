"""Mask the values that a bill is grouped by, so that distinct ones stay distinct and can be found.

A tenant, user or key that is a credential becomes a fingerprint of the whole value. The fingerprint
depends on no setting or machine, so any reader can compute it from the original.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from ..records import UsageEvent, frozen
from . import credentials
from .scrubbing import Scrubber

_TEXT_FIELDS = [
    name
    for name in "provider model requested_model service_tier session_id response_id provider_request_id "
    "endpoint".split()
    if name in UsageEvent._fields
]
_text_fields = attrgetter(*_TEXT_FIELDS)
_MAX_LENGTH = 65_536
_scrubber = Scrubber(credentials.active, _MAX_LENGTH)


def stored_forms(value: str) -> tuple[str, str]:
    """The two spellings under which a store may hold ``value``. A query matches either."""
    return value, credentials.fingerprint(value)


def masked_event(event: UsageEvent) -> UsageEvent:
    """The event as a file or a backend may see it, which is nearly always the same object."""
    global _scrubber
    scrubber = _scrubber
    if scrubber.redactor is not credentials.active:
        scrubber = _scrubber = Scrubber(credentials.active, _MAX_LENGTH)
    for text in {*_text_fields(event)} - scrubber.redactor.plain_ids:
        if (masked := scrubber.identifier(text)) is not text:
            changes: Any = {name: masked for name in _TEXT_FIELDS if getattr(event, name) == text}
            event = event._replace(**changes)
    context = scrubber.attribution(event.context)
    return event if context is event.context else event._replace(context=frozen(context))
