"""The record as a table: every reading, with those that are held, flagged or retracted marked."""

from collections.abc import Mapping, Sequence

from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.reports.layout import Action, Cell, Section, Table, counted, shortened

_IN_VIEW = 14
_BUTTONS = {
    "counted": {"retract": "Retract"},
    "flagged": {"accept": "Accept", "retract": "Retract"},
    "held": {"accept": "Accept", "retract": "Retract"},
    "retracted": {"accept": "Restore"},
}
_MEANINGS = {
    "held": "stored, but not counted until a repeat agrees or you accept",
    "flagged": "surprising, and counted while awaiting review",
    "retracted": "taken back, and not counted",
}


def columns(experiment: Experiment) -> list[str]:
    return [*experiment.space.names, *experiment.given, *experiment.responses]


def values_row(observation: Observation, names: Sequence[str]) -> list[str]:
    values = {**observation.design, **observation.given, **observation.responses}
    return [shortened(values.get(name, "")) for name in names]


def in_progress_section(state: State, buttons: bool = False) -> Section | None:
    if not (runs := state.record.in_progress):
        return None
    names = [*state.experiment.space.names, *state.experiment.given]
    rows: list[list[Cell]] = []
    for n, run in runs.items():
        rows.append([str(n), *values_row(Observation(run.design, {}, run.given), names)])
        if buttons:
            rows[-1].append(
                (Action("enter", "Enter", n, "run"), Action("abandon", "Abandon", n, "run"))
            )
    caption = f"{counted(len(runs), 'run')} planned. A reading at a run's setting completes it."
    header = ["Run", *names, *(["Change"] if buttons else [])]
    return Section("runs", "In progress", caption, table=Table(header, rows))


def record_section(
    state: State, numbers: Sequence[int], times: Mapping[int, str], buttons: bool = False
) -> Section:
    record, experiment = state.record, state.experiment
    if not record.observations:
        return Section("record", "Record", "No readings yet.")
    names = columns(experiment)
    rows = []
    for n in numbers:
        o, status = record.observations[n - 1], record.status(n)
        row: list[Cell] = [str(n), *values_row(o, names), status]
        remarks = [o.note or (f"line {o.line}" if o.line else "")]
        offered = _BUTTONS[status]
        if status == "counted" and (points := record.held_points.get(n)):
            remarks.append(f"held points: {', '.join(str(point + 1) for point in points)}")
            offered = _BUTTONS["held"]
        if n in record.uncomputed:
            remarks.append("held because computing failed; accept it to try again")
        row.append("; ".join(filter(None, remarks)))
        if times:
            row.append(times.get(n, ""))
        if buttons:
            row.append(tuple(Action(call, text, n) for call, text in offered.items()))
        rows.append(row)
    total = len(record.observations)
    caption = f"{counted(total, 'reading')}."
    if not buttons and total > _IN_VIEW:
        caption += " Scroll the table to see them all."
    for kind, meaning in _MEANINGS.items():
        if count := sum(status == kind for status in record.exceptions.values()):
            caption += f" {count:,} {kind}: {meaning}."
    header = [
        "#",
        *names,
        "Status",
        "Note",
        *(["Stored (UTC)"] if times else []),
        *(["Change"] if buttons else []),
    ]
    table = Table(header, rows, [record.status(n) for n in numbers])
    return Section("record", "Record", caption, table=table)
