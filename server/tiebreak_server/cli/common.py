"""The options, and the reading and printing, that commands share."""

import gc
import io
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiebreak.errors import AlreadyExists, InvalidArgument
from tiebreak.spec import spec_text

if TYPE_CHECKING:
    from tiebreak import Lab
    from tiebreak_server.modeling.experiment import Experiment
    from tiebreak_server.modeling.functions import Plugins
    from tiebreak_server.modeling.observation import Observation
    from tiebreak_server.tables import Column, Row

# How each kind of file that a command may write again begins.
REPORT = re.compile(rb"\s*<!doctype html.*Tiebreak", re.IGNORECASE | re.DOTALL)
RECORD = re.compile(rb"(\xef\xbb\xbf)?#,[^\n]*,record status,record time")
SESSION = re.compile(rb"\s*\{.{0,200}tiebreak-session-", re.DOTALL)


def check_output(path: Path, kind: re.Pattern[bytes] | None = None) -> None:
    """Refuse to replace any file but an earlier output of the same kind.

    Going by content, not by name, protects inputs and databases however they are reached.
    """
    if path.name.endswith(("-wal", "-shm", "-journal")):
        raise InvalidArgument(f"{path}: such a name belongs to a database. Choose another.")
    if path.is_dir():
        raise InvalidArgument(f"{path} is a folder. Name a file.")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(65_536)
        if start and not (kind and kind.match(start)):
            what = "is not an earlier output of this kind" if kind else "may hold readings"
            raise AlreadyExists(f"{path} exists and {what}. Name a new file, or delete this one.")


def _checked_report(path: Path | None) -> Path | None:
    """Refuse before the work, which may be long."""
    if path:
        check_output(path, REPORT)
    return path


SpecArgument = Annotated[Path, typer.Argument(metavar="SPEC", help="The experiment file.")]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The session's name.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
SeedOption = Annotated[
    int | None, typer.Option("--seed", min=0, max=2**63 - 1, help="Overrides the file's seed.")
]
ReportOption = Annotated[
    Path | None,
    typer.Option(
        "--report", metavar="FILE", help="Also write figures, as HTML.", callback=_checked_report
    ),
]
PluginOption = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="A Python file of functions for formulas."),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="NAME=HEADER", help="Read NAME from the column HEADER."),
]
OnlyOption = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="HEADER=VALUE", help="Read only the rows with this value."),
]
LayoutOption = Annotated[
    Path | None,
    typer.Option("--layout", metavar="FILE", help="For a plate: what was in each well."),
]
UnitOption = Annotated[
    list[str] | None,
    typer.Option("--unit", metavar="NAME=UNIT", help="Read times such as 0:00:22 as s, min or h."),
]
WellsOption = Annotated[
    int | None,
    typer.Option("--wells", metavar="96|384", help="Give each run a well, on plates of this size."),
]
GivenOption = Annotated[
    list[str] | None,
    typer.Option("--given", metavar="NAME=VALUE", help="A [given] value of the next measurement."),
]
DbOption = Annotated[
    str | None,
    typer.Option(
        "--db",
        envvar="TIEBREAK_DB",
        metavar="PATH_OR_URL",
        help="An SQLite file or a postgresql:// URL. Default: a file in your own folders.",
    ),
]
ServerOption = Annotated[
    str | None,
    typer.Option("--server", metavar="HOST:PORT", help="Ask this server, instead of opening --db."),
]


def open_lab(
    db: str | None,
    server: str | None,
    plugin: Sequence[Path] | None = None,
    *,
    create: bool = False,
) -> "Lab":
    """Return the lab at --server, or else the one in --db, which may be in use by a server."""
    if server:
        from tiebreak import connect
        from tiebreak_server.cli.progress import relay

        return connect(server, patience=3, progress=relay)
    from tiebreak_server import embedded
    from tiebreak_server.storage.location import locate

    return embedded(locate(db, create=create), plugin)


def load_plugins(plugin: Sequence[Path] | None) -> "Plugins":
    from tiebreak_server.sessions import plugins

    return plugins.load_plugins(plugin)


def read_experiment(spec: Path, plugin: Sequence[Path] | None = None) -> "Experiment":
    text = spec_text(spec)
    from tiebreak_server.modeling.experiment import Experiment

    return Experiment(text, load_plugins(plugin))


def pairs(items: Iterable[str] | None, option: str) -> dict[str, str]:
    """Return the values of a repeated NAME=TEXT option, by name."""
    found: dict[str, str] = {}
    for item in items or ():
        name, equals, text = item.partition("=")
        if not equals or not name.strip():
            raise InvalidArgument(f"{option}: write a name, = and its value, not {item!r}.")
        if name.strip() in found:
            raise InvalidArgument(f"{option}: {name.strip()} is given twice.")
        found[name.strip()] = text
    return found


def read_table(
    file: Path,
    experiment: "Experiment",
    column: list[str] | None,
    only: list[str] | None,
    layout: Path | None = None,
    unit: list[str] | None = None,
) -> "list[Observation]":
    """Return a file's observations, and say what was read and what was left out."""
    from tiebreak_server import tables

    options = pairs(column, "--column"), pairs(only, "--only"), pairs(unit, "--unit")
    plan = (layout.read_bytes(), str(layout)) if layout else None
    table = tables.read_table(file.read_bytes(), str(file), experiment, *options, plan)
    say("\n".join(map(printable, table.sentences())))
    return table.observations


def read_columns(file: Path, wanted: "Sequence[Column]", column: list[str] | None) -> "list[Row]":
    """Return any columns of a table, and say what was read and what was left out."""
    from tiebreak_server.tables import Account, read_rows

    account = Account(str(file))
    rows = read_rows(file.read_bytes(), str(file), wanted, pairs(column, "--column"), account)
    say("\n".join(map(printable, account.sentences())))
    return rows


def forgiving_console() -> None:
    """Print what the console's encoding lacks as an escape, as standard error already does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(remark: str) -> None:
    """Print progress or a remark, on standard error."""
    print(remark, file=sys.stderr)


def print_json(content: Any) -> None:
    """Print strict JSON. Dataclasses become objects."""
    from pydantic_core import to_json, to_jsonable_python

    typer.echo(to_json(_finite(to_jsonable_python(content)), inf_nan_mode="null"))


def _finite(content: Any, in_design: bool = False) -> Any:
    """An infinite number is null, but a sampling time of inf must be fit to send back."""
    if isinstance(content, dict):
        return {key: _finite(item, in_design or key == "design") for key, item in content.items()}
    if isinstance(content, list):
        return [_finite(item, in_design) for item in content]
    return "inf" if in_design and content == math.inf else content


def printable(value: object) -> str:
    """Return a number in brief, or users' text without anything that a terminal would obey."""
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return "".join(c if c.isprintable() else " " for c in text)


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Print rows under their keys, with no cell cut short or wrapped."""
    from rich.cells import cell_len, set_cell_size

    headings = list(dict.fromkeys(key for row in rows for key in row))
    columns = [[printable(h), *(printable(row.get(h, "")) for row in rows)] for h in headings]
    widths = [max(map(cell_len, column)) for column in columns]
    for cells in zip(*columns, strict=True):
        print("  ".join(map(set_cell_size, cells, widths)).rstrip())


def write_output(path: Path, text: str, kind: re.Pattern[bytes] | None = None) -> None:
    """Write a command's output. Only an earlier one of the same `kind` may be replaced."""
    check_output(path, kind)
    path.write_bytes(text.encode())
    say(f"Wrote {path}.")


def write_report(path: Path, html: str) -> None:
    write_output(path, html, REPORT)


def write_run_sheet(
    path: Path,
    experiment: "Experiment",
    designs: Iterable[Mapping[str, object]],
    given: Mapping[str, object] = {},
    wells: int | None = None,
) -> None:
    from tiebreak_server.tables import run_sheet

    write_output(path, run_sheet(experiment, designs, given, wells))


def resume_collections() -> None:
    if not gc.isenabled():
        # The first collection would otherwise go through everything that has been loaded.
        gc.freeze()
        gc.enable()
