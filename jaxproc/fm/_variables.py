"""The ways in which one column of a frame becomes features."""

import datetime
from dataclasses import dataclass
from itertools import pairwise
from numbers import Number
from typing import Any

import numpy as np

from jaxproc._core.frames import column, is_categorical, numbers
from jaxproc._core.labels import as_text, encode, find_among, is_missing

_MOST_BINS = 20
_MOST_LEVELS = 32
_MISSING, _OTHER = "(missing)", "(other)"
_DAY = 86_400


@dataclass(frozen=True)
class Variable:
    """A column, read in one way: as labels, as numbers, or as a part of its dates."""

    column: str
    reading: str

    @property
    def name(self) -> str:
        return f"{self.column}.{self.reading}" if self.reading in ("month", "weekday", "hour") else str(self.column)

    def read(self, frame: Any) -> np.ndarray:
        if self.reading in ("labels", "numbers"):
            return (column if self.reading == "labels" else numbers)(frame, self.column)
        values = column(frame, self.column)
        if self.reading == "durations":
            return values.astype("timedelta64[us]") / np.timedelta64(1, "s")
        if values.dtype.kind in "iub" or (values.dtype.kind == "f" and not np.isnan(values).all()):
            raise ValueError(f"the column {self.column!r} held dates in training, and now holds numbers")
        dates = np.full(len(values), "NaT", "datetime64[us]")
        dates[~is_missing(values)] = values[~is_missing(values)]
        seconds = (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        months = (dates.astype("datetime64[M]") - np.datetime64(0, "M")) / np.timedelta64(1, "M")
        parts = {"month": months % 12 + 1, "weekday": (seconds // _DAY + 3) % 7, "hour": seconds % _DAY // 3600}
        return parts.get(self.reading, seconds)


@dataclass(frozen=True)
class Categories:
    """A feature for each value, one for missing ones, and one for any other."""

    variable: Variable
    levels: list[Any]

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, Any]:
        found, known = find_among(values, self.levels[:-2]), len(self.levels) - 2
        found[found < 0] = np.where(is_missing(values[found < 0]), known, known + 1)
        return found, 1


@dataclass(frozen=True)
class Bins:
    """A feature for each stretch between edges, and one for missing values."""

    variable: Variable
    levels: list[Any]
    edges: np.ndarray

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, Any]:
        return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values)), 1


@dataclass(frozen=True)
class Scaled:
    """One feature: the value, standardised. A missing one is 0."""

    variable: Variable
    centre: float
    scale: float
    levels = (None,)

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, Any]:
        return np.zeros(len(values), int), np.nan_to_num((values - self.centre) / self.scale)


Encoding = Categories | Bins | Scaled


def encodings_of(frame: Any, name: str, forced_categorical: bool, weights: np.ndarray) -> list[Encoding]:
    values = column(frame, name)
    present = ~is_missing(values) & (weights > 0)
    kinds = set(map(type, values[present])) if values.dtype.kind == "O" else {values.dtype.type}

    def holds(*classes: type) -> bool:
        declared = forced_categorical or is_categorical(frame, name)
        return not declared and all(issubclass(kind, classes) for kind in kinds) and present.any()

    if holds(np.datetime64, datetime.date):
        parts = [_categories(Variable(name, part), frame, weights) for part in ("month", "weekday", "hour")]
        return [part for part in parts if len(part.levels) > 3] + _of_numbers(Variable(name, "dates"), frame, weights)
    if holds(np.timedelta64, datetime.timedelta):
        return _of_numbers(Variable(name, "durations"), frame, weights)
    if holds(Number, np.bool_):
        return _of_numbers(Variable(name, "numbers"), frame, weights)
    return [_categories(Variable(name, "labels"), frame, weights)]


def _categories(variable: Variable, frame: Any, weights: np.ndarray) -> Categories:
    values = variable.read(frame)
    present = ~is_missing(values) & (weights > 0)
    codes, names = encode(values[present])
    if len(names) > max(len(codes) / 2, _MOST_LEVELS):  # mostly ids that will not come again
        names = names[np.bincount(codes) > 1]
    return Categories(variable, [*names.tolist(), _MISSING, _OTHER])


def _of_numbers(variable: Variable, frame: Any, weights: np.ndarray) -> list[Encoding]:
    every = variable.read(frame)
    present = ~np.isnan(every) & (weights > 0)
    values, own_weights = every[present], weights[present]
    distinct = np.unique(values)
    if np.isin(distinct, [0, 1]).all() and not np.isnan(every).any():
        return [Scaled(variable, 0, 1)]
    centre = float(np.average(values, weights=own_weights))
    spread = float(np.average((values - centre) ** 2, weights=own_weights) ** 0.5)
    scaled: list[Encoding] = [Scaled(variable, centre, spread)] if len(distinct) > 2 else []
    size, plain = own_weights.sum(), variable.reading == "numbers"
    if plain and len(distinct) <= max(2, min(_MOST_LEVELS, size / 2)):
        return [Bins(variable, [*distinct.tolist(), _MISSING], (distinct[1:] + distinct[:-1]) / 2), *scaled]

    shares = np.linspace(0, 1, int(np.clip(size**0.5 / 2, 2, _MOST_BINS)), endpoint=False)[1:]
    edges = np.unique(np.quantile(values, shares, weights=own_weights, method="inverted_cdf"))
    edges = edges if edges[-1] < distinct[-1] else np.unique(np.r_[edges[:-1], distinct[-2:-1]])
    limits = ["-inf", *(_shown(edge, variable) for edge in edges), "inf"]
    bins = Bins(variable, [*(f"({low}, {high}]" for low, high in pairwise(limits)), _MISSING], edges)
    # Whole numbers that repeat may be ids. If they are not, MCMC shrinks their field away.
    maybe_ids = plain and (distinct % 1 == 0).all() and len(distinct) <= size / 2
    return [*([_categories(variable, frame, weights)] if maybe_ids else []), bins, *scaled]


def _shown(value: float, variable: Variable) -> str:
    return str(np.datetime64(int(value), "s")) if variable.reading == "dates" else as_text(float(f"{value:.8g}"))
