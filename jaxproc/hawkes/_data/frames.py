"""Whatever `HawkesProcess` takes as events, frames included, as an `EventLog`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.frames import column, is_frame, numbers
from jaxproc._core.inputs.labels import encode, is_missing
from jaxproc._core.types import Frame, Matrix
from jaxproc.hawkes._data.arrays import Bound, read_events
from jaxproc.hawkes._data.encoder import MarkEncoder
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.processes import log_of
from jaxproc.hawkes._model.events import Events, Times

type EventsLike = Events | Sequence[Events] | Frame | Times


@dataclass(frozen=True)
class Columns:
    """Which columns of a frame hold what, so that later frames are read as the first one was."""

    time: str
    type: str | None
    size: str | None
    sequence: str | None
    encoder: MarkEncoder | None

    def read(self, frame: Frame, start: Bound, end: Bound, time_unit: str | None) -> EventLog:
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
        return log.with_labels(type_names=names)


def is_prepared(events: EventsLike) -> bool:
    return isinstance(events[0] if isinstance(events, list | tuple) and events else events, Events)


def shards_of(events: EventsLike) -> Shards:
    return events.shards if isinstance(events, Events) else ONE_DEVICE


def as_log(data: Any, columns: Columns | None, start: Bound, end: Bound, unit: str | None, shards: Shards) -> EventLog:
    if is_prepared(data):
        if any(option is not None for option in (start, end, unit)):
            raise ValueError("Events have their own window and time unit; give those to as_events")
        return log_of(data, shards) if isinstance(data, Events) else EventLog.join([*map(log_of, data)])
    if not is_frame(data):
        return read_events(data, start=start, end=end, time_unit=unit)
    if columns is None:
        raise ValueError("this model was not fitted to a frame, so it has no columns to read one by")
    return columns.read(data, start, end, unit)


def _compact(marks: csr_array) -> Matrix:
    """Marks that are mostly filled in run faster as a dense array."""
    return marks.toarray() if 4 * marks.nnz > np.prod(marks.shape) else marks
