"""A schedule laid on windows: each time's cell of the baseline, and the time spent in each cell."""

from dataclasses import dataclass

import numpy as np

from jaxproc.hawkes._data.times import SECONDS, as_times, elapsed
from jaxproc.hawkes._model.events import Periodic, Piecewise, Schedule

# An event on a boundary belongs to the cell that starts there, whatever rounding did to it.
_BOUNDARY_SLACK = 1e-7

type Numbers = np.ndarray | int


@dataclass(frozen=True)
class Calendar:
    """A schedule laid on windows. Times are float64 offsets from the start of the window of `sequence`."""

    edges: np.ndarray
    """Where each cell starts within a period, and where the last one ends."""
    phases: np.ndarray
    """Where on that scale each window starts."""
    repeats: bool

    @classmethod
    def of(cls, schedule: Schedule | None, starts: np.ndarray, time_unit: str | None) -> Calendar:
        if schedule is None:
            return cls(np.array([-np.inf, np.inf]), np.zeros(len(starts)), False)
        if isinstance(schedule, Piecewise):
            breaks = elapsed(np.atleast_1d(as_times(schedule.breaks, like=starts)), starts[0], time_unit)
            if not (np.isfinite(breaks).all() and (np.diff(breaks) > 0).all()):
                raise ValueError(f"the breaks of a schedule must be finite and increase: {schedule.breaks!s}")
            return cls(np.r_[-np.inf, breaks, np.inf], elapsed(starts, starts[0], time_unit), False)
        if schedule in ("day", "week"):
            schedule = Periodic("day", 24) if schedule == "day" else Periodic("week", 7 * 24)
        if not isinstance(schedule, Periodic):
            raise ValueError(f"schedule is {schedule!r}; use 'day', 'week', Periodic(...) or Piecewise(...)")
        period = _period_length(schedule.period, time_unit)
        if not (0 < period < np.inf and schedule.cells >= 1):
            raise ValueError(f"{schedule} needs a positive period and at least one cell")
        zero = np.datetime64("1970-01-05") if starts.dtype.kind == "M" else np.int64(0)
        return cls(np.linspace(0, period, schedule.cells + 1), elapsed(starts, zero, time_unit) % period, True)

    def cells(self, times: np.ndarray, sequence: Numbers, closing: np.ndarray | bool = False) -> np.ndarray:
        """The cell of each time. Where `closing`, a boundary belongs to the cell that ends there."""
        slack = _BOUNDARY_SLACK * self.edges[1] if self.repeats else 1e-13 * np.abs(times)
        _, position = self._locate(times + np.where(closing, -slack, slack), sequence)
        return np.searchsorted(self.edges[1:-1], position, "right").astype(np.int32)

    def exposure(self, lengths: np.ndarray) -> np.ndarray:
        """The time that all windows together spend in each cell."""
        sequences = np.arange(len(lengths))[:, None]
        ends, starts = (self._locate(times[:, None], sequences) for times in (lengths, 0 * lengths))
        lower, upper = self.edges[:-1], self.edges[1:]
        time = np.clip(ends[1], lower, upper) - np.clip(starts[1], lower, upper)
        if not self.repeats:
            return time.sum(0)
        time = (time + (ends[0] - starts[0]) * (upper - lower)).sum(0)
        return np.where(time > _BOUNDARY_SLACK * upper[0], time, 0)

    def integral(self, rates: np.ndarray, types: np.ndarray, times: np.ndarray, sequence: Numbers) -> np.ndarray:
        """∫ rates[type, cell(t)] dt from the window's start to each time."""
        edges = self.edges
        if not self.repeats:  # any finite anchor serves for the first cell
            edges = np.r_[0, edges[1:-1], 0]
        running = np.c_[np.zeros(len(rates)), np.cumsum(rates * np.diff(edges), axis=1)]

        def antiderivative(times: np.ndarray) -> np.ndarray:
            cycles, position = self._locate(times, sequence)
            cell = np.searchsorted(self.edges[1:-1], position, "right")
            within = rates[types, cell] * (position - edges[cell])
            return cycles * running[types, -1] + running[types, cell] + within

        return antiderivative(times) - antiderivative(0 * times)

    def steps(self, start: float, length: float, sequence: int) -> tuple[np.ndarray, np.ndarray]:
        """The intervals of constant baseline in a span: their edges, from `start`, and their cells."""
        _, position = self._locate(np.asarray(start, float), sequence)
        boundaries = self.edges[1:-1]
        if self.repeats:
            period = self.edges[-1]
            boundaries = (period * np.arange((position + length) // period + 1)[:, None] + self.edges[1:]).ravel()
        boundaries = boundaries - position
        edges = np.r_[0, boundaries[(boundaries > 0) & (boundaries < length)], length]
        return edges, self.cells(start + (edges[:-1] + edges[1:]) / 2, sequence)

    def _locate(self, times: np.ndarray, sequence: Numbers) -> tuple[Numbers, np.ndarray]:
        """Whole periods gone by, and the position on the scale of `edges`."""
        position = times + self.phases[sequence]
        return np.divmod(position, self.edges[-1]) if self.repeats else (0, position)


def _period_length(period: float | str, time_unit: str | None) -> float:
    if not isinstance(period, str):
        return period
    if period not in SECONDS:
        raise ValueError(f"the period is {period!r}; use a number, or one of {', '.join(SECONDS)}")
    if time_unit is None:
        raise ValueError(
            f"a period of one {period} needs to know the times' unit: give dates, or set time_unit (--time-unit), "
            "or give the period as a number, as in Periodic(24.0)"
        )
    return SECONDS[period] / SECONDS[time_unit]
