"""Every feature through each interface that offers it.

Each function takes a `Job` and yields (feature, action) pairs, in an order that makes sense for one
session. The caller times the actions.
"""

import itertools
import json
import subprocess
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import tiebreak_server
from servers import TIEBREAK
from tiebreak_server.predictive.simulated import Instrument
from tiebreak_server.tables import write_csv

BATCH, RUNS = 8, 4


@dataclass
class Job:
    name: str
    text: str
    instrument: Instrument
    # A table to import, as `observe_many` takes it, and the steps of the loop that follows.
    rows: list
    steps: int
    folder: Path
    # Whether to include the features that need no session.
    planning: bool


def sdk(job, lab):
    """Through gRPC or embedded."""
    yield "open", lambda: lab.open(job.name, job.text, seed=1).suggest()
    session = lab.open(job.name)
    yield "import", partial(session.observe_many, job.rows)
    for _ in range(job.steps):
        step = session.suggest()
        reading = job.instrument.measure(step.design, step.given)
        yield "observe", partial(session.observe, step.design, reading, given=step.given)
    # A suggestion with no request is already known, so these make it search again.
    yield "suggest", partial(session.suggest, candidates=[row["design"] for row in job.rows[:20]])
    yield "retract", partial(session.retract, 1)
    yield "batch", partial(session.reserve, BATCH)
    # A static design is refused where a rival's possible outcomes move with its parameters.
    if job.planning and "uniform(" not in job.text:
        yield "static", partial(lab.static_design, job.text, seed=1)


def embedded(job):
    path = job.folder / f"{job.name}.db"
    with tiebreak_server.embedded(path) as lab:
        yield from sdk(job, lab)
    with tiebreak_server.embedded(path) as lab:
        yield "resume", lambda: lab.open(job.name).information([job.rows[0]["design"]])
    if job.planning:
        options = {"runs": RUNS, "steps": 10, "stop": 1, "seed": 1, "workers": 1}
        yield "simulation", partial(tiebreak_server.simulate, job.instrument.experiment, **options)


def http(job, port):
    connection = HTTPConnection("127.0.0.1", port)

    def send(method, path, body=None):
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        content = response.read()
        assert response.status == 200, content
        return content

    def call(method, **fields):
        return json.loads(send("POST", f"/v1/{method}", json.dumps(fields)))

    on_session = partial(call, name=job.name)
    yield "open", lambda: (on_session("open_session", spec=job.text, seed=1), on_session("suggest"))
    yield "import", partial(on_session, "observe_many", observations=job.rows)
    for _ in range(job.steps):
        design = on_session("suggest")["design"]
        reading = job.instrument.measure(design)
        yield "observe", partial(on_session, "observe", design=design, responses=reading)
    yield (
        "suggest",
        partial(on_session, "suggest", candidates=[row["design"] for row in job.rows[:20]]),
    )
    yield "retract", partial(on_session, "retract", numbers=[1])
    yield "batch", partial(on_session, "reserve", count=BATCH)
    if job.planning:
        yield "static", partial(call, "solve_static", spec=job.text, seed=1)
    connection.close()


def command_line(job):
    spec, table, database = (job.folder / f"{job.name}.{kind}" for kind in ("toml", "csv", "db"))
    spec.write_text(job.text)
    table.write_text(write_csv([row["design"] | row["responses"] for row in job.rows]))
    commands = {
        "open": ["check", spec],
        "suggest": ["next", spec, "--data", table],
        "import": ["sessions", "import", job.name, table, "--spec", spec, "--db", database],
        "report": ["sessions", "report", job.name, spec.with_suffix(".html"), "--db", database],
        "static": ["static", spec],
        "simulation": ["simulate", spec, "--runs", RUNS, "--steps", 10, "--stop", 1],
    }
    for feature, arguments in itertools.islice(commands.items(), None if job.planning else 4):
        command = [*TIEBREAK, *map(str, arguments)]
        yield feature, partial(subprocess.run, command, check=True, capture_output=True)
