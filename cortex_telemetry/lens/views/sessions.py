"""Write one session for a terminal: its turns in order, each with its chat and scores."""

from __future__ import annotations

from ...redaction.credentials import printable
from .. import times
from ..queries.chat import Message
from ..queries.sessions import Session, Turn
from ..wording import counted, duration, padded, paint
from .waterfall import describe_attribution, score_lines

_ROLE_STYLES = {"user": "blue", "assistant": "magenta", "tool": "green"}
_ROLE_WIDTH = len("assistant")


def render(session: Session, colour: bool = False) -> str:
    summary = session.summary
    facts = [
        counted(summary.turns, "turn"),
        counted(summary.spend.calls, "model call"),
        summary.spend.describe_cost(),
    ]
    lines = [paint(f"session {printable(summary.session_id)}", "bold", colour), "  ".join(facts)]
    lines += describe_attribution(summary.attribution)
    for number, turn in enumerate(session.turns, summary.turns - len(session.turns) + 1):
        lines += ["", _heading(number, turn, colour)]
        lines += [f"  {line}" for message in turn.messages for line in _message_lines(message, colour)]
        lines += [f"  {line}" for line in score_lines(turn.scores)]
    for note in session.notes():
        lines += ["", paint(note, "yellow", colour)]
    return "\n".join(lines)


def _heading(number: int, turn: Turn, colour: bool) -> str:
    record = turn.record
    facts = [
        paint(f"turn {number}", "bold", colour),
        f"{times.from_ns(record.start_ns):%Y-%m-%d %H:%M:%S} UTC",
        duration(record.end_ns - record.start_ns),
        turn.spend.describe_cost() if turn.spend.calls else "",
        paint(counted(turn.error_count, "error"), "red", colour) if turn.error_count else "",
        paint(f"trace {printable(record.trace_id)}", "dim", colour),
    ]
    return "  ".join(filter(None, facts))


def _message_lines(message: Message, colour: bool) -> list[str]:
    said = [*message.text.splitlines(), *(f"calls {name}({given})" for name, given in message.tool_calls)]
    role = paint(padded(printable(message.role), _ROLE_WIDTH), _ROLE_STYLES.get(message.role, "dim"), colour)
    return [
        f"{' ' * _ROLE_WIDTH if place else role}  {printable(line)}".rstrip()
        for place, line in enumerate(said)
    ]
