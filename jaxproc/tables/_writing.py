"""Result tables as CSV."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxproc.tables._numbers import is_number


def as_csv(columns: Mapping[Any, ArrayLike]) -> str:
    """Write a table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe.

    Args:
        columns: Each column's values by its name. A missing value becomes an empty cell.

    Returns:
        The text, with a header.

    Examples:
        >>> from jaxproc import tables
        >>> tables.as_csv({"name": ["=A1", "Ely"], "size": [1.5, float("nan")]}).split()
        ['name,size', "'=A1,1.5", 'Ely,']
    """
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(map(_inert, map(str, columns)))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    return text.getvalue()


def plain_values(values: ArrayLike) -> Any:
    """Turn an array into what JSON or CSV can hold.

    Args:
        values: Of any shape.

    Returns:
        Nested lists, with dates as ISO text, and None for what is missing or not finite.
    """
    values = np.asarray(values)
    if values.dtype.kind == "M":
        unit: Any = next((unit for unit in ("D", "s") if (values == values.astype(f"M8[{unit}]")).all()), "us")
        return np.where(np.isnat(values), np.array(None), np.datetime_as_string(values, unit)).tolist()
    return (np.where(np.isfinite(values), values, np.array(None)) if values.dtype.kind == "f" else values).tolist()


def _cells(values: ArrayLike) -> list[object]:
    return [_inert(cell) if isinstance(cell, str) else cell for cell in plain_values(values)]


def _inert(text: str) -> str:
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text) else text
