"""``demo``: run a small offline agent, then show its waterfall, cost and metrics."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from datetime import datetime, timezone

from .. import runtime
from ..lens.db.rows import DEMO
from ..lens.queries.scope import DEMO_FIELD
from ..lens.store import Lens
from ..metrics.formats.exposition import generate_latest
from ..metrics.registry import REGISTRY
from . import common, demo_scenario
from .main import PROGRAM, main

EXAMPLE = """
cortex-telemetry demo
cortex-telemetry demo --db /tmp/demo.db --json
"""
_SPARE_STORE = "./demo.db"
_METRICS = (
    "agent_turns_total",
    "token_input_total",
    "token_output_total",
    "cost_usd_total",
    "tool_calls_total",
    "errors_total",
    "validation_failures_total",
    "optimizer_pareto_front_size",
)
_NEXT = (
    "traces",
    "trace last",
    "sessions",
    'traces --where "score.helpful<0.5"',
    "stats --by model,service.version",
    "cost --by feature",
    "ui",
)
_BY = "tenant_id,model"
_OWN_CALLS = f"{DEMO_FIELD}=true"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        metavar="PATH",
        help=f"where to record (default {common.DEFAULT_STORE}, or {_SPARE_STORE} if that holds real spend)",
    )
    common.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    path = args.db or _default_store()
    started = datetime.now(timezone.utc)
    for release, serve in demo_scenario.RELEASES.items():
        runtime.configure(
            backend="lens",
            lens_path=path,
            service_name="demo",
            # The mark keeps these calls out of the bill as soon as the store has a real one.
            resource_attributes={"service.version": release, DEMO: True},
            capture_content=True,
            sample_ratio=1,
            disabled=False,
            # The application's spool and shared ledger are not the demo's to touch.
            spool_dir=False,
            ledger=None,
        )
        trace_id = demo_scenario.run(serve)
    if not runtime.shutdown():
        raise common.CommandError(f"The demo could not record into {path}. Name another file with --db.")
    if args.json:
        lens = Lens(path)
        trace, cost = lens.trace(trace_id).to_dict(), lens.cost(_BY, started, where=_OWN_CALLS).to_dict()
        common.print_json({"db": os.path.abspath(path), "trace": trace, "cost": cost, "metrics": _samples()})
    else:
        _show(path, trace_id, started)
    return 0


def _default_store() -> str:
    """In a store with real calls, the commands that the demo suggests would not show the demo's."""
    if os.path.exists(common.DEFAULT_STORE):
        rows = Lens(common.DEFAULT_STORE).cost(f"attributes.{demo_scenario.MARK}").rows
        if any(row.key == (None,) for row in rows):
            common.note(f"{common.DEFAULT_STORE} holds real spend, so the demo records into {_SPARE_STORE}.")
            return _SPARE_STORE
    return common.DEFAULT_STORE


def _samples() -> list[dict[str, object]]:
    return [
        {"name": sample.name, "labels": sample.labels, "value": sample.value}
        for family in REGISTRY.collect()
        for sample in family.samples
        if sample.name in _METRICS
    ]


def _show(path: str, trace_id: str, started: datetime) -> None:
    print("An offline agent served two tenants, under two releases. This is its last turn:\n")
    main(["trace", trace_id, "--db", path])
    print("\nThe bill for this run:\n")
    main(["cost", "--by", _BY, "--db", path, "--since", started.isoformat(), "--where", _OWN_CALLS])
    print("\nSome of its metrics:\n")
    print("\n".join(line for line in generate_latest().decode().splitlines() if line.startswith(_METRICS)))
    store = "" if path == common.DEFAULT_STORE else f" --db {shlex.quote(path)}"
    # A clone or a vendored copy has no installed command.
    program = f"python -m {__name__.rsplit('.', 2)[0]}" if sys.argv[0].endswith("__main__.py") else PROGRAM
    print("\nNext:")
    for command in _NEXT:
        print(f"  {program} {command}{store}")
