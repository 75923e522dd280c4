"""A ledger in PostgreSQL, which many machines share. It needs psycopg 3.

Its tables are those of a store's ledger, in the schema ``cortex_telemetry``, and it has the same SQL
functions, so the bill's queries run on it as they are. The address may hold a password: no message does.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any

from ..errors import StoreError
from . import appending, rows
from .rows import Row

SCHEMA = "cortex_telemetry"
# Writers take turns, so that ids rise in the order of their commits and a reader can go on from one.
_WRITERS_LOCK = int.from_bytes(b"LENS", "big")
# Defaults that keep a dead network from holding a caller for long. The address may set others.
_CONNECTION = {"connect_timeout": "5", "tcp_user_timeout": "30000", "keepalives_idle": "30"}
# "C" orders text by code point, as SQLite does.
_TEXT = 'TEXT COLLATE "C"'
_VERSION_1 = f"""
CREATE TABLE store (id {_TEXT} NOT NULL, ledger_edits BIGINT NOT NULL, version INTEGER NOT NULL);
INSERT INTO store VALUES (md5(random()::text || clock_timestamp()::text), 0, 0);
CREATE TABLE resources (id BIGINT PRIMARY KEY, attributes {_TEXT} NOT NULL);
CREATE TABLE price_tables (id BIGINT PRIMARY KEY, since_ns BIGINT NOT NULL, content TEXT NOT NULL);
CREATE TABLE tariffs (
    id BIGINT PRIMARY KEY, provider TEXT, model TEXT, requested_model TEXT, service_tier TEXT, operation TEXT,
    price_table BIGINT
);
CREATE TABLE drops (
    since_ns BIGINT, until_ns BIGINT, pid BIGINT, kind TEXT, reason TEXT, count BIGINT,
    PRIMARY KEY (until_ns, pid, kind, reason)
);
CREATE TABLE erasures (
    before_ns BIGINT, filters TEXT, anonymize INTEGER, PRIMARY KEY (before_ns, filters, anonymize)
);
CREATE TABLE usage (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, resource BIGINT NOT NULL, tariff BIGINT NOT NULL,
    time_ns BIGINT NOT NULL, shape INTEGER, additive SMALLINT, streamed SMALLINT,
    input BIGINT, output BIGINT, cache_read BIGINT, cache_write BIGINT, cache_write_1h BIGINT,
    reasoning BIGINT, tenant_id {_TEXT}, user_id {_TEXT}, request_id {_TEXT}, run_id {_TEXT},
    parent_run_id {_TEXT}, feature {_TEXT}, provider {_TEXT}, model {_TEXT}, requested_model {_TEXT},
    service_tier {_TEXT}, operation {_TEXT}, session_id {_TEXT}, trace_id {_TEXT}, attributes {_TEXT},
    input_audio BIGINT, cache_read_audio BIGINT, output_audio BIGINT, input_image BIGINT,
    cache_read_image BIGINT, output_image BIGINT, input_video BIGINT, output_video BIGINT,
    web_searches BIGINT, file_searches BIGINT, tool_images BIGINT, charged BIGINT,
    other_models TEXT, unknown_counts TEXT, endpoint TEXT, incomplete TEXT, typed_fields TEXT,
    event_id {_TEXT} NOT NULL UNIQUE, span_id TEXT, response_id TEXT, provider_request_id TEXT
);
CREATE INDEX usage_by_time ON usage (time_ns);
CREATE INDEX usage_irregular ON usage (time_ns) WHERE shape IS NULL OR shape >= 64;
CREATE FUNCTION attribute(text, text) RETURNS text IMMUTABLE PARALLEL SAFE LANGUAGE sql
    AS 'SELECT $1::json ->> $2';
CREATE FUNCTION number(text) RETURNS float8 IMMUTABLE PARALLEL SAFE LANGUAGE sql
    AS $$SELECT CASE WHEN $1 ~ '^{rows.NUMBER_PATTERN}$' THEN $1::float8 END$$
"""
# Script n takes the tables from version n to n + 1. Append to this list, and never edit a released script.
MIGRATIONS = [_VERSION_1]
# SQLAlchemy's addresses also name a driver.
_SCHEME = re.compile(r"^\s*postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# PostgreSQL holds no NUL in text, and reads none in JSON.
_NUL = re.compile(r"\x00|(?<!\\)((?:\\\\)*)\\u0000")


def is_address(text: object) -> bool:
    return isinstance(text, str) and bool(_SCHEME.match(text))


def public_name(address: str) -> str:
    """The address without its user, password and options."""
    rest = re.split("[?&](?:ssl)?password=", _SCHEME.sub("", address))[0]
    return f"postgresql://{rest.rpartition('@')[2].partition('?')[0].strip()}"


def destination(address: str) -> str:
    """What tells one database from another. New credentials or options leave it the same."""
    place = public_name(address).replace(":5432/", "/")
    options = re.findall("[?&]((?:host|hostaddr|port|dbname|service)=[^&]*)", address)
    if not place.split("/", 3)[3:] or place.endswith("/"):  # The database is then named after the user.
        options += re.findall("//([^:/@]*)[^/]*@|[?&]user=([^&]*)", address)[:1]
    return " ".join([place, *sorted(map(str, options))])


class Postgres:
    """One connection. Use it inside ``transaction``, which turns each failure into a StoreError."""

    def __init__(self, address: str) -> None:
        try:
            self._driver = import_module("psycopg")
        except ImportError:
            raise StoreError(
                "A ledger in PostgreSQL needs psycopg 3. Run: pip install 'cortex-telemetry[postgres]'",
                "unavailable",
            ) from None
        self.name = public_name(address)
        try:
            options = self._driver.conninfo.conninfo_to_dict(_SCHEME.sub("postgresql://", address).strip())
        except (self._driver.Error, ValueError):  # Its message would quote the address.
            options = None
        # With a bare @ or / in the password, pieces of it pass for the host, the port or the database.
        if options is None or any("@" in options.get(part, "") for part in ("host", "port", "dbname")):
            raise StoreError(
                "The ledger's address is not valid. Write postgresql://user:password@host:5432/database, "
                "with %40 for @, %2F for /, %3F for ? and %25 for % in the password.",
                "bad_address",
            )
        self._options = {**_CONNECTION, **options}
        self._connection: Any = None
        self._is_current = False

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[Postgres]:
        """A reader sees the ledger at one instant. A writer first creates or upgrades the tables."""
        try:
            if self._connection is None:
                # Settings and prepared statements that outlast a transaction would break behind a pooler.
                self._connection = self._driver.connect(
                    **self._options, autocommit=True, prepare_threshold=None, client_encoding="utf8"
                )
            opening = (
                "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'; "
                f"SET LOCAL lock_timeout = '10s'; SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
                if writing
                else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL work_mem = '64MB'; "
                "SET LOCAL enable_sort = off"  # Sums have few groups, so hashing beats sorting.
            )
            self._connection.execute(f"{opening}; SET LOCAL search_path = {SCHEMA}; SET LOCAL jit = off")
            if not self._is_current:
                self._migrate(writing)
            yield self
            self._connection.execute("COMMIT")
            self._is_current = True
        except BaseException as error:
            self.close()
            if not isinstance(error, self._driver.Error):
                raise
            message = " ".join(str(error).split())
            if password := self._options.get("password"):
                message = message.replace(password, "[masked]")
            raise StoreError(f"Cannot use the ledger {self.name}: {message}", "ledger_error") from None

    def create(self) -> None:
        """Make the tables, if no writer has yet."""
        try:
            with self.transaction():
                pass
        except StoreError as error:
            if error.reason != "missing":
                raise
            with self.transaction(writing=True):
                pass

    def _migrate(self, writing: bool) -> None:
        [(has_schema, has_tables)] = self.execute(
            "SELECT EXISTS (SELECT 1 FROM pg_namespace WHERE nspname = ?), "
            "EXISTS (SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'store')",
            (SCHEMA, SCHEMA),
        )
        [(version,)] = self.execute("SELECT version FROM store") if has_tables else [(0,)]
        if version > len(MIGRATIONS):
            raise StoreError(f"{self.name} has a newer ledger. Upgrade cortex-telemetry.", "newer_store")
        if version < len(MIGRATIONS):
            if not writing:
                raise StoreError(
                    f"There is no ledger in {self.name} yet. Call ct.configure(ledger=...) in your "
                    "application, or load a store with: export --to ADDRESS",
                    "missing",
                )
            # In any other encoding, one tenant's name could hold up all the calls behind it for ever.
            [(encoding,)] = self.execute("SHOW server_encoding")
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise StoreError(
                    f"{self.name} has the encoding {encoding}. Create the database with ENCODING 'UTF8'.",
                    "ledger_error",
                )
            if not has_schema:  # An administrator may have made it for a user who could not.
                self._connection.execute(f"CREATE SCHEMA {SCHEMA}")
            for script in MIGRATIONS[version:]:
                self._connection.execute(script)
            self.execute("UPDATE store SET version = ?", (len(MIGRATIONS),))

    def execute(self, query: str, parameters: Sequence[Any] = (), /) -> Iterable[Any]:
        """Run a statement with SQLite's placeholders. The rows of an ordered query come as they are read."""
        text = query.replace("%", "%%").replace("?", "%s")
        values = _without_nul(parameters)
        if "ORDER BY" in query:
            return self._stream(text, values)
        cursor = self._connection.execute(text, values)
        return cursor.fetchall() if cursor.description else ()

    def _stream(self, text: str, values: Sequence[Any]) -> Iterator[Any]:
        with closing(self._connection.cursor().stream(text, values)) as found:
            yield from found

    def add_rows(self, table: str, values: Iterable[Row]) -> None:
        """Add the rows whose keys are new, to one of the small tables."""
        for row in values:
            self.execute(
                f"INSERT INTO {table} VALUES ({','.join('?' * len(row))}) ON CONFLICT DO NOTHING", row
            )

    def add_usage(self, calls: Sequence[Row]) -> int:
        """Returns how many of the calls were new."""
        new, outdated = appending.reconcile(self, calls)
        appending.remove_outdated(self, outdated)
        with self._connection.cursor().copy(
            f"COPY usage ({', '.join(rows.USAGE_COLUMNS)}) FROM STDIN"
        ) as copy:
            for call in new:
                copy.write_row(_without_nul(call))
        return len(new)

    def close(self) -> None:
        connection, self._connection, self._is_current = self._connection, None, False
        if connection is not None:
            connection.close()


def _without_nul(values: Row) -> Row:
    text = "".join([value for value in values if type(value) is str])
    if "\0" not in text and "\\u0000" not in text:
        return values
    return [_NUL.sub("\\1\ufffd", value) if type(value) is str else value for value in values]
