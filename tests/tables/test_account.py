"""Every cell is read, listed or refused."""

import datetime
import io

import openpyxl
import pytest
import xlsxwriter

from support import CASES
from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.tables import read_table

LINE = Experiment("""
design.x = { min = 0, max = 1 }
given.weight = { default = 70 }
models.only.responses.y = "normal(x * weight, 1)"
""")


def case(name, file="data.*", **options):
    folder = CASES / "faults" / name
    path, experiment = next(folder.glob(file)), Experiment((folder / "spec.toml").read_text())
    return read_table(path.read_bytes(), path.name, experiment, **options)


def read(table, **options):
    return read_table(table.encode() if isinstance(table, str) else table, "runs", LINE, **options)


def points(table):
    return [(*o.design.values(), *o.responses.values()) for o in table.observations]


def workbook(rows, merges=(), hidden=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merges:
        book.active.merge_cells(cells)
    for line in hidden:
        book.active.row_dimensions[line].hidden = True
    book.save(saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize("name", ["merged-given", "replicates-dropped", "row-names-shift"])
def test_a_case_equals_its_plain_table(name):
    found, plain = case(name), case(name, "plain.csv")
    assert points(found) == points(plain)
    assert [o.given for o in found.observations] == [o.given for o in plain.observations]


DOSED = [(1, 8.2), (2, 6.6), (4, 4.5), (8, 2.1), (12, 0.9), (24, 0.1)]


@pytest.mark.parametrize(
    ("name", "options", "expected", "left_out"),
    [
        ("dose-rows-counted", {}, DOSED, {"where MDV or EVID is not 0": [2]}),
        ("only-checks-other-rows", {"only": {"MDV": "0"}}, DOSED, {"where MDV is not 0": [2]}),
        ("missing-marker", {}, [(1, 1.1), (9, 9.2)], {"with no reading": [3]}),
        ("utf16", {}, [(1, 1.1), (4, 4.2)], {}),
        ("header-message", {}, [(1, 1.1), (4, 4.2)], {}),
        (
            "footer",
            {},
            [(2, 0.21), (8, 0.79), (16, 1.62)],
            {"above the header": [1], "outside the table": [7, 8]},
        ),
    ],
)
def test_a_case_gives_its_readings_and_lists_the_rest(name, options, expected, left_out):
    table = case(name, **options)
    assert (points(table), table.accounts[0].left_out) == (expected, left_out)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("first-row-dropped", {}, r"line 2, column 1 \(time\): 'predose' is not a number"),
        ("uncalculated-formulas", {}, r"line 2, column 3 \(signal\).*never calculated.*save"),
        ("header-message", {"columns": {"signal": "S"}}, "has 'Dose / mM', 'Signal / mV'\\."),
    ],
)
def test_a_case_is_refused_with_its_cause(name, options, message):
    with pytest.raises(InvalidArgument, match=message):
        case(name, **options)


def test_the_account_names_columns_lines_and_defaults():
    table = read("Title\nid,x,y,y,weight,\n,s,V,V,kg\n1,1,5,NA,60\n2,2,6,7,\n3,3,,.,\n\nEnd")
    assert points(table) == [(1, 5), (2, 6), (2, 7)]
    assert table.sentences() == [
        "runs: read x from 'x'; y from 'y', 'y' (2 columns); weight from 'weight'.",
        "runs: ignored 'id'.",
        "runs: left out 1 row(s) above the header (line 1).",
        "runs: left out 1 row(s) taken for units or subheadings: 's', 'V', 'V', 'kg' (line 3).",
        "runs: left out 1 row(s) outside the table (line 8).",
        "runs: left out 1 row(s) with no reading (line 6).",
        "runs: 1 row(s) have a reading that was not measured (line 4).",
        "runs: 1 row(s) take the default for weight, 70.0 (line 5).",
        "runs: 3 observation(s).",
    ]


SEGMENT = "Channels\t2\t\t\nSamples\t1\t1\t\nDelta_X\t1\t1\t\n***End_of_Header***\t\t\t\n"
NAMES = "X_Value\tx\ty\tComment\n"
FORMS = {
    "LabVIEW segments": f"{SEGMENT}{NAMES}\t1\t5\n\t\n{SEGMENT}{NAMES}\t2\t6\n",
    "LabVIEW segments with no gap": f"{SEGMENT}{NAMES}\t1\t5\n{SEGMENT}\t2\t6\n",
    "LabVIEW's column of x for each channel": "x\tz\tx\ty\n1\t0\t1\t5\n2\t0\t2\t6\n",
    "QCoDeS in two dimensions": '# z\tx\ty\n# "z"\t"x (mV)"\t"y"\n# 2\t1\n0\t1\t5\n\n1\t2\t6\n',
    "R's row names": '"x" "y"\n"a" 1 5\n"b" 2 6\n',
    "R's row names, with commas": '"x","y"\n"7",1,5\n"9",2,6\n',
    "R's row names, unquoted": "x\ty\n1\t1\t5\n2\t2\t6\n",
    "R's row names, sorted": '"x";"y";"note"\n"8";1;5;""\n"3";2;6;""\n',
    "a comment with a number": "x,y\n1,5\n# paused,3 min\n2,6\n",
    "a column of what was averaged": "kind,x,y\nmean,1,5\nmean,2,6\n",
    "a separator after each row": "x\ty\n1\t5\t\n2\t6\t\n",
    "a summary with no setting": "id,x,y\na,1,5\nb,2,6\nMean,,5.5\nSD,,0.7\n",
    "a summary in the setting's place": "x,y\n1,5\n2,6\nAverage,5.5\n",
    "another table below": "x,y\n1,5\n2,6\n\nName,Value\nSlope,1\n",
    "a last word": "x,y\n1,5\n2,6\n~End\n",
    "an event": "x,y,evid\n0,0,4\n1,5,.\n2,6,0.0\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_an_instrument_or_a_program_is_understood(form):
    assert points(read(FORMS[form])) == [(1, 5), (2, 6)]


REFUSALS = [
    ("x,y\n1,5\n\nExcluded\n2,6\n", "line 4: is not a row of the table, but line 5 looks like one"),
    ("x,y\n1,5\n\ny,x\n6,2\n", "line 4: starts a table with other headings"),
    ("x (s),y\n1,5\n2,6\nx (min),y\n6,2\n", "line 4: starts a table with other headings"),
    ("x,y\ns,V\n1,5\nx,y\nmin,V\n6,2\n", "line 5, column 1.*is not a number"),
    ("x,y\n1,5\n\nhot,6\n", "line 4, column 1"),
    ("x,y,y\n,mean,SD\n1,5,0.1\n", "line 2.*may not be replicates"),
    (",treated,control\nx,y,y\n1,5,6\n", "line 1.*may not be replicates"),
    ("x\ty\n10\t5\t6\n20\t7\t8\n", "line 2.*for replicates, the same one"),
    ("x,y,Unnamed: 2\n1,5,6\n", "line 2, column 3: has numbers but no heading"),
    ("x,y 1,y 2\n1,5,6\n", r"--column 'y=y\*'"),
    ("x,y,id\n1,5,a\n2,6,b\n1.5,5.5,Mean value\n", "line 4.*marks a summary"),
    ("x,y,x,y\n1,5,2,6\n", "line 2, column 3.*differs from column 1"),
    ("x;y;;\n1;5;6;7\n", "line 2, column 3: has numbers but no heading"),
    ("x\ty\tnote\n1\t4\t2.1\t\n2\t9\t2.9\t\n", "line 2.*row name"),
    ("x,y\n1,2,5\n2,3,5\n", "line 2.*decimal commas"),
    ("x,y,weight\n1,5,20\n2,5,\n1,5,90\n2,5,\n", "line 3: weight is empty.*value above"),
    ("x,y,weight\n1,5,NA\n", "line 2, column 3"),
    ("x,y / blank\n1,5\n", "no column is called 'y'"),
    ("x,y\n0:00:22,5\n", "line 2, column 1.*--unit x=s"),
    ("x (s),y\n1:30,5\n", "line 2, column 1.*hours or minutes"),
    (workbook([["x", "y"], [1, 5], [2]], ["B2:B3"]), "line 3.*counts once"),
    (workbook([["x", "y", "weight"], [1, 5, "=2*30"]]), "line 2, column 3.*never calculated"),
    (workbook([["x", "y"], [1, 5], [], ["=A2+1", "=B2+1"]]), "line 4.*never calculated"),
    (workbook([["x", "y", "MDV"], [1, 5, "=1-1"]]), "line 2, column 3.*never calculated"),
]


@pytest.mark.parametrize(("table", "message"), REFUSALS, ids=[m for _, m in REFUSALS])
def test_what_could_be_read_two_ways_is_refused(table, message):
    with pytest.raises(InvalidArgument, match=message):
        read(table)


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("x,y,y\n1,5,6\n", {}),
        ("x,y,y.1\n1,5,6\n", {}),
        ("x,Rep 1,Rep 2,Rep SD\n1,5,6,0.7\n", {"y": "rep*"}),
        (workbook([["x", "y"], [None, 1, 2], [1, 5, 6]], ["A1:A2", "B1:C1"]), {}),
    ],
)
def test_replicates_each_count(table, columns):
    assert points(read(table, columns=columns)) == [(1, 5), (1, 6)]


def test_formulas_count_when_they_have_values_or_are_not_read():
    with xlsxwriter.Workbook(saved := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y", "twice"])
        sheet.write_row(1, 0, [1, None, "=B2*2"])
        sheet.write_formula(1, 1, "=A2+4", value=5)
    assert points(read(saved.getvalue())) == [(1, 5)]


def test_hidden_rows_count_and_are_named():
    table = read(workbook([["x", "y"], [1, 5], [2, 6]], hidden=[3]))
    assert points(table) == [(1, 5), (2, 6)]
    assert table.accounts[0].remarks["are hidden in the sheet, and count"] == [3]


@pytest.mark.parametrize(
    ("table", "units", "expected"),
    [
        ("x (s),y\n0:00:22,5", {}, 22),
        ("x / min,y\n1:01:30,5", {}, 61.5),
        ("x,y\nminutes,V\n0:01.5,5", {}, 0.025),
        ("x [hh:mm:ss],y\n36:00:00,5", {"x": "d"}, 1.5),
        (workbook([["x", "y"], [datetime.time(0, 1, 30), 5]]), {"x": "min"}, 1.5),
        (workbook([["x (h)", "y"], [datetime.timedelta(hours=26), 5]]), {}, 26),
    ],
)
def test_an_elapsed_time_is_read_in_the_stated_unit(table, units, expected):
    assert points(read(table, units=units)) == [(expected, 5)]
