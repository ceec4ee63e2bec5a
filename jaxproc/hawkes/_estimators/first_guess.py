"""Where a fit with places or magnitudes starts, and the bounds that it keeps to."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._model.rounding import SHORTEST_LAG, Blur
from jaxproc.hawkes._model.space import SpaceTimeParams
from jaxproc.hawkes._model.triggering import Exponentials, PowerLaw, TaperedPowerLaw, TriggeringKernel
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
    lag = float(np.median(gaps)) if len(gaps) else float(log.labels.lengths.max())
    productivity = None if log.magnitudes is None or not np.ptp(log.magnitudes) else 0.5 / log.magnitudes.std()
    if productivity is not None:
        productivity = min(productivity, 5 / np.ptp(log.magnitudes))  # type: ignore[arg-type]
    if log.coords is None:
        return SpaceTimeParams(None, None, 1 / lag, productivity=productivity)

    axes, least, closest = log.points.T.copy(), log.geography.resolution**2, []
    scored = np.flatnonzero(log.scored & ~np.isnan(axes[0]))
    for child in scored[:: -(-len(scored) // _SAMPLED_CHILDREN) or 1]:
        earlier = np.s_[max(np.searchsorted(log.sequence, log.sequence[child]), child - 100_000) : child]
        lags = log.times[child] - log.times[earlier]
        squared = sum((axis[earlier] - axis[child]) ** 2 for axis in axes)
        nearness = np.where((lags > 0) & (squared > 0), lags * (squared + least), np.inf)
        if np.isfinite(nearness.min(initial=np.inf)):
            closest.append([part[nearness.argmin()] for part in (nearness, lags, np.sqrt(squared))])
    distance = log.geography.area**0.5 / 10
    if closest:
        _, lag, distance = np.median(sorted(closest)[: -(-len(closest) // 2)], 0)
    repeats = 1 - len(np.unique(log.coords[scored] @ [1, 1j])) / max(len(scored), 1)
    growth = None if productivity is None else productivity / 2
    share = repeats / 2 if repeats > _LEAST_REPEATS else None
    return SpaceTimeParams(None, None, 1 / lag, distance, 1.5, productivity, growth, share)


def search_space(
    log: EventLog, kernel: TriggeringKernel, guess: SpaceTimeParams
) -> tuple[SpaceTimeSearch, list[np.ndarray]]:
    """The space, and positions to start from: the guess, and then others with a longer or shorter lag."""
    shortest, longest = _lags_seen(log)
    if log.coords is not None and isinstance(kernel, Exponentials):  # what lasts longer is a hot spot, and no cluster
        longest = max(longest / 4, shortest)
    blur = None
    if rounding := log.labels.rounding:
        blur = Blur.of(rounding.step, log.dtype) if isinstance(kernel, Exponentials) else None
        shortest = min(rounding.step * (SHORTEST_LAG if blur else 0.1), longest)
    slowest, fastest = 1 / longest, 1 / shortest
    given = kernel.coordinates()
    ranges = zip(given, kernel.bounds(slowest, fastest), strict=True)
    lowest, highest = np.array([ends if value is None else (value, value) for value, ends in ranges], float).T

    others = _other_coordinates(log, guess)
    start, origin, end, unit = np.array(list(others.values()), float).reshape(-1, 4).T
    span = np.r_[np.log(highest / lowest), (end - origin) / unit]
    arrays: dict[str, Any] = {"lowest": lowest, "span": span, "origin": origin, "unit": unit}
    arrays = {name: array.astype(log.dtype) for name, array in arrays.items()}
    learned = tuple(np.flatnonzero([*(value is None for value in given), *(True for _ in others)]).tolist())
    space = SpaceTimeSearch(
        **arrays, kernel=jax.tree.map(lambda _: None, kernel), learned=learned, names=tuple(others), blur=blur
    )

    if isinstance(guess.decay, TaperedPowerLaw):
        law: Any = guess.decay
        starts = [
            np.log(
                [1 / law.scale, law.exponent, law.taper]
                if len(given) == 3
                else [1 / law.scale, max(law.exponent - 1, 0.01)]
            )
        ]
    else:  # the coordinates are spread evenly over a wide range of decays; a power law's c is short
        fractions, rates = np.arange(1, len(given) + 1) / (len(given) + 1), guess.decay * np.logspace(-2, 2, 5)
        fractions[0] = fractions[0] if isinstance(kernel, Exponentials) else fractions[-1]
        ends = [np.log(np.array(kernel.bounds(rate / 100, rate * 100))).T for rate in np.roll(rates, -2)]
        starts = [low + fractions * (high - low) for low, high in ends]
    positions = [np.r_[logs - np.log(lowest), (start - origin) / unit] for logs in starts]
    return space, [position.clip(0, span).astype(log.dtype) for position in positions]


def without_taper(
    log: EventLog, like: SpaceTimeSearch, plain: TriggeringKernel, guess: SpaceTimeParams
) -> tuple[SpaceTimeSearch, list[np.ndarray]]:
    """A space of tapered laws, with the static parts of `like`, that has only the laws that `plain` allows."""
    scale, exponent = cast(PowerLaw, plain).scale, cast(PowerLaw, plain).exponent
    space, (start,) = search_space(log, TaperedPowerLaw(scale, exponent, 1e6 * _lags_seen(log)[1]), guess)
    lowest, span = np.array(space.lowest), np.array(space.span)
    if exponent is None:
        rise = np.log(1.01 / lowest[1])
        lowest[1], span[1], start[1] = 1.01, span[1] - rise, max(start[1] - rise, 0)
    return replace(like, lowest=lowest, span=span), [start]  # type: ignore[arg-type]


def _lags_seen(log: EventLog) -> tuple[float, float]:
    """The shortest gap, and the longest window with its history."""
    longest, gaps = float(log.labels.lengths.max() - log.times.min(initial=0)), log.gaps
    return np.clip(gaps[gaps > 0].min(initial=longest), longest * 1e-15, longest), longest


def _other_coordinates(log: EventLog, guess: SpaceTimeParams) -> dict[str, _Coordinate]:
    found = {}
    if guess.range is not None:
        # A kernel as wide as the region could not be told from the background.
        shortest, width = log.geography.resolution / 2, log.geography.width
        found["range"] = _Coordinate(np.log(guess.range), np.log(shortest), np.log(max(width / 3, 2 * shortest)), 1)
        found["tail"] = _Coordinate(1 / guess.tail, 1 / 200, 5, unit=0.5)
    for name, limit in ("productivity", 30), ("range_growth", 20):
        if getattr(guess, name) is not None:  # exp(limit) is the most that two events may differ by
            spread = np.ptp(np.asarray(log.magnitudes))
            found[name] = _Coordinate(getattr(guess, name), -limit / spread / 3, limit / spread, unit=2 / spread)
    if guess.repeat_share is not None:
        found["repeat_share"] = _Coordinate(np.log(guess.repeat_share / (1 - guess.repeat_share)), -10, 5, unit=1)
    return found
