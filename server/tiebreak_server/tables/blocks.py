"""The blocks of wells in a plate reader's export, or in a layout drawn as a plate.

    Abs  1    2          Time     A1   A2                   Temperature  1    2
    A    0.1  0.2        0:00:22  0.1  0.2         0:00:22  37           0.1  0.2
    B    0.3  0.4        0:04:22  0.2  0.4                               0.3  0.4

These are a grid with letters, a line for each read, and a grid that goes by position alone.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from tiebreak_server.modeling.problems import brief
from tiebreak_server.tables.header import top
from tiebreak_server.tables.numbers import is_value
from tiebreak_server.tables.sheets import Cell, Sheet, as_text
from tiebreak_server.tables.wells import HEIGHTS, LETTERS, well_of

_NUMBERS: dict[Cell, int] = {
    cell: n for n in range(1, 25) for cell in (float(n), f"{n}", f"{n:02}", f"{n}.0")
}
_ROWS: dict[Cell, int] = {
    cell: n for n, letter in enumerate(LETTERS) for cell in (letter, letter.lower())
}


class Spot(NamedTuple):
    line: int
    position: int
    cell: Cell


class Read(NamedTuple):
    """One pass over the plate. `side` holds the cells to its left, such as the time."""

    side: list[Spot]
    wells: dict[str, Spot]

    @property
    def moment(self) -> Cell:
        return self.side[0].cell if self.side else ""


@dataclass(eq=False)
class Block:
    """One quantity in every well. Several reads of it differ in their first side column."""

    sheet: Sheet
    line: int
    names: list[str]
    reads: list[Read]
    headings: list[Cell] = field(default_factory=list)
    number: int = 0
    # Its rows have no letters, and there are too few or too many to tell which is which.
    damaged: bool = False

    @property
    def numeric(self) -> bool:
        spots = (spot for read in self.reads for spot in read.wells.values())
        return self.damaged or any(is_value(spot.cell) for spot in spots)

    def __str__(self) -> str:
        names = "".join(f", {brief(name)}" for name in dict.fromkeys(self.names) if name)
        return f"block{self.number} (line {self.line}{names})"


def find_blocks(book: Sequence[Sheet]) -> list[Block]:
    """Return the blocks that have any value, numbered in order."""
    blocks: list[Block] = []
    for sheet in book:
        if not any(_runs(cells) or len(cells) > 11 for _, cells in top(sheet)):
            continue
        page = _Page(sheet)
        headed = [block for block in page.headed() if block.reads or block.damaged]
        # The first row of a bare block may count from 1, as a header does.
        blocks += headed if any(block.reads for block in headed) else [*page.bare()] or headed
        if blocks and sheet.separator:
            break
    for number, block in enumerate(blocks, 1):
        block.number = number
    return blocks


def _runs(cells: Sequence[Cell]) -> list[range]:
    """Return where a line counts up, as above a grid, or where it names wells."""
    numbered = [(i, _NUMBERS[cell] - i) for i, cell in enumerate(cells) if cell in _NUMBERS]
    named = [(i, 100) for i, cell in enumerate(cells) if well_of(cell)]
    runs = []
    for found in (numbered, named):
        for _, run in groupby(enumerate(found), lambda each: (each[1][0] - each[0], each[1][1])):
            places = [i for _, (i, _) in run]
            runs.append(range(places[0], places[-1] + 1))
    return [run for run in runs if len({cells[i] for i in run}) == len(run) > 1]


class _Page:
    """A sheet's cells by line and position, and which of them belong to a block already."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        found = {line: cells or [] for line, cells in sheet.lines()}
        self.end = max(found, default=0) + 1
        self.lines = {line: found.get(line, []) for line in range(1, self.end)}
        self.taken: dict[int, set[int]] = {}

    def cell(self, line: int, i: int) -> Cell:
        cells = self.lines.get(line, ())
        return cells[i] if 0 <= i < len(cells) else ""

    def filled(self, line: int) -> list[Cell]:
        return [cell for cell in self.lines.get(line, ()) if cell != ""]

    def spots(self, line: int, wells: dict[int, str]) -> dict[str, Spot]:
        self.taken.setdefault(line, set()).update(wells)
        merged = self.sheet.merged.get(line, {})
        found = {w: Spot(line, i, merged.get(i, self.cell(line, i))) for i, w in wells.items()}
        return {well: spot for well, spot in found.items() if spot.cell != ""}

    def grid(self, lines: dict[int, int], columns: dict[int, int]) -> dict[str, Spot]:
        """Return the wells on these lines (by row) and in these positions (with their numbers)."""
        wells: dict[str, Spot] = {}
        for row, line in lines.items():
            wells |= self.spots(line, {i: f"{LETTERS[row]}{n}" for i, n in columns.items()})
        return wells

    def titles(self, line: int, run: range) -> list[str]:
        """The cells that stand alone above a block, or SoftMax Pro's name for its plate."""
        for above in range(line - 1, max(line - 3, 0), -1):
            if self.cell(above, 0) == "Plate:":
                return [as_text(self.cell(above, 1))]
            cells = [self.cell(above, i) for i in range(max(run.start - 2, 0), run.stop)]
            if texts := [as_text(cell) for cell in cells if cell != ""]:
                return texts if len(texts) == 1 else []
        return []

    def headed(self) -> Iterator[Block]:
        for line, cells in self.lines.items():
            for run in _runs(cells):
                corner = self.cell(line, run.start - 1)
                if run.start in self.taken.get(line, ()):
                    continue
                names = [self.sheet.name, *self.titles(line, run)]
                if well_of(cells[run.start]):
                    yield from self._series(line, names, run, self._lines_of_wells(line, run))
                    continue
                if corner in _ROWS:
                    continue
                # Columns that were not read may be missing, as in 1, 2, 7, 8.
                while _NUMBERS.get(self.cell(line, run.stop), 0) > _NUMBERS[cells[run[-1]]]:
                    run = range(run.start, run.stop + 1)
                columns = {i: _NUMBERS[cells[i]] for i in run}
                if any(self.cell(line + below, run.start - 1) in _ROWS for below in (1, 2)):
                    yield from self._lettered(line, [*names, as_text(corner)], run, columns)
                elif columns[run[-1]] == len(run) and len(run) in HEIGHTS:
                    yield from self._by_position(line, names, run, columns)

    def _lettered(
        self, header: int, names: list[str], run: range, columns: dict[int, int]
    ) -> Iterator[Block]:
        """Gen5 gives each letter a line for each quantity, and names that at the right."""
        rows: dict[int, list[int]] = {}
        for line in range(header + 1, self.end):
            margin, last = self.cell(line, run.start - 1), max(rows, default=-1)
            if _ROWS.get(margin, -1) > last:
                rows[_ROWS[margin]] = [line]
            elif margin != "" or (not self.filled(line - 1) and run in _runs(self.lines[line])):
                break
            elif rows and rows[last][-1] == line - 1 and self.filled(line):
                rows[last].append(line)
        # What follows the last row may be something else, such as the means of the columns.
        depth = max(map(len, [*rows.values()][:-1] or rows.values()), default=0)
        quantities: dict[tuple[str, int], dict[int, int]] = {}
        for letter, lines in rows.items():
            labels = [as_text(self.cell(line, run.stop)) * (depth > 1) for line in lines[:depth]]
            for k, label in enumerate(labels):
                quantities.setdefault((label, labels[:k].count(label)), {})[letter] = lines[k]
        for chosen in quantities.values():
            label, *others = {as_text(self.cell(line, run.stop)) for line in chosen.values()}
            wells = self.grid(chosen, columns)
            reads, name = [Read([], wells)] * bool(wells), "" if others else label
            yield Block(self.sheet, min(chosen.values()), [*names, name], reads)

    def _by_position(
        self, header: int, names: list[str], run: range, columns: dict[int, int]
    ) -> Iterator[Block]:
        """Without letters, a grid must have every row of its plate, and no more."""
        if run.start < 2 and len(run) < 12:
            return
        reads, height = [], HEIGHTS[len(run)]
        for first in range(header + 1, self.end, height + 1):
            lines, after = range(first, first + height), first + height
            sides = [self._side(n, run) for n in lines]
            sides = [side for side in sides if any(spot.cell != "" for spot in side)]
            if first > header + 1 and not (sides and is_value(sides[0][0].cell)):
                break
            whole = all(len(self.lines.get(line, ())) > run.start for line in lines)
            if not whole or len(sides) > 1 or any(is_value(self.cell(after, i)) for i in run):
                yield Block(self.sheet, first, names, [], damaged=True)
                return
            side = sides[0] if sides else self._side(first, run)
            reads.append(Read(side, self.grid(dict(enumerate(lines)), columns)))
            if self.filled(after) or not is_value(side[0].cell if side else ""):
                break
        yield from self._series(header, names, run, iter(reads))

    def _lines_of_wells(self, header: int, run: range) -> Iterator[Read]:
        wells = {i: well_of(self.cell(header, i)) for i in run}
        for line in range(header + 1, self.end):
            first, values = self.cell(line, 0), [self.cell(line, i) for i in run]
            titled = run.start > 0 and first != "" and not is_value(first)
            after_gap = not self.filled(line - 1)
            if (titled and (after_gap or not any(map(is_value, values)))) or well_of(values[0]):
                return
            if after_gap and any(len(each) > 5 for each in _runs(self.lines.get(line, ()))):
                return
            yield Read(self._side(line, run), self.spots(line, wells))

    def _side(self, line: int, run: range) -> list[Spot]:
        return [Spot(line, i, self.cell(line, i)) for i in range(min(run.start, 2))]

    def _series(
        self, header: int, names: list[str], run: range, reads: Iterator[Read]
    ) -> Iterator[Block]:
        """Reads at successive times are one block. A time that comes again starts another."""
        headings = [spot.cell for spot in self._side(header, run)]
        # SoftMax Pro leaves the hours out, and the heading too.
        softmax = as_text(self.cell(header, 1)).startswith("Temperature(")
        timed = softmax or (len(headings) > 0 and headings[0] not in ("", "Well"))
        blocks: list[Block] = []
        seen: set[Cell] = set()
        for read in (read for read in reads if read.wells):
            if softmax and re.fullmatch(r"\d\d?:\d\d", as_text(read.moment)):
                read.side[0] = read.side[0]._replace(cell=f"0:{read.moment:0>5}")
            moment, line = read.moment, next(iter(read.wells.values())).line
            if softmax and moment != "" and not headings[0]:
                headings[0] = "Time" if ":" in as_text(moment) else "Wavelength"
            if not (timed and is_value(moment)):
                blocks.append(Block(self.sheet, line, [*names, as_text(moment)], [], headings))
                read, seen = read._replace(side=[Spot(line, 0, ""), *read.side[1:]]), set()
            elif not seen or moment in seen:
                blocks.append(Block(self.sheet, line, names, [], headings))
                seen = {moment}
            else:
                seen.add(moment)
            blocks[-1].reads.append(read)
        yield from blocks

    def bare(self) -> Iterator[Block]:
        """A block of exactly 8 x 12 or 16 x 24 with no numbers above it, as when pasted."""
        for dense, group in groupby(range(1, self.end), lambda n: len(self.filled(n)) > 1):
            lines = list(group)
            places = {i for n in lines for i, c in enumerate(self.lines.get(n, ())) if c != ""}
            if not dense or len(lines) not in (8, 16):
                continue
            if [_ROWS.get(self.cell(n, min(places))) for n in lines] == [*range(len(lines))]:
                places.remove(min(places))
            run = range(min(places), max(places) + 1)
            if HEIGHTS.get(len(run)) == len(lines):
                columns = {i: n for n, i in enumerate(run, 1)}
                read = Read([], self.grid(dict(enumerate(lines)), columns))
                names = [self.sheet.name, *self.titles(lines[0], run)]
                yield Block(self.sheet, lines[0], names, [read])
