"""One table, saved in random combinations of forms, is read as the clean one or is refused."""

import io
import random
import re

import pytest
import xlsxwriter

from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.tables import read_table

EXPERIMENT = Experiment("""
design = { time = { min = 0, max = 9999 }, drug = { values = ["µ-one", "Zwölf"] } }
given.weight = { default = 70 }
models.only.responses.level = "normal(time * weight, 1)"
""")
SEGMENT = [["Channels", 2.0], ["Samples", 4.0, 4.0, 4.0, 4.0], ["***End_of_Header***"]]
FOOTERS = [[["~End"]], [[], ["Summary"], ["Slope", 0.1]], [[], ["Curve", "A"], ["Line", 1.5]]]


def clean_rows(rng):
    """Return rows of time, drug, weight and two readings. Pairs of rows share a weight."""
    weights = [float(rng.randint(20, 60)) for _ in range(rng.randint(2, 4))]
    return [
        (float(rng.randint(1, 4000)), rng.choice(["µ-one", "Zwölf"]), weight, reading(), reading())
        for reading in [lambda: round(rng.uniform(-2, 20), rng.randint(1, 4))]
        for weight in weights
        for _ in range(2)
    ]


class Writer:
    """Chooses each form by the toss of a coin. `doubtful` is set by those that may be refused."""

    def __init__(self, rng, rows):
        self.rng, self.doubtful = rng, False
        self.names = ["time", "drug", "weight", "level"] + ["level"] * self.toss()
        self.names += ["MDV"] * self.toss() + ["Operator"] * self.toss() + ["note"] * self.toss()
        rng.shuffle(self.names)
        self.clock, self.workbook = self.toss(), self.toss()
        self.data = [self.cells(row[:3], levels) for row in rows for levels in self.split(row[3:])]

    def toss(self, chance=0.3):
        return self.rng.random() < chance

    def split(self, levels):
        return [levels] if self.names.count("level") == 2 else [levels[:1], levels[1:]]

    def cells(self, settings, levels, event=0.0):
        (time, drug, weight), levels = settings, iter([*levels, *levels])
        clock = f"{time // 3600:.0f}:{time // 60 % 60:02.0f}:{time % 60:02.0f}"
        known = {"time": clock if self.clock else time, "drug": drug, "weight": weight}
        known |= {"MDV": event, "Operator": "Ana", "note": ""}
        return [next(levels) if name == "level" else known[name] for name in self.names]

    def lines(self):
        rng, unit = self.rng, self.rng.choice([" (s)", " [s]", " / s"])
        header = [rng.choice([str.upper, str.title, str])(name) for name in self.names]
        header = [h.lower() if h.lower() == "level" else h for h in header]
        header[self.names.index("time")] += unit * (self.clock or self.toss())
        units = [{"time": "s", "weight": "kg", "level": "µg/L"}.get(n, "") for n in self.names]
        missing = rng.choice(["", "NA", "n/a", "NaN", "null", "."])
        between = [[[]], [["# lamp changed"]], [header], [[], *SEGMENT, header]]
        between += [[self.cells((5.0, "Zwölf", 50.0), [missing])]]
        between += [[self.cells((0.0, "Zwölf", 50.0), [0.0], 1.0)]] * ("MDV" in self.names)
        between = between if self.toss(0.6) else [[]]
        lines = [["Run of Monday"], []] * self.toss() + [header] + [units] * self.toss()
        for row in self.data:
            lines += [row, *(rng.choice(between) if self.toss() else [])]
        if self.toss(0.15):
            self.spoil()
        return lines + (rng.choice(FOOTERS) if self.toss() else [])

    def spoil(self):
        self.doubtful, row = True, self.rng.choice([self.data[0], self.data[-1], *self.data])
        name = self.rng.choice(["time", "weight", "level"])
        row[self.names.index(name)] = self.rng.choice(["BLQ", "#DIV/0!", "1O", "=1+1", "about 5"])

    def as_workbook(self, lines):
        i = self.names.index("weight")
        with xlsxwriter.Workbook(saved := io.BytesIO(), {"in_memory": True}) as book:
            sheet, left, merged = book.add_worksheet(), self.toss(), -1
            for n, line in enumerate(lines):
                sheet.write_row(n, int(left), line)
                sheet.set_row(n, options={"hidden": self.toss(0.1)})
                pair = n - 1 > merged and line in self.data and lines[n - 1] in self.data
                if pair and line[i] == lines[n - 1][i] and self.toss():
                    sheet.merge_range(n - 1, i + left, merged := n, i + left, line[i])
        return saved.getvalue()

    def as_text(self, lines):
        separator = self.rng.choice(",;\t")
        mark = self.rng.choice(".,") if separator != "," else "."
        quote, named = '"' * self.toss(), self.toss() and lines[1:] == self.data
        self.doubtful |= mark == "," or separator == ";" or (named and not quote)

        def written(cell):
            return quote + cell + quote if isinstance(cell, str) else f"{cell:g}".replace(".", mark)

        lines = [[str(n)] * (named and n > 0) + line for n, line in enumerate(lines)]
        width = max(map(len, lines)) * (not named and self.toss())
        lines = [[*map(written, line), *[""] * (width - len(line))] for line in lines]
        text = self.rng.choice(["\n", "\r\n", "\r"]).join(map(separator.join, lines))
        return text.encode(self.rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def outcome(seed):
    """Return "read" or "refused", having checked that either is right."""
    rows = clean_rows(rng := random.Random(seed))
    writer = Writer(rng, rows)
    data = (writer.as_workbook if writer.workbook else writer.as_text)(writer.lines())
    try:
        table = read_table(data, "runs", EXPERIMENT)
    except InvalidArgument as error:
        assert writer.doubtful, (seed, error)
        assert re.search(r"line \d+", str(error)), (seed, error)
        return "refused"
    found = [
        (*o.design.values(), o.given["weight"], o.responses["level"]) for o in table.observations
    ]
    assert found == [(*row[:3], level) for row in rows for level in row[3:]], seed
    return "read"


@pytest.mark.parametrize("first", [0, 400])
def test_any_combination_of_forms_gives_the_clean_result_or_names_a_line(first):
    outcomes = [outcome(seed) for seed in range(first, first + 400)]
    assert 0.7 < outcomes.count("read") / len(outcomes) < 0.95
