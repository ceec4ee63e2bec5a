"""Rounded times: finding their step, and spreading each at random within it. The seed is fixed."""

from dataclasses import replace

import numpy as np

from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.times import SECONDS
from jaxproc.hawkes._model.events import Rounding

_DAY = 1440
_CALENDAR_MINUTES = (
    365.25 * _DAY,
    91.31 * _DAY,
    30.44 * _DAY,
    7 * _DAY,
    _DAY,
    720,
    480,
    360,
    240,
    180,
    120,
    60,
    30,
    20,
    15,
)

# A few rows may be finer than the rest. Months and summer time make steps that are off by up to a tenth.
_ON_GRID, _UNEVEN = 0.95, 0.1

# With fewer, nothing can be told from the gaps; and a smaller share of ties hides too little to matter.
_FEWEST_EVENTS, _FEWEST_TIES, _FEWEST_STEPS, _LEAST_TIED = 10, 5, 3, 0.01

_SAMPLED_GAPS = 2000


def find_rounding(log: EventLog) -> Rounding | None:
    """Dates on a grid of a quarter of an hour or more are rounded. A finer step matters only if it makes ties."""
    gaps = log.gaps
    if len(gaps) + 1 < _FEWEST_EVENTS:
        return None
    step, tied = calendar_step(log), _has_ties(log)
    if step is not None:
        return Rounding(step, tied and _are_duplicates(log, step))
    step = grid_step(gaps) if tied else None
    return None if step is None or _are_duplicates(log, step) or _are_heaped(log, step) else Rounding(step, False)


def _has_ties(log: EventLog) -> bool:
    return int(np.count_nonzero(log.gaps == 0)) >= max(_FEWEST_TIES, _LEAST_TIED * len(log.gaps))


def calendar_step(log: EventLog) -> float | None:
    if log.labels.starts.dtype.kind != "M":
        return None
    minute = 60 / SECONDS[str(log.labels.time_unit)]
    minutes = _sample(log.gaps) / minute
    if len(minutes) < 2 or not _are_multiples(minutes, 5, 1e-4):
        return None
    for step in _CALENDAR_MINUTES:
        if _are_multiples(minutes, min(step, 60), 1e-4) and _are_multiples(minutes, step, _UNEVEN):
            return step * minute
    return None


def grid_step(gaps: np.ndarray) -> float | None:
    """The shortest gap, or one of the shortest, if it recurs and the short gaps are its multiples."""
    gaps = gaps[gaps > 0]
    for step in np.quantile(gaps, [0.02, 0], method="lower") if len(gaps) else ():
        short = gaps[gaps < 20.5 * step]
        single = short[abs(short - step) < 0.02 * step]
        if len(single) >= _FEWEST_STEPS and _are_multiples(_sample(short), step, 0.02):
            return float(np.median(single))
    return None


def is_on_grid(log: EventLog, step: float) -> bool:
    return _are_multiples(_sample(log.gaps), step, _UNEVEN)


def _sample(gaps: np.ndarray) -> np.ndarray:
    gaps = gaps[gaps > 0]
    return gaps[:: len(gaps) // _SAMPLED_GAPS + 1]


def _are_multiples(gaps: np.ndarray, step: float, tolerance: float) -> bool:
    steps = gaps / step
    return int(np.count_nonzero(abs(steps - np.maximum(np.round(steps), 1)) < tolerance)) >= _ON_GRID * len(gaps)


def _are_duplicates(log: EventLog, step: float) -> bool:
    """Whether the ties are one incident filed several times.

    Chance puts as many ordered pairs in one step as it puts one step apart. Fast triggering adds to both, since a
    parent may be late in its step. Duplicates add to the first alone.
    """
    scored = log.scored
    slots = np.floor(log.times[scored] / step + 0.25) + log.sequence[scored] * (log.labels.lengths.max() // step + 4)
    slots, counts = np.unique(slots, return_counts=True)
    counts = counts.clip(max=int(2 * counts.mean()) + 1)  # or a few heaps, as at 00:00 and 00:01, would decide

    def partners(apart: int) -> np.ndarray:
        others = np.minimum(np.searchsorted(slots, slots + apart), len(slots) - 1)
        return counts * np.where(slots[others] == slots + apart, counts[others], 0)

    one_apart = partners(1)
    excess, nearby = (counts * (counts - 1) - one_apart).sum(), one_apart - partners(2)
    error = np.sqrt((nearby**2.0).sum() + 1)
    return bool(nearby.sum() < min(3 * error, 0.05 * excess - 2 * error))


def _are_heaped(log: EventLog, step: float) -> bool:
    """Whether the ties favour every fifth step, as guessed times do. Rounding to one step does not explain those."""
    times = log.only_scored(log.times)
    tied = np.unique(np.round(times[1:][np.diff(times) == 0] / step).astype(np.int64))
    return bool(np.bincount(tied % 5, minlength=5).max() > 0.3 * len(tied) + 2 * np.sqrt(len(tied)))


def with_last_step(log: EventLog, step: float) -> EventLog:
    """A window that ends on a rounded time runs to the end of that step."""
    lengths, present = log.labels.lengths, log.times < np.inf
    last = np.full(len(lengths), -np.inf)
    np.maximum.at(last, log.sequence[present], log.times[present])
    return log.with_labels(lengths=np.where(last > lengths - 1e-6 * step, lengths + step, lengths))


def spread(log: EventLog, rounding: Rounding, draw: int = 0) -> EventLog:
    """Each odd draw mirrors the one before it, so that two events of one step come in both orders equally often."""
    if log.recorded is not None:
        log = replace(log, times=log.recorded)
    log = with_last_step(log, rounding.step)
    log = log.select(_canonical_order(log))
    times, present = log.times, log.times < np.inf
    with np.errstate(invalid="ignore"):
        is_new = np.r_[True, (np.diff(times) > 1e-6 * rounding.step) | (np.diff(log.sequence) != 0)]
        ties = np.cumsum(is_new) - 1
        until_next = np.diff(times[is_new], append=np.inf)
    widths = np.where(abs(until_next / rounding.step - 1) < _UNEVEN, until_next, rounding.step)[ties]
    widths = np.minimum(widths, np.where(times < 0, 0, log.labels.lengths[log.sequence]) - times)
    uniforms = np.random.default_rng(draw // 2).random(len(log))
    uniforms = abs(draw % 2 - uniforms[ties if rounding.duplicates else slice(None)])
    log = replace(log, times=times + np.where(present, widths, 0) * uniforms, recorded=times)
    return log.select(log.time_order()).with_labels(rounding=rounding)


def _canonical_order(log: EventLog) -> np.ndarray | slice:
    """Ties go by what else is known of them, so that the order of the caller's rows does not matter."""
    keys = [log.sizes, log.magnitudes, *(() if log.coords is None else log.coords.T)]
    if log.marks is not None:
        keys.append(log.marks @ np.random.default_rng(0).random((log.marks.shape[1],)))
    known = [key for key in (*keys, log.types if log.n_types > 1 else None) if key is not None]
    is_sorted = not known and log.recorded is None
    return log.time_order() if is_sorted else np.lexsort((log.rows, *known, log.times, log.sequence))


def dispersion(log: EventLog) -> float:
    """How many times over the evidence is counted, where events are filed several times."""
    if not _has_ties(log):
        return 1.0
    times, sequence, types = (column[log.scored] for column in (log.times, log.sequence, log.types))
    is_new = np.r_[True, (np.diff(times) != 0) | (np.diff(sequence) != 0)]
    counts = np.unique(np.cumsum(is_new) * log.n_types + types, return_counts=True)[1]
    return float((counts**2).sum() / max(len(times), 1))
