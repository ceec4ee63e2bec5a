"""What the dates say: calendar features, and each station's mean at each point of the day, week or year."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from jaxproc.graphgru._data.timeline import DAY

_MINUTE = DAY // 1440
_LENGTHS = {"day": DAY, "week": 7 * DAY, "year": 366 * DAY}


class Cycle(NamedTuple):
    """A period cut into slots. A seasonal mean also covers `half_width` slots on each side."""

    period: Literal["day", "week", "year"]
    slot: int
    """In microseconds."""
    half_width: int
    weekends_apart: bool = False

    @property
    def n_slots(self) -> int:
        return -(-_LENGTHS[self.period] // self.slot)

    def locate(self, clock: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each time's kind of day, which day, week or year it is in, and its slot there."""
        starts = clock.astype({"day": "M8[D]", "week": "M8[W]", "year": "M8[Y]"}[self.period])
        kinds = _is_weekend(clock) & self.weekends_apart
        return kinds.astype(int), starts.astype(np.int64), (clock - starts).astype(np.int64) // self.slot


def choose_cycles(step: float, n_rows: int) -> list[Cycle]:
    """Those that the steps resolve and the rows cover twice. The first is the backtest's climatology."""
    if step >= 365 * DAY:
        return []
    slot = max(int(step), _MINUTE)
    half_width = 15 * _MINUTE // slot
    day = [Cycle("day", slot, half_width), Cycle("day", slot, half_width, weekends_apart=True)] * (step < DAY)
    year = [Cycle("year", DAY, 15), Cycle("year", DAY, 45)]
    week = [Cycle("week", slot, half_width)] * (step < 7 * DAY)
    return [cycle for cycle in day + year + week if n_rows * step >= 1.9 * _LENGTHS[cycle.period]]


def calendar(cycles: list[Cycle], clock: np.ndarray) -> np.ndarray:
    """(time, features): a sine and a cosine for each period, and a flag for weekends."""
    features = []
    for cycle in {cycle.period: cycle for cycle in cycles}.values():
        angle = 2 * np.pi * cycle.locate(clock)[2] / cycle.n_slots
        features += [np.sin(angle), np.cos(angle)]
    if any(cycle.period != "year" for cycle in cycles):
        features.append(_is_weekend(clock))
    return np.array(features, np.float32).reshape(len(features), len(clock)).T


def seasonal_means(cycle: Cycle, clock: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means of centred (time, …) values, by (kind of day, slot, …), and each row's leave-one-period-out mean.

    A row must not train on a mean that holds its own reading: the network would learn to rely on the means too much.
    """
    kinds, periods, slots = cycle.locate(clock)
    periods = periods - periods.min() + 1  # an empty period at each end takes the filter's overhang
    shape = 1 + cycle.weekends_apart, periods.max() + 2, cycle.n_slots, *values.shape[1:]
    places = np.ravel_multi_index((kinds, periods, slots), shape[:3])
    order = np.argsort(places, kind="stable")
    filled, firsts = np.unique(places[order], return_index=True)

    def totals(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = np.zeros((np.prod(shape[:3]), *shape[3:]), values.dtype)
        sums[filled] = np.add.reduceat(values[order], firsts)
        width = 2 * cycle.half_width + 1
        near = (width * uniform_filter1d(sums, width, axis=0, mode="constant")).reshape(shape)
        table = near.sum(1)
        return table, table[kinds, slots] - near[kinds, periods, slots]

    pairs = zip(totals(np.nan_to_num(values)), totals(np.isfinite(values).astype(values.dtype)), strict=True)
    table, left_out = (np.where(count > 0.5, total, 0) / np.maximum(count, 1) for total, count in pairs)
    return table, left_out


def detrended(cycle: Cycle, values: np.ndarray, step: float) -> np.ndarray:
    """Less their moving average over a week or a year. A trend would otherwise pose as part of the cycle."""
    length = min(round(max(_LENGTHS[cycle.period], _LENGTHS["week"]) / step), len(values))
    firsts = np.clip(np.arange(len(values)) - length // 2, 0, len(values) - length)

    def totals(values: np.ndarray) -> np.ndarray:
        running = np.cumulative_sum(values, axis=0, dtype=np.float64, include_initial=True)
        return running[firsts + length] - running[firsts]

    level = totals(np.nan_to_num(values)) / totals(np.isfinite(values)).clip(min=1)
    # Near the ends that span cannot be centred on the row, so the overall slope makes up the distance.
    slope = (level[-1] - level[0]) / max(firsts[-1], length / 2)
    level += np.multiply.outer(np.arange(len(values)) - firsts - length // 2, slope)
    return values - level.astype(values.dtype)


def _is_weekend(clock: np.ndarray) -> np.ndarray:
    return ~np.is_busday(clock.astype("M8[D]"))
