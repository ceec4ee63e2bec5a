"""Whatever `HawkesProcess` takes as events, frames included, as an `EventLog`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import numpy.typing as npt
from scipy.sparse import csr_array

from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.frames import column, column_names, is_frame, numbers
from jaxproc._core.inputs.labels import encode, is_missing
from jaxproc._core.types import Frame, Matrix
from jaxproc.hawkes._data.arrays import Bound, read_events, with_coords, with_magnitudes
from jaxproc.hawkes._data.encoder import MarkEncoder
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.geography import Geography
from jaxproc.hawkes._data.processes import log_of
from jaxproc.hawkes._model.events import Events, Times

_AXES = frozendict(
    longitude={"lon", "lng", "long", "longitude", "longitud", "longitudine"},
    latitude={"lat", "latitude", "latitud", "latitudine"},
)

type EventsLike = Events | Sequence[Events] | Frame | Times
type Region = Frame | npt.ArrayLike | Geography | None


@dataclass(frozen=True)
class Columns:
    """Which columns of a frame hold what, so that later frames are read as the first one was."""

    time: str
    type: str | None
    size: str | None
    sequence: str | None
    encoder: MarkEncoder | None
    coords: tuple[str, ...] = ()
    """With longitude first, if they are degrees."""
    magnitude: str | None = None

    def read(self, frame: Frame, start: Bound, end: Bound, time_unit: str | None, region: Region = None) -> EventLog:
        types = names = None
        if self.type is not None:  # in a frame, numbers are names too: districts 1 to 6 are six types
            values = column(frame, self.type)
            require(~is_missing(values), values, self.type, "is missing")
            types, names = encode(values)
        times = column(frame, self.time)
        marks = None if self.encoder is None else _compact(self.encoder.transform(frame))
        sizes = None if self.size is None else numbers(frame, self.size)
        sequences = None if self.sequence is None else column(frame, self.sequence)
        log = read_events(times, types, marks, sizes, start, end, sequences=sequences, time_unit=time_unit)
        if self.coords or region is not None:
            region = region if region is None or isinstance(region, Geography) else self.coords_in(region)
            log = with_coords(
                log, self.coords_in(frame) if self.coords else None, are_degrees(self.coords), region, True
            )
        magnitudes = None if self.magnitude is None else numbers(frame, self.magnitude)
        return with_magnitudes(log, magnitudes).with_labels(type_names=names)

    def coords_in(self, table: Frame | npt.ArrayLike) -> np.ndarray:
        """A frame's columns of these names or, for degrees, of any that say the same. An array is taken as it is."""
        if not (self.coords and is_frame(table)):
            return np.asarray(table, float)
        frame, names = cast(Frame, table), self.coords
        if are_degrees(names) and not set(names) <= set(column_names(frame)):
            found = tuple(name for axis in _AXES for name in column_names(frame) if _axis_of(name) == axis)
            names = found if are_degrees(found) else names
        return np.column_stack([numbers(frame, name) for name in names])


def ordered_coords(names: Sequence[str] | None) -> tuple[str, ...]:
    """Two names, with a longitude first; or none."""
    if names is None or not len(names):
        return ()
    if isinstance(names, str) or len(set(names)) != 2 or len(names) != 2:
        raise ValueError(f"coords must name two columns, not {names!r}")
    return tuple(names)[:: -1 if are_degrees(tuple(names)[::-1]) else 1]


def are_degrees(names: Sequence[str]) -> bool:
    return tuple(map(_axis_of, names)) == tuple(_AXES)


def _axis_of(name: object) -> str | None:
    """By the words in a name such as "Lat", "pickup_longitude" or "decimalLatitude"."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))}
    return next((axis for axis, spellings in _AXES.items() if words & spellings), None)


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
