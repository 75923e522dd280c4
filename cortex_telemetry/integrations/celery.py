"""Give each Celery task a span under its caller, and its caller's attribution.

Flushing a prefork child is the work of ``lifecycle``, and needs no call here.
"""

from __future__ import annotations

import json
import sys
from importlib import import_module
from time import perf_counter
from typing import Any, NamedTuple

from .. import health
from ..context.attribution import checked
from ..context.scopes import RequestScope, Scope
from ..context.stacks import capture
from ..metrics import builtin
from ..metrics.multiprocess import membership
from ..tracing.propagation import extract, inject
from ..tracing.span import Span, span

# A header of its own and not baggage, whose size limit or the propagators setting could lose the bill.
_ATTRIBUTION_HEADER = "cortex_attribution"


class _Run(NamedTuple):
    scope: Scope
    span: Span
    started: float


# By the id of the task's request, from task_prerun until task_postrun, which Celery always sends.
_runs: dict[int, _Run] = {}


def instrument_celery() -> None:
    """Call this where the Celery application is made, so that callers and workers both run it."""
    signals = import_module("celery.signals")
    signals.before_task_publish.connect(_publish, weak=False)
    signals.task_prerun.connect(_start, weak=False)
    signals.task_postrun.connect(_finish, weak=False)
    membership.start()  # Prefork children then share one /metrics, even with no configure().


def _publish(headers: dict[str, Any], **_: object) -> None:
    inject(headers)
    scope = capture()[1]
    if scope is not None and scope.fields:
        headers[_ATTRIBUTION_HEADER] = json.dumps(scope.fields)


def _start(task: Any, **_: object) -> None:
    request = task.request
    headers = request.headers or {}
    scope = RequestScope(_attribution(headers))
    scope.open()
    attributes = {
        "messaging.system": "celery",
        "messaging.message.id": request.id,
        "celery.task": task.name,
        "celery.retries": request.retries,
    }
    # An eager task has no message: it runs inside its caller.
    parent = None if request.is_eager else extract(headers)
    current = span(f"run {task.name}", attributes, "consumer", parent=parent)
    _runs[id(request)] = _Run(scope, current.__enter__(), perf_counter())


def _attribution(headers: dict[str, Any]) -> dict[str, Any]:
    try:
        return checked(json.loads(headers.get(_ATTRIBUTION_HEADER, "{}")))
    except (ValueError, TypeError, AttributeError, RecursionError):
        health.drop("attribution", "unreadable", detail=f"A task's {_ATTRIBUTION_HEADER} header is damaged.")
        return {}


def _finish(task: Any, state: str | None, retval: object, **_: object) -> None:
    run = _runs.pop(id(task.request), None)
    if run is None:
        return
    # With no state, the exception is still on its way out through Celery.
    error = retval if state == "FAILURE" else sys.exc_info()[1] if state is None else None
    status = (state or "FAILURE").lower()
    builtin.celery_tasks_total.labels(task.name, status).inc()
    builtin.celery_task_duration_seconds.labels(task.name).observe(perf_counter() - run.started)
    run.span.set("celery.state", status)
    run.span.__exit__(None, error if isinstance(error, BaseException) else None, None)
    run.scope.close()
