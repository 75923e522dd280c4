"""Every setting: its section, its default, and how a value is checked."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

BACKENDS = ("lens", "stdout", "otlp", "none")
SIGNALS = ("traces", "metrics", "logs")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\xa0-\xff]*")


def did_you_mean(wrong: str, names: Sequence[str]) -> str:
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in names}
    close = get_close_matches(wrong.lower(), list(by_lower), 1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


# Each check returns the clean value, or raises a ValueError that completes "<key> ...".


def _number(low: float, high: float = math.inf, whole: bool = False) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not (math.isfinite(number) and low <= number <= high) or (whole and not number.is_integer()):
            bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ValueError(f"must be a {'whole ' if whole else ''}number {bounds}, not {value!r}.")
        return int(number) if whole else number

    return check


def _choice(*names: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        name = str(value).strip().lower()
        if name not in names:
            raise ValueError(f"must be one of {', '.join(names)}, not {value!r}.{did_you_mean(name, names)}")
        return name

    return check


def _several(check: Callable[[Any], Any], split: bool = True) -> Callable[[Any], tuple[Any, ...]]:
    def check_all(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str) and split:
            value = value.split(",")
        checked = map(check, value if isinstance(value, (list, tuple, set)) else [value])
        return tuple({item if isinstance(item, str) else id(item): item for item in checked}.values())

    return check_all


def _flag(value: Any) -> bool:
    return (
        _choice("true", "false")({0: False, 1: True}.get(value, value) if type(value) is int else value)
        == "true"
    )


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"must be text that is not empty, not {value!r}.")
    return value.strip()


def _path(value: Any) -> str:
    path = _text(os.fspath(value) if isinstance(value, os.PathLike) else value)
    if "\0" in path:
        raise ValueError("must be a path, which cannot hold a NUL character.")
    # Absolute now, so that a later chdir does not move it.
    return os.path.abspath(os.path.expanduser(path))


def _path_or_flag(value: Any) -> str | bool:
    return _flag(value) if str(value).strip().lower() in ("true", "false") else _path(value)


class _DatabaseUrl(str):
    """An address that may hold a password, which the ``repr`` of the settings must not show."""

    def __repr__(self) -> str:
        return "'postgresql://...'"


def _database_url(value: Any) -> str:
    scheme, separator, rest = value.strip().partition("://") if isinstance(value, str) else ("", "", "")
    if not separator or scheme.lower() not in ("postgresql", "postgres"):
        # The value is not shown: it may hold a password.
        raise ValueError("must be a PostgreSQL address, such as postgresql://user@host/database.")
    return _DatabaseUrl(f"{scheme.lower()}://{rest}")


def _backend(value: Any) -> Any:
    return value if hasattr(value, "kinds") and not isinstance(value, type) else _choice(*BACKENDS)(value)


def url(value: Any) -> str:
    text = value.strip() if isinstance(value, str) else ""
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not text.isprintable() or " " in text:
        # The value is not shown: it may hold a password.
        raise ValueError("must be an http or https address, such as http://localhost:4318.")
    return text


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ValueError(f"must be a mapping with text keys, not {type(value).__name__}.")
    return dict(value)


def pairs(text: str) -> dict[str, str]:
    """Read ``k=v,k2=v2`` with percent-escapes, as the OTEL_* variables write a mapping."""
    members = [member.partition("=") for member in text.split(",") if member.strip()]
    if not all(key.strip() and equals for key, equals, _ in members):
        raise ValueError("must look like name=value,other=value.")
    return {unquote(key.strip()): unquote(value.strip()) for key, _, value in members}


def headers(value: Any) -> dict[str, str]:
    given = pairs(value) if isinstance(value, str) else _mapping(value)
    checked = {name: str(text).strip() for name, text in given.items()}
    for position, (name, text) in enumerate(checked.items(), 1):
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(
                f"has a name that HTTP forbids, in header {position}. Use letters, digits and '-'."
            )
        if given[name] is None or not _HEADER_VALUE.fullmatch(text):
            raise ValueError(f"needs one line of Latin-1 text as the value of {name!r}.")
    return checked


def _pattern(value: Any) -> re.Pattern[str]:
    try:
        pattern = re.compile(value)
        matches_nothing = pattern.search("")
    except (re.error, TypeError, RecursionError, OverflowError) as error:
        raise ValueError(f"must hold regular expressions, but {value!r} is not one: {error}.") from None
    if matches_nothing:
        raise ValueError(f"holds {value!r}, which matches empty text. Make it match at least one character.")
    return pattern


_count = _number(0, whole=True)
_positive = _number(1, whole=True)
_seconds = _number(0)


class Settings(NamedTuple):
    """The settings in force. None stands for "not set". Durations are in seconds."""

    backend: tuple[Any, ...] = ("lens",)
    disabled: bool = False
    lens_path: str = "./lens.db"
    retention_days: float | None = None
    # The OTLP backend falls back on the OTEL_EXPORTER_OTLP_* variables, which differ by signal.
    otlp_endpoint: str | None = None
    otlp_headers: dict[str, str] | None = None
    otlp_protocol: str | None = None
    otlp_compression: str | None = None
    otlp_timeout: float | None = None
    otlp_certificate: str | None = None
    otlp_client_certificate: str | None = None
    otlp_client_key: str | None = None
    otlp_proxy: str | None = None
    otlp_signals: tuple[str, ...] = SIGNALS
    service_name: str | None = None
    resource_attributes: dict[str, Any] = {}
    sample_ratio: float = 1.0
    parent_based: bool = True
    keep_errors: bool = False
    keep_slower_than: float | None = None
    propagators: tuple[str, ...] = ("tracecontext", "baggage")
    max_queue_size: int = 131_072
    max_queue_bytes: int = 256 * 2**20
    max_batch_size: int | None = None
    batch_delay: float = 0.25
    max_attributes: int = 128
    max_events: int = 128
    max_links: int = 128
    max_event_attributes: int = 128
    max_link_attributes: int = 128
    max_value_length: int = 65_536
    max_depth: int = 10
    capture_content: bool = False
    max_content_length: int = 16_384
    redact_keys: tuple[str, ...] = ()
    redact_patterns: tuple[re.Pattern[str], ...] = ()
    flush_on_sigterm: bool = True
    multiprocess_dir: str | None = None
    export_interval: float = 60.0
    temporality: str = "cumulative"
    native_histograms: bool = False
    usage_context: dict[str, Any] = {}
    prices: str | None = None
    max_usage_queue_size: int = 262_144
    spool_dir: str | bool = True  # True is the default folder, and False is no spool
    max_spool_bytes: int = 2**30
    ledger: str | None = None


SECTIONS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "tracing": {
        "backend": _several(_backend),
        "disabled": _flag,
        "lens_path": _path,
        "retention_days": _number(0.001),
        "otlp_endpoint": url,
        "otlp_headers": headers,
        "otlp_protocol": _choice("http/json", "http/protobuf"),
        "otlp_compression": _choice("gzip", "none"),
        "otlp_timeout": _seconds,
        "otlp_certificate": _path,
        "otlp_client_certificate": _path,
        "otlp_client_key": _path,
        "otlp_proxy": url,
        "otlp_signals": _several(_choice(*SIGNALS)),
        "service_name": _text,
        "resource_attributes": _mapping,
        "sample_ratio": _number(0, 1),
        "parent_based": _flag,
        "keep_errors": _flag,
        "keep_slower_than": _seconds,
        "propagators": _several(_choice("tracecontext", "baggage", "none")),
        "max_queue_size": _positive,
        "max_queue_bytes": _positive,
        "max_batch_size": _positive,
        "batch_delay": _number(0.001),
        "max_attributes": _count,
        "max_events": _count,
        "max_links": _count,
        "max_event_attributes": _count,
        "max_link_attributes": _count,
        "max_value_length": _count,
        "max_depth": _number(1, 32, whole=True),
        "capture_content": _flag,
        "max_content_length": _positive,
        "redact_keys": _several(_text),
        "redact_patterns": _several(_pattern, split=False),
        "flush_on_sigterm": _flag,
    },
    "metrics": {
        "multiprocess_dir": _path,
        "export_interval": _number(0.001),
        "temporality": _choice("cumulative", "delta"),
        "native_histograms": _flag,
    },
    "usage": {
        "usage_context": _mapping,
        "prices": _path,
        "max_usage_queue_size": _positive,
        "spool_dir": _path_or_flag,
        "max_spool_bytes": _number(2**16, whole=True),
        "ledger": _database_url,
    },
}
CHECKS = {name: check for section in SECTIONS.values() for name, check in section.items()}

# The settings of the last configure(). The runtime replaces this.
active = Settings()
