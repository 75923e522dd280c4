import os
import re
import subprocess
import sys

import pytest

import cortex_telemetry as ct
from cortex_telemetry.metrics import builtin
from tests.support import subjects
from tests.support.processes import ROOT, run_script

BUILTIN = "from cortex_telemetry.metrics import builtin"
PROMISED = {
    "agent_turns_total": "counter provider model",
    "agent_turn_duration_seconds": "histogram provider model",
    "token_input_total": "counter provider model",
    "token_output_total": "counter provider model",
    "cost_usd_total": "counter provider model",
    "tool_calls_total": "counter tool status",
    "errors_total": "counter type",
    "validator_intents_total": "counter status",
    "scheduler_jobs_total": "counter status",
    "memory_consolidations_total": "counter tier",
    "cpu_percent": "gauge",
    "memory_mb": "gauge",
    "uptime_seconds": "gauge",
    "qm_predictions_total": "counter confidence_level",
    "qm_accuracy": "gauge signal",
    "mqm_weights": "gauge signal",
}


def built_in():
    shapes = [table.shape for table in builtin.tables(set(), set(), None)]
    return {
        shape.name + "_total" * (shape.type == "counter"): " ".join([shape.type, *shape.labelnames])
        for shape in shapes
    }


def test_the_promised_metrics_are_there_from_the_start(console):
    assert PROMISED.items() <= built_in().items()
    text = console().value("ct.generate_latest().decode()")
    assert set(re.findall(r"# TYPE (\S+)", text)) == built_in().keys()
    assert builtin.llm_call_duration_seconds._shape.layout[-1] == 600


def test_the_manual_lists_every_built_in_metric():
    page = (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.*) \|([^|]*)\|$", page.partition("## Built-in")[2], re.MULTILINE)
    listed = {
        name: labels.replace(",", "").split()
        for names, labels in rows
        for name in re.findall(r"`(\w+)`", names)
    }
    actual = {name: declared.split()[1:] for name, declared in built_in().items()}
    assert actual.items() <= listed.items()
    assert all(name.startswith(("python_gc_", "process_")) for name in listed.keys() - actual.keys())


@pytest.mark.skipif(sys.implementation.name != "cpython", reason="PyPy's contextvars imports collections")
def test_one_counter_loads_nothing_heavy(tmp_path):
    source = """
        import sys
        before = set(sys.modules)
        import cortex_telemetry as ct
        ct.Counter("jobs", "", ["queue"]).labels("a").inc()
        print(*set(sys.modules) - before)
    """
    loaded = set(run_script(source, cwd=tmp_path).stdout.split())
    heavy = {"typing", "re", "threading", "logging", "collections", "functools", "enum", "json"}
    assert "cortex_telemetry.metrics.series" in loaded
    assert not loaded & {*heavy, "cortex_telemetry.metrics.builtin"}


@pytest.mark.parametrize("before", ["", "ct.generate_latest()"])
def test_an_own_metric_displaces_an_unused_built_in(console, before):
    app = console(f"{BUILTIN}; {before}")
    app.run("ct.Counter('errors_total', 'Mine.', ['code']).labels(500).inc()")
    app.run("ct.Gauge('recalls', 'Mine.').set(2); ct.Gauge('memory_mb', 'Mine.').set(3)")
    app.run("builtin.errors_total.labels('KeyError').inc(); builtin.recalls_total.inc()")
    seen = app.scrape()
    assert [(sample.labels, sample.value) for sample in seen.samples("errors_total")] == [
        ({"code": "500"}, 1)
    ]
    assert (seen.value("recalls"), seen.value("recalls_total"), seen.value("memory_mb")) == (2, None, 3)
    assert seen.value("cortex_telemetry_dropped_total", kind="metric", reason="displaced") == 2


@pytest.mark.parametrize("before", ["", "builtin.tool_duration_seconds"])
def test_an_own_metric_with_the_same_labels_also_gets_the_built_in_writes(console, before):
    app = console(f"{BUILTIN}; {before}")
    app.run("ct.Histogram('tool_duration_seconds', 'Mine.', ['tool'], buckets=[7]).labels('a').observe(1)")
    app.run("builtin.tool_duration_seconds.labels('a').observe(1)")
    [family] = [family for family in app.scrape() if family.name == "tool_duration_seconds"]
    assert (family.documentation, family.samples[0][1:3]) == ("Mine.", ({"tool": "a", "le": "7.0"}, 2))


def test_a_used_built_in_keeps_its_name():
    builtin.skills_loaded_total.labels("test").inc()
    assert ct.Counter("skills_loaded_total", "", ["skill"]) is builtin.skills_loaded_total
    with pytest.raises(ValueError, match=r"counter with labels \['skill'\]"):
        ct.Counter("skills_loaded_total", "", ["other"])


def test_standard_collectors_can_be_unregistered_and_put_back(console):
    app = console("ct.REGISTRY.unregister(ct.PLATFORM_COLLECTOR)")
    assert not app.scrape().samples("python_info")
    app.run("ct.REGISTRY.register(ct.PLATFORM_COLLECTOR)")
    assert app.scrape().samples("python_info")


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="frees memory as Linux does")
def test_cpu_memory_and_uptime_are_real(console):
    app = console(
        "import mmap, time; block = mmap.mmap(-1, 64 * 2**20); block.write(bytes(64 * 2**20)[: 2**26])"
    )
    first = app.scrape()
    app.run("block.close(); end = time.process_time() + 0.15\nwhile time.process_time() < end: pass")
    busy = app.scrape()
    app.run("time.sleep(0.3)")
    idle = app.scrape()
    assert first.value("memory_mb") - busy.value("memory_mb") > 50
    assert idle.value("cpu_percent") < busy.value("cpu_percent") <= 110
    assert (
        0.45
        < idle.value("uptime_seconds") - first.value("uptime_seconds")
        < idle.value("uptime_seconds")
        < 60
    )
    assert idle.value("process_cpu_seconds_total") > 0.15


def test_promtool_objects_only_to_the_unit_of_memory_mb(console):
    promtool = subjects.program("promtool")
    app = console(BUILTIN)
    app.run(
        "for name in builtin.NAMES:\n"
        "    family = getattr(builtin, name)\n"
        "    series = family.labels(*family._labelnames) if family._labelnames else family\n"
        "    getattr(series, family._writers[0])(1)"
    )
    text = app.value("ct.generate_latest()")
    done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True)
    assert (done.stdout + done.stderr).decode().splitlines() == [
        "memory_mb metric names should not contain abbreviated units"
    ]


def test_credentials_are_masked_in_built_in_labels():
    with ct.testing.capture() as seen:
        for _ in range(3):
            with ct.mcp_call("https://bob:hunter2secret@localhost/sse", "tools/list"):
                pass
        with ct.tool_execution("secrets:list"):
            pass
    assert seen.metric("tool_calls_total", tool="secrets:list") == 1
    assert b"hunter2secret" not in ct.generate_latest()
    [server] = re.findall(r'mcp_calls_total\{[^}]*server="([^"]*masked[^"]*)"', ct.generate_latest().decode())
    assert seen.metric("mcp_calls_total", server=server) == 3
