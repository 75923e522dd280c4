"""The browser's queries. An endpoint takes the query of an address, and gives JSON values or a file."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import times
from ..db.conditions import Filter
from ..queries import costs, periods
from ..queries.calls import Call
from ..queries.report import CostReport
from ..queries.spend import by_kind
from ..spreadsheets import csv_lines, workbook
from ..store import Lens
from ..views import shapes
from ..views.page import trace_page
from . import optimizers, overview

Query = Mapping[str, str]

ROWS_PER_PAGE = 50
MOST_GROUPS = 500
_TOP_SHOWN = 6
# As address.js writes a filter.
_FILTER = re.compile(r"(where|without)\.(.*?)([!<>]=|[<>])?", re.DOTALL)
_LIST_FILTERS = ("since", "until", "status", "search", "name", "min_duration", "after")


def _period(query: Query) -> tuple[str | None, str | None]:
    return query.get("since") or None, query.get("until") or None


def _where(query: Query) -> list[Filter]:
    named = [(_FILTER.fullmatch(name), value) for name, value in query.items()]
    return [
        Filter(parts[2], parts[3] or "=", value if parts[1] == "where" else None)
        for parts, value in named
        if parts
    ]


def _dropped(lens: Lens, query: Query) -> str | None:
    return shapes.drop_notice(by_kind(lens.dropped(*_period(query))))


def _store(lens: Lens, query: Query) -> dict[str, Any]:
    prices, is_empty = lens.price_version(), overview.extent(lens) is None
    return {"paths": lens.paths, "prices": prices, "is_empty": is_empty, "dropped": _dropped(lens, query)}


def _page(
    lens: Lens,
    query: Query,
    find: Callable[..., Sequence[Any]],
    shape: Callable[[Any], object],
    *options: str,
) -> dict[str, Any]:
    chosen = {name: query[name] for name in (*_LIST_FILTERS, *options) if query.get(name)}
    found = find(limit=ROWS_PER_PAGE + 1, where=_where(query), **chosen)
    page = found[:ROWS_PER_PAGE]
    following = page[-1].cursor if len(found) > len(page) else None
    return {"rows": list(map(shape, page)), "next": following, "dropped": _dropped(lens, query)}


def _cost(lens: Lens, query: Query, most: int = MOST_GROUPS) -> dict[str, Any]:
    by = costs.checked_fields(query.get("by", ""))
    timed = [field for field in by if field in periods.TIME_FORMATS]
    sort = query.get("sort") or next(iter(timed), "cost_usd")
    report = lens.cost(by, *_period(query), where=_where(query), sort=sort, limit=most)
    period = times.window(*_period(query))

    def part_of_period(key: Sequence[Any]) -> dict[str, str]:
        own = [times.window(*periods.period_of(field, key[by.index(field)])) for field in timed]
        return overview.shared_part(period, *own) if timed else {}

    return {
        "prices": report.prices,
        "warnings": report.warnings(),
        "has_traces": not lens.is_shared,
        "total": report.total.to_dict(),
        "groups": report.groups,
        "sort": sort,
        "rows": [
            {"keys": row.key, "period": part_of_period(row.key), **row.spend.to_dict()} for row in report.rows
        ],
    }


def _whole_bill(lens: Lens, query: Query) -> CostReport:
    return lens.cost(
        query.get("by", ""), *_period(query), where=_where(query), sort=query.get("sort") or None
    )


def _calls(lens: Lens, query: Query) -> Iterator[Sequence[Any]]:
    return Call.table(lens.calls(*_period(query), _where(query)))


def _stats(lens: Lens, query: Query, by: str, most: int, compare: bool) -> dict[str, Any]:
    name = query.get("name") or None
    report = lens.stats(by, *_period(query), _where(query), name=name, limit=most, compare=compare)
    rows = [{"keys": row.key, **row.figures, "previous": row.previous} for row in report.rows]
    return {"rows": rows, "groups": report.groups, "notes": report.notes, "description": report.describe()}


# A name with an extension gives a file of that type. One that may be large comes in pieces.
ENDPOINTS: dict[str, Callable[[Lens, Query], dict[str, Any] | str | bytes | Iterator[str]]] = {
    "about": lambda lens, query: {"has_traces": not lens.is_shared},
    "store": _store,
    "spend": lambda lens, query: overview.spend(lens, *_period(query), _where(query)),
    "activity": lambda lens, query: overview.activity(lens, *_period(query)),
    "tools": lambda lens, query: _stats(lens, query, "tool_name", _TOP_SHOWN, compare=False),
    "top": lambda lens, query: _cost(lens, query, most=_TOP_SHOWN),
    "traces": lambda lens, query: _page(lens, query, lens.traces, shapes.trace_row, "order", "by_calls"),
    "trace": lambda lens, query: shapes.waterfall(lens.trace(query.get("id", "last"))),
    "trace.html": lambda lens, query: trace_page(lens.trace(query.get("id", "last"))),
    "cost": _cost,
    "cost.csv": lambda lens, query: csv_lines(_whole_bill(lens, query).cells()),
    "calls.csv": lambda lens, query: csv_lines(_calls(lens, query)),
    "calls.xlsx": lambda lens, query: workbook(
        _calls(lens, query), lens.cost((), *_period(query), _where(query)).footnotes()
    ),
    "cost.xlsx": lambda lens, query: _whole_bill(lens, query).to_xlsx(),
    "stats": lambda lens, query: _stats(lens, query, query.get("by", ""), MOST_GROUPS, compare=True),
    "sessions": lambda lens, query: _page(lens, query, lens.sessions, shapes.session_row),
    "session": lambda lens, query: shapes.session(lens.session(query.get("id", ""))),
    "optimizers": lambda lens, query: optimizers.runs(lens, *_period(query)),
    "optimizer": lambda lens, query: optimizers.run(lens.trace(query.get("trace", "")), query.get("span")),
}
