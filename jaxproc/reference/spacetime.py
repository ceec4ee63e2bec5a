"""The Hawkes process in space, with magnitudes, pair by pair. Results are in the order of the rows given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.integrate import quad

from jaxproc.reference import hawkes

EARTH_RADIUS = 6371.0088

type OfLags = Callable[[np.ndarray], np.ndarray]


class Law(NamedTuple):
    """A triggering kernel g, and its integral from 0."""

    density: OfLags
    integral: OfLags


class Params(NamedTuple):
    """μ (types,), A[target, source], g, d, ρ, α and γ, and the share of children at their parent's address."""

    baseline: np.ndarray
    adjacency: np.ndarray
    law: Law
    d: float
    rho: float
    alpha: float = 0.0
    gamma: float = 0.0
    repeat_share: float = 0.0


@dataclass(frozen=True)
class Events:
    """Rows before the window of `in_time` are history. Magnitudes are less the least one."""

    in_time: hawkes.Events
    coords: np.ndarray
    magnitudes: np.ndarray
    density: np.ndarray | float
    degrees: bool = False
    address_area: float = 1.0

    @property
    def scored(self) -> np.ndarray:
        return self.in_time.times >= self.in_time.start


def exponential(decay: float) -> Law:
    return Law(lambda lags: decay * np.exp(-decay * lags), lambda lags: 1 - np.exp(-decay * lags))


def omori(c: float, p: float, taper: float = np.inf) -> Law:
    def shape(lags: np.ndarray) -> np.ndarray:
        return (1 + lags / c) ** -p * np.exp(-lags / taper)

    def area(lag: float) -> float:
        """In u = log(1 + t/c), where the integrand is smooth."""
        return quad(lambda u: c * np.exp(u) * shape(c * np.expm1(u)), 0, np.log1p(min(lag, 50 * taper) / c))[0]

    if taper == np.inf:
        return Law(lambda lags: (p - 1) / c * shape(lags), lambda lags: 1 - (1 + lags / c) ** (1 - p))
    whole = area(np.inf)
    return Law(lambda lags: shape(lags) / whole, lambda lags: np.vectorize(area)(lags) / whole)


def d_of(median: float, rho: float) -> float:
    """The d for which half of the children lie within this distance."""
    return median**2 / (2 ** (1 / rho) - 1)


def squared_distances(events: Events, rows: np.ndarray | slice) -> np.ndarray:
    """From these rows to all. On the sphere it is the chord, by the haversine formula."""
    offsets = events.coords[rows, None] - events.coords
    if not events.degrees:
        return (offsets**2).sum(-1)
    latitudes, halves = events.coords[:, 1] * np.pi / 180, offsets * np.pi / 360
    cosines, haversines = np.cos(latitudes), np.sin(halves) ** 2
    return 4 * EARTH_RADIUS**2 * (haversines[..., 1] + np.outer(cosines[rows], cosines) * haversines[..., 0])


def spread(params: Params, squared: np.ndarray, magnitudes: np.ndarray | float) -> np.ndarray:
    """f."""
    s = params.d * np.exp(params.gamma * magnitudes)
    return params.rho / (np.pi * s) * (1 + squared / s) ** -(1 + params.rho)


def h_matrix(params: Params, events: Events, rows: np.ndarray | slice = np.s_[:]) -> np.ndarray:
    times, types, marks = events.in_time.times, events.in_time.types, events.in_time.marks
    lags, squared = times[rows, None] - times, squared_distances(events, rows)
    f = (1 - params.repeat_share) * spread(params, squared, events.magnitudes)
    if params.repeat_share:
        beyond = (
            1 + events.address_area / (np.pi * params.d * np.exp(params.gamma * events.magnitudes))
        ) ** -params.rho
        f = np.where(squared == 0, (1 - (1 - params.repeat_share) * beyond) / events.address_area, f)
    g = np.where(lags > 0, params.law.density(np.maximum(lags, 0)), 0)
    h = params.adjacency[types[rows, None], types] * g * f * (marks[rows] @ marks.T)
    return h * events.in_time.sizes * np.exp(params.alpha * events.magnitudes) * events.scored[rows, None]


def background(params: Params, events: Events) -> np.ndarray:
    return params.baseline[events.in_time.types] * events.density


def intensities(params: Params, events: Events) -> np.ndarray:
    blocks = np.array_split(np.arange(len(events.coords)), 1 + len(events.coords) // 256)
    return background(params, events) + np.concatenate([h_matrix(params, events, rows).sum(1) for rows in blocks])


def responsibilities(params: Params, events: Events) -> np.ndarray:
    rates = h_matrix(params, events) + np.diag(background(params, events) * events.scored)
    return rates / intensities(params, events)[:, None]


def offspring_mass(params: Params, events: Events, end: float, inside: np.ndarray | float = 1.0) -> np.ndarray:
    """c[u,v] up to the time `end`. `inside` is the share of each event's f that lies in the region."""
    timed, integral = events.in_time, params.law.integral
    moment = np.array([timed.marks[events.scored & (timed.types == u)].mean(0) for u in range(timed.n_types)])
    in_window = integral(np.maximum(end - timed.times, 0)) - integral(np.maximum(timed.start - timed.times, 0))
    weights = in_window * inside * timed.sizes * np.exp(params.alpha * events.magnitudes)
    return moment @ timed.marks.T * weights @ np.eye(timed.n_types)[timed.types]


def compensators(params: Params, events: Events, end: float, inside: np.ndarray | float = 1.0) -> np.ndarray:
    excited = (params.adjacency * offspring_mass(params, events, end, inside)).sum(1)
    return (end - events.in_time.start) * params.baseline + excited


def log_likelihood(params: Params, events: Events, inside: np.ndarray | float = 1.0) -> float:
    expected = compensators(params, events, events.in_time.end, inside).sum()
    return np.log(intensities(params, events)[events.scored]).sum() - expected


def em_step(params: Params, events: Events) -> Params:
    shares, timed = responsibilities(params, events), events.in_time
    is_type, immigrants = np.eye(timed.n_types)[timed.types], np.diag(shares)
    children = is_type.T @ (shares - np.diag(immigrants)) @ is_type
    return params._replace(
        baseline=immigrants @ is_type / (timed.end - timed.start),
        adjacency=children / offspring_mass(params, events, timed.end),
    )


def residuals(params: Params, events: Events) -> np.ndarray:
    """Each type's compensator between its successive scored events, for rows in time order."""
    result, reached = np.zeros(len(events.coords)), np.zeros(events.in_time.n_types)
    for i in np.flatnonzero(events.scored):
        u = events.in_time.types[i]
        now = compensators(params, events, events.in_time.times[i])[u]
        result[i], reached[u] = now - reached[u], now
    return result


def simulate_city(
    rng: np.random.Generator,
    sites: np.ndarray,
    end: float,
    branching: float,
    lag: float,
    spread: float,
    side: float | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sorted times, places and parents on [0, end], with one background event at each site.

    Lags are exponential with this mean, and offsets are Gaussian with this standard deviation along each axis. With
    `side`, children outside the square from 0 to it are dropped.
    """
    generations, first = [(rng.uniform(0, end, len(sites)), sites, np.full(len(sites), -1))], 0
    while len(generations[-1][0]):
        times, places, _ = generations[-1]
        parents = np.repeat(np.arange(len(times)), rng.poisson(branching, len(times)))
        born = times[parents] + rng.exponential(lag, len(parents))
        moved = places[parents] + rng.normal(0, spread, (len(parents), 2))
        kept = (born < end) & (side is None or ((moved > 0) & (moved < side)).all(1))
        generations.append((born[kept], moved[kept], first + parents[kept]))
        first += len(times)
    times, places, parents = (np.concatenate(column) for column in zip(*generations, strict=True))
    order = np.argsort(times)
    return times[order], places[order], np.where(parents[order] < 0, -1, np.argsort(order)[parents[order]])
