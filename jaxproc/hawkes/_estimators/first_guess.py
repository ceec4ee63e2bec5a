"""Where a fit with places or magnitudes starts, and the bounds that it keeps to."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._model.space import SpaceTimeParams
from jaxproc.hawkes._model.triggering import PowerLaw, TaperedPowerLaw, TriggeringKernel
from jaxproc.hawkes._solvers.scoring import SpaceTimeSearch

_SAMPLED_CHILDREN = 300

# With a smaller share of events at an address that another has, the spatial kernel serves for them too.
_LEAST_REPEATS = 0.01


class _Coordinate(NamedTuple):
    """`unit` is about as long as a step can be trusted."""

    start: float
    lowest: float
    highest: float
    unit: float


def first_guess(log: EventLog) -> SpaceTimeParams:
    """The lag and the range of the closest pairs, by lag times squared distance (Zaliapin et al. 2008)."""
    gaps = log.gaps[log.gaps > 0]
    lag, distance = float(np.median(gaps)) if len(gaps) else float(log.labels.lengths.max()), None
    productivity = None if log.magnitudes is None or not np.ptp(log.magnitudes) else 0.5 / log.magnitudes.std()
    if productivity is not None:
        productivity = min(productivity, 5 / np.ptp(log.magnitudes))  # type: ignore[arg-type]
    if log.coords is None:
        return SpaceTimeParams(None, None, 1 / lag, productivity=productivity)

    points, least, closest = log.points, log.geography.resolution**2, []
    scored = np.flatnonzero(log.scored & ~np.isnan(points[:, 0]))
    for child in scored[:: -(-len(scored) // _SAMPLED_CHILDREN) or 1]:
        earlier = np.s_[max(np.searchsorted(log.sequence, log.sequence[child]), child - 100_000) : child]
        lags, squared = (
            log.times[child] - log.times[earlier],
            sum((axis[earlier] - axis[child]) ** 2 for axis in points.T),
        )
        nearness = np.where((lags > 0) & (squared > 0), lags * (squared + least), np.inf)
        if np.isfinite(nearness.min(initial=np.inf)):
            closest.append([part[nearness.argmin()] for part in (nearness, lags, np.sqrt(squared))])
    distance = log.geography.area**0.5 / 10
    if closest:
        _, lag, distance = np.median(sorted(closest)[: -(-len(closest) // 2)], 0)
    repeats = 1 - len(np.unique(log.coords[scored] @ [1, 1j])) / max(len(scored), 1)
    growth, share = (
        None if productivity is None else productivity / 2,
        repeats / 2 if repeats > _LEAST_REPEATS else None,
    )
    return SpaceTimeParams(None, None, 1 / lag, distance, 1.5, productivity, growth, share)


def search_space(
    log: EventLog, kernel: TriggeringKernel, guess: SpaceTimeParams
) -> tuple[SpaceTimeSearch, list[np.ndarray]]:
    """The space, and positions to start from: the guess, and then others with a longer or shorter lag."""
    guess, longest = jax.device_get(guess), float(log.labels.lengths.max())
    slowest, fastest = 1 / longest, 1 / np.clip(log.gaps[log.gaps > 0].min(initial=longest), longest * 1e-15, longest)
    given = kernel.coordinates()
    ranges = zip(given, kernel.bounds(slowest, fastest), strict=True)
    lowest, highest = np.array([ends if value is None else (value, value) for value, ends in ranges], float).T

    others = _other_coordinates(log, guess)
    start, origin, end, unit = np.array(list(others.values()), float).reshape(-1, 4).T
    span = np.r_[np.log(highest / lowest), (end - origin) / unit]
    arrays: Any = [part.astype(log.dtype) for part in (lowest, span, origin, unit)]
    learned = tuple(np.flatnonzero([*(value is None for value in given), *(True for _ in others)]).tolist())
    space = SpaceTimeSearch(*arrays[:2], jax.tree.map(lambda _: None, kernel), learned, *arrays[2:], tuple(others))

    if isinstance(guess.decay, PowerLaw):
        starts = [np.log(TaperedPowerLaw(*guess.decay, taper=longest / 2).coordinates())]
    else:  # the coordinates are spread evenly over a wide range of decays, the first one fastest
        fractions = np.arange(len(given), 0, -1) / (len(given) + 1)
        ends = [
            np.log(kernel.bounds(rate / 100, rate * 100)).T
            for rate in guess.decay * 10.0 ** np.array([0, -2, -1, 1, 2])
        ]
        starts = [low + fractions * (high - low) for low, high in ends]
    return space, [
        np.r_[own - np.log(lowest), (start - origin) / unit].clip(0, span).astype(log.dtype) for own in starts
    ]


def _other_coordinates(log: EventLog, guess: SpaceTimeParams) -> dict[str, _Coordinate]:
    found = {}
    if guess.range is not None:
        # A kernel as wide as the region could not be told from the background.
        shortest, width = log.geography.resolution / 2, log.geography.area**0.5
        found["range"] = _Coordinate(*np.log([guess.range, shortest, max(width / 3, 2 * shortest)]).tolist(), unit=1)
        found["tail"] = _Coordinate(1 / guess.tail, 1 / 200, 5, unit=0.5)
    for name, limit in ("productivity", 30), ("range_growth", 20):
        if getattr(guess, name) is not None:  # exp(limit) is the most that two events may differ by
            spread = np.ptp(np.asarray(log.magnitudes))
            found[name] = _Coordinate(getattr(guess, name), -limit / spread / 3, limit / spread, unit=2 / spread)
    if guess.repeat_share is not None:
        found["repeat_share"] = _Coordinate(np.log(guess.repeat_share / (1 - guess.repeat_share)), -10, 5, unit=1)
    return found
