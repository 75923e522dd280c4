from cortex_telemetry.lens import times
from cortex_telemetry.lens.errors import QueryError

SEEDS = [
    b"2026-03-25T16:30:00.5+02:00",
    b"25th of March 2026 at 2pm",
    b"1h30m ago",
    b"13/02/2026",
    b"last month",
]


def check(data):
    """Any text gives a time that SQLite can hold, or a QueryError."""
    text = data.decode("utf-8", "surrogateescape")
    for read in (
        lambda: times.window(text, None),
        lambda: times.window(None, text, "local"),
        lambda: [times.duration_ns(text)],
    ):
        try:
            assert all(abs(value) < 2**63 for value in read())
        except QueryError:
            pass
