import csv
import io
import re
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from tiebreak.results import Recorded
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.tables import read_table, record_csv, write_csv

EXPERIMENT = Experiment("""
design = { status = { min = -1, max = 1 }, side = { values = ["-", "=1+1", "'@a"] } }
models.only.responses = { "+y" = "normal(status, 1)", z = "normal(0, 1)" }
""")
NUMBERS = st.floats(-1e290, 1e290) | st.just(1.234)
TEXTS = st.text("=+-@'\";,\t\n a1é#", max_size=12).map(str.strip)
OBSERVATIONS = st.builds(
    Observation,
    st.fixed_dictionaries({"status": NUMBERS, "side": st.sampled_from(["-", "=1+1", "'@a"])}),
    st.dictionaries(st.sampled_from(["+y", "z"]), NUMBERS | st.just("<-0.5"), min_size=1),
    note=TEXTS,
)


def read_back(observations, statuses=("counted",) * 5):
    history = [
        Recorded(1, "", status, o.design, o.responses, {}, o.note, 0, "", 1, {"=model": 1.0})
        for o, status in zip(observations, statuses, strict=False)
    ]
    data = record_csv(EXPERIMENT.text, history).encode()
    table = read_table(data, "record", EXPERIMENT)
    return [replace(o, line=0) for o in table.observations], table.accounts[0].left_out


@given(st.lists(OBSERVATIONS, max_size=5))
def test_the_record_reads_back_to_the_same_values(observations):
    assert read_back(observations) == (observations, {})


def test_held_and_retracted_rows_do_not_count_when_read_back():
    made = [Observation({"status": 0, "side": "-"}, {"z": z}) for z in range(4)]
    statuses = ["held", "flagged", "retracted", "counted"]
    left_out = {"marked as held": [2], "marked as retracted": [4]}
    assert read_back(made, statuses) == ([made[1], made[3]], left_out)


@given(TEXTS, st.sampled_from(",;\t"))
def test_no_text_starts_a_formula_at_whichever_separator_a_spreadsheet_splits(text, separator):
    written = write_csv([{"n": 1, text + "x": text}]).removeprefix("\ufeff")
    cells = [cell for row in csv.reader(io.StringIO(written), delimiter=separator) for cell in row]
    assert not any(re.match(r"\s*[=+\-@]", cell) for cell in cells)


def test_negative_numbers_stay_numbers():
    assert write_csv([{"x": -0.1, "y": None}, {"y": 2}]) == "x,y\n-0.1,\n,2\n"
