"""What the browser can ask. An endpoint takes the query of an address, and gives JSON values or a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..errors import QueryError
from ..queries.costs import TIME_FORMATS
from ..queries.spend import Spend, by_kind
from ..views.report import CostReport, CostRow
from . import optimizers, overview, shapes
from .page import trace_page

if TYPE_CHECKING:
    from ..store import Lens

Query = Mapping[str, str]

TRACES_PER_PAGE = 50
MOST_COST_ROWS = 500
_TOP_SHOWN = 6
_WHERE = "where."


def _period(query: Query) -> tuple[str | None, str | None]:
    return query.get("since"), query.get("until")


def _where(query: Query) -> dict[str, str]:
    return {name.removeprefix(_WHERE): value for name, value in query.items() if name.startswith(_WHERE)}


def _dropped(lens: Lens, query: Query) -> str | None:
    return shapes.drop_notice(by_kind(lens.dropped(*_period(query))))


def _store(lens: Lens, query: Query) -> dict[str, Any]:
    return {
        "paths": lens.paths,
        "prices": lens.prices.version,
        "is_empty": overview.extent(lens) is None,
        "dropped": _dropped(lens, query),
    }


def _traces(lens: Lens, query: Query) -> dict[str, Any]:
    names = ("since", "until", "status", "search", "min_duration", "order", "after")
    chosen = {name: query[name] for name in names if name in query}
    found = lens.traces(limit=TRACES_PER_PAGE + 1, where=_where(query), **chosen)
    page = found[:TRACES_PER_PAGE]
    return {
        "traces": list(map(shapes.list_row, page)),
        "next": page[-1].cursor if found != page else None,
        "dropped": _dropped(lens, query),
    }


def _bill(lens: Lens, query: Query) -> CostReport:
    return lens.cost(query.get("by", ""), *_period(query), where=_where(query))


def _cost(lens: Lens, query: Query, most: int = MOST_COST_ROWS) -> dict[str, Any]:
    report = _bill(lens, query)
    sort = query.get("sort") or next((field for field in report.by if field in TIME_FORMATS), "cost_usd")
    rows = _sorted(report, sort)[:most]
    return {
        "prices": report.prices,
        "dropped": shapes.drop_notice({"usage": report.dropped_calls} if report.dropped_calls else {}),
        "total": report.total.to_dict(),
        "groups": len(report.rows),
        "sort": sort,
        "rows": [{"keys": row.key, **row.spend.to_dict()} for row in rows],
    }


def _sorted(report: CostReport, column: str) -> list[CostRow]:
    """Names from A to Z, and figures from the largest."""
    if column in report.by:
        place = report.by.index(column)
        return sorted(report.rows, key=lambda row: (row.key[place] is None, row.key[place]))
    if column not in Spend._fields:
        raise QueryError(f"Sort by one of {', '.join((*report.by, *Spend._fields))}, not {column!r}.")
    return sorted(report.rows, key=lambda row: getattr(row.spend, column), reverse=True)


# A name with an extension gives a file of that type.
ENDPOINTS: dict[str, Callable[[Lens, Query], dict[str, Any] | str]] = {
    "store": _store,
    "spend": lambda lens, query: overview.spend(lens, *_period(query), _where(query)),
    "activity": lambda lens, query: overview.activity(lens, *_period(query)),
    "tools": lambda lens, query: overview.tools(lens, *_period(query), most=_TOP_SHOWN),
    "top": lambda lens, query: _cost(lens, query, most=_TOP_SHOWN),
    "traces": _traces,
    "trace": lambda lens, query: shapes.waterfall(lens.trace(query.get("id", "last"))),
    "trace.html": lambda lens, query: trace_page(lens.trace(query.get("id", "last"))),
    "cost": _cost,
    "cost.csv": lambda lens, query: _bill(lens, query).to_csv(),
    "optimizers": lambda lens, query: optimizers.runs(lens, *_period(query)),
    "optimizer": lambda lens, query: optimizers.run(lens.trace(query.get("trace", "")), query.get("span")),
}
