"""The wells of standard plates, and run sheets that assign runs to them."""

import re
from collections.abc import Iterable, Mapping

from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import problem
from tiebreak_server.tables.runs import flat_rows
from tiebreak_server.tables.writing import write_csv

LETTERS = "ABCDEFGHIJKLMNOP"
# The rows of each standard plate, by its columns.
HEIGHTS = {3: 2, 4: 3, 6: 4, 8: 6, 12: 8, 24: 16}
_WELL = re.compile(r"([A-P])[ :]?0*([1-9]|1\d|2[0-4])", re.IGNORECASE)


def well_of(cell: object) -> str:
    """Return A1 for A1, a1 or A01, and nothing for a cell that names no well."""
    found = isinstance(cell, str) and _WELL.fullmatch(cell)
    return found[1].upper() + found[2] if found else ""


def well_names(count: int) -> list[str]:
    """Return the wells of a plate, row by row."""
    widths = {width * height: width for width, height in HEIGHTS.items()}
    if count not in widths:
        raise problem("--wells", f"a plate has {', '.join(map(str, widths))} wells, not {count}.")
    return [f"{LETTERS[i // widths[count]]}{i % widths[count] + 1}" for i in range(count)]


def run_sheet(
    experiment: Experiment,
    designs: Iterable[Mapping[str, object]],
    given: Mapping[str, object] = {},
    wells: int | None = None,
) -> str:
    """Return CSV with a row for each run or point, and empty cells for what is to be found.

    With `wells`, the runs fill plates of that size in order. A design may bring given values.
    """
    designs, names = list(designs), well_names(wells) if wells else []
    later: dict[str, object] = dict.fromkeys([*experiment.given, *experiment.responses], "")
    later |= experiment.check_given(given)
    taken = {*experiment.space.names, *later}
    rows: list[dict[str, object]] = []
    for i, design in enumerate(designs):
        own: dict[str, object] = {"run": i + 1}
        if names and len(designs) > len(names):
            own["plate number" if "plate" in taken else "plate"] = i // len(names) + 1
        if names:
            own["well"] = names[i % len(names)]
        # A given value called run or well, with no value of its own, takes the sheet's.
        rest = {name: value for name, value in later.items() if value != "" or name not in own}
        rows += flat_rows({**own, **design, **rest, **design}, [experiment.space.series or ""])
    return write_csv(rows)
