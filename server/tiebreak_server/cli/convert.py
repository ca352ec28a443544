"""convert: SBML models and PEtab problems become an experiment file and a table."""

import math
from pathlib import Path
from typing import Annotated

import typer

from tiebreak.errors import InvalidArgument
from tiebreak_server.cli.common import check_output, pairs, say, write_output


def convert(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE...", help="SBML files, or PEtab problems' YAML files."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where to write experiment.toml and data.csv.")
    ],
    nominal: Annotated[
        bool, typer.Option("--nominal", help="Fix every parameter at its nominal value.")
    ] = False,
    observe: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="SBML: a measured quantity. Default: the shared species."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="ID=LOW:HIGH", help="SBML: a parameter or initial value to design."),
    ] = None,
    until: Annotated[
        float | None, typer.Option(metavar="TIME", help="SBML: the last sampling time.")
    ] = None,
) -> None:
    """Turn SBML models or PEtab problems into an experiment file, with each source as a rival."""
    ranges = {name: _range(text) for name, text in pairs(vary, "--vary").items()}
    if until is not None and not 0 < until < math.inf:
        raise InvalidArgument(f"--until: give a finite time above 0, not {until:g}.")
    file, table = out / "experiment.toml", out / "data.csv"
    for path in (file, table) if out.exists() else ():
        check_output(path)
    try:
        from tiebreak_server import convert as conversion

        text, rows = conversion.convert(sources, nominal, observe or (), ranges, until)
    except ModuleNotFoundError as error:
        remedy = "In Tiebreak's folder, run: pip install '.[sbml]'"
        raise InvalidArgument(f"convert needs the package {error.name}. {remedy}") from None
    from tiebreak_server.tables import write_csv

    out.mkdir(parents=True, exist_ok=True)
    write_output(file, text)
    if rows:
        write_output(table, write_csv(rows))
    else:
        say(conversion.GUESSES)


def _range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low <= high < math.inf:
        raise InvalidArgument(f"--vary: write a range as LOW:HIGH, such as 0.1:10, not {text!r}.")
    return low, high
