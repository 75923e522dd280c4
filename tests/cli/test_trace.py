from pathlib import Path

import cortex_telemetry as ct
from tests.support.stores import (
    HOSTILE_NAMES,
    call,
    command,
    command_json,
    price_file,
    span,
    span_id,
    store,
    trace_id,
)


def test_json_has_the_documented_shape(capsys):
    store([span(2, 1, status="error", attributes={"k": [1]}), span(1)], [call(on=2)])
    trace = command_json(capsys, "trace", "0001", "--prices", price_file())
    assert (list(trace), trace["trace_id"]) == (["trace_id", "spans"], trace_id(1))
    keys = ("span_id", "parent_id", "name", "status", "attributes", "cost_usd")
    assert [[each[key] for key in keys] for each in trace["spans"]] == [
        [span_id(1), None, "span-1", "unset", {}, "0"],
        [span_id(2), span_id(1), "span-2", "error", {"k": [1]}, "0.01"],
    ]


def test_an_unknown_id_and_an_empty_store_fail(capsys):
    store()
    assert "no trace in" in command(capsys, "trace", "last", code=1)
    assert "List them with" in command(capsys, "trace", "abc", code=1)


def test_html_writes_one_page_and_never_over_the_store(capsys):
    store([span(1, name=HOSTILE_NAMES[0]), span(2, 1)])
    command(capsys, "trace", "--html", "trace.html")
    page = Path("trace.html").read_text(encoding="utf-8")
    assert "span-2" in page
    assert "<img src=x" not in page
    assert "the store itself" in command(capsys, "trace", "--html", "lens.db", code=2)
    assert "No such file" in command(capsys, "trace", "--html", "absent/trace.html", code=1)
    assert ct.Lens().count("spans") == 2


def test_a_cancelled_span_is_marked(capsys):
    store([span(1, attributes={"cancelled": True})])
    assert command(capsys, "trace", "last").rstrip().endswith("cancelled")


def test_the_page_is_for_its_owner_only_even_over_an_older_file(capsys):
    store([span(1)])
    Path("old.html").touch()
    Path("old.html").chmod(0o644)
    for name in "new.html", "old.html":
        command(capsys, "trace", "--html", name)
        assert Path(name).stat().st_mode & 0o777 == 0o600
