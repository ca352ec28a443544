"""The live page's tables: an upload with its preview, and the sheet of a batch."""

import hashlib
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from tiebreak.errors import InvalidArgument
from tiebreak.results import Recorded
from tiebreak_server.api.http.form import outside
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.reports.layout import Section, Table, counted, fragment, shortened
from tiebreak_server.reports.record import columns, values_row
from tiebreak_server.sessions import history
from tiebreak_server.sessions.live import View
from tiebreak_server.sessions.service import Service
from tiebreak_server.tables import read_table, run_sheet
from tiebreak_server.tables.repeats import overlap

# A preview shows this many rows from each end of a long table.
_ROWS_AT_EACH_END = 50


class File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    filename: str
    content: Annotated[Base64Bytes, Field(strict=False)]


class Upload(File):
    """A table, with the options of `read_table`."""

    columns: dict[str, str] = {}
    only: dict[str, str] = {}
    units: dict[str, str] = {}
    layout: File | None = None


@immutable(eq=True)
class Uploaded:
    """A table as it would be stored."""

    experiment: Experiment
    observations: list[Observation]
    # What was read and what was left out.
    account: list[str]
    # How many of the first rows the record holds already, and whether many others look familiar.
    known: int
    alike: bool

    @property
    def digest(self) -> str:
        """Ties an import to the preview that the person saw."""
        content = repr((self.observations, self.known, self.alike))
        return hashlib.sha256(content.encode()).hexdigest()

    def rows(self, only_new: bool) -> list[dict[str, Any]]:
        return [asdict(row) for row in self.observations[self.known if only_new else 0 :]]

    def preview(self) -> dict[str, Any]:
        shown, total = self.observations, len(self.observations)
        caption = f"{counted(total, 'reading')}. Nothing is stored until you add them."
        if total > 2 * _ROWS_AT_EACH_END:
            shown = shown[:_ROWS_AT_EACH_END] + shown[-_ROWS_AT_EACH_END:]
            caption += f" These are the first and the last {_ROWS_AT_EACH_END}."
        names = columns(self.experiment)
        rows = [[str(o.line), *values_row(o, names), o.note] for o in shown]
        table = Table(["Line", *names, "Note"], rows)
        notes, title = self._notes(), "What will be read"
        section = Section("read", title, caption, table=table, notes=notes, prose=self.account)
        counts = {"total": total, "known": self.known, "alike": self.alike}
        return {"html": fragment([section]), "digest": self.digest, **counts}

    def _notes(self) -> list[str]:
        notes = []
        if self.known == len(self.observations):
            notes.append("The record has these rows already. Adding them would count them twice.")
        elif self.known:
            notes.append(f"The record has the first {counted(self.known, 'row')} already.")
        elif self.alike:
            notes.append("The record has many of these rows already. They would count twice.")
        for v in self.experiment.space.variables:
            if strays := [o for o in self.observations if outside(v, o.design[v.name])]:
                first = strays[0]
                notes.append(
                    f"{v.name} is outside the file's range in {counted(len(strays), 'row')}, "
                    f"first on line {first.line}: {shortened(first.design[v.name])}."
                )
        return notes


def read(service: Service, name: str, upload: Upload | None) -> Uploaded:
    if not upload:
        raise InvalidArgument("Choose a table first.")
    experiment = service.state(name).experiment
    layout = (upload.layout.content, upload.layout.filename) if upload.layout else None
    options = upload.columns, upload.only, upload.units, layout
    table = read_table(upload.content, upload.filename, experiment, *options)
    rows, account = table.observations, table.sentences()
    if not rows:
        raise InvalidArgument(" ".join([f"{upload.filename} has no rows to add.", *account]))
    record = whole_record(service, service.view(name))
    # A table that was taken back whole cannot count twice.
    standing = {row.revision for row in record if row.status != "retracted"}
    known, alike = overlap(rows, [row for row in record if row.revision in standing])
    return Uploaded(experiment, rows, account, known, alike)


def whole_record(service: Service, view: View) -> list[Recorded]:
    rows, token = [], "0"
    while token:
        page, token = history.observations(service.store, view, 1000, token)
        rows += page
    return rows


def sheet(service: Service, name: str, wells: int) -> str:
    """Return the runs in progress as a table, with room for their readings."""
    experiment = service.state(name).experiment
    # The sheet numbers the runs as the page does, unless the file has a column of that name.
    numbered = "run" not in columns(experiment)
    runs = [
        {**({"run": run.number} if numbered else {}), **run.design, **run.given}
        for run in service.list_reservations(name)
    ]
    return run_sheet(experiment, runs, wells=wells or None)
