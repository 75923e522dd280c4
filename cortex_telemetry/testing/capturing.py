"""Collect the spans, usage and metrics of a block of code, apart from the backends and from other tests."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..metrics.model import CUMULATIVE, sample_names
from ..metrics.registry import REGISTRY

if TYPE_CHECKING:
    from ..records import Score, SpanRecord, UsageEvent

_Values = dict[tuple[str, frozenset[tuple[str, str]]], float]


class Captured:
    """Spans and usage events as a backend would get them, in the order that they ended."""

    def __init__(self) -> None:
        self.spans: list[SpanRecord] = []
        self.usage: list[UsageEvent] = []
        # The calls that gave no usage event, such as abandoned streams.
        self.incomplete: list[UsageEvent] = []
        self.scores: list[Score] = []
        self._before = _read_metrics(gauges=False)
        self._after: _Values | None = None

    def span(self, name: str) -> SpanRecord:
        """The one span called ``name``."""
        found = [span for span in self.spans if span.name == name]
        if len(found) != 1:
            names = sorted({span.name for span in self.spans})
            raise LookupError(f"Expected one span named {name!r}, but {len(found)} ended. Seen: {names}.")
        return found[0]

    def metric(self, name: str, labels: Mapping[str, object] | None = None, /, **more: object) -> float:
        """How much a sample grew inside the block, or a gauge's value. Labels left out are summed over."""
        wanted = {(label, str(value)) for label, value in {**(labels or {}), **more}.items()}
        after = _read_metrics(gauges=True) if self._after is None else self._after
        series = [pairs for sample, pairs in after if sample == name]
        if not series and not _is_declared(name):
            raise LookupError(f"No metric has a sample named {name!r}. A counter's ends in _total.")
        known = {label for pairs in series for label, _ in pairs}
        if series and (unknown := {label for label, _ in wanted} - known):
            raise LookupError(f"Sample {name!r} has no label {min(unknown)!r}. Use one of {sorted(known)}.")
        return sum(
            (
                value - self._before.get(key, 0)
                for key, value in after.items()
                if key[0] == name and wanted <= key[1]
            ),
            0.0,
        )


def _read_metrics(gauges: bool) -> _Values:
    return {
        (sample.name, frozenset(sample.labels.items())): sample.value
        for family in REGISTRY.collect()
        if gauges or family.type in CUMULATIVE
        for sample in family.samples
    }


def _is_declared(name: str) -> bool:
    return any(name in sample_names(family) for family in REGISTRY.collect())


@contextmanager
def capture() -> Iterator[Captured]:
    """Record every span and usage event of this process, configured or not, and send the backends none."""
    # Not at the top: a vendored copy may have only the metrics.
    from .. import runtime
    from ..config import settings
    from ..redaction import credentials
    from ..redaction.identifiers import masked_event
    from ..usage.events import NoLedger

    seen = Captured()

    class Ledger(NoLedger):
        def add_usage(self, event: UsageEvent) -> None:
            (seen.incomplete if event.incomplete else seen.usage).append(masked_event(event))

        def add_score(self, score: Score) -> None:
            seen.scores.append(score)

    def take_span(span: Any, size: int) -> None:
        seen.spans += runtime.span_kind(settings.active, credentials.active).finish([span])

    previous = runtime.divert((take_span, Ledger()))
    try:
        yield seen
    finally:
        runtime.divert(previous)
        seen._after = _read_metrics(gauges=True)
