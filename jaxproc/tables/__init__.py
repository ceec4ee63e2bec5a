"""The table reader that every command shares.

Every cell is read as text, and only the columns in use are converted, strictly: a value that does not fit, or a
column that can be read in two ways, is an error that says which and what to do.
"""

from jaxproc.tables._table import Table, read_table

__all__ = ["Table", "read_table"]
