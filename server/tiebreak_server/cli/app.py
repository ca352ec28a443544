"""The commands, and the one place where an error becomes an exit status."""

import atexit
import gc
import os
import sys
import threading
from typing import Annotated

import typer

import tiebreak
from tiebreak_server.cli import (
    common,
    convert,
    demo,
    experiment,
    progress,
    report,
    server,
    sessions,
    simulate,
    static,
    transfer,
)

_LOADING_SECONDS = 1.5


def _group(summary: str) -> typer.Typer:
    # Rich's help would double the time that `--help` takes.
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def _version(wanted: bool) -> None:
    if wanted:
        print(f"tiebreak {tiebreak.__version__}")
        raise typer.Exit


app = _group("Choose the measurement that best separates rival models, and keep the record.")


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


app.command()(demo.demo)
app.command()(server.serve)
app.command()(experiment.check)
app.command("next")(experiment.next_)
app.command()(static.static)
app.command()(simulate.simulate)
app.command()(convert.convert)
app.command()(server.backup)
app.command()(server.credentials)
app.command()(server.health)

_sessions = _group("List, show, export, import, report and delete sessions.")
_sessions.command("list")(sessions.list_)
_sessions.command()(sessions.show)
_sessions.command()(transfer.export)
_sessions.command("import")(transfer.import_)
_sessions.command()(report.report)
_sessions.command()(sessions.delete)
app.add_typer(_sessions, name="sessions")


def main() -> None:
    common.forgiving_console()
    # gRPC's own log lines would only repeat our errors, less clearly.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # The matrices are small. A pool of BLAS threads takes time to start and then slows them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The kernels run as fast as at Numba's level of 3, and compile sooner.
    os.environ.setdefault("NUMBA_OPT", "2")
    # Pydantic would read every installed package's metadata, to find plugins that we do not want.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Otherwise Python searches all of SciPy's and Numba's objects for cycles as it exits.
    atexit.register(gc.freeze)
    # While modules load, collections find no garbage, and take a fifth of the time.
    gc.disable()
    loaded = threading.Timer(_LOADING_SECONDS, common.resume_collections)
    loaded.daemon = True
    loaded.start()
    try:
        with progress.shown():
            app(prog_name="tiebreak")
    except tiebreak.Error as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: There is not enough memory. Try fewer particles, or a smaller grid.")
    except OSError as error:
        sys.exit(
            f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}"
        )
    finally:
        loaded.cancel()
        common.resume_collections()
