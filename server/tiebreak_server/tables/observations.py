"""An experiment's observations from a table, and its record as one that reads back the same."""

from collections.abc import Callable, Mapping, Sequence
from unicodedata import normalize

from tiebreak.errors import InvalidArgument
from tiebreak.results import Recorded
from tiebreak_server.modeling import schema
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation, check_observation
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.variables import Value
from tiebreak_server.tables.header import Column
from tiebreak_server.tables.rows import Row, read_rows
from tiebreak_server.tables.writing import write_csv

# The headings in an exported record, and those that people write.
_STATUS, _NOTE = ("record status", "status"), ("record note", "note")


def design_columns(experiment: Experiment) -> list[Column]:
    return [Column(v.name, "text" if v.labels else "number") for v in experiment.space.variables]


def read_observations(
    data: bytes,
    filename: str,
    experiment: Experiment,
    columns: Mapping[str, str] = {},
    tell: Callable[[str], object] = lambda remark: None,
    only: Mapping[str, str] = {},
) -> list[Observation]:
    """Return every observation in the table, checked, or raise for the first bad cell.

    Rows with no reading, and rows that a `status` column marks as held or retracted, are left
    out, and `tell` gets a sentence about them. `only` keeps the rows with these values in these
    columns, for a table that holds several series.
    """
    wanted = design_columns(experiment)
    wanted += [Column(name, "reading") for name in experiment.responses]
    for given in experiment.given.values():
        required = given.default is None
        wanted.append(Column(given.name, "text" if given.labelled else "number", required))
    wanted += [Column(name, "text") for name in only.keys() - {column.name for column in wanted}]
    taken = {column.name for column in wanted}
    remarks = [name for name in (*_STATUS, *_NOTE) if name not in taken]
    wanted += [Column(name, "remark", required=False) for name in remarks]

    observations = []
    left_out: dict[str, list[int]] = {}
    for row in _chosen(read_rows(data, filename, wanted, columns), only, filename):
        said = {name: str(row.values[name]) for name in remarks if name in row.values}
        if (mark := _first(said, _STATUS).casefold()) in ("held", "retracted"):
            left_out.setdefault(f"marked as {mark}", []).append(row.line)
        elif row.values.keys().isdisjoint(experiment.responses):
            left_out.setdefault("with no reading", []).append(row.line)
        else:
            observations.append(_observation(experiment, row, _first(said, _NOTE)))
    if left_out.keys() == {"with no reading"} and not observations:
        raise problem(filename, f"no row has a value for {' or '.join(experiment.responses)}.")
    for reason, lines in left_out.items():
        listed = ", ".join(map(str, lines[:10])) + (", ..." if len(lines) > 10 else "")
        tell(f"{filename}: left out {len(lines)} row(s) {reason} (line {listed}).")
    return observations


def _chosen(rows: list[Row], only: Mapping[str, str], filename: str) -> list[Row]:
    for name, value in only.items():
        found = [row.values.get(name, "") for row in rows]
        cells = [cell if isinstance(cell, str) else f"{cell:.15g}" for cell in found]
        rows = [
            r for r, cell in zip(rows, cells, strict=True) if cell.casefold() == value.casefold()
        ]
        if not rows:
            raise unknown(filename, name, value, cells)
    return rows


def _first(said: Mapping[str, str], names: Sequence[str]) -> str:
    return next((said[name] for name in names if name in said), "")


def _observation(experiment: Experiment, row: Row, note: str) -> Observation:
    values = row.values
    design = {v.name: _spelt(values[v.name], v.labels) for v in experiment.space.variables}
    given = {n: _spelt(values[n], v.labels) for n, v in experiment.given.items() if n in values}
    responses = {name: values[name] for name in experiment.responses if name in values}
    try:
        return check_observation(experiment, Observation(design, responses, given, note, row.line))
    except InvalidArgument as error:
        raise type(error)(f"{row.place}: {error}") from None


def _spelt(value: Value, labels: Sequence[str]) -> Value:
    """Return a label as the experiment spells it, whatever its case and however it is accented."""
    if not isinstance(value, str) or value in labels:
        return value
    value = normalize("NFC", value)
    alike = [label for label in labels if normalize("NFC", label).casefold() == value.casefold()]
    return alike[0] if len(alike) == 1 else value


def record_csv(experiment_text: str, history: Sequence[Recorded]) -> str:
    """Return every observation with its status. This needs no plugin."""
    file = schema.read(experiment_text)
    names = ["#", *file.design, *file.given, *next(iter(file.models.values())).responses]
    text = write_csv((recorded.row() for recorded in history), names)
    # Without the mark, Excel garbles whatever is not ASCII.
    return text if text.isascii() else "\ufeff" + text
