"""Write rows as CSV, for programs, and as an .xlsx workbook, for spreadsheets.

A spreadsheet guesses the type of each CSV cell, so 00123 becomes 123. A workbook states the types.
In both, users' text never becomes a formula.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from html import escape
from typing import Union

from ..redaction.credentials import printable
from .errors import QueryError

Cell = Union[str, int, Decimal, None]

MAX_SHEET_ROWS = 1_048_576
# In much of Europe a spreadsheet splits at semicolons, so a formula can also start after one.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[-=+@＝＋－＠])""")
_NEEDS_QUOTES = re.compile('[,;"]').search
_SCHEMAS = "http://schemas.openxmlformats.org"
_TYPES = "application/vnd.openxmlformats-"
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_SHEETS = {"xl/cost.xml": "Cost", "xl/notes.xml": "Notes"}


def csv_lines(rows: Iterable[Sequence[Cell]]) -> Iterator[str]:
    return (",".join(map(_csv_cell, row)) + "\n" for row in rows)


def _csv_cell(value: Cell) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value) if isinstance(value, int) else f"{value:f}"
    text = _FORMULA.sub("'", printable(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES(text) else text


def workbook(rows: Iterable[Sequence[Cell]], notes: Iterable[str]) -> bytes:
    """The rows on the first sheet, and the notes on a second."""
    from zipfile import ZIP_DEFLATED, ZipFile

    output = io.BytesIO()
    with ZipFile(output, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in _fixed_parts().items():
            archive.writestr(name, content)
        for name, lines in zip(_SHEETS, (rows, ([note] for note in notes))):
            with archive.open(name, "w") as sheet:
                sheet.write(f'<worksheet xmlns="{_SCHEMAS}/spreadsheetml/2006/main"><sheetData>'.encode())
                for number, row in enumerate(lines, 1):
                    if number > MAX_SHEET_ROWS:
                        raise QueryError(
                            f"A sheet holds {MAX_SHEET_ROWS:,} rows. Choose a shorter period, or use CSV."
                        )
                    sheet.write(f"<row>{''.join(map(_sheet_cell, row))}</row>".encode())
                sheet.write(b"</sheetData></worksheet>")
    return output.getvalue()


def _sheet_cell(value: Cell) -> str:
    if not isinstance(value, str):
        return "<c/>" if value is None else f"<c><v>{_csv_cell(value)}</v></c>"
    text = escape(printable(value)).replace("_x", "_x005F_x")  # A reader decodes _x0041_ as A.
    return f'<c t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'


def _fixed_parts() -> dict[str, str]:
    def relations(kind: str, targets: Iterable[str]) -> str:
        each = (
            f'<Relationship Id="r{n}" Type="{_RELATIONS}/{kind}" Target="/{to}"/>'
            for n, to in enumerate(targets)
        )
        return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(each)}</Relationships>'

    overrides = "".join(
        f'<Override PartName="/{name}" ContentType="{_TYPES}officedocument.spreadsheetml.{kind}+xml"/>'
        for name, kind in {"xl/workbook.xml": "sheet.main", **dict.fromkeys(_SHEETS, "worksheet")}.items()
    )
    sheets = "".join(
        f'<sheet name="{title}" sheetId="{n + 1}" r:id="r{n}"/>' for n, title in enumerate(_SHEETS.values())
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_TYPES}package.relationships+xml"/>{overrides}</Types>',
        "_rels/.rels": relations("officeDocument", ["xl/workbook.xml"]),
        "xl/_rels/workbook.xml.rels": relations("worksheet", _SHEETS),
        "xl/workbook.xml": f'<workbook xmlns="{_SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{_RELATIONS}">'
        f"<sheets>{sheets}</sheets></workbook>",
    }
