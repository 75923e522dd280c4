"""Write protobuf's wire format, for OTLP and for Prometheus."""

from __future__ import annotations

import struct

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5  # the wire types
_BYTES = [bytes([byte]) for byte in range(256)]
double = struct.Struct("<d").pack


def varint(number: int) -> bytes:
    if 0 <= number < 0x80:
        return _BYTES[number]
    number %= 2**64
    written = b""
    while number >= 0x80:
        written += _BYTES[number & 0x7F | 0x80]
        number >>= 7
    return written + _BYTES[number]


def zigzag(number: int) -> bytes:
    """A sint32 or a sint64."""
    return varint(number << 1 ^ number >> 63)


def sized(content: bytes) -> bytes:
    """A string, a message or a packed list, with its length before it."""
    size = len(content)
    return (_BYTES[size] if size < 0x80 else varint(size)) + content


def tag(number: int, wire_type: int) -> bytes:
    return varint(number << 3 | wire_type)
