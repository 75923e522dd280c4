"""Estimates of a span's memory, for the queue's limit in bytes."""

SPAN_BYTES = 400
ATTRIBUTE_BYTES = 120
# A value of these types, or text no longer than SHORT, fits ATTRIBUTE_BYTES. Any other is measured.
SCALARS = frozenset((int, float, bool, type(None)))
SHORT = 128
