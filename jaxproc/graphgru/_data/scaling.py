"""Each series' mean and standard deviation, where some readings are missing."""

from typing import NamedTuple, Self

import numpy as np


class Scaling(NamedTuple):
    """By (node, …). A series with no readings takes the median of the means, and a constant one that of the `std`s."""

    mean: np.ndarray
    std: np.ndarray
    never_negative: np.ndarray
    constant: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """From (time, nodes, …) values."""
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        mean = np.where(low == high, low, _mean(values))
        std = np.where(low < high, np.sqrt(_mean((values - mean) ** 2)), np.nan)
        least: np.ndarray = np.where(np.isnan(low), np.fmin.reduce(low), low)
        return cls(_imputed(mean, 0), _imputed(std, 1), least >= 0, low == high)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.std).astype(np.float32)


def column_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(…, levels), over the first axis and past NaN. `np.nanquantile` would loop over the columns in Python."""
    ordered = np.sort(np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)]), 0)
    places = np.multiply.outer(levels, np.maximum(np.isfinite(values).sum(0) - 1, 0))
    low, high = (np.take_along_axis(ordered, side(places).astype(int), 0) for side in (np.floor, np.ceil))
    return np.moveaxis(low + places % 1 * (high - low), 0, -1)


def _mean(values: np.ndarray) -> np.ndarray:
    counts = np.isfinite(values).sum(0)
    return np.nansum(values, 0) / np.where(counts, counts, np.nan)


def _imputed(values: np.ndarray, last_resort: float) -> np.ndarray:
    median = column_quantiles(values, np.array([0.5]))[..., 0]
    return np.where(np.isnan(values), np.nan_to_num(median, nan=last_resort), values)
