"""The Hawkes process with a triggering kernel for each pair of types: a decay of its own, or a histogram.

Everything goes pair by pair, from the kernel and its integral. Events before the window's start are history.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxproc.reference.hawkes import Events, mark_measure

type Types = int | np.ndarray


class PerPair(NamedTuple):
    """μ (types,), and A and β as [target, source]."""

    baseline: np.ndarray
    adjacency: np.ndarray
    decay: np.ndarray

    def kernel(self, lags: np.ndarray, targets: Types, sources: Types) -> np.ndarray:
        mass, decay = self.adjacency[targets, sources], self.decay[targets, sources]
        return np.where(lags > 0, mass * decay * np.exp(-decay * np.maximum(lags, 0)), 0)

    def integral(self, lags: np.ndarray, targets: Types, sources: Types) -> np.ndarray:
        return self.adjacency[targets, sources] * (1 - np.exp(-self.decay[targets, sources] * np.maximum(lags, 0)))

    def draw_lags(self, rng: np.random.Generator, target: int, source: int, count: int) -> np.ndarray:
        return rng.exponential(1 / self.decay[target, source], count)


class Histogram(NamedTuple):
    """μ (types,), A (bins, target, source), and the bins' edges. A bin holds its upper edge."""

    baseline: np.ndarray
    adjacency: np.ndarray
    edges: np.ndarray

    def kernel(self, lags: np.ndarray, targets: Types, sources: Types) -> np.ndarray:
        bins = zip(self.adjacency, self.edges, self.edges[1:], strict=False)
        return np.sum(
            [A[targets, sources] * ((low < lags) & (lags <= high)) / (high - low) for A, low, high in bins], 0
        )

    def integral(self, lags: np.ndarray, targets: Types, sources: Types) -> np.ndarray:
        bins = zip(self.adjacency, self.edges, self.edges[1:], strict=False)
        return np.sum([A[targets, sources] * np.clip((lags - low) / (high - low), 0, 1) for A, low, high in bins], 0)

    def draw_lags(self, rng: np.random.Generator, target: int, source: int, count: int) -> np.ndarray:
        cumulative = np.append(0, np.cumsum(self.adjacency[:, target, source]))
        return np.interp(rng.uniform(0, cumulative[-1], count), cumulative, self.edges)


type Params = PerPair | Histogram


def h_matrix(params: Params, events: Events) -> np.ndarray:
    kernel = params.kernel(events.times[:, None] - events.times, events.types[:, None], events.types)
    return kernel * (events.marks @ events.marks.T) * events.sizes


def intensities(params: Params, events: Events) -> np.ndarray:
    return params.baseline[events.types] + h_matrix(params, events).sum(1)


def intensity_at(params: Params, events: Events, times: ArrayLike) -> np.ndarray:
    mass, overlap = _overlap(events)
    lags = np.asarray(times, float)[:, None, None] - events.times
    return mass * params.baseline + (params.kernel(lags, _targets(events), events.types) * overlap).sum(-1)


def compensators(params: Params, events: Events, end: float, closed: ArrayLike = ()) -> np.ndarray:
    """Each type's intensity, integrated from the window's start to `end`, outside the `closed` (from, to) stretches."""
    mass, overlap = _overlap(events)

    def reached(time: float) -> np.ndarray:
        children = params.integral(min(time, end) - events.times, _targets(events), events.types) * overlap
        return mass * params.baseline * min(time, end) + children.sum(1)

    lost = sum(reached(stop) - reached(first) for first, stop in np.reshape(closed, (-1, 2)))
    return reached(end) - reached(events.start) - lost


def log_likelihood(params: Params, events: Events, closed: ArrayLike = ()) -> float:
    rates = intensities(params, events)[events.times >= events.start]
    return np.log(rates).sum() - compensators(params, events, events.end, closed).sum()


def increments(params: Params, events: Events) -> np.ndarray:
    """What each event adds to ℓ, for rows in time order with no history."""
    reached = [compensators(params, events, time).sum() for time in events.times]
    return np.log(intensities(params, events)) - np.diff(reached, prepend=0)


def residuals(params: Params, events: Events, closed: ArrayLike = ()) -> np.ndarray:
    """Each type's compensator between its successive events, for rows in time order. History has 0."""
    result, reached = np.zeros(len(events.times)), np.zeros(events.n_types)
    for i in np.flatnonzero(events.times >= events.start):
        now = compensators(params, events, events.times[i], closed)[u := events.types[i]]
        result[i], reached[u] = now - reached[u], now
    return result


def simulate(rng: np.random.Generator, params: Params, end: float) -> tuple[np.ndarray, np.ndarray]:
    """Sorted times and types of an unmarked process on [0, end], generation by generation."""
    n_types = len(params.baseline)
    generations = [[rng.uniform(0, end, rng.poisson(rate * end)) for rate in params.baseline]]

    def children(target: int, source: int) -> np.ndarray:
        parents = generations[-1][source]
        parents = np.repeat(parents, rng.poisson(params.integral(np.array(np.inf), target, source), len(parents)))
        times = parents + params.draw_lags(rng, target, source, len(parents))
        return times[times < end]

    while any(map(len, generations[-1])):
        generations.append([np.concatenate([children(u, v) for v in range(n_types)]) for u in range(n_types)])
    by_type = [np.concatenate(each) for each in zip(*generations, strict=True)]
    times, types = np.concatenate(by_type), np.repeat(np.arange(n_types), list(map(len, by_type)))
    order = np.argsort(times)
    return times[order], types[order]


def _targets(events: Events) -> np.ndarray:
    return np.arange(events.n_types)[:, None]


def _overlap(events: Events) -> tuple[float, np.ndarray]:
    """W, and ⟨b[u],mⱼ⟩·size[j] as (types, n). History takes no part in the measure."""
    scored = events.times >= events.start
    mass, moment = mark_measure(replace(events, marks=events.marks[scored], types=events.types[scored]))
    return mass, moment @ events.marks.T * events.sizes
