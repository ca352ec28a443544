"""The record as a table: every reading, with those that are held, flagged or retracted marked."""

from collections.abc import Mapping, Sequence

from tiebreak_server.adaptive.engine import State
from tiebreak_server.reports.layout import Action, Cell, Section, Table, number

_IN_VIEW = 14
_BUTTONS = {
    "counted": {"retract": "Retract"},
    "flagged": {"accept": "Accept", "retract": "Retract"},
    "held": {"accept": "Accept", "retract": "Retract"},
    "retracted": {"accept": "Restore"},
}
_MEANINGS = {
    "held": "too surprising to count until a repeat agrees or you accept",
    "flagged": "surprising, and counted while awaiting review",
    "retracted": "taken back, and not counted",
}


def record_section(
    state: State, numbers: Sequence[int], times: Mapping[int, str], buttons: bool = False
) -> Section:
    record, experiment = state.record, state.experiment
    if not record.observations:
        return Section("record", "Record", "No readings yet.")
    names = [*experiment.space.names, *experiment.given, *experiment.responses]
    rows = []
    for n in numbers:
        o, status = record.observations[n - 1], record.status(n)
        values = {**o.design, **o.given, **o.responses}
        row: list[Cell] = [str(n), status, *(number(values.get(name, ""), 10) for name in names)]
        row.append(o.note or (f"line {o.line}" if o.line else ""))
        if times:
            row.append(times.get(n, ""))
        if buttons:
            row.append(tuple(Action(call, text, n) for call, text in _BUTTONS[status].items()))
        rows.append(row)
    total = len(record.observations)
    caption = f"{total:,} reading{'s' * (total != 1)}."
    if not buttons and total > _IN_VIEW:
        caption += " Scroll the table to see them all."
    for kind, meaning in _MEANINGS.items():
        if count := sum(status == kind for status in record.exceptions.values()):
            caption += f" {count:,} {kind}: {meaning}."
    header = [
        "#",
        "Status",
        *names,
        "Note",
        *(["Stored (UTC)"] if times else []),
        *(["Change"] if buttons else []),
    ]
    table = Table(header, rows, [record.status(n) for n in numbers])
    return Section("record", "Record", caption, table=table)
