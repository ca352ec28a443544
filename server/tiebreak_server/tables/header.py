"""Finding the header: the first row that names every column that is needed."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import Literal

from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.tables.sheets import Cell, Sheet, as_text
from tiebreak_server.tables.writing import unguard

# How far down a sheet the header is looked for.
_MOST_LINES, _MOST_CELLS = 2_000, 200_000
# "(s)", "[s]" or "/ s". After a slash it must be a symbol, since "signal / blank" is a ratio.
_UNIT = re.compile(
    r"\(([^()]*)\)$|\[([^\[\]]*)\]$| / (\(?(?:[GMkdcmμunpf]?(?:[mgsAKMLlVWJNΩT]|mol|Hz|Pa|eV|bar)"
    r"|min|h|d|°C|%|ppm|a\.u\.)(?![^\W\d]).*)$"
)
_FILLER = re.compile(r"[\s_\-.#\"\u200b\ufeff]+")
# R and pandas rename a second "signal" to "signal.1", and readr to "signal...3".
_COPY = re.compile(r"(?:\.|\.\.\.)\d+$")


@immutable()
class Column:
    """A reading is a number, or a detection limit such as "<0.05". A remark is text that a table
    may do without, whatever its other columns are called."""

    name: str
    kind: Literal["number", "reading", "text", "remark"] = "number"
    # Must every row have a value? Of a reading, it asks only that the column be there.
    required: bool = True
    # The user has named it, so it must be there.
    named: bool = False
    heading: str = ""
    unit: str = ""
    # It varies within a run, so a row with no reading is a missing point of that run.
    of_points: bool = False
    # Rows count only if they have this value, and if `excuse` finds no reason in their cell.
    only: str | None = None
    excuse: Callable[[str], str] | None = None

    @property
    def numeric(self) -> bool:
        return self.kind in ("number", "reading")

    @property
    def title(self) -> str:
        return self.heading or self.name


class NoHeader(InvalidArgument):
    """No row names every column that is needed."""


@immutable()
class Header:
    sheet: Sheet
    line: int
    cells: list[Cell]
    # A column may have several places: replicates of a reading, or copies of a setting.
    positions: dict[Column, list[int]]

    def places(self, *kinds: str) -> list[int]:
        return [i for c, places in self.positions.items() if c.kind in kinds for i in places]

    @cached_property
    def read(self) -> list[int]:
        """The places of all but remarks, from left to right."""
        return sorted(self.places("number", "reading", "text"))

    def where(self, line: int, i: int) -> str:
        return f"{self.sheet.at(line)}, column {i + 1} ({as_text(self.cells[i])[:80]})"


def with_options(
    wanted: Sequence[Column], headings: Mapping[str, str], units: Mapping[str, str] = {}
) -> list[Column]:
    """Apply --column and --unit. An empty heading says that the table has no such column."""
    names = [column.name for column in wanted]
    for option, chosen in (("--column", headings), ("--unit", units)):
        if strange := [name for name in chosen if name not in names]:
            raise unknown(option, "name", strange[0], names)
    columns = []
    for column in wanted:
        if heading := headings.get(column.name, column.title).strip():
            named, unit = column.named or column.name in headings, units.get(column.name, "")
            columns.append(replace(column, named=named, heading=heading, unit=unit.strip()))
        elif column.required and column.kind != "reading":
            raise problem("--column", f"{column.name} is needed. Give its heading after the =.")
    return columns


@lru_cache(maxsize=256)
def folded(text: str) -> str:
    return _FILLER.sub("", unicodedata.normalize("NFKC", text).casefold())


def unit_of(heading: Cell) -> str:
    found = _UNIT.search(as_text(heading)[:400])
    return found[found.lastindex or 0].strip() if found else ""


def _spellings(cell: Cell) -> tuple[str, str, str]:
    """Return a heading as it is, then without case and spaces, then also without its unit."""
    text = unguard(as_text(cell)[:400])
    return text, folded(text), folded(_UNIT.sub("", unicodedata.normalize("NFKC", text)))


def matches(cells: Sequence[Cell], wanted: Sequence[Column]) -> dict[Column, list[int]]:
    """Return the cells that name each column. A closer spelling has the first claim to a cell."""
    free = {i: _spellings(cell) for i, cell in enumerate(cells) if cell != ""}
    found: dict[Column, list[int]] = {}
    for level in range(3):
        claims = {
            column: [i for i, spelt in free.items() if _names(column, spelt[level], level)]
            for column in wanted
            if column not in found
        }
        found |= {column: places for column, places in claims.items() if places}
        for places in claims.values():
            for i in places:
                free.pop(i, None)
    for column, places in found.items():
        if column.kind == "reading":
            first = _spellings(cells[places[0]])[1]
            places += [i for i, spelt in free.items() if folded(_COPY.sub("", spelt[0])) == first]
    return {column: sorted(found[column]) for column in wanted if column in found}


def _names(column: Column, spelling: str, level: int) -> bool:
    """A final * stands for any number, as in rep1, rep2."""
    if level and column.title.endswith("*"):
        return spelling.rstrip("0123456789") == folded(column.title[:-1])
    return spelling == (folded(column.title) if level else column.title) != ""


def top(sheet: Sheet) -> Iterator[tuple[int, list[Cell]]]:
    seen = 0
    for line, cells in islice(sheet.lines(), _MOST_LINES):
        seen += len(cells or ())
        if seen > _MOST_CELLS:
            return
        yield line, sheet.shown(line, cells or [])


def find_header(sheets: Sequence[Sheet], filename: str, wanted: Sequence[Column]) -> Header:
    needed = [column for column in wanted if column.required or column.named]
    headers: list[Header] = []
    nearest: tuple[tuple[int, int], str, list[Cell], list[Column]] = ((0, 0), filename, [], needed)
    for sheet in sheets:
        for line, cells in top(sheet):
            texts = [cell for cell in cells if cell and isinstance(cell, str)]
            # A line that has another separator is not a header split at spaces.
            if not texts or (sheet.separator == " " and re.search("[\t;,]", "".join(texts))):
                continue
            if len(cells) == 1 < len(needed) and nearest[2]:
                continue
            found = matches(cells, wanted)
            absent = [column for column in needed if column not in found]
            if not absent:
                headers.append(Header(sheet, line, cells, _positions(sheet.at(line), cells, found)))
                break
            words = sum(text[0].isalpha() for text in texts)
            likeness = (len(needed) - len(absent), 0 if sheet.separator == " " else words)
            if likeness > nearest[0]:
                nearest = (likeness, sheet.at(line), cells, absent)
        if headers and sheet.separator:
            break
    if not headers:
        raise _not_found(*nearest[1:])
    if len(headers) > 1:
        cause = f"has the same columns as {headers[0].sheet.place}. Hide or remove one of them."
        raise problem(headers[1].sheet.place, cause)
    _check_near_misses(headers[0], wanted)
    return headers[0]


def _positions(
    place: str, cells: list[Cell], found: Mapping[Column, list[int]]
) -> dict[Column, list[int]]:
    owners: dict[int, Column] = {}
    for column, (first, *others) in found.items():
        unit = unit_of(_COPY.sub("", as_text(cells[first])))
        if unlike := [i for i in others if unit_of(_COPY.sub("", as_text(cells[i]))) != unit]:
            raise problem(
                place,
                f"columns {first + 1} ({brief(cells[first])}) and {unlike[0] + 1} "
                f"({brief(cells[unlike[0]])}) could both be {column.name}. Rename one of them, "
                f"or choose with --column {column.name}=HEADER.",
            )
        if owners.setdefault(first, column) is not column:
            cause = f"{brief(cells[first])} could be {owners[first].name} or {column.name}."
            raise problem(place, f"{cause} Give each its own column, spelt exactly.")
    return {c: places[:1] if c.kind == "remark" else places for c, places in found.items()}


def _check_near_misses(header: Header, wanted: Sequence[Column]) -> None:
    """A misspelt optional column would otherwise give way to its default, unseen."""
    used = {*header.read, *header.places("remark")}
    spare = {_spellings(c)[2]: c for i, c in enumerate(header.cells) if i not in used}
    for column in wanted:
        if column in header.positions or column.kind == "remark":
            continue
        if close := difflib.get_close_matches(folded(column.name), spare, n=1, cutoff=0.75):
            heading = spare[close[0]]
            raise problem(
                header.sheet.at(header.line),
                f"is {brief(heading)} meant for {column.name}? If so, add --column "
                f"{brief(f'{column.name}={heading}')}; if not, add --column {column.name}=",
            )


def _not_found(place: str, cells: list[Cell], absent: Sequence[Column]) -> NoHeader:
    names = ", ".join(brief(column.title) for column in absent[:8])
    if not cells:
        return NoHeader(f"{place}: has no header. It needs a row that names {names}.")
    present = ", ".join(brief(cell) for cell in [cell for cell in cells if cell != ""][:20])
    name = absent[0].name
    remedy = f"Name it in the header, or point to it with --column {name}=HEADER"
    if absent[0].kind == "reading" and matches(cells, [Column(f"{name}*")]):
        remedy += f" (--column '{name}={name}*' if the numbered ones are its replicates)"
    elif absent[0].kind == "reading":
        remedy += f" (--column {name}= if it was never measured)"
    elif matches(cells, [Column("well")]):
        remedy += ", or give each well's settings with --layout FILE"
    return NoHeader(f"{place}: no column is called {names}. This row has {present}. {remedy}.")
