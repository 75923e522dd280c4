"""The Grafana dashboard and the alert rules of docs/, on a real Prometheus."""

import json
import re
import subprocess
import sys

import pytest

from cortex_telemetry import health
from cortex_telemetry.metrics import builtin
from tests.support import subjects
from tests.support.processes import ROOT, free_port, running, wait_for, write_script
from tests.support.prometheus import scraping

RULES = ROOT / "docs" / "prometheus" / "alerts.yml"
DASHBOARD = ROOT / "docs" / "grafana" / "dashboard.json"
VARIABLES = {"$job": "app", "$__rate_interval": "1m", "$__range": "1h"}
MAY_BE_ZERO = {"Unpriced calls", "Incomplete calls", "Queued records", "Dropped telemetry"}
DEMO = """
    import sys, time
    import cortex_telemetry as ct
    from cortex_telemetry.cli import demo_scenario
    from tests.support.web import call_wsgi

    ct.configure()
    for release in demo_scenario.RELEASES.values():
        demo_scenario.run(release)
    call_wsgi(ct.WSGIMiddleware(lambda environ, start_response: start_response("200 OK", []) or []))
    ct.flush()
    ct.start_http_server(int(sys.argv[1]), addr="127.0.0.1")
    time.sleep(120)
"""


def queries():
    """By the title of their panel, with Grafana's variables filled in."""
    return {
        panel["title"]: [
            re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], each["expr"]) for each in panel["targets"]
        ]
        for panel in json.loads(DASHBOARD.read_text())["panels"]
        if "targets" in panel
    }


def test_each_alert_fires_and_clears_as_its_cases_say():
    cases = RULES.with_name("alerts.test.yml")
    done = subprocess.run(
        [subjects.program("promtool"), "test", "rules", cases], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    alerts = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", cases.read_text()))
    assert alerts <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / "deployment.md").read_text()))


def test_the_rules_name_only_metrics_that_exist():
    own = {f"cortex_telemetry_{name}" for name in (*health.COUNTERS, *health.GAUGES)}
    named = set(re.findall(r"\b([a-z_]+_(?:total|seconds|queued))(?:_bucket)?\b", RULES.read_text()))
    assert named and {name for name in named - own if not hasattr(builtin, name)} == set()


def test_every_panel_shows_work_that_was_done_before_the_first_scrape(tmp_path):
    subjects.program("prometheus")
    port = free_port()
    demo = [sys.executable, write_script(tmp_path, DEMO), port]
    with running(demo, cwd=tmp_path, port=port), scraping(port, tmp_path) as prometheus:
        [(_, cost)] = wait_for(lambda: prometheus.query("sum(cost_usd_total)"))
        shown = {
            title: min(max((value for _, value in prometheus.query(query)), default=-1) for query in each)
            for title, each in queries().items()
        }
    assert shown["Estimated cost"] == pytest.approx(cost)
    assert {title for title, value in shown.items() if not value > 0} <= MAY_BE_ZERO
    assert min(shown.values()) >= 0


@pytest.mark.parametrize(
    ("values", "spent"),
    [
        ("_x100 2.5x19", 2.5),
        ("_x100 2.5x9 4x9", 4),
        ("_x100 2.5x9 stale", 2.5),
        ("7x119", 0),
        ("7x54 stale _x8 7x54", 0),
        ("7x99 1x19", 1),
    ],
    ids=["one call", "two calls", "its process ended", "idle", "a gap in scrapes", "a restart"],
)
def test_the_cost_panel_shows_what_was_spent_in_its_range(tmp_path, values, spent):
    check = {
        "expr": f"round({queries()['Estimated cost'][0]}, 0.1)",
        "eval_time": "119m",
        "exp_samples": [{"labels": "{}", "value": spent}],
    }
    series = [{"series": 'cost_usd_total{job="app"}', "values": values}]
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "case.yml").write_text(json.dumps({"tests": [case]}))
    done = subprocess.run(
        [subjects.program("promtool"), "test", "rules", "case.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
