"""The even steps in time that a series' rows stand on."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.zones import in_utc, on_the_clock

DAY = 86_400_000_000
"""In microseconds."""

type Unit = Literal["number", "microsecond", "weekday", "month", "month_end"]


@dataclass(frozen=True)
class Timeline:
    """The even steps of a `Series`. Row r is at `origin + r·step` units, plus `offset` microseconds.

    Attributes:
        unit: "number", "microsecond", "weekday", "month" or "month_end". Dates count from 1970.
        origin, step: In that unit.
        offset: In microseconds, such as the time of day of monthly readings.
        zone: With a zone, times come and go in UTC. Steps of a day or more follow the zone's clocks.
    """

    unit: Unit
    origin: float
    step: float
    offset: int = 0
    zone: str | None = None

    @property
    def microseconds(self) -> float:
        """The usual length of a step. Steps that are only numbers have no calendar, like very long ones."""
        return self.step * {"number": np.inf, "microsecond": 1, "weekday": DAY}.get(self.unit, 30.4 * DAY)

    def rows(self, times: np.ndarray) -> np.ndarray:
        """Find times on the steps. One that is off them is an error.

        Args:
            times: (n,) dates or numbers.

        Returns:
            (n,) row numbers.
        """
        if (dated := times.dtype.kind == "M") == (self.unit == "number"):
            raise ValueError(f"these times are {'dates' if dated else 'numbers'}, unlike the series' own")
        distinct, places = np.unique(times, return_inverse=True)
        local = on_the_clock(distinct, self.zone) if self.microseconds >= DAY else distinct
        steps = (_ticks(local, self.unit) - self.origin) / self.step
        rows = np.round(steps).astype(np.int64)
        fits = np.abs(steps - rows) < 0.05 if self.unit == "number" else self._grid(rows) == local
        if not fits.all():
            first, second = map(show, self.times(np.arange(2)))
            kind = "weekdays" if self.unit == "weekday" else "even steps"
            problem = f"is off the series' {kind} ({first}, {second}, …); round, drop or resample such times"
            require(fits[places], np.array(list(map(show, distinct)))[places], "the time", problem)
        return rows[places]

    def times(self, rows: np.ndarray) -> np.ndarray:
        """The rows' times, in UTC if there is a zone.

        Args:
            rows: (n,) row numbers.

        Returns:
            (n,) dates or numbers.
        """
        return in_utc(self._grid(rows), self.zone if self.microseconds >= DAY else None)

    def clock(self, rows: np.ndarray) -> np.ndarray:
        """The rows' times as local clocks show them.

        Args:
            rows: (n,) row numbers.

        Returns:
            (n,) dates or numbers.
        """
        return self._grid(rows) if self.microseconds >= DAY else on_the_clock(self._grid(rows), self.zone)

    def _grid(self, rows: np.ndarray) -> np.ndarray:
        ticks = self.origin + self.step * rows
        if self.unit == "number":
            return np.round(ticks).astype(np.int64) if self.origin % 1 == self.step % 1 == 0 else ticks
        return _times(ticks, self.unit) + np.timedelta64(self.offset, "us")


def infer_timeline(times: np.ndarray, zone: str | None) -> Timeline:
    """The commonest gap is the step, so a stray time is refused instead of making the steps finer."""
    times = np.unique(times)
    if len(times) < 2:
        raise ValueError("the series must have readings at more than one time")
    if times.dtype.kind != "M":
        gap = _commonest(np.diff(times).astype(np.float32))
        n_steps = np.round(np.diff(times) / gap).sum().item()
        return Timeline("number", times[0].item(), (times[-1] - times[0]).item() / n_steps)
    local = on_the_clock(times, zone)
    gap = _commonest(np.diff(local).astype(np.int64))
    times = local if gap >= DAY else times
    units: list[Unit] = ["month", "month_end"] if gap >= 28 * DAY else []
    if gap == DAY and len(times) > 15 and np.is_busday(times.astype("M8[D]")).all():
        units = ["weekday"]
    for unit in units:
        ticks = _ticks(times, unit)
        offsets = (times - _times(ticks, unit)).astype(np.int64)
        if np.mean(offsets == _commonest(offsets)) > 0.9:
            return Timeline(unit, int(ticks[0]), _commonest(np.diff(ticks)), _commonest(offsets), zone)
    ticks = _ticks(times, "microsecond")
    on_grid = ticks[ticks % gap == _commonest(ticks % gap)]
    return Timeline("microsecond", int(on_grid[0]), gap, 0, zone)


def show(time: np.generic) -> str:
    return np.datetime_as_string(time, "auto").replace("T", " ") if isinstance(time, np.datetime64) else str(time)


def _ticks(times: np.ndarray, unit: Unit) -> np.ndarray:
    if unit == "weekday":
        return np.busday_count(np.datetime64(0, "D"), times.astype("M8[D]"))
    return times if unit == "number" else times.astype("M8[us]" if unit == "microsecond" else "M8[M]").astype(np.int64)


def _times(ticks: np.ndarray, unit: Unit) -> np.ndarray:
    if unit == "weekday":
        return np.busday_offset(np.datetime64(0, "D"), ticks).astype("M8[us]")
    return (ticks if unit == "microsecond" else (ticks + (unit == "month_end")).astype("M8[M]")).astype("M8[us]")


def _commonest(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()].item()
