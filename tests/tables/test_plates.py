"""Plates: each reading meets the settings of its own well, or the file is refused."""

import csv
import io

import openpyxl
import pytest

from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.tables import read_table, run_sheet, well_names

MODEL = '\nmodels.only.responses.od = "normal(dose, 1)"'
DOSES = Experiment("design.dose = { min = 0, max = 999 }" + MODEL)
KINETIC = Experiment(
    "design = { dose = { min = 0, max = 999 }, time = { min = 0, max = 9 } }" + MODEL
)
WELLS = well_names(96)
SHEET = run_sheet(DOSES, [{"dose": n} for n in range(96)], wells=96)


def grid(added=0.5, corner="", margin=None, label="", height=8, width=12):
    """The well with dose n holds n + added."""
    rows = [[corner, *range(1, width + 1)]]
    for r in range(height):
        values = [r * width + c + added for c in range(width)]
        rows.append(["ABCDEFGHIJKLMNOP"[r] if margin is None else margin, *values, label])
    return rows


def text(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def softmax(added=0.5, moment=""):
    rows = [["", "", *row[1:]] for row in grid(added)[1:]]
    rows[0][:2] = moment, 37
    return [*rows, []]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def read(data, layout=SHEET, experiment=DOSES, **options):
    data = data.encode() if isinstance(data, str) else data
    layout = layout and (layout.encode(), "layout")
    return read_table(data, "plate", experiment, layout=layout, **options)


def points(table):
    return sorted((*o.design.values(), o.responses["od"]) for o in table.observations)


SOFTMAX = [["Plate:", "Plate1", 1.3], ["", "Temperature(°C)", *range(1, 13)]]
RAW, BLANKED = grid(label="Read:450"), grid(0.25, margin="", label="Blank 450")
GEN5 = [
    ["Results"],
    RAW[0],
    *(row for pair in zip(RAW[1:], BLANKED[1:], strict=True) for row in pair),
]
LISTED = [["Well", "OD"], *([f"{w[0].lower()}{w[1:]:0>2}", n + 0.5] for n, w in enumerate(WELLS))]
PAIRS = zip(grid(7), grid(corner="od"), strict=True)
PLATES = {
    "letters and numbers": (text(grid(), ","), {}),
    "decimal commas": (text(grid(), ";").replace(".", ","), {}),
    "bare": (text(row[1:] for row in grid()[1:]), {}),
    "letters alone": (text([["Monday"], *grid()[1:]]), {}),
    "numbers alone": (text(row[1:] for row in grid()), {}),
    "a list": (text([LISTED[0], *LISTED[:0:-1]]), {}),
    "one line": (text([["", *WELLS], ["", *(n + 0.5 for n in range(96))]]), {}),
    "SoftMax Pro": (text([*SOFTMAX, *softmax(), ["~End"]]).encode("utf-16"), {}),
    "Gen5": (text(GEN5), {"od": "Read:450"}),
    "by number": (text([*grid(7), [], *grid()]), {"od": "block2"}),
    "stacked with no gap": (text([*grid(7), *grid()]), {"od": "block2"}),
    "by title": (text([["Blank"], *grid(7), [], ["OD"], *grid()]), {}),
    "side by side": (text([*a[:13], "", *b] for a, b in PAIRS), {}),
    "with means below": (text([*grid(), ["", *[3.3] * 12]]), {}),
    "a workbook": (workbook(Abs=[["Plate 1"], [], *([None, *r] for r in grid(corner="Abs"))]), {}),
}


@pytest.mark.parametrize("form", PLATES)
def test_each_reading_meets_the_dose_of_its_well(form):
    data, columns = PLATES[form]
    assert points(read(data, columns=columns)) == [(n, n + 0.5) for n in range(96)]


def test_a_layout_may_be_drawn_as_a_plate_in_its_own_file_or_beside_the_readings():
    expected = [(n + 1, n + 0.5) for n in range(96)]
    assert points(read(text(grid()), text(grid(1)))) == expected
    assert points(read(text(grid()), text(row[1:] for row in grid(1)[1:]))) == expected
    assert points(read(workbook(dose=grid(1), reader=grid()), None)) == expected


def test_a_part_of_a_plate_keeps_its_letters_and_numbers():
    table = read(",2,3,7,8\nB,1,2,3,4\nD,5,,,6\n")
    assert points(table) == [(13, 1), (14, 2), (18, 3), (19, 4), (37, 5), (43, 6)]


def test_a_plate_of_384():
    sheet = run_sheet(DOSES, [{"dose": n} for n in range(384)], wells=384)
    table = read(text(grid(height=16, width=24)), sheet)
    assert points(table) == [(n, n + 0.5) for n in range(384)]


def test_wells_that_only_one_file_has_are_listed():
    rows = grid()
    rows[1][2], rows[8][12] = "", "OVRFLW"
    table = read(text(rows), "well,dose\nA1,0\nA2,1\nB1,12\nB2,\n")
    assert points(table) == [(0, 0.5), (12, 12.5)]
    assert len(table.accounts[0].left_out["that the layout does not use"]) == 93
    assert table.accounts[1].left_out == {"with no settings": [5], "with no reading": [3]}


@pytest.mark.parametrize(
    "rows",
    [
        [*SOFTMAX, *softmax(0, "0:30"), *softmax(1000, "1:00:00")],
        [["Time", "T°", *WELLS], ["0:00:30", 37, *range(96)], ["1:00:00", 37, *range(1000, 1096)]],
    ],
)
def test_a_kinetic_read_gives_each_well_at_each_time(rows):
    table = read(text(rows), experiment=KINETIC, units={"time": "min"})
    assert points(table) == [each for n in range(96) for each in ((n, 0.5, n), (n, 60, n + 1000))]
    with pytest.raises(InvalidArgument, match=r"2 reads of each well.*--only"):
        read(text(rows))
    assert points(read(text(rows), only={"Time": "1:00:00"})) == [(n, n + 1000) for n in range(96)]


def test_a_long_run_sheet_is_read_one_plate_at_a_time():
    sheet = run_sheet(DOSES, [{"dose": n} for n in range(100)], wells=96)
    with pytest.raises(InvalidArgument, match=r"line 98: well A1 is on line 2 too.*--only plate=1"):
        read(text(grid()), sheet)
    assert points(read(text(grid()), sheet, only={"plate": "2"}))[0] == (96, 0.5)
    both = "plate,well,od\n1,A1,0.1\n2,A1,0.2\n"
    assert points(read(both, sheet, only={"plate": "2"})) == [(96, 0.2)]


@pytest.mark.parametrize(
    ("data", "layout", "message"),
    [
        (text(grid()), None, "holds a plate.*--layout"),
        (text(GEN5), SHEET, "block2 .line 4, 'Results', 'Blank 450'.*--column od=block1"),
        (text(grid()).replace("13.5", "OVRFLW"), SHEET, r"line 3, column 3 \(od, well B2\)"),
        (text([*SOFTMAX, *softmax()[1:], ["~End"]]), SHEET, "line 3.*rows of a whole plate"),
        (text(row[1:] for row in grid()[2:]), SHEET, "no block of wells"),
        (text(grid()), "well,dose\nZ9,1\n", "line 2: 'Z9' is not a well"),
        (text(grid()), "well,dosage\nA1,1\n", "'dosage' meant for dose"),
        (text(grid()), "well,sample\nA1,1\n", "nothing gives 'dose'"),
        ("well,od\nA1,1\nA1,2\n", SHEET, "line 3: well A1 is on line 2 too"),
    ],
    ids=range(9),
)
def test_a_doubtful_plate_is_refused_with_a_remedy(data, layout, message):
    with pytest.raises(InvalidArgument, match=message):
        read(data, layout)


def test_a_run_sheet_opens_in_excel_and_reads_back_once_filled_in():
    experiment = Experiment("""
        design.form = { values = ["β", "=A1"] }
        given = { weight = { default = 70 }, age = {} }
        models.only.responses.od = "normal(weight * age, 1)"
    """)
    sheet = run_sheet(experiment, [{"form": "β"}, {"form": "=A1"}], wells=24).encode()
    assert sheet.startswith(b"\xef\xbb\xbf")
    assert list(csv.reader(sheet.decode("utf-8-sig").splitlines())) == [
        ["run", "well", "form", "weight", "age", "od"],
        ["1", "A1", "β", "70.0", "", ""],
        ["2", "A2", "'=A1", "70.0", "", ""],
    ]
    table = read(sheet.replace(b",,\n", b",3,0.5\n"), None, experiment)
    assert points(table) == [("=A1", 0.5), ("β", 0.5)]
