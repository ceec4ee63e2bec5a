"""Times as people hold them, turned into float64 offsets without losing digits. Host side."""

import datetime

import numpy as np

from jaxproc._core.inputs.labels import is_missing
from jaxproc.hawkes._model.events import Times

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800, "year": 31557600}


def as_times(values: Times, like: np.ndarray | None = None) -> np.ndarray:
    """An array of numbers, `timedelta64` or `datetime64` (UTC where a zone is given).

    With `like`, the values must be dates if and only if those are, and dates may be ISO text.
    """
    times = np.asarray(values)
    dated = like is not None and like.dtype.kind == "M"
    if times.dtype.kind == "O" or (dated and times.dtype.kind == "U"):
        flat = times.ravel()
        plain = [None if gone else _plain(value, dated) for value, gone in zip(flat, is_missing(flat), strict=True)]
        known = next((np.asarray(value) for value in plain if value is not None), np.asarray(0.0))
        blank = np.array("NaT", known.dtype) if known.dtype.kind in "mM" else np.nan
        times = np.array([blank if value is None else value for value in plain]).reshape(times.shape)
    if times.dtype.kind not in "iufmM":
        raise ValueError(f"times must be numbers or datetimes, not {times.ravel()[:3].tolist()}; parse text first")
    if like is not None and dated != (times.dtype.kind == "M"):
        kinds = ("dates", "a number") if dated else ("numbers", "a date")
        raise ValueError(f"the events' times are {kinds[0]}, but {values!s} is {kinds[1]}")
    if times.dtype == "M8[ns]" and ((like is not None and like.dtype != times.dtype) or _spans_centuries(times)):
        return times.astype("M8[us]")
    if times.dtype.kind == "M" and np.datetime_data(times.dtype)[0] in "YMW":
        return times.astype("datetime64[D]")
    return times.astype(np.int64) if times.dtype.kind in "iu" else times


def elapsed(times: np.ndarray, origin: np.ndarray | np.generic, time_unit: str | None) -> np.ndarray:
    """`times − origin` as float64. Integers and dates are subtracted before any rounding."""
    if times.dtype.kind == "f":
        times = times.astype(np.float64, copy=False)
    return as_duration(times - origin, time_unit)


def as_duration(span: Times, time_unit: str | None) -> np.ndarray:
    """Numbers as they are; time differences in `time_unit`."""
    spans = as_times(span)
    if spans.dtype.kind != "m":
        return spans.astype(np.float64, copy=False)
    if time_unit is None:
        raise ValueError(f"the events' times have no unit, so {spans} must be a plain number")
    return spans / np.timedelta64(SECONDS[time_unit], "s")


def later(origin: np.ndarray | np.generic, offsets: np.ndarray, time_unit: str | None) -> np.ndarray:
    """Undo `elapsed`. Dates come back to the microsecond."""
    if np.asarray(origin).dtype.kind not in "mM":
        return origin + offsets
    return origin + np.round(offsets * (SECONDS[str(time_unit)] * 1e6)).astype("timedelta64[us]")


def _spans_centuries(times: np.ndarray) -> bool:
    """Nanoseconds cannot count more than 292 years."""
    known = times[~np.isnat(times)].view(np.int64)
    return bool(known.size) and int(known.max()) - int(known.min()) > 2**62


def _plain(value: object, parse: bool) -> object:
    """One Python, pandas or Polars value as a NumPy one."""
    if parse and isinstance(value, str):
        value = datetime.datetime.fromisoformat(value)
    if hasattr(value, "to_numpy"):  # pandas keeps its nanoseconds this way
        return value.to_numpy()
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date):
        return np.datetime64(value)
    return np.timedelta64(value) if isinstance(value, datetime.timedelta) else value
