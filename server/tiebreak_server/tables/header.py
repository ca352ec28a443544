"""Finding the header: the first row that names every column that is needed."""

import difflib
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Literal

from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.tables.sheets import Cell, Sheet
from tiebreak_server.tables.writing import unguard

# How far down a sheet the header is looked for.
_MOST_LINES, _MOST_CELLS = 2_000, 200_000
_UNIT = re.compile(r"\([^()]*\)$|\[[^\[\]]*\]$")
_FILLER = re.compile(r"[\s_\-.#\"\u200b\ufeff]+")


@dataclass(frozen=True, eq=False)
class Column:
    """A reading is a number, or a detection limit such as "<0.05". A remark is text that a table
    may do without, whatever its other columns are called."""

    name: str
    kind: Literal["number", "reading", "text", "remark"] = "number"
    required: bool = True

    @property
    def numeric(self) -> bool:
        return self.kind in ("number", "reading")


@dataclass(frozen=True)
class Header:
    """The sheet's `lines` go on from the one below the header."""

    sheet: Sheet
    line: int
    cells: list[Cell]
    positions: dict[Column, int]


@lru_cache(maxsize=256)
def _folded(text: str) -> str:
    return _FILLER.sub("", unicodedata.normalize("NFKC", text).casefold())


def _spellings(cell: Cell) -> tuple[str, str, str]:
    """Return a heading as it is, then without case and spaces, then also without its unit."""
    text = unguard(cell[:400]) if isinstance(cell, str) else f"{cell:.15g}"
    folded = _folded(text)
    return text, folded, _UNIT.sub("", folded)


def _matches(cells: list[Cell], headings: Mapping[Column, str]) -> dict[Column, list[int]]:
    """Return the cells that name each column. A closer spelling has the first claim to a cell."""
    free = {i: _spellings(cell) for i, cell in enumerate(cells) if cell != ""}
    found: dict[Column, list[int]] = {}
    for level in range(3):
        claims = {
            column: [i for i, spellings in free.items() if spellings[level] == wanted]
            for column, heading in headings.items()
            if column not in found and (wanted := _folded(heading) if level else heading)
        }
        found |= {column: places for column, places in claims.items() if places}
        for places in claims.values():
            for i in places:
                free.pop(i, None)
    return found


def _headings(wanted: Sequence[Column], renamed: Mapping[str, str]) -> dict[Column, str]:
    """Return the heading to look for, by column. An empty one says that the table has none."""
    names = [column.name for column in wanted]
    for name in renamed:
        if name not in names:
            raise unknown("--column", "name", name, names)
    headings = {column: renamed.get(column.name, column.name).strip() for column in wanted}
    return {column: heading for column, heading in headings.items() if heading}


def _top(sheet: Sheet) -> Iterator[tuple[int, list[Cell]]]:
    seen = 0
    for line, cells in islice(sheet.lines, _MOST_LINES):
        seen += len(cells or ())
        if seen > _MOST_CELLS:
            return
        if cells and any(isinstance(cell, str) and cell for cell in cells):
            yield line, cells


def find_header(
    sheets: Sequence[Sheet], filename: str, wanted: Sequence[Column], renamed: Mapping[str, str]
) -> Header:
    headings = _headings(wanted, renamed)
    needed = [column for column in headings if column.required or column.name in renamed]
    headers: list[Header] = []
    nearest: tuple[tuple[int, int], str, list[Cell], list[Column]] = ((0, 0), filename, [], needed)
    for sheet in sheets:
        for line, cells in _top(sheet):
            found = _matches(cells, headings)
            absent = [column for column in needed if column not in found]
            if not absent:
                headers.append(Header(sheet, line, cells, _positions(sheet.at(line), cells, found)))
                break
            words = sum(isinstance(cell, str) and cell[:1].isalpha() for cell in cells)
            likeness = (len(needed) - len(absent), 0 if sheet.separator == " " else words)
            if likeness > nearest[0]:
                nearest = (likeness, sheet.at(line), cells, absent)
        if headers and sheet.separator:
            break
    if not headers:
        raise _not_found(*nearest[1:], headings)
    if len(headers) > 1:
        cause = f"has the same columns as {headers[0].sheet.place}. Hide or remove one of them."
        raise problem(headers[1].sheet.place, cause)
    _check_near_misses(headers[0], headings)
    return headers[0]


def _positions(
    place: str, cells: list[Cell], found: Mapping[Column, list[int]]
) -> dict[Column, int]:
    owners: dict[int, Column] = {}
    for column, (first, *others) in found.items():
        if others and column.kind != "remark":
            raise problem(
                place,
                f"columns {first + 1} ({brief(cells[first])}) and {others[0] + 1} "
                f"({brief(cells[others[0]])}) could both be {column.name}. Rename one of them, "
                f"or choose with --column {column.name}=HEADER.",
            )
        if owners.setdefault(first, column) is not column:
            cause = f"{brief(cells[first])} could be {owners[first].name} or {column.name}."
            raise problem(place, f"{cause} Give each its own column, spelt exactly.")
    return {column: position for position, column in owners.items()}


def _check_near_misses(header: Header, headings: Mapping[Column, str]) -> None:
    """A misspelt optional column would otherwise give way to its default, unseen."""
    used = set(header.positions.values())
    spare = {_spellings(c)[2]: c for i, c in enumerate(header.cells) if i not in used}
    for column in headings:
        if column in header.positions or column.kind == "remark":
            continue
        if close := difflib.get_close_matches(_folded(column.name), spare, n=1, cutoff=0.75):
            heading = spare[close[0]]
            raise problem(
                header.sheet.at(header.line),
                f"is {brief(heading)} meant for {column.name}? If so, add --column "
                f"{brief(f'{column.name}={heading}')}; if not, add --column {column.name}=",
            )


def _not_found(
    place: str, cells: list[Cell], absent: Sequence[Column], headings: Mapping[Column, str]
) -> InvalidArgument:
    names = ", ".join(brief(headings[column]) for column in absent[:8])
    if not cells:
        return problem(place, f"has no header. It needs a row that names {names}.")
    present = ", ".join(brief(cell) for cell in [cell for cell in cells if cell != ""][:20])
    name = absent[0].name
    remedy = f"Name it in the header, or point to it with --column {name}=HEADER"
    if absent[0].kind == "reading":
        remedy += f" (--column {name}= if it was never measured)"
    return problem(place, f"no column is called {names}. This row has {present}. {remedy}.")
