"""sessions list, show and delete."""

import sys
from typing import Annotated

import typer

from tiebreak.errors import InvalidArgument
from tiebreak_server.cli import progress
from tiebreak_server.cli.common import (
    DbOption,
    JsonOption,
    NameArgument,
    ServerOption,
    open_lab,
    print_json,
    print_table,
    printable,
)


def list_(db: DbOption = None, server: ServerOption = None, as_json: JsonOption = False) -> None:
    """List the sessions, with the model that leads in each."""
    with open_lab(db, server) as lab:
        sessions = lab.sessions()
    if as_json:
        print_json({"sessions": sessions})
    elif not sessions:
        print("There are no sessions.")
    else:
        print_table(
            [
                {
                    "Session": info.name,
                    "Observations": info.observations,
                    "Leader": max(info.probabilities, key=info.probabilities.__getitem__),
                    "Probability": f"{max(info.probabilities.values()):.4f}",
                    "State": info.reason or "running",
                    "Last change": info.update_time,
                }
                for info in sessions
            ]
        )


def show(
    name: NameArgument,
    db: DbOption = None,
    server: ServerOption = None,
    last: Annotated[int, typer.Option(min=0, help="How many observations to print.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Show a session's standing and its latest observations; with --json, all of them."""
    with open_lab(db, server) as lab:
        session = lab.open(name)
        info, history, in_progress = session.info(), session.history(), session.in_progress()
    if as_json:
        print_json({**info.as_dict(), "history": history, "in_progress": in_progress})
        return
    print(
        f"{info.name} (seed {info.seed}, created {info.create_time})\n{printable(info.message)}\n"
    )
    print_table([{"Model": m, "Probability": f"{p:.4f}"} for m, p in info.probabilities.items()])
    print(f"\n{info.observations} of {len(history)} observation(s) count.")
    if latest := history[max(len(history) - last, 0) :]:
        print_table(
            [
                {"#": r.number, **r.design, **r.given, **r.responses}
                | {"Status ": r.status, "Time ": r.time, "Note ": r.note}
                for r in latest
            ]
        )
    if in_progress:
        print("\nIn progress:")
        print_table([{"#": r.number, **r.design, **r.given} for r in in_progress])


def delete(
    name: NameArgument,
    db: DbOption = None,
    server: ServerOption = None,
    confirm: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name again, instead of being asked.")
    ] = None,
) -> None:
    """Delete a session and its whole record, for good."""
    with open_lab(db, server) as lab:
        if confirm is None:
            warning = f"This loses {lab.open(name).info().observations} observation(s) for good."
            if not sys.stdin.isatty():
                raise InvalidArgument(f"{warning} To confirm, add --confirm and the name again.")
            progress.hide()
            confirm = str(typer.prompt(f"{warning} Type the session's name to confirm", err=True))
        lab.delete(name, confirm=confirm)
    print(f"Deleted {name}.")
