"""Read and write the W3C headers: ``traceparent``, ``tracestate`` and ``baggage``.

Attribution travels as one baggage member, only on request. One that arrives is set aside and never
passed on, so a caller cannot bill a tenant through us.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from .. import health
from ..context.scopes import ATTRIBUTION_FIELDS
from ..context.stacks import SCOPE, SPAN, capture, settle, unsettled
from .remote import SpanContext

Headers = TypeVar("Headers", bound=MutableMapping[str, Any])

HEADER_NAMES = ("traceparent", "tracestate", "baggage")
_NAMES = {spelling: name for name in HEADER_NAMES for spelling in (name, name.encode())}
ATTRIBUTION_KEY = "cortex.attribution"
_MAX_HEADER_LENGTH = 65_536
_MAX_STATE_MEMBERS = 32
_MAX_BAGGAGE_MEMBERS = 64
_MAX_BAGGAGE_BYTES = 8192

# With each hex digit turned into a 0, a good header reads like this. That is twice as fast as a pattern.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_TRACEPARENT = b"00-00000000000000000000000000000000-0000000000000000-00"
# A later version starts alike and may go on, but a comma would mean a second header.
_LATER_VERSION = re.compile(r"(?!ff)[0-9a-f]{2}(.{53})(?:-[^,]*)?").fullmatch
_HEX_DIGITS = {f"{digit:x}": digit for digit in range(16)}
_STATE_MEMBER = re.compile(r"([a-z0-9][a-z0-9_*/@-]{0,255})=[\x20-\x2b\x2d-\x3c\x3e-\x7e]{1,256}")
_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_OCTETS = r"[\x21\x23-\x2b\x2d-\x3a\x3c-\x5b\x5d-\x7e]*"
_BAGGAGE_MEMBER = re.compile(rf"{_TOKEN}={_OCTETS}(?:;{_TOKEN}(?:={_OCTETS})?)*")
_BAGGAGE_SAFE = "!#$&'()*/:<=>?@[]^`{|}"
# Names seen before that are no other spelling of ours. Headers with only these need no search.
_plain_names: set[str] = set()
_MAX_PLAIN_NAMES = 1000
_MAX_PLAIN_NAME_LENGTH = 64
_current_span = SPAN.get
_carries_parent = _carries_baggage = True


def use_propagators(names: tuple[str, ...]) -> None:
    global _carries_parent, _carries_baggage
    _carries_parent, _carries_baggage = "tracecontext" in names, "baggage" in names


def inject(
    headers: Headers, baggage: Mapping[str, object] | None = None, attribution: bool = False
) -> Headers:
    """Write the current span into ``headers``, and return them.

    ``baggage`` adds members to those that arrived. ``attribution`` sends the current usage context too.
    """
    if unsettled:
        settle()
    span = _current_span()
    carried = ""
    if span is not None:
        trace = span.trace
        carried = trace.baggage
        if span.trace_number and _carries_parent:
            if headers and ("tracestate" in headers or not _plain_names.issuperset(headers)):
                _remove(headers, ("traceparent", "tracestate"))
            trace_id = span.trace_number.to_bytes(16, "big").hex()
            span_id = span.span_number.to_bytes(8, "big").hex()
            headers["traceparent"] = f"00-{trace_id}-{span_id}-0{'0123'[trace.flags]}"
            if trace.state:
                headers["tracestate"] = trace.state
    if baggage or attribution:
        carried = _with_members(carried, baggage or {}, attribution)
    if carried and _carries_baggage:
        if not _plain_names.issuperset(headers):
            _remove(headers, ("baggage",))
        headers["baggage"] = carried
    return headers


def _remove(headers: MutableMapping[str, Any], names: tuple[str, ...]) -> None:
    """Forwarded headers may hold the caller's own, in another case. Two would void the trace."""
    for key in [key for key in headers if _our_name(key) in names]:
        headers.pop(key, None)


def _with_members(carried: str, added: Mapping[str, object], attribution: bool) -> str:
    scope = SCOPE.get()
    if attribution and scope is not None and scope.fields:
        added = {ATTRIBUTION_KEY: json.dumps(scope.fields, separators=(",", ":")), **added}
    for key in added:
        if not re.fullmatch(_TOKEN, key):
            raise ValueError(
                f"Baggage key {key!r} is not an HTTP token. Use letters, digits, '.', '_' and '-'."
            )
    members = [f"{key}={quote(str(value), _BAGGAGE_SAFE, errors='replace')}" for key, value in added.items()]
    members += [member for member in carried.split(",") if member and member.partition("=")[0] not in added]
    return _within_baggage_limits(members)


def extract(headers: Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None) -> SpanContext:
    """The parent that ``headers`` name, for ``span(parent=...)``. Bad headers give a new trace.

    They may be a mapping or a list of pairs, of text or bytes, in any letter case.
    """
    found = headers if type(headers) is dict and _plain_names.issuperset(headers) else _find(headers)
    header = found["traceparent"] if "traceparent" in found and _carries_parent else ""
    if type(header) is not str or len(header) != 55 or header >= "01":  # padded, or a later version
        header = _as_version_00(_text(header))
    if (
        header.isascii()
        and header.encode().translate(_DIGITS_TO_ZERO) == _TRACEPARENT
        and (trace_number := int(header[3:35], 16))
        and (span_number := int(header[36:52], 16))
    ):
        parent = SpanContext(trace_number, span_number, _HEX_DIGITS[header[54]])
        if "tracestate" in found:
            parent.state = _read_state(_text(found["tracestate"]))
    else:
        parent = SpanContext()
    if "baggage" in found and _carries_baggage:
        _read_baggage(_text(found["baggage"]), parent)
    return parent


def _text(value: object) -> str:
    """A header's value, with repeats joined by commas."""
    if isinstance(value, (list, tuple)):
        return ",".join([_text(part) for part in value if isinstance(part, (str, bytes))])
    return value.decode("latin-1") if isinstance(value, bytes) else value if isinstance(value, str) else ""


def _as_version_00(header: str) -> str:
    header = header.strip(" \t")
    if header.startswith("00"):
        return header
    later = _LATER_VERSION(header)
    return f"00{later[1]}" if later else ""


def _our_name(key: object) -> str | None:
    """Which of our headers ``key`` spells, if any."""
    name = _NAMES.get(key.lower()) if isinstance(key, (str, bytes)) else None
    if type(key) is str and len(key) <= _MAX_PLAIN_NAME_LENGTH and name in (None, key):
        if len(_plain_names) >= _MAX_PLAIN_NAMES:
            _plain_names.clear()
        _plain_names.add(key)
    return name


def _find(headers: Any) -> dict[str, Any]:
    """Our three headers, each with the list of its values."""
    found: dict[str, list[str]] = {}
    try:
        for key, value in headers.items() if hasattr(headers, "items") else headers:
            name = _our_name(key)
            if name is not None:
                found.setdefault(name, []).append(_text(value))
    except Exception:  # Not headers at all.
        return {}
    return found


def _split(header: str) -> list[str]:
    members = header[:_MAX_HEADER_LENGTH].split(",")
    return members if len(header) <= _MAX_HEADER_LENGTH else members[:-1]


def _read_state(header: str) -> str:
    members = [member for member in [part.strip(" \t") for part in _split(header)] if member]
    if len(members) > _MAX_STATE_MEMBERS:
        return ""
    by_key: dict[str, str] = {}
    for member in members:
        match = _STATE_MEMBER.fullmatch(member)
        if match is None:  # As the W3C's test harness expects, one bad member voids the header.
            return ""
        by_key.setdefault(match[1], member)
    return ",".join(by_key.values())


def _read_baggage(header: str, parent: SpanContext) -> None:
    members = _split(header)
    if " " in header or "\t" in header:
        members = [
            ";".join("=".join(side.strip(" \t") for side in part.split("=", 1)) for part in member.split(";"))
            for member in members
        ]
    members = list(filter(_BAGGAGE_MEMBER.fullmatch, members))
    if ATTRIBUTION_KEY in header:
        parent.attribution = _read_attribution(baggage_values(",".join(members)).get(ATTRIBUTION_KEY, ""))
        members = [member for member in members if member.partition("=")[0] != ATTRIBUTION_KEY]
    parent.baggage = _within_baggage_limits(members)


def _read_attribution(text: str) -> dict[str, Any]:
    try:
        claimed = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    if not isinstance(claimed, dict):
        return {}
    fields = {name: claimed[name] for name in ATTRIBUTION_FIELDS if name in claimed}
    if isinstance(claimed.get("attributes"), dict):
        fields["attributes"] = claimed["attributes"]
    return fields


def _within_baggage_limits(members: list[str]) -> str:
    header = ",".join(members)
    if len(members) <= _MAX_BAGGAGE_MEMBERS and len(header) <= _MAX_BAGGAGE_BYTES:
        return header
    kept: list[str] = []
    room = _MAX_BAGGAGE_BYTES + 1
    for member in members:
        if len(member) < room and len(kept) < _MAX_BAGGAGE_MEMBERS:
            kept.append(member)
            room -= len(member) + 1
    health.drop("baggage", "limit", len(members) - len(kept), "Baggage keeps 64 members and 8,192 bytes.")
    return ",".join(kept)


def baggage_values(header: str) -> dict[str, str]:
    """The decoded members of a checked ``baggage`` header, without their properties."""
    pairs = [member.partition(";")[0].partition("=") for member in header.split(",") if member]
    return {key: unquote(value) for key, _, value in pairs}


def current_baggage() -> dict[str, str]:
    """The baggage that came with the current trace."""
    span = capture()[0]
    return {} if span is None else baggage_values(span.trace.baggage)
