"""Read a user's price file, JSON or CSV, into checked rows."""

from __future__ import annotations

import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from . import cells
from .columns import LIMITS, REQUIRED, check_ignorable, column_of
from .names import MAX_NAME, provider_key, tier_key
from .rates import EXACT, PRICES, UNKNOWN, Row
from .row_index import PriceError, RowIndex

MAX_BYTES = 8 * 1024 * 1024
_MAX_TITLE_ROWS = 100
_MAX_CELL = 4096
_MAX_COLUMNS = 1000
_PER_THOUSAND = re.compile(r"(?:per|/) ?(?:1 ?k|1[,. ]?000|thousand) tok", re.IGNORECASE)
_FORMULA_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?])$")
_COMMENT = re.compile(f"(?!{_FORMULA_ERROR.pattern}|#[0-9]+$)#")  # #1 only numbers its row
_BLANKS = frozenset(("", "-", "–", "—", "n/a", "na", "none", "null"))

# A row's number as the user sees it, and its cells by column.
_Raw = tuple[int, dict[str, Any]]


def read_file(path: str | os.PathLike[str]) -> RowIndex:
    name = os.fspath(path)
    try:
        with open(os.path.expanduser(name), "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PriceError(f"Cannot read the price file {name}: {error.strerror}. Check the path.") from None
    return parse(content, name)


def parse(content: bytes, name: str) -> RowIndex:
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(
                f"it is over the limit of {MAX_BYTES // 2**20} MiB. List only the models that you use"
            )
        text = content.decode("utf-8-sig", "replace")
        if name.lower().endswith(".json") or re.match(r"\s*(\{|\[\s*[{\]])", text):
            heading, raws = _from_json(content)
            mark: str | None = "."
        else:
            heading = {}
            raws, delimiter = _from_csv(text)
            mark = "." if delimiter == "," else None
        # The hash tells two reports apart when the file changed between them.
        heading.setdefault("version", f"{os.path.basename(name)} {hashlib.sha256(content).hexdigest()[:8]}")
        return RowIndex(heading, _checked(raws, mark))
    except (ValueError, csv.Error) as error:
        raise PriceError(f"Price file {name}: {error}.") from None


def _from_json(content: bytes) -> tuple[dict[str, Any], list[_Raw]]:
    number = EXACT.create_decimal
    try:
        document = json.loads(
            content, parse_float=number, parse_int=number, object_pairs_hook=_without_repeats
        )
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if isinstance(document, list):
        document = {"prices": document}
    fields = {key.strip().lower(): value for key, value in document.items()} if type(document) is dict else {}
    if not isinstance(fields.get("prices"), list):
        raise ValueError('it has no list of prices. Write {"version": "...", "prices": [rows]}')
    column = lru_cache(maxsize=None)(_column)
    raws = []
    for position, entry in enumerate(fields["prices"], 1):
        try:
            if not isinstance(entry, dict):
                raise ValueError(f"it must be an object with {', '.join(REQUIRED)}")
            _check_width(column.cache_info().currsize + len(entry))
            raws.append((position, _by_column(_distinct(list(map(column, entry))), list(entry.values()))))
        except ValueError as error:
            raise ValueError(f"row {position}: {error}") from None
    return _heading(fields), raws


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        _distinct([key for key, _ in pairs])
    return fields


def _heading(fields: dict[str, Any]) -> dict[str, Any]:
    heading: dict[str, Any] = {}
    readers: dict[str, Callable[[Any], Any]] = {
        "version": _name,
        "as_of": lambda value: cells.start(value, None)[:10],
        "default_service_tier": lambda value: tier_key(_name(value)),
        "resells": _resellers,
        "currency": _currency,
    }
    for key, read in readers.items():
        if fields.get(key) not in (None, ""):
            heading[key] = _cell(key, fields[key], read)
    return heading


def _from_csv(text: str) -> tuple[list[_Raw], str]:
    """The rows under the header, and the delimiter: the one with which some row is a header."""
    closest: list[str | None] = []
    for delimiter in ",;\t|":
        lines = enumerate(
            csv.reader(
                io.StringIO(text.replace("\0", "\ufffd"), newline=""),
                delimiter=delimiter,
                skipinitialspace=True,
            ),
            1,
        )
        for number, header in lines:
            _check_width(len(header))
            columns = list(map(column_of, header))
            if "provider" in columns and "model" in columns:
                return _under_header(number, header, lines), delimiter
            if _PER_THOUSAND.search(" ".join(header)):
                raise ValueError(f"row {number} speaks of a thousand tokens. Give prices per million tokens")
            closest = max(closest, [column for column in columns if column], key=len)
            if number >= _MAX_TITLE_ROWS:
                break
    missing = ", ".join(column for column in REQUIRED if column not in closest)
    raise ValueError(
        f"found no header row with the columns {missing}. Add one, and save the file as CSV UTF-8"
    )


def _under_header(
    header_number: int, header: list[str], lines: Iterable[tuple[int, list[str]]]
) -> list[_Raw]:
    number = header_number
    try:
        columns = _distinct(list(map(_column, header)))
        missing = [column for column in REQUIRED if column not in columns]
        if missing:
            raise ValueError(f"the header has no column {missing[0]!r}. Add it")
        width = max(place for place, heading in enumerate(header, 1) if heading.strip())
        raws = []
        for number, line in lines:
            filled = line and [cell for cell in line if cell.strip()]
            if not filled or line == header or _COMMENT.match(filled[0]) or _is_caption(filled):
                continue
            if any(cell.strip() for cell in line[width:]):
                raise ValueError("it has more cells than the header. Put quotes around a value with a comma")
            raws.append((number, _by_column(columns, line)))
    except ValueError as error:
        raise ValueError(f"row {number}: {error}") from None
    return raws


def _is_caption(filled: list[str]) -> bool:
    """A section's title or a footnote. A row in one cell, with another delimiter, is not one."""
    return len(filled) == 1 and not re.search(
        r"(?:[,;\t|][^,;\t|]*){2}[,;\t|]\W*[0-9]|\n", filled[0][:MAX_NAME]
    )


def _check_width(columns: int) -> None:
    if columns > _MAX_COLUMNS:
        raise ValueError(f"it is over the limit of {_MAX_COLUMNS} columns. Remove those that hold no prices")


def _column(heading: str) -> str | None:
    column = column_of(heading)
    if column is None:
        check_ignorable(heading)
    return column


def _distinct(columns: list[Any]) -> list[Any]:
    seen = set()
    for column in filter(None, columns):
        if column in seen:
            raise ValueError(f"{column[:80]!r} is given twice. Keep one")
        seen.add(column)
    return columns


def _by_column(columns: list[str | None], values: list[Any]) -> dict[str, Any]:
    """The cells that are not blank."""
    given = {}
    for column, value in zip(columns, values):
        if isinstance(value, str):
            value = value.strip()
            if value.lower() in _BLANKS:
                continue
        if column is not None and value is not None:
            given[column] = value
    return given


def _checked(raws: list[_Raw], default_mark: str | None) -> list[Row]:
    texts = [(column, value) for _, raw in raws for column, value in raw.items() if isinstance(value, str)]
    mark = cells.decimal_mark({value for column, value in texts if column in PRICES}, default_mark)
    day_first = cells.day_comes_first({value for column, value in texts if column == "from"})
    readers: dict[str, Callable[[Any], Any]] = {
        **dict.fromkeys(
            PRICES, lambda value: UNKNOWN if str(value).lower() == UNKNOWN else cells.price(value, mark)
        ),
        "per_count": partial(cells.count_prices, mark=mark),
        "provider": _name,
        "model": _name,
        "aliases": _names,
        "currency": _currency,
        "service_tier": lambda value: tier_key(_name(value)),
        "above_input_tokens": partial(cells.threshold, mark=mark),
        "from": partial(cells.start, day_first=day_first),
        "days": cells.days,
        "hours": cells.hours,
    }
    rows: dict[tuple[Any, ...], tuple[int, Row]] = {}
    owners: dict[tuple[str, str], str] = {}
    for number, raw in raws:
        try:
            for column in REQUIRED:
                if column not in raw:
                    raise ValueError(
                        f"{column} is missing. Every row needs {', '.join(REQUIRED)}; write 0 if it is free"
                    )
            row = {column: _cell(column, value, readers[column]) for column, value in raw.items()}
            row.pop("currency", None)
            if row.get("above_input_tokens") == 0:
                del row["above_input_tokens"]
            provider, model = provider_key(row["provider"]), row["model"].lower()
            earlier_number, earlier = rows.setdefault((provider, model, *map(row.get, LIMITS)), (number, row))
            if earlier is not row and any(
                earlier.get(column) != row.get(column) for column in (*PRICES, "per_count", "aliases")
            ):
                raise ValueError(
                    f"it prices the same calls to {row['model']} as row {earlier_number}, differently. "
                    f"Remove one, or tell them apart with {', '.join(LIMITS)}"
                )
            for alias in row.get("aliases", ()):
                if owners.setdefault((provider, alias.lower()), model) != model:
                    raise ValueError(f"the alias {alias!r} already names another model. Keep one")
        except ValueError as error:
            raise ValueError(f"row {number}: {error}") from None
    return [row for _, row in rows.values()]


def _cell(column: str, value: Any, read: Callable[[Any], Any]) -> Any:
    try:
        if isinstance(value, str) and len(value) > _MAX_CELL:
            raise ValueError(f"is over the limit of {_MAX_CELL} characters")
        if isinstance(value, str) and _FORMULA_ERROR.match(value):
            raise ValueError("is a formula's error. Mend that cell, and save the file again")
        return read(value)
    except ValueError as error:
        shown = type(value).__name__ if isinstance(value, (list, dict)) else repr(str(value)[:80])
        raise ValueError(f"{column} {shown} {error}") from None


def _name(value: Any) -> str:
    if not isinstance(value, (str, Decimal)) or len(name := str(value).strip()) > MAX_NAME:
        raise ValueError(f"is not a name. Write text of at most {MAX_NAME} characters")
    if "\ufffd" in name or not name.isprintable():
        raise ValueError(
            "holds a line break or an unreadable character. Check its quotes, and save the file as UTF-8"
        )
    # `prices missing` puts an apostrophe before a name such as @cf/meta/llama, which would be a formula.
    return name[1:] if name.startswith("'@") else name


def _names(value: Any) -> list[str]:
    names = (
        value if isinstance(value, list) else re.split("[,;|]", value) if isinstance(value, str) else [value]
    )
    return [name for name in map(_name, names) if name]


def _resellers(value: Any) -> dict[str, list[str]]:
    if not isinstance(value, dict):
        raise ValueError('is not a mapping. Write it as {"azure": ["openai"]}')
    return {provider_key(provider): _names(others) for provider, others in value.items()}


def _currency(value: Any) -> str:
    if _name(value).lower() not in ("usd", "$", "us$"):
        raise ValueError("is not USD. Convert the prices to US dollars")
    return "USD"
