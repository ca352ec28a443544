"""From a file's bytes to numbered rows of cells, with no regard yet for what they mean."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from tiebreak_server.modeling.limits import Limit
from tiebreak_server.modeling.problems import problem

FILE_SIZE = Limit("bytes in a table file", 50_000_000)
UNPACKED_SIZE = Limit("bytes in a workbook once unpacked", 200_000_000)
LINES = Limit("lines in a table file", 1_048_576)
CELLS = Limit("cells in a table file", 10_000_000)

_SEPARATORS = "\t;, "
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# The address of a cell that has content. One that is only formatted closes its own tag.
_ADDRESS = re.compile(rb'<(?:\w{1,9}:)?c [^<>]{0,99}?\br="([A-Z]{1,9})(\d{1,12})"[^<>/]{0,99}>')

# Only a workbook has cells that are known to be numbers.
Cell = str | float
# None stands for a line whose quotes do not pair up.
Line = tuple[int, list[Cell] | None]


@dataclass(frozen=True)
class Sheet:
    """One sheet of a workbook, or a text file as split at one `separator`."""

    place: str
    lines: Iterator[Line]
    separator: str = ""

    def at(self, line: int) -> str:
        return f"{self.place}, line {line}"


def sheets(data: bytes, filename: str) -> list[Sheet]:
    FILE_SIZE.check(len(data), filename)
    if data.startswith((_ZIP, _OLD_EXCEL)):
        return _workbook(data, filename)
    # A stray byte in a title does no harm. A cell that is used and holds one is refused later.
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        cause = "is not UTF-8 text (it may be UTF-16). Save it as 'CSV UTF-8' or as .xlsx."
        raise problem(filename, cause)
    LINES.check(max(map(text.count, "\r\n")), filename)
    CELLS.check(max(map(text.count, _SEPARATORS.strip(" "))), filename)
    return [Sheet(filename, _split(text, separator), separator) for separator in _SEPARATORS]


def _split(text: str, separator: str) -> Iterator[Line]:
    lines: Iterator[str] = io.StringIO(text, newline=None)
    if separator == " ":
        # NumPy and gnuplot put "# " before the names, which must not count as a column.
        lines = (re.sub(r"^# +", "#", line.strip()) for line in lines)
    # Strict, because a quote that never closes would otherwise swallow the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = reader.line_num + 1
        try:
            yield number, [cell.strip() for cell in next(reader)]
        except csv.Error:
            yield number, None
        except StopIteration:
            return


def _workbook(data: bytes, filename: str) -> list[Sheet]:
    try:
        if data.startswith(_ZIP):
            _check_extent(zipfile.ZipFile(io.BytesIO(data)), filename)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        return [Sheet(f"{filename}, sheet {name[:40]!r}", _cells(book, name)) for name in names]
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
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


def _cells(book: CalamineWorkbook, name: str) -> Iterator[Line]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return ((number, [_cell(value) for value in row]) for number, row in enumerate(rows, 1))


def _cell(value: Any) -> Cell:
    if type(value) in (int, float):
        return float(value)
    return value.value if isinstance(value, CellError) else str(value).strip()
