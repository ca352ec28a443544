"""Runs of several points, and profiles in pieces, as rows of a table."""

from dataclasses import replace

import pytest

from tiebreak import AlreadyExists, InvalidArgument
from tiebreak.results import Recorded
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.tables import read_observations, record_csv, run_sheet
from tiebreak_server.tables.repeats import unseen

SWEEP = Experiment("""
design = { f = { min = 1, max = 3, points = 3, sweep = true }, power = { min = 0, max = 9 } }
models.only.responses.y = "normal(f * power, 1)"
""")
REACTOR = Experiment("""
design.time = { min = 0, max = 60, samples = 3 }
design.heat = { min = 300, max = 700, pieces = 2 }
[models.only]
ode = { time = "time", initial = { a = 1 }, rates = { a = "-a * heat / 9000" } }
responses = { left = "normal(a, 0.1)", made = "normal(1 - a, 0.1)" }
""")


def read(table, experiment=SWEEP, **options):
    found = read_observations(table.encode(), "runs", experiment, **options)
    return [replace(observation, line=0) for observation in found]


def sweep(power, *readings):
    return Observation({"f": [1, 2, 3], "power": power}, {"y": list(readings)})


@pytest.mark.parametrize(
    "table",
    [
        "run,f,power,y\na,1,5,0.1\na,2,5,NA\na,3,5,<0.3\nb,1,6,1\nb,2,6,2\nb,3,6,3\n",
        "Run,f,power,y\n1,3,5,<0.3\n2,3,6,3\n2,2,6,2\n1,1,5,0.1\n2,1,6,1\n3,1,7,\n",
        "f,power,y\n1,5,0.1\n3,5,<0.3\n1,6,1\n2,6,2\n3,6,3\n",
    ],
    ids=["in order", "shuffled, with a gap and a run not made", "told apart by their settings"],
)
def test_the_rows_of_a_run_are_one_observation(table):
    assert read(table) == [sweep(5, 0.1, None, "<0.3"), sweep(6, 1, 2, 3)]


def test_each_column_of_replicates_and_each_well_is_a_run():
    expected = [sweep(5, 1, 2, 3), sweep(5, 4, None, 6)]
    assert read("f,power,y,y\n1,5,1,4\n2,5,2,\n3,5,3,6\n") == expected
    sheet = run_sheet(SWEEP, [expected[0].design] * 2, wells=96).encode()
    assert read("f,A1,A2\n1,1,4\n2,2,\n3,3,6\n", layout=(sheet, "sheet")) == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("f,power,y\n1,5,1\n2,5,1\n3,5,1\n1,5,1\n", "line 5.*has 4 rows.*column called run"),
        ("run,f,power,y\n1,1,5,1\n1,2,6,1\n", "line 3: power is 6.0, but 5.0 in the same run"),
        ("run,f,power,y\n1,1,5,1\n,2,5,1\n", "line 3: the run is empty"),
        ("run,f,power,y\n1,1,5,\n", "no row has a value for y"),
    ],
)
def test_rows_that_make_no_run_are_refused(table, message):
    with pytest.raises(InvalidArgument, match=message):
        read(table)


DESIGN = {"time": [5.0, 20.0, 60.0], "heat": [300.0, 650.0]}


def test_a_run_sheet_has_a_row_for_each_point_and_reads_back():
    lines = run_sheet(REACTOR, [DESIGN]).splitlines()
    assert lines[:2] == ["run,time,heat 1,heat 2,left,made", "1,5.0,300.0,650.0,,"]
    filled = [lines[0], lines[1] + "0.1", lines[2], lines[3] + "0.9"]
    assert read("\n".join(filled), REACTOR) == [Observation(DESIGN, {"made": [0.1, None, 0.9]})]


def test_the_record_of_runs_reads_back_and_is_known_again():
    made = [
        Observation(DESIGN, {"left": [0.9, None, y], "made": [None, None, ">0.5"]}, note="ok")
        for y in (0.1, 0.2, 0.3)
    ]
    history = [
        Recorded(n, "", status, o.design, o.responses, {}, o.note, 0, "", n, {"only": 1.0})
        for n, (o, status) in enumerate(zip(made, ["counted", "held", "counted"], strict=True), 1)
    ]
    found = read(record_csv(REACTOR.text, history), REACTOR)
    assert found == [made[0], made[2]]
    with pytest.raises(AlreadyExists):
        unseen(found, history, "record", may_have_grown=False)
