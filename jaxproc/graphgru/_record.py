"""A series with its covariates: how it is split by time, and how later readings are matched and joined to it."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxproc._core.inputs.labels import as_text
from jaxproc.graphgru._series import Series, read_series
from jaxproc.graphgru._timeline import show


class Record(NamedTuple):
    series: Series
    covariates: Series | None

    @classmethod
    def read(cls, series: Any, covariates: Any, time: Any, station: Any) -> "Record":
        own = read_series(series, time, station)
        if covariates is None:
            return cls(own, None)
        known = _read_beside(covariates, own, own)
        if known.by_station:
            if known.layout.station is not None and not set(map(as_text, known.stations or [])) & set(
                map(as_text, own.stations or [])
            ):
                raise ValueError(f"the covariate {known.layout.station!r} is text that names no station; use numbers")
            known = known.matched(own.stations, None, (own.values.shape[1], known.values.shape[2]))
        record = cls(own, known)
        record.require_covariates(own.first, own.end)
        if np.isnan(known.between(own.first, own.end)).mean() > 0.5:
            warnings.warn("most of the covariates' values are missing, and count as the mean", stacklevel=3)
        return record

    def split(self, window: int, horizon: int, fraction: float) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of training rows, and the origins of the training and of the validation windows."""
        n_rows = len(self.series.values)
        n_training = n_rows - max(int(np.ceil(fraction * n_rows - 1e-9)), horizon)
        if n_training < window + horizon:
            raise ValueError(
                f"the series has {n_rows} steps, but training needs a window of {window} and a horizon of {horizon} "
                f"before the {n_rows - n_training} for validation; shorten them, or use more readings"
            )
        training, validation = self.origins(window, n_training, horizon), self.origins(n_training, n_rows, horizon)
        for name, origins, first, end in (
            ("training", training, window, n_training),
            ("validation", validation, n_training, n_rows),
        ):
            if not len(origins):
                raise ValueError(f"there are no readings in the {name} rows, {self._period(first, end)}")
        return n_training, training, validation

    def origins(self, first: int, end: int, horizon: int) -> np.ndarray:
        """Of the windows whose targets are all in these rows of the series, and include a reading."""
        seen = np.r_[0, np.isfinite(self.series.values).any((1, 2)).cumsum()]
        origins = np.arange(first, end - horizon + 1)
        return origins[seen[origins + horizon] > seen[origins]]

    def conformed(self, series: Any, covariates: Any, horizon: int) -> "Record":
        """Other readings, with this record's stations, variables and timeline. Dated covariates add to its own."""
        fitted, known = self
        own = fitted if series is None else _like(_read_beside(series, fitted), fitted)
        if known is None or covariates is None:
            if covariates is not None:
                raise ValueError("the model was fitted without covariates")
            if known is not None and not (series is None or own.dated):
                raise ValueError("the model was fitted with covariates; pass those that go with these readings")
            return Record(own, known)
        given = _like(_read_beside(covariates, known, own), known)
        from_the_start = np.allclose(own.values[0], fitted.values[0], equal_nan=True)
        if not (own.dated or from_the_start) and given.first == own.first and given.end > own.end + horizon:
            raise ValueError(
                f"undated covariates start at the readings' first row, so {len(own.values)} rows need at most "
                f"{len(own.values) + horizon}; these have {len(given.values)}"
            )
        return Record(own, given.after(known) if given.dated else given)

    def for_history(self, history: Any, covariates: Any, window: int, horizon: int) -> "Record":
        record = self.conformed(history, covariates, horizon)
        if len(record.series.values) < window:
            raise ValueError(f"the history has {len(record.series.values)} steps, but the window is {window}")
        return record

    def extended(self, series: Any, covariates: Any, horizon: int) -> "Record":
        """For a warm start: dated readings join these, and others replace them."""
        own, known = self.conformed(series, covariates, horizon)
        record = Record(own.after(self.series) if own.dated else own, known)
        record.require_covariates(record.series.first, record.series.end)
        return record

    def with_later(self, series: Any, covariates: Any, window: int, horizon: int) -> tuple["Record", np.ndarray | None]:
        """This record and then the later rows of a series, and the origins whose targets are all later, if any."""
        (own, known), fitted = self.conformed(series, covariates, horizon), self.series
        first = len(fitted.values)
        if not own.dated:
            start = _overlap(fitted.values, own.values, window)
            moved = (fitted.end if start is None else fitted.first + start) - own.first
            own = replace(own, first=own.first + moved)
            known = None if known is None else replace(known, first=known.first + moved)
            first += window * (start is None)
        if series is None or (own.first, own.end) == (fitted.first, fitted.end):
            return self, None
        if own.end <= fitted.end:
            raise ValueError("the series has no rows after the fitted ones, so it has nothing to score")
        values = np.concatenate([fitted.values, own.between(fitted.end, own.end)])
        record = Record(replace(fitted, values=values), known)
        record.require_covariates(fitted.end, own.end)
        origins = record.origins(
            max(first, own.first - fitted.first + window * (own.first > fitted.end)), len(values), horizon
        )
        if not len(origins):
            raise ValueError(f"the series has too few readings after the fitted rows to score a horizon of {horizon}")
        return record, origins

    def require_covariates(self, first: int, end: int) -> None:
        """In the timeline's rows from `first` up to `end`."""
        known = self.covariates
        if known is not None and (
            known.first > first or known.end < end or np.isnan(known.between(end - 1, end)).all()
        ):
            period = self._period(first - self.series.first, end - self.series.first)
            raise ValueError(f"the covariates must cover the steps from {period}")

    def _period(self, first: int, end: int) -> str:
        return " to ".join(map(show, self.series.timeline.clock(self.series.first + np.array([first, end - 1]))))


def _read_beside(data: Any, fitted: Series, rows_of: Series | None = None) -> Series:
    """On the fitted timeline, by its column names where they recur. Undated rows line up with those of `rows_of`."""
    own = read_series(data, like=fitted)
    if own.dated != fitted.dated:
        raise ValueError(f"these rows have {'a' if own.dated else 'no'} time column, unlike the series; use one form")
    return own if own.dated or rows_of is None or own.stations is not None else replace(own, first=rows_of.first)


def _overlap(fitted: np.ndarray, given: np.ndarray, least: int) -> int | None:
    """The fitted row, perhaps before the first, that undated rows start on, if they share `least` rows or more."""
    mixture = np.random.default_rng(0).uniform(1, 2, fitted[0].size)
    ours, theirs = (np.abs(np.nan_to_num(values)).reshape(len(values), -1) @ mixture for values in (fitted, given))
    same = partial(np.isclose, rtol=1e-6, atol=0)  # to float32's precision
    starts = np.union1d(np.flatnonzero(same(ours, theirs[0])), -np.flatnonzero(same(theirs, ours[0])))
    lengths = np.minimum(len(ours) - np.maximum(starts, 0), len(theirs) + np.minimum(starts, 0))
    for length, start in sorted(zip(lengths, starts, strict=True), reverse=True):
        if length >= least and same(ours[max(start, 0) :][:length], theirs[max(-start, 0) :][:length]).all():
            return int(start)
    return None


def _like(own: Series, fitted: Series) -> Series:
    return own.matched(fitted.stations, fitted.variables, fitted.values.shape[1:])
