import json
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from tests.support.billing import acme_call
from tests.support.processes import run_cli


def test_the_bill_the_waterfalls_and_the_metric_agree(tmp_path):
    shown = json.loads(run_cli("demo", "--json", cwd=tmp_path).stdout)
    rows = json.loads(run_cli("cost", "--by", "tenant_id", "--json", cwd=tmp_path).stdout)["rows"]
    lens = ct.Lens(tmp_path / "lens.db")
    traces = [lens.trace(summary.trace_id) for summary in lens.traces()]
    spans = [span for trace in traces for span in trace.spans]

    total = sum(Decimal(row["cost_usd"]) for row in rows)
    metric = sum(sample["value"] for sample in shown["metrics"] if sample["name"] == "cost_usd_total")
    assert total > 0 and metric == pytest.approx(float(total))
    assert sum(span.spend.cost_usd for span in spans) == total
    assert sum(trace.spans[0].record.attributes["cost_usd"] for trace in traces) == pytest.approx(
        float(total)
    )
    assert {(row["tenant_id"], row["unpriced_calls"], row["incomplete_calls"]) for row in rows} == {
        ("acme", 0, 0),
        ("globex", 0, 0),
    }

    assert shown["trace"]["trace_id"] == lens.trace("last").trace_id
    turns = [trace for trace in traces if trace.name == "agent_turn"]
    assert len(turns) == 5 and max(turn.start_ns for turn in turns) < min(turn.end_ns for turn in turns[:3])
    records = [span.record for span in spans]
    assert [record.name for record in records if record.status == "error"] == ["tool_execution"]
    assert {"delegation", "mcp_call", "optimizer_run"} <= {record.name for record in records}
    events = {event.name for record in records for event in record.events}
    assert {"validation_failure", "routing.fallback"} <= events


def test_the_demo_shows_its_results_and_keeps_out_of_a_real_store(tmp_path):
    ct.configure()
    acme_call()
    assert ct.shutdown()

    done = run_cli("demo", cwd=tmp_path)
    assert all(
        part in done.stdout for part in ("tool_execution", "globex", "cost_usd_total", "--db ./demo.db")
    )
    assert "real spend" in done.stderr
    assert ct.Lens("lens.db").cost().total.calls == 1


def test_the_demo_shows_in_the_bill_only_until_the_application_makes_a_call(tmp_path):
    run_cli("demo", cwd=tmp_path)
    lens = ct.Lens("lens.db")
    releases = dict(lens.cost("service.version").rows)
    assert set(releases) == {("1.0",), ("1.1",)} and all(each.cache_saved_usd for each in releases.values())
    assert lens.count("scores") == 4

    ct.configure()
    assert ct.spent() == 0
    with ct.usage_context(tenant_id="acme"):
        acme_call()
    for _ in "in the spool", "in the store":
        assert [(key, spend.calls) for key, spend in lens.cost("tenant_id").rows] == [(("acme",), 1)]
        assert ct.flush()
    shown = json.loads(run_cli("demo", "--json", "--db", "lens.db", cwd=tmp_path).stdout)
    assert len(shown["cost"]["rows"]) > 2 and lens.cost().total.calls == 1
