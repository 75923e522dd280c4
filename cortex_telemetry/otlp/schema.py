"""The OTLP messages: the one description from which both encodings are written.

A field has its protobuf number, its JSON name, its type, and what reads its value from one of our
records: the name of a member, or a function. A value of None is left out, and so is a zero or an empty
one, unless it is a double.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ..records import SpanRecord
from ..version import __version__
from . import conventions

LIBRARY = "cortex_telemetry"

TEXT = "text"
ID = "id"  # hex in our records and in JSON, and bytes in protobuf
BOOL = "bool"
VARINT = "varint"  # an enum or a 32-bit count
INT64 = "int64"
FIXED32 = "fixed32"
FIXED64 = "fixed64"
DOUBLE = "double"
FIXED64S = "fixed64s"
DOUBLES = "doubles"
SINT32 = "sint32"
VARINTS = "varints"  # 64-bit counts
ATTRIBUTES = "attributes"  # a dict of the values that records.py promises


class Field(NamedTuple):
    number: int
    name: str
    type: str | tuple[Field, ...]  # one of the above, or the fields of a message
    read: str | Callable[[Any], Any] = lambda item: item
    repeated: bool = False  # for a message: ``read`` gives a sequence of them


Message = tuple[Field, ...]


def _many(number: int, name: str, message: Message, read: str | Callable[[Any], Sequence[Any]]) -> Field:
    return Field(number, name, message, read, repeated=True)


# An attribute, and the members of its value. These nest to any depth, so each encoding walks them itself.
KEY = Field(1, "key", TEXT)
VALUE = Field(2, "value", ())
SCALARS: dict[type, Field] = {
    str: Field(1, "stringValue", TEXT),
    bool: Field(2, "boolValue", BOOL),
    int: Field(3, "intValue", INT64),
    float: Field(4, "doubleValue", DOUBLE),
}
LIST = Field(5, "arrayValue", ())
MAPPING = Field(6, "kvlistValue", ())
ITEMS = Field(1, "values", ())
# Collectors refuse a whole batch for one empty value. So an attribute that is None is left out,
# and this stands for None in a list, where positions matter.
NULL = "null"

_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_STATUSES = {"ok": 1, "error": 2}
_STATUS = (
    Field(2, "message", TEXT, "status_message"),
    Field(3, "code", VARINT, lambda span: _STATUSES[span.status]),
)
_EVENT = (
    Field(1, "timeUnixNano", FIXED64, "time_ns"),
    Field(2, "name", TEXT, "name"),
    Field(3, "attributes", ATTRIBUTES, "attributes"),
    Field(4, "droppedAttributesCount", VARINT, "dropped_attributes"),
)
_LINK = (
    Field(1, "traceId", ID, "trace_id"),
    Field(2, "spanId", ID, "span_id"),
    Field(3, "traceState", TEXT, "trace_state"),
    Field(4, "attributes", ATTRIBUTES, "attributes"),
    Field(5, "droppedAttributesCount", VARINT, "dropped_attributes"),
    Field(6, "flags", FIXED32, "flags"),
)


def _if_it_has_a_status(span: SpanRecord) -> SpanRecord | None:
    return None if span.status == "unset" else span


_SPAN = (
    Field(1, "traceId", ID, "trace_id"),
    Field(2, "spanId", ID, "span_id"),
    Field(3, "traceState", TEXT, "trace_state"),
    Field(4, "parentSpanId", ID, "parent_id"),
    Field(5, "name", TEXT, "name"),
    Field(6, "kind", VARINT, lambda span: _KINDS[span.kind]),
    Field(7, "startTimeUnixNano", FIXED64, "start_ns"),
    Field(8, "endTimeUnixNano", FIXED64, "end_ns"),
    Field(9, "attributes", ATTRIBUTES, conventions.span_attributes),
    Field(10, "droppedAttributesCount", VARINT, "dropped_attributes"),
    _many(11, "events", _EVENT, "events"),
    Field(12, "droppedEventsCount", VARINT, "dropped_events"),
    _many(13, "links", _LINK, "links"),
    Field(14, "droppedLinksCount", VARINT, "dropped_links"),
    Field(15, "status", _STATUS, _if_it_has_a_status),
    Field(16, "flags", FIXED32, "flags"),
)


def _nanoseconds(event: Any) -> int:
    return round(float(event.time.timestamp()) * 1e6) * 1000


_BODY = (SCALARS[str]._replace(read=lambda event: f"{event.operation} {event.provider} {event.model}"),)
_USAGE = (
    Field(1, "timeUnixNano", FIXED64, _nanoseconds),
    Field(2, "severityNumber", VARINT, lambda _: 9),
    Field(3, "severityText", TEXT, lambda _: "INFO"),
    Field(5, "body", _BODY),
    Field(6, "attributes", ATTRIBUTES, conventions.usage_attributes),
    Field(9, "traceId", ID, "trace_id"),
    Field(10, "spanId", ID, "span_id"),
    Field(11, "observedTimeUnixNano", FIXED64, _nanoseconds),
    Field(12, "eventName", TEXT, lambda _: conventions.USAGE_EVENT),
)
_SCORE = (
    Field(1, "timeUnixNano", FIXED64, "time_ns"),
    *_USAGE[1:3],
    Field(6, "attributes", ATTRIBUTES, conventions.score_attributes),
    *_USAGE[5:7],
    Field(11, "observedTimeUnixNano", FIXED64, "time_ns"),
    Field(12, "eventName", TEXT, lambda _: conventions.SCORE_EVENT),
)


class Exemplar(NamedTuple):
    value: float
    time_ns: int
    trace_id: str | None
    span_id: str | None
    attributes: dict[str, Any]


class Metric(NamedTuple):
    name: str
    description: str
    unit: str
    type: str  # gauge, sum, histogram, exponentialHistogram or summary
    delta: bool
    monotonic: bool = True  # of a sum


class Point(NamedTuple):
    metric: Metric
    attributes: dict[str, Any]
    start_ns: int
    time_ns: int
    value: float | None  # for a histogram or a summary, the sum
    observations: int = 0
    bounds: tuple[float, ...] = ()
    bucket_counts: Sequence[int] = ()  # each bucket alone; one more than the bounds
    quantiles: Sequence[tuple[float, float]] = ()
    exemplars: Sequence[Exemplar] = ()
    native: Any = None  # a native histogram's NativeBuckets


_EXEMPLAR = (
    Field(2, "timeUnixNano", FIXED64, "time_ns"),
    Field(3, "asDouble", DOUBLE, "value"),
    Field(4, "spanId", ID, "span_id"),
    Field(5, "traceId", ID, "trace_id"),
    Field(7, "filteredAttributes", ATTRIBUTES, "attributes"),
)
_TIMES = (
    Field(2, "startTimeUnixNano", FIXED64, "start_ns"),
    Field(3, "timeUnixNano", FIXED64, "time_ns"),
)
_TOTALS = (
    Field(4, "count", FIXED64, "observations"),
    Field(5, "sum", DOUBLE, "value"),
)
_LABELS = Field(7, "attributes", ATTRIBUTES, "attributes")
_NUMBER_POINT = (
    *_TIMES,
    Field(4, "asDouble", DOUBLE, "value"),
    _many(5, "exemplars", _EXEMPLAR, "exemplars"),
    _LABELS,
)
_HISTOGRAM_POINT = (
    *_TIMES,
    *_TOTALS,
    Field(6, "bucketCounts", FIXED64S, "bucket_counts"),
    Field(7, "explicitBounds", DOUBLES, "bounds"),
    _many(8, "exemplars", _EXEMPLAR, "exemplars"),
    _LABELS._replace(number=9),
)
# The item is counts by Prometheus's index, which is one more than OTLP's.
_BUCKETS = (
    Field(1, "offset", SINT32, lambda counts: min(counts) - 1),
    Field(
        2,
        "bucketCounts",
        VARINTS,
        lambda counts: [counts.get(i, 0) for i in range(min(counts), max(counts) + 1)],
    ),
)
_EXPONENTIAL_POINT = (
    _LABELS._replace(number=1),
    *_TIMES,
    *_TOTALS,
    Field(6, "scale", SINT32, lambda point: point.native.schema),
    Field(7, "zeroCount", FIXED64, lambda point: point.native.zeroes),
    Field(8, "positive", _BUCKETS, lambda point: point.native.positive),
    Field(9, "negative", _BUCKETS, lambda point: point.native.negative),
    _many(11, "exemplars", _EXEMPLAR, "exemplars"),
)
_QUANTILE = (Field(1, "quantile", DOUBLE, itemgetter(0)), Field(2, "value", DOUBLE, itemgetter(1)))
_SUMMARY_POINT = (*_TIMES, *_TOTALS, _many(6, "quantileValues", _QUANTILE, "quantiles"), _LABELS)

# From here on, an item is the list of one metric's points.
_TEMPORALITY = Field(2, "aggregationTemporality", VARINT, lambda points: 1 if points[0].metric.delta else 2)


def _data(number: int, name: str, point: Message, *others: Field) -> Field:
    data = (Field(1, "dataPoints", point, repeated=True), *others)
    return Field(number, name, data, lambda points: points if points[0].metric.type == name else None)


_METRIC = (
    Field(1, "name", TEXT, lambda points: points[0].metric.name),
    Field(2, "description", TEXT, lambda points: points[0].metric.description),
    Field(3, "unit", TEXT, lambda points: points[0].metric.unit),
    _data(5, "gauge", _NUMBER_POINT),
    _data(
        7,
        "sum",
        _NUMBER_POINT,
        _TEMPORALITY,
        Field(3, "isMonotonic", BOOL, lambda points: points[0].metric.monotonic),
    ),
    _data(9, "histogram", _HISTOGRAM_POINT, _TEMPORALITY),
    _data(10, "exponentialHistogram", _EXPONENTIAL_POINT, _TEMPORALITY),
    _data(11, "summary", _SUMMARY_POINT),
)

# The attributes of a resource, and the records that it made.
Group = tuple[Mapping[str, Any], Sequence[Any]]
_SCOPE = (Field(1, "name", TEXT, lambda _: LIBRARY), Field(2, "version", TEXT, lambda _: __version__))


def _request(title: str, name: str, record: Message) -> Message:
    scoped = (Field(1, "scope", _SCOPE), _many(2, name, record, itemgetter(1)))
    group = (
        Field(1, "resource", (Field(1, "attributes", ATTRIBUTES, itemgetter(0)),)),
        _many(2, f"scope{title}", scoped, lambda group: [group]),
    )
    return (Field(1, f"resource{title}", group, repeated=True),)


# By signal, the request. Its item is a list of Groups.
REQUESTS = {
    "traces": _request("Spans", "spans", _SPAN),
    "metrics": _request("Metrics", "metrics", _METRIC),
    "logs": _request("Logs", "logRecords", _USAGE),
}
SCORES_REQUEST = _request("Logs", "logRecords", _SCORE)

# The replies, which are only read.
PARTIAL_SUCCESS = Field(1, "partialSuccess", ())
REJECTED = {
    "traces": Field(1, "rejectedSpans", INT64),
    "metrics": Field(1, "rejectedDataPoints", INT64),
    "logs": Field(1, "rejectedLogRecords", INT64),
}
WARNING = Field(2, "errorMessage", TEXT)
ERROR = Field(2, "message", TEXT)
