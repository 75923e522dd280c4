"""Turn finished spans into records, on the worker's thread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..records import SpanEvent, SpanLink, SpanRecord
from ..scopes import flattened
from ..scrubbing import Scrubber
from ..values import text_of
from .details import Details, LinkTarget
from .span import Span

_LOCAL, _REMOTE = 0x100, 0x300  # OTLP's flags for where the parent is
_record = tuple.__new__


def to_records(spans: Sequence[Span], scrubber: Scrubber, defaults: Mapping[str, Any]) -> list[SpanRecord]:
    """``defaults`` is the attribution that every span has unless its scope says otherwise."""
    base = flattened(defaults)
    attributes = []
    attribution, labels = None, base
    for span in spans:
        if span.attribution is not attribution:  # Neighbours mostly share theirs.
            attribution = span.attribution
            labels = base if attribution is None else {**base, **flattened(attribution)}
        attributes.append({**labels, **span.attributes} if labels else span.attributes.copy())
    attributes, secrets = scrubber.scrub_all(attributes)
    names = scrubber.names([span.name for span in spans])
    notes = _Notes(spans, scrubber, secrets)

    records = []
    for span, name, own in zip(spans, names, attributes):
        start, end, parent, trace = span.start_ns, span.end_ns, span.parent_number, span.trace
        record = _record(
            SpanRecord,
            (
                name,
                span.trace_number.to_bytes(16, "big").hex(),
                span.span_number.to_bytes(8, "big").hex(),
                parent.to_bytes(8, "big").hex() if parent else None,
                start,
                end if end > start else start,  # The clock can be set back.
                own,
                span.kind,
                "unset",
                "",
                (),
                (),
                trace.state,
                trace.flags | (_REMOTE if parent and parent == trace.remote_parent else _LOCAL),
                0,
                0,
                0,
            ),
        )
        if span.details is not None:
            record = notes.added_to(record, span, span.details)
        records.append(record)
    return records


class _Notes:
    """A batch's events, links and status messages.

    Error text may quote a credential of any shape, so it is searched for those that its own trace
    named, in this batch or on a span that is still open, and for the latest ones from other traces.
    """

    def __init__(self, spans: Sequence[Span], scrubber: Scrubber, secrets: dict[int, list[str]]) -> None:
        self._scrubber = scrubber
        detailed = [span.details for span in spans if span.details is not None]
        self._by_trace: dict[int, set[str]] = {}
        for position, found in secrets.items() if detailed else ():
            self._by_trace.setdefault(spans[position].trace_number, set()).update(found)
        enclosing = {
            id(attributes): (span.trace_number, attributes)
            for span in (spans if detailed else ())
            if span.details is not None
            for attributes in span.details.enclosing
            if attributes and attributes is not span.attributes
        }
        for trace_number, attributes in enclosing.values():
            # A copy, because the application may still be adding to them.
            if found := scrubber.credentials_in(attributes.copy()):
                self._by_trace.setdefault(trace_number, set()).update(found)
        notes: list[Any] = [each.message for each in detailed]
        notes += [event[2] for each in detailed for event in each.events]
        notes += [link[1] for each in detailed for link in each.links if link[1]]
        self._all_clean = scrubber.is_clean(notes, scrubber.redactor.remembered)
        event_names = [event[0] for each in detailed for event in each.events]
        self._event_names = iter(scrubber.names(event_names))

    def added_to(self, record: SpanRecord, span: Span, details: Details) -> SpanRecord:
        """Call this for each span with details, in the batch's order."""
        message, events, links = details.message, details.events, details.links
        own_secrets = self._by_trace.get(span.trace_number, ())
        if own_secrets or not self._all_clean:
            secrets = [*own_secrets, *self._scrubber.redactor.remembered]
            notes = [{"": message}, *(event[2] for event in events), *(link[1] for link in links)]
            if not self._scrubber.is_clean(notes, secrets):
                first, *rest = self._scrubber.scrub(notes, secrets)
                message = first[""]
                events = [(*event[:2], fit, event[3]) for event, fit in zip(events, rest)]
                links = [(link[0], fit, link[2]) for link, fit in zip(links, rest[len(events) :])]
        return _record(
            SpanRecord,
            (
                *record[:8],
                details.status,
                message if type(message) is str else text_of(message),
                tuple(map(_event, events, self._event_names)) if events else (),
                tuple(map(_link, links)) if links else (),
                record.trace_state,
                record.flags,
                details.dropped_attributes,
                details.dropped_events,
                details.dropped_links,
            ),
        )


def _event(event: tuple[str, int, dict[str, Any], int], name: str) -> SpanEvent:
    return _record(SpanEvent, (name, event[1], event[2], event[3]))


def _link(link: tuple[LinkTarget, dict[str, Any], int]) -> SpanLink:
    (trace_number, span_number, state, flags), attributes, dropped = link
    trace_id, span_id = trace_number.to_bytes(16, "big").hex(), span_number.to_bytes(8, "big").hex()
    return _record(SpanLink, (trace_id, span_id, attributes, state, flags, dropped))
