"""From a series in its own units to what the network reads, by what the training rows alone say."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxproc.graphgru._record import Record
from jaxproc.graphgru._scaling import Scaling
from jaxproc.graphgru._seasons import Cycle, calendar, choose_cycles, seasonal_means, without_slow_level

# Errors count in the series' own units, but no station counts for more than this many times the middling one.
_MOST_WEIGHT = 3.0

# A cycle whose turns are less alike than this is left out, since it could only help to learn the dates by heart.
_LEAST_SKILL = 0.02


@dataclass(frozen=True)
class Preparation:
    n_training: int
    scaling: Scaling
    covariate_scaling: Scaling | None
    cycles: list[Cycle]
    seasons: list[np.ndarray]
    """For each cycle, the scaled means by (kind of day, slot, nodes, variables)."""
    offsets: Any = (-np.inf, np.inf)
    """See `as_windows`."""

    @classmethod
    def of(cls, record: Record, n_training: int, earlier: "Preparation | None") -> tuple["Preparation", dict[str, Any]]:
        """Also the record's `arrays` for training. `earlier` lends its scales and cycles."""
        series, covariates = record
        training = series.values[:n_training]
        if earlier is None:
            scaling, cycles = Scaling.of(training), choose_cycles(series.timeline.microseconds, n_training)
            covariate_scaling = None
            if covariates is not None:
                known = covariates.between(series.first, series.first + n_training)
                covariate_scaling = Scaling.of(known.reshape(-1, 1, known.shape[2]) if covariates.by_station else known)
        else:
            scaling, covariate_scaling, cycles = earlier.scaling, earlier.covariate_scaling, earlier.cycles
            scaling = scaling._replace(never_negative=scaling.never_negative & ~(training < 0).any(0))
        clock = series.timeline.clock(series.first + np.arange(n_training))
        scaled, step = scaling.apply(training), series.timeline.microseconds
        means = {cycle: _means(cycle, clock, scaled, step) for cycle in cycles}
        cycles = [cycle for cycle in cycles if earlier is not None or means[cycle][2] > _LEAST_SKILL]
        preparation = cls(n_training, scaling, covariate_scaling, cycles, [means[cycle][0] for cycle in cycles])
        arrays = preparation.arrays(record, series.first, series.end)
        for place, cycle in enumerate(cycles):
            arrays["seasons"][:n_training, ..., place] = means[cycle][1]
        return preparation, arrays

    def arrays(self, record: Record, first: int, end: int) -> dict[str, Any]:
        """The arguments of `as_windows`, for the timeline's rows from `first` up to `end`."""
        (series, covariates), scaling = record, self.scaling
        clock = series.timeline.clock(np.arange(first, end))
        values = scaling.apply(series.between(first, end))
        seasons = np.empty((*values.shape, len(self.cycles)), values.dtype)
        for place, (cycle, table) in enumerate(zip(self.cycles, self.seasons, strict=True)):
            kinds, _, slots = cycle.locate(clock)
            seasons[..., place] = table[kinds, slots]
        shared, local = calendar(self.cycles, clock), None
        if covariates is not None and self.covariate_scaling is not None:
            known = np.arcsinh(np.nan_to_num(self.covariate_scaling.apply(covariates.between(first, end))))
            shared, local = (shared, known) if covariates.by_station else (np.c_[shared, known[..., 0]], None)
        weight = np.clip(scaling.spread / np.median(scaling.spread, 0), 1 / _MOST_WEIGHT, _MOST_WEIGHT)
        floor = np.where(scaling.never_negative, scaling.apply(np.zeros(1)), -np.inf)
        arrays = {"values": values, "seasons": seasons, "shared": shared, "local": local}
        return arrays | {"floor": floor, "constant": scaling.constant, "weight": weight, "offsets": self.offsets}

    def in_own_units(self, outputs: Any) -> np.ndarray:
        """From scaled (…, nodes, variables, outputs). The floor comes back as exactly 0."""
        outputs = np.asarray(outputs)
        mean, spread, zero = (part[..., None] for part in (*self.scaling[:2], self.scaling.apply(np.zeros(1))))
        return np.where(outputs == zero, 0, mean + spread * outputs)


def _means(cycle: Cycle, clock: np.ndarray, scaled: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray, float]:
    """`seasonal_means`, and the best variable's correlation between a reading and the other turns' mean."""
    values = without_slow_level(cycle, scaled, step)
    table, others = seasonal_means(cycle, clock, values)
    values, seen = np.nan_to_num(values), np.isfinite(values) * others
    product, own, other = (
        np.sum(a * b, (0, 1), np.float64) for a, b in [(values, seen), (values, values), (seen, seen)]
    )
    return table, others, float(np.max(product / np.maximum(np.sqrt(own * other), 1e-30)))
