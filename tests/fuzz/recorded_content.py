from cortex_telemetry.redaction.literals import without_literals, wording
from cortex_telemetry.redaction.messages import as_chat
from cortex_telemetry.redaction.shortening import shortened

SEEDS = [
    b"SELECT \"a\" FROM t WHERE b = 'it''s' AND c IN (1, $$x$$) -- d",
    b"could not read 'a': {\"b\": [1]}",
    b'[{"role": "user", "content": [{"type": "tool_use", "name": "f", "input": {"a": "bcdefghijklmnop"}}]}]',
]


def check(data):
    """Any text can be stripped, cut to a limit and read as a chat, and a quoted value never stays."""
    text = data.decode("utf-8", "replace")
    without_literals(text)
    literal = text.replace("'", "''")
    assert without_literals(f"SELECT '{literal}'") == "SELECT ?"
    wording(ValueError(), text, [])
    assert len(shortened(text, 80)) <= 80
    assert all(type(message["parts"]) is list for message in as_chat(text, "user"))
