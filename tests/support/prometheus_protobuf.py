"""Read Prometheus's protobuf format with the real protobuf library."""

import functools
import io

from . import subjects

ACCEPT = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"
# The fields of io.prometheus.client's messages, as number:name:type. A star marks a repeated one.
_MESSAGES = {
    "LabelPair": "1:name:string 2:value:string",
    "Timestamp": "1:seconds:int64 2:nanos:int32",
    "Exemplar": "1:label:LabelPair* 2:value:double 3:timestamp:Timestamp",
    "Gauge": "1:value:double",
    "Counter": "1:value:double 2:exemplar:Exemplar 3:created:Timestamp",
    "Quantile": "1:quantile:double 2:value:double",
    "Summary": "1:count:uint64 2:sum:double 3:quantile:Quantile* 4:created:Timestamp",
    "Bucket": "1:count:uint64 2:bound:double 3:exemplar:Exemplar",
    "Span": "1:offset:sint32 2:length:uint32",
    "Histogram": (
        "1:count:uint64 2:sum:double 3:bucket:Bucket* 5:schema:sint32 6:zero_threshold:double "
        "7:zeroes:uint64 9:negative_span:Span* 10:negative_delta:sint64* 12:positive_span:Span* "
        "13:positive_delta:sint64* 15:created:Timestamp"
    ),
    "Metric": (
        "1:label:LabelPair* 2:gauge:Gauge 3:counter:Counter 4:summary:Summary 6:timestamp_ms:int64 "
        "7:histogram:Histogram"
    ),
    "MetricFamily": "1:name:string 2:help:string 3:type:int32 4:metric:Metric*",
}


@functools.cache
def _family_class():
    file = subjects.package("google.protobuf.descriptor_pb2").FileDescriptorProto(name="metrics.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, title, kind in (each.split(":") for each in fields.split()):
            field = message.field.add(number=int(number), name=title, label=3 if kind[-1] == "*" else 1)
            if kind[0].isupper():
                field.type_name = f".{kind.rstrip('*')}"
            else:
                field.type = getattr(field, f"TYPE_{kind.rstrip('*').upper()}")
    return subjects.package("google.protobuf.message_factory").GetMessages([file])["MetricFamily"]


def families(body):
    parse = subjects.package("google.protobuf.proto").parse_length_prefixed
    stream = io.BytesIO(body)
    return list(iter(lambda: parse(_family_class(), stream), None))


def samples(body):
    """Each value by its name and its labels, as the text format has it. Bounds and quantiles are floats."""
    found = {}
    for family in families(body):
        for metric in family.metric:
            kind = {0: "counter", 1: "gauge", 2: "summary", 4: "histogram"}[family.type]
            assert metric.HasField(kind)
            data = getattr(metric, kind)
            if kind in ("counter", "gauge"):
                lines = [("", {}, data.value)]
            else:
                lines = [("_count", {}, data.count), ("_sum", {}, data.sum)]
                lines += [("_bucket", {"le": each.bound}, each.count) for each in getattr(data, "bucket", ())]
                lines += [
                    ("", {"quantile": each.quantile}, each.value) for each in getattr(data, "quantile", ())
                ]
            for suffix, own, value in lines:
                labels = {**{pair.name: pair.value for pair in metric.label}, **own}
                found[family.name + suffix, frozenset(labels.items())] = value
    return found


def native_counts(spans, deltas):
    """Counts by the bucket's index."""
    counts, index, count, steps = {}, 0, 0, iter(deltas)
    for span in spans:
        index += span.offset
        for _ in range(span.length):
            counts[index] = count = count + next(steps)
            index += 1
    return counts
