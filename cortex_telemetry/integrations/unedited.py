"""Set up a process that the ``run`` command started, before its program begins."""

from __future__ import annotations

import json
import os
from importlib import import_module
from typing import Any

from .. import health, runtime
from ..config import loading
from .auto import instrument
from .patching import patch, when_imported

# On PYTHONPATH, this folder gives Python a ``sitecustomize.py`` that reads the plan from the variable.
STARTUP_FOLDER = os.path.abspath(os.path.join(__file__, "..", "..", "cli", "startup"))
PLAN_VARIABLE = "CORTEX_TELEMETRY_RUN"
# The modules of the web frameworks that get our middleware.
_FRAMEWORKS = (
    "starlette.applications",
    "flask.app",
    "django.core.handlers.wsgi",
    "django.core.handlers.asgi",
)


def start(plan: dict[str, Any]) -> None:
    """A step that fails is logged, and stops neither the others nor the program."""
    for step in (_replace_prometheus_client, _configure, _instrument, _serve_metrics):
        health.guarded("run", step.__name__[1:], step, plan)


def _replace_prometheus_client(plan: dict[str, Any]) -> None:
    if plan["replace_prometheus_client"]:
        import_module(".prometheus_client", __package__).replace_prometheus_client()


def _configure(plan: dict[str, Any]) -> None:
    # A child in another folder must read the same files, and write to the same store.
    own_folder = os.getcwd()
    os.chdir(plan["folder"])
    try:
        chosen = loading.load(plan["config"])
    finally:
        os.chdir(own_folder)
    runtime.configure_provisionally(chosen, plan["context"])


def _instrument(plan: dict[str, Any]) -> None:
    instrument(trust_attribution=plan["trust_attribution"])
    when_imported("celery", lambda _: import_module(".celery", __package__).instrument_celery())
    for name in _FRAMEWORKS:
        when_imported(name, lambda module: import_module(".web.automatic", __package__).install(module))
    when_imported(
        "mcp.client.stdio", lambda stdio: patch("run", stdio, "get_default_environment", _with_plan)
    )


def _with_plan(default_environment: Any) -> Any:
    """MCP's client gives the servers that it starts only a few variables. Ours hold no credential."""

    def environment() -> dict[str, str]:
        return {
            **default_environment(),
            "PYTHONPATH": STARTUP_FOLDER,
            PLAN_VARIABLE: os.environ.get(PLAN_VARIABLE, "{}"),
        }

    return environment


def _serve_metrics(plan: dict[str, Any]) -> None:
    if not plan["metrics"]:
        return
    host, port = plan["metrics"]
    membership = import_module("..metrics.multiprocess.membership", __package__)
    # The first Python process has the port. It keeps its id if it becomes another program.
    if plan.setdefault("metrics_process", os.getpid()) != os.getpid():
        membership.follow(plan["metrics_process"], port)
        return
    os.environ[PLAN_VARIABLE] = json.dumps(plan)
    import_module("..metrics.serving.server", __package__).start_http_server(port, host)

    def expecting_a_child(original: Any) -> Any:
        def start_child(*args: Any, **kwargs: Any) -> None:
            health.guarded("run", "subprocess", membership.expect_child)
            original(*args, **kwargs)

        return start_child

    # A reloader does all its work in a subprocess, and starting one runs no fork hook.
    patch("run", import_module("subprocess").Popen, "__init__", expecting_a_child)
