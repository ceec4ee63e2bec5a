"""Time zones for NumPy's times, which have none of their own."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

_COMMON_ZONES = (
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
)
"""Many zones keep the same time, and these are the names that people know."""

_FORTNIGHT = 14 * 1440
"""In minutes. No zone changes its clocks twice in so long."""


def time_zone(name: str) -> tzinfo | None:
    """From a name such as "Europe/Berlin", or an offset such as "UTC+01:00"."""
    return datetime.strptime(name[-6:], "%z").tzinfo if name[-3:-2] == ":" else ZoneInfo(name)


def zone_of_times(times: Any) -> str | None:
    """The zone of a pandas or Polars column, or of the first of some datetimes, as `time_zone` takes it."""
    dtype = getattr(times, "dtype", None)
    if name := getattr(dtype, "time_zone", None):
        return name
    first = next(iter(times), None) if isinstance(times, list | tuple) or getattr(times, "ndim", 0) == 1 else None
    if (zone := getattr(first, "tzinfo", None)) is None:
        return None
    if named := re.search(r"zoneinfo/(.+)'", repr(zone)):  # dateutil's zones show only their file
        return named[1]
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or f"UTC{first:%:z}"


def utc_offsets(zone: str, first: np.datetime64, last: np.datetime64) -> tuple[np.ndarray, np.ndarray]:
    """The times at which a zone's clocks change between two, and their seconds ahead of UTC before and after each."""
    clocks, epoch = time_zone(zone), datetime(1970, 1, 1, tzinfo=UTC)

    def offset(minute: int) -> float:
        return ((epoch + timedelta(minutes=minute)).astimezone(clocks).utcoffset() or timedelta()).total_seconds()

    start, end = (int(time.astype("M8[m]").astype(np.int64)) for time in (first, last))
    changes, offsets = [], [offset(start)]
    for low in range(start, end, _FORTNIGHT):
        if offset(high := min(low + _FORTNIGHT, end)) != offsets[-1]:
            changes.append(low + bisect_left(range(low, high), True, key=lambda minute: offset(minute) != offsets[-1]))
            offsets.append(offset(high))
    return np.array(changes, "M8[m]"), np.array(offsets)


def zone_with(utc: np.ndarray, local: np.ndarray) -> str | None:
    """A zone whose clocks showed these local times, or None if that is UTC or there is none."""
    order = np.argsort(utc)[: np.count_nonzero(~np.isnat(utc))]
    utc, local = utc[order], local[order]
    changes = np.flatnonzero(np.diff(offsets := (local - utc) // np.timedelta64(1, "m")))
    if not len(changes):
        hours, minutes = divmod(abs(int(offsets[0])), 60) if len(offsets) else (0, 0)
        return f"UTC{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}" if hours or minutes else None
    telling = np.r_[changes, changes + 1][:: len(changes) // 50 + 1]
    names = *_COMMON_ZONES, *sorted(available_timezones())
    return next((name for name in names if (on_the_clock(utc[telling], name) == local[telling]).all()), None)


def on_the_clock(times: np.ndarray, zone: str | None) -> np.ndarray:
    """Times in UTC, as the zone's clocks show them."""
    return times if zone is None else _moved(times, UTC, time_zone(zone))


def in_utc(times: np.ndarray, zone: str | None) -> np.ndarray:
    return times if zone is None else _moved(times, time_zone(zone), UTC)


def _moved(times: np.ndarray, source: tzinfo | None, target: tzinfo | None) -> np.ndarray:
    distinct, places = np.unique(times.astype("M8[us]"), return_inverse=True)
    moved = [time and time.replace(tzinfo=source).astimezone(target).replace(tzinfo=None) for time in distinct.tolist()]
    return np.array(moved, "M8[us]")[places]
