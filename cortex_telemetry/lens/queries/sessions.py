"""Sessions: the turns that share a ``session_id``. A session's spend is the bill's for that id."""

from __future__ import annotations

import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from ...records import Score, SpanRecord
from .. import times
from ..db import filters, schema
from ..db.conditions import Sql
from ..db.rows import as_text
from . import chat, ranking, scores, spend, summaries
from .costs import Bill
from .spend import Spend
from .tree import Attribution, Trace, attribution_of

_HAS_SESSION = "instr(attributes, '\"session_id\":')"
# The other attribution fields change with each turn.
_LASTING_FIELDS = ("tenant_id", "user_id", "feature")
_TRACES_AT_A_TIME = 256


class SessionSummary(NamedTuple):
    session_id: str
    turns: int
    error_count: int  # failed spans in the traces of its turns
    first_ns: int  # the starts of its first turn and of its last
    last_ns: int
    attribution: Attribution
    scores: dict[str, scores.Value]  # by name, the mean, or the commonest label
    spend: Spend
    cursor: str  # pass it as ``after`` to get the sessions that follow

    def to_dict(self) -> dict[str, Any]:
        fields = self._asdict()
        del fields["spend"]
        return {
            **fields,
            "first": times.iso(self.first_ns),
            "last": times.iso(self.last_ns),
            **self.spend.to_dict(),
        }


class Turn(NamedTuple):
    record: SpanRecord
    error_count: int
    spend: Spend
    scores: list[Score]
    messages: list[chat.Message]  # empty unless content was captured

    def to_dict(self) -> dict[str, Any]:
        record = self.record
        return {
            **{name: getattr(record, name) for name in ("trace_id", "span_id", "name", "start_ns", "end_ns")},
            "turn_id": record.attributes.get("turn_id"),
            "start": times.iso(record.start_ns),
            "duration_ms": (record.end_ns - record.start_ns) / 1e6,
            "error_count": self.error_count,
            **self.spend.to_dict(),
            "scores": list(map(scores.to_dict, self.scores)),
            "messages": [message.to_dict() for message in self.messages],
        }


class Session(NamedTuple):
    summary: SessionSummary
    turns: list[Turn]  # oldest first; the latest ones, if the session has more than the limit
    dropped: dict[str, int]  # by kind, the records that any process failed to store at about that time

    def notes(self) -> list[str]:
        """Why the turns do not add up to the session."""
        hidden = self.summary.turns - len(self.turns)
        unplaced = self.summary.spend.calls - sum(turn.spend.calls for turn in self.turns)
        notes = [spend.describe_drops(self.dropped)] if self.dropped else []
        if hidden:
            notes.append(f"The first {hidden:,} turns are in the total, and are not shown.")
        elif unplaced > 0:
            notes.append(
                f"The total includes {unplaced:,} of the session's calls whose turns are not stored."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        turns = [turn.to_dict() for turn in self.turns]
        return {
            **self.summary.to_dict(),
            "turn_count": self.summary.turns,
            "turns": turns,
            "notes": self.notes(),
        }


class _Bearer(NamedTuple):
    """A span that has a session id."""

    start_ns: int
    trace_id: str
    span_id: str
    is_turn: bool
    attributes: dict[str, Any]


def page(
    db: sqlite3.Connection, bill: Bill, wanted: ranking.Wanted, limit: int | None, after: str | None
) -> list[SessionSummary]:
    """The sessions that have a matching trace, in the order of the newest such trace."""
    listed = newest(db, wanted, limit, after)
    traces = traces_of(db, [session for session, _ in listed])
    return [summarise(db, bill, session, traces[session], cursor)[0] for session, cursor in listed]


def newest(
    db: sqlite3.Connection, wanted: ranking.Wanted, limit: int | None, after: str | None
) -> list[tuple[str, str]]:
    """The id and the cursor of each session of that page."""
    wanted = wanted.narrowed(filters.traces_with_span(Sql(_HAS_SESSION)))._replace(in_session=True)
    return list(islice(_newest_first(db, wanted, after), limit))


def traces_of(db: sqlite3.Connection, sessions: Collection[str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    if schema.is_indexed(db):
        query = (
            "SELECT trace_id FROM labels JOIN traces ON id = trace WHERE field = 'session_id' AND value = ?"
        )
        for session in sessions:
            found[session].update(trace_id for (trace_id,) in db.execute(query, (session,)))
    elif sessions := set(sessions):
        query = f"SELECT attribute(attributes, 'session_id'), trace_id FROM spans WHERE {_HAS_SESSION}"
        for session, trace_id in db.execute(query):
            if session in sessions:
                found[session].add(trace_id)
    return found


def summarise(
    db: sqlite3.Connection, bill: Bill, session: str, trace_ids: Iterable[str], cursor: str = ""
) -> tuple[SessionSummary, list[tuple[int, str, str]]]:
    """The summary, and the start, trace id and span id of each turn, in order."""
    turns, errors = [], 0
    judged: list[dict[str, scores.Value]] = []
    attribution: Attribution = {}
    for trace_id in trace_ids:
        own = _turns_in(db, trace_id, session)
        turns += [turn[:3] for turn in own]
        attribution_of((turn.attributes for turn in own), attribution)
        errors += len(set(summaries.span_rows(db, trace_id, "span_id", "status = 'error'")))
        judged += filter(None, [scores.latest(scores.of_trace(db, trace_id))])
    turns.sort()
    total = spend.NOTHING
    for event, amount, _ in map(bill.priced, bill.calls(Sql("session_id = ?", (session,)))):
        total = total.plus(amount)
        attribution_of([event.context], attribution)
    who = {field: values for field, values in attribution.items() if field in _LASTING_FIELDS}
    period = turns[0][0], turns[-1][0]
    return SessionSummary(
        session, len(turns), errors, *period, who, scores.typical(judged), total, cursor
    ), turns


def read_turns(db: sqlite3.Connection, bill: Bill, places: Iterable[tuple[int, str, str]]) -> list[Turn]:
    turns = []
    told: set[chat.Message] = set()
    trace: Trace | None = None
    for _, trace_id, span_id in places:
        if trace is None or trace.trace_id != trace_id:
            trace = summaries.whole(db, bill, trace_id)
        top, *_ = inside = trace.subtree(span_id)
        records = [span.record for span in inside]
        elsewhere = {span.record.span_id for span in trace.spans if span.depth} - {
            each.span_id for each in records
        }
        own_scores = [score for score in trace.scores if score.span_id not in elsewhere]
        errors = sum(record.status == "error" for record in records)
        turns.append(Turn(top.record, errors, top.total, own_scores, chat.of_turn(records, told)))
    return turns


def _newest_first(
    db: sqlite3.Connection, wanted: ranking.Wanted, after: str | None
) -> Iterator[tuple[str, str]]:
    """Each session with its cursor: the place of its newest matching trace, then its id."""
    start, _, last_session = (after or "").partition("/")
    resumed = ranking.place_of(start) if after else None
    places = [resumed] if resumed else ranking.page(db, wanted, _TRACES_AT_A_TIME)
    seen: set[str] = set()
    while places:
        fresh = {}
        for place in places:
            for session in sorted(
                {_session_of(each) for each in _bearers(db, place[1]).values()} - seen - {None}
            ):
                seen.add(session)
                fresh[session] = place
        traces = traces_of(db, fresh) if resumed else {}
        for session, place in fresh.items():
            if resumed:  # An earlier page has listed any session with a newer trace.
                newest = max(ranking.among(db, wanted, traces[session]), default=place)
                if newest > resumed or (newest == resumed and session <= last_session):
                    continue
            yield session, f"{ranking.cursor_of(place)}/{session}"
        places = ranking.page(db, wanted, _TRACES_AT_A_TIME, places[-1])


def _bearers(db: sqlite3.Connection, trace_id: str) -> dict[str, _Bearer]:
    found = {}
    for start, span_id, name, text in summaries.span_rows(
        db, trace_id, "start_ns, span_id, name, attributes", _HAS_SESSION
    ):
        attributes = json.loads(text)
        found[span_id] = _Bearer(
            start, trace_id, span_id, "agent_turn" in (name, attributes.get("step")), attributes
        )
    return found


def _session_of(span: _Bearer) -> Any:
    return as_text(span.attributes.get("session_id"))


def _turns_in(db: sqlite3.Connection, trace_id: str, session: str) -> list[_Bearer]:
    """The session's outermost agent turns in a trace, or with none, the outermost spans that have its id."""
    bearers = {key: span for key, span in _bearers(db, trace_id).items() if _session_of(span) == session}
    turns = {key: span for key, span in bearers.items() if span.is_turn} or bearers
    if len(turns) < 2:
        return list(turns.values())
    parents = dict(summaries.span_rows(db, trace_id, "span_id, parent_id"))

    def is_outermost(span_id: str) -> bool:
        climbed = {span_id}
        while (span_id := parents.get(span_id, "")) and span_id not in climbed:
            if span_id in turns:
                return False
            climbed.add(span_id)
        return True

    # Spans whose parents form a cycle have no outermost one.
    return [span for key, span in turns.items() if is_outermost(key)] or [min(turns.values())]
