"""Finding the daily, weekly and yearly cycles that events clearly show.

Clustering makes any one period uneven, but only a cycle makes them all uneven in the same way. So events are counted in
a table of periods by slots, and the columns' departures are weighed against what is left: an analysis of variance.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import fdtrc

from jaxproc.hawkes._data.calendars import Calendar
from jaxproc.hawkes._data.timetable import EVERY_TYPE, Cycle, harmonics
from jaxproc.hawkes._data.wall_clock import DAYS

_SIZES = frozendict(day=(4, 8, 12, 24, 48, 96, 288), week=(7, 28, 56, 168, 336), year=(1, 2, 3, 4, 6, 12))
_SLOTS_A_YEAR, _NOISE_HARMONICS = 36, 6

_CHANCE, _EVENTS_A_SLOT = 1e-4, 15

# A first look cuts the time into about so many slots at most, or one for each event. Periods share the table's rows.
_FIRST_LOOK, _MOST_SLOTS, _MOST_ROWS = 10_000, 1 << 22, 40

# So many of the commonest types, if they have so many events, may have cycles of their own.
_MOST_OWN_TYPES, _FEWEST_OWN_EVENTS = 12, 100

type Period = Literal["day", "week", "year"]


class _Test(NamedTuple):
    """Sums of squares: of the columns' departures, and what they would be with no cycle."""

    signal: float
    noise: float
    chance: float


def find_cycles(calendar: Calendar, positions: np.ndarray, types: np.ndarray, step: float) -> tuple[Cycle, ...]:
    """Beyond what the calendar already has. The positions are in order. No slot is shorter than `step`."""
    counts = np.bincount(types)
    common = np.argsort(-counts, kind="stable")[: _MOST_OWN_TYPES if np.count_nonzero(counts) > 1 else 0]
    own = {kind: positions[types == kind] for kind in map(int, common) if counts[kind] >= _FEWEST_OWN_EVENTS}
    search, found = _Search(calendar, {EVERY_TYPE: positions} | own, step), list[Cycle]()
    for period in "day", "week", "year":
        found += search.cycles(period, {cycle.type for cycle in found})
    return tuple(found)


@dataclass(frozen=True)
class _Search:
    calendar: Calendar
    positions: dict[int, np.ndarray]
    """Of all the events, and of each type that is looked at alone."""
    step: float

    def cycles(self, period: Period, with_daily: set[int]) -> list[Cycle]:
        clock, n_events = self.calendar.clock, len(self.positions[EVERY_TYPE])
        length = DAYS[period] * clock.day
        n_periods, most = (clock.last - clock.first) / length, length / (self.step or 1e-300) + 1e-6
        if period == "year":
            sizes = first_sizes = [size for size in _SIZES[period] if 2 * size < most]
        else:
            sizes = [
                size for size in _SIZES[period] if size <= min(most, n_events / _EVENTS_A_SLOT, _MOST_SLOTS / n_periods)
            ]
            first_sizes = [size for size in sizes if size * n_periods <= max(_FIRST_LOOK, n_events)] or sizes[:1]
        if not sizes or n_periods < 1.95:
            return []
        found = list(self._with_sizes(period, first_sizes, with_daily))
        while len(first_sizes) < len(sizes) and any(cycle.size >= first_sizes[-1] for cycle in found):
            found = list(self._with_sizes(period, first_sizes := sizes[: len(first_sizes) + 2], with_daily)) or found
        return found

    def _with_sizes(self, period: Period, sizes: list[int], with_daily: set[int]) -> Iterator[Cycle]:
        clock = self.calendar.clock
        length, n_slots = DAYS[period] * clock.day, _SLOTS_A_YEAR if period == "year" else int(np.lcm.reduce(sizes))
        first, last = clock.readings(np.array([clock.first, clock.last]))
        if period == "year":  # whole years from the first day, since a part of one would blur the rest
            n_periods = int((last - first) / length + 0.05)
        else:
            first = first // length * length
            n_periods = int((last - first) // length) + 1
        to_a_row = -(-n_periods // _MOST_ROWS)
        edges = np.arange(-(-n_periods // to_a_row) * to_a_row * n_slots + 1) * (length / n_slots)
        edges = clock.when_it_reads(first + edges)

        def table(running: np.ndarray) -> np.ndarray:
            return np.diff(running).reshape(-1, to_a_row, n_slots).sum(1, dtype=float).clip(0)

        exposure = table(self.calendar.open_time_until(edges, self.calendar.factors[0]))
        tables = {kind: table(np.searchsorted(positions, edges)) for kind, positions in self.positions.items()}
        for kind, counts in tables.items():
            expected = _tilted(counts, exposure, to_a_row) if kind == EVERY_TYPE else tables[EVERY_TYPE]
            if period == "week" and kind in with_daily:
                expected = _with_daily_cycle(counts, expected)
            tests = _tests(counts, expected, sizes, period)
            if min((test.chance for test in tests.values()), default=1) < _CHANCE:
                yield Cycle(period, max(tests, key=lambda size: tests[size].signal - 2 * tests[size].noise), kind)


def _tilted(counts: np.ndarray, exposure: np.ndarray, to_a_row: int) -> np.ndarray:
    """With the steady growth from period to period, which would otherwise pass for a sawtooth in each."""
    totals, times = counts.sum(1), exposure.sum(1)
    if len(rows := np.flatnonzero((totals > 0) & (times > times.max() / 2))) < 2:
        return exposure
    centred = rows - rows.mean()
    growth = centred @ np.log(totals[rows] / times[rows]) / (centred @ centred) / to_a_row
    return exposure * np.exp(growth * np.linspace(-0.5, 0.5, exposure.shape[1]))


def _with_daily_cycle(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    seen, due = (table.sum(0).reshape(7, -1).sum(0) for table in (counts, expected))
    return expected * np.tile(seen / np.maximum(due, 1e-300), 7)


def _tests(counts: np.ndarray, expected: np.ndarray, sizes: list[int], period: Period) -> dict[int, _Test]:
    totals, due = counts.sum(1), expected.sum(1)
    used = (totals > 0) & (due > 0)
    totals, expected = totals[used], expected[used] * (totals[used] / due[used])[:, None]
    spare = totals.sum() ** 2 / max(totals @ totals, 1) - 1  # the rows' degrees of freedom
    if spare < 0.3:
        return {}
    residuals = counts[used] - expected
    signal, due = residuals.sum(0), expected.sum(0)
    residuals = (residuals - np.outer(totals / totals.sum(), signal)) * np.sqrt(1 + 1 / spare)
    if period == "year":
        basis = harmonics(len(due), max(*sizes, _NOISE_HARMONICS))
        powers, noises = (signal @ basis) ** 2, ((residuals @ basis) ** 2).sum(0)
        return {
            size: _test_harmonics(powers[: 2 * size], noises[: 2 * max(size, _NOISE_HARMONICS)], due.sum(), spare)
            for size in sizes
        }
    stacked = np.r_[[due, signal], residuals]
    return {size: _test_slots(stacked.reshape(len(stacked), size, -1).sum(2), spare) for size in sizes}


def _test_harmonics(powers: np.ndarray, noises: np.ndarray, n_events: float, spare: float) -> _Test:
    """A few years say too little of the noise at one frequency, so it is taken from several."""
    noise = max(noises.mean(), n_events / 4) * len(powers)
    return _Test(powers.sum(), noise, fdtrc(len(powers), spare * len(noises), powers.sum() / noise))


def _test_slots(stacked: np.ndarray, spare: float) -> _Test:
    """The rows are each slot's expected count, its departure from that, and the residuals."""
    due = stacked[0]
    scaled = stacked[1:, due > 0.5] / np.sqrt(due[due > 0.5])
    power, noise, most = scaled[0] @ scaled[0], max((scaled[1:] ** 2).sum(), 1e-9), max(scaled.shape[1] - 1, 1)
    if power < max(most, noise):
        return _Test(power, noise, 1.0)
    # Satterthwaite's degrees of freedom, since a cluster can fill several slots.
    squares = (np.einsum("ik,jk->ij", scaled[1:], scaled[1:]) ** 2).sum()
    freedom = min(noise**2 / max(squares - noise**2 / spare, 1e-300), most)
    return _Test(power, noise, fdtrc(freedom, freedom * spare, power / noise))
