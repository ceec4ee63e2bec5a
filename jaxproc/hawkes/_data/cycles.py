"""Finding the daily, weekly and yearly cycles that events clearly show.

Clustering makes any one period uneven, but only a cycle makes them all uneven in the same way. So events are counted in
a table of periods by slots, and the columns' departures are weighed against what is left: an analysis of variance.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import fdtrc

from jaxproc.hawkes._data.calendars import Calendar
from jaxproc.hawkes._data.timetable import EVERY_TYPE, Cycle, harmonics
from jaxproc.hawkes._data.wall_clock import DAYS

_SIZES = frozendict(day=(4, 8, 12, 24, 48, 96, 288), week=(7, 28, 56, 168, 336), year=(1, 2, 3, 4, 6, 12))
_SLOTS_A_YEAR, _NOISE_HARMONICS = 36, 6

_CHANCE = 1e-4
_EVENTS_A_SLOT, _LARGEST_TABLE = 15, 1 << 22

# So many of the commonest types, if they have so many events, may have cycles of their own.
_MOST_OWN_TYPES, _FEWEST_OWN_EVENTS = 12, 100


class _Test(NamedTuple):
    """Sums of squares: of the columns' departures, and what they would be with no cycle."""

    signal: float
    noise: float
    chance: float


def find_cycles(calendar: Calendar, positions: np.ndarray, types: np.ndarray, step: float) -> tuple[Cycle, ...]:
    """Beyond what the calendar already has. No slot is shorter than `step`."""
    counts = np.bincount(types)
    common = np.argsort(-counts, kind="stable")[:_MOST_OWN_TYPES] if np.count_nonzero(counts) > 1 else []
    own = [kind for kind in map(int, common) if counts[kind] >= _FEWEST_OWN_EVENTS]
    found: list[Cycle] = []
    for period in "day", "week", "year":
        found += _cycles_of(period, calendar, positions, {kind: types == kind for kind in own}, step, found)
    return tuple(found)


def _cycles_of(
    period: Literal["day", "week", "year"],
    calendar: Calendar,
    positions: np.ndarray,
    own: dict[int, np.ndarray],
    step: float,
    shorter: list[Cycle],
) -> Iterator[Cycle]:
    clock = calendar.clock
    length = DAYS[period] * clock.day
    first, last = clock.readings(np.array([clock.first, clock.last]))
    n_periods = (last - first) / length
    if period == "year":  # whole years from the first day, since a part of one would blur the rest
        sizes = [size for size in _SIZES[period] if 2 * size * step < length]
        n_slots, n_rows = _SLOTS_A_YEAR, int(n_periods + 0.05)
    else:
        finest = min(
            len(positions) / _EVENTS_A_SLOT, _LARGEST_TABLE / (n_periods + 1), length / (step or 1e-300) + 1e-6
        )
        sizes = [size for size in _SIZES[period] if size <= finest]
        first = first // length * length
        n_slots, n_rows = max(sizes, default=1), int((last - first) // length) + 1
    if not sizes or n_periods < 1.95:
        return
    edges = clock.when_it_reads(first + np.arange(n_rows * n_slots + 1) * (length / n_slots))
    exposure = np.diff(calendar.open_time_until(edges, calendar.factors[0])).clip(0).reshape(n_rows, n_slots)
    slots = ((clock.readings(positions) - first) * (n_slots / length)).astype(np.int64).clip(0, exposure.size)

    def table_of(slots: np.ndarray) -> np.ndarray:
        return np.bincount(slots, minlength=exposure.size + 1)[:-1].reshape(exposure.shape).astype(float)

    everyone = table_of(slots)
    tables = ((kind, table_of(slots[chosen]), everyone) for kind, chosen in own.items())
    for kind, counts, expected in (EVERY_TYPE, everyone, _tilted(everyone, exposure)), *tables:
        if period == "week" and any(cycle.type == kind for cycle in shorter):
            expected = _with_daily_cycle(counts, expected)
        tests = _tests(counts, expected, [size for size in sizes if period == "year" or n_slots % size == 0], period)
        if min((test.chance for test in tests.values()), default=1) < _CHANCE:
            yield Cycle(period, max(tests, key=lambda size: tests[size].signal - 2 * tests[size].noise), kind)


def _tilted(counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """With the steady growth from period to period, which would otherwise pass for a sawtooth in each."""
    totals, times = counts.sum(1), exposure.sum(1)
    if len(rows := np.flatnonzero((totals > 0) & (times > times.max() / 2))) < 2:
        return exposure
    centred = rows - rows.mean()
    growth = centred @ np.log(totals[rows] / times[rows]) / (centred @ centred)
    return exposure * np.exp(growth * np.linspace(-0.5, 0.5, exposure.shape[1]))


def _with_daily_cycle(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    seen, due = (table.sum(0).reshape(7, -1).sum(0) for table in (counts, expected))
    return expected * np.tile(seen / np.maximum(due, 1e-300), 7)


def _tests(counts: np.ndarray, expected: np.ndarray, sizes: list[int], period: str) -> dict[int, _Test]:
    totals, due = counts.sum(1), expected.sum(1)
    used = (totals > 0) & (due > 0)
    if np.count_nonzero(used) < 2:
        return {}
    totals, expected = totals[used], expected[used] * (totals[used] / due[used])[:, None]
    residuals, weights = counts[used] - expected, totals / totals.sum()
    signal, due = residuals.sum(0), expected.sum(0)
    residuals -= np.outer(weights, signal)
    n_rows = 1 / (weights @ weights)
    if n_rows < 1.3:
        return {}
    products, spare = residuals.T @ residuals * (n_rows / (n_rows - 1)), n_rows - 1

    def test(size: int) -> _Test:
        if period == "year":  # a few years say too little of the noise at one frequency
            basis = harmonics(len(due), max(size, _NOISE_HARMONICS))
            noise, power = (basis * (products @ basis)).sum(0).mean() * 2 * size, (signal @ basis[:, : 2 * size]) ** 2
            return _Test(
                power.sum(),
                noise,
                fdtrc(2 * size, spare * basis.shape[1], power.sum() / max(noise, due.sum() * size / 2)),
            )
        mass = due.reshape(size, -1).sum(1)
        scale = np.divide(1, np.sqrt(mass), out=np.zeros(size), where=mass > 0.5)
        covariance = products.reshape(size, len(due) // size, size, -1).sum((1, 3)) * scale * scale[:, None]
        power, most = ((signal.reshape(size, -1).sum(1) * scale) ** 2).sum(), max(np.count_nonzero(scale) - 1, 1)
        noise = max(np.trace(covariance), 1e-9)
        # Satterthwaite's degrees of freedom, since a cluster can fill several slots.
        freedom = min(noise**2 / max((covariance**2).sum() - noise**2 / spare, 1e-300), most)
        return _Test(power, noise, fdtrc(freedom, freedom * spare, power / noise) if power > most else 1.0)

    return {size: test(size) for size in sizes}
