"""A schedule and a timetable laid on windows: the steps of time on each of which the baseline is constant."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxproc.hawkes._data.times import SECONDS, as_times, elapsed
from jaxproc.hawkes._data.timetable import Design, Timetable
from jaxproc.hawkes._data.wall_clock import WallClock
from jaxproc.hawkes._model.events import Labels, Periodic, Piecewise, Schedule

_UNOBSERVED_FACTOR = 1e-12

type Numbers = np.ndarray | int


@dataclass(frozen=True, eq=False)
class Calendar:
    """Times are float64 offsets from the start of the window of `sequence`. Positions are as in `WallClock`."""

    clock: WallClock
    windows: np.ndarray
    """(sequences, 2) positions."""
    edges: np.ndarray
    """(steps + 1,) positions."""
    cells: np.ndarray
    n_cells: int
    timetable: Timetable | None
    groups: np.ndarray
    """(types,) each one's row of `factors`."""
    shut: np.ndarray
    unobserved: np.ndarray
    design: Design | None

    @classmethod
    def of(cls, labels: Labels, n_types: int, span: tuple[float, float] | None = None) -> Calendar:
        """Over a span of positions, or by default over the windows."""
        windows = elapsed(labels.starts, labels.starts[0], labels.time_unit)[:, None] + np.outer(labels.lengths, [0, 1])
        clock, timetable = WallClock.of(labels, *span or (windows.min(), windows.max())), labels.timetable
        schedule = checked_schedule(labels.schedule, labels.time_unit)
        inner = [_cell_edges(schedule, clock), *([*timetable.edges(clock), windows.ravel()] if timetable else [])]
        edges, slack = np.sort(np.concatenate(inner)), _slack(clock)
        edges = edges[(np.diff(edges, prepend=-np.inf) > slack) & (edges > clock.first + slack)]
        edges = np.r_[clock.first, edges[edges < clock.last - slack], clock.last]
        middles = (edges[:-1] + edges[1:]) / 2
        cells, n_cells = _cells(schedule, clock, middles)
        given = timetable or Timetable()
        closed = given.is_shut(clock, middles), given.is_unobserved(clock, middles)
        design = given.design(clock, middles) if given.has_terms else None
        return cls(clock, windows, edges, cells, n_cells, timetable, given.groups(n_types), *closed, design)

    def with_coefficients(self, coefficients: np.ndarray, covariance: np.ndarray | None = None) -> Calendar:
        timetable = replace(self.timetable or Timetable(), coefficients=coefficients, covariance=covariance)
        return replace(self, timetable=timetable)

    @cached_property
    def closed(self) -> np.ndarray:
        return self.shut | self.unobserved

    @cached_property
    def factors(self) -> np.ndarray:
        """(groups, steps)."""
        factors, timetable = np.ones((self.groups.max() + 1, len(self.cells))), self.timetable
        if timetable is None:
            return factors
        if self.design is not None and timetable.coefficients is not None:
            factors = np.exp(self.design.matrix @ timetable.coefficients).reshape(len(factors), -1)[:, self.design.rows]
        if timetable.closed_factors is not None:
            factors[:, self.shut] = timetable.closed_factors[self.cells[self.shut]]
        factors[:, self.unobserved] = _UNOBSERVED_FACTOR
        return factors

    @cached_property
    def durations(self) -> np.ndarray:
        """(steps,) the time that all windows together spend in each."""

        def time_since(positions: np.ndarray) -> np.ndarray:
            passed = np.searchsorted(positions := np.sort(positions), self.edges)
            return passed * self.edges - np.r_[0, np.cumsum(positions)][passed]

        if len(self.cells) == 1:
            return np.diff(self.windows).sum(keepdims=True)[0]
        durations = np.diff(time_since(self.windows[:, 0]) - time_since(self.windows[:, 1]))
        return np.where(durations > _slack(self.clock) * len(self.windows), durations, 0)

    @property
    def exposure(self) -> np.ndarray:
        """(cells,) the time that all windows together spend in each."""
        return np.bincount(self.cells, self.durations, self.n_cells)

    @property
    def mean_factors(self) -> np.ndarray:
        """(types, cells)."""
        sums, exposure = (
            [np.bincount(self.cells, self.durations * row, self.n_cells) for row in self.factors],
            self.exposure,
        )
        return np.divide(sums, exposure, out=np.ones((len(sums), self.n_cells)), where=exposure > 0)[self.groups]

    def positions(self, times: np.ndarray, sequence: Numbers) -> np.ndarray:
        return times + self.windows[0 if len(self.windows) == 1 else sequence, 0]

    def steps_at(self, positions: np.ndarray, closing: np.ndarray | bool = False) -> np.ndarray:
        """An edge belongs to the step that starts there, whatever rounding did; unless `closing`, or that is closed."""
        slack, edges = _slack(self.clock), self.edges[1:-1]
        if not len(edges):
            return np.zeros(len(positions), np.intp)
        steps = np.searchsorted(edges, positions + slack)
        earlier = np.flatnonzero(closing | self.closed[steps])
        before = np.searchsorted(edges, positions[earlier] - slack)
        steps[earlier] = np.where(self.closed[before], steps[earlier], before)
        return steps

    def integral(self, rates: np.ndarray, types: np.ndarray, times: np.ndarray, sequence: Numbers) -> np.ndarray:
        """∫ rates[type, cell(t)]·factor(t) dt from the window's start to each time."""
        types, *ends = np.broadcast_arrays(types, self.positions(0 * times, sequence), self.positions(times, sequence))
        if self.n_cells == 1:  # a table for each group serves all its types
            scale, rows, heights = rates[types, 0], self.groups[types], self.factors
        else:
            scale, rows, heights = 1, types, rates[:, self.cells] * self.factors[self.groups]
        areas = heights * np.diff(self.edges)
        running = np.cumsum(areas, 1) - areas

        def antiderivative(positions: np.ndarray) -> np.ndarray:
            steps = np.searchsorted(self.edges[1:-1], positions, "right")
            return running[rows, steps] + heights[rows, steps] * (positions - self.edges[steps])

        return scale * (antiderivative(ends[1]) - antiderivative(ends[0]))

    def open_time_until(self, positions: np.ndarray, factors: np.ndarray | float = 1) -> np.ndarray:
        """Summed over the windows, with a factor for each step. It needs a timetable, if an empty one."""
        return np.interp(positions, self.edges, np.r_[0, np.cumsum(self.durations * ~self.closed * factors)])

    def closures(self) -> np.ndarray:
        """(closures, 2) positions."""
        return self.edges[np.flatnonzero(np.diff(self.closed, prepend=False, append=False))].reshape(-1, 2)

    @property
    def slack(self) -> float:
        return _slack(self.clock)


def checked_schedule(schedule: Schedule | None, time_unit: str | None) -> Periodic | Piecewise | None:
    """With a period as a number."""
    if schedule is None or isinstance(schedule, Piecewise):
        return schedule
    if schedule in ("day", "week"):
        schedule = Periodic("day", 24) if schedule == "day" else Periodic("week", 7 * 24)
    if not isinstance(schedule, Periodic):
        raise ValueError(f"schedule is {schedule!r}; use 'auto', None, 'day', 'week', Periodic(...) or Piecewise(...)")
    period = _period_length(schedule.period, time_unit)
    if not (0 < period < np.inf and schedule.cells >= 1):
        raise ValueError(f"{schedule} needs a positive period and at least one cell")
    return Periodic(period, schedule.cells)


def _slack(clock: WallClock) -> float:
    """What rounding can do to a position."""
    return 1e-15 * abs(clock.shifts[0]) + 1e-13 * max(abs(clock.first), abs(clock.last))


def _cell_edges(schedule: Periodic | Piecewise | None, clock: WallClock) -> np.ndarray:
    if not isinstance(schedule, Piecewise):
        return np.zeros(0) if schedule is None else clock.slot_edges(float(schedule.period), schedule.cells)
    breaks = clock.positions_of(np.atleast_1d(as_times(schedule.breaks, like=np.asarray(clock.origin))))
    if not (np.isfinite(breaks).all() and (np.diff(breaks) > 0).all()):
        raise ValueError(f"the breaks of a schedule must be finite and increase: {schedule.breaks!s}")
    return breaks


def _cells(schedule: Periodic | Piecewise | None, clock: WallClock, positions: np.ndarray) -> tuple[np.ndarray, int]:
    """Each position's cell, and how many there are."""
    if isinstance(schedule, Periodic):
        return clock.slots(positions, float(schedule.period), schedule.cells), schedule.cells
    breaks = _cell_edges(schedule, clock)
    return np.searchsorted(breaks, positions).astype(np.int32), len(breaks) + 1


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
