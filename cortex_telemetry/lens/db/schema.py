"""The tables of a store, and how a file is recognised and brought up to date."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable

from ..errors import StoreError

APPLICATION_ID = int.from_bytes(b"LENS", "big")

# Trace ids are random, so a batch rewrites pages all over any index of them. Such an index costs more
# than all else in a large store. There is only one for spans, and it holds just ten characters of each id:
# the start, for a search by prefix, and the end, because some tracers pad the start with zeros.
TRACE_KEY = "substr(trace_id, 1, 6) || substr(trace_id, -4)"

# AUTOINCREMENT never reuses an id, so a cursor stays good after a prune.
_VERSION_1 = """
CREATE TABLE store (id TEXT NOT NULL);
INSERT INTO store VALUES (lower(hex(randomblob(16))));
CREATE TABLE resources (id INTEGER PRIMARY KEY, attributes TEXT NOT NULL);
CREATE TABLE spans (
    id INTEGER PRIMARY KEY AUTOINCREMENT, resource INTEGER NOT NULL, trace INTEGER NOT NULL,
    trace_id TEXT NOT NULL, span_id TEXT NOT NULL, parent_id TEXT, name TEXT NOT NULL, kind TEXT NOT NULL,
    start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, status TEXT NOT NULL, flags INTEGER NOT NULL,
    attributes TEXT NOT NULL, details TEXT
);
CREATE INDEX spans_by_trace ON spans (trace);
CREATE INDEX spans_by_name ON spans (name, start_ns) WHERE name = 'tool_execution' OR name = 'optimizer_run';
CREATE TABLE traces (
    id INTEGER PRIMARY KEY, trace_id TEXT NOT NULL, start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
    span_count INTEGER NOT NULL, error_count INTEGER NOT NULL
);
CREATE INDEX traces_by_key ON traces (substr(trace_id, 1, 6) || substr(trace_id, -4));
CREATE INDEX traces_by_start ON traces (start_ns, id, end_ns, span_count, error_count);
CREATE TABLE usage (
    id INTEGER PRIMARY KEY AUTOINCREMENT, resource INTEGER NOT NULL,
    tariff INTEGER NOT NULL, additive INTEGER NOT NULL, time_ns INTEGER NOT NULL, streamed INTEGER NOT NULL,
    input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER, cache_write_1h INTEGER,
    reasoning INTEGER, input_audio INTEGER, cache_read_audio INTEGER, output_audio INTEGER,
    input_image INTEGER, cache_read_image INTEGER, output_image INTEGER, input_video INTEGER,
    output_video INTEGER, web_searches INTEGER, file_searches INTEGER, tool_images INTEGER,
    other_models TEXT, incomplete TEXT,
    tenant_id TEXT, user_id TEXT, request_id TEXT, run_id TEXT, parent_run_id TEXT, feature TEXT,
    attributes TEXT, typed_fields TEXT,
    provider TEXT NOT NULL, model TEXT NOT NULL, requested_model TEXT NOT NULL, service_tier TEXT,
    operation TEXT NOT NULL, event_id TEXT NOT NULL UNIQUE, trace_id TEXT, span_id TEXT, session_id TEXT,
    response_id TEXT, provider_request_id TEXT
);
CREATE INDEX usage_by_trace ON usage (trace_id);
CREATE INDEX usage_by_time ON usage (time_ns);
CREATE TABLE tariffs (
    id INTEGER PRIMARY KEY, provider TEXT NOT NULL, model TEXT NOT NULL, requested_model TEXT NOT NULL,
    service_tier TEXT, operation TEXT NOT NULL
);
CREATE TABLE drops (
    since_ns INTEGER NOT NULL, until_ns INTEGER NOT NULL, pid INTEGER NOT NULL,
    kind TEXT NOT NULL, reason TEXT NOT NULL, count INTEGER NOT NULL,
    PRIMARY KEY (until_ns, pid, kind, reason)
) WITHOUT ROWID
"""
# Script n takes a store from version n to n + 1. Append to this list, and never edit what is in it.
MIGRATIONS = [_VERSION_1]


def trace_keys(trace_ids: Iterable[str]) -> list[str]:
    """What TRACE_KEY gives for each id."""
    return [trace_id[:6] + trace_id[-4:] for trace_id in trace_ids]


def starting_with(prefix: str) -> tuple[str, tuple[str, ...]]:
    """A condition on ``traces`` that uses that index, and its parameters."""
    key = trace_keys([prefix])[0] if len(prefix) == 32 else prefix[:6]
    return f"{TRACE_KEY} BETWEEN ? AND ? AND instr(trace_id, ?) = 1", (key, f"{key}g", prefix)


def version_of(connection: sqlite3.Connection, path: str) -> int:
    """The schema version, or 0 for an empty file. Raises for a file that is newer or not ours."""
    # One statement is one snapshot, which matters while another process creates the store.
    [(application, version, objects)] = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    )
    if application != APPLICATION_ID and (application or version or objects):
        raise foreign(path)
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{path} has schema version {version}, and this release knows up to {len(MIGRATIONS)}. "
            "It was left untouched. Upgrade cortex-telemetry, or choose another path.",
            "newer_store",
        )
    return int(version)


def foreign(path: str) -> StoreError:
    return StoreError(
        f"{path} is not a lens store. It was left untouched. Choose another path.", "foreign_file"
    )


def migrate(connection: sqlite3.Connection, path: str) -> None:
    """Create or upgrade the tables. Call it inside a write transaction."""
    for script in MIGRATIONS[version_of(connection, path) :]:
        for statement in script.split(";"):
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
