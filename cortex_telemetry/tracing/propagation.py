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
from ..context import ATTRIBUTION_FIELDS, SCOPE, SPAN
from .remote import SpanContext
from .sampling import RANDOM, SAMPLED

Headers = TypeVar("Headers", bound=MutableMapping[str, Any])

HEADER_NAMES = ("traceparent", "tracestate", "baggage")
_NAMES = {spelling: name for name in HEADER_NAMES for spelling in (name, name.encode())}
_ATTRIBUTION_KEY = "cortex.attribution"
_MAX_HEADER_LENGTH = 65_536
_MAX_STATE_MEMBERS = 32
_MAX_BAGGAGE_MEMBERS = 64
_MAX_BAGGAGE_BYTES = 8192

_TRACEPARENT = re.compile(r"[ \t]*([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-[^,]*)?[ \t]*")
_STATE_MEMBER = re.compile(r"([a-z0-9][a-z0-9_*/@-]{0,255})=[\x20-\x2b\x2d-\x3c\x3e-\x7e]{1,256}")
_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_OCTETS = r"[\x21\x23-\x2b\x2d-\x3a\x3c-\x5b\x5d-\x7e]*"
_BAGGAGE_MEMBER = re.compile(rf"{_TOKEN}={_OCTETS}(?:;{_TOKEN}(?:={_OCTETS})?)*")
_BAGGAGE_SAFE = "!#$&'()*/:<=>?@[]^`{|}"
_propagators = frozenset(("tracecontext", "baggage"))


def use_propagators(names: Iterable[str]) -> None:
    global _propagators
    _propagators = frozenset(names)


def inject(
    headers: Headers, *, baggage: Mapping[str, object] | None = None, attribution: bool = False
) -> Headers:
    """Write the current span into ``headers``, and return them.

    ``baggage`` adds members to those that arrived. ``attribution`` sends the current usage context too.
    """
    span = SPAN.get()
    carried = ""
    if span is not None:
        trace = span.trace
        carried = trace.baggage
        if span.trace_number and "tracecontext" in _propagators:
            if headers:
                _remove(headers, ("traceparent", "tracestate"))
            trace_id = span.trace_number.to_bytes(16, "big").hex()
            span_id = span.span_number.to_bytes(8, "big").hex()
            headers["traceparent"] = f"00-{trace_id}-{span_id}-0{trace.flags}"
            if trace.state:
                headers["tracestate"] = trace.state
    if baggage or attribution:
        carried = _with_members(carried, baggage or {}, attribution)
    if carried and "baggage" in _propagators:
        _remove(headers, ("baggage",))
        headers["baggage"] = carried
    return headers


def _remove(headers: MutableMapping[str, Any], names: tuple[str, ...]) -> None:
    """Forwarded headers may hold the caller's own, in another case. Two would void the trace."""
    for name in [name for name in headers if isinstance(name, str) and name.lower() in names]:
        headers.pop(name, None)


def _with_members(carried: str, added: Mapping[str, object], attribution: bool) -> str:
    scope = SCOPE.get()
    if attribution and scope is not None and scope.fields:
        added = {_ATTRIBUTION_KEY: json.dumps(scope.fields, separators=(",", ":")), **added}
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
    try:
        found = _find(headers)
    except Exception:  # Not headers at all.
        return SpanContext()
    parent = SpanContext()
    match = "tracecontext" in _propagators and _TRACEPARENT.fullmatch(found.get("traceparent", ""))
    if match:
        version, trace_id, span_id, flags, more = match.groups()
        trace_number, span_number = int(trace_id, 16), int(span_id, 16)
        if trace_number and span_number and version != "ff" and not (more and version == "00"):
            parent.trace_number, parent.span_number = trace_number, span_number
            parent.flags = int(flags, 16) & (SAMPLED | RANDOM)
            if "tracestate" in found:
                parent.state = _read_state(found["tracestate"])
    if "baggage" in found and "baggage" in _propagators:
        _read_baggage(found["baggage"], parent)
    return parent


def _find(headers: Any) -> dict[str, str]:
    """Our three headers, with repeats joined by commas."""
    found: dict[str, str] = {}
    for key, value in headers.items() if hasattr(headers, "items") else headers:
        name = _NAMES.get(key.lower()) if isinstance(key, (str, bytes)) else None
        if name is not None:
            if type(value) is not str:
                parts = value if isinstance(value, (list, tuple)) else [value]
                value = ",".join(
                    part.decode("latin-1") if isinstance(part, bytes) else str(part) for part in parts
                )
            if name in found:
                value = f"{found[name]},{value}"
            # Cut at a comma, so that only whole members go.
            found[name] = (
                value if len(value) <= _MAX_HEADER_LENGTH else value[:_MAX_HEADER_LENGTH].rpartition(",")[0]
            )
    return found


def _read_state(header: str) -> str:
    members = [member for member in [part.strip(" \t") for part in header.split(",")] if member]
    if len(members) > _MAX_STATE_MEMBERS:
        return ""
    by_key: dict[str, str] = {}
    for member in members:
        match = _STATE_MEMBER.fullmatch(member)
        if match:
            by_key.setdefault(match[1], member)
    return ",".join(by_key.values())


def _read_baggage(header: str, parent: SpanContext) -> None:
    members = header.split(",")
    if " " in header or "\t" in header:
        members = [
            ";".join("=".join(side.strip(" \t") for side in part.split("=", 1)) for part in member.split(";"))
            for member in members
        ]
    members = list(filter(_BAGGAGE_MEMBER.fullmatch, members))
    if _ATTRIBUTION_KEY in header:
        parent.attribution = _read_attribution(baggage_values(",".join(members)).get(_ATTRIBUTION_KEY, ""))
        members = [member for member in members if member.partition("=")[0] != _ATTRIBUTION_KEY]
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
    span = SPAN.get()
    return {} if span is None else baggage_values(span.trace.baggage)
