"""The local clock, which cycles and opening hours follow through changes to and from summer time."""

from dataclasses import dataclass

import numpy as np

from jaxproc._core.inputs.checks import require_memory
from jaxproc._core.inputs.zones import utc_offsets
from jaxproc.hawkes._data.times import SECONDS, elapsed, later
from jaxproc.hawkes._model.events import Labels

MONDAY = np.datetime64("1970-01-05")
DAYS = frozendict(day=1.0, week=7.0, year=365.2425)


@dataclass(frozen=True)
class WallClock:
    """From `first` to `last`. A position is the time since the first window's start, in the events' unit.

    A reading is the time since a Monday's midnight on the local clock, or for plain numbers since 0.
    """

    origin: np.generic
    time_unit: str | None
    first: float
    last: float
    changes: np.ndarray
    """The positions at which the clock is put forward or back."""
    shifts: np.ndarray
    """A reading less its position: before the first change, and after each."""

    @classmethod
    def of(cls, labels: Labels, first: float, last: float) -> WallClock:
        origin, unit = labels.starts[0], labels.time_unit
        shift = elapsed(labels.starts[:1], MONDAY if origin.dtype.kind == "M" else 0 * labels.starts[:1], unit)
        if labels.zone is None:
            return cls(origin, unit, first, last, np.zeros(0), shift)
        changes, offsets = utc_offsets(labels.zone, *later(origin, np.array([first, last]), unit))
        return cls(origin, unit, first, last, elapsed(changes, origin, unit), shift + offsets / SECONDS[str(unit)])

    @property
    def day(self) -> float:
        return SECONDS["day"] / SECONDS[str(self.time_unit)]

    def positions_of(self, times: np.ndarray) -> np.ndarray:
        return elapsed(times, self.origin, self.time_unit)

    def times_at(self, positions: np.ndarray) -> np.ndarray:
        return later(self.origin, positions, self.time_unit)

    def readings(self, positions: np.ndarray) -> np.ndarray:
        return positions + (self.shifts[np.searchsorted(self.changes, positions)] if len(self.changes) else self.shifts)

    def when_it_reads(self, readings: np.ndarray) -> np.ndarray:
        """Undo `readings`. An hour that comes twice counts once."""
        return readings - self.shifts[np.searchsorted(self.changes + self.shifts[:-1], readings)]

    def slots(self, positions: np.ndarray, period: float, count: int) -> np.ndarray:
        """Which of so many equal parts of a period each position is in."""
        return (np.floor(self.readings(positions) * (count / period)).astype(np.int64) % count).astype(np.int32)

    def slot_edges(self, period: float, count: int) -> np.ndarray:
        return self.each_time(np.arange(count) * (period / count), period)

    def each_time(self, phases: np.ndarray, period: float) -> np.ndarray:
        """The positions at which the clock reaches one of these phases of a period, or is changed."""
        n_edges = (self.last - self.first) / period * len(phases)
        require_memory(100 * n_edges, f"a baseline with {n_edges:,.0f} steps", "Use a longer period or fewer cells.")
        found, ends = [self.changes], np.r_[self.first, self.changes, self.last]
        for start, end, shift in zip(ends, ends[1:], self.shifts, strict=False):
            cycles = np.arange((start + shift) // period, (end + shift) // period + 1)
            positions = ((cycles * period - shift)[:, None] + phases).ravel()
            found.append(positions[(positions > start) & (positions < end)])
        return np.concatenate(found)
