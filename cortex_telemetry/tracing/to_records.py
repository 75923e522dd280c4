"""Turn finished spans into records, on the worker's thread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..context.scopes import flattened
from ..records import SpanEvent, SpanLink, SpanRecord
from ..redaction.copying import text_of
from ..redaction.scrubbing import Scrubber
from .events import Details
from .span import Span

_LOCAL, _REMOTE = 0x100, 0x300  # OTLP's flags for where the parent is
_record = tuple.__new__


def to_records(spans: Sequence[Span], scrubber: Scrubber, defaults: Mapping[str, Any]) -> list[SpanRecord]:
    """``defaults`` is the attribution that every span has unless its scope says otherwise."""
    base = flattened(scrubber.attribution(defaults))
    attributes = []
    attribution, labels = None, base
    for span in spans:
        if span.attribution is not attribution:  # Neighbours mostly share theirs.
            attribution = span.attribution
            labels = base if attribution is None else {**base, **flattened(scrubber.attribution(attribution))}
        attributes.append({**labels, **span.attributes} if labels else span.attributes.copy())
    attributes, secrets = scrubber.scrub_all(attributes)
    names = scrubber.names([span.name for span in spans])
    scrubbed = _Details(spans, scrubber, secrets)
    records = []
    trace_number, trace_id = 0, ""
    for span, name, own in zip(spans, names, attributes):
        if span.trace_number is not trace_number:
            trace_number = span.trace_number
            trace_id = trace_number.to_bytes(16, "big").hex()
        start, end = span.start_ns, span.end_ns
        parent, trace, details = span.parent_number, span.trace, span.details
        message, events, links = _NO_DETAILS if details is None else scrubbed.of(trace_number, details)
        members = (
            name,
            trace_id,
            span.span_number.to_bytes(8, "big").hex(),
            parent.to_bytes(8, "big").hex() if parent else None,
            start,
            end if end > start else start,  # The clock can be set back.
            own,
            span.kind,
            details.status if details else "unset",
            message,
            events,
            links,
            trace.state,
            trace.flags | (_REMOTE if parent and parent == trace.remote_parent else _LOCAL),
            details.dropped_attributes if details else 0,
            details.dropped_events if details else 0,
            details.dropped_links if details else 0,
        )
        records.append(_record(SpanRecord, members))
    return records


_Scrubbed = tuple[str, tuple[SpanEvent, ...], tuple[SpanLink, ...]]
_NO_DETAILS: _Scrubbed = "", (), ()


class _Details:
    """A batch's status messages, events and links.

    Error text may quote a credential of any shape, so it is searched for those that its own trace
    named, in this batch or on a span that is still open, and for the latest ones from other traces.
    """

    def __init__(self, spans: Sequence[Span], scrubber: Scrubber, secrets: dict[int, list[str]]) -> None:
        self._scrubber = scrubber
        self._by_trace: dict[int, set[str]] = {}
        values: list[Any] = []
        event_names = []
        enclosing = {}
        for span in spans:
            if (details := span.details) is None:
                continue
            values.append(details.message)
            for event in details.events:
                event_names.append(event[0])
                values.append(event[2])
            for link in details.links:
                if link[2]:
                    values.append(link[2])
            for attributes in details.enclosing:
                if attributes and attributes is not span.attributes:
                    enclosing[id(attributes)] = span.trace_number, attributes
        for position, found in secrets.items() if values else ():
            self._by_trace.setdefault(spans[position].trace_number, set()).update(found)
        for trace_number, attributes in enclosing.values():
            # A copy, because the application may still be adding to them.
            if found := scrubber.credentials_in(attributes.copy()):
                self._by_trace.setdefault(trace_number, set()).update(found)
        self._all_clean = not values or scrubber.is_clean(values, scrubber.redactor.remembered)
        self._next_event_name = iter(scrubber.names(event_names)).__next__

    def of(self, trace_number: int, details: Details) -> _Scrubbed:
        """Call this for each span with details, in the batch's order."""
        message, events, links = details.message, details.events, details.links
        if message == "" and not events and not links:  # It has only a status or large values.
            return _NO_DETAILS
        if not self._all_clean or trace_number in self._by_trace:
            secrets = [*self._by_trace.get(trace_number, ()), *self._scrubber.redactor.remembered]
            values = [{"": message}, *(event[2] for event in events), *(link[2] for link in links)]
            if not self._scrubber.is_clean(values, secrets):
                first, *rest = self._scrubber.scrub(values, secrets)
                message = first[""]
                events = [(*event[:2], fit, event[3]) for event, fit in zip(events, rest)]
                links = [(*link[:2], fit, *link[3:]) for link, fit in zip(links, rest[len(events) :])]
        event_records, link_records = [], []
        for _, at_ns, attributes, dropped in events:
            event_records.append(_record(SpanEvent, (self._next_event_name(), at_ns, attributes, dropped)))
        for trace, span, attributes, state, flags, dropped in links:
            trace_id, span_id = trace.to_bytes(16, "big").hex(), span.to_bytes(8, "big").hex()
            link_records.append(_record(SpanLink, (trace_id, span_id, attributes, state, flags, dropped)))
        return (
            message if type(message) is str else text_of(message),
            tuple(event_records),
            tuple(link_records),
        )
