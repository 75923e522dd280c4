"""Gather settings from arguments, a JSON file and the OTEL_* variables, in that order of rank."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, Union

from .. import health
from ..text import camel_case
from .settings import CHECKS, SECTIONS, SIGNALS, Settings, did_you_mean, pairs

Source = Union[Mapping[str, Any], str, "os.PathLike[str]", None]
Value = TypeVar("Value")
MAX_FILE_BYTES = 16 * 2**20


class SettingsError(ValueError):
    """A setting or a config file is wrong. The message says where, and how to fix it."""


def load(source: Source = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    chosen = _from_source(source)
    chosen.update(_checked(overrides or {}, None, "configure()", {}))
    values = {**_from_environment(), **chosen}
    if "resource_attributes" in chosen:
        values["resource_attributes"] = {**_resource_from_environment(), **chosen["resource_attributes"]}
    if "backend" not in chosen:
        values["backend"] = _default_backends("otlp_endpoint" in chosen)
    values["backend"] = tuple(
        name for name in values["backend"] if name != "none" and not values.get("disabled")
    )
    values.setdefault("lens_path", os.path.abspath(Settings().lens_path))
    return Settings(**values)


def _normalised(key: object) -> str:
    """A key without its letter case and separators: otlpEndpoint and OTLP_ENDPOINT are one."""
    return str(key).strip().lower().replace("_", "").replace("-", "")


_BY_NORMALISED = {_normalised(name): name for name in CHECKS}


class _Members(dict[str, Any]):
    """A JSON object that remembers repeated keys, which a dict would hide."""

    def __init__(self, members: list[tuple[str, Any]]) -> None:
        super().__init__(members)
        self.members = members


def _members(mapping: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return mapping.members if isinstance(mapping, _Members) else list(mapping.items())


def _from_source(source: Source) -> dict[str, Any]:
    if source is None:
        return {}
    if isinstance(source, Mapping):
        document, where = source, "the settings"
    elif isinstance(source, (str, os.PathLike)):
        where = os.fspath(source)
        document = _read(where)
    else:
        raise SettingsError(
            f"configure() takes a mapping or the path of a JSON file, not {type(source).__name__}."
        )
    values: dict[str, Any] = {}
    for key, body in _members(document):
        section = _normalised(key)
        if section in SECTIONS and body is not None:
            if not isinstance(body, Mapping):
                example = camel_case(next(iter(SECTIONS[section])))
                raise SettingsError(f'{key!r} in {where} must be an object: {{"{example}": ...}}.')
            _checked(body, section, where, values)
    if not values and document:
        # Other keys are the host application's, but a file with none of ours is likely a mistake.
        hints = "".join(
            did_you_mean(str(key), list(SECTIONS)) for key in document if _normalised(key) not in SECTIONS
        )
        if hints or any(_normalised(key) in _BY_NORMALISED for key in document):
            health.warn_once(
                ("config", where),
                f"Nothing is set in {where}. Settings go under tracing, metrics or usage.{hints}",
            )
    return values


def _read(path: str) -> Mapping[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise SettingsError(f"The config file {path} is over 16 MiB. Check that it is the right file.")
        document = json.loads(content, object_pairs_hook=_Members)
    except SettingsError:
        raise
    except OSError as error:
        raise SettingsError(
            f"Cannot read the config file {path}: {error.strerror}. Check the path."
        ) from None
    except json.JSONDecodeError as error:
        raise SettingsError(
            f"The config file {path} is not valid JSON: {error.msg} at line {error.lineno}, "
            f"column {error.colno}. JSON needs double quotes, and allows no comment or trailing comma."
        ) from None
    except UnicodeDecodeError as error:
        raise SettingsError(
            f"The config file {path} is not UTF-8, at byte {error.start}. Save it as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(
            f"Cannot read the config file {path}: {error}. Check that it is the right file."
        ) from None
    if not isinstance(document, dict):
        raise SettingsError(f'The config file {path} must hold an object, such as {{"tracing": {{...}}}}.')
    return document


def _checked(
    given: Mapping[str, Any], section: str | None, where: str, values: dict[str, Any]
) -> dict[str, Any]:
    """Check one section of a file, or with no ``section``, the arguments, and add it to ``values``."""
    for key, value in _members(given):
        label = f"{section}.{key}" if section else key
        name = _BY_NORMALISED.get(_normalised(key))
        if name is None:
            names = [camel_case(name) for name in SECTIONS[section]] if section else list(CHECKS)
            hint = did_you_mean(str(key), names) or f" The settings are {', '.join(names)}."
            raise SettingsError(f"Unknown setting {label!r} in {where}.{hint}")
        if section and name not in SECTIONS[section]:
            home = next(title for title, names in SECTIONS.items() if name in names)
            raise SettingsError(f"Setting {label!r} in {where} is in the wrong section. Move it to {home!r}.")
        if value is None:
            continue
        try:
            clean = CHECKS[name](value)
        except ValueError as error:
            raise SettingsError(f"Setting {label!r} in {where} {error}") from None
        if values.setdefault(name, clean) != clean:
            raise SettingsError(
                f"Setting {label!r} in {where} is given twice, with different values. Keep one."
            )
    return values


def from_variable(variable: str, parse: Callable[[str], Value]) -> Value | None:
    """The value of ``OTEL_<variable>``. None if it is unset, or bad, which is logged."""
    text = os.environ.get(f"OTEL_{variable}", "").strip()
    try:
        return parse(text) if text else None
    except ValueError as error:
        health.warn_once(("variable", variable), f"Ignoring OTEL_{variable}: it {error}")
        return None


def seconds_from_milliseconds(text: str) -> float:
    milliseconds: int = CHECKS["max_events"](text)
    return milliseconds / 1000


# By setting, its variables. The first that is set wins.
_VARIABLES = {
    "disabled": ("SDK_DISABLED",),
    "service_name": ("SERVICE_NAME",),
    "max_queue_size": ("BSP_MAX_QUEUE_SIZE",),
    "max_batch_size": ("BSP_MAX_EXPORT_BATCH_SIZE",),
    "max_usage_queue_size": ("BLRP_MAX_QUEUE_SIZE",),
    "max_attributes": ("SPAN_ATTRIBUTE_COUNT_LIMIT", "ATTRIBUTE_COUNT_LIMIT"),
    "max_value_length": ("SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "ATTRIBUTE_VALUE_LENGTH_LIMIT"),
    "max_events": ("SPAN_EVENT_COUNT_LIMIT",),
    "max_links": ("SPAN_LINK_COUNT_LIMIT",),
    "max_event_attributes": ("EVENT_ATTRIBUTE_COUNT_LIMIT", "ATTRIBUTE_COUNT_LIMIT"),
    "max_link_attributes": ("LINK_ATTRIBUTE_COUNT_LIMIT", "ATTRIBUTE_COUNT_LIMIT"),
    "temporality": ("EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",),
}
_DURATIONS = {"batch_delay": "BSP_SCHEDULE_DELAY", "export_interval": "METRIC_EXPORT_INTERVAL"}
_SAMPLER_RATIOS = {"always_on": 1.0, "always_off": 0.0, "traceidratio": None}


def _from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, variables in _VARIABLES.items():
        for variable in variables:
            if values.get(name) is None:
                values[name] = from_variable(variable, CHECKS[name])
    for name, variable in _DURATIONS.items():
        seconds = from_variable(variable, seconds_from_milliseconds)
        values[name] = None if seconds is None else max(seconds, 0.001)
    values["propagators"] = _listed("PROPAGATORS", ("tracecontext", "baggage", "none")) or None
    values["resource_attributes"] = _resource_from_environment()
    values["otlp_signals"] = tuple(signal for signal in SIGNALS if "otlp" in (_exporters(signal) or ["otlp"]))
    for sampler in _listed(
        "TRACES_SAMPLER", (*_SAMPLER_RATIOS, *(f"parentbased_{name}" for name in _SAMPLER_RATIOS))
    ):
        ratio = _SAMPLER_RATIOS[sampler.removeprefix("parentbased_")]
        values["parent_based"] = sampler.startswith("parentbased_")
        values["sample_ratio"] = (
            from_variable("TRACES_SAMPLER_ARG", CHECKS["sample_ratio"]) if ratio is None else ratio
        )
    return {name: value for name, value in values.items() if value is not None}


def _resource_from_environment() -> dict[str, str]:
    return from_variable("RESOURCE_ATTRIBUTES", pairs) or {}


def _listed(variable: str, known: tuple[str, ...]) -> tuple[str, ...]:
    """The known names in a comma-separated variable. The others are logged."""
    names = from_variable(variable, lambda text: [name.strip().lower() for name in text.split(",")]) or []
    for name in names:
        if name and name not in known:
            health.warn_once(
                (variable, name), f"Ignoring {name!r} in OTEL_{variable}: use {', '.join(known)}."
            )
    return tuple(name for name in names if name in known)


def _exporters(signal: str) -> tuple[str, ...]:
    return _listed(f"{signal.upper()}_EXPORTER", ("otlp", "console", "none"))


def _default_backends(has_endpoint: bool) -> tuple[str, ...]:
    endpoints = [f"EXPORTER_OTLP_{part}ENDPOINT" for part in ("", "TRACES_", "METRICS_", "LOGS_")]
    backends = ["lens"]
    if (
        has_endpoint
        or any(from_variable(variable, CHECKS["otlp_endpoint"]) for variable in endpoints)
        or any("otlp" in _exporters(signal) for signal in SIGNALS)
    ):
        backends.append("otlp")
    if "console" in _exporters("traces"):
        backends.append("stdout")
    return tuple(backends)
