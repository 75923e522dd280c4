import math
import uuid
from decimal import Decimal
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry import health
from tests.support.processes import run_script


def test_a_score_from_another_process_joins_its_trace_and_leaves_its_times():
    ct.configure()
    with ct.agent_turn("s-1") as turn:
        ct.record_score("grounded", True)
        ct.record_score("tone", "curt", comment="no greeting")
    assert ct.flush()
    [before] = ct.Lens().traces()
    later = (
        "import cortex_telemetry as ct\n"
        f"ct.configure(); ct.record_score('helpful', 0.25, trace_id='{turn.trace_id}')"
    )
    run_script(later, cwd=Path.cwd())

    lens = ct.Lens()
    [after] = lens.traces(where=["score.helpful<0.5", "score.tone=curt", "score.grounded=true"])
    assert after == before._replace(scores={"grounded": True, "tone": "curt", "helpful": 0.25})
    assert lens.traces(where="score.helpful>0.5") == lens.traces(where="score.tone!=curt") == []
    assert "score tone=curt  no greeting" in str(lens.trace())


def test_ids_and_values_count_as_applications_hold_them():
    number = 0xABC << 100
    with ct.testing.capture() as captured:
        for given in number, uuid.UUID(int=number), f" {number:032X}":
            ct.record_score("stars", Decimal(4), given, span_id=7)
    assert [(each.trace_id, each.span_id, each.value) for each in captured.scores] == [
        (f"{number:032x}", f"{7:016x}", 4.0)
    ] * 3


def test_an_unusable_score_is_counted_and_only_a_mistake_in_code_raises(monkeypatch):
    drops = []
    monkeypatch.setattr(health, "drop", lambda kind, reason, detail: drops.append(reason))
    with ct.testing.capture() as captured:
        ct.record_score("helpful", 1)
        ct.record_score("helpful", 1, trace_id="request-7")
        for value in None, math.nan, [1]:
            ct.record_score("helpful", value, trace_id="a" * 32)
        with pytest.raises(TypeError, match="needs a name first"):
            ct.record_score(0.5, "helpful")
    assert (list(captured.scores), drops) == ([], ["no_trace"] * 2 + ["unreadable"] * 3)
