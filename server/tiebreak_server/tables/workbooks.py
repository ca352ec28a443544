"""A workbook's visible sheets: Calamine's values, and what only the XML says about them."""

import io
import itertools
import re
import zipfile
import zlib
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from tiebreak.errors import Error
from tiebreak_server.modeling.limits import Limit
from tiebreak_server.modeling.problems import problem
from tiebreak_server.tables.numbers import UNCALCULATED
from tiebreak_server.tables.sheets import CELLS, ZIP, Cell, Sheet

UNPACKED_SIZE = Limit("bytes in a workbook once unpacked", 200_000_000)

# The address of a cell that has content. One that is only formatted closes its own tag.
_ADDRESS = re.compile(rb'<(?:\w{1,9}:)?c [^<>]{0,99}?\br="([A-Z]{1,9})(\d{1,12})"[^<>/]{0,99}>')
_FORMULA_OR_HIDDEN = re.compile(rb"""<(?:\w{1,9}:)?f[ >/]|hidden=["'][1t]""")
_TRUE = ("1", "true")
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError)
# Hidden lines, and the line and position of each formula that was never calculated.
Flaws = tuple[set[int], list[tuple[int, int]]]


def workbook_sheets(data: bytes, filename: str) -> list[Sheet]:
    try:
        flaws, merges = {}, True
        if data.startswith(ZIP):
            archive = zipfile.ZipFile(io.BytesIO(data))
            _check_extent(archive, filename)
            # Calamine cannot list the merged cells of an OpenDocument file.
            flaws, merges = _flaws(archive), "content.xml" not in archive.namelist()
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        return [_sheet(book, filename, n, flaws.get(n, (set(), [])), merges) for n in names]
    except (*_DAMAGE, EOFError, RuntimeError, LookupError, ValueError) as error:
        if isinstance(error, Error):
            raise
        cause = f"cannot be read as a workbook ({str(error)[:200]}). Save it again as .xlsx or CSV."
        raise problem(filename, cause) from None


def _check_extent(archive: zipfile.ZipFile, filename: str) -> None:
    """Calamine lays a sheet out in full, so one far-off cell could take all the memory."""
    UNPACKED_SIZE.check(sum(member.file_size for member in archive.infolist()), filename)
    cells = 0
    for member in archive.infolist():
        if addresses := _ADDRESS.findall(archive.read(member)):
            width = max(map(_column_number, {letters for letters, _ in addresses}))
            cells += width * max(int(row) for _, row in addresses)
    CELLS.check(cells, filename)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _flaws(archive: zipfile.ZipFile) -> dict[str, Flaws]:
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    parts = {k.get("Id"): "xl/" + re.sub("^/?xl/", "", k.get("Target", "")) for k in links}
    # A program that cannot calculate stores 0, and asks the spreadsheet to do so on opening.
    deferred = any(c.get("fullCalcOnLoad") in _TRUE for c in book.iterfind("{*}calcPr"))
    return {
        sheet.attrib["name"]: _sheet_flaws(archive.read(parts[link]), deferred)
        for sheet in book.iterfind("{*}sheets/{*}sheet")
        for key, link in sheet.items()
        if key.endswith("}id") and link in parts
    }


def _sheet_flaws(xml: bytes, deferred: bool) -> Flaws:
    hidden, uncalculated, line = set(), [], 0
    for _, row in ElementTree.iterparse(io.BytesIO(xml)) if _FORMULA_OR_HIDDEN.search(xml) else ():
        if not row.tag.endswith("}row"):
            continue
        line, number, space = int(row.get("r", line + 1)), 0, row.tag.removesuffix("row")
        if row.get("hidden") in _TRUE:
            hidden.add(line)
        for cell in row:
            number = _column_number(cell.get("r", "").rstrip("0123456789").encode()) or number + 1
            if cell.find(space + "f") is not None:
                value = cell.findtext(space + "v") or ""
                if (deferred and value in ("", "0")) or not (value or cell.get("t") == "str"):
                    uncalculated.append((line, number - 1))
        row.clear()
    return hidden, uncalculated


def _sheet(book: CalamineWorkbook, filename: str, name: str, flaws: Flaws, merges: bool) -> Sheet:
    sheet, (hidden, uncalculated) = book.get_sheet_by_name(name, load_merged_cells=merges), flaws
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[_cell(value) for value in row] for row in values]
    height = max([len(rows), *(line for line, _ in uncalculated)])
    ranges = sheet.merged_cell_ranges if merges else []
    width = max([*map(len, rows[:1]), *(i + 1 for _, i in uncalculated)], default=0)
    CELLS.check(height * width, filename)
    rows = [row + [""] * (width - len(row)) for row in rows + [[]] * (height - len(rows))]
    for line, i in uncalculated:
        rows[line - 1][i] = UNCALCULATED
    merged: dict[int, dict[int, Cell]] = {}
    area = 0
    for (top, left), (bottom, right) in ranges:
        down, across = range(top, min(bottom + 1, height)), range(left, min(right + 1, width))
        CELLS.check(area := area + len(down) * len(across), filename)
        for j, i in itertools.islice(itertools.product(down, across), 1, None):
            merged.setdefault(j + 1, {})[i], rows[j][i] = rows[top][left], ""
    place = f"{filename}, sheet {name[:40]!r}"
    return Sheet(place, lambda: enumerate(rows, 1), name=name, hidden=hidden, merged=merged)


def _cell(value: Any) -> Cell:
    if type(value) in (int, float):
        return float(value)
    return value.value if isinstance(value, CellError) else str(value).strip()
