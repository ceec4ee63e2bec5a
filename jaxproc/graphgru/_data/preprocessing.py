"""From a series in its own units to what the network reads, by what the training rows alone say."""

from typing import NamedTuple

import numpy as np

from jaxproc.graphgru._data.dataset import Dataset, by_station
from jaxproc.graphgru._data.scaling import Scaling
from jaxproc.graphgru._data.seasons import Cycle, calendar, choose_cycles, detrended, seasonal_means

type Arrays = dict[str, np.ndarray]

# Errors count in the series' own units, but no station counts for more than this many times the median one.
_MOST_WEIGHT = 3.0

# A cycle whose left-out means correlate less than this with the readings is dropped: it could only help to overfit.
_LEAST_CORRELATION = 0.02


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
    return table, left_out, float(np.max(xy / np.maximum(np.sqrt(xx * yy), 1e-30)))
