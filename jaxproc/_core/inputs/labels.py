"""Columns of names, as arrays from NumPy, pandas or Polars."""

from collections.abc import Iterable

import numpy as np

from jaxproc._core.types import Label

LATITUDE_NAMES, LONGITUDE_NAMES = ("lat", "latitude"), ("lon", "long", "lng", "longitude")


def is_missing(values: np.ndarray) -> np.ndarray:
    """True for None, NaN, NaT and pandas' NA."""
    if values.dtype.kind == "O":
        return np.array([type(value) is not str and _is_null(value) for value in values], bool)
    return np.isnan(values) if values.dtype.kind in "fmM" else np.zeros(values.shape, bool)


def encode(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place among the sorted distinct values, and those values."""
    names, places = np.unique(np.array(values.tolist()) if values.dtype.kind == "O" else values, return_inverse=True)
    return places, names


def find_among(values: np.ndarray, known: Iterable[Label]) -> np.ndarray:
    """Each value's place among the known ones, or −1. 7, 7.0 and "7" are one name: types drift between files."""
    present, found = ~is_missing(values), np.full(len(values), -1)
    codes, names = encode(values[present])
    places = {as_text(name): place for place, name in enumerate(known)}
    found[present] = np.array([places.get(as_text(name), -1) for name in names.tolist()], int)[codes]
    return found


def as_text(name: Label) -> str:
    """Spell a name as files do, so that 7, 7.0 and "7" are one name.

    Args:
        name: Of a category, a class or a station.

    Returns:
        Its text.
    """
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def plain_labels(names: Iterable[Label]) -> list[Label]:
    """Names that a file can hold, and that `find_among` takes for the same ones."""
    return [name if type(name) in (str, bool, int, float) else as_text(name) for name in names]


def _is_null(value: object) -> bool:
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)
