"""Named columns of a pandas or Polars frame, or of a dict of arrays, as NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.typing import IntoDataFrame

from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.labels import is_missing
from jaxproc._core.types import Frame, Label


def is_frame(data: object) -> bool:
    """SciPy's DOK matrices are dicts too, but no frames."""
    return (isinstance(data, Mapping) and not hasattr(data, "tocsr")) or nw.dependencies.is_into_dataframe(data)


def column_names(frame: Frame) -> list[Any]:
    return list(frame) if isinstance(frame, Mapping) else nw.from_native(frame, eager_only=True).columns


def column(frame: Frame, name: Label, local: bool = False) -> np.ndarray:
    """One column. Datetimes with a zone come out in UTC, or with `local` as that zone's clocks show them."""
    if not isinstance(frame, Mapping):
        frame = nw.from_native(frame, eager_only=True)  # once, since that is slow for a wide frame
    names = column_names(frame)
    if name not in names:
        raise ValueError(f"there is no column {name!r}; the columns are {', '.join(map(repr, names))}")
    if isinstance(frame, Mapping):
        values = np.asarray(frame[name])
    else:
        series = _series(frame, name)
        if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone is not None:
            series = (series if local else series.dt.convert_time_zone("UTC")).dt.replace_time_zone(None)
        values = series.to_numpy()
    if values.ndim != 1 or (values.dtype.kind == "O" and set(map(type, values)) & {list, tuple, dict, set, np.ndarray}):
        raise ValueError(f"the column {name!r} must have one plain value for each row")
    return values


def zone_of(frame: Frame, name: Label) -> str | None:
    if isinstance(frame, Mapping) or name not in column_names(frame):
        return None
    return getattr(_series(frame, name).dtype, "time_zone", None)


def is_categorical(frame: Frame, name: Label) -> bool:
    """Whether the column's own type says so."""
    return not isinstance(frame, Mapping) and isinstance(_series(frame, name).dtype, nw.Categorical | nw.Enum)


def numbers(frame: Frame, name: Label) -> np.ndarray:
    """One column as float64, with NaN where a value is missing."""
    values = column(frame, name)
    if values.dtype.kind in "mM":
        raise ValueError(f"the column {name!r} must hold numbers, not {values.dtype}")
    values = np.where(is_missing(values), np.nan, values) if values.dtype.kind == "O" else values
    try:
        values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the column {name!r} must hold numbers ({error})") from None
    require(~np.isinf(values), values, str(name), "is not finite")
    return values


def _series(frame: IntoDataFrame, name: Any) -> nw.Series:
    """narwhals takes any name that pandas does, though its annotations allow only text."""
    return nw.from_native(frame, eager_only=True).get_column(name)
