"""From the cells of a table or a plate to values, by column."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.variables import Value
from tiebreak_server.modeling.work import steps
from tiebreak_server.tables import numbers
from tiebreak_server.tables.account import Account, Mark
from tiebreak_server.tables.body import Body
from tiebreak_server.tables.header import Column, Header, find_header, unit_of, with_options
from tiebreak_server.tables.sheets import Cell, Sheet, as_text, sheets
from tiebreak_server.tables.writing import unguard

NO_READING = "with no reading"


class Row(NamedTuple):
    """`values` is by column name, and leaves out empty cells. `place` opens an error message."""

    line: int
    place: str
    values: dict[str, Value]
    mark: Mark = 0
    replicate: int = 0


class Cells(NamedTuple):
    """A row that is still to be read. `key` is for the use of whoever says where a cell is."""

    line: int
    place: str
    cells: dict[Column, Cell]
    mark: Mark
    replicate: int = 0
    key: int = 0


def read_rows(
    data: bytes,
    filename: str,
    wanted: Sequence[Column],
    columns: Mapping[str, str] = {},
    account: Account | None = None,
) -> list[Row]:
    """Read the `wanted` columns of a text table or a workbook, and fill in the account.

    `columns` gives the heading of any that the table calls otherwise.
    """
    wanted = with_options(wanted, columns)
    return table_rows(sheets(data, filename), wanted, account or Account(filename))


def table_rows(book: Sequence[Sheet], wanted: Sequence[Column], account: Account) -> list[Row]:
    header = find_header(book, account.place, wanted)
    body, sheet, positions = Body(header, account), header.sheet, header.positions
    account.place = sheet.place
    account.read |= {c.name: [as_text(header.cells[i]) for i in at] for c, at in positions.items()}
    account.ignored += [f"sheet {other.name}" for other in book if other.name != sheet.name]
    units = {
        c: unit_of(header.cells[i]) or as_text(body.units[i]).strip("()[]")
        for c, (i, *_) in positions.items()
    }

    def where(row: Cells, column: Column) -> str:
        return header.where(
            row.line, positions[column][row.replicate if column.kind == "reading" else 0]
        )

    found = list(_replicates(header, body))
    rows = parse(found, where, sheet.separator, units, account)
    for row in rows:
        if row.line in sheet.hidden:
            account.remark("are hidden in the sheet, and count", row.line)
    return rows


def _replicates(header: Header, body: Body) -> Iterator[Cells]:
    """Yield each row once for each of its replicates."""
    firsts = {column: places[0] for column, places in header.positions.items()}
    several = {column: places for column, places in header.positions.items() if places[1:]}
    readings = [column for column in firsts if column.kind == "reading"]
    for line, cells in body.rows:
        place, row = header.sheet.at(line), {column: cells[i] for column, i in firsts.items()}
        further: dict[int, dict[Column, Cell]] = {}
        for column, places in several.items():
            for k, i in enumerate(places[1:], 1):
                if column.kind == "reading" and cells[i] != "":
                    further.setdefault(k, row | dict.fromkeys(readings, ""))[column] = cells[i]
                elif column.kind != "reading" and cells[i] != row[column]:
                    cause = f"differs from column {places[0] + 1}, of the same name. Rename one."
                    raise problem(header.where(line, i), cause)
        if not further or any(row[column] != "" for column in readings):
            yield Cells(line, place, row, line)
        for k in sorted(further):
            yield Cells(line, place, further[k], line, k)


def parse(
    found: Sequence[Cells],
    where: Callable[[Cells, Column], str],
    separator: str,
    units: Mapping[Column, str],
    account: Account,
) -> list[Row]:
    """Return the rows that count. A row that is left out by its marks is not read at all."""
    columns = list(found[0].cells) if found else []
    texts = (cell for row in found for column, cell in row.cells.items() if column.numeric)
    notation = numbers.Notation((t.lstrip("<> ") for t in texts if isinstance(t, str)), separator)
    for column in columns:
        if column.only is not None or column.excuse:
            found = _sifted(found, column, account)
    limits.ROWS.check(len(found), account.place)
    readings = [column for column in columns if column.kind == "reading"]
    rows, unmeasured = [], []
    for row in steps(found, f"Reading {account.place}"):
        absent = [c for c in readings if str(row.cells[c]).casefold() in numbers.MISSING]
        empty = len(absent) == len(readings) if readings else not any(map(str, row.cells.values()))
        values: dict[str, Value] = {}
        for column, cell in row.cells.items():
            if column in absent or (empty and str(cell).casefold() in numbers.MISSING):
                continue
            try:
                if cell != "":
                    values[column.name] = _value(column, cell, notation, units)
                elif column.required:
                    raise ValueError("the cell is empty. Fill it in, or delete the row.")
            except ValueError as error:
                raise problem(where(row, column), str(error)) from None
        if not empty or any(column.of_points and column.name in values for column in columns):
            rows.append(Row(row.line, row.place, values, row.mark, row.replicate))
        if empty or any(row.cells[column] != "" for column in absent):
            unmeasured.append(row.mark)
    counted = {row.mark for row in rows} if unmeasured else set()
    for mark in unmeasured:
        if mark in counted:
            account.remark("have a reading that was not measured", mark)
        else:
            account.leave_out(NO_READING if readings else "with no values", mark)
    return rows


def _sifted(found: Sequence[Cells], column: Column, account: Account) -> list[Cells]:
    texts = [as_text(row.cells[column]) for row in found]
    reasons = {text: _excuse(column, text) for text in set(texts)}
    if column.only is not None and texts and not any(_same(t, column.only) for t in reasons):
        raise unknown(account.place, column.name, column.only, texts)
    for row, text in zip(found, texts, strict=True):
        if reasons[text]:
            account.leave_out(reasons[text], row.mark)
    return [row for row, text in zip(found, texts, strict=True) if not reasons[text]]


def _excuse(column: Column, text: str) -> str:
    if numbers.SPREADSHEET_ERROR.fullmatch(text):
        return ""  # It is refused when the row is read.
    if column.only is not None and not _same(text, column.only):
        return f"where {column.title} is not {column.only}"
    return column.excuse(text) if column.excuse else ""


def _same(text: str, value: str) -> bool:
    try:
        return float(text.replace(",", ".")) == float(value.replace(",", "."))
    except ValueError:
        return unguard(text).casefold() == value.strip().casefold()


def _value(
    column: Column, cell: Cell, notation: numbers.Notation, units: Mapping[Column, str]
) -> Value:
    if not isinstance(cell, str):
        return cell if column.numeric else as_text(cell)
    matters = column.kind != "remark" or column.excuse
    if cell == numbers.UNCALCULATED and matters:
        raise ValueError(
            "the formula was never calculated. Open the workbook in a spreadsheet, let it "
            "recalculate, and save it."
        )
    if not column.numeric:
        if matters and (numbers.SPREADSHEET_ERROR.fullmatch(cell) or "\ufffd" in cell):
            raise ValueError(f"{brief(cell)} is an error or damaged text, not a label.")
        return unguard(cell)
    if ":" in cell and (clock := numbers.CLOCK.fullmatch(cell)):
        return numbers.elapsed(clock, column.name, column.unit or units.get(column, ""))
    if column.kind == "number":
        # A sampling time of inf is the steady state.
        endless = column.required and cell.casefold() in ("inf", "infinity")
        return math.inf if endless else notation.read(cell)
    try:
        if cell[0] in "<>":
            return f"{cell[0]}{notation.read(cell[1:].lstrip())!r}"
        return notation.read(cell)
    except ValueError as error:
        hint = (
            " If it was out of range, write the limit, as in <0.05 or >4. If it was not measured, "
            "leave the cell empty."
        )
        raise ValueError(
            f"{error}{hint * (not numbers.is_value(cell) or cell[0] == '#')}"
        ) from None
