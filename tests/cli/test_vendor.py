"""A vendored copy, run with no site-packages and no checkout on its path."""

import json
import os
import zipapp

import pytest

import cortex_telemetry as ct
from cortex_telemetry.cli.main import main
from tests.support.otlp import Receiver
from tests.support.processes import run_python, write_script

# Uses every engine, and checks the bill through the store and the bundled prices.
WHOLE_JOB = """
def whole_job(ct, store="lens.db"):
    ct.configure(lens_path=store)
    with ct.usage_context(tenant_id="acme"), ct.agent_turn(provider="openai", model="gpt-4o"):
        with ct.llm_call(provider="openai", model="gpt-4o") as call:
            call.record({"model": "gpt-4o", "usage": {"prompt_tokens": 1000, "completion_tokens": 0}})
    assert ct.flush()
    assert b'agent_turns_total{' in ct.generate_latest()
    lens = ct.Lens(store)
    assert "llm_call" in lens.trace("last")._repr_html_()
    print(len(lens.trace("last").spans), float(lens.cost(by=["tenant_id"]).total.cost_usd))
"""


def isolated(source, folder, *paths):
    script = write_script(
        folder, f"import sys\nsys.path[:0] = {list(map(str, paths))}\n{source}", "isolated.py"
    )
    return run_python("-I", "-S", script, cwd=folder)


def vendor(folder, *options):
    assert main(["vendor", str(folder), *options]) == 0
    return folder / "cortex_telemetry"


def test_two_copies_work_side_by_side_renamed_and_inside_another_package(tmp_path):
    vendor(tmp_path / "lib").rename(tmp_path / "lib" / "observability")
    vendor(tmp_path / "lib" / "app" / "third_party")
    source = """
import observability
from app.third_party import cortex_telemetry
whole_job(observability, "first.db")
whole_job(cortex_telemetry, "second.db")
assert "cortex_telemetry" not in sys.modules
labels = {"provider": "openai", "model": "gpt-4o"}
assert observability.REGISTRY.get_sample_value("agent_turns_total", labels) == 1
"""
    assert isolated(WHOLE_JOB + source, tmp_path, "lib").stdout.split() == ["2", "0.0025"] * 2


def test_a_zipped_copy_runs_and_vendors_itself(tmp_path):
    original = vendor(tmp_path / "lib")
    zipapp.create_archive(tmp_path / "lib", tmp_path / "app.pyz", main="cortex_telemetry.cli.main:main")
    done = isolated(f"{WHOLE_JOB}\nimport cortex_telemetry\nwhole_job(cortex_telemetry)", tmp_path, "app.pyz")
    assert done.stdout.split() == ["2", "0.0025"]
    run_python("-I", "-S", "app.pyz", "vendor", "again", cwd=tmp_path)

    def files(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    assert files(tmp_path / "again" / "cortex_telemetry") == files(original)


def test_metrics_alone(tmp_path):
    copy = vendor(tmp_path / "lib", "--only", "metrics")
    assert {path.name for path in copy.iterdir() if path.is_dir()} == {
        *"config context lifecycle metrics redaction testing".split()
    }
    source = """
import urllib.request
import cortex_telemetry as ct
latency = ct.Histogram("latency_seconds", "Latency.")
latency.time()(lambda: None)()
server, _ = ct.start_http_server(0, "127.0.0.1")
text = urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/metrics").read().decode()
print(ct.testing.parse_metrics(text).value("latency_seconds_count"))
try:
    ct.span
except AttributeError as error:
    print(error)
"""
    count, error = isolated(source, tmp_path, "lib").stdout.splitlines()
    assert float(count) == 1 and "without --only" in error


@pytest.mark.parametrize("parts", ["tracing", "Metrics, tracing"])
def test_tracing_without_the_rest_reaches_every_backend(tmp_path, parts):
    copy = vendor(tmp_path / "lib", "--only", parts)
    assert not (copy / "agent").exists()
    with Receiver() as receiver:
        source = f"""
import cortex_telemetry as ct
ct.configure(backend=["lens", "stdout", "otlp"], otlp_endpoint={receiver.url!r})
with ct.usage_context(tenant_id="acme"):
    ct.traced("job")(lambda: ct.inject({{}}))()
assert ct.flush()
"""
        done = isolated(source, tmp_path, "lib")
    assert (json.loads(done.stdout)["name"], done.stderr) == ("job", "")
    assert [span["name"] for span in receiver.spans()] == ["job"]
    assert bool(receiver.metrics()) == ("Metrics" in parts)
    assert ct.Lens("lens.db").trace("last").name == "job"


def test_vendoring_again_replaces_only_a_vendored_copy(tmp_path, capsys):
    copy = vendor(tmp_path)
    vendor(tmp_path, "--only", "metrics", "--json")
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["only"] == ["metrics"]
    assert f"{ct.__version__}, only metrics" in (copy / "VENDORED.txt").read_text()
    assert not (copy / "lens").exists() and os.listdir(tmp_path) == ["cortex_telemetry"]

    (copy / "VENDORED.txt").unlink()
    assert main(["vendor", str(tmp_path)]) == 1
    assert main(["vendor", str(tmp_path), "--only", "metric"]) == 2
    errors = capsys.readouterr().err
    assert "not a vendored copy" in errors and "Did you mean 'metrics'" in errors
    assert (copy / "metrics").is_dir() and not (copy / "lens").exists()
