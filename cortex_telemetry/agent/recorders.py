"""One-line recorders for the built-in metrics that no span feeds."""

from __future__ import annotations

from ..calls.accounting import label
from ..metrics import builtin
from .step import record_event


def record_intent(approved: object) -> None:
    """The validator approved or rejected an intent."""
    status = "approved" if approved else "rejected"
    builtin.validator_intents_total.labels(status).inc()
    record_event("intent", {"status": status})


def record_job(status: object) -> None:
    """A scheduled job ended with ``status``."""
    builtin.scheduler_jobs_total.labels(label(status)).inc()
    record_event("job", {"status": status})


def record_consolidation(tier: object) -> None:
    """Memories were consolidated into ``tier``."""
    builtin.memory_consolidations_total.labels(label(tier)).inc()
    record_event("consolidation", {"tier": tier})


def set_qm_accuracy(signal: object, value: float) -> None:
    """How accurate one of the quartermaster's signals is now."""
    builtin.qm_accuracy.labels(label(signal)).set(value)


def set_mqm_weight(signal: object, value: float) -> None:
    """The weight that one signal has now."""
    builtin.mqm_weights.labels(label(signal)).set(value)
