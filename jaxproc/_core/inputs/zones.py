"""Time zones for NumPy's times, which have none of their own."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np


def time_zone(name: str) -> tzinfo | None:
    """From a name such as "Europe/Berlin", or an offset such as "UTC+01:00"."""
    return datetime.strptime(name[-6:], "%z").tzinfo if name[-3:-2] == ":" else ZoneInfo(name)


def on_the_clock(times: np.ndarray, zone: str | None) -> np.ndarray:
    """Times in UTC, as the zone's clocks show them."""
    return times if zone is None else _moved(times, UTC, time_zone(zone))


def in_utc(times: np.ndarray, zone: str | None) -> np.ndarray:
    return times if zone is None else _moved(times, time_zone(zone), UTC)


def _moved(times: np.ndarray, source: tzinfo | None, target: tzinfo | None) -> np.ndarray:
    distinct, places = np.unique(times.astype("M8[us]"), return_inverse=True)
    moved = [time and time.replace(tzinfo=source).astimezone(target).replace(tzinfo=None) for time in distinct.tolist()]
    return np.array(moved, "M8[us]")[places]
