"""Readings by well, joined to a layout that says what was in each well."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from tiebreak_server.modeling.problems import brief, problem
from tiebreak_server.tables.account import Account, listed
from tiebreak_server.tables.blocks import Block, Spot, find_blocks
from tiebreak_server.tables.header import Column, NoHeader, folded, matches, unit_of
from tiebreak_server.tables.rows import NO_READING, Cells, Row, parse, table_rows
from tiebreak_server.tables.sheets import Sheet, as_text, is_blank
from tiebreak_server.tables.wells import well_of


class Source:
    """A file of wells: a table with a column of them, or blocks."""

    def __init__(self, book: Sequence[Sheet], filename: str) -> None:
        self.book, self.filename, self.account = book, filename, Account(filename)
        self.used: list[Block] = []

    @cached_property
    def blocks(self) -> list[Block]:
        return find_blocks(self.book)

    def named(self, column: Column) -> Block | None:
        """Return the block that has the column's name. Several are not taken for replicates."""
        found = [
            block
            for block in self.blocks
            if matches([f"block{block.number}", *block.names], [column])
            and (block.numeric or not column.numeric or column.named)
        ]
        if len(found) > 1:
            raise self.unsettled(column, found)
        return next(iter(found), None)

    def unsettled(self, column: Column, blocks: Sequence[Block]) -> Exception:
        blocks = blocks or self.blocks
        return problem(
            self.filename,
            f"which block of wells holds {column.name}? There are {listed([*map(str, blocks)])}. "
            f"Choose by name or by number, as in --column {column.name}=block{blocks[0].number}.",
        )

    def rows(self, chosen: dict[Column, Block], others: Sequence[Column]) -> list[Row]:
        """Return a row for each well at each moment. `others` are the well and side columns."""
        well, *others = others
        lead = next(iter(chosen.values()))
        sides = {c: places[0] for c, places in matches(lead.headings, others).items()}
        self._check_sides(chosen, sides, others)
        spots: dict[tuple[object, str], dict[Column, Spot]] = {}
        for column, block in chosen.items():
            for read in block.reads:
                beside = {c: read.side[i] for c, i in sides.items()}
                for name, spot in read.wells.items():
                    if column.kind == "reading" and spot.position in block.sheet.merged.get(
                        spot.line, ()
                    ):
                        raise problem(block.sheet.at(spot.line), f"unmerge well {name}.")
                    moment = read.moment if 0 in sides.values() else ""
                    spots.setdefault((moment, name), dict(beside))[column] = spot
        found, places = [], list(spots.values())
        for key, ((_, name), there) in enumerate(spots.items()):
            cells = {c: there[c].cell if c in there else "" for c in (*sides, *chosen)}
            column = next(column for column in chosen if column in there)
            place = f"{chosen[column].sheet.at(there[column].line)}, well {name}"
            found.append(Cells(there[column].line, place, {well: name, **cells}, name, key=key))

        def where(row: Cells, column: Column) -> str:
            if not (spot := places[row.key].get(column)):
                return row.place
            line = chosen.get(column, lead).sheet.at(spot.line)
            return f"{line}, column {spot.position + 1} ({column.name}, well {row.mark})"

        self.used += chosen.values()
        self.account.read |= {column.name: [str(block)] for column, block in chosen.items()}
        self.account.read |= {c.name: [as_text(lead.headings[i])] for c, i in sides.items()}
        units = {column: unit_of(lead.headings[i]) for column, i in sides.items()}
        return parse(found, where, lead.sheet.separator, units, self.account)

    def _check_sides(
        self, chosen: dict[Column, Block], sides: dict[Column, int], wanted: Sequence[Column]
    ) -> None:
        lead = next(iter(chosen.values()))
        for column in wanted:
            if column not in sides and (column.required or column.named):
                beside = listed([brief(heading) for heading in lead.headings if heading])
                raise problem(
                    self.filename,
                    f"nothing gives {brief(column.title)} for the wells of {lead}. Add it to the "
                    f"layout, or name its heading with --column {column.name}=HEADER"
                    + (f". Beside the wells are {beside}." if beside else "."),
                )
        for column, block in chosen.items():
            if block.damaged:
                cause = (
                    "the block does not have the rows of a whole plate. Start each with its letter."
                )
                raise problem(block.sheet.at(block.line), cause)
            if len(block.reads) > 1 and 0 not in sides.values():
                axis, first = as_text(block.headings[0]), as_text(block.reads[0].moment)
                raise problem(
                    self.filename,
                    f"{block} has {len(block.reads)} reads of each well. Say which variable "
                    f"changes between them, with --column {brief(f'NAME={axis}')}, or choose one, "
                    f"as with --only {brief(f'{axis}={first}')}.",
                )
            if sides and len(block.headings) != len(lead.headings):
                raise problem(self.filename, f"{column.name} was not read alongside {lead}.")

    def close(self) -> None:
        """Account for all that lies outside the blocks that were read."""
        if not self.used:
            return
        self.account.ignored += [str(block) for block in self.blocks if block not in self.used]
        beside = {as_text(heading): 0 for block in self.used for heading in block.headings}
        self.account.ignored += [h for h in beside if h and [h] not in self.account.read.values()]
        for sheet in self.book:
            if not (blocks := [block for block in self.used if block.sheet is sheet]):
                self.account.ignored += [f"sheet {sheet.name}"] * bool(sheet.name)
                continue
            inside = {s.line for b in blocks for read in b.reads for s in read.wells.values()}
            reason = "outside the wells that were read" + f", in {sheet.name}" * bool(sheet.name)
            for line, cells in sheet.lines():
                if line not in inside and not is_blank(cells):
                    self.account.leave_out(reason, line)
                elif line in sheet.hidden and line in inside:
                    self.account.remark("are hidden in the sheet, and count", line)


def plate_rows(data: Source, layout: Source, wanted: Sequence[Column]) -> list[Row]:
    """Return a row for each reading, with its well's settings. The two may be one file."""
    well = next((c for c in wanted if folded(c.name) == "well"), Column("well"))
    rest = [column for column in wanted if column is not well]
    well = replace(well, kind="text", required=True)
    settings = _settings(
        data, layout, well, [c for c in rest if c.kind != "reading" and not c.of_points]
    )
    known = {name for row in settings.values() for name in row.values}
    # What the layout has settled is not needed again, but --only still sifts the readings.
    rest = [
        replace(column, required=False, named=False) if column.name in known else column
        for column in rest
        if column.name not in known or column.only is not None
    ]

    def unplanned(name: str) -> str:
        return "that the layout does not use" if well_of(name) not in settings else ""

    rows = _readings(data, replace(well, only=None, excuse=unplanned), rest)
    measured = {well_of(row.values[well.name]) for row in rows}
    for name in settings:
        if name not in measured and name not in data.account.left_out.get(NO_READING, ()):
            layout.account.leave_out(NO_READING, settings[name].mark)
    if not rows and not data.account.left_out.get(NO_READING):
        raise problem(data.filename, f"has no reading for any well that {layout.filename} uses.")
    for source in dict.fromkeys([data, layout]):
        source.close()
    return [
        row._replace(values=row.values | settings[well_of(row.values[well.name])].values)
        for row in rows
    ]


def _settings(data: Source, layout: Source, well: Column, wanted: list[Column]) -> dict[str, Row]:
    """Return what the layout says of each well that it uses. The readings may say the rest."""
    needed = {column.name for column in wanted if column.required}
    wanted = [replace(column, required=False, named=False) for column in wanted]
    rows = _listed(layout, [well, *wanted]) if layout is not data else None
    if rows is None:
        rows = _drawn(layout, well, wanted, needed, alone=layout is data)
    needed &= {name for row in rows for name in row.values}
    settings: dict[str, Row] = {}
    for row in rows:
        if needed and needed.isdisjoint(row.values):
            layout.account.leave_out("with no settings", row.mark)
        elif not (name := well_of(row.values[well.name])):
            raise problem(row.place, f"{brief(row.values[well.name])} is not a well, such as B7.")
        elif settings.setdefault(name, row).values != row.values:
            raise _twice(row, name, settings[name].line)
    return settings


def _twice(row: Row, well: object, line: int) -> Exception:
    cause = f"well {well} is on line {line} too. Read one plate at a time, as with --only plate=1."
    return problem(row.place, cause)


def _listed(source: Source, wanted: Sequence[Column]) -> list[Row] | None:
    """Return the rows of a table that has a column of wells, or None if the file has blocks."""
    try:
        return table_rows(source.book, wanted, source.account)
    except NoHeader as error:
        if not source.blocks:
            cause = "has no block of wells, with letters at the left and numbers above, nor a list."
            raise problem(source.filename, f"{cause} {error}") from None
        return None


def _drawn(
    layout: Source, well: Column, wanted: list[Column], needed: set[str], alone: bool
) -> list[Row]:
    chosen = {c: block for c in wanted if c.kind != "remark" and (block := layout.named(c))}
    if not chosen and (alone or not needed):
        raise NoHeader(
            f"{layout.filename} holds a plate: {listed([*map(str, layout.blocks)])}. Say what was "
            "in each well with --layout FILE, such as a run sheet with a well column, or name a "
            "block for each variable with --column NAME=BLOCK."
        )
    if not chosen:
        column = next(column for column in wanted if column.name in needed)
        if len(layout.blocks) > 1 or len(needed) > 1 or column.title != column.name:
            raise layout.unsettled(column, [])
        chosen = {column: layout.blocks[0]}
    return layout.rows(chosen, [well])


def _readings(data: Source, well: Column, wanted: list[Column]) -> list[Row]:
    if not (readings := [column for column in wanted if column.kind == "reading"]):
        raise problem("--column", "a response is needed. Give its heading after the =.")
    if not data.used and (rows := _listed(data, [well, *wanted])) is not None:
        moments = [c.name for c in wanted if c.kind in ("number", "text")]
        lines: dict[tuple[object, ...], int] = {}
        for row in rows:
            key = (well_of(row.values[well.name]), *map(row.values.get, moments))
            if lines.setdefault(key, row.line) != row.line:
                raise _twice(row, key[0], lines[key])
        return rows
    spare = [b for b in data.blocks if b.numeric and b not in data.used and "Layout" not in b.names]
    chosen = {}
    for column in readings:
        if block := data.named(column):
            chosen[column] = block
        elif len(spare) == len(readings) == 1 and not column.named:
            chosen[column] = spare[0]
        else:
            raise data.unsettled(column, spare)
    return data.rows(chosen, [well, *(c for c in wanted if c.kind not in ("reading", "remark"))])
