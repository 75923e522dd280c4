import contextlib

from cortex_telemetry.lens.db import conditions, connections, postgres
from cortex_telemetry.lens.errors import QueryError

SEEDS = [
    b"tenant_id=acme",
    b"attributes.seats >= 1.5e3",
    b"score.helpful<0.5",
    b"resource.host.name!=web-1",
    b"p?ss=w@rd/%41",
]


def check(data):
    """Any filter gives SQL that runs, or a QueryError. No password shows in a ledger's name."""
    text = data.decode("utf-8", "surrogateescape")
    with contextlib.suppress(QueryError), contextlib.closing(connections.temporary_store()) as store:
        condition = conditions.calls_where(text)
        assert (
            store.execute(f"SELECT id FROM usage WHERE {condition.text}", condition.parameters).fetchall()
            == []
        )
    assert postgres.public_name(f"postgresql://user:{text}@host/db") == "postgresql://host/db"
