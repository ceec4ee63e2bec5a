"""Whatever `HawkesProcess` takes as events, frames included, as an `EventLog`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.inputs.checks import require, require_memory
from jaxproc._core.inputs.frames import column, is_frame, numbers, zone_of
from jaxproc._core.inputs.labels import encode, is_missing
from jaxproc._core.inputs.zones import zone_of_times
from jaxproc._core.types import Frame, Matrix
from jaxproc.hawkes._data.arrays import NO_PLACES_FOR_REGION, Bound, read_events, with_coords, with_magnitudes
from jaxproc.hawkes._data.coordinates import Coords, are_degrees
from jaxproc.hawkes._data.encoder import MarkEncoder
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.geography import Geography
from jaxproc.hawkes._data.processes import log_of
from jaxproc.hawkes._data.rounding import calendar_step, grid_step, with_last_step
from jaxproc.hawkes._model.events import Events, Rounding, Times

type EventsLike = Events | Sequence[Events] | Frame | Times
type Region = Coords | Geography | None


@dataclass(frozen=True)
class Columns:
    """Which columns of a frame hold what, so that later frames are read as the first one was."""

    time: str
    type: str | None
    size: str | None
    sequence: str | None
    encoder: MarkEncoder | None
    coords: tuple[str, ...] = ()
    magnitude: str | None = None
    count: str | None = None

    def read(self, frame: Frame, start: Bound, end: Bound, time_unit: str | None, region: Region = None) -> EventLog:
        types = names = None
        if self.type is not None:  # in a frame, numbers are names too: districts 1 to 6 are six types
            values = column(frame, self.type)
            require(~is_missing(values), values, self.type, "is missing")
            types, names = encode(values)
        times, zone = column(frame, self.time), zone_of_times(frame[self.time]) or zone_of(frame, self.time)  # type: ignore[index]
        marks = None if self.encoder is None else _compact(self.encoder.transform(frame))
        sizes = None if self.size is None else numbers(frame, self.size)
        sequences = None if self.sequence is None else column(frame, self.sequence)
        log = read_events(times, types, marks, sizes, start, end, sequences=sequences, time_unit=time_unit, zone=zone)
        if self.coords:
            log = with_coords(
                log, {name: numbers(frame, name) for name in self.coords}, self.coords, are_degrees(self.coords), region
            )
        elif region is not None:
            raise ValueError(NO_PLACES_FOR_REGION)
        magnitudes = None if self.magnitude is None else numbers(frame, self.magnitude)
        log = with_magnitudes(log, magnitudes).with_labels(type_names=names)
        return log if self.count is None else _one_row_each(log, numbers(frame, self.count), self.count)


def _one_row_each(log: EventLog, counts: np.ndarray, name: str) -> EventLog:
    """Counted events are numbered on from one row to the next. A row of none still shows the step and the window."""
    require((counts >= 0) & (counts == np.round(counts)), counts, name, "is not a whole number from 0")
    require_memory(200 * counts.sum(), f"listing {counts.sum():,.0f} counted events", "Use a shorter window.")
    if (step := calendar_step(log) or grid_step(log.gaps)) is not None:
        log = with_last_step(log, step).with_labels(rounding=Rounding(step))
    counts = counts.astype(np.int64)
    repeats = counts[log.rows]
    within = np.arange(repeats.sum()) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    log = log.select(np.repeat(np.arange(len(log)), repeats))
    return replace(log, rows=((np.cumsum(counts) - counts)[log.rows] + within).astype(np.int32))


def is_prepared(events: EventsLike) -> bool:
    return isinstance(events[0] if isinstance(events, list | tuple) and events else events, Events)


def shards_of(events: EventsLike) -> Shards:
    return events.shards if isinstance(events, Events) else ONE_DEVICE


def as_log(
    data: Any,
    columns: Columns | None,
    start: Bound,
    end: Bound,
    unit: str | None,
    shards: Shards,
    region: Region = None,
) -> EventLog:
    if region is not None and not isinstance(region, Geography) and not is_frame(data):
        raise ValueError("region= is for a frame; for arrays, give it to as_events")
    if is_prepared(data):
        if any(option is not None for option in (start, end, unit)):
            raise ValueError("Events have their own window and time unit; give those to as_events")
        return log_of(data, shards) if isinstance(data, Events) else EventLog.join([*map(log_of, data)])
    if not is_frame(data):
        return read_events(data, start=start, end=end, time_unit=unit)
    if columns is None:
        raise ValueError("this model was not fitted to a frame, so it has no columns to read one by")
    return columns.read(data, start, end, unit, region)


def _compact(marks: csr_array) -> Matrix:
    """Marks that are mostly filled in run faster as a dense array."""
    return marks.toarray() if 4 * marks.nnz > np.prod(marks.shape) else marks
