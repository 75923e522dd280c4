from tests.support.processes import run_python


def test_without_opentelemetry_the_bridge_says_what_to_install(tmp_path):
    source = "import cortex_telemetry as ct; ct.install_otel_bridge()"
    done = run_python("-S", "-c", source, cwd=tmp_path, check=False)
    assert done.stderr.rstrip().endswith("pip install opentelemetry-api")
