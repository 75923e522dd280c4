"""Draw a trace as a waterfall, in text."""

from __future__ import annotations

from collections.abc import Iterable

from ...records import Score, SpanRecord
from ...redaction.credentials import printable
from .. import times
from ..db.rows import as_text
from ..queries import scores
from ..queries.spend import Spend, describe_drops
from ..queries.tree import Attribution, Trace, TraceSpan
from ..wording import clipped, counted, duration, padded, paint, width_of

# Deeper spans show their depth as a number, so that a line stays short.
_MAX_INDENT = 12
_MAX_LABEL = 72
_MAX_MESSAGE = 160
_BAR_WIDTHS = (12, 60)
# By span name, the attribute that says which one it is, and the colour of its bar.
_SUBJECTS = {
    "llm_call": ("model", "magenta"),
    "tool_execution": ("tool_name", "green"),
    "mcp_call": ("server", "green"),
    "memory_retrieval": ("tier", "cyan"),
    "delegation": ("agent", "blue"),
    "generation": ("name", "blue"),
    "generation_attempt": ("attempt", "blue"),
    "optimizer_run": ("optimizer", "blue"),
    "optimizer_round": ("round", "blue"),
    "optimizer_candidate": ("candidate", "blue"),
}
_GAPS = {
    "missing": "gap: parent {} is missing from the store",
    "remote": "gap: parent {} is missing here; it ran in another service",
    "cycle": "gap: parent {} is also a descendant, so the cycle is cut here",
}
_TO_ASCII = str.maketrans("├└│─█", "|`|-#")
_TITLES = ("span", "duration", "self", "tokens in/out", "cost")


def render(trace: Trace, width: int = 100, colour: bool = False, ascii_only: bool = False) -> str:
    """A span's tokens and cost include its descendants'. The bars take what is left of ``width``."""
    glyphs = _TO_ASCII if ascii_only else {}
    lines = [
        (branch.translate(glyphs) + _label(span), *_figures(span))
        for span, branch in zip(trace.spans, _branches(trace.spans))
    ]
    widths = [max(map(width_of, column)) for column in zip(_TITLES, *lines)]
    bar_width = min(max(width - sum(widths) - 2 * len(widths), _BAR_WIDTHS[0]), _BAR_WIDTHS[1])

    def row(cells: tuple[str, ...], bar: str) -> str:
        figures = [cell.rjust(size) for cell, size in zip(cells[1:], widths[1:])]
        return "  ".join([padded(cells[0], widths[0]), bar, *figures])

    output = [*_heading(trace, colour), "", paint(row(_TITLES, "timeline".ljust(bar_width)), "dim", colour)]
    for span, cells in zip(trace.spans, lines):
        record = span.record
        if span.gap:
            output.append(
                paint(f"[{_GAPS[span.gap].format(printable(record.parent_id or ''))}]", "yellow", colour)
            )
        style = "red" if record.status == "error" else _SUBJECTS.get(record.name, ("", "blue"))[1]
        bar = paint(_bar(span, trace, bar_width).translate(glyphs), style, colour)
        output.append("  ".join([row(cells, bar), *_marks(span, colour)]).rstrip())
    if trace.unplaced.calls:
        unplaced = f"{counted(trace.unplaced.calls, 'call')} costing {trace.unplaced.describe_cost()}"
        output += ["", paint(f"The total includes {unplaced}, whose spans are not stored.", "yellow", colour)]
    if trace.dropped:
        output += ["", paint(describe_drops(trace.dropped), "yellow", colour)]
    return "\n".join(output)


def _heading(trace: Trace, colour: bool) -> list[str]:
    facts = [
        f"{times.from_ns(trace.start_ns):%Y-%m-%d %H:%M:%S} UTC",
        duration(trace.end_ns - trace.start_ns),
        counted(len(trace.spans), "span"),
    ]
    if trace.error_count:
        facts.append(paint(counted(trace.error_count, "error"), "red", colour))
    heading = [paint(f"trace {printable(trace.trace_id)}", "bold", colour), "  ".join(facts)]
    heading += describe_attribution(trace.attribution)
    spend = trace.spend
    if spend.calls:
        heading.append(
            f"{counted(spend.calls, 'model call')}  {spend.tokens_in:,} tokens in  {spend.tokens_out:,} out  "
            f"{spend.describe_cost()}  (prices {printable(trace.prices)})"
        )
    return heading + score_lines(trace.scores)


def describe_attribution(attribution: Attribution) -> list[str]:
    """One line, or none if there is no attribution."""
    fields = [clipped(f"{name}={','.join(values)}", _MAX_LABEL) for name, values in attribution.items()]
    return ["  ".join(fields)] if fields else []


def score_lines(judged: Iterable[Score]) -> list[str]:
    return [
        printable(f"score {score.name}={scores.shown(score.value)}  {score.comment or ''}".rstrip())
        for score in judged
    ]


def _branches(spans: list[TraceSpan]) -> list[str]:
    """The tree lines before each name. Read from the bottom, it is known whether a sibling follows."""
    continues: list[bool] = []  # by depth
    branches = []
    for span in reversed(spans):
        depth = span.depth
        del continues[depth + 1 :]
        continues += [False] * (depth + 1 - len(continues))
        trunk = "".join("│ " if more else "  " for more in continues[1 : min(depth, _MAX_INDENT)])
        fork = "" if depth == 0 else "├─" if continues[depth] else "└─"
        branches.append(trunk + fork + (f"({depth}) " if depth > _MAX_INDENT else ""))
        continues[depth] = True
    return branches[::-1]


def subject_of(record: SpanRecord) -> str:
    """Which model, tool or agent a span is about. Empty if its name says all."""
    known = _SUBJECTS.get(record.name)
    return (known and as_text(record.attributes.get(known[0]))) or ""


def _label(span: TraceSpan) -> str:
    name, subject = span.record.name, subject_of(span.record)
    return clipped(f"{name} {subject}" if subject else name, _MAX_LABEL)


def _figures(span: TraceSpan) -> tuple[str, str, str, str]:
    return (duration(span.record.end_ns - span.record.start_ns), duration(span.self_ns), *_usage(span.total))


def _usage(total: Spend) -> tuple[str, str]:
    return (f"{total.tokens_in:,}/{total.tokens_out:,}", total.describe_amount()) if total.calls else ("", "")


def _bar(span: TraceSpan, trace: Trace, width: int) -> str:
    scale = width / max(trace.end_ns - trace.start_ns, 1)
    start = min(int((span.record.start_ns - trace.start_ns) * scale), width - 1)
    end = max(round((span.record.end_ns - trace.start_ns) * scale), start + 1)
    return (" " * start + "█" * (end - start)).ljust(width)


def _marks(span: TraceSpan, colour: bool) -> list[str]:
    record = span.record
    warnings = span.total.caveats()
    if span.retries:
        warnings.append("retry" if span.retries == 1 else f"{span.retries} retries")
    if span.outcome:
        warnings.append(span.outcome)
    cut = {
        "attribute": record.dropped_attributes,
        "event": record.dropped_events,
        "link": record.dropped_links,
    }
    warnings += [f"{counted(count, noun)} dropped" for noun, count in cut.items() if count]
    marks = [paint(", ".join(warnings), "yellow", colour)] if warnings else []
    if record.status == "error":
        marks.append(paint(f"ERROR {clipped(record.status_message, _MAX_MESSAGE)}".rstrip(), "red", colour))
    return marks
