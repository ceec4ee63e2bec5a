"""Which columns of a frame hold what, so that later frames are read as the first one was."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.frames import column, numbers
from jaxproc._core.inputs.labels import encode, is_missing
from jaxproc.hawkes._encoder import MarkEncoder
from jaxproc.hawkes._event_log import EventLog
from jaxproc.hawkes._input import read_events


@dataclass(frozen=True)
class Columns:
    time: str
    type: str | None
    size: str | None
    sequence: str | None
    encoder: MarkEncoder | None

    def read(self, frame: Any, start: Any, end: Any, time_unit: str | None) -> EventLog:
        types = names = None
        if self.type is not None:  # in a frame, numbers are names too: districts 1 to 6 are six types
            values = column(frame, self.type)
            require(~is_missing(values), values, self.type, "is missing")
            types, names = encode(values)
        log = read_events(
            column(frame, self.time),
            types,
            None if self.encoder is None else _compact(self.encoder.transform(frame)),
            None if self.size is None else numbers(frame, self.size),
            start,
            end,
            sequences=None if self.sequence is None else column(frame, self.sequence),
            time_unit=time_unit,
        )
        return log.with_labels(type_names=names)


def _compact(marks: Any) -> Any:
    """Marks that are mostly filled in run faster as a dense array."""
    return marks.toarray() if 4 * marks.nnz > np.prod(marks.shape) else marks
