import cortex_telemetry as ct

PARENT = b"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
SEEDS = [
    PARENT + b"\na=1,b@c=2\nk=v;p=1, x = %C3%A9",
    b"cc" + PARENT[2:] + b"-more\n\n",
    b"\n\ncortex.attribution={%22tenant_id%22:%22a%22%2C%22attributes%22:{%22x%22:[1]}}",
]


def check(data):
    """Any headers give a parent, and what we pass on is clean and reads back the same."""
    parent = ct.extract(list(zip((b"traceparent", b"TraceState", b"baggage"), data.split(b"\n", 2))))
    with ct.usage_context(**parent.attribution), ct.span("server", parent=parent):
        sent = ct.inject({})
        ct.current_baggage()
    assert all(value.isascii() and value.isprintable() for value in sent.values())
    again = ct.extract(sent)
    assert (again.state, again.baggage) == (parent.state, parent.baggage)
    assert not parent or again.trace_id == parent.trace_id
