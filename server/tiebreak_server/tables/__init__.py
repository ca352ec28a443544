"""Tables as people and instruments save them, and CSV that is safe to open in a spreadsheet."""

from tiebreak_server.tables.account import Account
from tiebreak_server.tables.header import Column
from tiebreak_server.tables.observations import (
    Table,
    read_observations,
    read_table,
    record_csv,
)
from tiebreak_server.tables.rows import Row, read_rows
from tiebreak_server.tables.runs import design_columns, whole_runs
from tiebreak_server.tables.wells import run_sheet, well_names
from tiebreak_server.tables.writing import write_csv

__all__ = [
    "Account",
    "Column",
    "Row",
    "Table",
    "design_columns",
    "read_observations",
    "read_rows",
    "read_table",
    "record_csv",
    "run_sheet",
    "well_names",
    "whole_runs",
    "write_csv",
]
