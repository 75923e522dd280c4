"""``doctor``: check the settings, the prices, the store, the spool and the collector, and give each fix."""

from __future__ import annotations

import argparse
import logging
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from .. import health
from ..config import loading
from ..config.settings import Settings
from ..context import attribution
from ..delivery.backend import Rejected, RetryLater, TooLarge
from ..delivery.spool import folders, reader
from ..integrations import auto
from ..lens.errors import StoreError
from ..lens.wording import counted, paint
from ..redaction import credentials
from ..usage.prices.table import PriceError, PriceTable, load_prices
from . import common

EXAMPLE = """
cortex-telemetry doctor
cortex-telemetry doctor --config telemetry.json --json
"""
STALE_PRICE_DAYS = 90
_STYLES = {"ok": "green", "warn": "yellow", "fail": "red"}
_FIXES_FOR_DROPS = {
    "queue_full": "Raise maxQueueSize and maxUsageQueueSize.",
    "spool_full": "Raise maxSpoolBytes.",
    "before_configure": "Call configure() before the first model call.",
}
_NAMES_SHOWN = 5
_LOW_DISK_BYTES = 100 * 10**6
_FULL_DISK_BYTES = 10**6


class Finding(NamedTuple):
    check: str
    status: str  # ok, warn or fail
    message: str  # unless it is ok, the cause and then the fix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="CONFIG", help="the JSON file that you pass to configure()"
    )
    parser.add_argument("--config", metavar="FILE", help="the same")
    common.add_db_option(parser)
    common.add_json_option(parser)
    common.add_prices_option(parser)


def run(args: argparse.Namespace) -> int:
    findings = []
    for finding in _examine(args):
        findings.append(finding._replace(message=credentials.active.error_text(finding.message)))
        if not args.json:
            status = paint(f"{finding.status:<4}", _STYLES[finding.status], common.use_colour())
            print(f"{status}  {finding.check:<9}  {credentials.printable(findings[-1].message)}", flush=True)
    healthy = all(finding.status != "fail" for finding in findings)
    if args.json:
        common.print_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    return 0 if healthy else 1


def _examine(args: argparse.Namespace) -> Iterator[Finding]:
    source = args.config or args.file
    try:
        settings, warnings = _load_settings(source)
    except (loading.SettingsError, TypeError) as error:
        yield Finding("settings", "fail", str(error))
        return
    backends = ", ".join(settings.backend) or "none"
    yield Finding(
        "settings", "ok", f"From {source or 'the defaults'} and the environment. Backends: {backends}."
    )
    yield from (Finding("settings", "warn", warning) for warning in warnings)
    prices = None
    try:
        prices = load_prices(args.prices or settings.prices)
        yield _check_age(prices)
    except PriceError as error:
        yield Finding("prices", "fail", str(error))
    for path in args.db or ([settings.lens_path] if "lens" in settings.backend else []):
        try:
            from ..lens.db.postgres import is_address

            if is_address(path):
                yield _check_ledger(path)
                continue
            yield from _check_store(os.path.realpath(os.path.expanduser(path)), prices)
        except StoreError as error:
            yield Finding("store", "fail", str(error))
        except ImportError as error:
            yield Finding("store", "fail", f"{error}. Use a Python with sqlite3, or choose another backend.")
        if args.db:
            yield from _check_spool(settings._replace(backend=("lens",), lens_path=path))
    if not args.db:
        yield from _check_spool(settings)
    if settings.ledger:
        yield _check_ledger(settings.ledger)
    yield _check_collector(settings)
    yield from _check_libraries()


def _load_settings(source: str | None) -> tuple[Settings, list[str]]:
    """The settings, and the warnings that loading them would have logged."""
    warnings: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        warnings.append(record.getMessage())
        return False

    health.logger().addFilter(keep)
    try:
        settings = loading.load(source)
    finally:
        health.logger().removeFilter(keep)
    attribution.checked(settings.usage_context)
    return settings, warnings


def _check_age(prices: PriceTable) -> Finding:
    days = (datetime.now(timezone.utc).date() - prices.as_of).days
    age = f"Price table {prices.version} is {counted(max(days, 0), 'day')} old."
    if days <= STALE_PRICE_DAYS:
        return Finding("prices", "ok", age)
    return Finding("prices", "warn", f"{age} Upgrade cortex-telemetry, or set usage.prices to your own file.")


def _check_store(path: str, prices: PriceTable | None) -> Iterator[Finding]:
    from ..lens.db import connections
    from ..lens.store import Lens

    read_only = connections.unwritable_parts(path, f"{path}-wal", f"{path}-shm") or [
        # Root may write anywhere, but the application's user may not.
        part
        for part in (path, os.path.dirname(path))
        if os.path.exists(part) and not os.stat(part).st_mode & 0o222
    ]
    if read_only:
        fix = "Make it writable by the application's user (chmod u+w, chown), or set lensPath elsewhere."
        yield Finding("store", "fail", f"{read_only[0]} is read-only, so nothing can be stored. {fix}")
    if not os.path.exists(path):
        connections.require_folder(path)
        if not read_only:
            yield Finding("store", "ok", f"{path} does not exist yet. The first span will create it.")
        return

    lens = Lens(path, prices=prices)
    with connections.reading(path) as connection:
        [(verdict,)] = connection.execute("PRAGMA quick_check(1)")
    if verdict != "ok":
        yield Finding("store", "fail", f"{path} is damaged: {verdict}. {connections.SALVAGE}")
        return
    contents = f"{counted(lens.count('spans'), 'span')} and {counted(lens.count('usage'), 'model call')}"
    yield Finding("store", "ok", f"{path} holds {contents}, in {os.path.getsize(path) / 1e6:,.1f} MB.")
    yield from _check_surroundings(path)
    for (kind, reason), count in lens.dropped().items():
        fix = _FIXES_FOR_DROPS.get(reason, "The application's log has the fix.")
        yield Finding("store", "warn", f"{counted(count, f'{kind} record')} never arrived: {reason}. {fix}")
    unpriced = [row.key for row in lens.cost("provider,model").rows if row.spend.unpriced_calls]
    if unpriced:
        names = ", ".join(f"{provider}/{model}" for provider, model in unpriced[:_NAMES_SHOWN])
        more = f" and {len(unpriced) - _NAMES_SHOWN:,} more" if len(unpriced) > _NAMES_SHOWN else ""
        yield Finding(
            "prices", "warn", f"No price for {names}{more}. Set usage.prices to a file that has them."
        )


def _check_surroundings(path: str) -> Iterator[Finding]:
    from ..lens.db.connections import MAKE_ROOM

    if os.name == "posix" and os.stat(path).st_mode & 0o007:
        yield Finding(
            "store", "warn", f"Any user of this machine can open it. Run: chmod 600 {shlex.quote(path)}"
        )
    free = shutil.disk_usage(path).free
    if free < _FULL_DISK_BYTES:
        yield Finding("store", "fail", f"Its disk is full, so recent records may be missing. {MAKE_ROOM}")
    elif free < _LOW_DISK_BYTES:
        yield Finding(
            "store", "warn", f"Its disk has {free / 1e6:,.0f} MB left. Run prune, or set retentionDays."
        )


def _check_spool(settings: Settings) -> Iterator[Finding]:
    folder = folders.folder_for(settings)
    if folder is None:
        yield Finding(
            "spool", "warn", "It is off, so a crash loses recent calls. Leave usage.spoolDir unset."
        )
        return
    try:
        nearest = next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise PermissionError(0, f"{nearest} is not a writable folder")
        backlog = reader.backlog(folder)
    except OSError as error:
        fix = "Run doctor as the application's user, or set usage.spoolDir to a writable folder."
        yield Finding("spool", "fail", f"Cannot use {folder}: {error.strerror}. {fix}")
        return
    if not backlog:
        yield Finding("spool", "ok", f"Nothing is waiting in {folder}.")
    for (backend, kind, is_alive), count in sorted(backlog.items()):
        waiting = f"Waiting for {backend} in {folder}: {counted(count, f'{kind} record')}"
        if is_alive:
            yield Finding("spool", "ok", f"{waiting}, with a running process.")
        else:
            fix = "The next process with the same settings delivers them."
            yield Finding("spool", "warn", f"{waiting}, from a process that has ended. {fix}")


def _check_ledger(address: str) -> Finding:
    try:
        from ..lens.db.postgres import Postgres

        with closing(Postgres(str(address))) as ledger, ledger.transaction():
            return Finding("ledger", "ok", "PostgreSQL accepts our connection.")
    except StoreError as error:
        if error.reason == "missing":
            return Finding("ledger", "ok", "PostgreSQL has no ledger yet. The first call will create it.")
        return Finding("ledger", "fail", str(error))


def _check_collector(settings: Settings) -> Finding:
    if "otlp" not in settings.backend:
        return Finding("collector", "ok", "None is configured. To use one, set tracing.otlpEndpoint.")
    try:
        from ..backends.otlp.backend import probe

        return Finding("collector", "ok", f"{probe(settings)} accepts our requests.")
    except (RetryLater, Rejected, TooLarge, loading.SettingsError, ImportError) as error:
        return Finding("collector", "fail", str(error))


def _check_libraries() -> Iterator[Finding]:
    libraries = auto.libraries()
    if not libraries:
        yield Finding("libraries", "ok", "No supported SDK or framework is installed. Use ct.llm_call.")
    for name, version, how in libraries:
        found = f"{name} {version}" if version else name
        if how:
            yield Finding("libraries", "ok", f"{found} is watched by {how}.")
        else:
            yield Finding("libraries", "warn", f"{found} is not watched. Wrap its calls in ct.llm_call.")
