"""The package installs outside the checkout, from a wheel and from git, and pulls in nothing."""

import json
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from tests.support import subjects
from tests.support.processes import ROOT, run_python

OUTSIDE = {"PYTHONPATH": ""}


@pytest.fixture
def source(tmp_path):
    subjects.package("hatchling")
    folder = tmp_path / "source"
    shutil.copytree(
        ROOT / "cortex_telemetry", folder / "cortex_telemetry", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def install_and_run_the_demo(requirement, folder):
    # With no index, a dependency would fail the install.
    options = ["--no-index", "--no-build-isolation", "--target", "site"]
    run_python("-m", "pip", "install", *options, requirement, cwd=folder, env=OUTSIDE)
    installed = sorted(path.name.partition("-")[0] for path in (folder / "site").iterdir())
    assert installed == ["bin", "cortex_telemetry", "cortex_telemetry"]
    command = ["-S", folder / "site" / "bin" / "cortex-telemetry"]
    assert "agent_turn" in run_python(*command, "demo", cwd=folder, env={"PYTHONPATH": "site"}).stdout
    bill = run_python(*command, "cost", "--by", "tenant_id", "--json", cwd=folder, env={"PYTHONPATH": "site"})
    assert all(float(row["cost_usd"]) > 0 for row in json.loads(bill.stdout)["rows"])


def test_the_wheel_and_the_sdist_hold_every_file_and_the_wheel_installs(source, tmp_path):
    subjects.package("build")
    expected = {path.relative_to(source).as_posix() for path in source.glob("cortex_telemetry/**/*.*")}
    assert {"cortex_telemetry/py.typed", "cortex_telemetry/lens/web/static/index.html"} <= expected
    run_python("-m", "build", "--no-isolation", source, cwd=tmp_path, env=OUTSIDE)
    [wheel], [sdist] = source.glob("dist/*.whl"), source.glob("dist/*.tar.gz")
    with zipfile.ZipFile(wheel) as built, tarfile.open(sdist) as packed:
        assert expected <= set(built.namelist())
        assert expected <= {name.partition("/")[2] for name in packed.getnames()}
    install_and_run_the_demo(wheel, tmp_path)


def test_a_git_url_installs(source, tmp_path):
    git = [subjects.program("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the package"]):
        subprocess.run([*git, *step], check=True)
    install_and_run_the_demo(f"git+{source.as_uri()}", tmp_path)
