"""Events on real clocks, drawn generation by generation with none of the library's code. Times are in days."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

MONDAY = np.datetime64("2021-01-04T00:00:00", "us")

type Columns = dict[str, Any]
type Rule = Callable[[np.ndarray], np.ndarray]


def cascade(
    rng: Generator,
    rate: float,
    days: float,
    branching: float = 0.0,
    lag: float = 1.0,
    shape: Rule | None = None,
    is_open: Rule | None = None,
    types: np.ndarray | None = None,
    child_types: Rule | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Times and types. `rate` is of all the events where `shape`, at most 4, is 1. Children in closed time are lost."""
    times = rng.uniform(0, days, rng.poisson(4 * rate * (1 - branching) * days))
    times = times[4 * rng.random(len(times)) < (1 if shape is None else shape(times))]
    kinds = np.zeros(len(times), int) if types is None else rng.choice(len(types), len(times), p=types)
    found = [(times[:0], kinds[:0])]
    while len(times):
        kept = (times < days) & (True if is_open is None else is_open(times))
        found.append((times[kept], kinds[kept]))
        parents = np.repeat(np.flatnonzero(kept), rng.poisson(branching, kept.sum()))
        times = times[parents] + rng.exponential(lag, len(parents))
        kinds = kinds[parents] if child_types is None else child_types(kinds[parents])
    times, kinds = map(np.concatenate, zip(*found, strict=True))
    return np.sort(times), kinds[np.argsort(times)]


def dated(days: np.ndarray) -> np.ndarray:
    return MONDAY + (days * 8.64e10).astype("m8[us]")


def in_market_hours(days: np.ndarray) -> np.ndarray:
    return (days % 7 < 5) & (days % 1 >= 9.5 / 24) & (days % 1 < 16 / 24)


def temperature(days: np.ndarray) -> np.ndarray:
    return 10 - 10 * np.cos(2 * np.pi * days / 365.25)


def plain_numbers(rng: Generator, branching: float, size: int = 6000) -> Columns:
    return {"time": cascade(rng, 1, size, branching)[0]}


def steady_dates(rng: Generator, branching: float, size: int = 6000) -> Columns:
    return {"time": dated(cascade(rng, size / 1096, 1096, branching, 1096 / size)[0])}


def bare_dates(rng: Generator, branching: float, size: int = 6000, rate: float = 3.0, lag: float = 0.5) -> Columns:
    return {"time": dated(cascade(rng, rate, size / rate, branching, lag)[0]).astype("M8[D]")}


def trades(rng: Generator, branching: float, size: int = 6000) -> Columns:
    """Over half a year. 6,000 come at 170 a day while open, with a lag of ten minutes."""
    return {
        "time": dated(cascade(rng, size * 170 / 6000, 182, branching, 6000 / 144 / size, is_open=in_market_hours)[0])
    }


def weekly_cycle(rng: Generator, branching: float, size: int = 6000) -> Columns:
    def shape(days: np.ndarray) -> np.ndarray:
        return (1 + 0.8 * np.sin(2 * np.pi * days)) * np.where(days % 7 < 5, 1.25, 0.4)

    return {"time": dated(cascade(rng, size / 375, 364, branching, 600 / size, shape)[0])}


def yearly_cycle(rng: Generator, branching: float, size: int = 6000) -> Columns:
    def shape(days: np.ndarray) -> np.ndarray:
        return np.exp(0.06 * (temperature(days) - 10))

    return {"time": dated(cascade(rng, size / 1200, 1096, branching, 1800 / size, shape)[0])}


def rare_types(
    rng: Generator, branching: float, size: int = 3000, n_types: int = 200, children: str = "same"
) -> Columns:
    """Frequencies fall as 1/rank. A child has its parent's type, any type, or the one that follows its parent's."""
    shares = 1 / np.arange(1, n_types + 1)
    shares, following = shares / shares.sum(), rng.permutation(n_types)
    rules: Columns = {
        "same": None,
        "any": lambda kinds: rng.choice(n_types, len(kinds), p=shares),
        "next": following.take,
    }
    times, types = cascade(rng, 1, size, branching, 1.0, types=shares, child_types=rules[children])
    return {"time": times, "type": types}


def sparse_network(
    rng: Generator, size: int = 20_000, n_types: int = 100, rate: float = 10.0
) -> tuple[np.ndarray, Columns]:
    """A, and events. Each type sets off three others, with a branching ratio of 0.5."""
    targets = np.array([rng.choice(n_types, 3, replace=False) for _ in range(n_types)])
    adjacency, shares = np.zeros((n_types, n_types)), np.full(n_types, 1 / n_types)
    adjacency[targets, np.arange(n_types)[:, None]] = 0.5 / 3

    def child_types(kinds: np.ndarray) -> np.ndarray:
        return targets[kinds, rng.integers(3, size=len(kinds))]

    times, types = cascade(rng, rate, size / rate, 0.5, 1.0, types=shares, child_types=child_types)
    return adjacency, {"time": times, "type": types}


def short_sequences(rng: Generator, staggered: bool, count: int = 500) -> Columns:
    """μ is 0.05 and A is 0.8, in windows of 100."""
    parts = [cascade(rng, 0.25, 100, 0.8, 1.0)[0] for _ in range(count)]
    starts = staggered * rng.uniform(0, 5000, count)
    sequences = np.repeat(np.arange(count), list(map(len, parts)))
    return {"time": np.concatenate(parts) + starts[sequences], "sequence": sequences}
