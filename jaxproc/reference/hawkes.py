"""The Hawkes process with vector marks. Results are in the order of the rows given.

Most functions go pair by pair, in O(n²). Those `by_recursion` take an event at a time, for long sequences.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

type Decay = float | np.ndarray


class Params(NamedTuple):
    """μ (types,), A[target, source] and β. For a sum of exponentials, A and β have a leading axis."""

    baseline: np.ndarray
    adjacency: np.ndarray
    decay: Decay


@dataclass(frozen=True)
class Events:
    times: np.ndarray
    types: np.ndarray
    marks: np.ndarray
    sizes: np.ndarray
    start: float
    end: float
    n_types: int
    mark_measure: str


def as_events(
    times: ArrayLike,
    types: ArrayLike | None = None,
    marks: ArrayLike | None = None,
    sizes: ArrayLike | None = None,
    start: float | None = None,
    end: float | None = None,
    n_types: int | None = None,
    mark_measure: str = "empirical",
) -> Events:
    times = np.asarray(times, float)
    types = np.zeros(len(times), int) if types is None else np.asarray(types, int)
    return Events(
        times=times,
        types=types,
        marks=np.ones((len(times), 1)) if marks is None else np.asarray(marks, float),
        sizes=np.ones(len(times)) if sizes is None else np.asarray(sizes, float),
        start=times.min() if start is None else start,
        end=times.max() if end is None else end,
        n_types=n_types or types.max() + 1,
        mark_measure=mark_measure,
    )


def mark_measure(events: Events) -> tuple[float, np.ndarray]:
    """W and b."""
    marks = events.marks
    if events.mark_measure == "empirical":
        groups = [marks[events.types == u] for u in range(events.n_types)]
        return 1.0, np.array([(group if len(group) else marks).mean(0) for group in groups])
    distinct = np.unique(marks, axis=0)
    moment = {"distinct": distinct, "vhawkes": marks}[events.mark_measure].sum(0)
    return len(distinct), np.tile(moment, (events.n_types, 1))


def h_matrix(params: Params, events: Events) -> np.ndarray:
    return np.sum([_component_h(adjacency, decay, events) for adjacency, decay in _components(params)], 0)


def intensities(params: Params, events: Events) -> np.ndarray:
    return np.asarray(params.baseline, float)[events.types] + h_matrix(params, events).sum(1)


def responsibilities(params: Params, events: Events) -> np.ndarray:
    background = np.asarray(params.baseline, float)[events.types]
    rates = h_matrix(params, events) + np.diag(background)
    return rates / rates.sum(1, keepdims=True)


def offspring_mass(decay: Decay, events: Events, end: float) -> np.ndarray:
    """c[u,v], up to the time `end`."""
    _, moment = mark_measure(events)
    remaining = np.maximum(end - events.times, 0)
    inside = 1 - np.exp(-decay * remaining)
    return moment @ events.marks.T * (inside * events.sizes) @ np.eye(events.n_types)[events.types]


def compensators(params: Params, events: Events, end: float) -> np.ndarray:
    """Each type's intensity, integrated over its marks and from the window's start to `end`."""
    mass, _ = mark_measure(events)
    excited = sum((adjacency * offspring_mass(decay, events, end)).sum(1) for adjacency, decay in _components(params))
    return mass * (end - events.start) * np.asarray(params.baseline, float) + excited


def compensator(params: Params, events: Events) -> float:
    return compensators(params, events, events.end).sum()


def log_likelihood(params: Params, events: Events) -> float:
    return np.log(intensities(params, events)).sum() - compensator(params, events)


def em_step(params: Params, events: Events) -> Params:
    """One EM update, for one exponential."""
    shares = responsibilities(params, events)
    background = np.diag(shares)
    by_source = (shares - np.diag(background)) @ np.eye(events.n_types)[events.types]
    return _m_step(background, by_source, params.decay, events)


def excitation_by_recursion(decay: Decay, events: Events) -> np.ndarray:
    """R[i,v], for rows in time order."""
    sums = np.zeros((len(events.times), events.n_types))
    earlier = total = np.zeros((events.n_types, events.marks.shape[1]))
    gaps = np.diff(events.times, prepend=-np.inf)
    for i, (gap, decay_factor, v) in enumerate(zip(gaps, np.exp(-decay * gaps), events.types, strict=True)):
        if gap > 0:
            earlier = decay_factor * total
            total = earlier.copy()
        sums[i] = earlier @ events.marks[i]
        total[v] += events.sizes[i] * events.marks[i]
    return decay * sums


def log_likelihood_by_recursion(params: Params, events: Events) -> float:
    rates = np.asarray(params.baseline, float)[events.types]
    for adjacency, decay in _components(params):
        rates += (adjacency[events.types] * excitation_by_recursion(decay, events)).sum(1)
    return np.log(rates).sum() - compensator(params, events)


def em_step_by_recursion(params: Params, events: Events) -> Params:
    background = np.asarray(params.baseline, float)[events.types]
    excited = np.asarray(params.adjacency, float)[events.types] * excitation_by_recursion(params.decay, events)
    rates = background + excited.sum(1)
    return _m_step(background / rates, excited / rates[:, None], params.decay, events)


def residuals(params: Params, events: Events) -> np.ndarray:
    """Each type's compensator between its successive events, for rows in time order."""
    result, reached = np.zeros(len(events.times)), np.zeros(events.n_types)
    for i, (time, u) in enumerate(zip(events.times, events.types, strict=True)):
        now = compensators(params, events, time)[u]
        result[i], reached[u] = now - reached[u], now
    return result


def intensity_at(params: Params, events: Events, times: ArrayLike) -> np.ndarray:
    """Each type's intensity, integrated over its marks, at each of the times."""
    mass, moment = mark_measure(events)
    lags = np.asarray(times, float)[:, None] - events.times
    overlap = moment @ events.marks.T * events.sizes
    excited = sum(_kernel(decay, lags) @ (A[:, events.types] * overlap).T for A, decay in _components(params))
    return mass * np.asarray(params.baseline, float) + excited


def spectral_radius(params: Params, events: Events) -> float:
    """Of the block matrix A[u,v]·Eᵤ[size·m mᵀ], for events that have every type."""
    adjacency = np.sum([adjacency for adjacency, _ in _components(params)], 0)
    rows = []
    for u in range(events.n_types):
        marks, sizes = events.marks[events.types == u], events.sizes[events.types == u]
        rows.append(np.kron(adjacency[u], marks.T * sizes @ marks / len(marks)))
    return np.abs(np.linalg.eigvals(np.vstack(rows))).max()


def simulate(rng: np.random.Generator, params: Params, end: float) -> tuple[np.ndarray, np.ndarray]:
    """Sorted times and types of an unmarked process on [0, end], generation by generation."""
    types = np.repeat(np.arange(len(params.baseline)), rng.poisson(np.asarray(params.baseline) * end))
    generations = [(rng.uniform(0, end, len(types)), types)]
    while len(generations[-1][0]):
        parent_times, parent_types = generations[-1]
        born = []
        for adjacency, decay in _components(params):
            counts = rng.poisson(adjacency.T[parent_types])
            parents, types = (np.repeat(index, counts[counts > 0]) for index in np.nonzero(counts))
            times = parent_times[parents] + rng.exponential(1 / decay, len(parents))
            born.append((times[times < end], types[times < end]))
        generations.append((np.concatenate([t for t, _ in born]), np.concatenate([s for _, s in born])))
    times, types = (np.concatenate(column) for column in zip(*generations, strict=True))
    order = np.argsort(times)
    return times[order], types[order]


def _m_step(background: np.ndarray, by_source: np.ndarray, decay: Decay, events: Events) -> Params:
    """From each event's chance of being background, and of having a parent of each type."""
    is_type = np.eye(events.n_types)[events.types]
    masses = offspring_mass(decay, events, events.end)
    return Params(
        baseline=background @ is_type / (mark_measure(events)[0] * (events.end - events.start)),
        adjacency=np.divide(is_type.T @ by_source, masses, out=np.zeros_like(masses), where=masses > 0),
        decay=decay,
    )


def _components(params: Params) -> list[tuple[np.ndarray, float]]:
    decays, n_types = np.atleast_1d(np.asarray(params.decay, float)), len(params.baseline)
    return list(zip(np.asarray(params.adjacency, float).reshape(-1, n_types, n_types), decays, strict=True))


def _kernel(decay: float, lags: np.ndarray) -> np.ndarray:
    return np.where(lags > 0, decay * np.exp(-decay * np.maximum(lags, 0)), 0)


def _component_h(adjacency: np.ndarray, decay: float, events: Events) -> np.ndarray:
    lags = events.times[:, None] - events.times
    influence = adjacency[events.types[:, None], events.types]
    return influence * _kernel(decay, lags) * (events.marks @ events.marks.T) * events.sizes
