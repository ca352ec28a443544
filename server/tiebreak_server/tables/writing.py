"""CSV in which no text can run as a spreadsheet's formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

# Where a cell could start: a spreadsheet set up for another language splits at semicolons or tabs.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"(?='*[ \"]*[=+\-@])"
_EXPOSED = re.compile(_CELL_START + _FORMULA)
_GUARDED = re.compile(_CELL_START + "'" + _FORMULA)


def guard(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would take for a formula."""
    return _EXPOSED.sub(r"\1'", text)


def unguard(text: str) -> str:
    return _GUARDED.sub(r"\1", text)


def write_csv(rows: Iterable[Mapping[str, object]], names: Sequence[str] = ()) -> str:
    """Return the rows under a header of `names` and their other keys. Numbers keep every digit."""
    rows = list(rows)
    header = list(dict.fromkeys([*names, *(name for row in rows for name in row)]))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(row.get(name)) for name in header] for row in rows)
    text = output.getvalue()
    # Without the mark, Excel garbles whatever is not ASCII.
    return text if text.isascii() else "\ufeff" + text


def _cell(value: object) -> object:
    return guard(re.sub(r"\r\n?", "\n", value)) if isinstance(value, str) else value
