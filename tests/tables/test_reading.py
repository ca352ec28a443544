"""A table as people save it gives the clean table's observations, or a message with the cause."""

import contextlib
import io
import zipfile
from dataclasses import replace

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import case_text, real_data
from tiebreak.errors import InvalidArgument, LimitExceeded
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.tables import Column, read_observations, read_rows, read_table

KINETICS = Experiment(case_text("kinetics"))
CLEAN = "time,temperature,remaining\n67.5,600,0.118\n112.5,510,1.295\n"
EXPECTED = [
    Observation({"time": 67.5, "temperature": 600}, {"remaining": 0.118}),
    Observation({"time": 112.5, "temperature": 510}, {"remaining": 1.295}),
]
ASSAY = Experiment("""
design = { dose = { min = 0, max = 1e7 }, catalyst = { values = ["Pt", "Pd"] } }
given = { body_weight = { default = 70 }, plate = { default = "A" } }
models.only.responses = { signal = "normal(dose, 1)", alive = "bernoulli(0.5)" }
""")
LINE = Experiment('design.x = { min = 0, max = 1 }\nmodels.only.responses.y = "normal(x, 1)"')


def read(table, experiment=KINETICS, **options):
    data = table.encode() if isinstance(table, str) else table
    return [replace(o, line=0) for o in read_observations(data, "runs", experiment, **options)]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


SHEET = [["time", "temperature", "remaining"], [67.5, 600, 0.118], [112.5, 510, 1.295]]
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'time,temperature,remaining\n"67,5",600,"0,118"\n"112,5",510,"1,295"',
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "# " + CLEAN.replace(",", "   "),
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title rows": 'sep=,\n"Run 5" by Ana; time, 3 h\n\n' + CLEAN,
    "Latin-1 title": ("Oven in °C\n" + CLEAN).encode("latin-1"),
    "case and spaces": CLEAN.replace("time,temperature", " TIME , Temper ature "),
    "units in headings": CLEAN.replace("time,temperature", "Time (s),Temperature [K]"),
    "row of units": CLEAN.replace("remaining\n", "remaining\ns,K,mol/m^3\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "empty lines around units": CLEAN.replace("g\n", "g\ns,K,-\n").replace("\n", "\r\r\n"),
    "comments": CLEAN.replace("\n", "\n# lamp replaced, 3 pm\n", 2).replace("3 pm", "at 3"),
    "repeated header": CLEAN.replace("112.5", "time,temperature,remaining\n112.5"),
    "other columns": "id,remaining,temperature,time,\n#1,0.118,600,67.5,\n#2,1.295,510,1.125e2,",
    "workbook": workbook(runs=SHEET),
    "workbook with a cover": workbook(cover=[["Read me"]], runs=[["Title"], [], *SHEET]),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_gives_the_clean_result(form):
    assert read(FORMS[form]) == EXPECTED


REFUSALS = [
    (CLEAN.replace("510", "hot"), r"line 3, column 2 \(temperature\): 'hot' is not a number"),
    (CLEAN.replace("510", ""), r"line 3, column 2 \(temperature\): the cell is empty"),
    (CLEAN.replace("0.118", "OVRFLW"), "line 2, column 3.*write the limit.*leave the cell empty"),
    (CLEAN.replace("0.118", "1e999"), "line 2.*finite"),
    (CLEAN.replace("0.118", "11.8%"), "fraction or a percentage"),
    (CLEAN.replace("67.5", "#DIV/0!").replace("600,0.118", ","), "line 2, column 1"),
    (CLEAN.replace("67.5", "#67.5"), "line 2, column 1"),
    (CLEAN.replace("67.5,600", "NaN,NaN"), "line 2, column 1"),
    (CLEAN.replace("1.295", '"1,295"'), "line 3, column 3.*could be 1295 or 1.295"),
    ("time;temperature;remaining\n1;500;1.295", "could be 1295 or 1.295"),
    ("time;temperature;remaining\n1,5;1.500;0,2", "could be 1500 or 1.500"),
    (CLEAN.replace(".", ","), "line 2: has 5 cell.*decimal commas"),
    (CLEAN.replace(",1.295", ""), "line 3: has 2 cell.*cut short"),
    ('time,temperature,remaining,note\n1,500,1,"open\n2,500,1,\n', "line 2.*quote"),
    ("id,time,temperature,remaining\n1,1,500,1\nMean,1,500,1", "line 3.*summary"),
    ("id,time,temperature,remaining\n1,1,500,1\n#2,1,500,1", "line 3.*start with #"),
    (CLEAN.replace("remaining", "left"), "line 1: no column is called 'remaining'.*--column"),
    ("time (s),time (h),temperature,remaining\n", "could both be time"),
    ("time,temperature,remaining\n1,500,\n", "no row has a value for remaining"),
    (b"\x89PNG\r\n\x1a\n\0\0\0\1", "neither text nor a workbook"),
    ("", "has no header"),
    (workbook(a=SHEET, b=SHEET), "sheet 'b': has the same columns as runs, sheet 'a'"),
    (workbook(a=[[], *SHEET, [1, 500, "#N/A"]]), "sheet 'a', line 5, column 3.*#N/A"),
    (workbook(a=SHEET)[:-200], "cannot be read as a workbook"),
]


@pytest.mark.parametrize(("table", "message"), REFUSALS, ids=[m for _, m in REFUSALS])
def test_a_doubtful_table_is_refused_with_the_place_and_the_cause(table, message):
    with pytest.raises(InvalidArgument, match=message):
        read(table)


@pytest.mark.parametrize(
    "cells", ["1,234.5\t1,200", "1.234,5\t1.200", "1 234,5\t1\u202f200", "1'234.5\t1200"]
)
def test_thousands_are_read_where_the_table_proves_them(cells):
    assert read(f"x\ty\n{cells}", LINE) == [Observation({"x": 1234.5}, {"y": 1200})]


def test_limits_labels_given_values_and_gaps_keep_their_meaning():
    table = "Dose;Catalyst;Body weight;signal;alive;Note\n1;pt;61,5;< 0,05;;cloudy\n2;Pd;;;TRUE"
    design = [{"dose": 1, "catalyst": "Pt"}, {"dose": 2, "catalyst": "Pd"}]
    assert read(table, ASSAY) == [
        Observation(design[0], {"signal": "<0.05"}, {"body_weight": 61.5, "plate": "A"}, "cloudy"),
        Observation(design[1], {"alive": 1}, {"body_weight": 70, "plate": "A"}),
    ]


def test_a_misspelt_given_column_does_not_fall_back_on_its_default():
    table = "dose,catalyst,signal,alive,body_wieght\n1,Pt,1,1,55"
    with pytest.raises(InvalidArgument, match="'body_wieght' meant for body_weight"):
        read(table, ASSAY)
    for heading, weight in (("body_wieght", 55), ("", 70)):
        (only,) = read(table, ASSAY, columns={"body_weight": heading})
        assert only.given["body_weight"] == weight


@pytest.mark.parametrize(
    ("encoding", "heading", "label"),
    [
        ("cp1252", "Größe (µM)", "Müller"),
        ("cp1252", "Température (°C)", "été"),
        ("cp1251", "Доза", "Иванов"),
        ("utf-8", "β", "β"),
        ("utf-16", "用量", "β"),
    ],
)
def test_headings_and_labels_survive_their_encoding(encoding, heading, label):
    table = f"{heading},catalyst,signal,alive,plate\n1,Pt,1,1,{label}".encode(encoding)
    (only,) = read(table, ASSAY, columns={"dose": heading})
    assert only.given["plate"] == label


def test_names_that_differ_only_in_case_keep_their_own_columns():
    (row,) = read_rows(b"T,t\n300,5", "runs", [Column("t"), Column("T")])
    assert row.values == {"t": 5, "T": 300}


def test_rows_with_no_reading_are_left_out_and_named():
    table = read_table((CLEAN + "30,450,\n").encode(), "runs", KINETICS)
    assert table.sentences() == [
        "runs: read time from 'time'; temperature from 'temperature'; remaining from 'remaining'.",
        "runs: left out 1 row(s) with no reading (line 4).",
        "runs: 2 observation(s).",
    ]


@pytest.mark.parametrize(
    ("name", "x", "y", "count", "first"),
    [
        ("SD2b.dat", "SD2b", "measured", 462, (-95.0006, 1143.56)),
        ("SD2b.dat", "SD2b (mV)", "measured", 462, (-95.0006, 1143.56)),
        ("short.lvm", "Excitation", "Response (Trigger)", 10, (0.914018, 1.204792)),
        ("results_for_testing_parameters.csv", "iteration", "random_number", 202, (0, 0.00343665)),
    ],
)
def test_files_from_lab_software_load(name, x, y, count, first):
    found = read(real_data(f"raw/{name}").read_bytes(), LINE, columns={"x": x, "y": y})
    assert len(found) == count
    assert (found[0].design["x"], found[0].responses["y"]) == pytest.approx(first, rel=1e-5)


def test_outsize_tables_are_refused_by_name():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "x", 1
    book.save(far := io.BytesIO())
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as z:
        z.writestr("xl/worksheets/sheet1.xml", bytes(200_000_001))
    for table, limit in [
        (far.getvalue(), "cells"),
        (packed.getvalue(), "unpacked"),
        ("\n" * 2_000_000, "lines"),
        ("x,y\n" + "1,1\n" * 100_001, "observations"),
    ]:
        with pytest.raises(LimitExceeded, match=limit):
            read(table, LINE)


@given(st.text("xy01.,;\t\n\"# <-e'", max_size=60))
def test_any_text_is_read_or_refused_and_never_crashes(text):
    with contextlib.suppress(InvalidArgument):
        assert len(read("x,y\n" + text, LINE)) <= text.count("\n") + 1
