"""Choose a format and an encoding from a scraper's headers. No header raises or is echoed."""

from __future__ import annotations

from collections.abc import Iterator

from .escaping import SCHEMES, UNDERSCORES
from .exposition import (
    CONTENT_TYPE_OPENMETRICS,
    CONTENT_TYPE_PLAIN_0_0_4,
    CONTENT_TYPE_PLAIN_1_0_0,
    CONTENT_TYPE_PROTOBUF,
)
from .family_text import Format

# Whatever a header holds past this is ignored.
MAX_HEADER_LENGTH = 8192
_OPENMETRICS = "application/openmetrics-text"
_PROTOBUF = ("application/vnd.google.protobuf", "io.prometheus.client.metricfamily", "delimited")
# By media type and version. OpenMetrics 0.0.1 is the same text as 1.0.0.
_OFFERS = {
    (_OPENMETRICS, "1.0.0"): CONTENT_TYPE_OPENMETRICS,
    (_OPENMETRICS, "0.0.1"): CONTENT_TYPE_OPENMETRICS,
    (_OPENMETRICS, ""): CONTENT_TYPE_OPENMETRICS,
    ("text/plain", "1.0.0"): CONTENT_TYPE_PLAIN_1_0_0,
    ("text/plain", "0.0.4"): CONTENT_TYPE_PLAIN_0_0_4,
    ("text/plain", ""): CONTENT_TYPE_PLAIN_0_0_4,
    ("text/*", ""): CONTENT_TYPE_PLAIN_0_0_4,
    ("*/*", ""): CONTENT_TYPE_PLAIN_0_0_4,
}


def choose_format(accept: str, protobuf: bool = True) -> tuple[Format, str]:
    """The supported format that ``Accept`` ranks highest, and its content type. Failing that, text 0.0.4."""
    best, content_type, escaping = 0.0, CONTENT_TYPE_PLAIN_0_0_4, UNDERSCORES
    entries = list(_entries(accept))
    for media_type, parameters, quality in entries:
        offer = _OFFERS.get((media_type, parameters.get("version", "")))
        if (media_type, parameters.get("proto"), parameters.get("encoding")) == _PROTOBUF:
            offer = CONTENT_TYPE_PROTOBUF if protobuf else None
        if offer and quality > best:
            best, content_type, escaping = quality, offer, parameters.get("escaping", "")
    if content_type == CONTENT_TYPE_PLAIN_0_0_4:
        return Format(), content_type
    if content_type == CONTENT_TYPE_PROTOBUF and not escaping:
        # Prometheus names its scheme only for text. A series must keep its name when the format changes.
        escaping = next((given["escaping"] for _, given, _ in entries if "escaping" in given), "")
    escaping = escaping if escaping in SCHEMES else UNDERSCORES
    style = Format(content_type == CONTENT_TYPE_OPENMETRICS, escaping, content_type == CONTENT_TYPE_PROTOBUF)
    return style, f"{content_type}; escaping={escaping}"


def accepts_gzip(accept_encoding: str) -> bool:
    return any(name == "gzip" and quality > 0 for name, _, quality in _entries(accept_encoding))


def _entries(header: str) -> Iterator[tuple[str, dict[str, str], float]]:
    for entry in header[:MAX_HEADER_LENGTH].lower().split(","):
        name, *pairs = entry.split(";")
        parameters = {
            key.strip(): value.strip(' \t"') for key, _, value in (pair.partition("=") for pair in pairs)
        }
        try:
            quality = float(parameters.get("q", 1))
        except ValueError:
            continue
        if 0 <= quality <= 1:
            yield name.strip(), parameters, quality
