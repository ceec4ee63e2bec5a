"""Named columns of a pandas or Polars frame, or of a dict of arrays, as NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from jaxproc._core.checks import require
from jaxproc._core.labels import is_missing


def is_frame(data: Any) -> bool:
    return isinstance(data, Mapping) or nw.dependencies.is_into_dataframe(data)


def column_names(frame: Any) -> list[Any]:
    return list(frame) if isinstance(frame, Mapping) else nw.from_native(frame, eager_only=True).columns


def column(frame: Any, name: str) -> np.ndarray:
    """One column. Datetimes with a zone come out in UTC."""
    if not isinstance(frame, Mapping):
        frame = nw.from_native(frame, eager_only=True)
    names = column_names(frame)
    if name not in names:
        raise ValueError(f"there is no column {name!r}; the columns are {', '.join(map(repr, names))}")
    values = frame[name]
    if isinstance(frame, Mapping):
        return np.asarray(values)
    if isinstance(values.dtype, nw.Datetime) and values.dtype.time_zone is not None:
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return values.to_numpy()


def is_categorical(frame: Any, name: str) -> bool:
    """Whether the column's own type says so."""
    return not isinstance(frame, Mapping) and nw.from_native(frame, eager_only=True).schema[name] in (
        nw.Categorical,
        nw.Enum,
    )


def numbers(frame: Any, name: str) -> np.ndarray:
    """One column as float64, with NaN where a value is missing."""
    values = column(frame, name)
    try:
        values = (np.where(is_missing(values), np.nan, values) if values.dtype.kind == "O" else values).astype(
            np.float64
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"the column {name!r} must hold numbers ({error})") from None
    require(~np.isinf(values), values, name, "is not finite")
    return values
