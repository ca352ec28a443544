"""Which lines below a header are its rows. The others go in the account, each with its reason.

A line that would read as a row is never left out on a guess: it is read, or the table is refused.
"""

import re
from collections.abc import Iterator

from tiebreak_server.modeling.problems import brief, problem
from tiebreak_server.tables.account import Account
from tiebreak_server.tables.header import Header, matches
from tiebreak_server.tables.numbers import is_value
from tiebreak_server.tables.sheets import Cell, as_text, is_blank

# As in "K", "(s)", "m/s^2", "cm-1" and "1/min", but not "5 s", "about 5" or "BLQ".
_UNIT = re.compile(
    r"(?!(?i:[<>?].*|b[lq][lq]|bdl|n\.?[ad]\.?|nan|[lu]?lo[dq]|ovrflw|true|false|yes|no|.{40,})$)"
    r"(?:[(\[].*[)\]]|1/\D.*|[^\d#]*|[^\d#\s]*[^\W\d][-^]{0,2}\d(?:\D.*)?|[Rr]ep\w* \d+)"
)
_SUMMARY = re.compile(
    r"(?i)(totals?|sum|mean|average|avg|median|std?\.? ?dev|sd|sem)( values?)?[.:]?"
)
_REPLICATE = re.compile(r"(rep\w*|r|y|trial|run|read)?[ .#_]*(\d+|[a-z])", re.IGNORECASE)

Lines = list[tuple[int, list[Cell]]]


class Body:
    """The `rows` below a header, each as wide as the header, and any row of `units`."""

    def __init__(self, header: Header, account: Account) -> None:
        self.header, self.account, self.sheet = header, account, header.sheet
        self.readings, self.numeric = header.places("reading"), header.places("number", "reading")
        self.needed = [column for column in header.positions if column.required]
        self.settings = {header.positions[c][0]: c for c in self.needed if c.kind != "reading"}
        # The places that cannot be empty in every row.
        self.essential = [*self.settings, *self.readings * (len(self.readings) == 1)]
        # A table in a workbook may begin in any column.
        self.left = 0 if self.sheet.separator else [cell != "" for cell in header.cells].index(True)
        self.units: list[Cell] = [""] * len(header.cells)
        self.rows = list(self._rows(self._without_row_names(self._lines())))
        self._list_ignored()

    def _first(self, cells: list[Cell]) -> str:
        return as_text(cells[self.left]) if cells else ""

    def _lines(self) -> Lines:
        lines: Lines = []
        for line, cells in self.sheet.lines():
            if line <= self.header.line:
                if line < self.header.line and not is_blank(cells):
                    self.account.leave_out("above the header", line)
                if line == self.header.line - 1 and cells and not self._first(cells):
                    self._check_replicates(line, cells)
            elif cells is None:
                cause = "has a quote that is not closed, or text after a closing quote. Remove it."
                raise problem(self.sheet.at(line), cause)
            else:
                lines.append((line, cells))
        return self._without_segment_headers(lines)

    def _without_segment_headers(self, lines: Lines) -> Lines:
        """LabVIEW's lines, such as "Samples 10 10", have numbers where any row has."""
        start, dropped = None, set[int]()
        for line, cells in lines:
            if (first := self._first(cells)) == "Channels":
                start = line
            elif first == "***End_of_Header***" and start:
                dropped.update(span := range(start, line + 1))
                self.account.left_out.setdefault("in the header of a segment", []).extend(span)
                start = None
        return [each for each in lines if each[0] not in dropped]

    def _without_row_names(self, lines: Lines) -> Lines:
        """R starts each row with a name that has no heading. But rows may end with a separator."""
        width = len(self.header.cells)
        rows = [each for each in lines if any(each[1]) and self._first(each[1])[:1] != "#"]
        if not rows or any(len(cells) != width + 1 for _, cells in rows):
            return lines
        (line, first), names = rows[0], [as_text(cells[0]) for _, cells in rows]
        counted = set(names) == {str(n + 1) for n in range(len(names))}
        words = len(set(names)) == len(names) and not any(map(is_value, names))
        filled, raw = any(cells[-1] for _, cells in rows), self.sheet.raw[line - 1]
        # R quotes the names but not the numbers. Without quotes, a decimal comma is as likely.
        quoted = raw.startswith('"') and any(is_value(c) and f'"{c}"' not in raw for c in first[1:])
        unquoted = filled and (counted or words) and self.sheet.separator != ","
        if unquoted or (quoted and (filled or 0 in self.numeric or names[0].isdecimal())):
            self.account.ignored.append("the row names")
            return [(n, cells[1:] if len(cells) > width else cells) for n, cells in lines]
        if counted and not filled and first[-2] and width - 1 not in self.essential:
            cause = "has a cell more than the header. If the first is a row name, give it a heading"
            raise problem(self.sheet.at(line), f"{cause}; if not, end the header with a separator.")
        return lines

    def _rows(self, lines: Lines) -> Iterator[tuple[int, list[Cell]]]:
        # `section` is the line on which something other than the table began.
        section, after_gap, started = 0, False, False
        for line, found in lines:
            if is_blank(found):
                after_gap = True
                continue
            cells = found + [""] * (len(self.header.cells) - len(found))
            shown = self.sheet.shown(line, cells)
            complete = self._is_complete(shown) and len(found) > self.header.read[-1]
            if self._is_comment(cells):
                reason = "of comments"
            elif cells == self.units or (not complete and self._is_header(line, shown)):
                reason, section = "that repeat the header", 0
            elif section:
                reason = "outside the table"
                if complete:
                    self._check_no_row(line, cells, section)
            elif not (started or complete) and self._is_units(line, cells, shown):
                units = ", ".join(brief(cells[i]) for i in self.header.read[:8])
                reason, self.units = f"taken for units or subheadings: {units}", cells
                self._check_replicates(line, cells)
            elif not complete and self._ends_table(cells, len(found), after_gap):
                reason, section = "outside the table", line
            else:
                reason, started = "", True
                self._check_width(line, found)
                if shown is not cells and any(shown[i] != cells[i] for i in self.readings):
                    cause = "a reading is merged over several cells. Unmerge it, so it counts once."
                    raise problem(self.sheet.at(line), cause)
                yield line, shown
            if reason:
                self.account.leave_out(reason, line)
            after_gap = False

    def _is_complete(self, cells: list[Cell]) -> bool:
        """Does the line have every setting, with more than the heading for a label?"""
        return all(
            is_value(cells[i]) if column.numeric else cells[i] not in ("", self.header.cells[i])
            for i, column in self.settings.items()
        )

    def _is_comment(self, cells: list[Cell]) -> bool:
        if not self._first(cells).startswith(("#", "```")) or is_value(cells[self.left]):
            return False
        data = [cells[i] for i in self.readings or self.numeric if i > self.left]
        spaced = self._first(cells).startswith("# ") and self.left in self.numeric
        return spaced or self.sheet.separator == " " or not any(map(is_value, data))

    def _is_header(self, line: int, cells: list[Cell]) -> bool:
        header = self.header
        if all(cells[i] == header.cells[i] for i in header.read):
            return True
        if line > header.line + 1 and len(matches(cells, self.needed)) == len(self.needed) > 1:
            cause = f"starts a table with other headings than line {header.line}. Make them alike."
            raise problem(self.sheet.at(line), cause)
        return False

    def _is_units(self, line: int, cells: list[Cell], shown: list[Cell]) -> bool:
        stacked = any(shown[i] == self.header.cells[i] != cells[i] for i in self.settings)
        texts = [as_text(cells[i]) for i in self.numeric]
        near = line <= self.header.line + 2 and not any(self.units)
        return stacked or (near and any(texts) and all(map(_UNIT.fullmatch, texts)))

    def _ends_table(self, cells: list[Cell], count: int, after_gap: bool) -> bool:
        """A title, a summary or, after an empty line, the start of another table."""
        short = count <= self.header.read[-1]
        if self._summary(cells) or (short and after_gap and not is_value(cells[0])):
            return True
        filled = {i for i in self.header.read if cells[i] != ""}
        title = (
            after_gap or short or len(filled) == 1 or (filled and filled.isdisjoint(self.readings))
        )
        return bool(title) and not any(is_value(cells[i]) for i in self.numeric)

    def _summary(self, cells: list[Cell]) -> Cell:
        margin = [*cells[: self.header.read[0]], *(cells[i] for i in self.numeric[:1])]
        return next((c for c in margin if isinstance(c, str) and _SUMMARY.fullmatch(c)), "")

    def _check_no_row(self, line: int, cells: list[Cell], section: int) -> None:
        fits = not any(cells[len(self.header.cells) :]) and not self._summary(cells)
        if fits and any(is_value(cells[i]) for i in self.readings or self.numeric):
            raise problem(
                self.sheet.at(section),
                f"is not a row of the table, but line {line} looks like one. If the table goes "
                f"on, mend line {section} or start it with #. If it ends here, delete the rest.",
            )

    def _check_replicates(self, line: int, cells: list[Cell]) -> None:
        """Columns under one heading are not replicates if the next line calls them mean and SD."""
        for column, places in self.header.positions.items():
            labels = sorted({as_text(cells[i]) for i in places if i < len(cells)} - {""})
            if (
                column.kind == "reading"
                and labels[1:]
                and not all(map(_REPLICATE.fullmatch, labels))
            ):
                raise problem(
                    self.sheet.at(line),
                    f"the columns of {column.name} are marked {brief(labels)}, so they may not be "
                    "replicates. Delete this row if they are, or rename the others.",
                )

    def _check_width(self, line: int, cells: list[Cell]) -> None:
        """Refuse a line whose cells may have slid under the wrong headings."""
        separator, width = self.sheet.separator, len(self.header.cells)
        while separator == "," and self.header.cells[width - 1] == "":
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

    def _list_ignored(self) -> None:
        """Refuse what only such a column gives away: totals, struck-out rows and replicates."""
        used = {*self.header.read, *self.header.places("remark")}
        rows = [row for row in self.rows if any(row[1][i] != "" for i in self.header.read)]
        for i, heading in enumerate(map(as_text, self.header.cells)):
            texts = (
                {} if i in used else {n: as_text(row[i]) for n, row in self.rows if row[i] != ""}
            )
            if not texts:
                continue
            self.account.ignored.append(heading or f"column {i + 1}")
            marks = {n: texts[n] for n, _ in rows if n in texts and _SUMMARY.fullmatch(texts[n])}
            struck = [n for n, _ in rows if i == self.left and texts.get(n, "").startswith("#")]
            if 0 < len(marks) < len(rows) and (i < self.header.read[0] or len(marks) < 3):
                line, word = next(iter(marks.items()))
                cause = f"{brief(word)} marks a summary, not a measurement. Delete the row or word."
            elif 0 < len(struck) < len(rows):
                line = struck[0]
                cause = "some rows start with # and others do not. Delete those that do not count."
            elif i - 1 in self.readings and re.fullmatch(r"(Unnamed: \d+)?", heading):
                line = next((n for n, text in texts.items() if is_value(text)), 0)
                cause = "has numbers but no heading. Give it one; for replicates, the same one."
            else:
                line = 0
            if line:
                raise problem(f"{self.sheet.at(line)}, column {i + 1}", cause)
