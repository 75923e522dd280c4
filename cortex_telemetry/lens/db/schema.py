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
# The attributes by which a trace is found without reading its spans.
LABELLED = (
    *("tenant_id", "user_id", "request_id", "run_id", "parent_run_id", "feature"),
    *("session_id", "model", "tool_name"),
)
# The calls that the bill cannot sum by their first six counts. rows.py explains ``shape``.
IRREGULAR = "(shape IS NULL OR shape >= 64)"
_NEW_TABLES = """
CREATE TABLE price_tables (id INTEGER PRIMARY KEY, since_ns INTEGER NOT NULL, content TEXT NOT NULL);
CREATE TABLE erasures (
    before_ns INTEGER, filters TEXT, anonymize INTEGER, PRIMARY KEY (before_ns, filters, anonymize)
);
CREATE TABLE scores (
    id INTEGER PRIMARY KEY AUTOINCREMENT, resource INTEGER NOT NULL, score_id TEXT NOT NULL UNIQUE,
    time_ns INTEGER NOT NULL, trace_id TEXT NOT NULL, span_id TEXT, name TEXT NOT NULL,
    value REAL, label TEXT, comment TEXT, attributes TEXT
)"""
_NEW_COLUMNS = {
    "store": {"ledger_edits": "INTEGER DEFAULT 0", "busy_inode": "TEXT"},
    "tariffs": {"price_table": "INTEGER"},
    "usage": {"shape": "INTEGER", "charged": "INTEGER", "unknown_counts": "TEXT", "endpoint": "TEXT"},
}
_ADD_COLUMNS = "".join(
    f"ALTER TABLE {table} ADD COLUMN {name} {kind};"
    for table, columns in _NEW_COLUMNS.items()
    for name, kind in columns.items()
)
_VERSION_2 = f"""
{_NEW_TABLES};
{_ADD_COLUMNS}
CREATE INDEX scores_by_trace ON scores (trace_id, name, time_ns);
CREATE INDEX scores_by_value ON scores (name, value, label);
CREATE TABLE labels (
    field TEXT NOT NULL, value TEXT NOT NULL, start_ns INTEGER NOT NULL, trace INTEGER NOT NULL,
    PRIMARY KEY (field, value, start_ns, trace)
) WITHOUT ROWID;
CREATE INDEX labels_of_sessions ON labels (start_ns) WHERE field = 'session_id';
CREATE TABLE seen (
    field TEXT NOT NULL, value TEXT NOT NULL, first_ns INTEGER NOT NULL, last_ns INTEGER NOT NULL,
    PRIMARY KEY (field, value)
) WITHOUT ROWID;
CREATE INDEX traces_by_duration ON traces (end_ns - start_ns);
CREATE INDEX traces_failed ON traces (start_ns) WHERE error_count > 0;
CREATE INDEX usage_by_tenant ON usage (tenant_id, time_ns) WHERE tenant_id IS NOT NULL;
CREATE INDEX usage_by_user ON usage (user_id, time_ns) WHERE user_id IS NOT NULL;
CREATE INDEX usage_by_session ON usage (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX usage_irregular ON usage (time_ns) WHERE {IRREGULAR}
"""
# Script n takes a store from version n to n + 1. Append to this list, and never edit a released script.
MIGRATIONS = [_VERSION_1, _VERSION_2]


def trace_keys(trace_ids: Iterable[str]) -> list[str]:
    """The value of TRACE_KEY for each id."""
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


def show_as_current(connection: sqlite3.Connection) -> None:
    """Give this connection to a store of version 1 the later tables and columns, without writing to it."""
    for statement in _NEW_TABLES.replace("CREATE", "CREATE TEMP").split(";"):
        connection.execute(statement)
    for table, columns in _NEW_COLUMNS.items():
        added = ", ".join(f"NULL AS {name}" for name in columns)
        connection.execute(f"CREATE TEMP VIEW {table} AS SELECT *, {added} FROM main.{table}")


def is_indexed(connection: sqlite3.Connection) -> bool:
    """Whether the store has ``labels`` and ``seen``. One of version 1 lacks them until a writer opens it."""
    return bool(connection.execute("PRAGMA user_version").fetchall()[0][0] > 1)


def migrate(connection: sqlite3.Connection, path: str) -> None:
    """Create or upgrade the tables. Call it inside a write transaction."""
    for script in MIGRATIONS[version_of(connection, path) :]:
        for statement in script.split(";"):
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
