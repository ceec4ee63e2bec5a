"""The ways in which one column of a frame becomes features."""

import datetime
import re
from dataclasses import dataclass
from itertools import pairwise
from numbers import Number

import numpy as np
from scipy import stats

from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.frames import column, is_categorical, numbers
from jaxproc._core.inputs.labels import as_text, encode, find_among, is_missing
from jaxproc._core.types import Frame, Label

_MOST_BINS = 20
_MOST_LEVELS = 32
_MISSING, _OTHER = "(missing)", "(other)"
_ROWS_PER_ID = 10
_FRACTION = re.compile(r"\s*[-+]?\d*[.,]\d+\s*")
_DAY = 86_400
_CYCLES = "month", "weekday", "hour"

type Entries = tuple[np.ndarray, np.ndarray | int]
"""For each row, which of an encoding's features it has, and with what value."""


@dataclass(frozen=True)
class Variable:
    """A column, read in one way: as labels, as numbers, or as a part of its dates."""

    column: str
    reading: str

    @property
    def name(self) -> str:
        return f"{self.column}.{self.reading}" if self.reading in _CYCLES else str(self.column)

    def read(self, frame: Frame) -> np.ndarray:
        if self.reading == "numbers":
            return numbers(frame, self.column)
        values = column(frame, self.column, local=True)
        if self.reading == "labels":  # in one precision, so that labels match whatever type they come back as
            if values.dtype == np.float32:
                return values.astype(str).astype(np.float64)
            return values.astype("datetime64[us]") if values.dtype.kind == "M" else values
        if self.reading == "durations":
            return values.astype("timedelta64[us]") / np.timedelta64(1, "s")
        present, dates = ~is_missing(values), np.full(len(values), "NaT", "datetime64[us]")
        if not _holds(values[present], np.datetime64, datetime.date):
            raise ValueError(f"the column {self.column!r} held dates in training, but now {values[present][0]!r}")
        dates[present] = values[present]
        seconds = (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        months = (dates.astype("datetime64[M]") - np.datetime64(0, "M")) / np.timedelta64(1, "M")
        cycles = {"month": months % 12 + 1, "weekday": (seconds // _DAY + 3) % 7, "hour": seconds % _DAY // 3600}
        return cycles.get(self.reading, seconds)


@dataclass(frozen=True)
class Categories:
    """A feature for each value, one for missing ones, and one for any other."""

    variable: Variable
    levels: list[Label]

    def encode(self, values: np.ndarray) -> Entries:
        found, known = find_among(values, self.levels[:-2]), len(self.levels) - 2
        missing = is_missing(values[found < 0])
        found[found < 0] = np.where(missing, known, known + 1)
        return found, 1


@dataclass(frozen=True)
class Bins:
    """A feature for each stretch between edges, and one for missing values."""

    variable: Variable
    levels: list[Label]
    edges: np.ndarray

    def encode(self, values: np.ndarray) -> Entries:
        return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values)), 1


@dataclass(frozen=True)
class Standardised:
    """One feature: the value, standardised. A missing one is 0, and one past the training range is at its end."""

    variable: Variable
    centre: float
    scale: float
    limits: tuple[float, float]
    levels = (None,)

    def encode(self, values: np.ndarray) -> Entries:
        return np.zeros(len(values), int), np.nan_to_num((np.clip(values, *self.limits) - self.centre) / self.scale)


type Encoding = Categories | Bins | Standardised


def feature_names(encoding: Encoding) -> list[str]:
    name = encoding.variable.name
    return [name] if isinstance(encoding, Standardised) else [f"{name}={as_text(level)}" for level in encoding.levels]


def encodings_of(frame: Frame, name: str, declared: bool, weights: np.ndarray, y: np.ndarray | None) -> list[Encoding]:
    """`declared` says that the column is only labels."""
    every = column(frame, name)
    present = ~is_missing(every) & (weights > 0)
    values, labels = every[present], Variable(name, "labels")
    if declared or is_categorical(frame, name) or not len(values):
        return [_categories(labels, frame, weights)]
    if _holds(values, np.datetime64, datetime.date):
        cycles = [_categories(Variable(name, cycle), frame, weights) for cycle in _CYCLES]
        varying = [field for field in cycles if len(field.levels) > 3]
        return [*varying, *_of_numbers(Variable(name, "dates"), frame, weights)]
    if _holds(values, np.timedelta64, datetime.timedelta):
        return _of_numbers(Variable(name, "durations"), frame, weights)
    too_long = values.dtype.kind in "iu" and values.max() > 2**53  # for float64, and so a hash or an id
    if _holds(values, Number, np.bool_) and not too_long:
        return _of_numbers(Variable(name, "numbers"), frame, weights, y)
    _refuse_fractions_as_text(every, present, name)
    return [_categories(labels, frame, weights)]


def _holds(values: np.ndarray, *classes: type) -> bool:
    return all(issubclass(kind, classes) for kind in set(map(type, values if values.dtype.kind == "O" else values[:1])))


def _refuse_fractions_as_text(values: np.ndarray, present: np.ndarray, name: str) -> None:
    """One stray word turns a column of measurements into text, in which each value would be a label of its own."""
    some = set(map(str, values[present][:1000]))
    if len(some) > _MOST_LEVELS and sum(map(bool, map(_FRACTION.fullmatch, some))) > len(some) / 2:
        advice = "convert the column to numbers, or name it in categorical"
        digits = [any(map(str.isdigit, str(value))) for value in values]
        require(~present | digits, values, name, f"is text among numbers; {advice}")
        raise ValueError(f"the column {name!r} holds numbers as text; {advice}")


def _categories(variable: Variable, frame: Frame, weights: np.ndarray) -> Categories:
    values = variable.read(frame)
    present = ~is_missing(values) & (weights > 0)
    codes, names = encode(values[present])
    if len(names) > max(len(codes) / 2, _MOST_LEVELS):  # mostly ids that will not come again
        names = names[np.bincount(codes) > 1]
    return Categories(variable, [*names.tolist(), _MISSING, _OTHER])


def _of_numbers(variable: Variable, frame: Frame, weights: np.ndarray, y: np.ndarray | None = None) -> list[Encoding]:
    every = variable.read(frame)
    present = ~np.isnan(every) & (weights > 0)
    values, row_weights = every[present], weights[present]
    distinct = np.unique(values)
    if np.isin(distinct, [0, 1]).all() and not np.isnan(every).any():
        return [Standardised(variable, 0, 1, (0, 1))]
    centre = float(np.average(values, weights=row_weights))
    stdev = float(np.average((values - centre) ** 2, weights=row_weights) ** 0.5)
    extremes = distinct[0], distinct[-1]
    linear: list[Encoding] = [Standardised(variable, centre, stdev, extremes)] if len(distinct) > 2 else []
    size, plain = row_weights.sum(), variable.reading == "numbers"
    if plain and len(distinct) <= max(2, min(_MOST_LEVELS, size / 2)):
        return [Bins(variable, [*distinct.tolist(), _MISSING], (distinct[1:] + distinct[:-1]) / 2), *linear]

    shares = np.linspace(0, 1, int(np.clip(size**0.5 / 2, 2, _MOST_BINS)), endpoint=False)[1:]
    edges = np.unique(np.quantile(values, shares, weights=row_weights, method="inverted_cdf"))
    edges = edges if edges[-1] < distinct[-1] else np.unique(np.r_[edges[:-1], distinct[-2:-1]])
    limits = ["-inf", *(_shown(edge, variable) for edge in edges), "inf"]
    bins = Bins(variable, [*(f"({low}, {high}]" for low, high in pairwise(limits)), _MISSING], edges)
    if not plain or (distinct % 1).any() or len(distinct) > size / 2:
        return [bins, *linear]
    # Whole numbers that repeat may be ids. They surely are if each has many rows, and their order says nothing of y.
    many_rows = size >= _ROWS_PER_ID * len(distinct)
    only_ids = many_rows and y is not None and not _has_trend(values, y[present], row_weights, edges)
    return [_categories(variable, frame, weights), *([] if only_ids else [bins, *linear])]


def _has_trend(values: np.ndarray, y: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> bool:
    """Whether the values' own means of y differ more between bins than within them."""
    distinct, codes = np.unique(values, return_inverse=True)
    means = np.bincount(codes, weights * y) / np.bincount(codes, weights)
    by_bin = np.split(means, np.searchsorted(distinct, edges, "right"))
    return not np.ptp(means) or stats.f_oneway(*by_bin).pvalue < 1e-3


def _shown(value: float, variable: Variable) -> str:
    return str(np.datetime64(int(value), "s")) if variable.reading == "dates" else as_text(float(f"{value:.8g}"))
