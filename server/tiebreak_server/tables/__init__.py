"""Tables as people and instruments save them, and CSV that is safe to open in a spreadsheet."""

from tiebreak_server.tables.header import Column
from tiebreak_server.tables.observations import design_columns, read_observations, record_csv
from tiebreak_server.tables.rows import Row, read_rows
from tiebreak_server.tables.writing import write_csv

__all__ = [
    "Column",
    "Row",
    "design_columns",
    "read_observations",
    "read_rows",
    "record_csv",
    "write_csv",
]
