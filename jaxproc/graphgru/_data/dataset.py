"""A series with its covariates: how it is split by time, and how later readings are matched and joined to it."""

import warnings
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxproc._core.inputs.holdout import held_out_steps
from jaxproc._core.inputs.labels import as_text, find_among
from jaxproc._core.types import Label
from jaxproc.graphgru._data.series import Series, SeriesLike, as_series, require_room
from jaxproc.graphgru._data.timeline import show

type Data = SeriesLike | None
"""None stands for the fitted ones."""


class Dataset(NamedTuple):
    series: Series
    covariates: Series | None

    def split(self, window: int, horizon: int, fraction: float) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of training rows, and the origins of the training and of the validation windows."""
        n_rows = len(self.series.values)
        n_training = n_rows - held_out_steps(n_rows, fraction, horizon, round_up=True)
        if n_training < window + horizon:
            raise ValueError(
                f"the series has {n_rows} steps, but training needs a window of {window} and a horizon of {horizon} "
                f"before the {n_rows - n_training} for validation; shorten them, or use more readings"
            )
        origins = {}
        for name, first, end in ("training", window, n_training), ("validation", n_training, n_rows):
            origins[name] = self.origins(first, end, horizon)
            if not len(origins[name]):
                raise ValueError(f"there are no readings in the {name} rows, {self._period(first, end)}")
        return n_training, origins["training"], origins["validation"]

    def origins(self, first: int, end: int, horizon: int) -> np.ndarray:
        """Of the windows whose targets are all in these rows of the series, and include a reading."""
        seen = np.r_[0, np.isfinite(self.series.values).any((1, 2)).cumsum()]
        origins = np.arange(first, end - horizon + 1)
        return origins[seen[origins + horizon] > seen[origins]]

    def conformed(self, series: Data, covariates: Data, horizon: int) -> Dataset:
        """Other readings, with this dataset's stations, variables and timeline. Dated covariates add to its own."""
        fitted, known = self
        other = fitted if series is None else _matched(_read_beside(series, fitted), fitted)
        if known is None or covariates is None:
            if covariates is not None:
                raise ValueError("the model was fitted without covariates")
            if known is not None and not (series is None or other.dated):
                raise ValueError("the model was fitted with covariates; pass those that go with these readings")
            return Dataset(other, known)
        given = _matched(_read_beside(covariates, known, other), known)
        from_the_start = np.allclose(other.values[0], fitted.values[0], equal_nan=True)
        if not (other.dated or from_the_start) and given.first == other.first and given.end > other.end + horizon:
            raise ValueError(
                f"undated covariates start at the readings' first row, so {len(other.values)} rows need at most "
                f"{len(other.values) + horizon}; these have {len(given.values)}"
            )
        return Dataset(other, _merged(given, known) if given.dated else given)

    def extended(self, series: Data, covariates: Data, horizon: int) -> Dataset:
        """For a warm start: dated readings join these, and others replace them."""
        other, known = self.conformed(series, covariates, horizon)
        dataset = Dataset(_merged(other, self.series) if other.dated else other, known)
        dataset.require_covariates(dataset.series.first, dataset.series.end)
        return dataset

    def and_later(self, series: Data, covariates: Data, window: int, horizon: int) -> tuple[Dataset, np.ndarray | None]:
        """This dataset and then the later rows of a series, and the origins whose targets are all later, if any."""
        (other, known), fitted = self.conformed(series, covariates, horizon), self.series
        first = len(fitted.values)
        if not other.dated:
            start = _overlap(fitted.values, other.values, window)
            moved = (fitted.end if start is None else fitted.first + start) - other.first
            other = replace(other, first=other.first + moved)
            known = None if known is None else replace(known, first=known.first + moved)
            first += window * (start is None)
        if series is None or (other.first, other.end) == (fitted.first, fitted.end):
            return self, None
        if other.end <= fitted.end:
            raise ValueError("the series has no rows after the fitted ones, so it has nothing to score")
        values = np.concatenate([fitted.values, other.between(fitted.end, other.end)])
        dataset = Dataset(replace(fitted, values=values), known)
        dataset.require_covariates(fitted.end, other.end)
        first = max(first, other.first - fitted.first + window * (other.first > fitted.end))
        origins = dataset.origins(first, len(values), horizon)
        if not len(origins):
            raise ValueError(f"the series has too few readings after the fitted rows to score a horizon of {horizon}")
        return dataset, origins

    def require_covariates(self, first: int, end: int) -> None:
        """In the timeline's rows from `first` up to `end`."""
        if (known := self.covariates) is None:
            return
        if known.first > first or known.end < end or np.isnan(known.between(end - 1, end)).all():
            period = self._period(first - self.series.first, end - self.series.first)
            raise ValueError(f"the covariates must cover the steps from {period}")

    def _period(self, first: int, end: int) -> str:
        return " to ".join(map(show, self.series.timeline.clock(self.series.first + np.array([first, end - 1]))))


def as_covariates(covariates: SeriesLike, series: Series, horizon: int = 0) -> Series:
    """Read and check covariates as `Forecaster.fit` does.

    Args:
        covariates: Values known in advance: a column for each, which all stations share, or a long table or a (time,
            nodes, covariates) array.
        series: From `as_series`. They must cover its steps.
        horizon: They must also cover so many steps after it.

    Returns:
        The covariates on the series' timeline, and in the order of its stations.
    """
    known = _read_beside(covariates, series, series)
    if by_station(known):
        shared_names = set(map(as_text, known.stations or [])) & set(map(as_text, series.stations or []))
        if known.layout.station is not None and not shared_names:
            raise ValueError(f"the covariate {known.layout.station!r} is text that names no station; use numbers")
        known = _matched(known, series, variables_too=False)
    Dataset(series, known).require_covariates(series.first, series.end + horizon)
    if np.isnan(known.between(series.first, series.end)).mean() > 0.5:
        warnings.warn("most of the covariates' values are missing, and count as the mean", stacklevel=3)
    return known


def by_station(covariates: Series) -> bool:
    """Whether each station has its own. Otherwise each column is one that all share."""
    return covariates.variables is not None or (covariates.stations is None and not covariates.layout.flat)


def _read_beside(data: SeriesLike, fitted: Series, rows_of: Series | None = None) -> Series:
    """On the fitted timeline, by its column names where they recur. Undated rows line up with those of `rows_of`."""
    other = as_series(data, like=fitted)
    if other.dated != fitted.dated:
        raise ValueError(f"these rows have {'a' if other.dated else 'no'} time column, unlike the series; use one form")
    numbered = other.dated or other.stations is not None
    return other if numbered or rows_of is None else replace(other, first=rows_of.first)


def _overlap(fitted: np.ndarray, given: np.ndarray, least: int) -> int | None:
    """The fitted row, perhaps before the first, that undated rows start on, if they share `least` rows or more."""
    projection = np.random.default_rng(0).uniform(1, 2, fitted[0].size)
    fitted, given = (np.abs(np.nan_to_num(values)).reshape(len(values), -1) @ projection for values in (fitted, given))
    same = partial(np.isclose, rtol=1e-6, atol=0)  # to float32's precision
    starts = np.union1d(np.flatnonzero(same(fitted, given[0])), -np.flatnonzero(same(given, fitted[0])))
    lengths = np.minimum(len(fitted) - np.maximum(starts, 0), len(given) + np.minimum(starts, 0))
    for length, start in sorted(zip(lengths, starts, strict=True), reverse=True):
        if length >= least and same(fitted[max(start, 0) :][:length], given[max(-start, 0) :][:length]).all():
            return int(start)
    return None


def _merged(later: Series, earlier: Series) -> Series:
    """The later series, with the earlier one's readings wherever it has none."""
    first, end = min(later.first, earlier.first), max(later.end, earlier.end)
    require_room(end - first, later.values.shape[1:])
    values = later.between(first, end)
    return replace(later, values=np.where(np.isnan(values), earlier.between(first, end), values), first=first)


def _matched(series: Series, fitted: Series, variables_too: bool = True) -> Series:
    """With its stations and variables in the fitted order: by name, where both have names."""
    if series.stations is not None and fitted.stations is not None:
        values = _in_order(series.values, 1, series.stations, fitted.stations, series.layout.station is not None)
        series = replace(series, values=values, stations=list(fitted.stations))
    if variables_too and series.variables is not None and fitted.variables is not None:
        values = _in_order(series.values, 2, series.variables, fitted.variables, False)
        series = replace(series, values=values, variables=list(fitted.variables))
    shape = fitted.values.shape[1], (fitted if variables_too else series).values.shape[2]
    if series.values.shape[1:] != shape:
        raise ValueError(f"expected {shape} (stations, variables) at each time, but got {series.values.shape[1:]}")
    return series


def _in_order(values: np.ndarray, axis: int, given: list[Label], wanted: list[Label], may_lack: bool) -> np.ndarray:
    if given == wanted:
        return values
    what, places = "station" if axis == 1 else "variable", find_among(np.array(list(map(as_text, given))), wanted)
    if (places < 0).any():
        raise ValueError(f"the model was not fitted to the {what} {given[places.argmin()]!r}")
    sources = np.full(len(wanted), -1)
    sources[places] = np.arange(len(places))
    if (sources < 0).any() and not may_lack:
        raise ValueError(f"the {what} {wanted[sources.argmin()]!r} is absent; if it has no readings, add it empty")
    return np.where(np.expand_dims(sources < 0, tuple({0, 1, 2} - {axis})), np.nan, values.take(sources, axis))
