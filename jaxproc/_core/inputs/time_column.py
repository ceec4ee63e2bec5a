"""Which column of a frame or a file holds a series' times, and what its values mean."""

import re
from collections.abc import Callable, Collection, Iterable
from itertools import chain

import numpy as np

from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.labels import is_missing
from jaxproc._core.types import Label

_TIME_NAMES = "date", "time", "datetime", "timestamp"
_COUNT_NAMES = "year", "month", "week", "day", "hour", "step", "t"
_DIGITS_OF_A_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?")


def choose_time_column[Name](
    names: Collection[Name],
    dated: Iterable[Name],
    is_whole: Callable[[Name], bool],
    indexed: Iterable[Name] = (),
    last_resort: Iterable[Name] = (),
) -> Name | None:
    """The first column of dates; or else one named like "time", an index, or whole numbers named like "year".

    The `last_resort` is a frame's text, which may spell dates, or a file's first column if it `counts_evenly`.
    """
    named = (name for name in names if str(name).lower() in _TIME_NAMES)
    counts = (name for name in names if str(name).lower() in _COUNT_NAMES and is_whole(name))
    return next(chain(dated, named, indexed, counts, last_resort), None)


def counts_evenly(numbers: np.ndarray) -> bool:
    """Whether a column could number the steps. It may repeat each, as a long table does."""
    steps = np.diff(numbers)
    steps = steps[steps != 0]
    return len(steps) > 10 and np.isclose(steps, np.median(steps)).mean() > 0.9


def read_times(values: np.ndarray, name: Label) -> np.ndarray:
    """As dates or numbers. Whole numbers such as 202401 or 20240131 are dates."""
    require(~is_missing(values), values, "the time", "is missing")
    whole = name is not None and values.dtype.kind in "iu"
    if whole and all(_DIGITS_OF_A_DATE.fullmatch(str(number)) for number in set(values)):
        return np.array([f"{text[:4]}-{text[4:6]}-{text[6:] or '01'}" for text in map(str, values)], "M8[us]")
    if values.dtype.kind in "iuf":
        return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
    try:
        if values.dtype.kind == "m" or (isinstance(values[0], str) and values[0][4:5] != "-"):
            raise ValueError
        return values.astype("M8[us]")
    except ValueError:
        raise ValueError(
            f"the column {name!r} was taken for the times, but holds values such as {values[0]!r}. "
            "Convert it to datetimes, or name the time column with time="
        ) from None
