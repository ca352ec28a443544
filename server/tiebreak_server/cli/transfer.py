"""sessions export and sessions import."""

import codecs
import hashlib
import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiebreak.errors import InvalidArgument
from tiebreak.spec import read_text, spec_text
from tiebreak_server.cli.common import (
    RECORD,
    SESSION,
    ColumnOption,
    DbOption,
    JsonOption,
    LayoutOption,
    NameArgument,
    OnlyOption,
    PluginOption,
    ServerOption,
    UnitOption,
    load_plugins,
    open_lab,
    print_json,
    printable,
    read_table,
    say,
    write_output,
)

if TYPE_CHECKING:
    from tiebreak import Session
    from tiebreak_server.modeling.observation import Observation


class Format(StrEnum):
    csv = "csv"
    json = "json"


def export(
    name: NameArgument,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Default: standard output.")
    ] = None,
    form: Annotated[
        Format | None,
        typer.Option(
            "--format", help="csv is the record, json the whole session. Default: by FILE."
        ),
    ] = None,
    draws: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Write this model's posterior draws as CSV.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="How many draws.")] = 4000,
    db: DbOption = None,
    server: ServerOption = None,
    plugin: PluginOption = None,
) -> None:
    """Write the record as CSV, the whole session as one portable file, or posterior draws."""
    from tiebreak_server.tables import record_csv, write_csv

    suffix = file.suffix.lower() if file else ""
    if suffix in (".xlsx", ".xls", ".tsv") or (draws and (form or suffix[1:]) == Format.json):
        raise InvalidArgument("Tables are written as CSV. Give a file whose name ends in .csv.")
    with open_lab(db, server, plugin) as lab:
        session = lab.open(name)
        if draws:
            columns = session.draws(draws, count)
            rows = zip(*columns.values(), strict=True)
            text = write_csv(dict(zip(columns, row, strict=True)) for row in rows)
            kind = re.compile(re.escape(text[: text.index("\n") + 1].encode()))
        elif (form or suffix[1:]) == Format.csv:
            history = session.history()
            has_runs = any(isinstance(y, list) for row in history for y in row.responses.values())
            held = session.suggest().held_points if has_runs else []
            text, kind = record_csv(session.info().spec, history, held), RECORD
        else:
            text, kind = session.export(), SESSION
    if file:
        write_output(file, text, kind)
    else:
        sys.stdout.buffer.write(text.encode())


def import_(
    arguments: Annotated[
        list[str], typer.Argument(metavar="[NAME] FILE", help="A table needs the session's NAME.")
    ],
    spec: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start the session from this experiment.")
    ] = None,
    column: ColumnOption = None,
    only: OnlyOption = None,
    layout: LayoutOption = None,
    unit: UnitOption = None,
    new_rows: Annotated[
        bool, typer.Option("--new-rows", help="The table has grown: add only the rows at its end.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Count every row, even if it repeats earlier ones.")
    ] = False,
    db: DbOption = None,
    server: ServerOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a table (CSV, TSV, xlsx or a plate) to a session, or bring in an exported session."""
    if len(arguments) > 2 or (again and new_rows):
        raise InvalidArgument("Give one file at a time, and at most one of --again and --new-rows.")
    name, file = arguments[0] if len(arguments) == 2 else "", Path(arguments[-1])
    with file.open("rb") as opened:
        whole = opened.read(100).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    if whole and (spec or column or only or layout or unit or new_rows or again):
        raise InvalidArgument(f"{file} is a whole session. These options are for tables.")
    if not (whole or name):
        raise InvalidArgument(f"Name the session to add to: tiebreak sessions import NAME {file}")
    with open_lab(db, server, plugin, create=whole or bool(spec)) as lab:
        if whole:
            session = lab.import_session(read_text(file), name)
        else:
            from tiebreak_server.modeling.experiment import Experiment

            text = spec_text(spec) if spec else lab.open(name).info().spec
            experiment = Experiment(text, load_plugins(plugin))
            rows = read_table(file, experiment, column, only, layout, unit)
            session = lab.open(name, spec)
            _add(session, rows, file, new_rows=new_rows, again=again)
        info = session.info()
    if as_json:
        print_json(info)
    else:
        print(f"{info.name}: {info.observations} observation(s) count. {printable(info.message)}")


def _add(
    session: "Session", rows: "list[Observation]", file: Path, *, new_rows: bool, again: bool
) -> None:
    from tiebreak_server.tables.repeats import unseen

    if not rows:
        raise InvalidArgument(f"{file} has no rows to import.")
    history = session.history()
    fresh = rows if again else unseen(rows, history, str(file), may_have_grown=new_rows)
    if not fresh:
        say(f"{file} has no new rows.")
        return
    # Two imports at once would see the same history, and so share this id.
    digest = hashlib.sha256(repr((len(history), fresh)).encode()).hexdigest()
    fields = ("design", "responses", "given", "note", "line")
    sent = ({name: getattr(row, name) for name in fields} for row in fresh)
    session.observe_many(sent, id=f"table-{digest[:24]}")
    say(f"Added {len(fresh)} of the {len(rows)} observation(s) in {file}.")
