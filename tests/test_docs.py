"""The manual's examples run, its links lead somewhere, and its tables match the code."""

import ast
import json
import re

import pytest

from cortex_telemetry import health
from cortex_telemetry.config import settings
from cortex_telemetry.text import camel_case
from tests.support import subjects
from tests.support.processes import ROOT, run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
THIRD_PARTY = set(
    "agents anthropic boto3 celery django fastapi flask google langchain langchain_openai langgraph litellm "
    "mcp openai opentelemetry prometheus_client pydantic_ai".split()
)


def text(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


# A block marked "python fragment" needs something that only the reader has, such as a collector.
EXAMPLES = [
    pytest.param(source, id=f"{page.name}-{number}")
    for page in PAGES
    for number, source in enumerate(re.findall(r"^```python\n(.*?)^```", text(page), re.M | re.S), 1)
]


@pytest.mark.parametrize("source", EXAMPLES)
def test_an_example_runs(source, tmp_path):
    for name in set(re.findall(r"^(?:from|import) (\w+)", source, re.M)) & THIRD_PARTY:
        subjects.package(name)
    assert "Traceback" not in run_script(source, cwd=tmp_path).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_fragments_compile(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for fragment in re.findall(r"^```python fragment\n(.*?)^```", text(page), re.M | re.S):
        compile(fragment, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def test_the_readme_lists_every_page():
    readme = text(ROOT / "README.md")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_settings_table_matches_the_code():
    documented = {
        (section.split()[0], key): json.loads(default) if default else None
        for section in text("settings.md").split("\n## ")[1:]
        for key, default in re.findall(r"^\| `(\w+)` \| (?:`(.+?)` )?\|", section, re.M)
    }
    defaults = json.loads(json.dumps(settings.Settings()._asdict()))
    assert documented == {
        (section, camel_case(name)): defaults[name]
        for section, names in settings.SECTIONS.items()
        for name in names
    }


def test_the_health_table_matches_the_code():
    documented = dict(re.findall(r"^\| `cortex_telemetry_(\w+)` \| (.+) \|", text("tracing.md"), re.M))
    assert documented == {
        name: ", ".join(labels) for name, (_, labels) in {**health.COUNTERS, **health.GAUGES}.items()
    }
