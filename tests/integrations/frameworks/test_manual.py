"""Each example in docs/frameworks.md runs against the mock provider, and bills its tenant."""

import re

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.processes import ROOT

PAGE = (ROOT / "docs" / "frameworks.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"^## (.+?)\n\n```python fragment\n(.*?)^```", PAGE, re.M | re.S))


@pytest.mark.filterwarnings("ignore::UserWarning:pydantic", "ignore::DeprecationWarning")
@pytest.mark.parametrize("subject", EXAMPLES)
def test_an_example_bills_its_tenant(model, recorder, monkeypatch, subject):
    source = EXAMPLES[subject]
    for name in re.findall(r"^(?:from|import) (\w+)", source, re.M):
        subjects.package(name)
    if "from agents" in source:
        subjects.package("agents").set_trace_processors([])
    for name in ("OPENAI_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", model.url)
    exec(source, {"ct": ct})
    assert ct.flush()
    session = "chat-1" if "chat-1" in source else None
    rows = [(row.context["tenant_id"], row.session_id, row.tokens.input) for row in recorder.usage]
    assert rows == [("acme", session, tokens_in) for _, tokens_in, _ in model.served] != []
