"""From a series in its own units to what the network reads. Every statistic comes from the training rows alone."""

from typing import NamedTuple, Self

import numpy as np

from jaxproc.graphgru._data.dataset import Dataset, by_station
from jaxproc.graphgru._data.seasons import Cycle, calendar, choose_cycles, detrended, seasonal_means

type Arrays = dict[str, np.ndarray]

# Errors count in the series' own units, but no station counts for more than this many times the median one.
_MOST_WEIGHT = 3.0

# A cycle whose left-out means correlate less than this with the readings is dropped: it could only help to overfit.
_LEAST_CORRELATION = 0.02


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
        mean = np.where(low == high, low, _nanmean(values))
        std = np.where(low < high, np.sqrt(_nanmean((values - mean) ** 2)), np.nan)
        least: np.ndarray = np.where(np.isnan(low), np.fmin.reduce(low), low)
        return cls(_imputed(mean, 0), _imputed(std, 1), least >= 0, low == high)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.std).astype(np.float32)


class Preprocessor(NamedTuple):
    n_training: int
    scaling: Scaling
    covariate_scaling: Scaling | None
    cycles: list[Cycle]
    seasons: list[np.ndarray]
    """For each cycle, the scaled means by (kind of day, slot, nodes, variables)."""
    offsets: np.ndarray = np.array([-np.inf, np.inf])
    """See `as_windows`."""

    def arrays(self, dataset: Dataset, first: int, end: int) -> Arrays:
        """The arguments of `as_windows`, for the timeline's rows from `first` up to `end`."""
        (series, covariates), scaling = dataset, self.scaling
        clock = series.timeline.clock(np.arange(first, end))
        values = scaling.apply(series.between(first, end))
        seasons = np.empty((*values.shape, len(self.cycles)), values.dtype)
        for place, (cycle, table) in enumerate(zip(self.cycles, self.seasons, strict=True)):
            kinds, _, slots = cycle.locate(clock)
            seasons[..., place] = table[kinds, slots]
        arrays = {"values": values, "seasons": seasons, "shared": calendar(self.cycles, clock)}
        if covariates is not None and self.covariate_scaling is not None:
            known = np.arcsinh(np.nan_to_num(self.covariate_scaling.apply(covariates.between(first, end))))
            arrays |= {"local": known} if by_station(covariates) else {"shared": np.c_[arrays["shared"], known[..., 0]]}
        weight = np.clip(scaling.std / np.median(scaling.std, 0), 1 / _MOST_WEIGHT, _MOST_WEIGHT)
        floor = np.where(scaling.never_negative, scaling.apply(np.zeros(1)), -np.inf)
        return arrays | {"floor": floor, "constant": scaling.constant, "weight": weight, "offsets": self.offsets}

    def unscaled(self, outputs: np.ndarray) -> np.ndarray:
        """From scaled (…, nodes, variables, outputs). The floor comes back as exactly 0."""
        mean, std, zero = (array[..., None] for array in (*self.scaling[:2], self.scaling.apply(np.zeros(1))))
        return np.where(outputs == zero, 0, mean + std * outputs)


def fit_preprocessor(dataset: Dataset, n_training: int, earlier: Preprocessor | None) -> tuple[Preprocessor, Arrays]:
    """Also the dataset's `arrays` for training. `earlier` lends its scales and cycles."""
    series, covariates = dataset
    training = series.values[:n_training]
    if earlier is None:
        scaling, cycles = Scaling.of(training), choose_cycles(series.timeline.microseconds, n_training)
        covariate_scaling = None
        if covariates is not None:
            known = covariates.between(series.first, series.first + n_training)
            covariate_scaling = Scaling.of(known.reshape(-1, 1, known.shape[2]) if by_station(covariates) else known)
    else:
        scaling, covariate_scaling, cycles = earlier.scaling, earlier.covariate_scaling, earlier.cycles
        scaling = scaling._replace(never_negative=scaling.never_negative & ~(training < 0).any(0))
    clock = series.timeline.clock(series.first + np.arange(n_training))
    scaled, step = scaling.apply(training), series.timeline.microseconds
    means = {cycle: _means(cycle, clock, scaled, step) for cycle in cycles}
    cycles = [cycle for cycle in cycles if earlier is not None or means[cycle][2] > _LEAST_CORRELATION]
    preprocessor = Preprocessor(n_training, scaling, covariate_scaling, cycles, [means[cycle][0] for cycle in cycles])
    arrays = preprocessor.arrays(dataset, series.first, series.end)
    for place, cycle in enumerate(cycles):
        arrays["seasons"][:n_training, ..., place] = means[cycle][1]
    return preprocessor, arrays


def _means(cycle: Cycle, clock: np.ndarray, scaled: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray, float]:
    """`seasonal_means`, and the best variable's correlation between a reading and its left-out mean."""
    values = detrended(cycle, scaled, step)
    table, left_out = seasonal_means(cycle, clock, values)
    x, y = np.nan_to_num(values), np.isfinite(values) * left_out
    xy, xx, yy = (np.sum(a * b, (0, 1), np.float64) for a, b in [(x, y), (x, x), (y, y)])
    return table, left_out, float((xy / np.sqrt(xx * yy).clip(min=1e-30)).max())


def column_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(…, levels), over the first axis and past NaN. `np.nanquantile` would loop over the columns in Python."""
    ordered = np.sort(np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)]), 0)
    places = np.multiply.outer(levels, (np.isfinite(values).sum(0) - 1).clip(min=0))
    low, high = (np.take_along_axis(ordered, side(places).astype(int), 0) for side in (np.floor, np.ceil))
    return np.moveaxis(low + places % 1 * (high - low), 0, -1)


def _nanmean(values: np.ndarray) -> np.ndarray:
    counts = np.isfinite(values).sum(0)
    return np.nansum(values, 0) / np.where(counts, counts, np.nan)


def _imputed(values: np.ndarray, last_resort: float) -> np.ndarray:
    median = column_quantiles(values, np.array([0.5]))[..., 0]
    return np.where(np.isnan(values), np.nan_to_num(median, nan=last_resort), values)
