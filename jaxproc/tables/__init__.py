"""The table reader and writer that every command shares.

Every cell is read as text, and only the columns in use are converted, strictly: a value that does not fit, or a
column that can be read in two ways, is an error that says which and what to do.
"""

from jaxproc.tables._libsvm import read_libsvm
from jaxproc.tables._table import Table, read_table
from jaxproc.tables._writing import as_csv, plain_values

__all__ = ["Table", "as_csv", "plain_values", "read_libsvm", "read_table"]
