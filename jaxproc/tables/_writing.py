"""Result tables as CSV."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxproc.tables._numbers import is_number


def as_csv(columns: Mapping[Any, Any]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe. A missing value is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(map(_inert, map(str, columns)))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    return text.getvalue()


def plain_values(values: Any) -> Any:
    """Nested lists for JSON or CSV: dates as ISO text, and None for what is missing or not finite."""
    values = np.asarray(values)
    if values.dtype.kind == "M":
        unit: Any = next((own for own in ("D", "s") if (values == values.astype(f"M8[{own}]")).all()), "us")
        return np.where(np.isnat(values), np.array(None), np.datetime_as_string(values, unit)).tolist()
    return (np.where(np.isfinite(values), values, np.array(None)) if values.dtype.kind == "f" else values).tolist()


def _cells(values: Any) -> list[Any]:
    return [_inert(cell) if isinstance(cell, str) else cell for cell in plain_values(values)]


def _inert(text: str) -> str:
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text) else text
