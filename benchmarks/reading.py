"""CPU seconds to read and check a long table, as CSV and as a workbook.

Run: python -m benchmarks.reading [--rows N]
"""

import argparse
import io
import random
import time

import xlsxwriter

from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.tables import read_observations

EXPERIMENT = """
design = { time = { min = 0, max = 150 }, temperature = { min = 450, max = 600 } }
models.only.responses.remaining = "normal(exp(-time / temperature), 0.05)"
"""


def files(count):
    rng = random.Random(0)
    rows = [["id", "time", "temperature", "remaining"]]
    rows += [[n, rng.uniform(0, 150), rng.randint(450, 600), rng.random()] for n in range(count)]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    yield "CSV", text.encode()
    yield "UTF-16, decimal commas", text.replace(",", ";").replace(".", ",").encode("utf-16")
    with xlsxwriter.Workbook(saved := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for line, row in enumerate(rows):
            sheet.write_row(line, 0, row)
    yield "xlsx", saved.getvalue()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    count, experiment = parser.parse_args().rows, Experiment(EXPERIMENT)
    for form, data in files(count):
        start = time.process_time()
        assert len(read_observations(data, form, experiment)) == count
        print(f"{form}: {count:,} rows in {time.process_time() - start:.2f} s", flush=True)
