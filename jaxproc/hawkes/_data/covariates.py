"""What the caller knows of the baseline: a table of covariates, and the intervals that were observed."""

from typing import Any

import narwhals as nw
import numpy as np

from jaxproc._core.distribution.processes import Processes
from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.frames import column, column_names, is_frame, numbers
from jaxproc._core.inputs.time_column import choose_time_column
from jaxproc._core.inputs.zones import in_utc, on_the_clock, zone_of_times
from jaxproc._core.types import Frame
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.times import as_times, elapsed, later
from jaxproc.hawkes._data.timetable import Covariates
from jaxproc.hawkes._model.events import Labels, Times

type Intervals = Frame | Times
"""Pairs of from and to: as rows, or as a frame of two columns."""


def read_covariates(table: Frame, time: str | None, labels: Labels, like: Covariates | None = None) -> Covariates:
    """A row holds until the next, and the last for one usual step. A missing value is the one before it."""
    if hasattr(table, "to_frame"):
        table = table.to_frame()
    if not is_frame(table):
        raise ValueError("covariates must be a frame, or a dict of columns, with the times in one of them")
    names = column_names(table)
    dated = (name for name in names if column(table, name).dtype.kind == "M")
    key = time if time in names else choose_time_column(names, dated, lambda _: True)
    index = getattr(table, "index", None)
    if key is None and (index is None or (index.name is None and index.dtype.kind not in "Mf")):
        raise ValueError(f"the covariates have no column of times; name one {time or 'time'!r}")
    times = _like_events(index if key is None else table[key], labels)  # type: ignore[index]
    names = [name for name in names if name != key] if like is None else list(like.names)
    if not names or len(times) < 2:
        raise ValueError("the covariates need two rows or more, and a column beside their times")

    order = np.argsort(times, kind="stable")
    times, values = times[order], np.stack([numbers(table, name) for name in names], 1)[order]
    for time_given in times[1:][times[1:] == times[:-1]][:1]:
        raise ValueError(f"the covariates have two rows for {time_given}")
    known = ~np.isnan(values)
    values = np.take_along_axis(values, np.maximum.accumulate(known * np.arange(len(times))[:, None]), 0)
    values = np.where(np.isnan(values), values[known.argmax(0), np.arange(len(names))], values)
    centres, scales = (values.mean(0), values.std(0)) if like is None else (like.centres, like.scales)
    for name, varies in zip(names, np.isfinite(values[0]) & (scales > 1e-12 * abs(centres)), strict=True):
        require(varies, name, "the covariate", "is empty or constant")
    steps = elapsed(times[1:], times[:-1], labels.time_unit)
    usual = steps[steps < 1.1 * np.median(steps)].max(keepdims=True)  # months differ
    edges = np.r_[times, later(times[-1], usual, labels.time_unit)]
    covariates = Covariates(edges, (values - centres) / scales, tuple(names), centres, scales)
    return covariates if like is None else _laid_over(like, covariates)


def _laid_over(old: Covariates, new: Covariates) -> Covariates:
    """The new rows take the place of the old where both have some. Where neither has, the values are NaN."""
    edges = np.union1d(old.edges[(old.edges < new.edges[0]) | (old.edges > new.edges[-1])], new.edges)
    values = np.full((len(edges) - 1, len(new.names)), np.nan)
    for table in old, new:
        covered = (edges[:-1] >= table.edges[0]) & (edges[:-1] < table.edges[-1])
        values[covered] = table.values[np.searchsorted(table.edges, edges[:-1][covered], "right") - 1]
    return new._replace(edges=edges, values=values)


def read_unobserved(
    observed: Intervals, log: EventLog, processes: Processes, fitted: Labels | None = None
) -> np.ndarray:
    """(stretches, 2): between the intervals, and between them and the windows' ends.

    Like a window, an interval that ends on a rounded time runs to the end of that step. What was `fitted` stays as it
    was, if the intervals come after it.
    """
    labels = log.labels
    if is_frame(observed):
        sides: list[Any] = [observed[name] for name in column_names(observed)]  # type: ignore[arg-type, index]
    else:
        rows: Any = observed
        sides = list(zip(*rows, strict=True)) if np.ndim(rows) == 2 else []
    if len(sides) != 2 or not len(sides[0]):
        raise ValueError("observed must have two columns, from and to, and a row for each interval")
    starts, ends = (_like_events(side, labels) for side in sides)
    for row in np.flatnonzero(starts >= ends)[:1]:
        raise ValueError(f"the observed interval from {starts[row]} to {ends[row]} has no length")
    if labels.rounding:
        step, recorded = labels.rounding.step, np.sort(elapsed(log.recorded_times, labels.starts[0], labels.time_unit))
        bounds = elapsed(ends, labels.starts[0], labels.time_unit) + step * np.array([[-1e-3], [1e-3]])
        ends = later(
            ends, step * processes.max(np.ptp(np.searchsorted(recorded, bounds), axis=0) > 0), labels.time_unit
        )
    order = np.argsort(starts)
    first, last, earlier = labels.starts.min(), _last(labels), np.zeros((0, 2), starts.dtype)
    if fitted is not None and first <= _last(fitted) <= starts.min():
        first, kept = _last(fitted), fitted.timetable and fitted.timetable.unobserved
        earlier = earlier if kept is None else np.minimum(kept, first)
    gaps = np.r_[earlier, np.c_[np.r_[first, np.maximum.accumulate(ends[order])], np.r_[starts[order], last]]]
    return gaps[gaps[:, 0] < gaps[:, 1]]


def _last(labels: Labels) -> np.generic:
    return later(labels.starts, labels.lengths, labels.time_unit).max()


def _like_events(values: Any, labels: Labels) -> np.ndarray:
    """Dates with no zone are on the events' clock, and events with no zone are on that of the dates."""
    zone = zone_of_times(values)
    times = as_times(
        values.to_list() if zone and nw.dependencies.is_into_series(values) else values, like=labels.starts
    )
    require(np.isfinite(times), times, "the table's time", "is missing")
    if times.dtype.kind != "M" or bool(zone) == bool(labels.zone):
        return times
    return on_the_clock(times, zone) if zone else in_utc(times, labels.zone)
