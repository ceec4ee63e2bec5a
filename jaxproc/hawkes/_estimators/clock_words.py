"""A fit's clock in the user's words: "Tuesdays 18:00", and not "cell 42"."""

from calendar import day_name, month_name
from functools import partial

import numpy as np

from jaxproc.hawkes._data.calendars import checked_schedule
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.times import SECONDS, as_times
from jaxproc.hawkes._data.timetable import EVERY_TYPE, Timetable
from jaxproc.hawkes._model.events import Labels, Periodic

_DAY, _WEEK = 1440, 10_080
"""In minutes."""

_UNITS = frozendict(SECONDS, month=2_630_016, millisecond=1e-3, microsecond=1e-6)


def describe_clock(log: EventLog) -> dict[str, str]:
    """Lines for the summary's head."""
    labels, timetable, facts = log.labels, log.labels.timetable or Timetable(), {}
    if labels.rounding:
        together = ", ties together" if labels.rounding.duplicates else ""
        facts["times"] = f"rounded to {_duration(labels.rounding.step, labels.time_unit)}; spread within each{together}"
    if closed := name_closed_hours(timetable.closed_hours):
        holidays = [] if timetable.holidays is None else [f"holidays: {len(timetable.holidays):,}"]
        facts["closed"] = "; ".join(closed + holidays)
    if timetable.unobserved is not None:
        calendar = log.calendar
        facts["observed"] = f"{1 - calendar.durations @ calendar.unobserved / calendar.durations.sum():.1%} of the time"
    for period, title in ("week", "daily cycle"), ("year", "yearly cycle"):
        weekly = period == "week" and any(cycle.period == "week" for cycle in timetable.cycles)
        if lines := _describe_cycles(log, timetable, period):
            facts["weekly cycle" if weekly else title] = "\n".join(lines)
    if timetable.trend and timetable.coefficients is not None:
        levels = timetable.coefficients[timetable.columns[2]]
        factors = np.exp(levels) / np.exp(levels).mean()
        facts["trend"] = (
            f"{factors[0]:.2g}× the mean at the start and {factors[-1]:.2g}× at the end, from {factors.min():.2g}× to "
            f"{factors.max():.2g}× over {len(levels)} knots"
        )
    return facts


def _describe_cycles(log: EventLog, timetable: Timetable, period: str) -> list[str]:
    """The busiest and quietest open times: of all types, and of each that differs. Days and weeks go together."""
    size, names = _WEEK if period == "week" else 365, log.labels.type_names
    terms = [
        (cycle, (cycle.basis @ timetable.coefficients[columns]))  # type: ignore[index]
        for cycle, columns in zip(timetable.cycles, timetable.columns[3:], strict=True)
        if (cycle.period == "year") == (period == "year")
    ]
    is_open, lines = ~_closed_minutes(timetable.closed_hours) if period == "week" else np.ones(size, bool), []
    for kind in sorted({cycle.type for cycle, _ in terms}):
        own = [(cycle, logs) for cycle, logs in terms if cycle.type in (EVERY_TYPE, kind)]
        lengths = [_DAY if cycle.period == "day" else size for cycle, _ in own]
        by_term = (
            logs[np.arange(size) % length * len(logs) // length] for (_, logs), length in zip(own, lengths, strict=True)
        )
        factors = np.where(is_open, np.exp(sum(by_term)), np.nan)
        factors /= np.nanmean(factors)
        slot = min(length // len(logs) for (_, logs), length in zip(own, lengths, strict=True))
        name = _name_day if period == "year" else partial(_name_minute, period=max(lengths), slot=slot)
        busiest, quietest = (
            f"{name(place)} ({factors[place]:.2g}×)"
            for place in (int(np.nanargmax(factors)), int(np.nanargmin(factors)))
        )
        others = "others: " if any(cycle.type != EVERY_TYPE for cycle, _ in terms) else ""
        who = others if kind == EVERY_TYPE else f"{kind if names is None else names[kind]}: "
        lines.append(f"{who}busiest {busiest}, quietest {quietest}")
    return lines


def name_cell(labels: Labels, cell: int) -> str:
    schedule = checked_schedule(labels.schedule, labels.time_unit)
    if isinstance(schedule, Periodic):
        minutes = float(schedule.period) * SECONDS.get(str(labels.time_unit), 0) / 60
        if labels.starts.dtype.kind == "M" and round(minutes, 6) in (_DAY, _WEEK):
            slot = round(minutes / schedule.cells)
            return _name_minute(round(cell * minutes / schedule.cells), round(minutes), slot)
        return f"from {cell * float(schedule.period) / schedule.cells:.6g} in each {schedule.period:.6g}"
    breaks = np.atleast_1d(as_times(schedule.breaks, like=labels.starts))  # type: ignore[union-attr]
    names = np.datetime_as_string(breaks, "auto") if breaks.dtype.kind == "M" else breaks
    return f"from {names[cell - 1]}" if cell else f"before {names[0]}"


def name_closed_hours(hours: np.ndarray) -> list[str]:
    closed = _closed_minutes(hours).reshape(7, _DAY)
    whole, always = closed.all(1), closed.all(0)
    names = [f"every day {_hour(start)} to {_hour(stop)}" for start, stop in _runs(always)]
    names += [" and ".join(f"{day_name[day]}s" for day in np.flatnonzero(whole).tolist())] * bool(whole.any())
    rest = _runs((closed & ~always & ~whole[:, None]).ravel())
    return names + [f"{_name_minute(start, _WEEK, 1)} to {_hour(stop)}" for start, stop in rest]


def _closed_minutes(hours: np.ndarray) -> np.ndarray:
    return np.searchsorted(hours.ravel() * _DAY, np.arange(_WEEK) + 0.5) % 2 == 1


def _runs(marked: np.ndarray) -> list[tuple[int, int]]:
    """Round a circle."""
    starts, stops = np.flatnonzero(marked & ~np.roll(marked, 1)), np.flatnonzero(~marked & np.roll(marked, 1))
    return list(zip(starts.tolist(), np.roll(stops, -int(len(stops) and stops[0] < starts[0])).tolist(), strict=True))


def _hour(minute: int) -> str:
    return f"{minute % _DAY // 60:02}:{minute % 60:02}"


def _name_minute(minute: int, period: int, slot: int) -> str:
    if period == _DAY:
        return f"at {_hour(minute)}"
    return f"{day_name[minute // _DAY]}s" + ("" if slot >= _DAY else f" {_hour(minute)}")


def _name_day(day: int) -> str:
    """A year's phase is counted from 5 January, as the weeks are."""
    date = (np.datetime64("1970-01-05") + np.timedelta64(day, "D")).item()
    return f"{('early', 'mid', 'late')[min((date.day - 1) // 10, 2)]} {month_name[date.month]}"


def _duration(length: float, time_unit: str | None) -> str:
    if time_unit is None:
        return f"steps of {length:.6g}"
    seconds = length * SECONDS[time_unit]
    unit = max(
        (name for name in _UNITS if _UNITS[name] < 1.01 * seconds), key=_UNITS.__getitem__, default="microsecond"
    )
    count = f"{seconds / _UNITS[unit]:.3g}"
    return f"{unit}s" if count == "1" else f"steps of {count} {unit}s"
