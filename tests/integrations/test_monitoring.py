"""The Grafana dashboard and the alert rules of docs/, on a real Prometheus."""

import json
import math
import re
import subprocess
import sys

from cortex_telemetry import health
from cortex_telemetry.metrics import builtin
from tests.support import subjects
from tests.support.processes import ROOT, free_port, running, wait_for, write_script
from tests.support.prometheus import scraping

RULES = ROOT / "docs" / "prometheus" / "alerts.yml"
DASHBOARD = ROOT / "docs" / "grafana" / "dashboard.json"
VARIABLES = {"$job": "app", "$__rate_interval": "1m", "$__range": "1h"}
DEMO = """
    import sys, time
    import cortex_telemetry as ct
    from cortex_telemetry.cli import demo_scenario
    from tests.support.web import call_wsgi

    ct.configure()
    ct.start_http_server(int(sys.argv[1]), addr="127.0.0.1")
    while True:
        demo_scenario.run()
        call_wsgi(ct.WSGIMiddleware(lambda environ, start_response: start_response("200 OK", []) or []))
        time.sleep(0.3)
"""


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


def test_every_dashboard_query_has_data_once_the_demo_is_scraped(tmp_path):
    subjects.program("prometheus")
    waiting = {
        target["expr"]
        for panel in json.loads(DASHBOARD.read_text())["panels"]
        for target in panel.get("targets", ())
    }
    assert waiting

    def all_answer():
        for query in list(waiting):
            rows = prometheus.query(re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query))
            if any(math.isfinite(value) for _, value in rows):
                waiting.remove(query)
        return not waiting

    port = free_port()
    demo = [sys.executable, write_script(tmp_path, DEMO), port]
    with running(demo, cwd=tmp_path, port=port), scraping(port, tmp_path) as prometheus:
        try:
            wait_for(all_answer)
        finally:
            assert waiting == set()
