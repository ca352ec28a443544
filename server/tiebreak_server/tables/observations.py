"""An experiment's observations from a table, and its record as one that reads back the same."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any
from unicodedata import normalize

from tiebreak.errors import InvalidArgument
from tiebreak.results import HeldPoint, Recorded
from tiebreak_server.modeling import schema
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation, check_observation
from tiebreak_server.modeling.problems import brief, problem
from tiebreak_server.modeling.variables import Value
from tiebreak_server.tables.account import Account
from tiebreak_server.tables.header import Column, NoHeader, folded, with_options
from tiebreak_server.tables.plates import Source, plate_rows
from tiebreak_server.tables.rows import NO_READING, Row, table_rows
from tiebreak_server.tables.runs import RUN, design_columns, flat_rows, whole_runs
from tiebreak_server.tables.sheets import sheets
from tiebreak_server.tables.writing import write_csv


def _withdrawn(status: str) -> str:
    return f"marked as {status.casefold()}" * (status.casefold() in ("held", "retracted"))


def _not_observed(flag: str) -> str:
    """NONMEM's doses and other events have a filler where the reading would be."""
    return "where MDV or EVID is not 0" * bool(flag.strip("0.,") and flag != "NA")


# The columns that any table may have: those of an exported record, and those that people write.
_REMARKS = [
    Column("record status", "remark", False, excuse=_withdrawn),
    Column("status", "remark", False, excuse=_withdrawn),
    Column("MDV", "remark", False, excuse=_not_observed),
    Column("EVID", "remark", False, excuse=_not_observed),
    Column("well", "remark", False),
    Column("record note", "remark", False),
    Column("note", "remark", False),
]


@immutable()
class Table:
    observations: list[Observation]
    # The file's, and then the layout's.
    accounts: list[Account]

    def sentences(self) -> list[str]:
        count = f"{self.accounts[0].place}: {len(self.observations)} observation(s)."
        return [*(each for account in self.accounts for each in account.sentences()), count]


def read_table(
    data: bytes,
    filename: str,
    experiment: Experiment,
    columns: Mapping[str, str] = {},
    only: Mapping[str, str] = {},
    units: Mapping[str, str] = {},
    layout: tuple[bytes, str] | None = None,
) -> Table:
    """Return every observation in the file, checked, or raise for the first bad cell.

    `columns` gives headings by name, `only` the values that rows must have, and `units` the units
    of times such as 0:00:22. A `layout` (its bytes and its name) says what was in a plate's wells.
    """
    source = plan = Source(sheets(data, filename), filename)
    if layout:
        plan = source if layout[0] == data else Source(sheets(*layout), layout[1])
    rows = _rows(source, plan, with_options(_wanted(experiment, only), columns, units))
    rows = whole_runs(experiment, rows)
    for row in rows:
        if row.values.keys().isdisjoint(experiment.responses):
            source.account.leave_out(NO_READING, row.mark)
    rows = [row for row in rows if not row.values.keys().isdisjoint(experiment.responses)]
    if not rows and NO_READING in source.account.left_out:
        raise problem(filename, f"no row has a value for {' or '.join(experiment.responses)}.")
    _note_defaults(experiment, rows, source.account)
    observations = [_observation(experiment, row, source.account) for row in rows]
    return Table(observations, [each.account for each in dict.fromkeys([source, plan])])


def _rows(source: Source, plan: Source, wanted: list[Column]) -> list[Row]:
    if plan is not source:
        return plate_rows(source, plan, wanted)
    try:
        unplated = [c for c in wanted if c.named or (c.name, c.kind) != ("well", "remark")]
        return table_rows(source.book, unplated, source.account)
    except NoHeader as as_table:
        if not source.blocks:
            raise
        try:
            return plate_rows(source, source, wanted)
        except NoHeader as as_plate:
            raise NoHeader(f"{as_plate} If it is meant as a table: {as_table}") from None


def read_observations(
    data: bytes, filename: str, experiment: Experiment, **options: Any
) -> list[Observation]:
    return read_table(data, filename, experiment, **options).observations


def _wanted(experiment: Experiment, only: Mapping[str, str]) -> list[Column]:
    wanted = design_columns(experiment)
    wanted += [Column(name, "reading") for name in experiment.responses]
    for given in experiment.given.values():
        required = given.default is None
        wanted.append(Column(given.name, "text" if given.labelled else "number", required))
    taken = {folded(column.name) for column in wanted}
    usual = _REMARKS + [Column(RUN, "remark", False)] * bool(experiment.space.series)
    wanted += [column for column in usual if folded(column.name) not in taken]
    for name, value in only.items():
        alike = [c for c in wanted if c.name == name] or [
            c for c in wanted if folded(c.name) == folded(name)
        ]
        column = alike[0] if alike else Column(name, "text", required=False)
        wanted = [c for c in wanted if c is not column] + [replace(column, only=value, named=True)]
    return wanted


def _note_defaults(experiment: Experiment, rows: Sequence[Row], account: Account) -> None:
    for name, given in experiment.given.items():
        if given.default is None:
            continue
        stated = list({row.mark: name in row.values for row in rows}.values())
        gaps = [row for row in rows if name not in row.values]
        # As when a sheet with merged cells is saved as CSV.
        if sum(stated) > 1 and stated[0] and not any(map(all, pairwise([*stated, True]))):
            raise problem(
                gaps[0].place,
                f"{name} is empty, as it is below each of its values. That could mean the value "
                f"above or the default, {brief(given.default)}. Fill in the empty cells.",
            )
        for row in gaps:
            account.remark(f"take the default for {name}, {brief(given.default)}", row.mark)


def _observation(experiment: Experiment, row: Row, account: Account) -> Observation:
    values = row.values
    design = {
        v.name: _spelt(values[v.name], v.labels)
        for v in experiment.space.variables
        if v.name in values
    }
    given = {n: _spelt(values[n], v.labels) for n, v in experiment.given.items() if n in values}
    responses = {name: values[name] for name in experiment.responses if name in values}
    said = {n: str(values[n]) for n in values.keys() - design - given.keys() - responses.keys()}
    if said.get("status", "ok").casefold() not in ("ok", "counted", "flagged"):
        account.remark("count, whatever their status says", row.mark)
    note = said.get("record note", said.get("note", ""))
    try:
        return check_observation(experiment, Observation(design, responses, given, note, row.line))
    except InvalidArgument as error:
        raise type(error)(f"{row.place}: {error}") from None


def _spelt(value: Value, labels: Sequence[str]) -> Value:
    """Return a label as the experiment spells it, whatever its case and however it is accented."""
    if not isinstance(value, str) or value in labels:
        return value
    value = normalize("NFC", value).replace("\u00a0", " ")
    plain = normalize("NFKC", value).casefold()
    alike = [label for label in labels if normalize("NFKC", label).casefold() == plain]
    return alike[0] if len(alike) == 1 else value


def record_csv(
    experiment_text: str, history: Sequence[Recorded], held: Iterable[HeldPoint] = ()
) -> str:
    """Return every observation with its status, and each `held` point with its own."""
    file = schema.read(experiment_text)
    series = [name for name, section in file.design.items() if section.sweep or section.samples]
    responses = next(iter(file.models.values())).responses
    pieces = {name: [0] * section.pieces for name, section in file.design.items() if section.pieces}
    names = dict.fromkeys(["#", *[RUN] * len(series), *file.design, *file.given, *responses])
    flat, wild = [], {(each.observation, each.point) for each in held}
    for each in history:
        row = {RUN: each.number} | each.row() if series else each.row()
        for n, point in enumerate(flat_rows(row, [*series, *responses]), 1):
            if (each.number, n) in wild and each.status != "retracted":
                point["record status"] = "held"
            flat.append(point)
    return write_csv(flat, list(next(flat_rows(names | pieces, []))))
