"""Turn finished spans into records, on the worker's thread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..records import SpanEvent, SpanLink, SpanRecord
from ..scrubbing import Scrubber
from ..values import text_of
from .span import Details, Span

_KNOWS_REMOTENESS = 0x100
_REMOTE = 0x200
_record = tuple.__new__


def to_records(spans: Sequence[Span], scrubber: Scrubber, defaults: Mapping[str, Any]) -> list[SpanRecord]:
    """``defaults`` is the attribution that every span has unless its scope says otherwise."""
    known = scrubber.redactor.remembered
    records = _convert(spans, scrubber, defaults)
    # A child ends before its parent, so its error may quote a credential that only the parent names.
    return records if scrubber.redactor.remembered is known else _convert(spans, scrubber, defaults)


def _convert(spans: Sequence[Span], scrubber: Scrubber, defaults: Mapping[str, Any]) -> list[SpanRecord]:
    base = _labels(defaults)
    attributes = [
        {**base, **span.attributes}
        if span.attribution is None
        else {**base, **_labels(span.attribution), **span.attributes}
        for span in spans
    ]
    if not scrubber.is_clean(attributes):
        attributes = [each if scrubber.is_clean([each]) else scrubber.scrub(each) for each in attributes]
    names = scrubber.names([span.name for span in spans])

    detailed = [span.details for span in spans if span.details is not None]
    notes: list[Any] = [each.message for each in detailed]
    notes += [event[2] for each in detailed for event in each.events]
    notes += [link[1] for each in detailed for link in each.links]
    notes_are_clean = scrubber.is_clean(notes, remembered=True)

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
                trace.flags | _KNOWS_REMOTENESS,
                0,
                0,
                0,
            ),
        )
        if span.details is not None:
            record = _with_details(record, span.details, scrubber, notes_are_clean)
        records.append(record)
    return records


def _with_details(record: SpanRecord, details: Details, scrubber: Scrubber, clean: bool) -> SpanRecord:
    def fit(value: Any) -> Any:
        return value if clean or scrubber.is_clean([value], remembered=True) else scrubber.scrub(value)

    events: tuple[SpanEvent, ...] = ()
    links: tuple[SpanLink, ...] = ()
    if details.events:
        names = scrubber.names([event[0] for event in details.events])
        events = tuple(
            SpanEvent(name, at, fit(attributes), dropped)
            for name, (_, at, attributes, dropped) in zip(names, details.events)
        )
    if details.links:
        links = tuple(
            SpanLink(target.trace_id, target.span_id, fit(attributes), target.state, target.flags, dropped)
            for target, attributes, dropped in details.links
        )
    message = fit(details.message)
    return _record(
        SpanRecord,
        (
            *record[:8],
            details.status,
            message if type(message) is str else text_of(message),
            events,
            links,
            record.trace_state,
            record.flags | (_REMOTE if details.remote_parent else 0),
            details.dropped_attributes,
            details.dropped_events,
            details.dropped_links,
        ),
    )


def _labels(attribution: Mapping[str, Any]) -> Mapping[str, Any]:
    """Attribution as span attributes: its fields beside its own attributes."""
    if "attributes" not in attribution:
        return attribution
    fields = dict(attribution)
    return {**fields.pop("attributes"), **fields}
