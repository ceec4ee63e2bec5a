"""The table reader and writer that every command shares.

Every cell is read as text, and only the columns in use are converted, strictly: a value that does not fit, or a
column that can be read in two ways, is an error that says which and what to do.
"""

from jaxproc._core.inputs.holdout import held_out_rows, held_out_steps
from jaxproc._core.inputs.labels import as_text
from jaxproc._core.model_files.atomic import replacing
from jaxproc._core.text import aligned
from jaxproc.tables._libsvm import read_libsvm
from jaxproc.tables._series import read_edges, read_series, read_stations
from jaxproc.tables._table import Table, read_table
from jaxproc.tables._writing import as_csv, plain_values

__all__ = [
    "Table",
    "aligned",
    "as_csv",
    "as_text",
    "held_out_rows",
    "held_out_steps",
    "plain_values",
    "read_edges",
    "read_libsvm",
    "read_series",
    "read_stations",
    "read_table",
    "replacing",
]
