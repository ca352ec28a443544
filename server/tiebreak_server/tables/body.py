"""Which lines below a header are its rows. The others go in the account, each with its reason.

A line that would read as a row is never left out on a guess: it is read, or the table is refused.
"""

import re
from collections.abc import Iterator

from tiebreak_server.modeling.problems import brief, problem
from tiebreak_server.tables.account import Account
from tiebreak_server.tables.header import Header, matches
from tiebreak_server.tables.numbers import MISSING, SPREADSHEET_ERROR, TRUTHS
from tiebreak_server.tables.sheets import Cell, as_text

# As in "K", "(s)", "m/s^2", "cm-1" and "1/min", but not "5 s" or "about 5".
_UNIT = re.compile(r"[(\[].*[)\]]|1/\D.*|[^\d#]*|[^\d#\s]*[^\W\d][-^]{0,2}\d(?:\D.*)?")
_NOT_A_UNIT = re.compile(r"\?+|[<>].*|b[lq][lq]|bdl|n\.?d\.?|[lu]?lo[dq]|ovrflw", re.IGNORECASE)
_SUMMARY = re.compile(r"(totals?|sum|mean|average|avg|median|std?\.? ?dev)[.:]?", re.IGNORECASE)
_REPLICATE = re.compile(r"(rep\w*|r|y|trial|run|read)?[ .#_]*(\d+|[a-z])", re.IGNORECASE)
_STARTS_AS_NUMBER = re.compile(r"[<>]?\s*[-+\u2212]?([.,]?\d|inf(inity)?$)", re.IGNORECASE)
_END_OF_LABVIEW_HEADER = "***End_of_Header***"

Lines = list[tuple[int, list[Cell]]]


def is_value(cell: Cell) -> bool:
    """Does the cell hold, or try to hold, a number?"""
    if not isinstance(cell, str) or _STARTS_AS_NUMBER.match(cell):
        return True
    word = cell.casefold()
    return bool(word and (word in MISSING or word in TRUTHS or SPREADSHEET_ERROR.fullmatch(cell)))


class Body:
    """The `rows` below a header, each as wide as the header, and any row of `units`."""

    def __init__(self, header: Header, account: Account) -> None:
        self.header, self.account, self.sheet = header, account, header.sheet
        self.readings = header.places("reading")
        self.numeric = header.places("number", "reading")
        self.settings = {
            places[0]: column
            for column, places in header.positions.items()
            if column.required and column.kind != "reading"
        }
        self.units: list[Cell] = [""] * len(header.cells)
        self.rows = list(self._rows(self._without_row_names(self._lines())))

    def _lines(self) -> Lines:
        lines: Lines = []
        for line, cells in self.sheet.lines():
            if line < self.header.line and (cells is None or cells.count("") < len(cells)):
                self.account.leave_out("above the header", line)
            if line == self.header.line - 1 and cells and cells[0] == "":
                self._check_replicates(line, cells)
            if line <= self.header.line:
                continue
            if cells is None:
                cause = "has a quote that is not closed, or text after a closing quote. Remove it."
                raise problem(self.sheet.at(line), cause)
            lines.append((line, cells))
            if cells and cells[0] == _END_OF_LABVIEW_HEADER:
                self._drop_segment_header(lines)
        return lines

    def _drop_segment_header(self, lines: Lines) -> None:
        """Its lines start with a key, such as Samples, and go on with numbers like any row's."""
        start = len(lines) - 1
        while start and re.match(r"[A-Za-z*]", as_text([*lines[start - 1][1], ""][0])):
            start -= 1
        for line, _ in lines[start:]:
            self.account.leave_out("in the header of a segment", line)
        del lines[start:]

    def _without_row_names(self, lines: Lines) -> Lines:
        """R's write.table starts each row with a name that has no heading."""
        width = len(self.header.cells)
        rows = [(line, cells) for line, cells in lines if any(cells) and str(cells[0])[:1] != "#"]
        if not rows or any(len(cells) != width + 1 for _, cells in rows):
            return lines
        names = [as_text(cells[0]) for _, cells in rows]
        counted = all(map(str.isdecimal, names)) and names == sorted(set(names), key=float)
        filled = any(cells[-1] != "" for _, cells in rows)
        first, raw = rows[0][1], self.sheet.raw[rows[0][0] - 1]
        # R quotes the names, but not the numbers. A separator after each row looks much the same.
        quoted = raw.startswith('"') and any(is_value(c) and f'"{c}"' not in raw for c in first[1:])
        named = (
            filled and (counted or not any(map(is_value, names))) and self.sheet.separator != ","
        )
        if len(set(names)) == len(names) and (filled or counted) and (quoted or named):
            self.account.ignored.append("the row names")
            return [(n, cells[1:] if len(cells) > width else cells) for n, cells in lines]
        if counted and not filled and width - 1 not in self.header.read and first[-2] != "":
            cause = (
                "each row has one cell more than the header. If the first is a row name, give it "
                "a heading. If not, end the header with a separator too."
            )
            raise problem(self.sheet.at(rows[0][0]), cause)
        return lines

    def _rows(self, lines: Lines) -> Iterator[tuple[int, list[Cell]]]:
        # The line on which something other than the table began, and the latest header's.
        section, header_line, after_gap = 0, self.header.line, False
        first: list[Cell] = []
        for line, found in lines:
            if found.count("") == len(found):
                after_gap = True
                continue
            cells = found + [""] * (len(self.header.cells) - len(found))
            if self._is_header(line, cells):
                reason, section, header_line = "that repeat the header", 0, line
            elif self._is_comment(cells):
                reason = "of comments"
            elif section:
                self._check_no_row(line, cells, section)
                reason = "outside the table"
            elif line <= header_line + 2 and header_line and self._is_units(line, cells):
                shown = ", ".join(brief(cells[i]) for i in self.header.read[:8])
                reason, header_line = f"taken for units or subheadings: {shown}", 0
            elif self._ends_table(line, cells, len(found), after_gap):
                reason, section = "outside the table", line
            else:
                self._check_width(line, found)
                reason, header_line, first = "", 0, first or cells
                self._check_margin(line, cells, first)
                yield line, self._unmerged(line, cells)
            if reason:
                self.account.leave_out(reason, line)
            after_gap = False

    def _is_header(self, line: int, cells: list[Cell]) -> bool:
        shown, header = self.sheet.shown(line, cells), self.header
        if all(shown[i] == header.cells[i] for i in header.read):
            return True
        needed = [column for column in header.positions if column.required]
        if not self._is_complete(cells) and len(matches(cells, needed)) == len(needed) > 1:
            if self._is_comment(cells) or line == header.line + 1:
                return False
            cause = f"starts a table with other headings than line {header.line}. Make them alike."
            raise problem(self.sheet.at(line), cause)
        return False

    def _is_comment(self, cells: list[Cell]) -> bool:
        first = cells[0]
        if not (isinstance(first, str) and first.startswith(("#", "```"))) or is_value(first):
            return False
        data = [cells[i] for i in self.readings or self.numeric if i]
        return self.sheet.separator == " " or not any(map(is_value, data))

    def _is_complete(self, cells: list[Cell]) -> bool:
        return all(
            is_value(cells[i]) if column.numeric else cells[i] != ""
            for i, column in self.settings.items()
        )

    def _is_units(self, line: int, cells: list[Cell]) -> bool:
        texts = [as_text(cells[i]) for i in self.numeric]
        shown = self.sheet.shown(line, cells)
        stacked = any(shown[i] == self.header.cells[i] != cells[i] for i in self.settings)
        if not stacked and (
            self._is_complete(cells)
            or not any(texts)
            or any(len(t) >= 40 or not _UNIT.fullmatch(t) for t in texts)
            or any(
                _NOT_A_UNIT.fullmatch(t) or t.casefold() in {*TRUTHS, "na", "nan"} for t in texts
            )
        ):
            return False
        self._check_replicates(line, cells)
        if any(self.units) and self.units != cells:
            raise problem(self.sheet.at(line), "has other units than the rows above. Convert them.")
        self.units = cells
        return True

    def _check_replicates(self, line: int, cells: list[Cell]) -> None:
        """Columns under one heading are not replicates if the next line calls them mean and SD."""
        for column, places in self.header.positions.items():
            labels = {as_text(cells[i]) for i in places if i < len(cells)} - {""}
            if len(labels) > 1 and column.kind == "reading":
                if all(map(_REPLICATE.fullmatch, labels)):
                    continue
                cause = (
                    f"the columns of {column.name} are marked {brief(sorted(labels))}, so they "
                    "may not be replicates. Delete this row if they are, or rename the others."
                )
                raise problem(self.sheet.at(line), cause)

    def _ends_table(self, line: int, cells: list[Cell], count: int, after_gap: bool) -> bool:
        """A title, a summary or, after an empty line, the start of another table."""
        short = count <= self.header.read[-1]
        if not short and self._is_complete(self.sheet.shown(line, cells)):
            return False
        if self._summary(cells) or (short and after_gap and not is_value(cells[0])):
            return True
        if any(is_value(cells[i]) for i in self.numeric):
            return False
        unread = all(cells[i] == "" for i in self.readings)
        return after_gap or short or (unread and any(cells[i] != "" for i in self.header.read))

    def _summary(self, cells: list[Cell]) -> Cell:
        margin = [*cells[: self.header.read[0]], *(cells[i] for i in self.numeric[:1])]
        return next((c for c in margin if isinstance(c, str) and _SUMMARY.fullmatch(c)), "")

    def _check_no_row(self, line: int, cells: list[Cell], section: int) -> None:
        fits = not any(cells[len(self.header.cells) :]) and not self._summary(cells)
        measured = not self.readings or any(is_value(cells[i]) for i in self.readings)
        if fits and measured and self._is_complete(self.sheet.shown(line, cells)):
            cause = (
                f"is not a row of the table, but line {line} looks like one. If the table goes "
                f"on, mend line {section} or start it with #. If it ends here, delete the rest."
            )
            raise problem(self.sheet.at(section), cause)

    def _check_width(self, line: int, cells: list[Cell]) -> None:
        """Refuse a line whose cells may have slid under the wrong headings."""
        headings, separator = self.header.cells, self.sheet.separator
        width = len(headings)
        while separator == "," and headings[width - 1] == "":
            width -= 1
        if separator and any(cells[width:]):
            remedy = "Give every column a heading; for replicates, the same one."
            if separator == ",":
                remedy += " If numbers have decimal commas, separate the cells with semicolons."
        elif len(cells) < (width if separator == " " else self.header.read[-1] + 1):
            remedy = "Is it cut short? For a value that was not measured, leave an empty cell."
        else:
            return
        cause = f"has {len(cells)} cell(s), but the header on line {self.header.line} has {width}."
        raise problem(self.sheet.at(line), f"{cause} {remedy}")

    def _check_margin(self, line: int, cells: list[Cell], first: list[Cell]) -> None:
        """Refuse totals and struck-out rows, which only a column that is not read gives away."""
        if not self.header.read[0] or all(cells[i] == "" for i in self.header.read):
            return
        if str(cells[0]).startswith("#") != str(first[0]).startswith("#"):
            cause = "some rows start with # and others do not. Delete those that should not count."
            raise problem(self.sheet.at(line), cause)
        if word := self._summary(cells):
            cause = f"{brief(word)} marks a summary, not a measurement. Delete the row or the word."
            raise problem(self.sheet.at(line), cause)

    def _unmerged(self, line: int, cells: list[Cell]) -> list[Cell]:
        shown = self.sheet.shown(line, cells)
        if shown is not cells and (spread := [i for i in self.readings if shown[i] != cells[i]]):
            cause = "one reading is merged over several cells. Unmerge it, so that it counts once."
            raise problem(self.header.where(line, spread[0]), cause)
        return shown

    def list_ignored(self) -> None:
        header = self.header
        used = {*header.read, *header.places("remark")}
        for i, heading in enumerate(header.cells):
            if i in used or not (filled := [row for row in self.rows if row[1][i] != ""]):
                continue
            if heading == "" and i - 1 in self.readings and is_value(filled[0][1][i]):
                cause = "has numbers but no heading. Give it one; for replicates, the same one."
                raise problem(f"{self.sheet.at(filled[0][0])}, column {i + 1}", cause)
            self.account.ignored.append(as_text(heading) or f"column {i + 1}")
