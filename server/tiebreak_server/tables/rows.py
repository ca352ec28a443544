"""The values below a header, by column. Nothing that could be data is passed over."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.problems import brief, problem
from tiebreak_server.modeling.variables import Value
from tiebreak_server.tables.header import Column, Header, find_header
from tiebreak_server.tables.numbers import TRUTHS, Notation
from tiebreak_server.tables.sheets import Cell, sheets
from tiebreak_server.tables.writing import unguard

# As in "K", "(s)", "m/s^2", "cm-1" and "1/min", but not "5 s" or "about 5".
_UNIT = re.compile(r"[(\[].*[)\]]|1/\D.*|[^\d#]*|[^\d#\s]*[^\W\d][-^]{0,2}\d(?:\D.*)?")
_NOT_A_UNIT = re.compile(r"[+-]?(nan|inf|infinity|n/?a|null|\?+)", re.IGNORECASE)
_SUMMARY = re.compile(r"(totals?|sum|mean|average|median|st\.? ?dev)[.:]?", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_STARTS_AS_NUMBER = re.compile(r"[<>]?\s*[-+\u2212]?[.,]?\d")


class Row(NamedTuple):
    """`values` is by column name, and leaves out empty cells. `place` opens an error message."""

    line: int
    place: str
    values: dict[str, Value]


def read_rows(
    data: bytes, filename: str, wanted: Sequence[Column], columns: Mapping[str, str] = {}
) -> list[Row]:
    """Read the `wanted` columns of a text table or a workbook.

    `columns` gives the heading of any that the table calls otherwise. A required column has a
    value in every row, unless it holds readings.
    """
    header = find_header(sheets(data, filename), filename, wanted, columns)
    for column in wanted:
        if column.required and column.kind != "reading" and column not in header.positions:
            raise problem("--column", f"{column.name} is needed. Give its heading after the =.")
    lines = list(_data_lines(header))
    numeric = [i for column, i in header.positions.items() if column.numeric]
    texts = {cell for _, cells in lines for i in numeric if isinstance(cell := cells[i], str)}
    notation = Notation((text.lstrip("<> ") for text in texts), header.sheet.separator)
    return [_row(header, line, cells, notation) for line, cells in lines]


def _data_lines(header: Header) -> Iterator[tuple[int, list[Cell]]]:
    count = 0
    first: list[Cell] = []
    for line, cells in header.sheet.lines:
        if cells is None:
            cause = "has a quote that is not closed, or text after a closing quote. Remove it."
            raise problem(header.sheet.at(line), cause)
        if cells.count("") == len(cells) or cells == header.cells or _is_comment(header, cells):
            continue
        cells = _aligned(header, line, cells)
        if all(cells[i] == "" for column, i in header.positions.items() if column.kind != "remark"):
            continue
        if not first and line <= header.line + 2 and _is_units(header, cells):
            continue
        first = first or cells
        _check_margin(header, line, cells, first)
        count += 1
        limits.ROWS.check(count, header.sheet.place)
        yield line, cells


def _is_comment(header: Header, cells: list[Cell]) -> bool:
    first = str(cells[0])
    if not first.startswith(("#", "```")) or _SPREADSHEET_ERROR.fullmatch(first):
        return False
    if header.sheet.separator == " ":
        return True
    others = [cells[i] for c, i in header.positions.items() if c.numeric and 0 < i < len(cells)]
    return not any(_STARTS_AS_NUMBER.match(str(cell)) for cell in others)


def _is_units(header: Header, cells: list[Cell]) -> bool:
    texts = {c: str(cells[i]) for c, i in header.positions.items() if c.numeric}
    if any(_NOT_A_UNIT.fullmatch(text) or text.casefold() in TRUTHS for text in texts.values()):
        return False
    has_setting = any(column.kind == "number" and column.required for column in texts)
    return has_setting and all(len(text) < 40 and _UNIT.fullmatch(text) for text in texts.values())


def _aligned(header: Header, line: int, cells: list[Cell]) -> list[Cell]:
    """Refuse a line whose cells may have slid under the wrong headings, and pad a short one."""
    separator, width = header.sheet.separator, len(header.cells)
    if separator == ",":
        width = max(i for i, cell in enumerate(header.cells) if cell != "") + 1
    least = max(i for column, i in header.positions.items() if column.kind != "remark") + 1
    if separator and any(cell != "" for cell in cells[width:]):
        remedy = "Give every column a heading."
        if separator == ",":
            remedy += " If numbers have decimal commas, separate the cells with semicolons."
    elif len(cells) < (width if separator == " " else least):
        remedy = "Is it cut short? For a value that was not measured, leave an empty cell."
    else:
        return cells + [""] * (width - len(cells))
    cause = f"has {len(cells)} cell(s), but the header on line {header.line} has {width}."
    raise problem(header.sheet.at(line), f"{cause} {remedy}")


def _check_margin(header: Header, line: int, cells: list[Cell], first: list[Cell]) -> None:
    """Refuse totals and struck-out rows, which only a column that is not read gives away."""
    margin = cells[: min(i for column, i in header.positions.items() if column.kind != "remark")]
    if margin and str(cells[0]).startswith("#") != str(first[0]).startswith("#"):
        cause = "some rows start with # and others do not. Delete those that should not count."
        raise problem(header.sheet.at(line), cause)
    for cell in margin:
        if isinstance(cell, str) and _SUMMARY.fullmatch(cell):
            cause = f"{brief(cell)} marks a summary, not a measurement. Delete the row or the word."
            raise problem(header.sheet.at(line), cause)


def _row(header: Header, line: int, cells: list[Cell], notation: Notation) -> Row:
    place, values = header.sheet.at(line), {}
    for column, i in header.positions.items():
        try:
            if cells[i] != "":
                values[column.name] = _value(column, cells[i], notation)
            elif column.required and column.kind != "reading":
                raise ValueError("the cell is empty. Fill it in, or delete the row.")
        except ValueError as error:
            hint = " If it was not measured, leave the cell empty." * (column.kind == "reading")
            where = f"{place}, column {i + 1} ({str(header.cells[i])[:80]})"
            raise problem(where, f"{error}{hint}") from None
    return Row(line, place, values)


def _value(column: Column, cell: Cell, notation: Notation) -> Value:
    if not isinstance(cell, str):
        return cell if column.numeric else f"{cell:.15g}"
    if "\ufffd" in cell and column.kind != "remark":
        raise ValueError(f"{brief(cell)} is not UTF-8 text. Save the table as 'CSV UTF-8'.")
    if not column.numeric:
        if column.kind == "text" and _SPREADSHEET_ERROR.fullmatch(cell):
            raise ValueError(f"{cell} is a spreadsheet's error, not a label.")
        return unguard(cell)
    if column.kind == "reading" and cell[0] in "<>":
        return f"{cell[0]}{notation.read(cell[1:].lstrip())!r}"
    return notation.read(cell)
