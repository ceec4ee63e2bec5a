"""Columns of names, as arrays from NumPy, pandas or Polars."""

import numpy as np


def is_missing(values: np.ndarray) -> np.ndarray:
    """True for None, NaN, NaT and pandas' NA."""
    if values.dtype.kind == "O":
        return np.array([value is None or _differs_from_itself(value) for value in values], bool)
    return np.isnan(values) if values.dtype.kind in "fmM" else np.zeros(values.shape, bool)


def encode(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place among the sorted distinct values, and those values."""
    names, places = np.unique(np.array(values.tolist()) if values.dtype.kind == "O" else values, return_inverse=True)
    return places, names


def _differs_from_itself(value: object) -> bool:
    same = value == value
    return not (isinstance(same, bool | np.bool_) and same)
