"""Work out where each signal goes and with which options: the settings first, then the OTEL_* variables."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...config import loading
from ...config.settings import CHECKS, SIGNALS, Settings

DEFAULT_ADDRESS = "http://localhost:4318"
DEFAULT_TIMEOUT_SECONDS = 10.0


class Endpoint(NamedTuple):
    signal: str
    url: str
    headers: dict[str, str]  # by lower-case name
    protocol: str | None  # None: JSON, until the receiver refuses it
    gzip: bool
    timeout: float | None
    certificate: str | None
    client_certificate: str | None
    client_key: str | None
    proxy: str | None


def endpoints(settings: Settings) -> dict[str, Endpoint]:
    """The signals that are turned on and have an address."""
    addresses = _addresses(settings)
    return {
        signal: _endpoint(settings, signal, *addresses[signal])
        for signal in SIGNALS
        if signal in settings.otlp_signals and signal in addresses
    }


def _addresses(settings: Settings) -> dict[str, tuple[str, tuple[str, ...]]]:
    """By signal: its URL, and the infixes of the variables that apply to it, best first."""
    given = {signal: _variable(_infix(signal), "endpoint") for signal in SIGNALS}
    base = _variable("", "endpoint")
    borrowed: tuple[str, ...] = ()
    if settings.otlp_endpoint:
        given, base = {}, _base_of(settings.otlp_endpoint)
    elif not any(given.values()):
        base = base or DEFAULT_ADDRESS
    elif not base and given["traces"] and _base_of(given["traces"]) != given["traces"]:
        # The others go to the same receiver, so they need its key and its certificates too.
        base, borrowed = _base_of(given["traces"]), (_infix("traces"),)
    addresses: dict[str, tuple[str, tuple[str, ...]]] = {}
    for signal in SIGNALS:
        if url := given.get(signal):
            addresses[signal] = url, (_infix(signal), "")
        elif base:
            addresses[signal] = _under(base, signal), (_infix(signal), *borrowed, "")
    return addresses


def _base_of(url: str) -> str:
    """``url`` without a signal's standard path, if it ends in one."""
    parts = urlsplit(url)
    base, found, last = parts.path.rstrip("/").rpartition("/v1/")
    return parts._replace(path=base).geturl() if found and last in SIGNALS else url


def _under(base: str, signal: str) -> str:
    parts = urlsplit(base)
    return parts._replace(path=f"{parts.path.rstrip('/')}/v1/{signal}").geturl()


def _infix(signal: str) -> str:
    return f"{signal.upper()}_"


def _variable(infix: str, name: str) -> Any:
    parse: Callable[[str], Any] = CHECKS[f"otlp_{name}"]
    if name == "timeout":
        parse = loading.seconds_from_milliseconds
    elif name in ("certificate", "client_certificate", "client_key"):
        parse = _existing_file
    return loading.from_variable(f"EXPORTER_OTLP_{infix}{name.upper()}", parse)


def _existing_file(text: str) -> str:
    if not os.path.isfile(text):
        raise ValueError(f"must name a PEM file, and {text} is not there.")
    return text


def _endpoint(settings: Settings, signal: str, url: str, infixes: tuple[str, ...]) -> Endpoint:
    def from_variables(name: str) -> Any:
        return next((value for infix in infixes if (value := _variable(infix, name)) is not None), None)

    def option(name: str) -> Any:
        chosen = getattr(settings, f"otlp_{name}")
        return from_variables(name) if chosen is None else chosen

    headers = [*(from_variables("headers") or {}).items(), *(settings.otlp_headers or {}).items()]
    timeout = option("timeout")
    return Endpoint(
        signal=signal,
        url=url,
        headers={name.lower(): value for name, value in headers},
        protocol=option("protocol"),
        gzip=option("compression") == "gzip",
        timeout=DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout or None,
        certificate=option("certificate"),
        client_certificate=option("client_certificate"),
        client_key=option("client_key"),
        proxy=settings.otlp_proxy,
    )
