"""sessions report."""

import re
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from tiebreak_server.cli.common import (
    REPORT,
    DbOption,
    NameArgument,
    PluginOption,
    ServerOption,
    check_output,
    load_plugins,
    open_lab,
    write_report,
)
from tiebreak_server.modeling import work


def report(
    name: NameArgument,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Where to write. Default: NAME.html.")
    ] = None,
    db: DbOption = None,
    server: ServerOption = None,
    plugin: PluginOption = None,
) -> None:
    """Write a session's figures, record, experiment file and seed as one HTML file."""
    file = file or Path(re.sub(r"[^\w-]+", "_", name) + ".html")
    check_output(file, REPORT)
    work.report("Drawing the report")
    from tiebreak_server.reports.stored import session_report
    from tiebreak_server.sessions.service import Service
    from tiebreak_server.storage import open_store
    from tiebreak_server.storage.location import locate

    store = open_store(":memory:" if server else locate(db))
    with closing(Service(store, load_plugins(plugin))) as service:
        if server:
            with open_lab(None, server) as lab:
                service.import_session(lab.open(name).export())
        html = session_report(service, name)
    write_report(file, html)
