"""Stand in for prometheus_client, so that libraries which import it record into our registry.

Each of its modules is a list of our names, which load on first use. Only what differs from the rest of
this package has code here.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ...lifecycle import children

_PEER = "prometheus_client"
_CORE = "...metrics"

_INSTRUMENTS = {".instruments": "Counter Gauge Summary Histogram Info Enum"}
_CREATED = {".instruments": "enable_created_metrics disable_created_metrics"}
_REGISTRY = {f"{_CORE}.registry": "CollectorRegistry REGISTRY DuplicateTimeseries"}
_SAMPLES = {f"{_CORE}.custom": "Sample Exemplar", ".values": "Timestamp BucketSpan NativeHistogram"}
_KINDS = "Counter Gauge Summary Histogram GaugeHistogram Info StateSet Unknown Untyped".split()
_FAMILIES = {f"{_CORE}.custom": " ".join(["Metric", *(f"{kind}MetricFamily" for kind in _KINDS)])}
_ASGI = {f"{_CORE}.serving.apps": "make_asgi_app"}
_EXPOSITION = {
    **_ASGI,
    ".exposition": "generate_latest make_wsgi_app write_to_textfile",
    f"{_CORE}.formats.exposition": "CONTENT_TYPE_LATEST CONTENT_TYPE_PLAIN_0_0_4 CONTENT_TYPE_PLAIN_1_0_0",
    f"{_CORE}.serving.server": "start_http_server start_wsgi_server MetricsHandler",
    f"{_CORE}.serving.push": (
        "push_to_gateway pushadd_to_gateway delete_from_gateway instance_ip_grouping_key"
    ),
}
_COLLECTORS = {
    f"{kind.lower()}_collector": {f"{_CORE}.collectors.system": f"{kind}Collector {kind.upper()}_COLLECTOR"}
    for kind in ("Process", "Platform", "GC")
}
# By the peer's submodule: our modules, and the names that each supplies. ``theirs=ours`` renames one.
_MODULES: dict[str, list[dict[str, str]]] = {
    "": [
        _INSTRUMENTS,
        _CREATED,
        _REGISTRY,
        _EXPOSITION,
        {f"{_CORE}.custom": "Metric"},
        *_COLLECTORS.values(),
    ],
    "core": [_INSTRUMENTS, _REGISTRY, _SAMPLES, _FAMILIES],
    "metrics": [_INSTRUMENTS, _CREATED, _REGISTRY, _FAMILIES, {".instruments": "MetricWrapperBase"}],
    "metrics_core": [_FAMILIES, _SAMPLES],
    "registry": [_REGISTRY, {".values": "Collector", f"{_CORE}.registry": "RestrictedRegistry=Restricted"}],
    "samples": [_SAMPLES],
    "values": [{".multiprocess": "MultiProcessValue ValueClass=MultiProcessValue"}],
    "utils": [{".values": "INF MINUS_INF NaN floatToGoString"}],
    "validation": [
        {".instruments": "enable_legacy_validation disable_legacy_validation get_legacy_validation"}
    ],
    "context_managers": [{f"{_CORE}.timers": "Timer ExceptionCounter InprogressTracker=InProgress"}],
    "multiprocess": [{".multiprocess": "MultiProcessCollector mark_process_dead"}],
    "exposition": [
        _EXPOSITION,
        {
            ".exposition": "choose_encoder gzip_accepted passthrough_redirect_handler tls_auth_handler",
            f"{_CORE}.serving.push": "default_handler basic_auth_handler",
        },
    ],
    "parser": [{".parser": "text_string_to_metric_families text_fd_to_metric_families"}],
    "openmetrics": [],
    "openmetrics.exposition": [
        {
            ".exposition": "generate_latest=generate_openmetrics escape_metric_name escape_label_name",
            f"{_CORE}.formats.exposition": "CONTENT_TYPE_LATEST=CONTENT_TYPE_OPENMETRICS",
            f"{_CORE}.formats.escaping": "ALLOWUTF8=ALLOW_UTF8 UNDERSCORES DOTS VALUES",
        }
    ],
    "openmetrics.parser": [
        {".parser": "text_string_to_metric_families=parse_openmetrics"},
        {".parser": "text_fd_to_metric_families=read_openmetrics"},
    ],
    "asgi": [_ASGI],
    "aiohttp": [{".frameworks": "make_aiohttp_handler"}],
    "django": [{".frameworks": "PrometheusDjangoView"}],
    "twisted": [{".frameworks": "MetricsResource"}],
    "bridge": [],
    "bridge.graphite": [{".graphite": "GraphiteBridge"}],
    **{name: [names] for name, names in _COLLECTORS.items()},
}


def replace_prometheus_client() -> None:
    """From now on, ``import prometheus_client`` gives this library, whether or not the other is installed."""
    loaded = sys.modules.get(_PEER)
    if loaded is not None and not isinstance(getattr(loaded, "__loader__", None), _Importer):
        raise RuntimeError(
            "prometheus_client is already imported, so its metrics would stay outside our registry. Call "
            "replace_prometheus_client() before the imports that load it, or start the program with "
            "`cortex-telemetry run --replace-prometheus-client`."
        )
    if not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Importer())
    import_module("multiprocessing.process")
    children.pass_to_children(replace_prometheus_client, key=_PEER)


class _Importer:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # With an empty path, no other finder can reach a submodule of the installed peer.
        package, _, submodule = name.partition(".")
        loader: Any = self
        return (
            ModuleSpec(name, loader, is_package=True) if package == _PEER and submodule in _MODULES else None
        )

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sources = {
            name.partition("=")[0]: (source, name.rpartition("=")[2])
            for group in _MODULES[module.__name__.partition(".")[2]]
            for source, names in group.items()
            for name in names.split()
        }

        def load(name: str) -> Any:
            if f"{module.__name__}.{name}".partition(".")[2] in _MODULES:
                return import_module(f"{module.__name__}.{name}")
            if name not in sources:
                raise AttributeError(f"{module.__name__}, as cortex_telemetry replaces it, has no {name!r}.")
            source, ours = sources[name]
            return vars(module).setdefault(name, getattr(import_module(source, __name__), ours))

        vars(module).update(__getattr__=load, __all__=list(sources), __dir__=lambda: list(sources))
