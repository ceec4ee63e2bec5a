"""Finding the hours in which nothing ever happens, and the holidays of a place that has such hours."""

from dataclasses import replace

import numpy as np

from jaxproc.hawkes._data.calendars import Calendar
from jaxproc.hawkes._data.timetable import Timetable
from jaxproc.hawkes._model.events import Labels

_DAY, _WEEK = 1440, 10_080
"""In minutes."""

_SHORTEST, _ROUND_MINUTES, _MOST_CLOSURES = 15, (_DAY, 60, 30, 15, 5, 1), 12

# A stretch is closed if clustering would leave one like it empty so seldom.
_CHANCE = 1e-4

# An edge moves to a round time if so few events were to be expected on the way. A closure must lack at least so many.
_FEW_EVENTS, _MANY_EVENTS = 4, 10


def with_closed_hours(labels: Labels, calendar: Calendar, positions: np.ndarray) -> Timetable:
    """`positions` are those of the scored events, in order. The calendar is that of the labels."""
    timetable, clock = labels.timetable, calendar.clock
    counts = np.bincount(clock.slots(positions, 7 * clock.day, _WEEK), minlength=_WEEK)
    closed = np.zeros(_WEEK, bool)
    for period in _DAY, _WEEK:
        # Closing one stretch can make another stand out, so those that failed are tried again.
        waiting = _empty_runs(counts, closed, period)
        while found := [run for run in waiting if _stands_out(run, period, calendar, positions)]:
            for run in found:
                closed |= _in_week(_rounded(run, len(positions) / _open_minutes(closed, waiting, period)), period)
            waiting = [run for run in waiting if run not in found]
            hours = np.flatnonzero(np.diff(closed, prepend=False, append=False)).reshape(-1, 2) / _DAY
            timetable = replace(timetable, closed_hours=hours)
            calendar = Calendar.of(replace(labels, timetable=timetable), 1)
    if not closed.any():
        return timetable
    timetable = replace(timetable, holidays=_holidays(calendar, positions))
    calendar = Calendar.of(replace(labels, timetable=timetable), 1)
    # All the closed time has one expected event. A cell of a schedule that is never open has its own floor.
    open_time = np.bincount(calendar.cells, calendar.durations * ~calendar.closed, calendar.n_cells)
    factor = open_time.sum() / len(positions) / calendar.durations[calendar.shut].sum()
    return replace(timetable, closed_factors=np.where(open_time > 0, min(factor, 0.1), 1))


def _empty_runs(counts: np.ndarray, closed: np.ndarray, period: int) -> list[tuple[int, int]]:
    """The longest runs of minutes with no event, where as many open minutes on either side have many."""
    counts, is_open = counts.reshape(-1, period).sum(0), ~closed[:period]
    busy, running = np.flatnonzero(counts), np.r_[0, np.cumsum(np.tile(counts[is_open], 4))]
    starts, stops = busy + 1, np.r_[busy[1:], busy[0] + period]
    first, last = np.r_[0, np.cumsum(np.tile(is_open, 3))][np.stack([starts, stops]) + period]
    lengths = last - first
    beside = np.minimum(running[first] - running[first - lengths], running[last + lengths] - running[last])
    promising = (lengths >= _SHORTEST) & (beside >= 2 * _MANY_EVENTS)
    longest = np.flatnonzero(promising)[np.argsort(-lengths[promising])][:_MOST_CLOSURES]
    return list(zip(starts[longest].tolist(), stops[longest].tolist(), strict=True))


def _stands_out(run: tuple[int, int], period: int, calendar: Calendar, positions: np.ndarray) -> bool:
    """Each time that it came round, it was empty. Clustered events leave gaps too, so their own gaps give the odds."""
    clock = calendar.clock
    minute = clock.day / _DAY
    first, last = clock.readings(np.array([clock.first, clock.last])) // (period * minute)
    readings = (np.arange(first - 1, last + 1)[:, None] * period + run) * minute
    lengths = np.diff(calendar.open_time_until(clock.when_it_reads(readings)))[:, 0]
    times = np.count_nonzero(lengths > lengths.max() / 2)
    gaps = np.diff(calendar.open_time_until(np.r_[clock.first, positions, clock.last]))
    if times < 2 or len(gaps) <= times:
        return False
    length, total = lengths.sum() / times, gaps.sum()
    unseen = min(0.05, (np.partition(gaps, -times - 1)[-times - 1] / length) ** 2)
    empty = max(np.maximum(gaps - length, 0).sum() / total, unseen, np.exp(-len(positions) * length / total))
    return bool(empty**times * total / lengths.sum() < _CHANCE)


def _open_minutes(closed: np.ndarray, runs: list[tuple[int, int]], period: int) -> float:
    """How many minutes of a period are neither closed nor in one of the runs."""
    shut = np.any([closed, *(_in_week(run, period) for run in runs)], 0)
    return max(np.count_nonzero(~shut) * period / _WEEK, 1)


def _rounded(run: tuple[int, int], events_a_minute: float) -> tuple[int, int]:
    reach = min(_FEW_EVENTS / events_a_minute, (run[1] - run[0]) / 4)
    start = next(run[0] + -run[0] % unit for unit in _ROUND_MINUTES if -run[0] % unit <= reach)
    return start, next(run[1] - run[1] % unit for unit in _ROUND_MINUTES if run[1] % unit <= reach)


def _in_week(run: tuple[int, int], period: int) -> np.ndarray:
    return (np.arange(_WEEK) - run[0]) % period < run[1] - run[0]


def _holidays(calendar: Calendar, positions: np.ndarray) -> np.ndarray | None:
    """Days with no event, where even a quiet day would have had many."""
    clock = calendar.clock
    edges = np.unique(np.r_[clock.first, clock.slot_edges(clock.day, 1), clock.last])
    counts, open_time = np.diff(np.searchsorted(positions, edges)), np.diff(calendar.open_time_until(edges))
    busy = (counts > 0) & (open_time > 0)
    quiet_rate = np.quantile(counts[busy] / open_time[busy], 0.05) if busy.any() else 0
    days = np.flatnonzero((counts == 0) & (quiet_rate * open_time >= _MANY_EVENTS))
    return clock.times_at(np.c_[edges[days], edges[days + 1]]) if len(days) else None
