"""From a file's bytes to numbered rows of cells, with no regard yet for what they mean."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import field
from functools import partial

import charset_normalizer

from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.limits import Limit
from tiebreak_server.modeling.problems import problem

FILE_SIZE = Limit("bytes in a table file", 50_000_000)
LINES = Limit("lines in a table file", 1_048_576)
CELLS = Limit("cells in a table file", 10_000_000)

_SEPARATORS = "\t;, "
# A table has too few words to choose among more: with all of them, "°C" passes for Thai.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "cp1250", "cp1251", "cp1252"]

# Only a workbook has cells that are known to be numbers.
ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
Cell = str | float
# None stands for a line whose quotes do not pair up.
Line = tuple[int, list[Cell] | None]


@immutable()
class Sheet:
    """One sheet of a workbook, or a text file (`raw`) as split at one `separator`."""

    place: str
    lines: Callable[[], Iterator[Line]]
    separator: str = ""
    raw: Sequence[str] = ()
    name: str = ""
    hidden: Set[int] = frozenset()
    # What the empty cells of merged ranges show, by line and position.
    merged: Mapping[int, Mapping[int, Cell]] = field(default_factory=dict)

    def at(self, line: int) -> str:
        return f"{self.place}, line {line}"

    def shown(self, line: int, cells: list[Cell]) -> list[Cell]:
        covered = self.merged.get(line)
        return [covered.get(i, cell) for i, cell in enumerate(cells)] if covered else cells


def as_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def is_blank(cells: list[Cell] | None) -> bool:
    return cells is not None and cells.count("") == len(cells)


def sheets(data: bytes, filename: str) -> list[Sheet]:
    FILE_SIZE.check(len(data), filename)
    if not data.startswith((ZIP, _OLD_EXCEL)):
        return _text_sheets(data, filename)
    # Its libraries take longer to import than most tables take to read.
    from tiebreak_server.tables.workbooks import workbook_sheets

    return workbook_sheets(data, filename)


def _text_sheets(data: bytes, filename: str) -> list[Sheet]:
    if not (decoded := charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()):
        cause = "has stray or control characters, so it is neither text nor a workbook."
        raise problem(filename, f"{cause} Remove them, or save it as CSV in UTF-8, or as .xlsx.")
    text = str(decoded)
    LINES.check(max(map(text.count, "\r\n")), filename)
    CELLS.check(max(map(text.count, _SEPARATORS.strip(" "))), filename)
    raw = io.StringIO(text, newline=None).readlines()
    return [Sheet(filename, partial(_split, raw, each), each, raw) for each in _SEPARATORS]


def _split(raw: Sequence[str], separator: str) -> Iterator[Line]:
    lines = iter(raw)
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
